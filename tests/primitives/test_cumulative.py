import itertools

import numpy as np
import pytest

import funcgrad as fg
from funcgrad import primitives as ops
from tests.signals import assert_near, check_under_transforms
from tests.support import sample

OPERATIONS = ["add", "multiply", "maximum", "minimum"]
# Shape and axis: in registers, a short axis, a scalar carry, a short row, and a row in memory.
LAYOUTS = [((9,), 0), ((30, 3), 1), ((40,), 0), ((2, 5, 20, 3), 2), ((3, 7, 21), 1), ((0, 9), 1)]


def pair(axis, operation, reverse):
    def reference(x):
        flipped = (axis,) if reverse else ()
        return np.flip(
            getattr(np, operation).accumulate(np.flip(x, flipped), axis, x.dtype), flipped
        )

    return lambda x: ops.cumulative(ops.as_array(x), axis, operation, reverse), reference


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int8, bool])
def test_compiled_values(shape, axis, dtype):
    x = sample(shape, dtype)
    if dtype is np.float32 and x.size:
        x.flat[x.size // 2] = np.nan
    pairs = [
        pair(axis, *options) for options in zip(OPERATIONS, [False, True, True, False], strict=True)
    ]
    results = fg.jit(lambda x: [function(x) for function, _ in pairs])(x)
    for got, (_, reference) in zip(results, pairs, strict=True):
        assert_near(got, reference(x))


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(("reverse", "dtype"), [(False, float), (True, complex)])
def test_transforms(operation, reverse, dtype):
    check_under_transforms(*pair(1, operation, reverse), sample((3, 7), dtype))


@pytest.mark.parametrize("x", [[1.5, 0.0, -2.0, 4.0], [0.0, 3.0, 0.0, -5.0]])
def test_product_derivatives_at_zeros(x):
    hessian = np.zeros((4, 4, 4))
    for last, i, j in itertools.product(range(4), repeat=3):
        if i != j and max(i, j) <= last:
            hessian[last, i, j] = np.prod(np.delete(x[: last + 1], [i, j]))
    function = pair(0, "multiply", False)[0]
    for outer, inner in itertools.product([fg.jacfwd, fg.jacrev], repeat=2):
        assert_near(outer(inner(function))(np.array(x)), hessian)


@pytest.mark.parametrize(
    ("operation", "want"), [("add", [1, 1]), ("multiply", [3, 2]), ("maximum", [0, 1])]
)
def test_later_elements_do_not_reach_an_earlier_gradient(operation, want):
    function = pair(0, operation, False)[0]
    gradient = fg.grad(lambda x: function(x * x / x)[1])(np.array([2.0, 3.0, np.inf, np.nan]))
    assert_near(gradient, np.array([*want, 0.0, 0.0]))


@pytest.mark.parametrize("reverse", [False, True])
def test_recurrence(reverse):
    def reference(factors, terms):
        order = np.s_[:: -1 if reverse else 1]
        system = np.eye(20) - np.diag(factors[order][1:], -1)
        return np.linalg.solve(system, terms[order])[order]

    def function(factors, terms):
        return ops.recurrence(ops.as_array(factors), ops.as_array(terms), 0, reverse)

    check_under_transforms(function, reference, sample(20) / 2, sample(20, seed=1))
