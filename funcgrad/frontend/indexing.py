"""What stands between the brackets of a mutable array: integers, slices, index arrays and masks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import EllipsisType
from typing import NamedTuple, TypeAlias, TypeGuard

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array, with_weak_type
from funcgrad.core.errors import ArgumentError, IndexingError
from funcgrad.core.types import BOOL, INT64, NDArray, Shape
from funcgrad.frontend import integers, prefixes, ragged
from funcgrad.frontend.attempt import Value, attempt, refuse
from funcgrad.frontend.integers import Integer, greatest, least, minus, plus, times
from funcgrad.frontend.operands import cast, integer_of, numbers_of
from funcgrad.frontend.ragged import Extent, Length, Numbers, Ragged, bound_of, padded_of, size_of
from funcgrad.frontend.symbols import (
    InputOrigin,
    build_in_numbers,
    note_bounds,
    origins_of,
    with_limits,
)
from funcgrad.frontend.views import IndexMap, View, ViewAxis, as_value, without_leading_ones

Item: TypeAlias = Integer | slice | Numbers | EllipsisType | None
_ALL = slice(None)


def get_item(view: View, index: Value) -> Value:
    items = _parsed(index, view.ndim)
    if masked := _Masked.of(view, items):
        return View.of(masked.read(), view.is_row_major and masked.axis == 0)
    # One read from a vector does not show that a loop runs over the whole of it.
    part = view.through(_located(view.map, items, covers=view.ndim > 1))
    if any(map(_is_array, items)):
        return as_value(part.read(), view.is_row_major and _is_array(items[0]))
    return part if part.ndim or any(item is ... for item in items) else _element(part)


def _element(view: View) -> Value:
    """What is read from known integers has bounds. From `np.arange` it is as good as a counter."""
    table = view.memory.contents
    if not isinstance(table, np.ndarray) or table.dtype != INT64 or view.map.is_known:
        return as_value(view.read())
    attempt().note_read(view.memory, "contents")
    first, steps = int(table.flat[0]), np.diff(table.ravel())
    low, high = int(table.min()), int(table.max())
    if steps.size and (steps == steps[0]).all() and high - low < 2**31:
        counted = plus(first, times(view.map.flat(view.map.start), int(steps[0])))
        return as_value(with_weak_type(integers.traced_integer(counted), False))
    note_bounds(element := padded_of(view.read()), low, high)
    return as_value(element)


def set_item(view: View, index: Value, value: Value, operation: str = "set") -> None:
    items = _parsed(index, view.ndim)
    masked = _Masked.of(view, items) if operation == "set" else None
    if masked:
        return masked.write(cast(value, view.dtype))
    part = view.through(_located(view.map, items))
    # `x[a:b] += y` has already written through the view that it now assigns.
    if not (isinstance(value, View) and operation == "set" and _is_same_view(value, part)):
        part.write(cast(value, view.dtype), operation)


def _is_same_view(x: View, y: View) -> bool:
    def parts(view: View) -> list[Value]:
        return [
            *view.map.start,
            *view.sizes,
            *(step for axis in view.map.axes for step in axis.steps),
        ]

    if (x.memory, x.part, x.map.frame, x.ndim) != (y.memory, y.part, y.map.frame, y.ndim):
        return False
    pairs = zip(parts(x), parts(y), strict=True)
    return not any(map(_is_array, y.map.start)) and all(
        integers.gap(*pair) == (0, 0) for pair in pairs
    )


def _is_array(item: Item) -> TypeGuard[Numbers]:
    return bool(getattr(item, "ndim", 0))


def _is_mask(item: Item) -> TypeGuard[Numbers]:
    return _is_array(item) and item.dtype == BOOL


def _parsed(index: Value, ndim: int) -> list[Item]:
    """Items for every axis. An Ellipsis stays beside them, since it separates index arrays."""
    items = list(map(_item, index if isinstance(index, tuple) else (index,)))
    ellipses = [position for position, item in enumerate(items) if item is ...]
    taken = sum(map(_axes_taken, items))
    if len(ellipses) > 1:
        raise IndexError("An index can have only one ellipsis (...).")
    if taken > ndim:
        raise IndexError(f"Too many indices: {taken}, for an array with {ndim} axes.")
    place = ellipses[0] if ellipses else len(items)
    return [*items[:place], *[_ALL] * (ndim - taken), *items[place:]]


def _axes_taken(item: Value) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _item(value: Value) -> Item:
    if value is None or value is ... or type(value) in (int, slice):
        return value
    if isinstance(value, list | tuple) and not value:
        return np.zeros(0, INT64)
    numbers = numbers_of(value)
    if numbers.dtype.kind not in "biu":
        raise IndexError(f"An index is made of integers, slices and masks, not of {numbers.dtype}.")
    if numbers.dtype == BOOL and not numbers.ndim:
        refuse(
            "fg.imperative cannot index an array by a single boolean.", fix="Use `if`, or int()."
        )
    return numbers if numbers.ndim else integer_of(value)


def _build_in_own_length(x: Integer, extent: Extent) -> None:
    """An argument that bounds a loop over a whole axis is that axis's length, and so is known."""
    inputs = [each for each in with_limits(origins_of(x)) if isinstance(each, InputOrigin)]
    lengths = range(bound_of(extent) - 2, bound_of(extent) + 2)
    direct = origins_of(x)
    build_in_numbers(each for each in inputs if each.integer in lengths and each not in direct)


