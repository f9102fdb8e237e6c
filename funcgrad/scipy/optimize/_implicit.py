"""The derivatives of roots and of minima, by the implicit function theorem."""

from __future__ import annotations

from typing import Any

from funcgrad import numpy as fnp
from funcgrad.core.array import Array
from funcgrad.core.tree import PyTree
from funcgrad.scipy._iterative import Function
from funcgrad.scipy.optimize import _linear
from funcgrad.scipy.optimize._problem import Box
from funcgrad.transforms.autodiff import grad
from funcgrad.transforms.implicit import Motion, frozen, with_tangent

# Beyond this many unknowns a derivative uses products with the matrix instead of forming it.
LARGEST_DENSE = 1000


def at_root(
    x: Array, success: Array, residual: Function, solver: Function, *extra: PyTree
) -> Array:
    """`x` as a function of what `residual`, a pytree, captured. `extra` goes to the solver."""

    def tangent(root: Array, motion: Motion) -> Array:
        function, *others = motion.parameters
        change = motion.change_of(lambda parameters: parameters[0](root))
        return solver(function, root, -change, *others)

    return with_tangent(x, (residual, *frozen(extra)), success, tangent)


def _active_bounds(function: Function, box: Box, x: Array) -> tuple[Array, Array]:
    """Which unknowns a bound holds, and that bound."""
    at_lower, at_upper = frozen(box).holds(frozen(x), grad(frozen(function))(frozen(x)))
    return at_lower | at_upper, fnp.where(at_lower, box.lower, box.upper)


def at_minimum(
    x: Array, value: Array, success: Array, objective: Function, box: Box | None
) -> tuple[Array, Array]:
    """The minimiser and the minimum, as functions of the bounds and of what `objective` captured."""
    solver = _linear.dense if x.size <= LARGEST_DENSE else _linear.symmetric

    def optimality(parameters: Any, point: Array) -> Array:
        """Zero at the minimum, with a symmetric Jacobian."""
        function, box = parameters
        if box is None:
            return grad(function)(point)
        is_held, bound = _active_bounds(function, box, point)
        return fnp.where(is_held, point - bound, grad(function)(fnp.where(is_held, bound, point)))

    def tangent_of_point(point: Array, motion: Motion) -> Array:
        change = motion.change_of(lambda parameters: optimality(parameters, point))
        return solver(lambda y: optimality(motion.parameters, y), point, -change)

    def tangent_of_value(_: Array, motion: Motion) -> Array:
        """The envelope theorem: the free unknowns do not count, so no Hessian is needed."""
        point = motion.parameters[0]

        def restricted(parameters: Any) -> Array:
            _, function, box = parameters
            if box is None:
                return function(point)
            return function(fnp.where(*_active_bounds(function, box, point), point))

        return motion.change_of(restricted)

    x = with_tangent(x, (objective, box), success, tangent_of_point)
    return x, with_tangent(value, (x, objective, box), success, tangent_of_value)
