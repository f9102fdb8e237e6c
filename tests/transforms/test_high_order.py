import math

import mpmath
import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import errors, lax
from funcgrad.scipy import special


@fg.custom_jvp
def logistic(x):
    return 1 / (1 + fnp.exp(-x))


@logistic.defjvp
def logistic_jvp(primals, tangents):
    value = logistic(*primals)
    return value, tangents[0] * value * (1 - value)


@fg.custom_vjp
def sine(x):
    return fnp.sin(x)


sine.defvjp(lambda x: (sine(x), fnp.cos(x)), lambda slope, g: (slope * g,))


def matrix(x):
    return fnp.array([[2 + x, x**2], [x**2, 3 - x]])


def determinant(x):
    return (2 + x) * (3 - x) - x**4


def doubling_loop(x):
    return lax.while_loop(lambda y: y < 3, lambda y: y * (2 + x), x)


CASES = {
    "exp_sin": (lambda x: fnp.exp(fnp.sin(x)), lambda x: mpmath.exp(mpmath.sin(x))),
    "quotient": (lambda x: fnp.log(x) / (1 + x**2), lambda x: mpmath.log(x) / (1 + x**2)),
    "roots": (lambda x: fnp.sqrt(x) * x**-3 + x**1.5, lambda x: x**-2.5 + x**1.5),
    "own_power": (lambda x: x**x, lambda x: x**x),
    "tanh": (lambda x: fnp.tanh(fnp.tan(x)), lambda x: mpmath.tanh(mpmath.tan(x))),
    "inverse": (lambda x: fnp.arcsin(x) * fnp.arctan(x), lambda x: mpmath.asin(x) * mpmath.atan(x)),
    "complex": (lambda x: abs(1 + fnp.exp(1j * x)), lambda x: 2 * mpmath.cos(x / 2)),
    "choices": (lambda x: fnp.where(x > 0, fnp.maximum(x**3, -x), fnp.nan), lambda x: x**3),
    "views": (lambda x: fnp.cumprod(fnp.sort(x * np.arange(3.0, 0, -1)))[-1], lambda x: 6 * x**3),
    "erf": (special.erf, mpmath.erf),
    "gamma": (special.gammaln, mpmath.loggamma),
    "bessel": (lambda x: special.jv(2.5, x), lambda x: mpmath.besselj(2.5, x)),
    "solve": (
        lambda x: fnp.linalg.solve(matrix(x), np.array([1.0, 0]))[0],
        lambda x: (3 - x) / determinant(x),
    ),
    "eigh": (lambda x: fnp.prod(fnp.linalg.eigvalsh(matrix(x))), determinant),
    "cholesky": (lambda x: fnp.prod(fnp.diag(fnp.linalg.cholesky(matrix(x)))) ** 2, determinant),
    "scan": (lambda x: lax.scan(lambda c, k: (c * x, c * k), x, np.ones(3))[1][2], lambda x: x**3),
    "while": (doubling_loop, lambda x: x * (2 + x) ** 2),
    "cond": (lambda x: lax.cond(x > 0, fnp.cos, lambda y: 0 * y, x), mpmath.cos),
    "calls": (lambda x: fg.checkpoint(fg.jit(fnp.cos))(x), mpmath.cos),
    "custom_jvp": (logistic, lambda x: 1 / (1 + mpmath.exp(-x))),
    "custom_vjp": (sine, mpmath.sin),
    "gradient": (fg.grad(lambda x: fnp.exp(x**2)), lambda x: 2 * x * mpmath.exp(x**2)),
    "stopped": (lambda x: x * lax.stop_gradient(x), lambda x: x * 0.6),
}


def derivatives(f, x, order):
    value, terms = fg.jet(f, (x,), ([1.0] + [0.0] * (order - 1),))
    return [value, *terms]


