import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import extend, lax
from tests.support import assert_matches

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cupy")]
X = np.linspace(1, 2, 40)


@pytest.mark.filterwarnings("ignore:.*host")
def test_callbacks_run_in_order_and_stop_the_program():
    seen = []

    def step(i, x):
        fg.debug.callback(lambda i: seen.append(int(i)), i)
        fg.debug.check(x < 10, "too large at {}", i)
        return fg.pure_callback(lambda x: 2 * x, x, x)

    f = fg.jit(lambda x: lax.fori_loop(0, 3, step, x), backend="gpu")
    assert_matches(f(X), 8 * X)
    with pytest.raises(fg.errors.CheckError, match="too large at 1"):
        f(3 * X)
    assert seen == [0, 1, 2, 0, 1]


def test_a_users_primitive_is_compiled_to_cuda():
    rules = dict(result=lambda x: x, numpy=None, element=lambda index, x: x[index[0] + 1])
    f = fg.jit(extend.primitive("shift", **rules), backend="gpu")
    assert_matches(f(X), np.append(X[1:], 0))
    assert "__global__" in f.lower(X).as_text()
    assert "kernel i0 < 40" in f.lower(X).as_text("loops")


def test_a_function_placed_on_the_gpu_is_exported_without_its_place():
    assert_matches(fg.export.export(fg.jit(fnp.sin, backend="gpu"))(X)(X), np.sin(X))


def test_debug_nans():
    fg.config.update("debug_nans", True)
    try:
        with pytest.raises(FloatingPointError, match=r"log\(-1.0\)"):
            fg.jit(lambda x: fnp.log(-x) + 1, backend="gpu")(X)
    finally:
        fg.config.update("debug_nans", False)
