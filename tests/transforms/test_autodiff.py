"""The differentiating transforms, against derivatives worked out by hand."""

import math

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
from funcgrad.test_util import check_grads
from tests.support import assert_matches, sample

A, X = sample((2, 3)), sample(3, seed=1)


def test_derivatives_to_the_sixth_order(run):
    def f(x):
        return x * fnp.exp(2 * x)

    for order in range(1, 7):
        f = (fg.grad if order % 3 else fg.jacfwd)(f)
    assert_matches(run(f, 0.5), (2**6 * 0.5 + 6 * 2**5) * math.e)


def test_nested_derivatives_do_not_confuse_their_perturbations(run):
    def f(x):
        return x * fg.grad(lambda y: x * y + x)(x) + fg.jvp(lambda y: x, (x,), (1.0,))[1]

    assert_matches(run(fg.grad(f), 3.0), 6.0)


def test_argnums_trees_keywords_and_aux(run):
    def f(params, x, *, scale):
        return scale * fnp.sum(params["w"] * x) + params["b"][0], {"x": 2 * x, "label": "kept"}

    def both(w, x):
        (value, aux), slopes = fg.value_and_grad(f, (0, -1), True)({"w": w, "b": [1.0]}, x, scale=3)
        assert aux["label"] == "kept"
        return value, aux["x"], slopes

    want = 3 * A[0] @ X + 1, 2 * X, ({"w": 3 * X, "b": [1.0]}, 3 * A[0])
    assert_matches(run(both, A[0], X), want)


def test_aux_is_differentiable_from_outside():
    assert_matches(fg.grad(lambda x: fg.grad(lambda y: (y, y**3), has_aux=True)(x)[1])(2.0), 12.0)
    assert_matches(fg.hessian(lambda x: (x**3, x + 1), has_aux=True)(2.0), (12.0, 3.0))


def test_a_gradient_has_the_dtype_of_its_argument(run):
    def f(x, z, unused):
        return fnp.sum(x * X) * z.real

    got = run(fg.grad(f, (0, 1, 2)), np.float32(X), np.complex64(2), np.ones(2, "float32"))
    assert_matches(got, [np.float32(2 * X), np.complex64(X @ X), np.zeros(2, "float32")])


def test_integers_are_held_fixed():
    assert_matches(fg.grad(lambda x, n: x * n, (0, 1), allow_int=True)(2.0, 3), (3.0, 0))
    assert_matches(fg.jvp(lambda x, n: (x * n, n + 1), (2.0, 3), (1.0, 0)), (6.0, 4, 3.0, 0))


def test_python_may_branch_on_values_outside_jit():
    def f(x):
        while x < 10:
            x = x * x if x > 2 else 3 * x
        return x[None][int(x) // 100]

    assert_matches(fg.grad(f)(1.0), 4 * 3**4 * 1.0)


def test_linearize_vjp_and_linear_transpose(run):
    def all_three(x, v, w):
        f = lambda x: A @ fnp.sin(x)  # noqa: E731
        value, linear = fg.linearize(f, x)
        transpose = fg.linear_transpose(linear, fg.ShapeDtypeStruct((3,), float))
        return (
            value,
            linear(v),
            fg.vjp(f, x)[1](w),
            transpose(w),
            fg.linear_transpose(transpose, w)((v,)),
        )

    jacobian, v, w = A * np.cos(X), X[::-1], A[:, 0]
    want = A @ np.sin(X), jacobian @ v, w @ jacobian, w @ jacobian, jacobian @ v
    assert_matches(run(all_three, X, v, w), want)


def test_a_pullback_passes_through_jit():
    _, pull_back = fg.jit(lambda x: fg.vjp(fnp.sin, x))(X)
    assert_matches(fg.jit(lambda f, w: f(w))(pull_back, X), X * np.cos(X))


@pytest.mark.parametrize("jacobian", [fg.jacfwd, fg.jacrev, fg.jacobian])
def test_jacobians_of_trees(run, jacobian):
    def f(x, s):
        return {"y": s * (A @ x), "empty": x[:0]}

    got = run(jacobian(f, (0, 1)), X, 2.0)
    assert_matches(got, {"y": (2 * A, A @ X), "empty": (np.zeros((0, 3)), np.zeros(0))})


def test_complex_conventions(run):
    def derivatives(z):
        square = lambda z: z * z  # noqa: E731
        holomorphic = [t(square, holomorphic=True)(z) for t in (fg.grad, fg.jacfwd, fg.hessian)]
        return holomorphic, fg.grad(lambda z: abs(z) ** 2)(z), fg.jacfwd(lambda t: t * z)(1.0)

    z = 3 + 4j
    assert_matches(run(derivatives, z), ([2 * z, 2 * z, 2 + 0j], 2 * z.conjugate(), z))


def test_stop_gradient(run):
    def f(x):
        held = lax.stop_gradient({"square": x * x, "count": 2})
        return x * held["square"] * held["count"]

    assert_matches(run(lambda x: (fg.grad(f)(x), fg.hessian(f)(x)), 3.0), (18.0, 0.0))


def test_ties_share_the_derivative(run):
    def f(x):
        return x.max() + 10 * fnp.minimum(x[0], x[1])

    assert_matches(run(fg.grad(f), [2.0, 2.0, 1.0]), np.array([5.5, 5.5, 0]))


def test_checkpoint_recomputes_instead_of_storing():
    def f(x, times):
        for _ in range(times):
            x = fnp.sin(x)
        return x

    _, pull_back = fg.jit(lambda x: fg.vjp(lambda y: fg.remat(f, static_argnums=1)(y, 3), x))(X)
    assert len(fg.tree.leaves(pull_back)) == 1
    assert_matches(pull_back(np.ones(3)), np.cos(X) * np.cos(np.sin(X)) * np.cos(np.sin(np.sin(X))))


@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_check_grads_finds_a_wrong_second_derivative(mode):
    @fg.custom_jvp
    def square(x):
        return x * x

    square.defjvp(lambda x, t: (square(*x), 2 * lax.stop_gradient(*x) * t[0]))
    check_grads(square, (X,), order=1, modes=[mode])
    with pytest.raises(AssertionError, match=rf"{mode}\({mode}\(f\)\) disagrees"):
        check_grads(square, (X,), order=2, modes=[mode])


def test_check_grads_in_single_precision():
    check_grads(fnp.tanh, (np.float32(X),), order=2)
