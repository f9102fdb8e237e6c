"""NumPy's functions that return views, such as `transpose`, `flip`, `split` and `reshape`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib import stride_tricks

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.constants import address_of
from funcgrad.core.types import NDArray, Shape
from funcgrad.frontend import integers, ragged
from funcgrad.frontend.attempt import Value, born, refuse
from funcgrad.frontend.integers import Integer, plus, times
from funcgrad.frontend.operands import integer_of, mapped, opened
from funcgrad.frontend.ragged import Extent, Length, Numbers
from funcgrad.frontend.symbols import is_from_data, origins_of
from funcgrad.frontend.views import IndexMap, View, ViewAxis

_NAMES = """array_split atleast_1d atleast_2d atleast_3d broadcast_to diag diagonal dsplit
    expand_dims flip fliplr flipud hsplit matrix_transpose moveaxis permute_dims rollaxis rot90
    split squeeze swapaxes transpose unstack vsplit"""
VIEW_FUNCTIONS = [
    *(getattr(np, name) for name in _NAMES.split()),
    np.linalg.diagonal,
    np.linalg.matrix_transpose,
    stride_tricks.sliding_window_view,
]


class _NotAView(Exception):
    pass


def rearranged(view: View, function: Callable[[NDArray], Value], keeps_axes: bool = False) -> Value:
    """What `function` makes of the array, if that is views of it, and otherwise NotImplemented.

    NumPy itself is asked, about memory that it never touches. The strides of its answer say how the
    axes have moved. Only a function that `keeps_axes` whole takes lengths found at run time.
    """
    if view.is_ragged and not keeps_axes:
        view = with_static_shape(view)
    probe = np.empty(
        [max(x.bound, 2) if isinstance(x, Length) else x for x in view.map.extents], bool
    )
    try:
        result = mapped(functools.partial(_like, view, probe), function(probe))
    except _NotAView:
        return NotImplemented
    return born(result) if isinstance(result, list) else result


def _like(view: View, probe: NDArray, piece: NDArray) -> View:
    if not probe.size or not piece.size:
        return View.of(np.zeros(piece.shape, view.dtype))
    if not np.may_share_memory(piece, probe):
        raise _NotAView
    if piece is probe:
        return view

    def index_at(offset: int) -> NDArray:
        return np.array(
            np.unravel_index(address_of(piece) - address_of(probe) + offset, probe.shape)
        )

    corner, old = index_at(0), view.map.axes
    axes = []
    for size, stride in zip(piece.shape, piece.strides, strict=True):
        moves = (index_at(stride if size > 1 else 0) - corner).tolist()
        lengths = [
            x.extent
            for x, move in zip(old, moves, strict=True)
            if move and type(x.extent) is Length
        ]
        axes.append(ViewAxis(lengths[0] if lengths else size, _in_frame(view.map, moves)))
    # An axis that is flipped starts at its last real position.
    first = [
        integers.minus(x.extent.size, 1) if position and isinstance(x.extent, Length) else position
        for x, position in zip(old, corner.tolist(), strict=True)
    ]
    start = tuple(map(plus, view.map.start, _in_frame(view.map, first)))
    result = view.through(IndexMap(view.map.frame, start, tuple(axes)))
    result.is_writable &= piece.flags.writeable
    return result


def _in_frame(map: IndexMap, moves: Sequence[Integer]) -> tuple[Integer, ...]:
    total: list[Integer] = [0] * len(map.frame)
    for axis, move in zip(map.axes, moves, strict=True):
        total = [plus(x, times(step, move)) for x, step in zip(total, axis.steps, strict=True)]
    return tuple(total)


def with_static_shape(view: View) -> View:
    """The same view at its full lengths, for an operation that needs them known."""
    start = view.map.start
    for extent in view.map.extents:
        if isinstance(extent, Length):
            # The view's position comes to depend on the check of the length.
            zeros = ragged.Ragged(ops.zeros(extent.size.type.stacked(extent.bound)), (extent,))
            start = (
                plus(start[0], ragged.with_static_shape(zeros, "this operation")[0]),
                *start[1:],
            )
    axes = tuple(axis._replace(extent=ragged.bound_of(axis.extent)) for axis in view.map.axes)
    return view.through(IndexMap(view.map.frame, start, axes))


def reshaped(view: View, shape: Value, order: str = "C", copy: bool | None = None) -> View:
    if order != "C":
        if order != "F":
            refuse(f"fg.imperative cannot reshape with {order=}.", fix='Use "C" or "F".')
        return transposed(reshaped(transposed(view), sizes_of(shape)[::-1], copy=copy))
    sizes = sizes_of(shape)
    if copy:
        return reshaped(View.of(view.read()), sizes)
    if view.is_ragged and len(sizes) == 1 and integers.is_number(sizes[0], -1) and view.ndim > 1:
        return view.perhaps_copied(ragged.flattened(view.read()))
    if not view.is_ragged or not _only_adds_axes(view, sizes):
        if view.is_ragged and (result := _with_varying_length(view, sizes)) is not None:
            return result
        view = with_static_shape(view) if view.is_ragged else view
        sizes = list(np.broadcast_to(False, view.map.shape).reshape(list(map(int, sizes))).shape)
    if _only_adds_axes(view, sizes):
        long = (axis for axis in view.map.axes if axis.extent != 1)
        unit = ViewAxis(1, (0,) * len(view.map.frame))
        axes = tuple(unit if integers.is_number(size, 1) else next(long) for size in sizes)
        return view.through(IndexMap(view.map.frame, view.map.start, axes))
    return _reshaped(view, tuple(map(int, sizes)))


def _with_varying_length(view: View, sizes: Sequence[Integer]) -> View | None:
    """A reshape that leaves alone a first axis of varying length, or that fixes a mask's count."""
    (rows, *others), known = view.map.extents, [x for x in sizes[1:] if isinstance(x, int)]
    if not sizes or not isinstance(rows, Length) or len(known) < len(sizes) - 1:
        return None
    if any(isinstance(x, Length) for x in others) or not (row := math.prod(view.map.shape[1:])):
        return None
    keeps_rows = integers.is_number(sizes[0], -1) and math.prod(known) == row
    if keeps_rows or (isinstance(sizes[0], Array) and integers.gap(sizes[0], rows.size) == (0, 0)):
        shape = rows.bound, *np.broadcast_to(False, row).reshape(known).shape
        return _with_rows(_reshaped(_with_rows(view, rows.bound), shape), rows)
    is_fixed = isinstance(sizes[0], int) and min(sizes[0], *known, 0) == 0
    if not is_fixed or rows.is_nominal or not is_from_data(origins_of(rows.size)):
        return None
    shape = int(sizes[0]), *known
    elements = ragged.along(ragged.flattened(view.read()), 0, math.prod(shape))
    return view.perhaps_copied(_with_shape(elements, shape))


