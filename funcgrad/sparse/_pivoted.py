"""Solves with SuperLU, which may exchange any rows, the systems that the planned LU cannot."""

from __future__ import annotations

import ctypes
import functools
import threading
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
import scipy.sparse.linalg

from funcgrad.core.types import COMPLEX128, FLOAT64, INT64, DType, NDArray


def _view(location: int, length: int, dtype: DType) -> NDArray:
    return np.frombuffer((ctypes.c_char * (length * dtype.itemsize)).from_address(location), dtype)


@functools.lru_cache(maxsize=2)
def _factored(indptr: bytes, indices: bytes, data: bytes, dtype: DType) -> Any:
    """The factors, or None if the matrix is singular. The cache serves repeated solves."""
    parts = np.frombuffer(data, dtype), np.frombuffer(indices, INT64), np.frombuffer(indptr, INT64)
    matrix = scipy.sparse.csr_array(parts, (len(parts[2]) - 1,) * 2).tocsc()
    if (
        not np.isfinite(matrix.data).all()
        or scipy.sparse.csgraph.structural_rank(matrix) < len(parts[2]) - 1
    ):
        return None
    try:
        return scipy.sparse.linalg.splu(matrix)
    except RuntimeError:
        return None


@ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 5)
def solve_with_pivoting(
    n: int, is_complex: int, transposed: int, indptr: int, indices: int, data: int, b: int, x: int
) -> None:
    """Write the solution to x, which is NaN on entry and stays so if there is none."""
    dtype, starts = COMPLEX128 if is_complex else FLOAT64, _view(indptr, n + 1, INT64)
    entries = int(starts[-1])
    parts = starts, _view(indices, entries, INT64), _view(data, entries, dtype)
    # SciPy frees factors only on the thread that made them, so just one thread may keep any.
    on_main_thread = threading.get_ident() == threading.main_thread().ident
    factorise = _factored if on_main_thread else _factored.__wrapped__
    factors = factorise(*(part.tobytes() for part in parts), dtype)
    if factors is not None:
        _view(x, n, dtype)[:] = factors.solve(_view(b, n, dtype), "T" if transposed else "N")
