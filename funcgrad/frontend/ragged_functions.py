"""NumPy's functions for arrays with lengths that are found at run time.

More are in `array_prelude`. Each of these takes opened values, and returns NotImplemented for a
case that it does not cover.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from funcgrad import numpy as fnp
from funcgrad import primitives as ops
from funcgrad.common.arguments import normalize_axes, normalize_axis
from funcgrad.core.array import Array, scalar
from funcgrad.core.errors import ShapeError
from funcgrad.core.types import BOOL, INT64, Axes, DType, without
from funcgrad.frontend import integers, prefixes, ragged
from funcgrad.frontend.attempt import Value
from funcgrad.frontend.operands import elementwise, mapped, numbers_of
from funcgrad.frontend.ragged import Extent, Length, Numbers, Ragged, extents_of, padded_of
from funcgrad.loopir.statements import identity


def _cleared(x: Numbers, operation: str, dtype: DType) -> Array:
    """With padding that changes nothing in the operation."""
    values, real = ops.convert(padded_of(x), dtype), ragged.real_positions(extents_of(x))
    return values if real is None else ops.light_select(real, values, identity(operation, dtype))


def _kept(extents: Sequence[Extent], axes: Axes, keepdims: bool) -> list[Extent]:
    return [1 if k in axes else x for k, x in enumerate(extents) if keepdims or k not in axes]


def _not_empty(result: Array, x: Ragged, axes: Axes, name: str) -> Array:
    for extent in (x.extents[axis] for axis in axes):
        if isinstance(extent, Length):
            what = f"{name} of no elements is undefined."
            result = integers.guarded(result, extent.size > 0, ShapeError, what)
    return result


def _accumulated(name: str, operation: str) -> Callable[..., Numbers]:
    def reduce(
        a: Ragged, axis: Value = None, dtype: Value = None, *, keepdims: bool = False
    ) -> Numbers:
        axes = normalize_axes(axis, a.ndim)
        dtype = getattr(np, name)(np.zeros(1, a.dtype), **{"dtype": dtype} if dtype else {}).dtype
        result = getattr(fnp, name)(_cleared(a, operation, dtype), axes, keepdims=keepdims)
        return ragged.with_extents(ops.convert(result, dtype), _kept(a.extents, axes, keepdims))

    return reduce


def _logical(name: str, operation: str) -> Callable[..., Numbers]:
    def reduce(a: Ragged, axis: Value = None, *, keepdims: bool = False) -> Numbers:
        # A choice between booleans would be simplified, and the compiler would not see its range.
        ones = Ragged(ops.convert(a.padded, BOOL), a.extents)
        axes, counts = normalize_axes(axis, a.ndim), _cleared(ones, operation, np.dtype(np.uint8))
        start = identity(operation, counts.dtype)
        result = getattr(fnp, name)(counts, axes, keepdims=keepdims, initial=start) != 0
        return ragged.with_extents(result, _kept(a.extents, axes, keepdims))

    return reduce


def _extreme(name: str, operation: str) -> Callable[..., Numbers]:
    def reduce(
        a: Ragged, axis: Value = None, *, keepdims: bool = False, initial: Value = None
    ) -> Numbers:
        axes = normalize_axes(axis, a.ndim)
        values = _cleared(a, operation, a.dtype)
        result = getattr(fnp, name)(values, axes, keepdims=keepdims, initial=initial)
        result = _not_empty(result, a, axes, name) if initial is None else result
        return ragged.with_extents(result, _kept(a.extents, axes, keepdims))

    return reduce


def _position(name: str, operation: str) -> Callable[..., Value]:
    def find(a: Value, axis: Value = None) -> Value:
        if axis is None and a.ndim > 1:
            return find(ragged.flattened(a))
        axes = (normalize_axis(axis or 0, a.ndim),)
        x = ragged.compacted(a, axes)
        values, real = _cleared(x, operation, a.dtype), ragged.real_positions(extents_of(x), axes)
        # With the real positions in the test, both loops stop at the real length.
        best = getattr(fnp, name.removeprefix("arg"))(values, axes, keepdims=True)
        wins = ((values == best) | (values != values)) & (True if real is None else real)
        numbers = ops.select(wins, ops.iota(values.shape, axes[0]), identity("minimum", INT64))
        result = _not_empty(ops.reduce_min(numbers, axes), a, axes, name)
        return ragged.with_extents(result, without(a.extents, axes))

    return find


def _running(name: str, operation: str) -> Callable[..., Value]:
    def run(a: Value, axis: Value = None) -> Value:
        if axis is None and a.ndim > 1:
            return run(ragged.flattened(a))
        if length := prefixes.length_in_loop(a.extents):
            dtype = getattr(np, name)(np.zeros(1, a.dtype), axis).dtype
            start, combine = scalar(identity(operation, dtype), dtype), getattr(ops, operation)
            return prefixes.accumulated(combine, start, a.padded, length)
        return Ragged(getattr(fnp, name)(_cleared(a, operation, a.dtype), axis or 0), a.extents)

    return run


def accumulate(ufunc: np.ufunc, array: Ragged, axis: int = 0) -> Ragged:
    values = _cleared(array, ufunc.__name__, array.dtype)
    return Ragged(getattr(fnp, ufunc.__name__).accumulate(values, axis), array.extents)


def _padded_at_the_top(x: Numbers) -> Array:
    """With padding that is sorted last."""
    return ragged.filled(x, np.nan if x.dtype.kind == "f" else identity("minimum", x.dtype))


def _ordering(name: str) -> Callable[..., Value]:
    def order(a: Ragged, axis: int = -1, kind: Value = None, *, stable: Value = None) -> Value:
        if axis is None or a.dtype.kind == "c":
            return NotImplemented

        def ordered(x: Numbers) -> Array:
            return getattr(fnp, name)(_padded_at_the_top(x), axis)

        x = ragged.compacted(a)
        if length := prefixes.length_in_loop(extents_of(x)):
            return prefixes.on_short_prefix(ordered, padded_of(x), length)
        return ragged.with_extents(ordered(x), extents_of(x))

    return order


def matmul(first: Value, second: Value) -> Value:
    x, y = (z if isinstance(z, Ragged) else numbers_of(z) for z in (first, second))
    if not 0 < x.ndim <= 2 or not 0 < y.ndim <= 2:
        return NotImplemented
    rows, (left,), (right,), columns = (
        extents_of(x)[:-1],
        extents_of(x)[-1:],
        extents_of(y)[:1],
        extents_of(y)[1:],
    )
    inner, dtype = ragged.matched(left, right), np.result_type(x.dtype, y.dtype)
    x, y = ragged.along(x, x.ndim - 1, inner), ragged.along(y, 0, inner)
    if rows and columns:
        return ragged.with_extents(ragged.filled(x) @ ragged.filled(y), (*rows, *columns))
    # As a sum of products, it gets a loop that stops at the real length.
    factors = [ops.convert(padded_of(z), dtype) for z in (x, y)]
    terms = factors[0][:, None] * factors[1] if columns else factors[0] * factors[1]
    cleared = ragged.filled(ragged.with_extents(terms, (*rows, inner, *columns)))
    return ragged.with_extents(ops.reduce_sum(cleared, (len(rows),)), (*rows, *columns))


def concatenate(arrays: Sequence[Value], axis: int = 0) -> Value:
    if isinstance(arrays, Ragged) or axis is None:
        return NotImplemented
    pieces = [x if isinstance(x, Ragged) else numbers_of(x) for x in arrays]
    axis, dtype = normalize_axis(axis, pieces[0].ndim), np.result_type(*(x.dtype for x in pieces))
    extents = [
        functools.reduce(ragged.matched, x) if k != axis else 0
        for k, x in enumerate(zip(*map(extents_of, pieces), strict=True))
    ]
    for other in set(range(len(extents))) - {axis}:
        pieces = [ragged.along(x, other, extents[other]) for x in pieces]
    padded = ops.concatenate([ops.convert(padded_of(x), dtype) for x in pieces], axis)
    own = [extents_of(x)[axis] for x in pieces]
    extents[axis] = padded.shape[axis]
    if any(isinstance(x, Length) for x in own):
        flags = list(map(ragged.flags_of, own))
        size = functools.reduce(integers.plus, map(ragged.size_of, own))
        extents[axis] = Length(
            integers.traced_integer(size), padded.shape[axis], ops.concatenate(flags, 0)
        )
    return ragged.with_extents(padded, extents)


def outer(ufunc: np.ufunc, a: Value, b: Value) -> Value:
    x, y = (z if isinstance(z, Ragged) else numbers_of(z) for z in (a, b))
    column = ops.reshape(padded_of(x), x.shape + (1,) * y.ndim)
    return elementwise(ufunc, [ragged.with_extents(column, extents_of(x) + (1,) * y.ndim), y])


def searchsorted(a: Value, v: Value, side: str = "left") -> Value:
    table = ragged.compacted(a if isinstance(a, Ragged) else numbers_of(a))
    if table.dtype.kind == "c":
        return NotImplemented
    padded, size = _padded_at_the_top(table), ragged.size_of(extents_of(table)[0])
    return elementwise(lambda x: fnp.minimum(fnp.searchsorted(padded, x, side), size), [v])


def _square(a: Value) -> tuple[Array, Extent]:
    """A matrix with the identity for padding, which factorisations leave apart, and its size."""
    size = ragged.matched(*extents_of(a))
    padded = ragged.conformed(a, (size, size))
    real = ragged.real_positions((size, size))
    ones = fnp.eye(len(padded), dtype=padded.dtype)
    return padded if real is None else ops.select(real, padded, ones), size


def _of_square(name: str) -> Callable[..., Value]:
    def apply(a: Value) -> Value:
        if not isinstance(a, Ragged) or a.ndim != 2:
            return NotImplemented
        if name == "qr" and not ragged.is_same(*a.extents):
            return NotImplemented
        padded, size = _square(a)
        result = getattr(fnp.linalg, name)(padded)
        return mapped(lambda x: ragged.with_extents(x, (size,) * x.ndim), result)

    return apply


def solve(a: Value, b: Value) -> Value:
    matrix, given = (x if isinstance(x, Ragged) else numbers_of(x) for x in (a, b))
    if matrix.ndim != 2 or given.ndim not in (1, 2):
        return NotImplemented
    padded, size = _square(matrix)
    given = ragged.along(given, 0, size)
    return ragged.with_extents(fnp.linalg.solve(padded, ragged.filled(given)), extents_of(given))


def lstsq(a: Value, b: Value, rcond: Value = None) -> Value:
    """Padding of zeros adds nothing to the residuals, and the shortest solution leaves it zero."""
    matrix, given = (x if isinstance(x, Ragged) else numbers_of(x) for x in (a, b))
    if matrix.ndim != 2 or given.ndim not in (1, 2):
        return NotImplemented
    matrix = ragged.compacted(matrix)
    rows, columns = extents_of(matrix)
    given = ragged.along(given, 0, rows)
    height, width = ragged.size_of(rows), ragged.size_of(columns)
    padded, right = ragged.filled(matrix), ragged.filled(given)
    if rcond is None:
        rcond = np.finfo(np.result_type(padded.dtype, right.dtype, 1.0)).eps
        rcond = rcond * integers.greatest(height, width)
    x, _, rank, values = fnp.linalg.lstsq(padded, right, rcond)
    misses = fnp.atleast_1d(fnp.sum(abs(right - padded @ x) ** 2, 0))
    count = fnp.where((rank == width) & (height > width), len(misses), 0)
    return (
        ragged.with_extents(x, (columns, *extents_of(given)[1:])),
        ragged.first_rows(misses, count),
        rank,
        ragged.first_rows(values, integers.least(height, width)),
    )


def _on_each_element(name: str, operands: int) -> Callable[..., Value]:
    def apply(*args: Value, **kwargs: Value) -> Value:
        def function(*values: Array) -> Array:
            return getattr(fnp, name)(*values, *args[operands:], **kwargs)

        return elementwise(function, args[:operands])

    return apply


_ELEMENTWISE = dict.fromkeys(
    ["angle", "around", "array", "asarray", "astype", "copy", "nan_to_num", "round", "sinc"], 1
)
_ELEMENTWISE |= {"clip": 3, "isclose": 2, "where": 3}
RAGGED_FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.sum: _accumulated("sum", "add"),
    np.prod: _accumulated("prod", "multiply"),
    np.any: _logical("max", "maximum"),
    np.all: _logical("min", "minimum"),
    **dict.fromkeys([np.max, np.amax], _extreme("max", "maximum")),
    **dict.fromkeys([np.min, np.amin], _extreme("min", "minimum")),
    np.argmax: _position("argmax", "maximum"),
    np.argmin: _position("argmin", "minimum"),
    np.cumsum: _running("cumsum", "add"),
    np.cumprod: _running("cumprod", "multiply"),
    np.sort: _ordering("sort"),
    np.argsort: _ordering("argsort"),
    np.searchsorted: searchsorted,
    np.matmul: matmul,
    np.linalg.solve: solve,
    np.linalg.lstsq: lstsq,
    **{getattr(np.linalg, x): _of_square(x) for x in ("cholesky", "det", "inv", "qr", "slogdet")},
    np.concatenate: concatenate,
    **{getattr(np, name): _on_each_element(name, count) for name, count in _ELEMENTWISE.items()},
}