@pytest.mark.parametrize("name", CASES)
def test_derivatives_along_a_curved_path(name):
    f, exact = CASES[name]
    with mpmath.workdps(30):
        path = mpmath.diffs(lambda t: exact(mpmath.mpf(0.6) + t + t**2 / 4), 0, 5)
        expected = [float(term) for term in path]
    value, terms = fg.jet(f, (0.6,), ((1.0, 0.5, 0.0, 0.0, 0.0),))
    np.testing.assert_allclose([value, *terms], expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("name", ["exp_sin", "quotient", "own_power", "bessel", "solve", "scan"])
def test_the_cost_is_polynomial_in_the_order(name):
    def size(order):
        program = fg.make_program(lambda x: derivatives(CASES[name][0], x, order))(0.6)
        return sum(1 for _ in program.all_equations())

    assert size(14) < 2**3.5 * size(7)


def test_jet_composes_with_other_transforms():
    third = fg.jit(fg.vmap(fg.grad(lambda x: derivatives(fnp.sin, x, 3)[3])))
    np.testing.assert_allclose(third(np.arange(3.0)), np.sin(np.arange(3.0)), atol=1e-15)
    nested = derivatives(lambda x: derivatives(lambda y: fnp.exp(x * y), 1.0, 2)[2], 0.0, 3)
    np.testing.assert_allclose(nested, [0, 0, 2, 6])


def test_taylor_coefficients_of_trees():
    def f(point, scale):
        return {"product": point["a"] * point["b"] * scale, "count": 3}

    series = [{"a": 1.0, "b": 0.0}, {"a": 0.0, "b": 1.0}, {"a": 0.0, "b": 0.0}], np.zeros(3)
    value, terms = fg.jet(f, ({"a": 1.0, "b": 1.0}, 2.0), series, factorial_scaled=False)
    assert (value["product"], terms) == (2, {"product": [2, 2, 2], "count": [0, 0, 0]})


def test_high_orders_and_long_programs_do_not_overflow_the_stack():
    np.testing.assert_allclose(
        derivatives(lambda x: 1 / (1 - x), 0.0, 60)[60], float(math.factorial(60))
    )

    def chain(x):
        for _ in range(1500):
            x = x + 1
        return x * x

    assert derivatives(chain, 0.0, 2) == [1500**2, 3000, 2]


@pytest.mark.parametrize(
    ("primals", "series", "text"),
    [
        (1.0, [1.0], "tuple of arguments"),
        ((1.0,), (1.0,), "one length"),
        ((1.0, 2.0), ([1.0], [1.0, 0.0]), "one length"),
        ((np.ones(2),), ([1.0],), "shape"),
        (({"a": 1.0},), ([1.0],), "containers"),
    ],
)
def test_jet_explains_a_bad_series(primals, series, text):
    with pytest.raises(errors.FuncgradError, match=text):
        fg.jet(lambda *xs: xs[0], primals, series)


@pytest.mark.parametrize("size", [1, 3, 70])
def test_laplacian_of_a_vector_field(run, size):
    x = np.linspace(0.1, 1, size)
    found = run(fg.laplacian(lambda x: fnp.array([fnp.sum(x**2) ** 2, fnp.sum(fnp.sin(x))])), x)
    np.testing.assert_allclose(found, [(8 + 4 * size) * x @ x, -np.sin(x).sum()])


def test_laplacian_in_chosen_arguments_is_differentiable():
    def heat(t, x, y):
        return fnp.exp(-(x**2 + y**2) / (4 * t)) / t

    point = 0.7, 0.3, -0.2
    np.testing.assert_allclose(fg.laplacian(heat, (1, 2))(*point), fg.grad(heat)(*point))
    twice = fg.laplacian(fg.laplacian(lambda x: fnp.sum(x**2) ** 2))
    np.testing.assert_allclose(twice(np.ones(3)), 120)
    np.testing.assert_allclose(fg.grad(fg.laplacian(lambda x: fnp.sum(x**3)))(np.ones(40)), 6)


def test_laplacian_builds_no_hessian():
    program = fg.make_program(fg.laplacian(lambda x: fnp.sum(fnp.cumsum(x) ** 3)))(np.ones(2000))
    sizes = [out.type.size for equation in program.all_equations() for out in equation.outputs]
    assert max(sizes) <= 32 * 2000
