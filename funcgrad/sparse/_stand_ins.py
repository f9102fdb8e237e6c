"""What a module that runs without funcgrad has in place of the direct solver: SciPy's SuperLU."""

from __future__ import annotations

import functools
from typing import Any

import numba
import numpy as np
import scipy

from funcgrad.core.types import NDArray
from funcgrad.sparse import _plan as layout
from funcgrad.sparse._multifrontal import USELESS
from funcgrad.sparse._pivoted import Solver, solve_into, superlu_factors


def factor(
    plan: NDArray, data: NDArray, is_kept: NDArray, factors: NDArray, pivots: NDArray, work: NDArray
) -> None:
    """Leave the work to the first solve."""
    n = plan[layout.UNKNOWNS]
    factors[: plan[layout.PANEL_SIZE] + n] = 0
    pivots[: n + 1] = USELESS


@numba.njit(nogil=True)
def _substitute(
    starts: NDArray,
    rows: NDArray,
    values: NDArray,
    diagonal: NDArray,
    is_lower: bool,
    transposed: bool,
    x: NDArray,
) -> None:
    """Solve in place with a triangle, whose entries off the diagonal are stored by columns."""
    for step in range(len(x)):
        j = step if is_lower != transposed else len(x) - 1 - step
        if transposed:
            for k in range(starts[j], starts[j + 1]):
                x[j] -= values[k] * x[rows[k]]
        x[j] /= diagonal[j]
        if not transposed:
            for k in range(starts[j], starts[j + 1]):
                x[rows[k]] -= values[k] * x[j]


@functools.lru_cache(maxsize=2)
def _solver(*contents: Any) -> Solver | None:
    """It keeps copies of the factors, since any thread may call it.

    SciPy's own must be freed by the thread that made them. If they outlive it they leak, and leave
    an error that makes the process exit with the status 120.
    """
    if (factors := superlu_factors(*contents)) is None:
        return None
    lower, upper = scipy.sparse.tril(factors.L, -1, "csc"), scipy.sparse.triu(factors.U, 1, "csc")
    triangles = (lower, factors.L.diagonal(), True), (upper, factors.U.diagonal(), False)
    orders = factors.perm_r.copy(), factors.perm_c.copy()

    def solution(b: NDArray, transposed: bool) -> NDArray:
        direction, x = -1 if transposed else 1, np.empty_like(b)
        before, after = orders[::direction]
        x[before] = b
        for part, diagonal, is_lower in triangles[::direction]:
            _substitute(part.indptr, part.indices, part.data, diagonal, is_lower, transposed, x)
        return np.take(x, after)

    return solution


def solve(
    plan: NDArray,
    data: NDArray,
    factors: NDArray,
    pivots: NDArray,
    b: NDArray,
    options: NDArray,
    x: NDArray,
    work: NDArray,
) -> None:
    n = plan[layout.UNKNOWNS]
    starts, indices = plan[plan[layout.INDPTR] :][: n + 1], plan[plan[layout.INDICES] :]
    x[:n] = np.nan
    if np.isfinite(b[:n]).all():
        parts = starts, indices[: starts[-1]], data[: starts[-1]]
        solve_into(x[:n], parts, b[:n], bool(options[0]), _solver)
