"""NumPy's functions in plain Python, which the interpreter runs in their place.

So `mean` takes a length found at run time. NotImplemented is the result for a case that is left to
the function's namesake in `funcgrad.numpy`.
"""

# mypy: ignore-errors
# This is code for the interpreter, whose values have no static types.

import math

import numpy as np

from funcgrad.core.errors import ShapeError

# The room for a result whose length is in the values of an array, if nothing else suggests one.
_USUAL_LENGTH = 4096


def _inexact(a):
    a = np.asarray(a)
    return a if a.dtype.kind in "fc" else a.astype(float)


def mean(a, axis=None, dtype=None, *, keepdims=False):
    a = _inexact(a)
    return a.sum(axis, dtype, keepdims=keepdims) / _count(a, axis)


def _count(a, axis):
    if axis is None:
        return a.size
    return math.prod([a.shape[k] for k in axis]) if isinstance(axis, tuple) else a.shape[axis]


def var(a, axis=None, *, ddof=0, keepdims=False):
    a = np.asarray(a)
    squares = np.abs(a - mean(a, axis, keepdims=True)) ** 2
    return squares.sum(axis, keepdims=keepdims) / max(_count(a, axis) - ddof, 0)


def std(a, axis=None, *, ddof=0, keepdims=False):
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def average(a, axis=None, weights=None):
    if weights is None:
        return mean(a, axis)
    a, weights = _inexact(a), np.asarray(weights)
    if weights.ndim != a.ndim:
        if weights.ndim != 1 or not isinstance(axis, int):
            return NotImplemented
        a, axis = np.moveaxis(a, axis, -1), -1
    weights = weights.astype(np.result_type(a, weights))
    total = weights.sum(axis)
    if np.any(total == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return (a * weights).sum(axis) / total


def nansum(a, axis=None):
    return np.where(np.isnan(a), 0, a).sum(axis)


def nanmean(a, axis=None):
    total = nansum(_inexact(a), axis)
    return total / (~np.isnan(a)).sum(axis).astype(total.dtype)


def nanmax(a):
    numbers = np.asarray(a)[~np.isnan(a)]
    return numbers.max() if len(numbers) else np.max(a)


def nanmin(a):
    numbers = np.asarray(a)[~np.isnan(a)]
    return numbers.min() if len(numbers) else np.min(a)


def median(a):
    ordered = np.sort(_inexact(a).ravel())
    count = len(ordered)
    if count == 0 or np.isnan(ordered[-1]):
        return ordered.sum() * np.nan
    return (ordered[(count - 1) // 2] + ordered[count // 2]) / 2


def quantile(a, q):
    if not np.isscalar(q):
        return np.array([quantile(a, each) for each in q])
    if not 0 <= q <= 1:
        raise ValueError("A quantile must be from 0 to 1, and a percentile from 0 to 100.")
    ordered = np.sort(_inexact(a).ravel())
    position = (len(ordered) - 1) * q
    below = int(position)
    low, high = ordered[below], ordered[min(below + 1, len(ordered) - 1)]
    return low + (high - low) * (position - below) * (np.nan if np.isnan(ordered[-1]) else 1.0)


def percentile(a, q):
    return quantile(a, q / 100 if np.isscalar(q) else np.asarray(q) / 100)


def ptp(a, axis=None):
    return np.max(a, axis) - np.min(a, axis)


def count_nonzero(a, axis=None):
    return (np.asarray(a) != 0).sum(axis)


def norm(x, ord=None, axis=None, keepdims=False):
    x = _inexact(x)
    is_of_vectors = x.ndim == 1 or isinstance(axis, int)
    if ord is None or ord == (2 if is_of_vectors else "fro"):
        return np.sqrt((np.abs(x) ** 2).sum(axis, keepdims=keepdims))
    if is_of_vectors and ord == 1:
        return np.abs(x).sum(axis, keepdims=keepdims)
    if is_of_vectors and ord == np.inf:
        return np.abs(x).max(axis, keepdims=keepdims, initial=0)
    if is_of_vectors and ord > 0:
        return (np.abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord)
    if x.ndim == 2 and axis is None and not keepdims and ord in (1, np.inf):
        return np.abs(x).sum(0 if ord == 1 else 1).max(initial=0)
    return NotImplemented


def outer(a, b):
    return np.ravel(a)[:, None] * np.ravel(b)


def vdot(a, b):
    return np.conj(np.ravel(a)) @ np.ravel(b)


def dot(a, b):
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.asarray(a) * np.asarray(b)
    return np.matmul(a, b) if np.ndim(b) <= 2 else NotImplemented


def matmul(x1, x2, /):
    """For stacks of matrices."""
    a, b = np.asarray(x1), np.asarray(x2)
    if max(a.ndim, b.ndim) <= 2 or min(a.ndim, b.ndim) == 0:
        return NotImplemented
    if b.ndim == 1:
        terms, axis = a * b, -1
    else:
        terms, axis = a[..., None] * (b if a.ndim == 1 else b[..., None, :, :]), -2
    return terms.sum(axis, terms.dtype)


def inner(a, b):
    return dot(a, np.transpose(b))


def diff(a, n=1, axis=-1):
    if n == 0:
        return a
    a = np.moveaxis(np.asarray(diff(a, n - 1, axis)), axis, 0)
    return np.moveaxis(a[1:] != a[:-1] if a.dtype == bool else a[1:] - a[:-1], 0, axis)


def trapezoid(y, x=None, dx=1.0):
    y = np.asarray(y)
    return ((dx if x is None else diff(x)) * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)


def polyval(p, x):
    x = np.asarray(x)
    y = np.zeros_like(x)
    for coefficient in np.asarray(p):
        y = y * x + coefficient
    return y


def roll(a, shift, axis=None):
    if np.ndim(shift) or not (isinstance(axis, int) or np.ndim(a) == 1):
        return NotImplemented
    rows = np.moveaxis(np.asarray(a), axis or 0, 0)
    return np.moveaxis(rows[(np.arange(len(rows)) - shift) % max(len(rows), 1)], 0, axis or 0)


def _room(length, most, what):
    if length > most:
        raise ShapeError(f"{what} needs a length of {length}, and fg.imperative allows {most}.")
    return min(length, most)


def bincount(x, /, weights=None, minlength=0):
    x = np.asarray(x)
    if x.dtype.kind not in "iu" or x.ndim != 1:
        return NotImplemented
    if np.any(x < 0):
        raise ValueError("np.bincount cannot count negative values")
    needed = int(x.max()) + 1 if len(x) else 0
    length = _room(needed, minlength or _USUAL_LENGTH, "np.bincount, without a larger minlength,")
    counts = np.zeros(minlength or length, int if weights is None else float)
    np.add.at(counts, x, 1 if weights is None else np.asarray(weights, float))
    return counts


def histogram(a, bins=10, range=None, density=None, weights=None):
    if isinstance(bins, str) or density:
        return NotImplemented
    x = np.ravel(a)
    ends = np.array([x.min(), x.max()] if len(x) else np.arange(2).astype(x.dtype))
    edges = np.histogram_bin_edges(ends, bins, range)
    amounts = np.ones(len(x), int) if weights is None else np.ravel(weights)
    counts, is_inside = np.zeros(len(edges) - 1, amounts.dtype), (x >= edges[0]) & (x <= edges[-1])
    np.add.at(counts, np.searchsorted(edges[1:-1], x[is_inside], "right"), amounts[is_inside])
    return counts, edges


def array_equal(a1, a2):
    return np.shape(a1) == np.shape(a2) and bool(np.equal(a1, a2).all())


def append(arr, values, axis=None):
    if axis is None:
        return np.concatenate([np.ravel(arr), np.ravel(values)])
    return np.concatenate([arr, values], axis)


def hstack(tup):
    arrays = [np.atleast_1d(x) for x in tup]
    return np.concatenate(arrays, min(arrays[0].ndim - 1, 1))


def vstack(tup):
    return np.concatenate([np.atleast_2d(x) for x in tup])


def column_stack(tup):
    return np.concatenate([x[:, None] if x.ndim == 1 else x for x in tup], 1)


def stack(arrays, axis=0):
    return np.concatenate([np.expand_dims(x, axis) for x in arrays], axis)


def allclose(a, b, rtol=1e-5, atol=1e-8):
    return bool(np.isclose(a, b, rtol, atol).all())


def take(a, indices, axis=None):
    a = np.asarray(a)
    if np.asarray(indices).dtype == bool:
        return NotImplemented
    picked = (
        a.ravel()[indices] if axis is None else a[(slice(None),) * (axis % a.ndim) + (indices,)]
    )
    return picked.copy()


def linspace(start, stop, num=50, endpoint=True):
    if np.ndim(start) or np.ndim(stop) or np.result_type(start, stop, 1.0) != np.float64:
        return NotImplemented
    if num < 0:
        raise ValueError("The number of samples cannot be negative.")
    points = np.arange(num) * ((float(stop) - start) / max(num - int(endpoint), 1)) + start
    if endpoint and num > 1:
        points[-1] = stop
    return points


def tri(N, M=None, k=0, dtype=float):
    return (np.arange(N)[:, None] + k >= np.arange(N if M is None else M)).astype(dtype)


def tril(m, k=0):
    m = np.asarray(m)
    return np.where(tri(*m.shape[-2:], k=k, dtype=bool), m, np.zeros(1, m.dtype))


def triu(m, k=0):
    m = np.asarray(m)
    return np.where(tri(*m.shape[-2:], k=k - 1, dtype=bool), np.zeros(1, m.dtype), m)


def diag(v, k=0):
    v = np.asarray(v)
    if v.ndim != 1:
        return NotImplemented
    matrix, steps = np.zeros((len(v) + abs(k),) * 2, v.dtype), np.arange(len(v))
    matrix[steps - min(k, 0), steps + max(k, 0)] = v
    return matrix


def eye(N, M=None, k=0, dtype=float):
    return (np.arange(N)[:, None] + k == np.arange(N if M is None else M)).astype(dtype)


def identity(n, dtype=float):
    return eye(n, dtype=dtype)


def flatnonzero(a):
    return np.nonzero(np.ravel(a))[0]


def argwhere(a):
    return stack(np.nonzero(a), 1)


def extract(condition, arr):
    return np.ravel(arr)[np.ravel(condition) != 0]


def fromiter(iter, dtype, count=-1):
    items = np.array(list(iter), dtype)
    if len(items) < count:
        raise ValueError("The iterator has too few items.")
    return items if count < 0 else items[:count]


def broadcast_arrays(*args, subok=False):
    arrays = [np.asarray(x) for x in args]
    shape = np.broadcast_shapes(*[x.shape for x in arrays])
    return tuple([x if np.shape(x) == shape else np.broadcast_to(x, shape) for x in arrays])


def stack_rows(arrays, axis=0):
    return np.moveaxis(np.array(arrays), 0, axis)


def vstack_rows(tup):
    table = np.array(tup)
    return (
        table[:, None] if table.ndim == 1 else table if table.ndim == 2 else concatenate_rows(tup)
    )


def hstack_rows(tup):
    table = np.array(tup)
    return table.reshape(-1) if table.ndim <= 2 else NotImplemented


def column_stack_rows(tup):
    table = np.array(tup)
    return np.atleast_2d(table.T).copy() if table.ndim <= 2 else NotImplemented


def concatenate_rows(arrays):
    table = np.array(arrays)
    return table.reshape(-1, *table.shape[2:])


def copyto(dst, src, casting="same_kind", where=True):
    if not np.can_cast(
        np.result_type(src, dst) if type(src) in (int, float) else src.dtype, dst.dtype, casting
    ):
        raise TypeError("np.copyto cannot convert to the destination's dtype by this rule")
    dst[...] = src if where is True else np.where(where, src, dst)


def fill_diagonal(a, val):
    positions = np.arange(min(a.shape))
    a[(positions,) * a.ndim] = _repeated(val, len(positions)) if np.ndim(val) else val


def _repeated(values, count):
    return np.ravel(values)[np.arange(count) % np.size(values)]


def put(a, ind, v):
    a.flat[ind] = v


def putmask(a, /, mask, values):
    a[...] = np.where(mask, _repeated(values, a.size).reshape(a.shape), a)


def place(arr, mask, vals):
    arr[np.asarray(mask, bool)] = _repeated(vals, np.count_nonzero(mask))


def put_along_axis(arr, indices, values, axis):
    index = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    arr[tuple(index)] = values


def sort_in_place(a, axis=-1, kind=None, *, stable=None):
    a[...] = np.sort(a, axis)


def partition_in_place(a, kth, axis=-1):
    a[...] = np.partition(a, kth, axis)


def fill(a, value):
    a[...] = value


def flat_item(a, index):
    return a.flatten()[index]


def set_flat_item(a, index, value):
    positions = np.arange(a.size)[index]
    if np.ndim(value) and np.ndim(positions):
        positions, value = positions.ravel(), _repeated(value, positions.size)
    a[np.unravel_index(positions, a.shape)] = value


def as_list(a):
    return a.item() if a.ndim == 0 else [as_list(row) for row in a]
