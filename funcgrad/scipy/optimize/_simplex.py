"""The simplex method of Nelder and Mead (1965), for functions that are not smooth."""

from __future__ import annotations

import numpy as np

from funcgrad import lax
from funcgrad import numpy as fnp
from funcgrad.core.array import Array
from funcgrad.scipy._iterative import Function, choose
from funcgrad.scipy.optimize._descent import CONVERGED, NOT_FINITE, Descent, Limits, judged
from funcgrad.scipy.optimize._problem import Box, Problem, clipped, iterate, starting_point


def first_simplex(x0: Array, box: Box | None) -> Array:
    """As in SciPy: each unknown moved by 5%, and turned back if that crosses a bound."""
    x0 = starting_point(box, x0)
    offsets = fnp.where(x0 == 0, 0.00025, 0.05 * x0)
    offsets = fnp.where(clipped(box, x0 + offsets) == x0, -offsets, offsets)
    return fnp.concatenate([x0[None], x0 + fnp.diag(offsets)])


def nelder_mead(
    problem: Problem,
    simplex: Array,
    box: Box | None,
    limits: Limits,
    *,
    adaptive: bool,
    observe: Function | None,
) -> Descent:
    """`adaptive` takes the coefficients of Gao and Han (2012), which suit many unknowns."""
    size = simplex.shape[1]
    tuned = max(size, 2) if adaptive else 2
    expansion, contraction, shrinkage = 1 + 2 / tuned, 0.75 - 0.5 / tuned, 1 - 1 / tuned

    def height(x: Array) -> Array:
        value = problem.function(x)
        return fnp.where(fnp.isnan(value), np.inf, value)

    def state_of(points: Array, values: Array, iterations: Array, evaluations: Array) -> Descent:
        order = fnp.argsort(values, stable=True)
        points, values = points[order], values[order]
        is_small = (abs(points - points[0]) <= limits.xtol).all()
        gradient = fnp.zeros_like(points[0])
        state = Descent(
            points[0], values[0], gradient, iterations, evaluations, iterations, (points, values)
        )
        return judged(
            state,
            limits,
            (~fnp.isfinite(values[0]), NOT_FINITE),
            (is_small & (values[-1] - values[0] <= limits.ftol), CONVERGED),
        )

    def advance(state: Descent) -> Descent:
        points, values = state.memory
        centre = fnp.mean(points[:-1], 0)

        def trial(reach: Array | float) -> tuple[Array, Array]:
            x = clipped(box, centre + reach * (centre - points[-1]))
            return x, height(x)

        def shrink() -> tuple[Array, Array]:
            nearer = points[0] + shrinkage * (points - points[0])
            return nearer, lax.map(height, nearer)

        reflected = trial(1.0)
        is_best, is_good = reflected[1] < values[0], reflected[1] < values[-2]
        inwards = fnp.where(reflected[1] < values[-1], contraction, -contraction)
        second = trial(fnp.where(is_best, expansion, inwards).astype(points.dtype))
        takes_second = (is_best | ~is_good) & (second[1] < fnp.minimum(reflected[1], values[-1]))
        x, value = choose(takes_second, second, reflected)
        replaces = is_good | takes_second
        moved = lax.cond(replaces, lambda: (points.at[-1].set(x), values.at[-1].set(value)), shrink)
        # A trial that the classic method would not have made is not counted against `maxfev`.
        evaluations = 1 + (is_best | ~is_good) + fnp.where(replaces, 0, size)
        return state_of(moved[0], moved[1], state.iterations + 1, state.evaluations + evaluations)

    simplex = starting_point(box, simplex)
    start = state_of(simplex, lax.map(height, simplex), fnp.asarray(0), fnp.asarray(size + 1))
    return iterate(advance, start, observe)
