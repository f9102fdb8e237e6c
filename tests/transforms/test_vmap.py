import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from tests.support import assert_matches, sample

X, Y = sample((2, 3, 4)), sample((4, 3), seed=1)

CASES = {
    "axes": (
        fg.vmap(fnp.matmul, (1, -1), -1),
        np.einsum("aib,bi->ai", X, Y),
    ),
    "nested": (
        fg.vmap(fg.vmap(lambda a, b: a.T * b, (None, 0), 1), (0, None)),
        X.mT[:, :, None] * Y,
    ),
    "trees": (
        lambda x, y: fg.vmap(lambda d: (d["x"].sum(), d["y"]), [{"x": 2, "y": None}], (0, None))(
            {"x": x, "y": [y, y]}
        ),
        (X.sum((0, 1)), [Y, Y]),
    ),
    "keywords": (lambda x, y: fg.vmap(lambda a, b: a * b, None)(y.T, b=x), X * Y.T),
    "constant result": (fg.vmap(lambda x, y: 1.5, (0, None)), np.full(2, 1.5)),
    "axis_size": (fg.vmap(lambda x, y: y, None, 1, axis_size=2), np.stack([Y, Y], 1)),
    "no examples": (lambda x, y: fg.vmap(lambda row: (row @ y).max(0))(x[:0]), np.zeros((0, 3))),
    "closure": (lambda x, y: fg.vmap(lambda a: fg.vmap(lambda b: a @ b)(y.T))(x), (X @ Y).mT),
}


@pytest.mark.parametrize("name", CASES)
def test_mapped_axes(run, name):
    function, want = CASES[name]
    assert_matches(run(function, X, Y), want)


def test_an_argument_that_is_not_mapped_may_be_any_object():
    got = fg.vmap(lambda x, name: getattr(fnp, name)(x), (0, None))(Y, "sum")
    assert_matches(got, Y.sum(1))
