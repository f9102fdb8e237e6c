"""Loops and branches under compositions of transforms, against the same code in plain NumPy."""

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
from tests.support import assert_matches, jacobian_by_differences


class PlainPython:
    """What the loops and branches mean."""

    @staticmethod
    def scan(f, carry, xs, reverse=False, checkpoint=False):
        order, ys = -1 if reverse else 1, []
        for x in xs[::order]:
            carry, y = f(carry, x)
            ys.append(y)
        return carry, np.array(ys[::order])

    @staticmethod
    def fori_loop(lower, upper, f, value, checkpoint=False):
        for i in range(lower, upper):
            value = f(i, value)
        return value

    @staticmethod
    def while_loop(test, f, value, checkpoint=True):
        while test(value):
            value = f(value)
        return value

    @staticmethod
    def cond(test, yes, no, *operands):
        return (yes if test else no)(*operands)

    @staticmethod
    def switch(index, branches, *operands):
        return branches[np.clip(index, 0, len(branches) - 1)](*operands)

    @staticmethod
    def map(f, xs, batch_size=None):
        return np.array([f(x) for x in xs])


def stacked(lax, x, **options):
    end, ys = lax.scan(lambda c, v: (np.sin(c) * v + x[0], c * v), 1, x * x, **options)
    return end + np.dot(ys, np.arange(3))


def triangular(lax, x):
    def outer(i, total):
        return lax.fori_loop(i, 3, lambda j, t: t + np.sin(t * x[i]) * x[j], total)

    return lax.fori_loop(0, 3, outer, 0.5)


def newton(lax, x, **options):
    target = 2 + x @ x
    return lax.while_loop(
        lambda r: abs(r**3 - target) > 1e-13, lambda r: (2 * r + target / r**2) / 3, 1, **options
    )


def growth(lax, x):
    def step(state):
        y, rates = state
        return lax.cond(
            y < 1.9, lambda: y * (1 + rates[0] ** 2), lambda: y + np.exp(rates[1])
        ), rates

    return lax.while_loop(lambda state: state[0] < 5, step, (x[2] ** 2, x))[0]


def loop_in_branch(lax, x):
    branches = [lambda: 1.0, lambda: stacked(lax, x), lambda: newton(lax, x)]
    return lax.switch((4 * x[0]).astype(int) - 1, branches)


def long_replay(lax, x):
    steps = (40 * x[1]).astype(int)
    end = lax.fori_loop(-3, steps, lambda i, y: y + np.sin(y[::-1] + i) / 9, x, checkpoint=3)
    return end @ end


FUNCTIONS = {
    "scan": stacked,
    "reversed scan": lambda lax, x: stacked(lax, x, reverse=True),
    "scan from checkpoints": lambda lax, x: stacked(lax, x, reverse=True, checkpoint=2),
    "traced bounds": triangular,
    "while_loop": newton,
    "branch in while_loop": growth,
    "loops in branches": loop_in_branch,
    "more steps than checkpoints": long_replay,
    "map": lambda lax, x: lax.map(lambda v: np.sin(v * x), x, batch_size=2)[::-1].trace(),
}
X = np.array([[0.61, 0.44, -0.8], [0.86, 1.31, 0.55], [-0.4, -0.21, 1.2]])


def gradient(f):
    return lambda x: jacobian_by_differences(f, x, step=2e-4)


def for_rows(f):
    return lambda xs: np.array([f(x) for x in xs])


def total(f):
    return lambda xs: f(xs).sum()


# name: (the transform, its meaning, the argument)
COMPOSITIONS = {
    "plain": (lambda f: f, lambda f: f, X[0]),
    "grad": (fg.grad, gradient, X[0]),
    "jit jacfwd": (lambda f: fg.jit(fg.jacfwd(f)), gradient, X[1]),
    "grad jit": (lambda f: fg.grad(fg.jit(f)), gradient, X[1]),
    "jit grad checkpoint": (lambda f: fg.jit(fg.grad(fg.checkpoint(f))), gradient, X[0]),
    "vmap": (fg.vmap, for_rows, X),
    "jit vmap grad": (lambda f: fg.jit(fg.vmap(fg.grad(f))), lambda f: for_rows(gradient(f)), X),
    "jit grad vmap": (
        lambda f: fg.jit(fg.grad(total(fg.vmap(f)))),
        lambda f: for_rows(gradient(f)),
        X,
    ),
    "jit hessian": (lambda f: fg.jit(fg.hessian(f)), lambda f: gradient(gradient(f)), X[1]),
    "jit jacrev grad": (
        lambda f: fg.jit(fg.jacrev(fg.grad(f))),
        lambda f: gradient(gradient(f)),
        X[0],
    ),
}


