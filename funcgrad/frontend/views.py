"""A mutable array: some `Memory`, and an affine map from its own indices to those of the memory."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array, Concrete, with_weak_type
from funcgrad.core.trace import EVALUATION, under
from funcgrad.core.types import SUPPORTED_DTYPES, Axes, DType, NDArray, Shape, real_dtype
from funcgrad.frontend import integers, prefixes, ragged
from funcgrad.frontend.attempt import Proxy, Value, refuse
from funcgrad.frontend.integers import Integer, is_number
from funcgrad.frontend.memory import Memory, Overlap, dense
from funcgrad.frontend.ragged import Extent, Length, Numbers, Ragged
from funcgrad.loopir.values import row_major_strides
from funcgrad.primitives.places import ElementUpdate, Places


class ViewAxis(NamedTuple):
    extent: Extent
    # How far one step along it moves along each axis of the frame.
    steps: tuple[Integer, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class IndexMap:
    """Element `i` is at `start + sum(i[k] * axes[k].steps)` in the memory, reshaped to `frame`.

    What index arrays select is such a map too. Its `start` then holds arrays of as many axes as it.
    """

    frame: Shape
    start: tuple[Integer | NDArray, ...]
    axes: tuple[ViewAxis, ...]
    # Whether no element is selected twice.
    is_unique: bool = True

    @staticmethod
    def whole(frame: Shape, extents: Sequence[Extent] | None = None) -> IndexMap:
        numbers = range(len(frame))
        units = [tuple(int(k == axis) for k in numbers) for axis in numbers]
        return IndexMap(frame, (0,) * len(frame), tuple(map(ViewAxis, extents or frame, units)))

    @property
    def extents(self) -> tuple[Extent, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def shape(self) -> Shape:
        return tuple(map(ragged.bound_of, self.extents))

    @functools.cached_property
    def is_known(self) -> bool:
        parts = [*self.start, *self.extents, *(step for axis in self.axes for step in axis.steps)]
        return not any(isinstance(part, Array | Length) for part in parts)

    @functools.cached_property
    def is_whole(self) -> bool:
        """Whether it is the frame as it is, but for any padding."""
        in_place = [self._frame_axis_filled_by(axis) for axis in range(len(self.axes))]
        return in_place == list(range(len(self.frame)))

    def strides(self) -> list[Integer]:
        """In elements of the memory."""
        return [self.flat(axis.steps) for axis in self.axes]

    def flat(self, position: Sequence[Value]) -> Integer:
        terms = map(integers.times, position, row_major_strides(self.frame))
        return functools.reduce(integers.plus, terms, 0)

    def _moved_by(self, axis: int) -> list[int]:
        return [k for k, step in enumerate(self.axes[axis].steps) if not is_number(step, 0)]

    def _moving(self, frame_axis: int) -> list[int]:
        return [k for k, axis in enumerate(self.axes) if not is_number(axis.steps[frame_axis], 0)]

    def _frame_axis_filled_by(self, axis: int) -> int | None:
        (extent, steps), moved = self.axes[axis], self._moved_by(axis)
        if len(moved) != 1 or self._moving(moved[0]) != [axis]:
            return None
        is_plain = is_number(steps[moved[0]], 1) and is_number(self.start[moved[0]], 0)
        return moved[0] if is_plain and ragged.bound_of(extent) == self.frame[moved[0]] else None

    def window(self) -> tuple[tuple[range, ...], Axes] | None:
        """If it is a known slice: that, and which of its own axes move along those axes."""
        if not self.is_known or any(len(self._moved_by(k)) > 1 for k in range(len(self.axes))):
            return None
        spans, order = [], []
        for frame_axis, start in enumerate(self.start):
            moving = self._moving(frame_axis)
            if not isinstance(start, int) or len(moving) > 1:
                return None
            step = int(self.axes[moving[0]].steps[frame_axis]) if moving else 1
            spans.append(
                range(start, start + step * (self.shape[moving[0]] if moving else 1), step)
            )
            order += moving
        return tuple(spans), tuple(order)

    def places(self) -> tuple[Places, Axes]:
        """The elements, and which of its own axes each of theirs is. Padding is out of range."""
        varying = {k for x in self.start for k, size in enumerate(_shape(x)) if size != 1}
        filling = {
            frame_axis: axis
            for axis, extent in enumerate(self.extents)
            if (frame_axis := self._frame_axis_filled_by(axis)) is not None
            and isinstance(extent, int)
            and axis not in varying
        }
        if len(filling) == len(self.frame):
            del filling[0]
        indexed = [axis for axis in range(len(self.axes)) if axis not in filling.values()]
        frame_axes = tuple(k for k in range(len(self.frame)) if k not in filling)
        first, *others = (self._positions(frame_axis, indexed) for frame_axis in frame_axes)
        real = ragged.real_positions([self.extents[axis] for axis in indexed])
        indices = [first if real is None else ops.select(real, first, -1), *others]
        order = (*indexed, *(filling[k] for k in sorted(filling)))
        return Places(self.frame, indices, frame_axes), order

    def _positions(self, frame_axis: int, indexed: Sequence[int]) -> Array:
        shape = tuple(self.shape[axis] for axis in indexed)
        total = self.start[frame_axis]
        if sizes := _shape(total):
            total = ops.reshape(integers.traced_integer(total), tuple(sizes[k] for k in indexed))
        for position, axis in enumerate(indexed):
            if not is_number(step := self.axes[axis].steps[frame_axis], 0):
                total = integers.plus(total, integers.times(ops.iota(shape, position), step))
        return ops.broadcast_to(integers.traced_integer(total), shape)

    def read(self, x: Array) -> Array:
        """The padded elements."""
        x = ops.reshape(x, self.frame)
        if window := self.window():
            spans, order = window
            part = ops.reshape(ops.read_window(x, spans), tuple(self.shape[k] for k in order))
            part = ops.transpose(part, ops.inverse_permutation(order))
            return ops.broadcast(part, self.shape, tuple(sorted(order)))
        places, order = self.places()
        return ops.transpose(places.read(x), ops.inverse_permutation(order))

    def write(self, x: Array, values: Array, operation: str = "set") -> Array:
        """`x`, with padded `values` of the whole shape in the place of the elements."""
        if operation == "set" and (window := self.window()):
            spans, order = window
            idle = [axis for axis in range(len(self.axes)) if axis not in order]
            part = ops.reshape(ops.transpose(values, (*order, *idle)), tuple(map(len, spans)))
            return ops.reshape(ops.update_window(ops.reshape(x, self.frame), part, spans), x.shape)
        places, order = self.places()
        may_repeat = operation == "set" and not self.is_unique
        if may_repeat and (length := prefixes.length_in_loop(self.extents)):
            return prefixes.set_in_turn(x, places, values, length)
        values = ops.transpose(ragged.filled(ragged.with_extents(values, self.extents)), order)
        return ElementUpdate(places, values, operation, self.is_unique).apply(x)


def _shape(x: object) -> Shape:
    return getattr(x, "shape", ())


class View(Proxy):
    """What stands for an ndarray. With a `part`, it is the "real" or "imag" one of its memory."""

    description = "an array"

    def __init__(self, memory: Memory, map: IndexMap, part: str = "", is_writable: bool = True):
        self.memory, self.map, self.part, self.is_writable = memory, map, part, is_writable

    @staticmethod
    def of(numbers: Numbers, is_row_major: bool = True, outside: bool = False) -> View:
        """A new array."""
        extents = [
            dataclasses.replace(x, mask=None) if isinstance(x, Length) else x
            for x in ragged.extents_of(numbers)
        ]
        return View(Memory(numbers, is_row_major, outside), IndexMap.whole(numbers.shape, extents))

    def through(self, map: IndexMap) -> View:
        return View(self.memory, map, self.part, self.is_writable)

    def perhaps_copied(self, numbers: Numbers) -> View:
        """An array of which it is not known whether NumPy would make it a view of this one."""
        copy = View.of(numbers, is_row_major=False)
        for rival, overlap in {self.memory: Overlap(True, False), **self.memory.rivals}.items():
            copy.memory.add_rival(rival, overlap._replace(is_exact=False))
        copy.memory.is_frozen = self.memory.is_frozen
        return copy

    @property
    def dtype(self) -> DType:
        return real_dtype(self.memory.type.dtype) if self.part else self.memory.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.map.axes)

    @property
    def sizes(self) -> tuple[Integer, ...]:
        return tuple(map(ragged.size_of, self.map.extents))

    @property
    def is_ragged(self) -> bool:
        return any(isinstance(extent, Length) for extent in self.map.extents)

    @property
    def is_whole(self) -> bool:
        return self.map.is_whole and not self.part

    @property
    def is_picked(self) -> bool:
        """Whether its rows are the ones that a mask has picked, and still lie where they did."""
        contents = self.memory.contents
        if not isinstance(contents, Ragged) or self.part or not self._is_all_of(contents):
            return False
        return isinstance(rows := contents.extents[0], Length) and rows.mask is not None

    @property
    def is_row_major(self) -> bool:
        """Whether what NumPy computes from it is sure to be in row-major order."""
        if self.ndim < 2:
            return True
        pairs = zip(self.map.strides(), self.map.shape, strict=True)
        strides = [stride for stride, size in pairs if size > 1 and not is_number(stride, 0)]
        known = [abs(stride) for stride in strides if isinstance(stride, int)]
        in_order = len(known) == len(strides) and known == sorted(known, reverse=True)
        return len(strides) < 2 or (self.memory.is_row_major and in_order)

    def _is_all_of(self, contents: Numbers) -> bool:
        own = ragged.extents_of(contents)
        if not self.map.is_whole or contents.shape != self.map.frame:
            return False
        pairs = zip(self.sizes, map(ragged.size_of, own), strict=True)
        return all(x is y or integers.gap(x, y) == (0, 0) for x, y in pairs)

    def read(self) -> Numbers:
        contents = self.memory.read()
        if self._is_all_of(contents) and not self.part:
            return contents
        if 0 in self.map.shape:
            empty = np.zeros(self.map.shape, self.dtype)
            return (
                ragged.with_extents(Concrete(empty), self.map.extents) if self.is_ragged else empty
            )
        known = contents if isinstance(contents, np.ndarray) and self.map.is_known else None
        is_known, contents = known is not None, prefixes.stored_once(contents)
        with under(EVALUATION) if is_known else contextlib.nullcontext():
            elements = self.map.read(dense(contents) if known is None else Concrete(known))
            elements = getattr(ops, self.part)(elements) if self.part else elements
        return elements._value if is_known else ragged.with_extents(elements, self.map.extents)

    def write(self, numbers: Numbers, operation: str = "set") -> None:
        """The `numbers` have its dtype, and are broadcast as in an assignment."""
        if not self.is_writable:
            raise ValueError("assignment destination is read-only")
        numbers = without_leading_ones(numbers, self.ndim)
        if self.part:
            if operation != "set":
                refuse(f"fg.imperative cannot use ufunc.at on .{self.part}.", fix="Use the whole.")
            whole = View(self.memory, self.map)
            old, new = whole.read(), ragged.conformed(numbers, self.map.extents)
            old = ragged.conformed(old, self.map.extents)
            parts = (new, ops.imag(old)) if self.part == "real" else (ops.real(old), new)
            return whole.write(ragged.with_extents(ops.make_complex(*parts), self.map.extents))
        covers = self.map.is_whole and not self.is_ragged and operation == "set"
        contents = numbers if covers else self.memory.read()
        if (
            not covers
            and isinstance(contents, Ragged)
            and self._is_all_of(contents)
            and operation == "set"
        ):
            # What a mask has picked stays where it is, so that `x[mask] *= 2` moves nothing.
            values = ops.broadcast_to(ragged.conformed(numbers, contents.extents), contents.shape)
            return self.memory.write(Ragged(values, contents.extents))
        is_known = self.map.is_known and type(contents) is type(numbers) is np.ndarray
        with under(EVALUATION) if is_known else contextlib.nullcontext():
            values = ops.broadcast_to(ragged.stretched(numbers, self.map.extents), self.map.shape)
            if not values.size:
                return None
            if covers:
                result = ops.reshape(values, self.memory.type.shape)
            else:
                result = self.map.write(dense(contents), values, operation)
        return self.memory.write(result._value if is_known else result)


def without_leading_ones(x: Numbers, ndim: int) -> Numbers:
    extents, extra = ragged.extents_of(x), x.ndim - ndim
    if extra <= 0:
        return x
    if any(extent != 1 for extent in extents[:extra]):
        raise ValueError(f"An array with {x.ndim} axes cannot be assigned to one with {ndim}.")
    if isinstance(x, np.ndarray):
        return x.reshape(x.shape[extra:])
    return ragged.with_extents(ops.reshape(ragged.padded_of(x), x.shape[extra:]), extents[extra:])


def as_value(x: Value, is_row_major: bool = True) -> Value:
    """What a variable holds for the result of an operation: a scalar, or a new array."""
    if type(x) is Concrete:
        x = x.item() if x.weak_type and not x.shape else x._value
    if type(x) is np.ndarray and x.dtype in SUPPORTED_DTYPES:
        return View.of(x, is_row_major) if x.shape else x[()]
    if isinstance(x, Array) and x.shape:
        return View.of(with_weak_type(x, False), is_row_major)
    return View.of(x, is_row_major) if isinstance(x, Ragged) else x
