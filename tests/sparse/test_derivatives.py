"""Sparse Jacobians and Hessians have the patterns and the values of dense ones."""

import random

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import errors, lax, sparse
from funcgrad.core.trace import Primitive
from funcgrad.sparse import _known_patterns
from funcgrad.sparse._colouring import colourings_for
from tests.random_programs import RandomProgram
from tests.support import assert_matches, in_python, jacobian_by_differences, sample

N = 12
EDGES = np.array([[0, 3], [3, 7], [7, 1], [2, 2], [11, 5], [5, 0]])
BANDED = np.eye(N, k=-1) - 2 * np.eye(N) + np.eye(N, k=3)


def pattern(matrix):
    return np.asarray(matrix.with_data(np.ones(matrix.nnz)).todense()) > 0


def colour_count(matrix):
    return sum(len(colouring.entries) for colouring in colourings_for(matrix._pattern, True))


def five_points(u):
    padded = fnp.pad(u, 1)
    return padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] - u**3


def periodic(u):
    return sum(fnp.roll(u, shift, axis) for shift in (-1, 1) for axis in range(u.ndim)) - u**3


def springs(x):
    force = fnp.sin(x[EDGES[:, 0]] - 2 * x[EDGES[:, 1]])
    return fnp.zeros(N).at[EDGES[:, 0]].add(force).at[EDGES[:, 1]].add(force**2)


def filled_in_turn(x):
    return lax.fori_loop(0, len(x) - 1, lambda i, y: y.at[i].set(x[i] * x[i + 1]), x)


def halved_until_small(x):
    return lax.while_loop(lambda y: y[0] ** 2 + y[1] ** 2 > 1e-3, lambda y: y / 2, x)


@fg.custom_vjp
def shifted_square(x):
    return fnp.roll(x, 1) ** 2


shifted_square.defvjp(lambda x: (shifted_square(x), x), lambda x, g: (2 * x * fnp.roll(g, -1),))

# The pattern of each is exactly where its Jacobian is nonzero at a general point.
EXACT = {
    "stencil": lambda x: five_points(x.reshape(3, 4)),
    "periodic": lambda x: periodic(x.reshape(3, 4)).ravel(),
    "views": lambda x: fnp.concatenate([x.reshape(3, 4).T[::-2].ravel(), fnp.ones(2), x[3:5]]),
    "broadcast": lambda x: x[:4, None] * x[4:7] + x[11],
    "reduction": lambda x: fnp.prod(x.reshape(2, 3, 2), (0, 2)),
    "mesh": springs,
    "overwrite": lambda x: x.at[np.array([1, 4, 1])].set(x[9:] ** 2).at[6:8].set(0.0),
    "out of range": lambda x: x.at[np.array([2, 40, -1])].get(mode="fill", fill_value=0.0),
    "constant mask": lambda x: fnp.where(np.arange(N) % 3 == 0, x, x[::-1] ** 2),
    "triangle": lambda x: fnp.tril(x.reshape(3, 4)),
    "constant matrix": lambda x: fnp.tanh(BANDED @ x) + x @ BANDED,
    "scaled matrix": lambda x: (x[0] * np.eye(N, k=2) - BANDED / x[0] ** 2).T @ x**2,
    "sparse matrix": lambda x: sparse.CSR(BANDED) @ x**2,
    "batched product": lambda x: x[:8].reshape(2, 2, 2) @ x[8:].reshape(2, 2, 1),
    "running sum": lambda x: fnp.cumsum(x.reshape(3, 4), 1),
    "running product": lambda x: lax.cumprod(x.reshape(3, 4), 0, reverse=True),
    "convolution": lambda x: fnp.convolve(x, np.array([1.0, 0.0, 2.0]), "same"),
    "transform": lambda x: abs(fnp.fft.fft(x.reshape(4, 3))),
    "batched solve": lambda x: fnp.linalg.solve(
        x.reshape(2, 2, 3)[..., :2], x[:4].reshape(2, 2, 1)
    ),
    "calls": lambda x: fg.jit(fg.checkpoint(springs))(x),
    "custom rule": shifted_square,
    "steps": lambda x: lax.fori_loop(0, 3, lambda _, y: fnp.sin(y + fnp.roll(y, 1)), x),
    "indexed steps": filled_in_turn,
    "scan": lambda x: lax.scan(lambda c, r: (r, c * r), 1.0 + x[0] ** 2, x[1:], reverse=True)[1],
    "map over a mesh": lambda x: lax.map(lambda edge: fnp.prod(x[edge]), EDGES),
    "mapped loop": lambda x: fg.vmap(halved_until_small)(x.reshape(4, 3)),
    "mapped branch": lambda x: fg.vmap(
        lambda row: lax.cond(row[0] > 0, lambda: row * x[0], lambda: row**2 + x[0])
    )(x.reshape(6, 2)),
    "arrow": lambda x: (x * x[0]).at[0].set(fnp.sum(x**3)),
    "constant": lambda x: fnp.floor(x) + 1,
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("name", EXACT)
def test_pattern_and_values_match_differences(name):
    f, x = EXACT[name], sample(N, seed=3)
    want = jacobian_by_differences(in_python(f), x, 1e-4).reshape(-1, N)
    got = sparse.jacobian(f)(x)
    assert_matches(got.todense(), want, rtol=1e-6, atol=1e-9)
    np.testing.assert_array_equal(pattern(got), abs(want) > 1e-9)


SHIFT = np.roll(np.eye(N), 1, 0)
# Functions whose Jacobian has other zeros at other points, and the union of all their patterns.
FOR_EVERY_INPUT = {
    "where": (lambda x: fnp.where(x > 0, x, fnp.roll(x, 1)), np.eye(N) + SHIFT),
    "cond": (lambda x: lax.cond(x[0] > 0, fnp.sin, lambda y: fnp.roll(y, 1), x), np.eye(N) + SHIFT),
    "sort": (lambda x: fnp.sort(x.reshape(3, 4)), np.kron(np.eye(3), np.ones((4, 4)))),
    "traced read": (lambda x: x.reshape(3, 4)[fnp.argmax(x[:3])], np.tile(np.eye(4), 3)),
    "traced write": (
        lambda x: x.at[fnp.argmax(x)].add(x[0]),
        np.eye(N) + (np.arange(N) == 0),
    ),
    "unknown count": (
        lambda x: lax.fori_loop(0, fnp.argmax(x), lambda _, y: fnp.roll(y, 4), x),
        np.kron(np.ones((3, 3)), np.eye(4)),
    ),
    "long scan": (
        lambda x: lax.fori_loop(0, 10**5, lambda _, y: fnp.roll(y, 4), x),
        np.kron(np.ones((3, 3)), np.eye(4)),
    ),
}


@pytest.mark.parametrize("name", FOR_EVERY_INPUT)
def test_the_pattern_holds_for_every_input(name):
    f, want = FOR_EVERY_INPUT[name]
    compiled = fg.jit(sparse.jacobian(f))
    for x in (sample(N), -sample(N)):
        np.testing.assert_array_equal(pattern(compiled(x)), want != 0)
        assert_matches(compiled(x).todense(), fg.jacfwd(f)(x).reshape(-1, N))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(18))
