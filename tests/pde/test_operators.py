"""Orders of convergence by manufactured solutions, and the properties that schemes rely on."""

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import pde
from tests.pde.manufactured import (
    KINDS,
    conductivity,
    exact_diffusion,
    observed_order,
    problem,
    wave,
)
from tests.support import assert_matches, jacobian_by_differences, sample


def gradient_error(grid, bc, order):
    x = grid.coordinates
    exact = [wave(x, axis, 1) for axis in range(grid.ndim)]
    return pde.gradient(wave(x), grid, bc, order=order) - np.stack(exact)


def scaled(bc, factor):
    def times(condition):
        *factors, value = condition.tree_flatten()[0]
        return type(condition)(*factors, lambda *x: factor * value(*x))

    return {side: c if isinstance(c, pde.Extrapolate) else times(c) for side, c in bc.items()}


def vector(grid, bc):
    """(1, 2, 3) times the wave, and its conditions."""
    factors = range(1, grid.ndim + 1)
    return [c * wave(grid.coordinates) for c in factors], grid, [scaled(bc, c) for c in factors]


def divergence_error(grid, bc, order):
    exact = sum((axis + 1) * wave(grid.coordinates, axis, 1) for axis in range(grid.ndim))
    return pde.divergence(*vector(grid, bc), order=order) - exact


def curl_error(grid, bc, order):
    x, y, z = (wave(grid.coordinates, axis, 1) for axis in range(3))
    exact = 2 * x - y if grid.ndim == 2 else np.stack([3 * y - 2 * z, z - 3 * x, 2 * x - y])
    return pde.curl(*vector(grid, bc), order=order) - exact


def laplacian_error(grid, bc, order, u=None):
    x = grid.coordinates
    exact = sum(wave(x, axis, 2) for axis in range(grid.ndim))
    return pde.laplacian(wave(x) if u is None else u, grid, bc, order=order) - exact


def diffusion_error(grid, bc, order, u=None, **options):
    x = grid.coordinates
    u = wave(x) if u is None else u
    return pde.diffusion(u, conductivity(x), grid, bc, order=order, **options) - exact_diffusion(x)


def harmonic_error(grid, bc, order, u):
    return diffusion_error(grid, bc, order, u, average="harmonic")


@pytest.mark.parametrize("kind", [*KINDS, "extrapolate"])
@pytest.mark.parametrize(
    ("error", "order", "ndim"),
    [
        *[(error, order, 2) for error in (gradient_error, divergence_error) for order in (2, 4)],
        *[(curl_error, order, ndim) for order, ndim in [(2, 2), (4, 2), (2, 3)]],
        *[(error, 4, ndim) for error in (laplacian_error, diffusion_error) for ndim in (1, 2)],
    ],
)
def test_order_in_every_cell(error, order, ndim, kind):
    size = {1: 128, 2: 64, 3: 16}[ndim]
    assert observed_order(lambda *given: error(*given, order), kind, ndim, size) > order - 0.25


@pytest.mark.parametrize("kind", ["extrapolate", "periodic"])
def test_the_second_order_laplacian_is_so_in_every_cell_if_no_condition_binds_it(kind):
    assert observed_order(lambda grid, bc: laplacian_error(grid, bc, 2), kind, 2, 64) > 1.75


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("residual", "order"),
    [
        *[(error, order) for error in (laplacian_error, diffusion_error) for order in (2, 4)],
        (harmonic_error, 2),
    ],
)
def test_order_of_the_solution_of_an_equation(residual, order, kind):
    def error(grid, bc):
        # The operator is affine, so unit fields give its matrix. Subtracting u makes it regular.
        units, exact = np.eye(*grid.shape), wave(grid.coordinates)
        matrix = residual(grid, bc, order, units) - residual(grid, bc, order, 0 * exact) - units
        return np.linalg.solve(np.asarray(matrix).T, np.asarray(residual(grid, bc, order, exact)))

    assert observed_order(error, kind, 1, 96) > order - 0.25


@pytest.mark.parametrize("kind", [*KINDS, "extrapolate"])
@pytest.mark.parametrize(("scheme", "order"), [("upwind", 1), ("weno5", 5)])
def test_order_of_advection(scheme, order, kind):
    def velocity(x, y):
        return np.cos(5 * y), -0.7

    def error(grid, bc):
        x = grid.coordinates
        exact = np.cos(5 * x[1]) * wave(x, 0, 1) - 0.7 * wave(x, 1, 1)
        return pde.advection(wave(x), velocity, grid, bc, scheme=scheme) - exact

    assert observed_order(error, kind, 2, 64) > order - 0.25


@pytest.mark.parametrize("kind", [*KINDS, "extrapolate"])
@pytest.mark.parametrize(("scheme", "order"), [("upwind", 1), ("weno5", 5)])
def test_order_of_flux_divergence(scheme, order, kind):
    def error(grid, bc):
        x = grid.coordinates
        options = {"speed": 2.0, "axis": "y", "scheme": scheme}
        found = pde.flux_divergence(lambda u: u**2 / 2, wave(x), grid, bc, **options)
        return found - wave(x) * wave(x, 1, 1)

    assert observed_order(error, kind, 2, 64) > order - 0.25


