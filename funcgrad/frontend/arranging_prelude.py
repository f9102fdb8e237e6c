"""NumPy's functions that pick, repeat and arrange elements, for lengths found at run time.

They are plain Python for the interpreter, as those of `array_prelude` are.
"""

# mypy: ignore-errors
# This is code for the interpreter, whose values have no static types.

import math

import numpy as np


def _rows(a, axis):
    """With the axis to work on first. No axis means all the elements."""
    return np.ravel(a) if axis is None else np.moveaxis(np.asarray(a), axis, 0)


def _restored(rows, axis):
    return np.moveaxis(rows, 0, axis or 0)


def delete(arr, obj, axis=None):
    rows = _rows(arr, axis)
    is_kept = np.ones(len(rows), bool)
    is_kept[obj[0] if isinstance(obj, tuple) and len(obj) == 1 else obj] = False
    return _restored(rows[is_kept], axis)


def insert(arr, obj, values, axis=None):
    if isinstance(obj, slice) or np.ndim(obj) or np.ndim(arr) != 1 or np.ndim(values) > 1:
        return NotImplemented
    a = np.asarray(arr)
    if not -len(a) <= obj <= len(a):
        raise IndexError("np.insert was given a position that is out of range")
    return np.concatenate([a[:obj], np.array(values, a.dtype, ndmin=1), a[obj:]])


def compress(condition, a, axis=None):
    return _restored(_rows(a, axis)[np.flatnonzero(condition)], axis)


