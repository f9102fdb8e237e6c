"""The direct solver is accurate or says that it is not, for matrices of every kind."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import errors, lax, sparse
from funcgrad.sparse import CSR
from tests.support import assert_matches, sample


def laplacian(n):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    return scipy.sparse.kronsum(line, line).tocsr()


def scattered(rows, columns, density, seed=0):
    chosen = np.random.default_rng(seed).random((rows, columns)) < density
    return sample((rows, columns), seed=seed) * chosen


def saddle_point(n):
    difference = scipy.sparse.eye_array(n - 1, n) - scipy.sparse.eye_array(n - 1, n, k=1)
    constraints = scipy.sparse.kron(difference, scipy.sparse.eye_array(n))
    return scipy.sparse.block_array([[laplacian(n), constraints.T], [constraints, None]])


def arrow(n):
    dense = np.diag(2 + sample(n) ** 2)
    dense[0], dense[:, 0] = sample(n, seed=1), sample(n, seed=2)
    return dense


def wilkinson(n):
    """Partial pivoting lets its last column grow as 2 ** n."""
    return np.where(np.arange(n) == n - 1, 1.0, np.eye(n) - np.tril(np.ones((n, n)), -1))


SHUFFLE = np.random.default_rng(0).permutation(200)
MATRICES = {
    "one": np.array([[-3.0]]),
    "diagonal": np.diag(sample(30)),
    "poisson": laplacian(40),
    "indefinite": laplacian(20) - 4 * scipy.sparse.eye_array(400) * (1 - 1e-3),
    "complex": laplacian(30) - (3 + 0.1j) * scipy.sparse.eye_array(900),
    "saddle point": saddle_point(12),
    "stored zeros": CSR(saddle_point(12)) + 0 * sparse.eye(276),
    "unsymmetric": scattered(200, 200, 0.02) + np.eye(200),
    "no diagonal": (scattered(200, 200, 0.01) + 3 * np.eye(200))[SHUFFLE],
    "tiny diagonal": np.roll(np.eye(200), 1, 0) + 1e-30 * np.eye(200),
    "complex tiny diagonal": 1j * np.roll(np.eye(200), 1, 0) + 1e-30 * np.eye(200),
    "skew": np.eye(300, k=1) - np.eye(300, k=-1),
    "arrow": arrow(500),
    "dense": sample((150, 150)),
    "growth": wilkinson(40),
    "scaled rows": laplacian(10).toarray() * np.logspace(-150, 150, 100)[:, None],
    "scaled columns": laplacian(10).toarray() * np.logspace(-150, 150, 100),
}


@pytest.mark.parametrize("name", MATRICES)
def test_the_backward_error_is_rounding(name):
    matrix = CSR(MATRICES[name])
    dense = np.asarray(matrix.todense())
    b = sample(len(dense), dense.dtype)
    factors = fg.jit(sparse.factor)(matrix)
    for trans, system in (("N", dense), ("T", dense.T), ("H", dense.T.conj())):
        x = np.asarray(factors.solve(b, trans))
        assert np.all(abs(system @ x - b) <= 1e-13 * (abs(system) @ abs(x) + abs(b)))


@pytest.mark.parametrize(
    "name", ["poisson", "complex", "indefinite", "saddle point", "stored zeros"]
)
def test_common_matrices_need_no_second_factorisation(name, monkeypatch):
    monkeypatch.setattr("funcgrad.sparse._pivoted._kept_solver", lambda *parts: None)
    matrix = CSR(MATRICES[name])
    x = sample(matrix.shape[0], matrix.dtype)
    assert_matches(sparse.solve(matrix, matrix @ x), x, atol=1e-9)


@pytest.mark.parametrize(
    "dense",
    [
        np.zeros((2, 2)),
        np.ones((2, 2)),
        np.diag([1.0, 0.0]),
        np.diag([1.0, np.nan]),
        np.diag([1.0, np.inf]),
        np.eye(101, k=1) + np.eye(101, k=-1),
    ],
)
def test_a_singular_matrix_gives_nan_even_for_a_consistent_b(dense, run):
    b = np.nan_to_num(dense, posinf=1) @ np.ones(len(dense))
    assert np.isnan(run(lambda b: sparse.solve(CSR(dense), b), b)).all()


@pytest.mark.parametrize(
    ("matrix_dtype", "b_dtype", "shape"),
    [
        ("float32", "float32", (9,)),
        ("float64", "complex128", (9, 2)),
        ("complex64", "float64", (9, 5)),
        ("int64", "int64", (9,)),
        ("float64", "float64", (9, 0)),
    ],
)
def test_dtypes_and_shapes_are_numpys(matrix_dtype, b_dtype, shape):
    dense, b = laplacian(3).toarray().astype(matrix_dtype), sample(shape, b_dtype)
    for solve in (sparse.solve, fg.jit(sparse.solve)):
        assert_matches(solve(CSR(dense), b), np.linalg.solve(dense, b))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_derivatives_to_second_order(dtype):
    matrix = CSR((scattered(8, 8, 0.3) + 3 * np.eye(8)).astype(dtype))

    def solve(data, b):
        factors = sparse.factor(matrix.with_data(data))
        return factors.solve(factors.solve(b, "T") ** 2)

    fg.test_util.check_grads(solve, (matrix.data, sample(8, dtype)), 2)


def test_the_adjoint_reuses_the_factors():
    dense, b = scattered(20, 20, 0.2) + 3 * np.eye(20), sample(20)
    gradient = fg.grad(lambda A: sparse.solve(A, b).sum())
    assert str(fg.make_program(gradient)(CSR(dense))).count("routine=factor") == 1
    want = -np.outer(np.linalg.solve(dense.T, np.ones(20)), np.linalg.solve(dense, b))
    assert_matches(fg.jit(gradient)(CSR(dense)).todense(), want * (dense != 0))


def test_a_failure_stays_in_its_member_of_a_batch():
    matrix, b = CSR(MATRICES["tiny diagonal"]), sample(200)
    scales = np.array([1.0, 0.0, 2.0, np.nan, 4.0, 5.0])
    good = np.array([0, 2, 4, 5])

    def solutions(scales):
        return fg.vmap(lambda scale: sparse.solve(scale * matrix, b))(scales)

    got = np.asarray(fg.jit(solutions)(scales))
    assert_matches(got[good], np.roll(b, -1) / scales[good, None])
    assert np.isnan(got[[1, 3]]).all()
    slopes = np.asarray(fg.jit(fg.grad(lambda s: solutions(s).sum()))(scales))
    assert_matches(slopes[good], -b.sum() / scales[good] ** 2)
    assert np.isnan(slopes[[1, 3]]).all()


def test_a_discarded_failure_adds_nothing_to_a_gradient():
    def total(p):
        x = fg.vmap(lambda s: sparse.solve(sparse.eye(3) * (s * p), np.ones(3)))(np.array([0, 1.0]))
        return fnp.where(fnp.isfinite(x), x, 0).sum()

    assert_matches(fg.grad(total)(2.0), -3 / 4)


def test_loops_carry_factors_and_differentiate_through_them():
    matrix, start = CSR(laplacian(5)), sample(25)

    def heat(size):
        def step(i, state):
            factors, u = state
            halved = sparse.eye(25) + size / 2 * matrix
            factors = lax.cond(i == 2, lambda: sparse.factor(halved), lambda: factors)
            return factors, factors.solve(u)

        return lax.fori_loop(0, 5, step, (sparse.factor(sparse.eye(25) + size * matrix), start))[1]

    values, vectors = np.linalg.eigh(laplacian(5).toarray())
    decay = (1 + 0.2 * values) ** -2 * (1 + 0.1 * values) ** -3
    rate = -2 * values / (1 + 0.2 * values) - 1.5 * values / (1 + 0.1 * values)
    assert_matches(fg.jit(heat)(0.2), vectors @ (decay * (start @ vectors)))
    assert_matches(fg.jit(fg.jacrev(heat))(0.2), vectors @ (rate * decay * (start @ vectors)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sparse.factor(CSR(np.ones((2, 3)))), errors.ShapeError, "square"),
        (lambda: sparse.solve(sparse.eye(4), np.ones((2, 2))), errors.ShapeError, "ravel"),
        (lambda: sparse.factor(sparse.eye(1)).solve([1], "C"), errors.ArgumentError, "trans"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_factors_that_the_first_release_saved_still_solve(tmp_path):
    """That release wrote the file, which is never written again."""
    plate = CSR(laplacian(4))
    matrices = {
        "plate": plate,
        "flow": sparse.diags([-1.5, 0.25, 0.5j], [-1, 0, 1], (6, 6)),
        "pair": CSR(np.array([[1.0, 2.0], [3.0, 4.0]], np.float32)),
    }

    def others():
        factors = {name: sparse.factor(3 * matrix) for name, matrix in matrices.items()}
        return factors | {"batch": fg.vmap(lambda s: sparse.factor(s * plate))(np.ones(2))}

    stored = Path(__file__).parents[1] / "data" / "factors_format_1.safetensors"
    first = fg.load(stored, others() | {"step": 0})
    fg.save(tmp_path / "again", first)
    for loaded in first, fg.load(tmp_path / "again", fg.eval_shape(others) | {"step": 0}):
        for name, matrix in matrices.items():
            b = sample(matrix.shape[0]).astype(matrix.dtype)
            assert_matches(loaded[name].solve(b), np.linalg.solve(matrix.to_scipy().toarray(), b))
        want = np.linalg.solve(laplacian(4).toarray(), np.ones(16))
        found = fg.vmap(lambda each: each.solve(np.ones(16), refine=False))(loaded["batch"])
        assert_matches(found, np.stack([want, -want / 2]))
        assert loaded["step"] == 7
