"""Matrices that are built from vectors or blocks. Leading axes are a batch."""

from __future__ import annotations

from typing import Any

from funcgrad import numpy as fnp
from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.types import broadcast_shapes
from funcgrad.numpy._promotion import as_strong, promote
from funcgrad.primitives import linalg

__all__ = ["block_diag", "circulant", "hankel", "hilbert", "toeplitz"]


def _stacks(values: Any, core: int) -> list[Array]:
    """Arrays of one dtype and one batch shape, with `core` axes after it."""
    arrays = promote(*map(as_strong, values))
    arrays = [ops.reshape(x, (1,) * (core - x.ndim) + x.shape) for x in arrays]
    batch = broadcast_shapes(*(x.shape[:-core] for x in arrays))
    return [ops.broadcast_to(x, batch + x.shape[-core:]) for x in arrays]


def block_diag(*arrs: Any) -> Array:
    """The matrix with these blocks along its diagonal. A vector counts as a row."""
    blocks = _stacks(arrs or [[]], 2)
    width, start, rows = sum(block.shape[-1] for block in blocks), 0, []
    for block in blocks:
        window = (*ops.whole_window(block.shape[:-1]), range(start, start + block.shape[-1]))
        rows.append(ops.embed(block, (*block.shape[:-1], width), window))
        start += block.shape[-1]
    return fnp.concatenate(rows, -2)


def _windows(entries: Array, rows: int, columns: int) -> Array:
    """The matrix whose element (i, j) is entries[i + j]."""
    positions = ops.iota((rows, columns), 0) + ops.iota((rows, columns), 1)
    found = ops.gather(entries, [positions], (entries.ndim - 1,))
    return fnp.moveaxis(found, (0, 1), (-2, -1))


def toeplitz(c: Any, r: Any = None) -> Array:
    """The matrix with constant diagonals, first column c and first row r, by default conj(c)."""
    column, row = _stacks([c, linalg.conjugated(as_strong(c)) if r is None else r], 1)
    entries = fnp.concatenate([row[..., :0:-1], column], -1)
    return _windows(entries, column.shape[-1], row.shape[-1])[..., ::-1]


def hankel(c: Any, r: Any = None) -> Array:
    """The matrix with constant antidiagonals, first column c and last row r, by default zeros."""
    column, row = _stacks([c, fnp.zeros_like(as_strong(c)) if r is None else r], 1)
    return _windows(fnp.concatenate([column, row[..., 1:]], -1), column.shape[-1], row.shape[-1])


def circulant(c: Any) -> Array:
    """The matrix whose columns are c, rolled one further each."""
    (column,) = _stacks([c], 1)
    return toeplitz(column, fnp.roll(column[..., ::-1], 1, -1))


def hilbert(n: int) -> Array:
    """The matrix 1 / (i + j + 1)."""
    return 1 / (fnp.arange(n)[:, None] + fnp.arange(n) + 1)