@pytest.mark.parametrize("bc", [pde.Dirichlet(), pde.Neumann(), pde.Robin(3.0, 0.1)], ids=repr)
@pytest.mark.parametrize(("order", "radius"), [(2, 4), (4, 10)])
def test_diffusion_is_stable_within_the_documented_step(order, radius, bc):
    grid = pde.Grid(24, (0, 24))
    for k in (1.0, np.ones(24)):
        matrix = pde.diffusion(np.eye(24), k, grid, bc, order=order)
        assert np.abs(1 + 2 / radius * np.linalg.eigvals(matrix)).max() < 1 + 1e-12


def test_diffusion_gains_only_what_flows_in():
    grid = pde.Grid((7, 9), [(0, 2), (0, 3)], periodic=(False, True))
    k = np.exp(sample(grid.shape))
    k[:2] = 0.5
    rate = pde.diffusion(
        sample(grid.shape, seed=1), k, grid, {"x-": pde.Neumann(2), "x+": pde.Neumann()}
    )
    assert float(grid.integrate(rate)) == pytest.approx(0.5 * 2 * 3)


@pytest.mark.parametrize("scheme", ["upwind", "weno5"])
@pytest.mark.parametrize("height", [1.0, 1e-30])
def test_a_front_enters_and_leaves_without_ringing(scheme, height):
    grid = pde.Grid(50)
    bc = {"x-": pde.Dirichlet(height), "x+": pde.Extrapolate()}

    def step(u, _):
        def euler(u):
            return u - 0.008 * pde.advection(u, 1.0, grid, bc, scheme=scheme)

        u = (u + 2 * euler((3 * u + euler(euler(u))) / 4)) / 3
        return u, u

    history = np.asarray(fg.lax.scan(step, np.zeros(50), length=400)[1]) / height
    # Ghosts overshoot a jump at the wall itself, which must leave no trace once it is inside.
    assert history.min() > -1e-6 and history.max() < 1.05 and history[62].max() < 1 + 1e-6
    assert history[62].mean() == pytest.approx(0.5, abs=0.02)
    np.testing.assert_allclose(history[-1], 1, atol=1e-6)


def everything(u, wall):
    grid = pde.Grid((7, 6), periodic=(False, True))
    bc = {
        "x-": pde.Robin(2 + wall, wall**2, lambda x, y: fnp.sin(y + wall)),
        "x+": pde.Neumann(wall * u[0]),
    }
    slope = pde.gradient(u, grid, bc, order=4)
    spread = pde.diffusion(u, 1 + u**2, grid, bc) + pde.laplacian(u, grid, bc, order=4)
    return spread + pde.advection(u, slope, grid, bc) + pde.curl(slope, grid, pde.Extrapolate())


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_transforms_keep_the_answer_and_its_dtype(dtype):
    u, walls = sample((2, 7, 6), dtype), np.array([0.3, 0.8], dtype)
    expected = np.stack([everything(*pair) for pair in zip(u, walls, strict=True)])
    assert expected.dtype == dtype
    rounding = 500 * np.finfo(dtype).eps * np.abs(expected).max()
    assert_matches(fg.jit(fg.vmap(everything))(u, walls), expected, atol=rounding)


def test_derivatives_in_boundary_values():
    def energy(wall):
        return fnp.sum(everything(fnp.sin(sum(pde.Grid((7, 6)).coordinates)), wall) ** 2)

    assert_matches(fg.grad(energy)(0.5), jacobian_by_differences(energy, 0.5, 1e-4), rtol=1e-6)
    curvature = jacobian_by_differences(fg.grad(energy), 0.5, 1e-4)
    assert_matches(fg.hessian(energy)(0.5), curvature, rtol=1e-6)


def test_weno_has_a_finite_gradient_on_a_flat_field():
    grid = pde.Grid(8)
    jacobian = fg.jacrev(lambda u: pde.advection(u, 1.0, grid, pde.Neumann()))(np.ones(8))
    fifth_order_upwind = np.array([-2, 15, -60, 20, 30, -3]) / 60 * 8
    np.testing.assert_allclose(jacobian[4, 1:7], fifth_order_upwind)


def test_grids_and_conditions_are_arguments_of_transforms():
    grid, bc = problem("robin", 8, 1)
    u = sample(8)
    assert_matches(fg.jit(pde.laplacian)(u, grid, bc), pde.laplacian(u, grid, bc))
    slope = fg.grad(lambda bc: pde.laplacian(u, grid, bc).sum())(pde.Dirichlet(1.0))
    assert float(slope.value) == pytest.approx(2 * 2 * 8**2)


def test_a_periodic_axis_may_be_shorter_than_the_stencil():
    grid, line = pde.Grid((8, 1), periodic=True), pde.Grid(8, periodic=True)
    u = np.arange(8) ** 2
    assert_matches(pde.laplacian(u[:, None], grid, order=4)[:, 0], pde.laplacian(u, line, order=4))


@pytest.mark.slow
def test_a_stiff_problem_takes_long_steps():
    grid = pde.Grid((16, 12), periodic=(False, True))
    x, y = grid.coordinates
    ripple = np.sin(np.pi * x) * np.cos(2 * np.pi * y)

    def rate(t, u):
        return 1000 * pde.laplacian(u, grid, pde.Dirichlet(lambda x, y: x * t)) + x

    solution = fg.diffeq.solve_ivp(rate, (0, 2), ripple, method="BDF")
    # An explicit method would need a million steps.
    assert solution.success and solution.nfev < 1000
    np.testing.assert_allclose(solution.y[..., -1], 2 * x, atol=1e-4)
