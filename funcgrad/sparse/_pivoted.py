"""Solves with SuperLU, which may exchange any rows, the systems that the planned LU cannot."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

from funcgrad.core.types import COMPLEX128, FLOAT64, INT64, DType, NDArray
from funcgrad.loopir.symbols import keep_for_ever, register_library

_REFINEMENTS = 2
# Partial pivoting nearly always reaches rounding. This catches the rare growth of its factors.
_LARGEST_BACKWARD_ERROR = 1e-12

# From a right-hand side, and whether the matrix is transposed, to the solution.
Solver = Callable[[NDArray, bool], NDArray]


def _view(location: int, length: int, dtype: DType) -> NDArray:
    memory = (ctypes.c_char * (length * dtype.itemsize)).from_address(location)
    return np.frombuffer(memoryview(memory), dtype)


def _matrix(*contents: Any) -> Any:
    indptr, indices, data, dtype = contents
    parts = np.frombuffer(data, dtype), np.frombuffer(indices, INT64), np.frombuffer(indptr, INT64)
    return scipy.sparse.csr_array(parts, (len(parts[2]) - 1,) * 2).tocsc()


def superlu_factors(*contents: Any) -> Any:
    """They are None if the matrix is singular."""
    matrix = _matrix(*contents)
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        return None
    if scipy.sparse.csgraph.structural_rank(matrix) < matrix.shape[0]:
        return None
    try:
        return scipy.sparse.linalg.splu(matrix)
    except RuntimeError:
        return None


def _solver(*contents: Any) -> Solver | None:
    if (factors := superlu_factors(*contents)) is None:
        return None
    return lambda b, transposed: factors.solve(b, "T" if transposed else "N")


_kept_solver = functools.lru_cache(maxsize=2)(_solver)


@np.errstate(all="ignore")
def _refined(matrix: Any, solve: Callable[[NDArray], NDArray], b: NDArray) -> NDArray | float:
    x = solve(b)
    for _ in range(_REFINEMENTS):
        x += solve(b - matrix @ x)
    scale = np.max(abs(matrix) @ abs(x) + abs(b))
    return x if np.max(abs(b - matrix @ x)) <= _LARGEST_BACKWARD_ERROR * scale else np.nan


def solve_into(
    x: NDArray,
    parts: Sequence[NDArray],
    b: NDArray,
    transposed: bool,
    factorise: Callable[..., Solver | None],
) -> None:
    """`parts` are the matrix's starts of rows, columns and values."""
    contents = (*(part.tobytes() for part in parts), x.dtype)
    if (solve := factorise(*contents)) is not None:
        matrix = _matrix(*contents).T if transposed else _matrix(*contents)
        x[:] = _refined(matrix, lambda residual: solve(residual, transposed), b)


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
    factorise = _kept_solver if on_main_thread else _solver
    solve_into(_view(x, n, dtype), parts, _view(b, n, dtype), bool(transposed), factorise)


keep_for_ever(solve_with_pivoting)
register_library("superlu", lambda _: ctypes.cast(solve_with_pivoting, ctypes.c_void_p).value or 0)
