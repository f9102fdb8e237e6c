import numpy as np
import pytest

import funcgrad as fg
from tests.support import assert_matches, sample

SIZES = [(11, 13, 9), (500, 32, 32), (67, 300, 131), (7, 2048, 33), (30, 3001, 5), (140, 1100, 130)]


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_every_layout_of_the_operands(rows, depth, columns, dtype):
    def f(a, b, a_transposed, b_transposed):
        return a @ b, a_transposed.T @ b_transposed.T, a[1:, 2:] @ b[2:, ::-1]

    a, b = sample((rows, depth), dtype), sample((depth, columns), dtype, seed=1)
    args = a, b, a.T.copy(), b.T.copy()
    assert_matches(fg.jit(f)(*args), f(*args), atol=4 * depth * np.finfo(dtype).eps)


@pytest.mark.parametrize("depth", [20, 1500])
def test_batches_with_a_shared_operand(depth):
    a, b = sample((3, 1, 10, depth)), sample((2, depth, 12), seed=1)
    assert_matches(fg.jit(lambda a, b: a @ b)(a, b), a @ b, atol=1e-11)


def test_an_infinity_stays_in_its_own_row_and_column():
    a, b = np.ones((13, 21)), np.ones((21, 19))
    a[12, 20] = b[3, 18] = np.inf
    np.testing.assert_array_equal(fg.jit(lambda a, b: a @ b)(a, b), np.einsum("ik,kj", a, b))
