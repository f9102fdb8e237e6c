"""Newton's method for a minimum, in a trust region, from products with the Hessian."""

from __future__ import annotations

from typing import NamedTuple

from funcgrad import lax
from funcgrad import numpy as fnp
from funcgrad.core.array import Array
from funcgrad.scipy._iterative import Function, choose
from funcgrad.scipy.optimize._descent import (
    CONVERGED,
    NOT_FINITE,
    STALLED,
    Descent,
    Limits,
    first_state,
    judged,
)
from funcgrad.scipy.optimize._problem import Problem, all_finite, epsilon, inner, iterate, norm
from funcgrad.transforms.autodiff import linearize


class Region(NamedTuple):
    """The first and the largest radius, and the least share of a promised decrease to accept."""

    first: Array
    largest: Array
    eta: Array


class _Inner(NamedTuple):
    step: Array
    # The model's gradient at `step`.
    residual: Array
    direction: Array
    products: Array
    is_at_edge: Array


def _steihaug(hessian_times: Function, gradient: Array, radius: Array) -> _Inner:
    """Conjugate gradients, which stop at the edge or on negative curvature (Steihaug, 1983)."""
    size = norm(gradient)
    enough = fnp.minimum(0.1, fnp.sqrt(size)) * size

    def advance(state: _Inner) -> _Inner:
        step, residual, direction = state[:3]
        image, square = hessian_times(direction), inner(residual, residual)
        curvature, span, along = (inner(direction, x) for x in (image, direction, step))
        to_edge = (fnp.sqrt(along**2 + span * (radius**2 - inner(step, step))) - along) / span
        is_at_edge = ~((curvature > 0) & (square / curvature < to_edge))
        length = fnp.where(is_at_edge, to_edge, square / curvature)
        following = residual + length * image
        turned = inner(following, following) / square * direction - following
        return _Inner(step + length * direction, following, turned, state.products + 1, is_at_edge)

    def goes_on(state: _Inner) -> Array:
        return (
            ~state.is_at_edge
            & (norm(state.residual) > enough)
            & (state.products < 10 * gradient.size)
        )

    start = _Inner(
        fnp.zeros_like(gradient), gradient, -gradient, fnp.asarray(0), fnp.asarray(False)
    )
    return lax.while_loop(goes_on, advance, start)


def trust_region_newton(
    problem: Problem,
    x0: Array,
    limits: Limits,
    region: Region,
    curvature: Function | None,
    *,
    observe: Function | None,
) -> Descent:
    """`curvature((x, v))` is the user's product with the Hessian, if there is one."""
    rounding = epsilon(x0.dtype)

    def hessian_at(x: Array) -> Function:
        if curvature is not None:
            return lambda vector: curvature((x, vector))
        return linearize(lambda y: problem.value_and_gradient(y)[1], x)[1]

    def advance(state: Descent) -> Descent:
        radius = state.memory
        found = _steihaug(hessian_at(state.x), state.gradient, radius)
        x = state.x + found.step
        value, gradient = problem.value_and_gradient(x)
        promised = -inner(found.step, state.gradient + found.residual) / 2
        # Close to a minimum rounding hides the decrease, while the gradient is still accurate.
        is_hidden = fnp.maximum(promised, value - state.fun) <= 16 * rounding * abs(state.fun)
        is_flatter = (norm(gradient) < norm(state.gradient)).astype(x.dtype)
        ratio = fnp.where(is_hidden, is_flatter, (state.fun - value) / promised)
        is_finite = all_finite(value, gradient, promised)
        ratio = fnp.where(is_finite, ratio, 0)
        point = choose(ratio > region.eta, (x, value, gradient), state[:3])
        wider = fnp.where(found.is_at_edge & (ratio > 0.75), 2 * radius, radius)
        radius = fnp.where(ratio >= 0.25, fnp.minimum(wider, region.largest), norm(found.step) / 4)
        is_short = ~found.is_at_edge & (fnp.mean(abs(found.step)) < limits.xtol)
        is_stuck = (x == state.x).all() | ~(radius > 0)
        counts = state.iterations + 1, state.evaluations + 1
        return judged(
            Descent(point[0], point[1], point[2], *counts, state.status, radius),
            limits,
            ((norm(point[2]) <= limits.gtol) | (is_short & is_finite), CONVERGED),
            (is_stuck & ~is_finite, NOT_FINITE),
            (is_stuck, STALLED),
        )

    return iterate(advance, first_state(problem, x0, None, limits, 2, region.first), observe)
