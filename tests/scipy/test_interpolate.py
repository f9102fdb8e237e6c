import itertools

import numpy as np
import pytest
import scipy.interpolate
import scipy.sparse.linalg

import funcgrad as fg
from funcgrad.scipy import interpolate
from tests.signals import assert_near, check_under_transforms
from tests.support import sample

CONDITIONS = [
    "not-a-knot",
    "natural",
    "clamped",
    "periodic",
    ("not-a-knot", "natural"),
    ((2, 0.7), (1, -0.4)),
    ((1, 0.2), (2, 1.5)),
    ("clamped", "not-a-knot"),
]
# The values come from solving a system, or from powers of distances beyond the knots.
ROUNDINGS = 1000


def knots(count, seed=2):
    return np.cumsum(0.3 + abs(sample(count, seed=seed))) - 1


def closed(y, bc_type="periodic"):
    return y[np.r_[: len(y) - 1, 0]] if bc_type == "periodic" else y


def check_polynomials(got, want):
    points = np.concatenate([want.x, [np.nan], np.linspace(want.x[0] - 2, want.x[-1] + 2, 13)])
    for nu, extrapolate in itertools.product([0, 1, 2], [None, False]):
        # A derivative that is zero in exact arithmetic has the rounding error of the values.
        offset = 1 + abs(want.c).max()
        pair = (offset + each(points, nu, extrapolate) for each in (got, want))
        assert_near(*pair, ROUNDINGS)
    grid = points[-12:].reshape(3, 4)
    for nu in (-2, -1, 0, 4):
        assert_near(got.derivative(nu)(grid), want.derivative(nu)(grid), ROUNDINGS)
    for limits, extrapolate in itertools.product(
        [(0, 0.4), (9, -4), want.x[[0, -1]]], [None, False]
    ):
        pair = (each.integrate(*limits, extrapolate) for each in (got, want))
        assert_near(*pair, ROUNDINGS)


@pytest.mark.parametrize("bc_type", CONDITIONS, ids=str)
@pytest.mark.parametrize("count", [2, 3, 4, 9])
def test_end_conditions(bc_type, count):
    data = knots(count), closed(sample(count), bc_type)
    check_polynomials(
        *(each.CubicSpline(*data, 0, bc_type) for each in (interpolate, scipy.interpolate))
    )


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("CubicSpline", (knots(6), sample((2, 6, 3), complex), 1)),
        ("CubicSpline", (np.arange(6), sample((2, 6), int), -1, ((1, [1, 2]), "natural"))),
        ("CubicSpline", (knots(5), closed(sample((5, 2), np.float32)), 0, "periodic")),
        ("CubicHermiteSpline", (knots(5), sample((2, 5)), sample((2, 5), seed=1), 1)),
        ("PchipInterpolator", (knots(9), sample((9, 20), int) // 3)),
        ("PchipInterpolator", (knots(2), sample(2))),
        ("PPoly", (sample((2, 3, 4)), knots(5), "periodic", 1)),
    ],
)
def test_piecewise_polynomials(name, args):
    check_polynomials(*(getattr(each, name)(*args) for each in (interpolate, scipy.interpolate)))


def test_a_small_integral_beside_large_ones_keeps_its_digits():
    steps = interpolate.PPoly([[1e20, 1.0, 2.0]], [0, 1, 2, 3])
    assert_near(steps.integrate(1.5, 2.5), 1.5)


GRID = [knots(5), knots(4, seed=3)[::-1], knots(6, seed=4)]


def on_grid(module, *args, **options):
    if module is scipy.interpolate and options.get("method") == "cubic":
        # SciPy's default solver is iterative, and stops near 1e-6.
        options["solver"] = scipy.sparse.linalg.spsolve
    return module.RegularGridInterpolator(*args, **options)


@pytest.mark.parametrize("method", ["linear", "nearest", "slinear", "cubic"])
@pytest.mark.parametrize("fill_value", [np.nan, 3.0, None])
@pytest.mark.parametrize(("axes", "trailing"), [(1, ()), (2, (3,)), (3, ())])
def test_grids(method, fill_value, axes, trailing):
    values = sample((5, 4, 6)[:axes] + trailing)
    options = {"method": method, "bounds_error": False, "fill_value": fill_value}
    got = on_grid(interpolate, GRID[:axes], values, **options)
    options["method"] = method.replace("slinear", "linear")
    want = on_grid(scipy.interpolate, GRID[:axes], values, **options)
    points = 1 + sample((7, 5, axes))
    points[0, 0, 0] = np.nan
    points[0, 1:3] = np.transpose([axis[[0, -1]] for axis in GRID[:axes]])
    for xi in (points, points[1, 0], np.ix_(*points[1].T), tuple(np.ones((axes, 1)))):
        assert_near(got(xi), want(xi), ROUNDINGS)


