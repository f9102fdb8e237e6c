"""Which factorisation a matrix gets, and how much it fills in."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import funcgrad as fg
from funcgrad import sparse
from funcgrad.sparse import CSR, _multifrontal
from funcgrad.sparse._ordering import elimination
from tests.support import assert_matches, sample


@pytest.fixture(autouse=True)
def without_superlu(monkeypatch):
    monkeypatch.setattr("funcgrad.sparse._pivoted._kept_solver", lambda *parts: None)


def laplacian(*shape):
    return scipy.sparse.csr_array(
        -scipy.sparse.linalg.LaplacianNd(
            shape, boundary_conditions="dirichlet", dtype=float
        ).tosparse()
    )


def gram(n, density, dtype="float64", seed=0):
    half = sample((n, n), dtype, seed) * (np.random.default_rng(seed).random((n, n)) < density)
    return half @ half.conj().T + np.eye(n)


def scaled(matrix, scales):
    return scales[:, None] * matrix * scales


CUBE = laplacian(9, 9, 9)
MATRICES = {
    "cube": (CUBE, _multifrontal.CHOLESKY),
    "negative": (-CUBE, _multifrontal.NEGATIVE_CHOLESKY),
    "vectors at nodes": (scipy.sparse.kron(CUBE, gram(3, 1)), _multifrontal.CHOLESKY),
    "in pieces": (scipy.sparse.block_diag([CUBE, [[2.0]], CUBE]), _multifrontal.CHOLESKY),
    "complex": (gram(300, 0.02, "complex128"), _multifrontal.CHOLESKY),
    "units": (scaled(gram(80, 0.05), np.logspace(-100, 100, 80)), _multifrontal.CHOLESKY),
    "to rounding": (gram(80, 0.05) * (1 + 1e-15 * sample((80, 80))), _multifrontal.CHOLESKY),
    "not symmetric": (gram(300, 0.02) * (1 + 1e-6 * sample((300, 300))), _multifrontal.LU),
    "not definite": (CUBE - 0.4 * scipy.sparse.eye_array(729), _multifrontal.LU),
    "not Hermitian": (CUBE + 1j * scipy.sparse.eye_array(729), _multifrontal.LU),
}


@pytest.mark.parametrize("name", MATRICES)
def test_the_values_choose_the_method(name):
    matrix, method = CSR(MATRICES[name][0]), MATRICES[name][1]
    factors, plain = sparse.factor(matrix), matrix.to_scipy()
    assert factors._pivots[-1] == method
    b = sample(matrix.shape[0], matrix.dtype)
    for trans, system in (("N", plain), ("T", plain.T), ("H", plain.T.conj())):
        x = np.asarray(factors.solve(b, trans))
        assert np.all(abs(system @ x - b) <= 1e-13 * (abs(system) @ abs(x) + abs(b)))


def test_each_member_of_a_batch_has_its_own_method():
    matrix, b, shifts = laplacian(6, 6), sample(36), np.array([0.0, 1.1, 9.0])

    def compliance(shift):
        return b @ sparse.solve(CSR(matrix) - shift * sparse.eye(36), b)

    x = np.array([np.linalg.solve(matrix.toarray() - shift * np.eye(36), b) for shift in shifts])
    values, slopes = fg.jit(fg.vmap(fg.value_and_grad(compliance)))(shifts)
    assert_matches(values, x @ b)
    assert_matches(slopes, (x**2).sum(1))


@pytest.mark.parametrize("seed", range(12))
def test_random_patterns_are_dissected_soundly(seed, monkeypatch):
    monkeypatch.setattr("funcgrad.sparse._ordering._LEAST_WORK_FOR_DISSECTION", 0)
    rng = np.random.default_rng(seed)
    n = int(rng.integers(200, 700))
    rows = rng.integers(n, size=n * (1 + seed % 4))
    columns = (rows + rng.integers(rng.choice([8, 40, n]), size=rows.size)) % n
    columns[: seed % 3 * n // 2] = 0
    half = scipy.sparse.csr_array((rng.random(rows.size), (rows, columns)), (n, n))
    for coupling in half, half + half.T:
        matrix = scipy.sparse.diags_array(coupling.sum(1) + 1) - coupling
        assert_matches(sparse.solve(matrix, matrix @ sample(n)), sample(n), atol=1e-11)


def test_dissection_takes_less_work_than_minimum_degree():
    matrix = laplacian(20, 20, 20)
    _, graph, tree = elimination(matrix != 0)
    factors = scipy.sparse.linalg.splu(
        matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}
    )
    assert tree.work(graph) < 0.8 * np.sum(np.diff(factors.L.indptr) ** 2.0)


def test_factors_hold_nothing_of_earlier_work():
    matrix = CSR(laplacian(12, 12))
    first = fg.tree.map(np.array, sparse.factor(matrix))
    sparse.factor(matrix - 3.3 * sparse.eye(144))
    for before, after in zip(*map(fg.tree.leaves, (first, sparse.factor(matrix))), strict=True):
        assert np.array_equal(before, after)


def test_scaling_adds_no_rounding_to_a_fine_beam():
    """Its rows sum to exactly zero, and rounded entries would act as a foundation under it."""
    n = 5000
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    mode = np.sin(np.pi * np.arange(1, n + 1) / (n + 1))
    value = (2 * np.sin(np.pi / (2 * n + 2))) ** 4
    assert_matches(sparse.solve(line @ line, value * mode), mode, 2e-4)
