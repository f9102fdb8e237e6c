"""Every solver computes the cube root of its parameter, so all have the same derivatives."""

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad.backends.cpu import cache
from funcgrad.scipy import optimize as so


def equations(x, a):
    return fnp.array([x[0] * x[1] - a, x[1] - x[0] ** 2])


def valley(x, a):
    return x[0] ** 4 / 4 - a * x[0] + (x[1] - x[0]) ** 2


def by_root(method):
    return lambda a: so.root(equations, [1, 1], a, method).x[0]


def by_minimize(method):
    return lambda a: so.minimize(valley, [1, 1], (a,), method, tol=1e-13).x[1]


def by_fit(a):
    # The residuals at the solution are not zero, so Gauss-Newton derivatives would be wrong.
    data = a + np.array([-1.0, 1.0])
    return so.curve_fit(lambda x, p: p**3 + 0 * x, np.zeros(2), data, ftol=1e-15, gtol=1e-15)[0][0]


def by_active_bound(a):
    bounds = [(None, None), (a, None)]
    return so.minimize(
        lambda x: valley([x[0], x[0]], x[1]) + x[1] ** 2, [1, 9], bounds=bounds, tol=1e-13
    ).x[0]


SOLVERS = {
    "hybr": by_root("hybr"),
    "sparse": by_root("sparse"),
    "krylov": by_root("krylov"),
    "bracket": lambda a: so.root_scalar(lambda x: x**3 - a, bracket=(0, 9)).root,
    "fixed_point": lambda a: so.fixed_point(lambda x: fnp.sqrt(a / x), 1.0, xtol=1e-13),
    "BFGS": by_minimize("BFGS"),
    "curve_fit": by_fit,
    "active_bound": by_active_bound,
    "minimum": lambda a: (-4 / 3 * so.minimize(valley, [1, 1], a, tol=1e-13).fun) ** 0.25,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SOLVERS)
def test_both_modes_to_second_order_with_a_member_that_fails(name):
    f, a = SOLVERS[name], np.array([8.0, np.nan, 2.0])
    reverse = fg.vmap(fg.value_and_grad(fg.grad(f)))(a)
    forward = fg.jvp(fg.vmap(fg.jacfwd(f)), (a,), (np.ones(3),))
    first, second = a ** (-2 / 3) / 3, -2 / 9 * a ** (-5 / 3)
    np.testing.assert_allclose([reverse, forward], [[first, second]] * 2, rtol=1e-7)


@pytest.mark.slow
def test_jit_and_jet_through_a_solver():
    terms = fg.jit(lambda a: fg.jet(SOLVERS["hybr"], (a,), ([1.0, 0, 0],))[1])(8.0)
    np.testing.assert_allclose(terms, [1 / 12, -1 / 144, 10 / 27 / 256])


@pytest.mark.parametrize("mode", [fg.grad, fg.jacfwd, fg.hessian, lambda f: fg.grad(fg.grad(f))])
def test_a_solve_that_ran_out_of_steps_has_nan_derivatives(mode):
    def unfinished(a):
        return so.root(equations, [1, 1], a, options={"maxiter": 1}).x[0]

    assert np.isfinite(unfinished(8.0))
    assert np.isnan(mode(unfinished)(8.0))


@pytest.mark.parametrize(
    "solution",
    [
        lambda a: so.minimize_scalar(lambda x: abs(x - a) + x**2 / 4).fun,
        lambda a: so.minimize(lambda x: abs(x - a) + x**2 / 4, 0.5, method="Nelder-Mead").x[0],
        lambda a: so.brentq(lambda x: x + 9 * fnp.sign(x - a), 0, np.pi),
    ],
)
@pytest.mark.slow
def test_a_solution_at_a_kink_or_a_jump_has_nan_derivatives(solution):
    value, slope = fg.value_and_grad(solution)(1.1)
    assert np.isfinite(value)
    assert np.isnan(slope)


@pytest.mark.slow
def test_failed_members_that_where_discards_leave_a_shared_gradient_clean(run):
    def total(scale):
        found = fg.vmap(lambda c: so.root(lambda x: x**2 - scale * c, 1.0))(np.array([4.0, -1.0]))
        return fnp.sum(fnp.where(found.success, found.x[:, 0], 0))

    np.testing.assert_allclose(run(fg.grad(total), 1.0), 1.0)


def test_the_start_has_no_derivative_and_the_minimum_follows_its_bound():
    def minimum(start, upper):
        return so.least_squares(lambda x: x - 5, start, bounds=(0, upper)).cost

    assert fg.grad(minimum, (0, 1))(1.0, 2.0) == (0, -3)


@pytest.mark.slow
def test_a_large_minimum_is_differentiated_without_its_hessian():
    def total(target):
        bounds = so.Bounds(0, np.inf)
        return so.minimize(
            lambda x: fnp.sum((x - target) ** 2), np.ones(2000), bounds=bounds
        ).x.sum()

    target = np.linspace(-1, 1, 2000)
    np.testing.assert_allclose(fg.grad(total)(target), target > 0)


@pytest.mark.parametrize("name", ["hybr", "bracket", "BFGS"])
def test_new_numbers_are_used_without_compiling_again(name, monkeypatch):
    SOLVERS[name](8.0)
    monkeypatch.setattr(cache, "compiled", None)
    found = [SOLVERS[name](a) for a in (27.0, 1.0, 64, 125)]
    np.testing.assert_allclose(found, [3, 1, 4, 5])


def test_a_global_that_changes_is_read_again():
    target = np.ones(2)

    def residuals(x):
        return x - target

    so.root(residuals, np.zeros(2))
    target[:] = 2, 3
    np.testing.assert_allclose(so.root(residuals, np.zeros(2)).x, [2, 3])