def _with_rows(view: View, rows: Extent) -> View:
    first, *others = view.map.axes
    axes = first._replace(extent=rows), *others
    return view.through(IndexMap(view.map.frame, view.map.start, axes))


def sizes_of(shape: Value) -> list[Integer]:
    shape = opened(shape)
    return list(
        map(integer_of, shape if isinstance(shape, tuple | list) or np.ndim(shape) else [shape])
    )


def _only_adds_axes(view: View, sizes: Sequence[Integer]) -> bool:
    """Or removes them, all of length 1."""
    old, new = ([x for x in each if not integers.is_number(x, 1)] for each in (view.sizes, sizes))
    if len(old) != len(new) or sum(integers.is_number(x, -1) for x in new) > 1:
        return False
    pairs = zip(old, new, strict=True)
    return all(integers.is_number(y, -1) or integers.gap(x, y) == (0, 0) for x, y in pairs)


def _reshaped(view: View, shape: Shape) -> View:
    strides = view.map.strides()
    if 0 in shape:
        return View.of(np.zeros(shape, view.dtype))
    if not view.memory.is_row_major or not all(isinstance(stride, int) for stride in strides):
        return view.perhaps_copied(_with_shape(view.read(), shape))
    if view.map.is_whole:
        return view.through(IndexMap.whole(shape))
    probe = stride_tricks.as_strided(np.empty(1, bool), view.map.shape, list(map(int, strides)))
    try:
        new_strides = probe.reshape(shape, copy=False).strides
    except ValueError:
        return View.of(_with_shape(view.read(), shape))
    axes = tuple(
        ViewAxis(n, (step if n > 1 else 0,)) for n, step in zip(shape, new_strides, strict=True)
    )
    return view.through(IndexMap((view.memory.type.size,), (view.map.flat(view.map.start),), axes))