def check(name, composition):
    f, (transform, meaning, x) = FUNCTIONS[name], COMPOSITIONS[composition]
    got = transform(lambda x: f(lax, x))(fnp.asarray(x))
    assert_matches(got, meaning(lambda x: f(PlainPython, x))(x), 1e-6, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("composition", COMPOSITIONS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_compiled_compositions(name, composition):
    check(name, composition)


@pytest.mark.parametrize("composition", ["plain", "grad", "jit vmap grad"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_compositions_with_jit_disabled(name, composition):
    with fg.disable_jit():
        check(name, composition)


def test_with_jit_disabled_a_body_sees_values():
    seen = []
    with fg.disable_jit():
        lax.fori_loop(2, 4, lambda i, x: seen.append((int(i), float(x))) or x + 1, 0.5)
        lax.cond(False, lambda: seen.append("not taken"), lambda: None)
    assert seen == [(2, 0.5), (3, 1.5)]


def test_reverse_mode_through_a_hundred_thousand_steps():
    def decay(rate):
        return lax.while_loop(
            lambda s: s[0] < 100_000, lambda s: (s[0] + 1, s[1] * rate), (0, 1.0)
        )[1]

    rate = 1 - 1e-5
    assert_matches(fg.grad(decay)(rate), 100_000 * rate**99_999, rtol=1e-9)


def test_python_scalars_take_the_dtype_that_the_body_gives(run):
    def f(x):
        summed = lax.scan(lambda c, v: (c + v, None), 0, x)[0]
        chained = lax.fori_loop(0, 2, lambda i, c: (c[1], c[1] + i * x[1]), (0, 0.0))
        reset = lax.fori_loop(0, 1, lambda i, c: 0, x[0])
        return summed, chained, reset, lax.cond(x[0] > 0, lambda: 0, lambda: x[0])

    got = run(f, np.float32([1, 2, 4]))
    assert_matches(got, [np.float32(value) for value in (7, 0, 2, 0, 0)])


def test_loops_that_take_no_step(run):
    def f(x, n):
        doubled = lambda i, y: 2 * y  # noqa: E731
        never = lax.while_loop(lambda y: False, lambda y: y[n + 5] * y, x)
        return lax.fori_loop(3, 1, doubled, x), lax.fori_loop(3, n, doubled, x), never

    assert_matches(run(f, [1.0, 2.0], -1), [np.array([1.0, 2.0])] * 3)


def test_trees_as_carries_and_sequences(run):
    def f(x):
        def step(carry, row):
            return {"total": carry["total"] + row[0], "unused": None}, (row[1]["a"], None)

        return lax.scan(step, {"total": 0.0, "unused": None}, [x, {"a": 2 * x}])

    end, ys = run(f, [1.0, 2.0])
    assert (end["total"], end["unused"], ys[0].tolist(), ys[1]) == (3, None, [2, 4], None)


def test_a_loop_outside_jit_sees_the_present_value_of_what_it_captures():
    scale = np.array([2.0])

    def f():
        return lax.fori_loop(0, 3, lambda i, x: x * scale, np.ones(1))

    assert f().tolist() == [8]
    scale[0] = 3
    assert f().tolist() == [27]


def test_a_branch_that_is_not_taken_raises_nothing(run):
    def look_up(table, i):
        return lax.cond(i < 2, lambda: table[i], lambda: -1.0)

    assert_matches(run(fg.vmap(look_up, (None, 0)), [5.0, 6.0], [1, 7, 0]), np.array([6.0, -1, 5]))


@pytest.mark.parametrize("transform", [lambda f: f, fg.grad])
def test_a_constant_index_out_of_range_raises_only_if_its_branch_is_taken(run, transform):
    def f(x, taken):
        first = lax.cond(len(x) > 2, lambda: x[2], lambda: x[0])
        return lax.cond(taken, lambda: x.at[[0, 5]].mul(x[1]).sum(), lambda: first)

    assert_matches(run(transform(f), [1.0, 0.0], False).sum(), 1.0)
    with pytest.raises(IndexError, match="Index 5 is out of range"):
        run(transform(f), [1.0, 0.0], True)


def test_examples_that_have_finished_a_loop_raise_nothing(run):
    def length(table, start):
        return lax.while_loop(lambda i: table[i] > 0, lambda i: i + 1, start)

    assert_matches(run(fg.vmap(length, (None, 0)), [1, 1, 1, 0], [0, 3]), np.array([3, 3]))


def test_collectives_in_loops_and_branches_that_differ_by_example(run):
    def f(x, n):
        y = lax.fori_loop(0, n, lambda _, y: y + lax.pmean(y, "i"), x)
        return lax.cond(n > 1, lambda: lax.psum(y, "i"), lambda: y)

    # The means are 2 and then 4, and only the second example takes the second step.
    assert_matches(run(fg.vmap(f, axis_name="i"), [1.0, 3.0], [1, 2]), np.array([3.0, 12.0]))


def test_a_gradient_from_checkpoints_stores_no_value_for_each_step():
    def loss(x):
        return lax.scan(lambda c, _: (fnp.sin(c), c[0]), x, length=1000, checkpoint=8)[1].sum()

    program = fg.make_program(fg.grad(loss))(np.ones(50))
    assert (
        max(v.type.size for equation in program.all_equations() for v in equation.outputs) == 1000
    )
