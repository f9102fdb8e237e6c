"""Linear systems in the Jacobian of a function, for Newton steps and implicit derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from funcgrad import numpy as fnp
from funcgrad.core.array import Array
from funcgrad.scipy._iterative import Function
from funcgrad.scipy.optimize._problem import epsilon
from funcgrad.transforms.autodiff import linearize
from funcgrad.transforms.jacobians import jacfwd

# (f, x, b) -> the solution v of f'(x) v = b, which is not finite if there is none
LinearSolver: TypeAlias = Callable[..., Array]
_RESTART = 50


def dense(function: Function, x: Array, b: Array) -> Array:
    return fnp.linalg.solve(jacfwd(function)(x), b)


def sparse(function: Function, x: Array, b: Array) -> Array:
    from funcgrad import sparse

    return sparse.solve(sparse.jacobian(function)(x), b)


def krylov(
    function: Function, x: Array, b: Array, preconditioner: Function | None, roughly: bool = False
) -> Array:
    """GMRES. `roughly` is for a Newton step, which is of use even if it is not accurate."""
    from funcgrad.scipy.sparse.linalg import gmres

    rtol = epsilon(x.dtype) ** (0.35 if roughly else 0.65)
    options = {"restart": min(_RESTART, x.size), "M": preconditioner}
    v, info = gmres(
        linearize(function, x)[1], b, rtol=rtol, maxiter=20 if roughly else None, **options
    )
    return v if roughly else v * fnp.where(info == 0, 1, np.nan).astype(v.dtype)


def symmetric(function: Function, x: Array, b: Array) -> Array:
    """Conjugate gradients, for the gradient of a function at its minimum."""
    from funcgrad.scipy.sparse.linalg import cg

    v, info = cg(linearize(function, x)[1], b, rtol=epsilon(x.dtype) ** 0.7)
    return v * fnp.where(info == 0, 1, np.nan).astype(v.dtype)
