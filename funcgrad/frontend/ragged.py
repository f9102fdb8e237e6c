"""Arrays with lengths that are found at run time, such as `a[i, :j]` and `x[mask]`.

Such an array is padded to a bound, and a flag for each position says whether it is real. The
compiler turns the flags of a prefix into the range of a loop, so the padding costs no time.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array, Concrete, scalar, with_weak_type
from funcgrad.core.errors import ShapeError
from funcgrad.core.types import BOOL, INT64, ArrayType, DType, NDArray, Shape
from funcgrad.frontend import integers
from funcgrad.frontend.integers import Integer
from funcgrad.frontend.symbols import (
    LoopOrigin,
    build_in_numbers,
    insist_on,
    note_bounds,
    origins_of,
    with_limits,
)
from funcgrad.loopir.values import REGISTER_ELEMENTS


@dataclasses.dataclass(frozen=True, eq=False)
class Length:
    """Of `bound` positions, `size` are real: the first ones, or those that `mask` picks."""

    size: Array
    bound: int
    mask: Array | None = None
    # Whether it is the bound unless a slice runs over the end, as that of `x[i : i + 3]` is.
    is_nominal: bool = False

    @staticmethod
    def of_mask(mask: Array) -> Length:
        size = ops.reduce_sum(ops.convert(mask, INT64), (0,))
        note_bounds(size, 0, len(mask))
        return Length(size, len(mask), mask)

    def flags(self) -> Array:
        return ops.less(ops.iota((self.bound,)), self.size) if self.mask is None else self.mask


Extent: TypeAlias = int | Length


@dataclasses.dataclass(frozen=True, eq=False)
class Ragged:
    padded: Array
    extents: tuple[Extent, ...]
    # Whether its padding is known to be zeros, whose cotangents are dropped.
    is_cleared: bool = False
    # The same elements with undefined padding, if they are known to be in memory so.
    stored: Array | None = None

    @property
    def shape(self) -> Shape:
        return self.padded.shape

    @property
    def dtype(self) -> DType:
        return self.padded.dtype

    @property
    def ndim(self) -> int:
        return self.padded.ndim


# The numbers of an array. Known ones are in an ndarray, which nothing writes to.
Numbers: TypeAlias = NDArray | Array | Ragged


def extent_of(size: Integer, bound: int, is_nominal: bool = False) -> Extent:
    low, high = integers.bounds(size)
    if isinstance(size, int) or low == high or not bound:
        return low if bound else 0
    return Length(size, min(bound, high), is_nominal=is_nominal)


def size_of(extent: Extent) -> Integer:
    return extent if isinstance(extent, int) else extent.size


def bound_of(extent: Extent) -> int:
    return extent if isinstance(extent, int) else extent.bound


def flags_of(extent: Extent) -> Array:
    return extent.flags() if isinstance(extent, Length) else ops.full(ArrayType((extent,), BOOL), 1)


def extents_of(x: Numbers) -> tuple[Extent, ...]:
    return x.extents if isinstance(x, Ragged) else x.shape


def is_any_length(extents: Sequence[Extent]) -> bool:
    """Whether one varies, and not only where a slice runs over the end."""
    return any(isinstance(x, Length) and not x.is_nominal for x in extents)


def has_any_length(x: object) -> bool:
    return isinstance(x, Ragged) and is_any_length(x.extents)


def with_extents(
    padded: Array, extents: Sequence[Extent], is_cleared: bool = False
) -> Array | Ragged:
    is_plain = all(isinstance(extent, int) for extent in extents)
    return padded if is_plain else Ragged(padded, tuple(extents), is_cleared)


def padded_of(x: Numbers) -> Array:
    """As an Array. One number that fills a known array is not stored over and over."""
    if not isinstance(x, np.ndarray):
        return x.padded if isinstance(x, Ragged) else x
    if x.size > REGISTER_ELEMENTS and x.flat[0] == x.flat[-1]:
        words = np.ascontiguousarray(x).view(f"u{min(x.itemsize, 8)}").reshape(x.size, -1)
        if (words == words[0]).all():
            return ops.broadcast(scalar(x.flat[0], x.dtype), x.shape, ())
    return Concrete(x)


def real_positions(extents: Sequence[Extent], axes: Iterable[int] | None = None) -> Array | None:
    """Flags of the padded shape, for the padding along `axes`. None if there is none."""
    shape = tuple(map(bound_of, extents))
    chosen = {axis: extents[axis] for axis in (range(len(shape)) if axes is None else axes)}
    flags = [ops.broadcast(x.flags(), shape, (k,)) for k, x in chosen.items() if type(x) is Length]
    return functools.reduce(ops.bitwise_and, flags) if flags else None


def filled(x: Numbers, filler: complex = 0) -> Array:
    """With the padding replaced, which also keeps what it held out of the gradient."""
    real = real_positions(extents_of(x))
    return padded_of(x) if real is None else ops.light_select(real, padded_of(x), filler)


def cleared(x: Numbers) -> Array:
    """As `filled`, with no work for what a loop or a branch passes on unchanged."""
    return x.padded if isinstance(x, Ragged) and x.is_cleared else filled(x)


def compacted(x: Numbers, axes: Iterable[int] | None = None) -> Numbers:
    """With the real positions first along these axes."""
    for axis in range(x.ndim) if axes is None else axes:
        extent = extents_of(x)[axis]
        if isinstance(extent, Length) and extent.mask is not None:
            rows = ops.move_axis(filled(x), axis, 0)
            packed = ops.scatter(
                ops.zeros(rows.type), rows, [_ranks(extent.mask)], (0,), "set", True
            )
            x = _replaced(
                x, ops.move_axis(packed, 0, axis), axis, Length(extent.size, extent.bound)
            )
    return x


def _ranks(mask: Array) -> Array:
    """For each picked position the number of those before it, and -1 for the others."""
    return ops.select(mask, ops.cumulative(ops.convert(mask, INT64), 0, "add", False) - 1, -1)


def _replaced(x: Numbers, padded: Array, axis: int, extent: Extent) -> Array | Ragged:
    extents = extents_of(x)
    return with_extents(padded, (*extents[:axis], extent, *extents[axis + 1 :]))


def resized(x: Array, shape: Shape) -> Array:
    """Cut off, or padded with zeros."""
    if x.shape == shape:
        return x
    window = ops.whole_window(tuple(map(min, x.shape, shape)))
    return ops.embed(ops.read_window(x, window), shape, window)


def first_rows(x: Array, count: Integer) -> Array | Ragged:
    extent = extent_of(integers.least(integers.greatest(count, 0), len(x)), len(x))
    return with_extents(ops.slice_axis(x, range(bound_of(extent)), 0), (extent, *x.shape[1:]))


def flattened(x: Numbers) -> Array | Ragged:
    flat, real = ops.reshape(padded_of(x), (math.prod(x.shape),)), real_positions(extents_of(x))
    return flat if real is None else Ragged(flat, (Length.of_mask(ops.reshape(real, flat.shape)),))


def is_same(first: Extent, second: Extent) -> bool:
    if isinstance(first, int) or isinstance(second, int):
        return first == second
    alike = first.mask is second.mask and first.bound == second.bound
    return alike and integers.gap(first.size, second.size) == (0, 0)


def along(x: Numbers, axis: int, wanted: Extent) -> Numbers:
    """`x` with one axis arranged as `wanted` is. Their sizes must turn out to be equal."""
    own = extents_of(x)[axis]
    if is_same(own, wanted):
        return x
    if isinstance(own, int) and isinstance(wanted, int):
        raise ValueError(f"An axis of length {own} does not match one of length {wanted}.")
    x = compacted(x, [axis])
    shape = (*x.shape[:axis], bound_of(wanted), *x.shape[axis + 1 :])
    padded = resized(padded_of(x), shape)
    if integers.gap(size_of(own), size_of(wanted)) != (0, 0):
        matches = integers.traced_integer(size_of(own)) == size_of(wanted)
        what = "The lengths of these arrays differ."
        fix = "A length that is found at run time is not broadcast to another, even if it is 1."
        padded = integers.guarded(padded, matches, ShapeError, what, fix)
    if isinstance(wanted, Length) and wanted.mask is not None:
        padded = ops.move_axis(ops.gather(padded, [_ranks(wanted.mask)], (axis,)), 0, axis)
    return _replaced(x, padded, axis, wanted)


def conformed(x: Numbers, extents: Sequence[Extent]) -> Array:
    """The padded numbers of `x`, ready to be broadcast to an array with these extents."""
    for axis in range(x.ndim):
        if extents_of(x)[axis] != 1:
            x = along(x, axis, extents[axis - x.ndim])
    return padded_of(x)


def stretched(x: Numbers, extents: Sequence[Extent]) -> Array:
    """As `conformed`, but a length that turns out to be 1 is broadcast to a known one."""
    for axis in range(x.ndim):
        own, wanted = extents_of(x)[axis], extents[axis - x.ndim]
        if isinstance(own, Length) and not own.is_nominal and isinstance(wanted, int):
            padded, is_one = padded_of(x := compacted(x, [axis])), own.size == 1
            first = ops.slice_axis(padded, range(1), axis)
            padded = resized(padded, (*x.shape[:axis], max(wanted, 1), *x.shape[axis + 1 :]))
            length = Length(ops.select(is_one, wanted, own.size), padded.shape[axis])
            x = _replaced(x, ops.select(is_one, first, padded), axis, length)
    return conformed(x, extents)


def matched(first: Extent, second: Extent) -> Extent:
    """An extent that two with equal sizes can both be given."""
    if is_same(first, second) or isinstance(first, int):
        return first
    if isinstance(second, int):
        return second
    return Length(first.size, min(first.bound, second.bound), None, first.is_nominal)


def broadcast_extents(operands: Sequence[Numbers]) -> tuple[Extent, ...]:
    columns = itertools.zip_longest(*(extents_of(x)[::-1] for x in operands), fillvalue=1)
    found = [functools.reduce(matched, [x for x in column if x != 1] or [1]) for column in columns]
    return tuple(found[::-1])


def with_static_shape(x: Numbers, purpose: str) -> NDArray | Array:
    """For an operation that cannot take a length which is found at run time."""
    if not isinstance(x, Ragged):
        return x
    for extent in x.extents:
        if isinstance(extent, Length):
            origins = origins_of(extent.size)
            if extent.is_nominal:
                build_in_numbers(with_limits(origins))
            # With loops alone to go by, the bounds say that a slice does run over the end.
            if not extent.is_nominal or all(isinstance(each, LoopOrigin) for each in origins):
                insist_on(extent.size, f"The length of an array in {purpose}")
    return with_weak_type(conformed(x, x.shape), False)
