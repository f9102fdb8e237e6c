"""Each effect happens once, and in the order in which Python would run it."""

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax


def with_rule(step, x):
    def body(y):
        return step(step(step(y))) + 0 * x

    f = fg.custom_jvp(body)
    f.defjvp(lambda primals, tangents: (f(*primals), tangents[0] * primals[0]))
    return f(x)


def counted(step, x):
    return lax.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, step(c[1])), (0, x))[1]


# Each applies `step` three times.
THRICE = {
    "plain": lambda step, x: step(step(step(x))),
    "scan": lambda step, x: lax.scan(lambda c, _: (step(c), None), x, length=3)[0],
    "saved states": lambda step, x: lax.fori_loop(0, 3, lambda _, c: step(c), x, checkpoint=2),
    "while": counted,
    "checkpoint": lambda step, x: fg.checkpoint(lambda x: counted(fg.checkpoint(step), x))(x),
    "branch": lambda step, x: lax.cond(x > 0, lambda x: step(step(x)), step, step(x)),
    "jit": lambda step, x: step(fg.jit(lambda x: step(step(x)))(x)),
    "rule": lambda step, x: fg.checkpoint(lambda x: with_rule(step, x))(x),
}
TRANSFORMS = {
    "none": lambda f: f,
    "grad": fg.grad,
    "hessian": pytest.param(fg.hessian, marks=pytest.mark.slow),
    "grad of grad": pytest.param(lambda f: fg.grad(fg.grad(f)), marks=pytest.mark.slow),
    "unused": lambda f: fg.jit(lambda x: [fg.grad(f)(x), None][1]),
}


def noting(seen):
    def step(x):
        fg.debug.callback(lambda value: seen.append(float(value)), x)
        return x * x

    return step


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("thrice", THRICE.values(), ids=THRICE)
def test_once_and_in_order(thrice, transform):
    seen = []
    transform(lambda x: thrice(noting(seen), x))(2.0)
    assert seen == [2, 4, 16]


@pytest.mark.parametrize("thrice", THRICE.values(), ids=THRICE)
def test_once_for_each_example(thrice):
    seen = []
    fg.jit(fg.vmap(fg.grad(lambda x: thrice(noting(seen), x))))(np.array([2.0, 3.0]))
    assert [x for x in seen if x % 3] == [2, 4, 16]
    assert [x for x in seen if not x % 3] == [3, 9, 81]


def test_examples_that_stop_early_have_no_more_effects():
    seen = []
    fg.vmap(lambda x: lax.while_loop(lambda x: x < 20, noting(seen), x))(np.array([2.0, 30, 5]))
    assert seen == [2, 4, 16, 5]


def test_an_effect_on_constants_stays_in_its_loop():
    seen = []
    f = fg.jit(lambda x: lax.fori_loop(0, 50, lambda i, _: [noting(seen)(x), None][1], None))
    for _ in range(4):
        f(1.0)
    assert seen == [1] * 200


def test_an_effect_sees_an_array_as_it_was_before_an_update():
    seen = []

    def step(i, x):
        updated = x.at[i].set(1.0)
        fg.debug.callback(lambda x: seen.append(x.sum()), x)
        return updated

    lax.fori_loop(0, 3, step, fnp.zeros(100))
    assert seen == [0, 1, 2]


@pytest.mark.parametrize("name", ["scan", "while", "checkpoint"])
def test_a_backward_rule_shows_each_cotangent_once(run, name):
    seen = []
    tap = fg.custom_vjp(lambda x: x)
    tap.defvjp(lambda x: (x, None), lambda _, g: ([noting(seen)(g), g][1],))
    run(fg.grad(lambda x: THRICE[name](lambda x: 2 * tap(x), x)), 1.0)
    assert seen == [2, 4, 8]
