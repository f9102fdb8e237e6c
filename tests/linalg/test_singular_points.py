"""Singular matrices and repeated eigenvalues: a derivative is right, or it is not finite."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad.numpy import linalg
from funcgrad.scipy import linalg as scipy_linalg
from tests.linalg.cases import Inputs, assert_close, differences

FIRST_ORDER = {"forward": fg.jacfwd, "reverse": fg.grad}
SECOND_ORDER = {
    f"{outer} over {inner}": lambda f, a=FIRST_ORDER[outer], b=FIRST_ORDER[inner]: a(b(f))
    for outer, inner in itertools.product(FIRST_ORDER, repeat=2)
}
first_order = pytest.mark.parametrize("derivative", FIRST_ORDER.values(), ids=list(FIRST_ORDER))


@pytest.fixture(params=["eager", pytest.param("jit", marks=pytest.mark.slow)])
def run(request):
    return fg.jit if request.param == "jit" else lambda function: function


def rotated(values, dtype="float64"):
    """A Hermitian matrix whose equal eigenvalues are split by rounding."""
    q = np.linalg.qr(Inputs(0, dtype, 1).array(len(values), len(values)))[0]
    return q * values @ q.conj().T


def direction(a, hermitian=False):
    e = Inputs(0, a.dtype, 2).array(*a.shape)
    return e + e.conj().T if hermitian else e


def check_path(function, reference, run=lambda f: f, step=1e-3):
    """Both derivatives of a function of t at 0, in every mode."""
    value = [reference(k * step) for k in (-2, -1, 0, 1, 2)]
    slope = np.dot([1, -8, 0, 8, -1], value) / (12 * step)
    curvature = np.dot([-1, 16, -30, 16, -1], value) / (12 * step**2)
    derivatives = [*FIRST_ORDER.values(), *SECOND_ORDER.values()]
    got = run(lambda t: [derivative(function)(t) for derivative in derivatives])(0.0)
    assert_close(got, [slope] * 2 + [curvature] * 4, 1e-6)


def of_rank(m, n, rank, dtype="float64"):
    inputs = Inputs(0, dtype)
    return inputs.array(m, rank) @ inputs.array(rank, n) / max(rank, 1)


SINGULAR = {
    "rank n - 1": lambda n: of_rank(n, n, n - 1),
    "rank n - 2": lambda n: of_rank(n, n, n - 2),
    "complex rank n - 1": lambda n: of_rank(n, n, n - 1, "complex128"),
    "complex zero column": lambda n: of_rank(n, n, n, "complex128") * (np.arange(n) != 1),
    "shift": lambda n: np.eye(n, k=1),
    "two zeros": lambda n: np.diag(np.arange(n) > 1) * 1.0,
    "zero": lambda n: np.zeros((n, n)),
    "identity": lambda n: np.eye(n),
}


@pytest.mark.parametrize("make", SINGULAR.values(), ids=list(SINGULAR))
@pytest.mark.parametrize("n", [2, 3, 4, 5, 8])
def test_determinant(make, n):
    a = make(n)
    e = direction(a)
    check_path(lambda t: linalg.det(a + t * e).real, lambda t: np.linalg.det(a + t * e).real)


@pytest.mark.parametrize("n", [4, 5, 8])
def test_cofactors_in_a_batch_of_singular_and_regular_matrices(run, n):
    stack = np.stack([np.eye(n, k=1), of_rank(n, n, n), of_rank(n, n, n - 1)])
    want = np.empty_like(stack)
    for i, j in np.ndindex(n, n):
        want[:, i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(stack, i, 1), j, 2))
    assert_close([run(fg.vmap(fg.grad(linalg.det)))(stack)], [want], 1e-13)


@pytest.mark.parametrize("n", [4, 6, 8])
def test_determinant_whose_partial_products_leave_the_range(run, n):
    for scale in (1e200, 1e-200):
        diagonal = np.repeat([scale, 1 / scale], n // 2)
        np.testing.assert_allclose(run(linalg.det)(np.diag(diagonal)), 1, rtol=1e-12)


def weighted(v):
    """A function of a unit vector that does not depend on its phase."""
    return (v.conj() * np.arange(1.0, len(v) + 1) * v[::-1]).sum().real


REPEATED = {
    "diagonal": np.diag([2.0, 2, 7]),
    "rotated": rotated([2.0, 2, 2, 4, 4, 7]),
    "complex": rotated([2.0, 2, 7], "complex128"),
    "complex diagonal": np.diag([2.0, 2, 7]) + 0j,
}
ISOLATED = {
    "eigenvalue": lambda lib, a: lib.eigvalsh(a)[-1],
    "eigenvector": lambda lib, a: weighted(lib.eigh(a)[1][:, -1]),
    "singular value": lambda lib, a: lib.norm(a, 2),
    "left singular vector": lambda lib, a: weighted(lib.svd(a)[0][:, 0]),
    "right singular vector": lambda lib, a: weighted(lib.svd(a)[2][0]),
    "general eigenvalue": lambda lib, a: lib.eigvals(a).real.max(),
    "general eigenvector": lambda lib, a: weighted(lib.eig(a)[1][:, lib.eigvals(a).real.argmax()]),
}


@pytest.mark.parametrize("function", ISOLATED.values(), ids=list(ISOLATED))
@pytest.mark.parametrize("name", REPEATED)
def test_isolated_part_of_a_spectrum_with_repeats(function, name):
    a = REPEATED[name]
    e = direction(a)
    check_path(lambda t: function(linalg, a + t * e), lambda t: function(np.linalg, a + t * e))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eigenvector", "left singular vector"])
def test_isolated_vector_when_compiled(name):
    a, function = REPEATED["rotated"], ISOLATED[name]
    e = direction(a)
    paths = (lambda t, lib=lib: function(lib, a + t * e) for lib in (linalg, np.linalg))
    check_path(*paths, fg.jit)


def test_isolated_generalised_eigenvector():
    a, b = np.diag([2.0, 4, 21]), np.diag([1.0, 2, 3])
    e = direction(a, hermitian=True)

    def function(lib, t):
        return weighted(lib.eigh(a + t * e, b + t * e.T @ e / 10)[1][:, -1])

    check_path(lambda t: function(scipy_linalg, t), lambda t: function(scipy.linalg, t))


def test_isolated_eigenvalue_beside_a_jordan_block():
    a = np.array([[2.0, 1, 3], [0, 2, -1], [0, 0, 7]])
    e = direction(a)
    want = differences(lambda x: [np.linalg.eigvals(x).real.max()], [a], [e])
    for derivative in FIRST_ORDER.values():
        got = derivative(lambda t: linalg.eigvals(a + t * e).real.max())(0.0)
        assert_close([got], want, 1e-7)


@first_order
@pytest.mark.parametrize("name", REPEATED)
@pytest.mark.parametrize("values", [linalg.eigvalsh, linalg.svdvals, linalg.eigvals])
def test_symmetric_function_of_repeated_values(derivative, name, values):
    a = REPEATED[name]
    e = direction(a, hermitian=True)
    got = derivative(lambda t: fnp.sum(values(a + t * e) ** 3).real)(0.0)
    assert_close([got], [3 * np.trace(a @ a @ e).real], 1e-12)


def assert_right_or_not_finite(got, want):
    assert not np.isfinite(got) or abs(got - want) < 1e-6 * (1 + abs(want))


@pytest.mark.parametrize("name", REPEATED)
@pytest.mark.parametrize("shift", [0, 2])
def test_composition_through_repeated_values_is_never_finite_and_wrong(name, shift):
    # With the shift, f vanishes on the repeated value, and so does the vectors' cotangent.
    a = REPEATED[name]
    e, w = direction(a, hermitian=True), rotated(np.arange(len(a)) * 1.0) + direction(a).real

    def by_eigh(t):
        values, v = linalg.eigh(a + t * e)
        return fnp.sum(w * (v * (values - shift) @ v.conj().T)).real

    def by_svd(t):
        u, values, vh = linalg.svd(a + t * e)
        return fnp.sum(w * (u * (values - shift) @ vh)).real

    def by_eig(t):
        values, v = linalg.eig(a + t * e)
        return fnp.sum(w * (v * (values - shift) @ linalg.inv(v))).real

    for function, derivative in itertools.product((by_eigh, by_svd, by_eig), FIRST_ORDER.values()):
        assert_right_or_not_finite(derivative(function)(0.0), np.sum(w * e).real)
    for derivative in SECOND_ORDER.values():
        got = derivative(lambda t: fnp.sum(linalg.eigvalsh(a + t * e) ** 2))(0.0)
        assert_right_or_not_finite(got, 2 * np.trace(e @ e).real)


@first_order
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_eigenvalues_of_a_jordan_block_never_give_a_finite_wrong_slope(derivative, value):
    a = value * np.eye(2) + np.eye(2, k=1)
    e = direction(a)
    got = derivative(lambda t: fnp.sum(linalg.eigvals(a + t * e) ** 2).real)(0.0)
    assert_right_or_not_finite(got, 2 * np.trace(a @ e))


SMOOTH_AT_IDENTITY = {
    "pinv": lambda lib, a: lib.pinv(a),
    "pinv with a cutoff": lambda lib, a: lib.pinv(a, rtol=1e-3),
    "lstsq": lambda lib, a: lib.lstsq(a, np.arange(3.0))[0],
    "sqrtm": lambda lib, a: lib.sqrtm(a),
    "expm": lambda lib, a: lib.expm(a),
    "expm at zero": lambda lib, a: lib.expm(a - np.eye(3)),
    "nuclear norm": lambda lib, a: lib.norm(a, "nuc"),
    "polar": lambda lib, a: lib.polar(a)[0],
    "lyapunov": lambda lib, a: lib.solve_continuous_lyapunov(a, np.tri(3)),
}


@pytest.mark.parametrize("function", SMOOTH_AT_IDENTITY.values(), ids=list(SMOOTH_AT_IDENTITY))
def test_function_that_is_smooth_at_the_identity(function):
    e = direction(np.eye(3))

    def path(lib):
        return lambda t: (function(lib, np.eye(3) + t * e) * np.arange(3.0) * np.tri(3)).sum()

    check_path(path(scipy_linalg), path(scipy.linalg))


@pytest.mark.parametrize("options", [{}, {"rtol": 1e-8}])
@pytest.mark.parametrize("shape", [(5, 4), (4, 5)])
def test_pseudo_inverse_along_a_path_of_constant_low_rank(options, shape):
    left, right = (
        Inputs(0, "float64").array(shape[0], 2),
        Inputs(0, "float64", 1).array(2, shape[1]),
    )
    w = direction(left @ right).T

    def path(lib):
        def function(t):
            a = (left + t * direction(left)) @ (right + t * direction(right))
            return (w * lib.pinv(a, **options)).sum()

        return function

    check_path(path(linalg), path(np.linalg))


def test_null_vector_of_an_exactly_singular_matrix():
    a = of_rank(6, 4, 3)
    e = direction(a)
    check_path(
        *(lambda t, lib=lib: weighted(lib.svd(a + t * e)[2][-1]) for lib in (linalg, np.linalg))
    )


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
def test_lu_with_a_zero_last_pivot():
    a = np.array([[4.0, 2, 1], [1, 3, 2], [0, 0, 0]])
    e = direction(a)
    paths = (
        lambda t, lib=lib: (lib.lu_factor(a + t * e)[0] ** 2).sum()
        for lib in (scipy_linalg, scipy.linalg)
    )
    check_path(*paths)


PHASED = {
    "eigh": lambda a: linalg.eigh(a)[1:],
    "eig": lambda a: linalg.eig(a)[1:],
    "svd": lambda a: linalg.svd(a[1:])[::2],
    "svd tall": lambda a: linalg.svd(a[:, 1:])[::2],
}


@pytest.mark.parametrize("function", PHASED.values(), ids=list(PHASED))
@pytest.mark.parametrize("coupling", [1, 0.01])
def test_derivative_follows_the_phase_that_is_returned(function, coupling):
    a = np.diag([1.0, 3, 6, 10]) + coupling * direction(np.eye(4) + 0j)
    e = direction(a.T * 1j).T
    assert_close(fg.jvp(function, (a,), (e,))[1], differences(function, [a], [e], 1e-6), 1e-6)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_singular_vectors_of_a_matrix_whose_squares_leave_the_range(scale):
    a = of_rank(5, 3, 3, "float32")
    e = direction(a)
    got, want = (fg.jvp(lambda x: linalg.svd(x, False).U, [a * s], [e * s]) for s in (scale, 1))
    assert_close(got, want, 1e-3)


HOMOGENEOUS = {
    "eigvals": (lambda a: fnp.sort(abs(linalg.eigvals(a))), 1),
    "eigvalsh": (linalg.eigvalsh, 1),
    "svdvals": (linalg.svdvals, 1),
    "schur": (lambda a: fnp.trace(scipy_linalg.schur(a)[0]), 1),
    "qr": (lambda a: linalg.qr(a, "r"), 1),
    "inv": (linalg.inv, -1),
    "pinv": (linalg.pinv, -1),
    "cholesky": (linalg.cholesky, 0.5),
    "sqrtm": (scipy_linalg.sqrtm, 0.5),
    "lyapunov": (lambda a: scipy_linalg.solve_continuous_lyapunov(a, a), 0),
}


@pytest.mark.parametrize(("function", "degree"), HOMOGENEOUS.values(), ids=list(HOMOGENEOUS))
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_very_large_and_small_matrices(function, degree, dtype):
    limits = np.finfo(dtype)
    for n, scale in itertools.product((3, 8), (float(limits.max) ** p for p in (-0.6, 0.6))):
        a = Inputs(n, dtype).make("dominant")
        assert_close([function(a * scale) / scale**degree], [function(a)], 100 * limits.eps)


def test_a_matrix_that_is_not_finite_has_no_rank():
    assert linalg.matrix_rank(np.array([np.eye(2), np.full((2, 2), np.nan)])).tolist() == [2, -1]


FAILING = {
    "solve": lambda a: linalg.solve(a, fnp.ones(len(a))),
    "inv": linalg.inv,
    "slogdet": lambda a: linalg.slogdet(a)[1],
    "cholesky": linalg.cholesky,
    "solve_triangular": lambda a: scipy_linalg.solve_triangular(a, fnp.ones(len(a))),
    "lu_solve": lambda a: scipy_linalg.lu_solve(scipy_linalg.lu_factor(a), fnp.ones(len(a))),
    "tridiagonal": lambda a: scipy_linalg.solve_banded((1, 1), a[:3], fnp.ones(len(a))),
    "banded": lambda a: scipy_linalg.solve_banded((2, 0), a[:3], fnp.ones(len(a))),
    "lyapunov": lambda a: scipy_linalg.solve_continuous_lyapunov(a, fnp.eye(len(a))),
}


@pytest.mark.parametrize("function", FAILING.values(), ids=list(FAILING))
@pytest.mark.parametrize("n", [3, 8])
def test_a_failure_is_a_value_and_adds_no_gradient_once_discarded(run, function, n):
    good = Inputs(n, "float64").make("positive") + 1
    stack = np.stack([np.zeros((n, n)), good])

    def total(stack):
        results = fg.vmap(function)(stack).reshape(2, -1)
        return fnp.sum(fnp.where(np.array([[False], [True]]), results, 0) ** 2), results

    gradient, results = map(np.asarray, run(fg.grad(total, has_aux=True))(stack))
    assert np.isfinite(results).all(axis=1).tolist() == [False, True]
    np.testing.assert_array_equal(gradient[0], 0)
    e = direction(good)
    want = differences(lambda a: [fnp.sum(function(a) ** 2)], [good], [e], 1e-6)
    assert_close([np.sum(gradient[1] * e)], want, 1e-5)


@pytest.mark.parametrize("n", [2, 8])
def test_cholesky_fails_as_a_whole(run, n):
    factor = run(linalg.cholesky)(np.diag([*[1.0] * (n - 1), -1]))
    np.testing.assert_array_equal(factor, np.where(np.tri(n), np.nan, 0))


@pytest.mark.parametrize("n", [2, 3, 4, 5, 6, 7])
def test_pivoting(run, n):
    orders = [np.random.default_rng(seed).permutation(n) for seed in range(24)]
    stack = np.eye(n)[orders] + 1e-18 * Inputs(0, "float64").array(24, n, n)
    got = run(lambda a: [linalg.inv(a), linalg.det(a), *scipy_linalg.lu_factor(a)])(stack)
    want = np.linalg.inv(stack), np.linalg.det(stack), *scipy.linalg.lu_factor(stack)
    assert_close(got, want, 1e-15)
