"""Custom derivative rules survive every transform. The rules are false, so that using one shows."""

import functools
import math

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
from tests.support import assert_matches


@fg.custom_jvp
def forwards(x):
    return 2 * x


@fg.custom_vjp
def backwards(x):
    return 2 * x


# Both claim the slope x**2.
forwards.defjvp(lambda x, t: (forwards(*x), x[0] ** 2 * t[0]))
backwards.defvjp(lambda x: (backwards(x), x), lambda x, g: (x**2 * g,))

ROUTES = {
    "direct": lambda f, x: f(x),
    "jit": lambda f, x: fg.jit(f)(x),
    "checkpoint": lambda f, x: fg.checkpoint(f)(x),
    "vmap": lambda f, x: fg.vmap(f)(fnp.stack([x, x + 1]))[0],
    "nested vmap": lambda f, x: fg.vmap(fg.vmap(lambda s, v: s * f(v), (0, None)))(
        np.eye(1), x[None]
    ).sum(),
    "scan": lambda f, x: lax.scan(lambda c, _: (c + f(x), None), 0, length=2)[0] / 2,
    "while_loop": lambda f, x: lax.while_loop(lambda y: y < 5, f, x),
    "cond": lambda f, x: lax.cond(x > 0, f, fnp.sin, x),
    "batched cond": lambda f, x: fg.vmap(lambda v: lax.cond(v > 0, f, f, v))(x[None])[0],
}


@pytest.mark.parametrize("f", [forwards, backwards])
@pytest.mark.parametrize("route", ROUTES)
def test_a_rule_is_used_in_both_modes_and_to_second_order(run, route, f):
    def derivatives(x):
        g = functools.partial(ROUTES[route], f)
        return g(x), fg.grad(g)(x), fg.jacfwd(g)(x), fg.hessian(g)(x), fg.grad(fg.grad(g))(x)

    assert_matches(run(derivatives, 3.0), (6.0, 9.0, 9.0, 6.0, 6.0))


def test_nondiff_arguments_defaults_and_trees(run):
    @functools.partial(fg.custom_vjp, nondiff_argnums=(0,))
    def apply(function, params, shift=1.0):
        return {"y": function(params["a"]) + shift, "n": fnp.asarray(2)}

    apply.defvjp(
        lambda function, params, shift: (apply(function, params, shift), params["a"]),
        lambda function, a, g: ({"a": 10 * function(a) * g["y"], "b": None}, None),
    )
    got = run(fg.grad(lambda a: apply(fnp.square, params={"a": a, "b": (a, a)})["y"]), 3.0)
    assert_matches(got, 90.0)


def test_a_rule_for_each_argument(run):
    @fg.custom_jvp
    def f(x, y, n):
        return x * y * n

    f.defjvps(lambda t, out, x, y, n: t * out, None, None)
    assert_matches(run(fg.grad(f, (0, 1)), 2.0, 3.0, 4), (24.0, 0.0))


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit, fg.checkpoint])
def test_a_function_and_its_rule_may_close_over_traced_values(run, wrap):
    def outer(x, scale):
        @fg.custom_vjp
        def f(y):
            return scale * y

        f.defvjp(lambda y: (f(y), None), lambda _, g: (10 * scale * g,))
        return f(x)

    assert_matches(fg.grad(wrap(outer), (0, 1))(1.0, 3.0), (30.0, 1.0))
    slopes = fg.vmap(fg.grad(wrap(outer), (0, 1)))
    assert_matches(run(slopes, [1.0, 2.0], [3.0, 4.0]), (np.array([30.0, 40]), np.array([1.0, 2])))


def test_outside_jit_the_function_may_call_code_that_does_not_trace():
    @fg.custom_jvp
    def gamma(x):
        return math.gamma(x) if x > 0 else math.nan

    gamma.defjvp(lambda x, t: (gamma(*x), float(x[0]) * t[0]))
    assert_matches(fg.value_and_grad(gamma)(4.0), (6.0, 4.0))


def test_a_backward_rule_need_not_be_linear(run):
    @fg.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (fnp.clip(g, -1, 1),))
    slopes = fg.vmap(fg.grad(lambda x: clipped(x) ** 2))
    assert_matches(run(slopes, [0.25, 3.0]), np.array([0.5, 1.0]))


def test_an_implicit_rule_replaces_the_derivative_of_a_loop(run):
    @fg.custom_jvp
    def root(a):
        return lax.while_loop(lambda r: abs(r * r - a) > 1e-14, lambda r: (r + a / r) / 2, 1.0)

    root.defjvp(lambda a, t: (r := root(*a), t[0] / (2 * r)))
    assert_matches(run(fg.vmap(fg.grad(fg.grad(root))), [1.0, 4.0]), np.array([-1 / 4, -1 / 32]))


def test_a_residual_may_be_a_work_array_that_the_next_call_overwrites():
    slope = np.empty(2)

    def forward(x):
        slope[:] = 2 * np.asarray(x)
        return x * x, slope

    square = fg.custom_vjp(lambda x: x * x)
    square.defvjp(forward, lambda saved, cotangent: (saved * cotangent,))
    x = np.array([2.0, 3.0])
    assert_matches(fg.grad(lambda x: square(square(x)).sum())(x), 4 * x**3)
