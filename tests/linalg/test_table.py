"""Every case of the table against NumPy and SciPy: eagerly, compiled, batched and differentiated.

Order 3 takes the unrolled algorithms and order 8 takes LAPACK.
"""

import numpy as np
import pytest

import funcgrad as fg
from tests.linalg.cases import CASES, Inputs, assert_close, differences

every_case = pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
slow = pytest.mark.slow


def tolerance(dtype):
    return 1000 * np.finfo(dtype).eps


def inexact(results):
    return [x for x in results if x.dtype.kind in "fc"]


def like(arrays, seed):
    return [Inputs(0, x.dtype, seed + i).array(*x.shape) for i, x in enumerate(arrays)]


def pairing(left, right):
    return sum((x * y).sum().real for x, y in zip(left, right, strict=True))


@every_case
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_values(case, dtype):
    for n in (1, 2, 3, 4, 6, 7, 12):
        args = case.arguments(n, dtype)
        want = case.reference(*args)
        assert_close(case.ours(*map(fg.numpy.asarray, args)), want, tolerance(dtype))


@slow
@every_case
@pytest.mark.parametrize(("n", "dtype"), [(3, "float64"), (6, "float64"), (8, "complex64")])
def test_compiled_values(case, n, dtype):
    args = case.arguments(n, dtype)
    assert_close(fg.jit(case.ours)(*args), case.reference(*args), tolerance(dtype))


@slow
@every_case
@pytest.mark.parametrize(("n", "dtype"), [(4, "float32"), (7, "float64")])
def test_batches(case, n, dtype):
    members = [case.arguments(n, dtype, seed) for seed in range(11)]
    stacks = [np.stack(column) for column in zip(*members, strict=True)]

    def expected(members):
        return [np.stack(x) for x in zip(*(case.reference(*m) for m in members), strict=True)]

    for function in (fg.vmap(case.ours), fg.jit(fg.vmap(case.ours))):
        assert_close(function(*stacks), expected(members), tolerance(dtype))
    for position in range(len(stacks)) if len(stacks) > 1 else ():
        axes = [0 if i == position else None for i in range(len(stacks))]
        mixed = [[m[i] if i == position else x for i, x in enumerate(members[0])] for m in members]
        args = [stacks[i] if i == position else x for i, x in enumerate(members[0])]
        assert_close(fg.vmap(case.ours, tuple(axes))(*args), expected(mixed), tolerance(dtype))


@every_case
@pytest.mark.parametrize("n", [3, pytest.param(8, marks=slow)])
@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=slow)])
def test_first_and_second_derivatives(case, n, dtype):
    args = case.arguments(n, dtype)
    directions, weights = like(args, 10), like(inexact(case.reference(*args)), 20)
    everything = tuple(range(len(args)))

    def function(*args):
        return inexact(case.ours(*args))

    def slope(*args):
        return fg.jvp(function, args, tuple(directions))[1]

    def gradient(*args):
        return fg.grad(lambda *x: pairing(function(*x), weights), everything)(*args)

    want = differences(lambda *x: inexact(case.reference(*x)), args, directions)
    assert_close(slope(*args), want, 1e-7)
    assert_close([pairing(gradient(*args), directions)], [pairing(want, weights)], 1e-7)

    want = differences(slope, args, directions)
    assert_close(fg.jvp(slope, args, directions)[1], want, 1e-6)
    want = differences(gradient, args, directions)
    assert_close(fg.jvp(gradient, args, directions)[1], want, 1e-6)
    for scalar in (
        lambda *x: pairing(gradient(*x), directions),
        lambda *x: pairing(slope(*x), weights),
    ):
        assert_close(fg.grad(scalar, everything)(*args), want, 1e-6)


@slow
@every_case
@pytest.mark.parametrize("n", [2, 8])
def test_compiled_gradients_of_batches(case, n):
    members = [case.arguments(n, "float64", seed) for seed in range(5)]
    stacks = [np.stack(column) for column in zip(*members, strict=True)]
    directions, weights = like(members[0], 10), like(inexact(case.reference(*members[0])), 20)

    def total(stacks):
        return fg.vmap(lambda *x: pairing(inexact(case.ours(*x)), weights))(*stacks).sum()

    gradients = [np.asarray(x) for x in fg.jit(fg.grad(total))(stacks)]
    for i, args in enumerate(members):
        want = differences(lambda *x: inexact(case.reference(*x)), args, directions)
        got = pairing([x[i] for x in gradients], directions)
        assert_close([got], [pairing(want, weights)], 1e-6)


@slow
@every_case
@pytest.mark.parametrize(("n", "bad"), [(3, np.nan), (8, np.nan), (8, np.inf)])
def test_input_that_is_not_finite_spoils_only_its_own_member(case, n, bad):
    args = case.arguments(n, "float64")
    stacks = [np.stack([x, x]) for x in args]
    stacks[0][0] = bad

    def total(stacks):
        results = fg.vmap(case.ours)(*stacks)
        kept = [fg.numpy.where(np.array([False, True]), x.T, 0) for x in inexact(results)]
        return pairing(kept, kept), results

    gradients, results = fg.tree.map(np.asarray, fg.grad(total, has_aux=True)(stacks))
    assert all(not x[0].any() and np.isfinite(x[1]).all() for x in gradients)
    assert_close([x[1] for x in results], case.reference(*args), tolerance("float64"))
    assert bad == np.inf or any(np.isnan(x[0]).any() for x in inexact(results))


@slow
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_cholesky_derivatives_by_blocks(dtype):
    a = Inputs(333, dtype).make("square")
    a = a @ a.conj().T
    directions, weights = like([a], 10), like([a], 20)
    want = differences(lambda a: [np.linalg.cholesky(a)], [a], directions)
    assert_close([fg.jvp(fg.numpy.linalg.cholesky, [a], directions)[1]], want, 1e-8)

    def total(stack):
        factors = fg.numpy.linalg.cholesky(stack)
        return pairing([fg.numpy.where(np.isfinite(factors), factors, 0)], weights)

    gradients = np.asarray(fg.jit(fg.grad(total))(np.stack([a, -a])))
    assert_close([pairing(gradients[:1], directions)], [pairing(want, weights)], 1e-8)
    np.testing.assert_array_equal(gradients[1], 0)


@pytest.mark.parametrize("n", [3, 8])
def test_a_batch_that_is_large_enough_for_threads(n):
    stack = Inputs(0, "float64").array(3001, n, n) + 2 * n * np.eye(n)

    def results(lib, a):
        return [lib.inv(a), lib.det(a), lib.cholesky(a), lib.eigvalsh(a), lib.svdvals(a)]

    got = fg.jit(lambda a: results(fg.numpy.linalg, a))(stack)
    assert_close(got, results(np.linalg, stack), tolerance("float64"))


@every_case
def test_a_batch_may_be_empty(case):
    for n in (3, 8):
        args = case.arguments(n, "float64")
        got = fg.vmap(case.ours)(*[x[None][:0] for x in args])
        assert_close(got, [np.asarray(x)[None][:0] for x in case.reference(*args)], 0)
