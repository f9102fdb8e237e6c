"""custom_linear_solve is differentiated as an exact solution, whatever the solver does."""

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import errors, lax
from tests.support import assert_matches, sample

A, B = sample((3, 3)) + 4 * np.eye(3), sample(3, seed=1)


def opaque(matvec, b):
    """A solver with no derivative of its own."""
    flat, unravel = fg.flatten_util.ravel_pytree(b)
    columns = fg.vmap(lambda v: fg.flatten_util.ravel_pytree(matvec(unravel(v)))[0])
    return unravel(lax.stop_gradient(fnp.linalg.solve(columns(fnp.eye(flat.size)).T, flat)))


def solution(a, b):
    return lax.custom_linear_solve(lambda x: a @ x, b, opaque, opaque)


def test_value_and_derivatives(run):
    inverse = np.linalg.inv(A)
    assert_matches(run(solution, A, B), inverse @ B)
    for jacobian in (fg.jacfwd, fg.jacrev):
        got = run(jacobian(solution, (0, 1)), A, B)
        assert_matches(got, (-inverse[:, :, None] * (inverse @ B), inverse))


def test_second_order_under_vmap():
    fg.test_util.check_grads(fg.vmap(solution, (0, None)), (np.stack([A, A.T]), B), 2)


def test_taylor_mode_is_implicit_too():
    _, terms = fg.jet(lambda scale: solution(scale * A, B), (1.0,), ((1.0, 0.0, 0.0),))
    assert_matches(terms, [factor * np.linalg.solve(A, B) for factor in (-1, 2, -6)])


def test_it_can_be_transposed():
    (got,) = fg.linear_transpose(lambda b: solution(A, b), B)(B)
    assert_matches(got, np.linalg.solve(A.T, B))


def test_symmetric_systems_pytrees_and_aux(run):
    def total(p):
        def matvec(x):
            return {"u": p * x["u"] + x["v"], "v": x["u"] + p * x["v"]}

        def solve(matvec, b):
            return opaque(matvec, b), {"steps": 7, "scale": p}

        b = {"u": 1.0, "v": 1.0}
        x, aux = lax.custom_linear_solve(matvec, b, solve, symmetric=True, has_aux=True)
        return x["u"] + x["v"], aux

    assert_matches(run(fg.grad(total, has_aux=True), 3.0), (-2 / 16, {"steps": 7, "scale": 3.0}))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((lambda x: A @ x, opaque), errors.DifferentiationError, "transpose_solve="),
        ((lambda x: x[1:], opaque), errors.ShapeError, r"matvec returned float64\[2\]"),
        ((lambda x: x, lambda _, b: [b]), errors.ShapeError, "solve returned"),
        ((lambda x: x, opaque, None, True, True), errors.ArgumentError, "pair"),
        ((A, opaque), errors.ArgumentError, "needs a function"),
    ],
)
def test_bad_input(arguments, error, message):
    matvec, *rest = arguments
    with pytest.raises(error, match=message):
        fg.grad(lambda b: lax.custom_linear_solve(matvec, b, *rest).sum())(B)
