"""What the gradient of a loop stores and repeats: tapes, checkpoints and journals."""

import math

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import export, lax
from funcgrad.loopir.statements import Kernel
from tests.compiler.test_passes import Compiled
from tests.lax.test_control_flow import PlainPython
from tests.support import assert_matches, jacobian_by_differences

# A tape of scalars has 512 rows.
COUNTS = np.array([0, 1, 511, 512, 513, 1024, 1700])
RATE = 0.003


def crowded(rate, count):
    """x -> x / (1 + rate x) adds the rate to 1 / x, so the result is 1 / (1/2 + count rate)."""

    def step(state):
        return state[0] + 1, state[1] / (1 + rate * state[1])

    return lax.while_loop(lambda state: state[0] < count, step, (0, 2.0))[1]


def slope(count):
    return -count / (0.5 + count * RATE) ** 2


def linearized(f):
    return lambda x, count: fg.linearize(lambda x: f(x, count), x)[1]


def in_a_scan(f):
    return lambda x, count: lax.map(lambda x: f(x, count), fnp.stack([x, x])).mean()


def exported(f):
    return export.export(f)(RATE, 1)


DERIVATIVES = {
    "grad": fg.grad,
    "jit grad": lambda f: fg.jit(fg.grad(f)),
    "grad jit": lambda f: fg.grad(fg.jit(f)),
    "in a scan": lambda f: fg.jit(fg.grad(in_a_scan(f))),
    "exported": lambda f: exported(fg.grad(f)),
    "linearize": lambda f: exported(lambda *xs: linearized(f)(*xs)(1.0)),
    "linearize vmap": lambda f: fg.jit(lambda *xs: fg.vmap(linearized(f)(*xs))(fnp.ones(2))[1]),
    "linearize grad": lambda f: fg.jit(lambda *xs: fg.grad(linearized(f)(*xs))(1.0)),
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_any_number_of_laps_of_the_tape(name):
    derivative = DERIVATIVES[name](crowded)
    assert_matches(np.array([derivative(RATE, n) for n in COUNTS.tolist()]), slope(COUNTS), 1e-11)


def test_examples_with_different_numbers_of_laps():
    assert_matches(fg.jit(fg.vmap(fg.grad(crowded), (None, 0)))(RATE, COUNTS), slope(COUNTS), 1e-11)


@pytest.mark.parametrize("outer", [fg.jacfwd, pytest.param(fg.grad, marks=pytest.mark.slow)])
def test_second_derivatives_over_several_laps(outer):
    curvature = fg.jit(outer(fg.grad(crowded)))
    expected = 2 * COUNTS**2 / (0.5 + COUNTS * RATE) ** 3
    assert_matches(np.array([curvature(RATE, n) for n in COUNTS.tolist()]), expected, 1e-10)


@pytest.mark.parametrize("checkpoint", [2, 3])
def test_more_laps_than_checkpoints(checkpoint):
    def total(x, rounds):
        def step(i, x):
            return x.at[i % 40].set(x[i % 40] / (1 + x[i % 40]))

        return lax.fori_loop(0, 40 * rounds, step, x, checkpoint=checkpoint).sum()

    x = np.linspace(0.1, 1, 2 * 40)
    expected = np.where(np.arange(80) < 40, 1 / (1 + 17 * x) ** 2, 1)
    assert_matches(fg.jit(fg.grad(total))(x, 17), expected, 1e-11)


def test_the_gradient_of_a_short_loop_takes_each_step_once():
    calls = []

    def weight(number):
        calls.append(int(number))
        return np.float64(number + 1)

    def factorial(x, count):
        def step(i, y):
            return y * fg.pure_callback(weight, fg.ShapeDtypeStruct((), float), i)

        return lax.fori_loop(0, count, step, x)

    assert fg.jit(fg.value_and_grad(factorial))(1.0, 5) == (120, 120)
    assert calls == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("transform", [lambda f: fg.vmap(fg.grad(f)), lambda f: fg.grad(summed(f))])
def test_a_batch_has_no_tape_for_each_example(transform):
    compiled = Compiled(transform(crowded), np.full(1000, RATE), np.arange(1000))
    assert compiled.nbytes < 1000 * 512


def summed(f):
    return lambda *xs: fg.vmap(f)(*xs).sum()


def put(x, index, value):
    if not isinstance(x, np.ndarray):
        return x.at[index].set(value)
    x = x.copy()
    x[index] = value
    return x


def sum_over(lax, start, stop, term):
    return lax.fori_loop(start, stop, lambda k, total: total + term(k), 0.0)


def cholesky(lax, x):
    n = math.isqrt(len(x))
    matrix = x.reshape(n, n) + n * np.eye(n)

    def row(i, low):
        def rest(j, low):
            return matrix[i, j] - sum_over(lax, 0, j, lambda k: low[i, k] * low[j, k])

        low = lax.fori_loop(0, i, lambda j, low: put(low, (i, j), rest(j, low) / low[j, j]), low)
        return put(low, (i, i), rest(i, low) ** 0.5)

    return lax.fori_loop(0, n, row, 0 * matrix).reshape(-1)


def triangular_table(lax, x):
    n = math.isqrt(len(x))

    def row(i, table):
        def entry(j, table):
            return put(table, (i, j), table[i, j] + np.sin(table[i - 1, j] * table[i, j - 1]))

        return lax.fori_loop(1, i, entry, table)

    return lax.fori_loop(1, n, row, x.reshape(n, n)).reshape(-1)


def recent(lax, x, i):
    return sum_over(lax, np.maximum(i - 3, 0), i, lambda k: np.sin(x[k]) * x[i] / 4)


def band_by_rows(lax, x):
    return lax.fori_loop(0, len(x), lambda i, x: put(x, i, x[i] - recent(lax, x, i)), x)


def band_by_columns(lax, x):
    def column(x, i):
        end = np.minimum(i + 4, len(x))
        return lax.fori_loop(i + 1, end, lambda j, x: put(x, j, x[j] * np.cos(x[i])), x), x[i] ** 2

    return lax.scan(column, x, np.arange(len(x)), reverse=True)[1]


def band_in_a_while_loop(lax, x):
    def step(state):
        i, x = state
        return i + 1, put(x, i % len(x), np.cos(recent(lax, x, i % len(x)) + x[i % len(x)]))

    return lax.while_loop(lambda state: state[0] < 3 * len(x) + 400, step, (0, x))[1]


def checkpointed_step(lax, x):
    wrap = fg.checkpoint if lax is fg.lax else lambda f: f
    return lax.fori_loop(1, len(x), wrap(lambda i, x: put(x, i, x[i] * np.cos(x[i - 1]))), x)


def two_arrays_read_between_updates(lax, x):
    def step(i, state):
        u, v = state
        v = put(put(v, i, v[i] + recent(lax, u, i)), 0, v[i] * v[0])
        u = lax.cond(i % 3 == 0, lambda: u, lambda: put(u, i, np.cos(recent(lax, v, i))))
        u = put(u, i, u[i] + recent(lax, u, i))
        return lax.fori_loop(0, 2, lambda k, u: put(u, i, np.sin(u[i] + k)), u), v

    return sum(lax.fori_loop(0, len(x), step, (x, x**2)))


def two_arrays_in_one_inner_loop(lax, x):
    def both(i, state):
        u, v = state
        return put(u, i, np.cos(u[i] * v[i - 1])), put(v, i, np.sin(v[i] + u[i - 1]))

    def step(i, state):
        u, v = lax.fori_loop(i, i + 2, both, state)
        return put(u, 0, (u * v).mean()), v

    return sum(lax.fori_loop(1, 9, step, (x, x**2)))


def substitution(lax, x):
    """Each step reads all the elements before its own."""
    positions = np.arange(len(x))

    def step(i, x):
        earlier = np.where(positions < i, x[positions // 2], 0)
        return put(x, i, x[i] + np.sum(np.sin(earlier)) / len(x))

    return lax.fori_loop(0, len(x), step, x)


def elimination(lax, x):
    n = math.isqrt(len(x))

    def column(k, a):
        return lax.fori_loop(k + 1, n, lambda i, a: put(a, i, a[i] - a[i, k] * a[k] / n), a)

    return lax.fori_loop(0, n, column, x.reshape(n, n)).reshape(-1)


UPDATES = [
    substitution,
    elimination,
    two_arrays_in_one_inner_loop,
    cholesky,
    triangular_table,
    band_by_rows,
    band_by_columns,
    band_in_a_while_loop,
    checkpointed_step,
    two_arrays_read_between_updates,
]
POINT, DIRECTION, WEIGHTS = np.random.default_rng(0).random((3, 100))


def weighted(f, lax):
    return lambda x: f(lax, x) @ WEIGHTS


def along(f):
    """The derivative in one direction, by differences."""
    return lambda x: jacobian_by_differences(lambda t: f(x + t * DIRECTION), 0.0, 1e-3)


def by_gradient(f):
    return lambda x: fg.grad(f)(x) @ DIRECTION


@pytest.mark.parametrize("f", UPDATES)
def test_the_gradient_of_element_updates(f):
    got = fg.jit(by_gradient(weighted(f, lax)))(POINT)
    assert_matches(got, along(weighted(f, PlainPython))(POINT), 1e-7)


# name: (the transform, its order)
COMPOSITIONS = {
    "eager": (by_gradient, 1),
    "linearize": (lambda f: fg.jit(lambda x: fg.linearize(f, x)[1](DIRECTION)), 1),
    "vmap": (lambda f: lambda x: fg.jit(fg.vmap(by_gradient(f)))(np.stack([x / 2, x]))[1], 1),
    "exported": (lambda f: export.export(by_gradient(f))(POINT), 1),
    "jvp": (lambda f: fg.jit(lambda x: fg.jvp(by_gradient(f), (x,), (DIRECTION,))[1]), 2),
    "grad": (lambda f: fg.jit(by_gradient(by_gradient(f))), 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPOSITIONS)
@pytest.mark.parametrize(
    "f", [cholesky, band_in_a_while_loop, two_arrays_read_between_updates, elimination]
)
def test_a_journal_under_other_transforms(f, name):
    (transform, order), expected = COMPOSITIONS[name], along(weighted(f, PlainPython))
    expected = along(expected) if order == 2 else expected
    assert_matches(transform(weighted(f, lax))(POINT), expected(POINT), 1e-6)


@pytest.mark.parametrize("f", [triangular_table, band_by_rows, band_by_columns, checkpointed_step])
def test_no_step_of_the_gradient_touches_the_whole_array(f):
    compiled = Compiled(fg.grad(lambda x: f(lax, x).sum()), np.ones(10_000))
    work = compiled.whole_array_work_in_loops()
    sizes = [math.prod(x.extents) if isinstance(x, Kernel) else x.source.size for x in work]
    assert max(sizes, default=0) <= 100


@pytest.mark.parametrize("f", [cholesky, two_arrays_read_between_updates])
def test_the_gradient_stores_no_array_for_each_step(f):
    x = np.ones(200**2)
    assert Compiled(fg.grad(lambda x: f(lax, x).sum()), x).nbytes < 100 * x.nbytes


def test_a_slice_is_read_again_from_the_array_that_a_log_restores():
    x = np.ones(2000)
    assert Compiled(fg.grad(lambda x: substitution(lax, x).sum()), x).nbytes < 30 * x.nbytes


def test_an_inner_loop_that_fits_its_tape_has_no_checkpoints():
    program = fg.make_program(fg.grad(lambda x: elimination(lax, x).sum()))(np.ones(400))
    assert not any(each.primitive.name == "while_loop" for each in program.all_equations())


@pytest.mark.parametrize(
    "limits, most",
    [
        (lambda i, k: (0, i), 9),
        (lambda i, k: (i, 2 * i + 3), 12),
        (lambda i, k: (k, k + 3), 3),
        (lambda i, k: (fnp.maximum(i - 2, 0), fnp.minimum(i + 3, 10)), 5),
        (lambda i, k: (i, k), None),
        (lambda i, k: (0, i * 2**61), None),
    ],
)
def test_the_bound_on_an_inner_loop(limits, most):
    def f(x, k):
        return lax.fori_loop(0, 10, lambda i, x: lax.fori_loop(*limits(i, k), step, x), x)

    def step(_, x):
        return 2 * x

    equations = fg.make_program(fg.value_and_grad(f))(1.0, 3).all_equations()
    assert (
        next(e for e in equations if e.primitive.name == "fori_loop").params["form"].max_steps
        == most
    )
