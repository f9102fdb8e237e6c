"""Branches on traced tests, and operations on values whose type a branch has decided."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.program import Program
from funcgrad.core.staging import share_captured
from funcgrad.core.trace import current_trace
from funcgrad.core.types import INT64
from funcgrad.frontend import integers
from funcgrad.frontend.attempt import Unreachable, Value, born
from funcgrad.frontend.effects import survives
from funcgrad.frontend.forms import INTEGER
from funcgrad.frontend.integers import Flag
from funcgrad.frontend.joins import Join, Liveness
from funcgrad.frontend.kinds import Either
from funcgrad.frontend.slots import UNUSED, AttributeSlot, TracedRegion, Variables
from funcgrad.frontend.symbols import (
    Symbol,
    SymbolTrace,
    element_of,
    identity_of,
    one_of,
    origins_of,
)
from funcgrad.primitives.elementwise import Elementwise
from funcgrad.transforms.control.branch import branch as branch_primitive

# Up to so many additions, computing both sides is quicker than a jump that may be mispredicted.
_DEAREST_SELECTED = 12


def branch(
    test: Flag,
    if_true: Callable[[], Value],
    if_false: Callable[[], Value],
    is_live: Liveness = lambda slot: True,
) -> Value:
    """The result and the effects of one of two functions."""
    if isinstance(test, bool):
        return if_true() if test else if_false()
    result = AttributeSlot(born(Variables()), "result")
    result.put(UNUSED)
    join, regions, alive = Join(), [], []
    for side in if_false, if_true:
        regions.append(region := TracedRegion())
        region.trace.new_input(INTEGER)
        with region.entered():
            if survives(lambda: result.store(side())):  # noqa: B023
                alive.append(region)
                join.add_changes(region, is_live)
    sides = _packed_sides(join, regions, alive)
    results = _chosen(integers.traced_flag(test), regions, sides)
    if not alive:
        raise Unreachable
    join.unpack(results)
    return result.get()


def _packed_sides(
    join: Join, regions: list[TracedRegion], alive: list[TracedRegion]
) -> list[list[Array]]:
    parcels, arrays = {}, {}
    for region in alive:
        with region.entered():
            join.widen()
    for region in alive:
        with region.entered():
            parcels[region] = join.pack()
    for region in alive:
        with region.entered():
            arrays[region] = join.arrays(parcels[region])
    for region in set(regions) - set(alive):
        # A side that raises returns anything. For an array, that is best the array as it was.
        with region.entered():
            arrays[region] = [_stand_in(x, alive[0]) for x in arrays[alive[0]]] if alive else []
    return [arrays[region] for region in regions]


def _stand_in(x: Array, other: TracedRegion) -> Array:
    if not other.trace.owns(x):
        return x
    return ops.scratch(x.type) if x.shape else ops.zeros(x.type)


def _chosen(
    test: Array, regions: Sequence[TracedRegion], sides: Sequence[list[Array]]
) -> list[Array]:
    index = ops.convert(test, INT64)
    staged = [region.trace.finish(side) for region, side in zip(regions, sides, strict=True)]
    programs, captured = share_captured(staged)
    if sum(map(_scalar_cost, programs)) <= _DEAREST_SELECTED:
        pairs = zip(*(program(index, *captured) for program in programs), strict=True)
        return [x if x is y else _selected(test, y, x) for x, y in pairs]
    results = branch_primitive.apply(programs, [index, *captured], {})
    trace, first = current_trace(), {id(x) for x in captured}
    for result, *options in zip(results, *sides, strict=True):
        if (
            isinstance(result, Symbol)
            and isinstance(trace, SymbolTrace)
            and id(result) not in first
        ):
            result.origins = origins_of(test, *options)
            if result.type == INTEGER:
                trace.describe(result, one_of(*map(element_of, options)))
    # Arrays that have one length or one mask on both sides keep it.
    firsts: dict[Hashable, Array] = {}
    keys = (tuple(map(identity_of, options)) for options in zip(*sides, strict=True))
    return list(map(firsts.setdefault, keys, results))


def _selected(test: Array, chosen: Array, otherwise: Array) -> Array:
    is_same = not origins_of(chosen, otherwise) and chosen.tobytes() == otherwise.tobytes()
    return chosen if is_same else ops.select(test, chosen, otherwise)


def _scalar_cost(program: Program) -> float:
    """Infinite unless it only computes scalars, which does no harm if they are not due."""
    is_harmless = all(
        isinstance(each.primitive, Elementwise) and not each.outputs[0].type.shape
        for each in program.equations
    )
    if not is_harmless or any(type.shape for type in program.output_types):
        return float("inf")
    return sum(each.primitive.cost or 0 for each in program.equations)


def for_each_option(function: Callable[..., Value], *values: Value) -> Value:
    """`function(*values)`, with a branch for each option of any `Either` among them."""
    position = next((k for k, x in enumerate(values) if isinstance(x, Either)), None)
    if position is None:
        return function(*values)
    choice = values[position]

    def with_option(number: int) -> Value:
        option = choice.options[number]
        return for_each_option(function, *(option if x is choice else x for x in values))

    def from_option(number: int) -> Value:
        if number == len(choice.options) - 1:
            return with_option(number)
        taken, later = functools.partial(with_option, number), lambda: from_option(number + 1)
        return branch(integers.as_flag(choice.index == number), taken, later)

    return from_option(0)


def over_options(function: Callable[..., Value]) -> Callable[..., Value]:
    return functools.wraps(function)(functools.partial(for_each_option, function))
