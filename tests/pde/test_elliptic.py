import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import pde
from funcgrad.pde import Dirichlet, Neumann, Robin
from tests.pde.manufactured import KINDS, conductivity, exact_diffusion, observed_order, wave
from tests.support import assert_matches, in_python, jacobian_by_differences, sample


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("ndim", "varies"), [(1, False), (2, False), (3, False), (2, True)])
def test_order_of_poisson(ndim, varies, kind):
    def error(grid, bc):
        x = grid.coordinates
        f = exact_diffusion(x) if varies else sum(wave(x, axis, 2) for axis in range(ndim))
        with fg.disable_jit():
            u = pde.solve_poisson(f, grid, bc, coefficient=conductivity(x) if varies else 1).u
        return u - wave(x)

    assert observed_order(error, kind, ndim, 24) > 1.8


MIXED = {"x-": Dirichlet(1.0), "x+": Neumann(2.0), "z-": Neumann(-1.0), "z+": Dirichlet(3.0)}
CASES = {
    "transforms": ((6, 5, 7), (False, True, False), MIXED, 2.5, False, "float64"),
    "complex shift": ((6, 5, 7), (False, True, False), MIXED, 40 + 3j, False, "float64"),
    "single precision": ((8, 9), True, None, -2.0, False, "float32"),
    "odd sizes": ((13, 5, 7), (False, True, False), MIXED, -1.0, True, "float64"),
    "thin": ((301, 2), (False, True), Robin(1.0, 4.0, 2.0), 0.0, True, "float64"),
    "complex source": ((11, 13), False, Neumann(1j), -3.0, True, "complex128"),
    "single multigrid": ((12, 9), False, Dirichlet(1.0), 0.0, True, "float32"),
    "one cell": ((1,), False, Robin(1.0, 1.0, 1.0), 0.0, False, "float64"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_solve_inverts_the_operator(case):
    shape, periodic, bc, shift, varies, dtype = CASES[case]
    grid, u = pde.Grid(shape, periodic=periodic), sample(shape, dtype)
    k = np.exp(sample(shape, seed=1) / 2) if varies else 0.7
    f = pde.diffusion(u, k, grid, bc, average="harmonic") + shift * u
    found = in_python(
        lambda f: pde.solve_helmholtz(f, shift, grid, bc, coefficient=k, average="harmonic")
    )(f)
    assert found.success and (found.iterations > 0) == (varies or isinstance(bc, Robin))
    assert_matches(found.u, u.astype(f.dtype), atol=1e-3 if dtype == "float32" else 1e-6)


@pytest.mark.slow
def test_iterations_stay_flat_from_64_to_1024():
    def iterations(size):
        grid = pde.Grid((size, size))
        x, y = grid.coordinates
        k = np.exp(2 * np.sin(5 * x) * np.cos(7 * y))
        bc = {"x": Dirichlet(), "y": Neumann()}
        solution = pde.solve_poisson(1 + sample(grid.shape), grid, bc, coefficient=k)
        assert solution.success
        return int(solution.iterations)

    counts = [iterations(size) for size in (64, 256, 1024)]
    assert max(counts) <= min(counts[0] + 2, 16), counts


def test_harmonic_averages_are_exact_for_layers():
    grid = pde.Grid(10)
    (x,) = grid.coordinates
    k, bc = np.where(x < 0.5, 1.0, 1000.0), {"x-": Dirichlet(), "x+": Neumann(0.001)}
    found = pde.solve_poisson(0, grid, bc, coefficient=k, average="harmonic").u
    assert_matches(found, np.where(x < 0.5, x, 0.5 + (x - 0.5) / 1000), atol=1e-10)


@pytest.mark.parametrize("k", [1.0, np.ones(16)], ids=["transforms", "multigrid"])
def test_a_neumann_problem_without_a_solution_fails_alone(k):
    grid = pde.Grid(16)
    (x,) = grid.coordinates

    def solve(f, **options):
        return pde.solve_poisson(f, grid, Neumann(1.0), coefficient=k, **options)

    both = fg.jit(fg.vmap(solve))(np.array([2.0, 3.0]))
    parabola = x * (x - 1) - np.mean(x * (x - 1))
    assert both.status.tolist() == [0, 1] and "remove_mean" in both.message
    assert_matches(both.u, np.stack([parabola, np.full(16, np.nan)]), atol=1e-10)
    assert_matches(solve(3.0, remove_mean=True).u, parabola, atol=1e-10)
    assert np.isnan(fg.grad(lambda f: solve(f).u[0])(3.0))


@pytest.mark.parametrize(
    ("f", "shift", "options"),
    [
        (1.0, (24 * np.sin(np.pi / 24)) ** 2 * 2, {}),
        (np.nan, 0.0, {}),
        (1.0, 0.0, {"coefficient": 0.0}),
        (np.inf, 0.0, {"coefficient": np.ones(12)}),
        (1.0, 0.0, {"coefficient": np.ones(12), "maxiter": 2}),
    ],
    ids=["resonance", "nan", "no coefficient", "infinity", "too few iterations"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_failure_is_a_status_and_nan(f, shift, options):
    found = pde.solve_helmholtz(f, shift, pde.Grid((12, 12)), Dirichlet(), **options)
    assert found.status == 2 and not found.success and np.isnan(found.u).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["transforms", "multigrid", "floating"])
def test_derivatives_to_second_order(method):
    grid = pde.Grid((9, 8))
    x, y = grid.coordinates

    def energy(p):
        k = 1 + p[0] ** 2 * (1 if method == "transforms" else x)
        bc = {
            "transforms": {"x": Dirichlet(lambda x, y: p[1] * y), "y": Neumann(p[2])},
            "multigrid": Robin(p[1], 1.0, p[2]),
            "floating": Neumann(p[2]),
        }[method]
        shift = 0.0 if method == "floating" else -p[1]
        options = {"coefficient": k, "remove_mean": True, "rtol": 1e-13}
        return fnp.sum(pde.solve_helmholtz(p[1] * x * y, shift, grid, bc, **options).u ** 2)

    p, gradient = np.array([0.7, 1.3, -0.4]), fg.jit(fg.grad(energy))
    assert_matches(gradient(p), jacobian_by_differences(fg.jit(energy), p), rtol=1e-7)
    assert_matches(fg.jacfwd(fg.grad(energy))(p), jacobian_by_differences(gradient, p), 1e-6, 1e-8)
