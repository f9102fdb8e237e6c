"""The Levenberg-Marquardt method, with bounds and robust losses."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from funcgrad import numpy as fnp
from funcgrad.core.array import Array
from funcgrad.scipy._iterative import Function, choose, first_that_holds
from funcgrad.scipy.linalg import solve_triangular
from funcgrad.scipy.optimize._problem import (
    MOST_UNROLLED,
    Box,
    Problem,
    all_finite,
    clipped,
    epsilon,
    free_unknowns,
    inner,
    iterate,
    starting_point,
)
from funcgrad.transforms.autodiff import jvp

NOT_FINITE, STOPPED, EXHAUSTED, GTOL, FTOL, XTOL = -1, -2, 0, 1, 2, 3
MESSAGES = {
    NOT_FINITE: "The residuals or their Jacobian are NaN or infinite.",
    STOPPED: "The callback raised StopIteration.",
    EXHAUSTED: "The maximum number of function evaluations is exceeded.",
    GTOL: "`gtol` termination condition is satisfied.",
    FTOL: "`ftol` termination condition is satisfied.",
    XTOL: "`xtol` termination condition is satisfied.",
}
# Each is a function of the squared residual.
LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * z / (fnp.sqrt(1 + z) + 1),
    "huber": lambda z: fnp.where(z <= 1, z, 2 * fnp.sqrt(fnp.maximum(z, 1)) - 1),
    "cauchy": fnp.log1p,
    "arctan": fnp.arctan,
}
_FIRST_DAMPING = 1e-3


class Limits(NamedTuple):
    ftol: Array
    xtol: Array
    gtol: Array
    max_nfev: Array


def total_loss(loss: str, residuals: Array, f_scale: Array) -> Array:
    if loss == "linear":
        return inner(residuals, residuals) / 2
    return fnp.sum(LOSSES[loss]((residuals / f_scale) ** 2)) * (f_scale**2 / 2)


def loss_weights(loss: str, residuals: Array, f_scale: Array) -> Array:
    """The factors that turn a robust loss into a sum of squares with the same gradient."""
    squares = (residuals / f_scale) ** 2
    return fnp.sqrt(jvp(LOSSES[loss], (squares,), (fnp.ones_like(squares),))[1])


class _Normal(NamedTuple):
    """The Gauss-Newton model as J'r and J'J. Its size does not depend on the number of data."""

    gradient: Array
    matrix: Array

    @staticmethod
    def of(residuals: Array, columns: list[Array]) -> _Normal:
        # Separate sums share one pass over the data, and the Jacobian is never stored.
        size = range(len(columns))
        sums = {(i, j): inner(columns[i], columns[j]) for i in size for j in size if j <= i}
        matrix = fnp.array([[sums[max(i, j), min(i, j)] for j in size] for i in size])
        return _Normal(fnp.array([inner(column, residuals) for column in columns]), matrix)

    def diagonal(self) -> Array:
        return fnp.diagonal(self.matrix)

    def curvature(self, step: Array) -> Array:
        return fnp.sum(self.matrix * step * step[:, None])

    def step(self, free: Array, damping: Array) -> Array:
        system = fnp.where(free & free[:, None], self.matrix, 0) + fnp.diag(damping)
        # Scaled to a unit diagonal, so that pivoting does not depend on the units.
        unit = 1 / fnp.sqrt(fnp.diagonal(system))
        scaled = system * unit * unit[:, None]
        return unit * fnp.linalg.solve(scaled, fnp.where(free, -self.gradient, 0) * unit)


class _Factored(NamedTuple):
    """The Gauss-Newton model as the triangular factor R of J, and Q'r."""

    gradient: Array
    factor: Array
    projected: Array

    @staticmethod
    def of(residuals: Array, columns: Array) -> _Factored:
        both = fnp.linalg.qr(fnp.concatenate([columns, residuals[None]]).T, mode="r")
        return _Factored(columns @ residuals, both[:, :-1], both[:, -1])

    def diagonal(self) -> Array:
        return fnp.sum(self.factor**2, 0)

    def curvature(self, step: Array) -> Array:
        return fnp.sum((self.factor @ step) ** 2)

    def step(self, free: Array, damping: Array) -> Array:
        top = fnp.concatenate([fnp.where(free, self.factor, 0), -self.projected[:, None]], 1)
        bottom = fnp.pad(fnp.diag(fnp.sqrt(damping)), [(0, 0), (0, 1)])
        both = fnp.linalg.qr(fnp.concatenate([top, bottom]), mode="r")[: free.size]
        return fnp.where(free, solve_triangular(both[:, :-1], both[:, -1]), 0)


class Fit(NamedTuple):
    x: Array
    cost: Array
    model: _Normal | _Factored
    # The squared scale of each unknown, the damping relative to it, and its next rise.
    scale: Array
    damping: Array
    rise: Array
    evaluations: Array
    status: Array


