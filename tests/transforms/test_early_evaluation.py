import numpy as np

import funcgrad as fg
import funcgrad.numpy as fnp
from tests.support import assert_matches


def test_values_that_are_known_while_tracing_can_decide_shapes():
    def f(x):
        with fg.ensure_compile_time_eval():
            odd = fnp.arange(len(x)) % 2 == 1
            squares = x * x
        return squares[odd].sum()

    assert_matches(fg.jit(fg.grad(f))(np.arange(4.0)), np.array([0.0, 2, 0, 6]))
