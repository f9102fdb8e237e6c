"""After two calls a compiled function is entered directly. Other arguments must not slip in."""

import collections
import itertools

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from tests.support import assert_matches

GRID = np.arange(6.0).reshape(2, 3)
ARGUMENTS = [
    *(2.5, 3, True, 1 + 2j, np.float64(2.5), np.float32(2.5), np.int8(3), np.complex128(1j)),
    *(np.True_, np.array(2.5), GRID, GRID.T, GRID.T.copy(), np.asfortranarray(GRID), GRID[::-1]),
    *(GRID.astype(">f8"), GRID.astype(int), GRID.ravel(), GRID[:0]),
]


def test_every_kind_of_argument_after_every_other():
    scale = np.ones((), np.float32)
    f = fg.jit(lambda x: x * scale)
    for warm, x in itertools.product(ARGUMENTS, repeat=2):
        f(warm), f(warm)
        assert_matches(f(x), np.asarray(x * scale))
        assert_matches(f(fnp.asarray(np.asarray(x))), np.asarray(x) * scale)


def test_structures_keywords_and_static_values_are_told_apart():
    f = fg.jit(lambda a, b=10.0, power=1: fg.tree.map(lambda x: x**power - b, a), static_argnums=2)
    for _ in range(3):
        assert f(1.0) == -9
        assert f(1.0, 2.0) == f(1.0, b=2.0) == f(b=2.0, a=1.0) == -1
        assert f((1.0, 2.0)) == (-9, -8)
        assert f([1.0, 2.0]) == [-9, -8]
        assert f({"u": 1.0}) == {"u": -9}
        assert f({"v": 1.0}) == {"v": -9}
        assert (f(3.0, 0.0, 2), f(3.0, 0.0, 3)) == (9, 27)


def test_transforms_and_settings_still_apply_to_a_warm_function():
    traces = []
    f = fg.jit(lambda x: traces.append(x) or x * x)
    assert [f(3.0) for _ in range(3)] == [9, 9, 9]
    assert fg.grad(f)(3.0) == 6
    count = len(traces)
    with fg.disable_jit():
        f(3.0)
    f.clear_cache()
    f(3.0)
    assert len(traces) == count + 2


def test_a_weak_result_stays_weak_and_a_huge_integer_raises():
    f = fg.jit(lambda n: n + 1)
    for _ in range(3):
        assert (f(1) * fnp.ones(2, "int8")).dtype == "int8"
    with pytest.raises(OverflowError):
        f(2**70)


def test_results_are_new_arrays():
    f, x = fg.jit(lambda x: (x, x)), np.zeros(40)
    results = [f(x) for _ in range(4)]
    x += 1
    np.testing.assert_array_equal(results, 0)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_a_function_sees_the_order_of_each_calls_dict(kind):
    f = fg.jit(lambda values: fnp.stack(list(values.values())))
    for _ in range(3):
        assert f(kind(a=1.0, b=2.0)).tolist() == [1, 2]
        assert f(kind(b=2.0, a=1.0)).tolist() == [2, 1]
