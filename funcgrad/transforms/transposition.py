"""Runs a linear program backwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.cotangent import Accumulator, Cotangent, Mask
from funcgrad.core.program import Atom, Equation, Literal, Program
from funcgrad.core.pruning import presence, present, prune
from funcgrad.core.source import replayed_source
from funcgrad.core.staging import FlatFunction
from funcgrad.core.types import BOOL, ArrayType
from funcgrad.transforms.splitting import PartialTrace

Operand: TypeAlias = Array | Accumulator


def backward_pass(
    program: Program, operands: Sequence[Operand], cotangents: Sequence[Cotangent | None]
) -> None:
    """Add the cotangents of the program's linear inputs to their accumulators.

    The program is the unknown part of a split, so any equation with a linear operand has only
    linear results. The other equations recompute residuals, and run first.
    """
    program, _ = prune(program, presence(cotangents))
    values: dict[Atom, Operand] = dict(zip(program.inputs, operands, strict=True))

    def read(atom: Atom) -> Operand:
        return atom.array() if isinstance(atom, Literal) else values[atom]

    token = replayed_source.set(None)
    try:
        linear = [equation for equation in program.equations if _advance(equation, read, values)]
        for atom, cotangent in zip(program.outputs, present(cotangents), strict=True):
            if isinstance(target := read(atom), Accumulator):
                target.add(cotangent)
        for equation in reversed(linear):
            replayed_source.set(equation.source)
            incoming = [total(values.pop(variable)) for variable in equation.outputs]
            if any(presence(incoming)):
                primitive = equation.primitive
                argument = incoming if primitive.multiple_results else incoming[0]
                primitive.transpose(argument, *map(read, equation.inputs), **equation.params)
    finally:
        replayed_source.reset(token)


def _advance(equation: Equation, read: Callable[[Atom], Any], values: dict[Atom, Operand]) -> bool:
    """Give the equation's results their values or accumulators; return whether it is linear."""
    operands = [read(atom) for atom in equation.inputs]
    if any(isinstance(operand, Accumulator) for operand in operands):
        values.update((variable, Accumulator(variable.type)) for variable in equation.outputs)
        return True
    replayed_source.set(equation.source)
    results = equation.primitive.bind_all(*operands, **equation.params)
    values.update(zip(equation.outputs, results, strict=True))
    return False


def total(operand: Operand) -> Cotangent | None:
    if not isinstance(operand, Accumulator) or not operand.touched:
        return None
    return Cotangent(operand.take(ops.zeros), operand.mask())


def transposed(
    program: Program, residuals: Sequence[Array], cotangents: Sequence[Array | None]
) -> list[Array]:
    """The cotangents of the inputs after the residuals, with no masks and no symbolic zeros."""
    types = program.input_types[len(residuals) :]
    accumulators = [Accumulator(type, wants_mask=False) for type in types]
    incoming = [None if value is None else Cotangent(value) for value in cotangents]
    backward_pass(program, [*residuals, *accumulators], incoming)
    return [accumulator.take(ops.zeros) for accumulator in accumulators]


def stage_linear(function: FlatFunction, types: Sequence[ArrayType]) -> tuple[Program, list[Array]]:
    """A linear function as a program that can be transposed, and its residuals."""
    with PartialTrace("linear_transpose") as trace:
        results = function(*map(trace.new_input, types))
    return trace.finish(results)


def dependent_results(program: Program, inputs: Sequence[bool]) -> list[bool]:
    """Which results depend on the flagged inputs."""
    reached: set[Atom] = {v for v, flag in zip(program.inputs, inputs, strict=True) if flag}
    for equation in program.equations:
        if not reached.isdisjoint(equation.inputs):
            reached.update(equation.outputs)
    return [atom in reached for atom in program.outputs]


def strict_mask_array(accumulator: Accumulator) -> Array:
    """The mask if it is strict, all False if nothing arrived, and otherwise all True."""
    mask = accumulator.mask()
    if mask is not None and mask.strict:
        return mask.array()
    return ops.full(accumulator.type.with_dtype(BOOL), accumulator.touched)


def has_strict_mask(accumulator: Accumulator) -> bool:
    mask = accumulator.mask()
    return mask is not None and mask.strict


def masked(value: Array, mask: Array | None, strict: bool = True) -> Cotangent:
    return Cotangent(value, None if mask is None else Mask.of(mask, strict))