def position_in(x: Integer, extent: Extent, subject: str, covers: bool = False) -> Integer:
    """An index as a position from the start. The program raises if it is out of range."""
    size, bound, (low, high) = size_of(extent), bound_of(extent), integers.bounds(x)
    shortest = integers.bounds(size)[0]
    if low >= -shortest and (high < shortest or integers.gap(x, size)[1] < 0):
        return integers.from_the_end(x, size)
    what = f"Index {{}} is out of range for {subject}."
    if not bound or (isinstance(x, int) and isinstance(size, int)):
        raise IndexingError(what.format(x if isinstance(x, int) else "i"))
    if covers:
        _build_in_own_length(x, extent)
    index = integers.traced_integer(x)
    index = ops.checked(index, (index >= minus(0, size)) & (index < size), IndexingError, what, "")
    note_bounds(index, max(low, -bound), min(high, bound - 1))
    # The compiler knows nothing of the check, and would test the range again at each access.
    position = integers.traced_integer(integers.from_the_end(index, size))
    return ops.minimum(position if low >= 0 else ops.maximum(position, 0), bound - 1)


def _sliced(item: slice, extent: Extent) -> tuple[Integer, Integer, Extent]:
    """The first position, the step, and the extent of the result."""
    first, last, step = (
        None if x is None else integer_of(x) for x in (item.start, item.stop, item.step)
    )
    size, step = size_of(extent), 1 if step is None else step
    if first is None and last is None and integers.is_number(step, 1):
        return 0, 1, extent
    if not any(isinstance(x, Array) for x in (first, last, step, size)):
        span = range(*slice(first, last, step).indices(size))
        return span.start if span else 0, span.step, len(span)
    if isinstance(step, Array):
        build_in_numbers(origins_of(step))
        what = "A step that is found at run time must be positive, and not {}."
        step = greatest(ops.checked(step, step > 0, ArgumentError, what, ""), 1)
    elif step == 0:
        raise ValueError("slice step cannot be zero")
    is_backwards = isinstance(step, int) and step < 0
    ends = (-1, minus(size, 1)) if is_backwards else (0, size)

    def end(x: Integer | None, default: Integer) -> Integer:
        if x is None:
            return default
        position = greatest(integers.from_the_end(x, size), ends[0])
        return position if integers.bounds(x)[1] < 0 else least(position, ends[1])

    start, stop = end(first, ends[is_backwards]), end(last, ends[not is_backwards])
    stride = -step if is_backwards else step
    count = integers.step_count(minus(start, stop) if is_backwards else minus(stop, start), stride)
    reach = integers.gap(start, stop)[1] if is_backwards else integers.gap(stop, start)[1]
    bound, is_nominal = min(bound_of(extent), max(reach, 0)), False
    if first is not None and last is not None and isinstance(stride, int):
        low, high = integers.gap(first, last) if is_backwards else integers.gap(last, first)
        are_positive = min(integers.bounds(first)[0], integers.bounds(last)[0]) >= 0
        if (low >= 0 or are_positive) and high < 2**62:
            bound, is_nominal = min(bound, max(-(-high // stride), 0)), low == high
    if isinstance(count, Array):
        build_in_numbers(() if is_nominal else origins_of(count))
        _build_in_own_length(count, extent)
        if isinstance(first, Array) and isinstance(last, Array) and not is_nominal:
            count = prefixes.guessed_short(count, bound)
    return start, step, ragged.extent_of(count, bound, is_nominal)


def nonzero(mask: Numbers) -> list[Numbers]:
    """For each axis, the positions at which it is true."""
    if isinstance(mask, np.ndarray):
        return list(np.nonzero(mask))
    flags = ragged.filled(ragged.compacted(mask), False)
    length = Length.of_mask(ops.reshape(flags, (flags.size,)))
    positions = (ops.reshape(ops.iota(flags.shape, k), (flags.size,)) for k in range(flags.ndim))
    return [Ragged(x, (length,)) for x in positions]


def _check_mask(mask: Numbers, extents: Sequence[Extent]) -> None:
    for own, wanted in zip(ragged.extents_of(mask), extents, strict=True):
        if isinstance(own, int) and isinstance(wanted, int) and own != wanted:
            raise IndexError(f"A mask of length {own} cannot index an axis of length {wanted}.")


def _located(map: IndexMap, items: Sequence[Item], covers: bool = True) -> IndexMap:
    start, remaining = list(map.start), list(map.axes)
    axes: list[ViewAxis] = []
    picked: list[tuple[ViewAxis, Numbers]] = []
    # Where the axes of the index arrays go, if those and the integers stand side by side.
    place = 0

    def move(axis: ViewAxis, position: Value) -> None:
        start[:] = (
            plus(x, times(position, step)) for x, step in zip(start, axis.steps, strict=True)
        )

    picks = [k for k, x in enumerate(items) if isinstance(x, int | Array | np.ndarray | Ragged)]
    for number, item in enumerate(items):
        place = len(axes) if picks and number == picks[0] else place
        own = [remaining.pop(0) for _ in range(_axes_taken(item))]
        if item is None:
            axes.append(ViewAxis(1, (0,) * len(start)))
        elif isinstance(item, slice):
            first, step, extent = _sliced(item, own[0].extent)
            move(own[0], first)
            axes.append(ViewAxis(extent, tuple(times(x, step) for x in own[0].steps)))
        elif _is_mask(item):
            _check_mask(item, [axis.extent for axis in own])
            picked += zip(own, nonzero(item), strict=True)
        elif _is_array(item):
            picked.append((own[0], item))
        elif isinstance(item, int | Array):
            subject = _subject(len(map.axes) - len(remaining) - 1, own[0].extent)
            move(own[0], position_in(item, own[0].extent, subject, covers))
    if not picked:
        return IndexMap(map.frame, tuple(start), tuple(axes))
    place = place if picks[-1] - picks[0] == len(picks) - 1 else 0
    extents = ragged.broadcast_extents([x for _, x in picked])
    positions = [_positions_in(x, axis.extent, extents) for axis, x in picked]
    for (axis, _), x in zip(picked, positions, strict=True):
        before = place + len(extents) - x.ndim
        move(axis, x.reshape((1,) * before + x.shape + (1,) * (len(axes) - place)))
    axes[place:place] = [ViewAxis(extent, (0,) * len(start)) for extent in extents]
    is_one_mask = [_is_mask(x) for x in items if _is_array(x)] == [True]
    return IndexMap(map.frame, tuple(start), tuple(axes), is_one_mask or _are_distinct(positions))


def _subject(axis: int, extent: Extent) -> str:
    return f"axis {axis} with size {extent}" if isinstance(extent, int) else f"axis {axis}"


def _positions_in(x: Numbers, extent: Extent, extents: Sequence[Extent]) -> NDArray | Array:
    """An index array, checked, counted from the start, and ready to be broadcast to `extents`."""
    size = size_of(extent)
    what = "Index {} is out of range for an axis" + (
        f" with size {size}." if size is extent else "."
    )
    if (
        isinstance(x, np.ndarray)
        and isinstance(size, int)
        and not any(type(e) is Length for e in extents)
    ):
        np.broadcast_to(x, tuple(map(bound_of, extents)))
        if (wrong := x[(x < -size) | (x >= size)]).size:
            raise IndexingError(what.format(wrong[0]))
        return np.where(x < 0, x.astype(INT64) + size, x.astype(INT64))
    index = integers.as_int64(ragged.conformed(x, extents))
    valid = (index >= minus(0, size)) & (index < size)
    if (real := ragged.real_positions(extents)) is not None:
        index, valid = ops.broadcast_to(index, real.shape), ops.select(real, valid, True)
    index = ops.checked(index, valid, IndexingError, what, "")
    return index if x.dtype.kind == "u" else ops.select(index < 0, index + size, index)


def _are_distinct(positions: Sequence[NDArray | Array]) -> bool:
    if not all(isinstance(x, np.ndarray) for x in positions):
        return False
    columns = np.broadcast_arrays(*positions)
    flat = np.ravel_multi_index(columns, [x.max(initial=0) + 1 for x in columns])
    return np.unique(flat).size == flat.size


class _Masked(NamedTuple):
    """What one traced mask picks among slices. The elements stay where they are, under flags."""

    view: View
    axis: int
    # The view's elements, with the axes of the mask made one.
    values: Array
    extents: tuple[Extent, ...]
    length: Length

    @staticmethod
    def of(view: View, items: Sequence[Item]) -> _Masked | None:
        picks = [k for k, x in enumerate(items) if isinstance(x, int | Array | np.ndarray | Ragged)]
        if len(picks) != 1 or not _is_mask(mask := items[picks[0]]) or isinstance(mask, np.ndarray):
            return None
        before, after = items[: picks[0]], items[picks[0] + 1 :]
        part = view.through(_located(view.map, [*before, *[_ALL] * mask.ndim, *after]))
        axis = sum(item is not ... for item in before)
        values = part.read()
        own = ragged.extents_of(values)
        _check_mask(mask, own[axis : axis + mask.ndim])
        common = tuple(map(ragged.matched, own[axis:], ragged.extents_of(mask)))
        extents = (*own[:axis], *common, *own[axis + mask.ndim :])
        flags = ragged.filled(ragged.with_extents(ragged.conformed(mask, common), common), False)
        padded = ops.reshape(ragged.conformed(values, extents), _merged(extents, axis, mask.ndim))
        return _Masked(
            part, axis, padded, extents, Length.of_mask(ops.reshape(flags, (flags.size,)))
        )

    @property
    def picked(self) -> tuple[Extent, ...]:
        trailing = self.values.ndim - self.axis - 1
        return (
            *self.extents[: self.axis],
            self.length,
            *self.extents[len(self.extents) - trailing :],
        )

    def read(self) -> Ragged:
        return Ragged(self.values, self.picked)

    def write(self, numbers: Numbers) -> None:
        new = ragged.conformed(without_leading_ones(numbers, self.values.ndim), self.picked)
        flags = ops.broadcast(self.length.flags(), self.values.shape, (self.axis,))
        merged = ops.reshape(
            ops.select(flags, new, self.values), tuple(map(bound_of, self.extents))
        )
        self.view.write(ragged.with_extents(merged, self.extents))


def _merged(extents: Sequence[Extent], axis: int, count: int) -> Shape:
    shape = tuple(map(bound_of, extents))
    return (*shape[:axis], math.prod(shape[axis : axis + count]), *shape[axis + count :])