def repeat(a, repeats, axis=None):
    if np.ndim(repeats):
        return NotImplemented
    rows = _rows(a, axis)
    if repeats < 0:
        raise ValueError("np.repeat was given a negative count")
    return _restored(rows[np.arange(len(rows) * repeats) // max(repeats, 1)], axis)


def tile(A, reps):
    counts = (reps,) if np.ndim(reps) == 0 else tuple(reps)
    tiled = np.array(A, ndmin=len(counts))
    for axis in tuple(range(-len(counts), 0)):
        rows = _rows(tiled, axis)
        if counts[axis] < 0:
            raise ValueError("np.tile was given a negative count")
        tiled = _restored(rows[np.arange(len(rows) * counts[axis]) % max(len(rows), 1)], axis)
    return tiled


def pad(array, pad_width, mode="constant", *, constant_values=0):
    if mode != "constant" or isinstance(pad_width, dict) or np.ndim(constant_values):
        return NotImplemented
    a = np.asarray(array)
    pairs = _widths(pad_width, a.ndim)
    if any([before < 0 or after < 0 for before, after in pairs]):
        raise ValueError("np.pad was given a negative width")
    shape = [before + n + after for (before, after), n in zip(pairs, a.shape, strict=True)]
    padded = np.full(shape, constant_values, a.dtype)
    padded[tuple([slice(x[0], x[0] + n) for x, n in zip(pairs, a.shape, strict=True)])] = a
    return padded


def _widths(given, ndim):
    if np.ndim(given) == 0:
        return [(given, given)] * ndim
    pairs = [given] if np.ndim(given) == 1 else list(given)
    return [(pair[0], pair[-1]) for pair in pairs] * (ndim if len(pairs) == 1 else 1)


def block(arrays):
    if not isinstance(arrays, list) or not all(isinstance(row, list) for row in arrays):
        return NotImplemented
    if any(isinstance(x, list) or np.ndim(x) > 2 for row in arrays for x in row):
        return NotImplemented
    return np.vstack([np.hstack([np.atleast_2d(x) for x in row]) for row in arrays])


def joined(index, as_columns):
    """`np.r_[index]` or `np.c_[index]`, in which Python's numbers take the type of the arrays."""
    given = index if isinstance(index, tuple) else (index,)
    if any([isinstance(x, (str, slice)) or np.ndim(x) > 2 for x in given]):
        return NotImplemented
    pieces = [x if np.isscalar(x) else np.asarray(x) for x in given]
    arrays = [np.array(x, np.result_type(*pieces), ndmin=1) for x in pieces]
    return np.column_stack(arrays) if as_columns else np.concatenate(arrays)


def _along_own_axes(vectors):
    axes = range(len(vectors))
    return [
        x[tuple([slice(None) if axis == k else None for axis in axes])]
        for k, x in enumerate(vectors)
    ]


def ix_(*args):
    vectors = [np.asarray(x) for x in args]
    return tuple(_along_own_axes([np.nonzero(x)[0] if x.dtype == bool else x for x in vectors]))


def meshgrid(*xi, indexing="xy"):
    lines = _along_own_axes([np.ravel(x) for x in xi])
    grids = [np.full([np.size(x) for x in xi], line, line.dtype) for line in lines]
    is_swapped = indexing == "xy" and len(xi) > 1
    return tuple([grid.swapaxes(0, 1).copy() if is_swapped else grid for grid in grids])


def take_along_axis(arr, indices, axis=-1):
    if axis is None:
        return np.ravel(arr)[indices]
    index = _along_own_axes([np.arange(n) for n in arr.shape])
    index[axis] = indices
    return arr[tuple(index)]


def select(condlist, choicelist, default=0):
    result = default
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        result = np.where(condition, choice, result)
    return result


def trace(a, offset=0):
    return np.diagonal(np.asarray(a), offset).sum() if np.ndim(a) == 2 else NotImplemented


def partition(a, kth, axis=-1):
    return np.sort(a, axis)


def argpartition(a, kth, axis=-1):
    return np.argsort(a, axis)


def digitize(x, bins, right=False):
    edges, side = np.asarray(bins), "left" if right else "right"
    if len(edges) > 1 and edges[0] > edges[-1]:
        return len(edges) - np.searchsorted(edges[::-1], x, side)
    return np.searchsorted(edges, x, side)


def isin(element, test_elements, assume_unique=False, invert=False):
    x, table = np.asarray(element), np.sort(np.ravel(test_elements))
    if x.dtype.kind == "c" or table.dtype.kind == "c":
        return NotImplemented
    is_in = (np.searchsorted(table, x, "left") < np.searchsorted(table, x, "right")) & (x == x)
    return is_in != invert


def unique(ar, return_index=False, return_inverse=False, return_counts=False):
    x = np.ravel(ar)
    order = np.argsort(x, kind="stable")
    ordered = x[order] if return_index or return_inverse else np.sort(x)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]) & (ordered[:-1] == ordered[:-1])
    results = [ordered[is_first]]
    if return_index:
        results.append(order[is_first])
    if return_inverse:
        ranks = np.zeros(len(x), int)
        ranks[order] = np.cumsum(is_first) - 1
        results.append(ranks.reshape(np.shape(ar)))
    if return_counts:
        results.append(np.diff(np.append(np.flatnonzero(is_first), len(x))))
    return tuple(results) if len(results) > 1 else results[0]


def union1d(ar1, ar2):
    return unique(np.append(ar1, ar2))


def intersect1d(ar1, ar2):
    first = unique(ar1)
    return first[np.isin(first, ar2)].astype(np.result_type(first, np.asarray(ar2)))


def setdiff1d(ar1, ar2):
    first = unique(ar1)
    return first[~np.isin(first, ar2)]


def first_part(a, kept_axes):
    a = np.asarray(a)
    return a[(0,) * (a.ndim - kept_axes)]


def over_later_rows(function, rows, found, axis):
    """`found` is a list of the result for the first row."""
    start, places = np.array(found), rows.shape[:-1]
    results = np.zeros((math.prod(places), *start.shape[1:]), start.dtype)
    results[0] = start[0]
    for k in range(1, len(results)):
        results[k] = function(rows[k if len(places) == 1 else np.unravel_index(k, places)])
    results = passed_through_type(results, found[0]).reshape(places + start.shape[1:])
    own = range(len(places), results.ndim)
    return np.moveaxis(results, tuple(own), tuple(axis % rows.ndim + k for k in range(len(own))))


def passed_through_type(results, model):
    """They keep their dtype, but lose what that of the model cannot hold."""
    if isinstance(results, tuple):
        return tuple(passed_through_type(x, model[k]) for k, x in enumerate(results))
    return results.astype(np.asarray(model).dtype).astype(results.dtype)
