import numba
import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
from tests.support import assert_matches, sample

pytestmark = pytest.mark.slow
TABLE = np.arange(30.0)


def energy(x, power):
    return lax.fori_loop(0, power, lambda _, total: total + fnp.sum(TABLE * x**2), 0.0)


@pytest.fixture(scope="module")
def gradient():
    return fg.to_numba(fg.value_and_grad(energy), fg.ShapeDtypeStruct((30,), float), 1)


def test_numba_code_calls_a_gradient_without_the_gil(gradient):
    @numba.njit(nogil=True)
    def columns(xs):
        values, slopes = np.empty(xs.shape[1]), np.empty_like(xs)
        for column in range(xs.shape[1]):
            values[column], slope = gradient(xs[:, column], 2)
            for row in range(len(slope)):
                slopes[row, column] = slope[row]
        return values, slopes

    xs = sample((30, 4))
    assert_matches(columns(xs), (2 * TABLE @ xs**2, 4 * TABLE[:, None] * xs))


def test_to_numba_refuses_other_arguments(gradient):
    with pytest.raises(ValueError, match=r"shape \(30,\)"):
        gradient(np.ones(29), 1)
    for arguments in ((np.ones(30, np.float32), 1), (np.ones(30), 1.5)):
        with pytest.raises(numba.TypingError, match="must be"):
            gradient(*arguments)
    with pytest.raises(fg.errors.ArgumentError, match="container"):
        fg.to_numba(lambda pair: pair[0], (1.0, 2.0))
    with pytest.raises(fg.errors.ArgumentError, match="tuples"):
        fg.to_numba(lambda x: {"x": x}, 1.0)


def test_an_error_passes_through_numba():
    pick = fg.to_numba(lambda i, z, flag: [fnp.asarray(TABLE)[i] * z, (~flag,)], 0, 1j, True)
    assert pick(2, 1j, False) == (2j, (True,))
    with pytest.raises(IndexError, match="99"):
        numba.njit(lambda: pick(99, 1j, True))()


@numba.njit
def smooth(x, weight):
    if weight < 0:
        raise ValueError("a negative weight")
    y = x.copy()
    for i in range(1, len(x)):
        y[i] += weight * y[i - 1]
    return y


def smoothing(weight, size=20):
    return np.tril(weight ** np.abs(np.subtract.outer(np.arange(size), np.arange(size))))


SMOOTH = fg.from_numba(smooth)


def test_a_kernel_is_mapped_and_differentiated(run):
    operation = fg.custom_vjp(lambda x: SMOOTH(x, 0.5))
    operation.defvjp(lambda x: (operation(x), None), lambda _, g: (operation(g[::-1])[::-1],))
    xs, matrix = sample((50, 20)), smoothing(0.5)
    found = run(fg.vmap(fg.grad(lambda x: fnp.sum(operation(x) ** 2))), xs)
    assert_matches(found, 2 * xs @ matrix.T @ matrix)


def test_a_kernel_is_called_without_python_and_its_exception_arrives():
    f = fg.jit(SMOOTH)
    assert "callbacks" not in f.lower(np.ones(20), 0.5).as_text()
    with pytest.raises(ValueError, match="a negative weight"):
        f(np.ones(20), -1.0)
    with pytest.raises(fg.errors.DifferentiationError, match="custom_jvp"):
        fg.grad(lambda x: SMOOTH(x, 0.5)[0])(np.ones(20))


def test_a_kernel_may_fill_its_results_and_spoil_its_arguments(run):
    def count(bins, counts, total):
        for i in range(len(bins)):
            counts[bins[i]] += 1
            total[()] += bins[i]
            bins[i] = -1

    shapes = fg.ShapeDtypeStruct((3,), int), fg.ShapeDtypeStruct((), int)
    operation, bins = fg.from_numba(count, shapes, writes_results=True), np.arange(20) % 3
    found = run(lambda bins: (operation(bins), bins), bins)
    assert_matches(found, ((np.bincount(bins), bins.sum()), np.arange(20) % 3))


def test_a_kernel_returns_a_tuple_whose_shapes_follow_its_arguments(run):
    def shapes(a):
        return fg.ShapeDtypeStruct(a.shape[::-1], a.dtype), fg.ShapeDtypeStruct((), a.dtype)

    a = sample((2, 3))
    assert_matches(run(fg.from_numba(lambda a: (a.T, a[0, 1]), shapes), a), (a.T, a[0, 1]))


def test_a_kernel_may_be_a_ufunc(run):
    x = sample(20)
    assert_matches(run(fg.from_numba(numba.vectorize(lambda x, y: x - 2 * y)), x, 1.0), x - 2)


@pytest.mark.parametrize(
    ("declared", "error"),
    [(((19,), float), fg.errors.ShapeError), (((20,), int), fg.errors.DTypeError)],
)
def test_a_result_that_is_not_as_declared_raises(run, declared, error):
    with pytest.raises(error, match="declared"):
        run(fg.from_numba(smooth, fg.ShapeDtypeStruct(*declared)), np.ones(20), 0.5)