def _evaluate(
    problem: Problem, x: Array, loss: str, f_scale: Array
) -> tuple[Array, _Normal | _Factored]:
    residuals, columns = problem.value_and_columns(x)
    cost = total_loss(loss, residuals, f_scale)
    weights = 1 if loss == "linear" else loss_weights(loss, residuals, f_scale)
    # The normal equations are quicker, but QR does not square the condition number.
    if x.size <= MOST_UNROLLED:
        return cost, _Normal.of(residuals * weights, [column * weights for column in columns])
    return cost, _Factored.of(residuals * weights, columns * weights)


def levenberg_marquardt(
    problem: Problem,
    x0: Array,
    box: Box | None,
    limits: Limits,
    f_scale: Array,
    x_scale: Array | None,
    *,
    loss: str,
    observe: Function | None,
) -> Fit:
    """Marquardt's scaling, and the rule for the damping of Nielsen (1999).

    Steps are projected onto the bounds. Each step evaluates the function once and has no branch.
    """
    rounding = epsilon(x0.dtype)
    least_damping = 4 * rounding if x0.size <= MOST_UNROLLED else (4 * rounding) ** 2

    def scale_of(model: _Normal | _Factored, earlier: Array) -> Array:
        diagonal = model.diagonal()
        if x_scale is not None:
            diagonal = fnp.max(diagonal * x_scale**2) / x_scale**2
        return fnp.maximum(earlier, diagonal)

    def is_usable(cost: Array, model: _Normal | _Factored) -> Array:
        return all_finite(cost, model.gradient, model.diagonal())

    def is_stationary(x: Array, cost: Array, model: _Normal | _Factored) -> Array:
        """Whether the residual is orthogonal to each free column, whatever the units."""
        slopes = fnp.where(free_unknowns(box, x, model.gradient), abs(model.gradient), 0)
        return (slopes <= limits.gtol * fnp.sqrt(2 * cost) * fnp.sqrt(model.diagonal())).all()

    def advance(fit: Fit) -> Fit:
        x, model = fit.x, fit.model
        free, scale = free_unknowns(box, x, model.gradient), fnp.where(fit.scale > 0, fit.scale, 1)
        step = model.step(free, fit.damping * scale)
        trial = clipped(box, x + step)
        cost, following = _evaluate(problem, trial, loss, f_scale)
        predicted = -inner(model.gradient, trial - x) - model.curvature(trial - x) / 2
        ratio = (fit.cost - cost) / predicted
        usable = is_usable(cost, following)
        accepted = usable & (predicted > 0) & (ratio > 1e-4)

        # A damped step may be short far from the minimum, so an undamped one judges convergence.
        diagonal = model.diagonal()
        undamped = model.step(free, least_damping * fnp.where(diagonal > 0, diagonal, 1))
        promised = -inner(model.gradient, undamped) / 2
        squared_xtol = fnp.maximum(limits.xtol, rounding) ** 2
        shortest = squared_xtol * (inner(fit.scale, x**2) + squared_xtol * floor)
        is_near = accepted & (inner(scale, undamped**2) <= shortest)
        is_stuck = ~accepted & ~(inner(scale, step**2) > shortest) & (fit.rise > 2)

        x, cost, model = choose(accepted, (trial, cost, following), (x, fit.cost, model))
        status = first_that_holds(
            (is_stationary(x, cost, model), GTOL),
            (usable & (abs(promised) <= limits.ftol * fit.cost), FTOL),
            (is_stuck & ~usable, NOT_FINITE),
            (is_near | is_stuck, XTOL),
            (fit.evaluations + 1 >= limits.max_nfev, EXHAUSTED),
        )
        change = fnp.where(accepted, fnp.maximum(0.1, 1 - (2 * ratio - 1) ** 3), fit.rise)
        damping = fnp.maximum(fit.damping * change, least_damping)
        rise = fnp.where(accepted, 2, 2 * fit.rise)
        scale = scale_of(model, fit.scale)
        return Fit(x, cost, model, scale, damping, rise, fit.evaluations + 1, status)

    x0 = starting_point(box, x0)
    cost, model = _evaluate(problem, x0, loss, f_scale)
    scale = scale_of(model, fnp.zeros_like(x0))
    floor = inner(scale, x0**2)
    status = first_that_holds(
        (~(is_usable(cost, model) & all_finite(x0)), NOT_FINITE),
        (is_stationary(x0, cost, model), GTOL),
    )
    damping, rise = fnp.asarray(_FIRST_DAMPING, x0.dtype), fnp.asarray(2, x0.dtype)
    return iterate(
        advance, Fit(x0, cost, model, scale, damping, rise, fnp.asarray(1), status), observe
    )
