"""Linear systems in the Jacobian of a function, for Newton steps and implicit derivatives.

Each solver takes (f, x, b) and returns v with f'(x) v = b, which is not finite if it fails.
"""

from __future__ import annotations

import functools

import numpy as np

from funcgrad import lax
from funcgrad import numpy as fnp
from funcgrad import sparse as sparse_matrices
from funcgrad.core.array import Array
from funcgrad.scipy._iterative import Function
from funcgrad.scipy.optimize._problem import epsilon
from funcgrad.scipy.sparse.linalg import cg, gmres
from funcgrad.transforms.autodiff import linear_transpose, linearize
from funcgrad.transforms.jacobians import jacfwd

_RESTART = 50
_CYCLES_FOR_A_STEP, _CYCLES_FOR_A_DERIVATIVE = 20, 200


def dense(function: Function, x: Array, b: Array) -> Array:
    return fnp.linalg.solve(jacfwd(function)(x), b)


def sparse(function: Function, x: Array, b: Array) -> Array:
    return sparse_matrices.solve(sparse_matrices.jacobian(function)(x), b)


def _checked(method: Function, operator: Function, b: Array) -> Array:
    v, info = method(operator, b)
    return fnp.where(info == 0, v, np.nan)


def rough_krylov(function: Function, x: Array, b: Array, preconditioner: Function | None) -> Array:
    """GMRES for a Newton step, which is of use even if it is not accurate."""
    limits = {"rtol": epsilon(x.dtype) ** 0.35, "maxiter": _CYCLES_FOR_A_STEP}
    return gmres(linearize(function, x)[1], b, restart=_RESTART, M=preconditioner, **limits)[0]


def krylov(function: Function, x: Array, b: Array, preconditioner: Function | None) -> Array:
    limits = {"rtol": epsilon(x.dtype) ** 0.6, "maxiter": _CYCLES_FOR_A_DERIVATIVE}

    def solver(inverse: Function | None) -> Function:
        method = functools.partial(gmres, restart=_RESTART, M=inverse, **limits)
        return functools.partial(_checked, method)

    transposed = preconditioner and (lambda v: linear_transpose(preconditioner, v)(v)[0])
    operator = linearize(function, x)[1]
    return lax.custom_linear_solve(operator, b, solver(preconditioner), solver(transposed))


def symmetric(function: Function, x: Array, b: Array) -> Array:
    """Conjugate gradients, for the gradient of a function at its minimum."""
    solve = functools.partial(_checked, functools.partial(cg, rtol=epsilon(x.dtype) ** 0.65))
    return lax.custom_linear_solve(linearize(function, x)[1], b, solve, symmetric=True)
