"""Keeps the cost of a short vector with a large bound, as `values[first:last]` is, to its length.

A call that can be repeated guesses a small bound, and is traced again if a slice exceeds it.

Otherwise the compiler shortens each kernel whose results matter only at real positions. It cannot
do so for a sort, a loop that takes the elements in turn, or an array that is read at other
positions. For those the real elements are first stored, in memory of which nothing else is
written.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from funcgrad import primitives as ops
from funcgrad.core import hooks
from funcgrad.core.array import Array, scalar
from funcgrad.core.errors import ListCapacityError
from funcgrad.core.program import Program
from funcgrad.core.source import user_source
from funcgrad.core.trace import under
from funcgrad.core.types import INT64
from funcgrad.frontend import integers, ragged
from funcgrad.frontend.attempt import attempt
from funcgrad.frontend.integers import Integer
from funcgrad.frontend.ragged import Extent, Length, Numbers, Ragged
from funcgrad.frontend.slots import TracedRegion
from funcgrad.frontend.symbols import InputOrigin, origins_of
from funcgrad.primitives.places import Places
from funcgrad.transforms.control.loop import LoopForm
from funcgrad.transforms.control.loop_primitives import repeat

# A wrong guess costs a compilation, so it takes a larger bound.
_SMALLEST_BOUND, _SMALLEST_GUESSED = 512, 2048
# A sort works on the first of these that holds the real elements, if it is well below the bound.
_SORTED_LENGTHS, _LEAST_SAVING = (32, 1024), 8


def guessed_short(count: Array, bound: int) -> Integer:
    """The length of a slice in a loop, with a guess for its bound if an array has set its ends."""
    now = attempt()
    room, is_repeated = now.decisions.slice_room, any(region.is_loop for region in now.regions)
    is_from_array = any(isinstance(x, InputOrigin) for x in origins_of(count))
    is_worthwhile = bound >= max(room * _LEAST_SAVING, _SMALLEST_GUESSED)
    if not (room and is_repeated and is_from_array and is_worthwhile):
        return count
    now.guesses.add(user_source())
    what = f"This slice is longer than the {room} elements that it was given room for."
    length = integers.guarded(count, count <= room, ListCapacityError, what)
    return integers.least(integers.greatest(length, 0), room)


def has_guess(body: Program) -> bool:
    """Whether its arrays may be nearly all padding, which a batch of its steps would store."""
    return any(each.params.get("error") == ListCapacityError.__name__ for each in body.equations)


def length_in_loop(extents: Sequence[Extent]) -> Length | None:
    """The length of a vector, if it may be far below its bound at each step of some loop."""
    match extents:
        case [Length(mask=None, is_nominal=False) as length] if length.bound >= _SMALLEST_BOUND:
            return length if any(region.is_loop for region in attempt().regions) else None
    return None


def stored(padded: Array, length: Length) -> Array:
    """The real elements. The padding is undefined."""
    positions = ops.select(length.flags(), ops.iota((length.bound,)), -1)
    return _in_blank(padded, positions, length.bound)


def _in_blank(values: Array, positions: Array, size: int) -> Array:
    blank = ops.scratch(values.type.with_shape((size,)))
    return ops.scatter(blank, values, [positions], (0,), "set", unique=True)


def _cleared(elements: Array, length: Length) -> Ragged:
    return Ragged(ragged.filled(Ragged(elements, (length,))), (length,), True, elements)


def stored_once(x: Numbers) -> Numbers:
    """`x`, ready to be read by position. It is stored where it was made, not in an inner loop."""
    if isinstance(x, Ragged) and x.stored is not None:
        return Ragged(x.stored, x.extents)
    if not isinstance(x, Ragged) or x.is_cleared or not (length := length_in_loop(x.extents)):
        return x
    regions = _regions_around(x.padded, length.size)
    if not any(region.is_loop for region in regions):
        return x
    with under(regions[-1].trace):
        return Ragged(stored(x.padded, length), x.extents)


def _regions_around(*arrays: Array) -> list[TracedRegion]:
    """Up to the innermost in which one of them was made."""
    regions = list(attempt().regions)
    while regions and not any(map(regions[-1].trace.owns, arrays)):
        regions.pop()
    return regions


def set_in_turn(x: Array, places: Places, values: Array, length: Length) -> Array:
    """`x` with elements set one after another, since their places may repeat."""
    columns = [stored(each, length) for each in (values, *places.indices)]

    def step(number: Array, target: Array) -> Array:
        value, *indices = (ops.gather(column, [number], (0,)) for column in columns)
        return ops.scatter(target, value, indices, places.axes, "set")

    form = LoopForm(max_steps=length.bound)
    return ops.reshape(
        repeat.iterate(length.size, step, ops.reshape(x, places.whole), form), x.shape
    )


def accumulated(combine: Callable[..., Array], start: Array, x: Array, length: Length) -> Ragged:
    """The running results of `combine`, in the dtype of `start`."""
    terms = stored(ops.convert(x, start.dtype), length)

    def step(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        total = combine(state[0], ops.gather(terms, [number], (0,)))
        return total, ops.scatter(state[1], total, [number], (0,), "set")

    first, form = (start, ops.scratch(terms.type)), LoopForm(max_steps=length.bound)
    return _cleared(repeat.iterate(length.size, step, first, form)[1], length)


def on_short_prefix(function: Callable[[Ragged], Array], x: Array, length: Length) -> Ragged:
    """`function(x)`, which is as long as `x`, with less padding where the real length allows."""
    bounds = [n for n in _SORTED_LENGTHS if n * _LEAST_SAVING <= length.bound] + [length.bound]
    elements = stored(x, length)

    def case(number: int) -> Array:
        prefix = Length(length.size, bounds[number])
        result = function(Ragged(ops.slice_axis(elements, range(prefix.bound), 0), (prefix,)))
        return _in_blank(result, ops.iota(result.shape), length.bound)

    index = sum((ops.convert(length.size > n, INT64) for n in bounds[:-1]), scalar(0, INT64))
    return _cleared(hooks.branch(index, case, len(bounds)), length)