def _with_shape(x: Numbers, shape: Shape) -> Numbers:
    return (
        x.reshape(shape) if isinstance(x, np.ndarray) else ops.reshape(ragged.padded_of(x), shape)
    )


def strides_of(view: View) -> tuple[int, ...]:
    """In bytes, as NumPy has them."""
    if not view.memory.is_row_major or view.is_ragged:
        refuse("fg.imperative cannot tell the strides of this array.", fix="Use a copy, x.copy().")
    return tuple(int(x) * view.memory.type.dtype.itemsize for x in view.map.strides())


def strided(
    view: View,
    shape: Value = None,
    strides: Value = None,
    subok: bool = False,
    writeable: bool = True,
) -> View:
    """`as_strided`. Its elements may overlap, so it can only be read."""
    own, whole = strides_of(view), view.memory.type
    sizes = view.map.shape if shape is None else tuple(map(int, sizes_of(shape)))
    in_bytes = own if strides is None else tuple(map(int, sizes_of(strides)))
    steps, start = [x // whole.dtype.itemsize for x in in_bytes], view.map.flat(view.map.start)
    reaches = [(size - 1) * step for size, step in zip(sizes, steps, strict=True)]
    low, high = integers.bounds(start)
    low, high = low + sum(min(x, 0) for x in reaches), high + sum(max(x, 0) for x in reaches)
    if low < 0 or high >= whole.size or any(x % whole.dtype.itemsize for x in in_bytes):
        refuse("These strides may lead outside the array, or between its elements.")
    axes = tuple(ViewAxis(size, (step,)) for size, step in zip(sizes, steps, strict=True))
    return View(view.memory, IndexMap((whole.size,), (start,), axes, False), view.part, False)


def transposed(view: View) -> View:
    return view.through(IndexMap(view.map.frame, view.map.start, view.map.axes[::-1]))


def diagonal(view: View, offset: Value = 0) -> View:
    """Of a matrix, for an offset or for lengths that are found at run time."""
    (height, width), shift = view.sizes, integer_of(offset)
    row, column = integers.greatest(integers.minus(0, shift), 0), integers.greatest(shift, 0)
    room = integers.least(integers.minus(height, row), integers.minus(width, column))
    extent = ragged.extent_of(integers.greatest(room, 0), min(view.map.shape))
    start = tuple(map(plus, view.map.start, _in_frame(view.map, [row, column])))
    axis = ViewAxis(extent, _in_frame(view.map, [1, 1]))
    return View(view.memory, IndexMap(view.map.frame, start, (axis,)), view.part, False)


def is_contiguous(view: View) -> bool | None:
    """Whether NumPy has it densely in row-major order. None if that is not known."""
    extents: Sequence[Extent] = view.map.extents
    if not view.memory.is_row_major or not all(isinstance(x, int) for x in extents[1:]):
        return None
    shape, strides = view.map.shape, view.map.strides()
    long = [(strides[k], math.prod(shape[k + 1 :])) for k in range(view.ndim) if shape[k] > 1]
    if not all(isinstance(stride, int) for stride, _ in long):
        return None
    return not view.part and all(stride == dense for stride, dense in long)


def made_contiguous(view: View) -> View:
    if (is_so := is_contiguous(view)) is None:
        copy = view.perhaps_copied(view.read())
        copy.memory.is_row_major = True
        return copy
    return view if is_so else View.of(view.read())


def ravelled(view: View, order: str = "C") -> View:
    if order == "F":
        return ravelled(transposed(view))
    return reshaped(made_contiguous(view), -1, "C" if is_contiguous(view) else order)
