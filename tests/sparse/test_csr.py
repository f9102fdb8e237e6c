"""CSR's operations agree with those of dense matrices."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import errors, lax, sparse
from funcgrad.sparse import CSR
from tests.support import assert_matches, sample

EVEN = sample((6, 6)) * (np.eye(6) + np.eye(6, k=2) + np.eye(6, k=-4))
# A full row and an empty one.
RAGGED = sample((6, 6), "complex128") * np.array([[1] * 6, [0] * 6, *np.eye(6)[:4]])
VECTOR, FREE = sample(6, seed=1), np.array([4, 0, 3])

OPERATIONS = {
    "vector": lambda A, B: A @ VECTOR,
    "matrix": lambda A, B: A @ sample((6, 3)),
    "from the left": lambda A, B: (VECTOR @ A, fnp.ones((2, 6)) @ A),
    "transpose": lambda A, B: A.T.conj(),
    "sum": lambda A, B: sum([2 * A - B / 3, A]),
    "negation": lambda A, B: -A,
    "product": lambda A, B: A @ B.T,
    "scaling": lambda A, B: VECTOR[:, None] * A / VECTOR,
    "diagonals": lambda A, B: (A.diagonal(), A.diagonal(2)),
    "submatrix": lambda A, B: A[FREE][:, FREE],
    "slices": lambda A, B: (A[1:, ::2], A[VECTOR > 0], A[2], A[0, 2], A[1, 0], A[FREE, FREE]),
}


def densified(result):
    is_matrix = lambda x: isinstance(x, CSR)  # noqa: E731
    return fg.tree.map(lambda x: x.todense() if is_matrix(x) else x, result, is_leaf=is_matrix)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("pair", [(EVEN, RAGGED), (RAGGED, EVEN)], ids=["even", "ragged"])
def test_operations_match_dense_ones(name, pair):
    operation = OPERATIONS[name]
    for f in (operation, fg.jit(operation)):
        assert_matches(densified(f(*map(CSR, pair))), operation(*pair))


def test_construction_sorts_and_sums_but_keeps_zeros():
    rows, columns, values = [2, 0, 2, 0, 1], [1, 3, 1, 0, 1], [1.0, 2.0, 3.0, 4.0, 0.0]
    coordinates = scipy.sparse.coo_array((values, (rows, columns)), (4, 5))
    for matrix in (
        CSR.from_triplets(rows, columns, values, (4, 5)),
        CSR((values, (rows, columns)), shape=(4, 5)),
        CSR(([2.0, 4.0, 0.0, 1.0, 3.0], [3, 0, 1, 1, 1], [0, 2, 3, 5, 5]), (4, 5)),
        CSR.from_scipy(coordinates),
        pickle.loads(pickle.dumps(CSR(coordinates))),
    ):
        assert (matrix.indptr.tolist(), matrix.indices.tolist()) == ([0, 2, 3, 4, 4], [0, 3, 1, 1])
        assert_matches(matrix.data, np.array([4.0, 2.0, 0.0, 4.0]))
        assert_matches(matrix.to_scipy().toarray(), coordinates.toarray())


def test_scipy_shares_no_memory():
    given = scipy.sparse.csr_array(EVEN)
    matrix = CSR.from_scipy(given)
    for other in (given, matrix.to_scipy()):
        other.data[:], other.indices[:] = 0, 0
    assert_matches(matrix.todense(), EVEN)


def test_diagonal_matrices():
    got = sparse.diags([1.0, VECTOR[:4], -2], [-1, 0, 3], (4, 5))
    want = np.eye(4, 5, -1) + np.eye(4, 5) * VECTOR[:5] - 2 * np.eye(4, 5, 3)
    assert_matches(got.todense(), want)
    assert_matches((sparse.diags(VECTOR) + sparse.eye(6)).todense(), np.diag(VECTOR + 1))


def test_only_stored_entries_meet_the_vector(run):
    x = np.array([np.inf, 1.0, 1.0])
    matrix = CSR(np.array([[1.0, 1, 0], [0, 1, 0], [0, 1, 1]]))
    assert_matches(run(lambda x: matrix @ x, x), np.array([np.inf, 1, 2]))
    assert_matches(run(lambda x: CSR(np.zeros((2, 3))) @ x, x), np.zeros(2))


def test_assembly_is_differentiable_and_batches():
    elements = np.array([[0, 1], [1, 2], [2, 3]])

    def stiffness(springs):
        blocks = springs[:, None, None] ** 2 * np.array([[1.0, -1], [-1, 1]])
        return CSR.from_triplets(elements[:, :, None], elements[:, None, :], blocks, (4, 4))

    x, springs, difference = sample(4), sample((2, 3)), np.diff(np.eye(4), axis=0)
    gradient = fg.grad(lambda k: x @ stiffness(k) @ x)(springs[0])
    assert_matches(gradient, 2 * springs[0] * np.diff(x) ** 2)
    fg.test_util.check_grads(lambda k, x: stiffness(k) @ x, (springs[0], x), 2)
    want = difference.T @ (springs[..., None] ** 2 * difference)
    assert_matches(fg.jit(fg.vmap(stiffness))(springs).todense(), want)


def test_positions_may_be_computed_from_constants_under_jit():
    def reversed_tail(values):
        rows = fnp.arange(6)

        def branch():
            return CSR.from_triplets(rows, 5 - rows, values)[rows[1:]] @ VECTOR

        return lax.cond(values[0] < 100, branch, lambda: values[1:])

    assert_matches(fg.jit(reversed_tail)(VECTOR), (VECTOR * VECTOR[::-1])[1:])


def test_jit_tells_patterns_apart():
    product = fg.jit(lambda A: A @ VECTOR)
    for dense in [np.eye(6)] * 3 + [np.eye(6)[::-1]]:
        assert_matches(product(CSR(dense)), dense @ VECTOR)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: A @ np.ones(5), errors.ShapeError, r"\(6, 6\) and \(5,\)"),
        (lambda A: A + sparse.eye(5), errors.ShapeError, "Cannot add"),
        (lambda A: A + 1, errors.ArgumentError, "sparse.eye"),
        (lambda A: A * A, errors.ArgumentError, "A @ B"),
        (lambda A: A.with_data(np.ones(2)), errors.ShapeError, "entries"),
        (lambda A: np.linalg.inv(A), errors.DTypeError, "todense"),
        (lambda A: fg.jit(CSR.to_scipy)(A), errors.ConcretizationTypeError, "traced"),
        (lambda A: fg.jit(CSR)(EVEN), errors.ConcretizationTypeError, "from_triplets"),
        (lambda A: CSR(VECTOR), errors.ShapeError, "matrix is needed"),
        (lambda A: CSR.from_scipy(EVEN), errors.ArgumentError, "SciPy sparse"),
        (lambda A: CSR.from_triplets([2], [0], [1], (2, 2)), errors.IndexingError, "no row 2"),
        (lambda A: CSR.from_triplets([0], [-1], [1], (2, 2)), errors.IndexingError, "column -1"),
        (lambda A: CSR.from_triplets([0.5], [0], [1]), errors.DTypeError, "integers"),
        (lambda A: CSR(([1, 2], [0, 1], [0, 3])), errors.ShapeError, "indptr"),
        (lambda A: sparse.diags([VECTOR, VECTOR], [0, 1]), errors.ShapeError, "Diagonal 1 has 5"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(CSR(EVEN))
