"""Finds the loops whose steps touch separate parts of arrays, and lets those run side by side.

    for i in range(n):                      rows = x[positions]
        x[i, j] = f(x[i, j], y[i - 1])  ->  rows = map(step, rows)
                                            x[positions] = rows

A loop qualifies if, for each array that it carries, every access has the same multiple of the step
number along some axis. Its step is then narrowed to work on one row. A step without loops or
branches is batched into whole-array operations, and any other becomes a scan with no carry. Both
get vectors and threads. Inner loops go first, so a whole nest can become one kernel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.program import Equation, Program, Var, literal_array
from funcgrad.core.pruning import without_dead_code
from funcgrad.core.staging import stage_closed
from funcgrad.core.subset import Subset
from funcgrad.core.trace import BatchAxis
from funcgrad.core.types import INT64, ArrayType, other_axes
from funcgrad.frontend.accesses import ArrayAccess, accesses_to, elements_in, evaluated, narrowed
from funcgrad.frontend.prefixes import has_guess
from funcgrad.frontend.recurrences import with_elements_carried
from funcgrad.loopir.expression import Expr, affine_terms, expression_scope, variable
from funcgrad.primitives.indexing import scatter_primitive
from funcgrad.transforms.batching import batch_flat
from funcgrad.transforms.control.branch import branch
from funcgrad.transforms.control.loop import LoopPrimitive, body_and_form
from funcgrad.transforms.control.loop_primitives import scan

_FEWEST_STEPS = 6
# A batched step's temporaries may be stored, which should not leave the cache far behind.
_LARGEST_BATCHED_ROW = 4096


class _OwnPart(NamedTuple):
    """The part of a carried array that one step has to itself."""

    # For each axis along which it is one element wide, that position.
    positions: dict[int, Expr]
    type: ArrayType


def with_quicker_loops(program: Program) -> Program:
    if not any(isinstance(each.primitive, LoopPrimitive) for each in program.all_equations()):
        return program

    def step(equation: Equation, operands: list[Array]) -> list[Array]:
        # Other primitives with programs have rules that refer to those.
        if isinstance(equation.primitive, LoopPrimitive) or equation.primitive is branch:
            equation = equation.with_programs(*map(with_quicker_loops, equation.programs))
        formulas = [elements[atom] for atom in equation.inputs]
        results = (
            _side_by_side(equation, operands, formulas) if equation.primitive is scan else None
        )
        if results is None and isinstance(equation.primitive, LoopPrimitive):
            return with_elements_carried(equation, operands)
        return equation.apply(operands) if results is None else results

    with expression_scope():
        elements = elements_in(program, [variable(type.dtype) for type in program.input_types])
        rewritten = stage_closed(
            lambda *xs: program.interpret(xs, step, literal_array), program.input_types
        )
    return without_dead_code(rewritten)


def _with_reads_from_the_start(
    body: Program, operands: list[Array], formulas: list[Expr], carries: int
) -> tuple[Program, list[Array]]:
    """A read of a row that no step writes, as in `u[n + 1, i] = u[n, i - 1]`, needs no carry."""
    first = len(operands) - carries
    inputs = [
        x if 0 < k < first and not operands[k].shape else variable(x.dtype)
        for k, x in enumerate(formulas)
    ]
    fixed = {term for x in inputs[1:first] for term in affine_terms(x)[0]}
    fixed -= {x for x, operand in zip(inputs, operands, strict=True) if operand.shape}

    def is_apart(read: ArrayAccess, write: ArrayAccess) -> bool:
        pairs = ((x, read.positions[k]) for k, x in write.positions.items() if k in read.positions)
        return any(
            affine_terms(x)[0].keys() <= fixed and (x - y).op == "constant" and x is not y
            for x, y in pairs
        )

    starts, equations = {}, list(body.equations)
    for position in range(first, len(operands)):
        found = accesses_to(body, position, inputs)
        accesses = found.accesses if found and found.results == [position - first] else []
        writes = [each for each in accesses if each.equation.primitive is scatter_primitive]
        apart = {id(x.equation) for x in accesses if all(is_apart(x, write) for write in writes)}
        start = Var(operands[position].type)
        for number, equation in enumerate(body.equations):
            if id(equation) in apart:
                starts[start] = operands[position]
                equations[number] = equation._replace(inputs=[start, *equation.inputs[1:]])
    program = Program(
        [*body.inputs[:first], *starts, *body.inputs[first:]], equations, body.outputs
    )
    return program, [*operands[:first], *starts.values(), *operands[first:]]


def _side_by_side(
    equation: Equation, operands: list[Array], formulas: list[Expr]
) -> list[Array] | None:
    body, form = body_and_form(equation.params)
    is_plain = not form.sequences and len(body.outputs) == form.carries and not form.reverse
    if not is_plain or body.effects or body.axis_names or form.length < _FEWEST_STEPS:
        return None
    body, operands = _with_reads_from_the_start(body, operands, formulas, form.carries)
    elements = [variable(INT64, 0, form.length - 1), *(variable(x.dtype) for x in operands[1:])]
    first = len(operands) - form.carries
    known = [x for x, operand in zip(elements[:first], operands, strict=False) if not operand.shape]
    shares = []
    for position in range(first, len(operands)):
        found = accesses_to(body, position, elements)
        if found is None or found.results != [position - first]:
            return None
        share = _share_of(operands[position].type, found.accesses, known)
        if share is None:
            return None
        shares.append(share)
    for position, share in enumerate(shares, first):
        body = narrowed(body, position, tuple(share.positions))
    values = dict(
        zip(elements[:first], [ops.iota((form.length,)), *operands[1:first]], strict=True)
    )
    places = [
        [ops.broadcast_to(evaluated(x, values), (form.length,)) for x in each.positions.values()]
        for each in shares
    ]
    arrays = list(zip(operands[first:], shares, places, strict=True))
    rows = [
        ops.reshape(
            ops.gather(x, indices, tuple(share.positions)), (form.length, *share.type.shape)
        )
        for x, share, indices in arrays
    ]
    results = _mapped(body, operands[1:first], rows, form.length)
    return [_written(*each, row) for each, row in zip(arrays, results, strict=True)]


def _share_of(
    type: ArrayType, accesses: Sequence[ArrayAccess], known: Sequence[Expr]
) -> _OwnPart | None:
    """`known` are the step number and the loop's constants, from which a position must follow."""
    positions = {}
    for axis, position in sorted(accesses[0].positions.items()) if accesses else ():
        is_affine = affine_terms(position)[0].keys() <= set(known)
        if is_affine and all(each.positions.get(axis) is position for each in accesses):
            positions[axis] = position
    moves = any(0 < abs(affine_terms(x)[0].get(known[0], 0)) < 2**31 for x in positions.values())
    share = type.with_shape(tuple(1 if k in positions else n for k, n in enumerate(type.shape)))
    # Copying a row out and back must not cost much more than the step does.
    is_worthwhile = share.size <= 4 * sum(each.elements for each in accesses)
    return _OwnPart(positions, share) if moves and is_worthwhile else None


def _mapped(body: Program, constants: list[Array], rows: list[Array], length: int) -> list[Array]:
    sizes = [result.type.size for each in body.equations for result in each.outputs]
    is_straight = not any(each.programs for each in body.equations)
    if not is_straight or has_guess(body) or max(sizes, default=0) > _LARGEST_BATCHED_ROW:
        return scan(lambda number, _, own: ((), body(number, *constants, *own)), (), rows, length)[
            1
        ]
    axis = BatchAxis(object(), length)
    batched = Subset([True, *[False] * len(constants), *[True] * len(rows)])
    results, flags = batch_flat(body, axis, [ops.iota((length,)), *constants, *rows], batched)
    return ops.all_batched(axis, results, flags)


def _written(x: Array, share: _OwnPart, indices: list[Array], rows: Array) -> Array:
    axes = tuple(share.positions)
    shape = (len(rows), *(x.shape[axis] for axis in other_axes(x.ndim, axes)))
    return ops.scatter(x, ops.reshape(rows, shape), indices, axes, "set", unique=True)