def test_random_programs_match_dense_jacobians(seed):
    program = RandomProgram(random.Random(seed), smooth=True)
    point, unravel = fg.flatten_util.ravel_pytree([x.real for x in program.arrays])

    def f(x, *controls):
        pairs = zip(unravel(x), program.arrays, strict=True)
        arrays = [leaf + (given - given.real) for leaf, given in pairs]
        return fg.flatten_util.ravel_pytree(program.function(*arrays, *controls))[0]

    controls = [fnp.asarray(each) for each in program.controls]
    want = np.asarray(fg.jacfwd(f)(point, *controls))
    # The second keeps the integer and the mask unknown.
    for got in (sparse.jacobian(f)(point, *controls), fg.jit(sparse.jacobian(f))(point, *controls)):
        assert_matches(got.todense(), want, atol=1e-9 * np.max(abs(want), initial=1))


@pytest.mark.slow
def test_a_long_loop_that_indexes_by_step_is_followed():
    x = sample(1500)
    got = sparse.jacobian(filled_in_turn)(x)
    want = np.diag(np.append(x[1:], 1)) + np.diag(x[:-1], 1)
    assert got.nnz == np.count_nonzero(want)
    assert_matches(got.todense(), want)


def test_an_unknown_primitive_makes_everything_depend_on_everything():
    class Reversal(Primitive):
        def infer(self, x):
            return x

        def evaluate(self, x):
            return x[..., ::-1]

        def jvp(self, primals, tangents):
            return self.bind(*primals), self.bind(*tangents)

        def batch(self, axis, operands, batched):
            return self.bind(*operands)

    reversal = Reversal("reversal")
    del Primitive.registry["reversal"]
    got = sparse.jacobian(lambda x: reversal.bind(x[:3]))(np.ones(5))
    np.testing.assert_array_equal(pattern(got), np.tile(np.arange(5) < 3, (3, 1)))
    assert_matches(got.todense(), np.eye(3, 5)[::-1])