def test_derivatives_on_a_grid():
    x, y = np.meshgrid(*GRID[:2], indexing="ij")
    cubic = interpolate.RegularGridInterpolator(GRID[:2], x**3 * y**2, "cubic")
    assert_near(cubic([0.5, 2.0], nu=(2, 1)), np.array([6 * 0.5 * 2 * 2.0]), ROUNDINGS)
    plane = interpolate.RegularGridInterpolator(GRID[:2], 3 * x * y)
    assert_near(plane([0.5, 2.0], nu=(1, 0)), np.array([6.0]))


def test_a_point_given_as_numbers_has_a_number_for_its_value():
    assert_near(interpolate.interpn([[0, 1]], [1, 3], 0.25), 1.5)
    assert_near(interpolate.interpn([[0, 1], [0, 1]], np.eye(2), (0.25, 0)), 0.75)


def test_grid_with_one_point_along_an_axis():
    got = interpolate.interpn([[2.0], [0, 1]], [[1, 3]], [[2, 0.25], [3, 0.25]], bounds_error=False)
    assert_near(got, np.array([1.5, np.nan]))


PROGRAMS = {
    "spline": lambda m, x, y, at: m.CubicSpline(x, y)(at),
    "periodic": lambda m, x, y, at: m.CubicSpline(x, closed(y), bc_type="periodic")(at, 1),
    "integral": lambda m, x, y, at: m.CubicSpline(x, y, 0, ((1, at[2]), "natural")).integrate(
        *at[:2]
    ),
    "monotone": lambda m, x, y, at: m.PchipInterpolator(x, y).antiderivative()(at),
    "grid": lambda m, x, y, at: m.interpn([x, -x], y[:, None] * y, (at, -at), "linear", False, 0.0),
    "cubic grid": lambda m, x, y, at: on_grid(m, [x], y, method="cubic")(abs(at) / 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_transforms(name):
    check_under_transforms(
        lambda *args: PROGRAMS[name](interpolate, *args),
        lambda *args: PROGRAMS[name](scipy.interpolate, *args),
        knots(6),
        sample(6),
        1.5 + 3 * sample(5, seed=5),
        roundings=ROUNDINGS,
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda m, y: m.CubicSpline(knots(6), y),
        lambda m, y: m.RegularGridInterpolator([knots(6)], y),
    ],
)
def test_interpolants_are_pytrees(build):
    rows, points = sample((3, 6)), np.array([0.5, 1.5])
    batch = fg.vmap(lambda y: build(interpolate, y))(rows)
    got = fg.jit(fg.vmap(lambda interpolant: interpolant(points)))(batch)
    assert_near(got, np.stack([build(scipy.interpolate, y)(points) for y in rows]))


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x: interpolate.CubicSpline(-x, x)(0.5), "not finite at point 1"),
        (lambda x: interpolate.CubicSpline(x, x, bc_type="periodic")(0.5), "at point 3"),
        (lambda x: interpolate.CubicSpline(x, x, bc_type=("periodic", "natural")), "both ends"),
        (lambda x: interpolate.CubicSpline(x, x, bc_type=((3, 0), "natural")), "order of 1 or 2"),
        (lambda x: interpolate.CubicSpline(x, x[1:]), "x has 4 points"),
        (lambda x: interpolate.CubicSpline(x[:1], x[:1]), "2 or more"),
        (lambda x: interpolate.CubicSpline(x, x)(x, -1), "negative"),
        (lambda x: interpolate.CubicSpline(x, x).integrate(0, x), "vmap"),
        (lambda x: interpolate.PPoly(x[None], x), "3 intervals"),
        (lambda x: interpolate.interpn([x], x, x + 1), "bounds_error=False"),
        (lambda x: interpolate.interpn([x % 2], x, [0.5]), "monotonic"),
        (lambda x: interpolate.interpn([x], x[1:], [0.5]), "the grid has shape"),
        (lambda x: interpolate.interpn([x], x, x[None]), "last axis"),
        (lambda x: interpolate.interpn([x], x, x, "quintic"), "method='quintic'"),
        (lambda x: interpolate.interpn([x[:3]], x[:3], x, "cubic"), "4 or more"),
    ],
)
def test_errors(wrap, call, text):
    with pytest.raises(ValueError, match=text):
        wrap(call)(np.arange(4.0))
