"""Describes a Program in the operations that a file can hold.

Each primitive's `export` rule names its operation. One that has none in the format is written as
its formula, with its derivative rule beside it unless the formula has the same derivatives.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.errors import ExportError, FuncgradError
from funcgrad.core.program import Atom, Literal, Program, Var
from funcgrad.core.pruning import without_dead_code
from funcgrad.core.staging import StagingTrace, stage
from funcgrad.core.trace import FileStep, Params, Primitive
from funcgrad.core.types import ArrayType, NDArray
from funcgrad.export._container import describe_types
from funcgrad.export._control import differentiable
from funcgrad.export._reader import options_of
from funcgrad.transforms.effects import OBSERVATION
from funcgrad.transforms.formulas import formula_of
from funcgrad.transforms.forward import jvp_flat

Description = dict[str, Any]


class _WrittenStep(NamedTuple):
    inputs: Sequence[Atom]
    outputs: Sequence[Var]
    # All the members of its description but the numbers of its inputs.
    members: Description
    has_effects: bool


class ProgramWriter:
    """`constants` collects the arrays that the descriptions refer to."""

    def __init__(self) -> None:
        self.constants: list[NDArray] = []
        self._numbers: dict[Hashable, int] = {}

    def describe(self, program: Program, order: int) -> Description:
        """Derivative rules are kept up to the derivative of that `order`."""
        with _ExportTrace(self, order) as trace:
            results = without_dead_code(program)(*map(trace.new_input, program.input_types))
        numbers: dict[Atom, int] = {variable: n for n, variable in enumerate(trace.inputs)}
        steps: list[Description] = []

        def number(atom: Atom) -> int:
            if isinstance(atom, Literal) and atom not in numbers:
                numbers[atom] = len(numbers)
                steps.append({"op": "constant", "number": self._constant(atom.value)})
            return numbers[atom]

        outputs = list(map(trace.atom, results))
        for step in _needed(trace.steps, outputs):
            steps.append(step.members | {"in": list(map(number, step.inputs))})
            for variable in step.outputs:
                numbers[variable] = len(numbers)
        inputs = describe_types(program.input_types)
        return {"inputs": inputs, "steps": steps, "outputs": list(map(number, outputs))}

    def _constant(self, value: NDArray) -> int:
        key = id(value) if value.ndim else (value.dtype, value.tobytes())
        if key not in self._numbers:
            self._numbers[key] = len(self.constants)
            self.constants.append(value)
        return self._numbers[key]


def _needed(steps: Sequence[_WrittenStep], outputs: Sequence[Atom]) -> list[_WrittenStep]:
    """A step may need fewer operands than its primitive: a solve leaves out its factors."""
    live, kept = set(outputs), []
    for step in reversed(steps):
        if step.has_effects or not live.isdisjoint(step.outputs):
            live.update(step.inputs)
            kept.append(step)
    return kept[::-1]


class _ExportTrace(StagingTrace):
    def __init__(self, writer: ProgramWriter, order: int):
        super().__init__("export")
        self.writer = writer
        self.order = order
        self.steps: list[_WrittenStep] = []

    def process(
        self, primitive: Primitive, operands: Sequence[Array], params: Params
    ) -> list[Array]:
        is_outside = "programs" not in params and primitive.effects(params) - {OBSERVATION}
        if "export" in primitive.lacks or is_outside:
            raise _refusal(primitive)
        step = primitive.export(*operands, **params)
        if not isinstance(step, FileStep):
            return primitive.listed(step)
        if (options := options_of(step.operation)) is not None:
            given = {name: kind(step.options[name]) for name, (kind, _) in options.items()}
            given = {name: value for name, value in given.items() if value != options[name].default}
            bodies = [self.writer.describe(body, self.order) for body in step.programs]
            return self._written(primitive, operands, params, step._replace(options=given), bodies)
        formula = formula_of(primitive, [x.type for x in operands], params)
        if formula is None:
            raise _refusal(primitive)
        if primitive.is_transparent or not any(differentiable(formula.output_types)):
            return formula(*operands)
        rule, missing = self._rule(primitive, formula.input_types, params)
        step = FileStep("custom", operands, {"missing": missing})
        bodies = [self.writer.describe(formula, self.order), *rule]
        return self._written(primitive, operands, params, step, bodies)

    def _written(
        self,
        primitive: Primitive,
        operands: Sequence[Array],
        params: Params,
        step: FileStep,
        bodies: list[Description],
    ) -> list[Array]:
        results = self.record(primitive, operands, params)
        members = {"op": step.operation, "out": describe_types([x.type for x in results])}
        optional: Description = {"options": step.options, "programs": bodies}
        members |= {name: value for name, value in optional.items() if value}
        inputs = list(map(self.atom, step.operands))
        outputs, has_effects = self.equations[-1].outputs, bool(primitive.effects(params))
        self.steps.append(_WrittenStep(inputs, outputs, members, has_effects))
        return results

    def _rule(
        self, primitive: Primitive, types: list[ArrayType], params: Params
    ) -> tuple[list[Description], str]:
        """The description of the primitive's derivative, or why there is none."""
        if not self.order:
            return [], "Export it with a higher derivative_order."
        try:
            return [self.writer.describe(_derivative(primitive, types, params), self.order - 1)], ""
        except FuncgradError as error:
            return [], "The rule could not be exported: " + str(error).partition("\n")[0]


def _refusal(primitive: Primitive) -> ExportError:
    return ExportError(
        f"The operation {primitive} cannot be exported.",
        why=primitive.lacks.get("export", "It has no formula in the operations of a file."),
        fix="Keep it outside the exported function.",
    )


def _derivative(primitive: Primitive, types: list[ArrayType], params: Params) -> Program:
    """(operands, tangents of the inexact ones) -> (results, tangents of the inexact ones)"""
    moving = differentiable(types)

    def paired(*values: Array) -> list[Array]:
        bind = functools.partial(primitive.bind_all, **params)
        outs, changes = jvp_flat(bind, values[: len(types)], moving.spread(values[len(types) :]))
        filled = map(ops.tangent_or_zeros, outs, changes)
        return outs + differentiable([out.type for out in outs]).pick(filled)

    program, captured = stage(paired, types + moving.pick(types), "export")
    if captured:
        raise ExportError("A custom rule uses a traced value that is not among its arguments.")
    return program