def test_custom_rules_and_stop_gradient_decide_the_pattern():
    f = fg.custom_jvp(lambda x: x)
    f.defjvp(lambda primals, tangents: (primals[0], tangents[0][::-1]))
    got = sparse.jacobian(lambda x: f(x) + lax.stop_gradient(x.sum()))(np.ones(4))
    assert got.nnz == 4
    assert_matches(got.todense(), np.eye(4)[::-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("f", "shape", "most"),
    [
        (five_points, (300, 300), 5),
        (periodic, (300, 300), 5),
        (lambda x: five_points(x.reshape(31, 47)), (31 * 47,), 5),
        (periodic, (14, 14, 14), 7),
        (EXACT["arrow"], (5000,), 3),
        (lambda x: x.reshape(4, -1).sum(1), (5000,), 1),
    ],
)
def test_few_colours_serve(f, shape, most):
    x, direction = sample(shape), sample(shape, seed=1)
    matrix = fg.jit(sparse.jacobian(f))(x)
    assert colour_count(matrix) <= most
    assert_matches(matrix @ direction.ravel(), fg.jvp(f, (x,), (direction,))[1].ravel(), atol=1e-10)


def test_hessian_of_the_rosenbrock_chain(run):
    def rosenbrock(x):
        return fnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    x = sample(30)
    got = run(sparse.hessian(rosenbrock), x)
    assert got.nnz == 3 * 30 - 2
    assert_matches(got.todense(), scipy.optimize.rosen_hess(x))


@pytest.mark.slow
def test_hessian_through_a_mapped_loop_is_diagonal():
    def total(x):
        return fg.vmap(lambda a: lax.while_loop(lambda y: y < 9, fnp.square, a))(x).sum()

    got = sparse.hessian(total)(np.tile([2.0, 4.0], 1000))
    assert_matches(got.data, np.tile([48.0, 2.0], 1000))


def test_pytrees_arguments_and_aux():
    def f(scale, state, label):
        return {"a": scale * state["v"] ** 2, "b": state["u"] * state["v"][0]}, label

    state = {"u": 2.0, "v": np.array([3.0, 4.0])}
    got, aux = sparse.jacobian(f, 1, has_aux=True)(0.5, state, label="run")
    assert aux == "run"
    assert_matches(got.todense(), np.array([[0, 3.0, 0], [0, 0, 4], [3, 2, 0]]))
    branching = sparse.jacobian(lambda x, p: x * p if p > 0 else x[::-1])
    assert_matches(branching(np.ones(2), -1.0).todense(), np.eye(2)[::-1])


def test_complex_and_single_precision():
    z, x = sample(20, "complex128"), sample(20, "float32")
    got = sparse.jacobian(lambda z: fnp.append(z**2, z.sum()), holomorphic=True)(z)
    assert_matches(got.todense(), np.vstack([np.diag(2 * z), np.ones(20)]))
    got = sparse.jacobian(lambda x: (1j * x).sum())(x)
    assert_matches(got.todense(), np.full((1, 20), 1j, "complex64"))


def test_it_composes_with_the_other_transforms():
    def entries(p, x):
        return sparse.jacobian(lambda x: fnp.append(p**2 * x**3, fnp.sum(p * x**2)))(x).data

    xs = sample((3, 20))
    got = fg.jit(fg.vmap(entries, (None, 0)))(2.0, xs)
    assert_matches(got, np.hstack([12 * xs**2, 4 * xs]))
    fg.test_util.check_grads(entries, (2.0, xs[0]), 2)


def test_a_pattern_is_found_once_and_is_never_stale(monkeypatch):
    found, detect = [], _known_patterns.detect
    monkeypatch.setattr(_known_patterns, "detect", lambda *a: found.append(1) or detect(*a))
    order = np.array([0, 1, 2])
    jacobian = sparse.jacobian(lambda x, p: (p * np.eye(3)) @ fnp.expm1(x)[order])
    assert jacobian(np.zeros(3), 0.0).nnz == jacobian(np.ones(3), 2.0).nnz
    assert len(found) == 1
    order = np.array([2, 2, 2])
    assert_matches(jacobian(np.zeros(3), 1.0).todense(), np.eye(3)[order])


def test_a_given_pattern_is_used_and_verified(run):
    def f(x):
        return BANDED @ x**2

    x, wider = sample(N), scipy.sparse.csr_array(abs(BANDED) + np.eye(N, k=1))
    got = run(sparse.jacobian(f, sparsity=wider), x)
    assert got.nnz == wider.nnz
    assert_matches(got.todense(), BANDED * 2 * x)
    with pytest.raises(errors.ArgumentError, match="Row 0 of this derivative has a nonzero"):
        run(sparse.jacobian(f, sparsity=np.tril(BANDED)), x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sparse.jacobian(3), errors.ArgumentError, "needs a function"),
        (lambda: sparse.jacobian(fnp.sin)(np.arange(3)), errors.DifferentiationError, "integer"),
        (lambda: sparse.jacobian(fnp.sin)(1j), errors.DifferentiationError, "holomorphic"),
        (lambda: sparse.jacobian(fnp.sin, has_aux=True)(1.0), errors.ArgumentError, "pair"),
        (lambda: sparse.hessian(fnp.sin)(np.ones(2)), errors.DifferentiationError, "scalar"),
        (
            lambda: sparse.jacobian(fnp.sin, sparsity=np.eye(2))(np.ones(3)),
            errors.ShapeError,
            r"sparsity has shape \(2, 2\)",
        ),
        (
            lambda: sparse.jacobian(lambda x: x / x.sum())(np.ones(50_000)),
            errors.ArgumentError,
            "not sparse",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
