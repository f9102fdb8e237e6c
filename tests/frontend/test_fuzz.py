"""A few of the fuzzer's programs, and a check that it can fail."""

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.frontend.memory import Memory
from tests.frontend import fuzz


@pytest.mark.parametrize("seed", range(1, 12))
def test_a_random_program_agrees_with_python(seed):
    assert fuzz.trial(seed) == "passed"


def test_the_fuzzer_catches_a_lost_write(monkeypatch):
    monkeypatch.setattr(Memory, "write", lambda self, value: None)
    assert any(fuzz.trial(seed) == "failed" for seed in range(1, 12))


def grows(a, b, m, p, s, n, state):
    return 1e90 * (1 + m[0] / 4), b, a, m[1, 1], 0, []


def test_the_gradient_of_a_huge_result_is_checked(monkeypatch):
    fuzz.compare_gradient(grows, fuzz.arguments(0))
    # Only the huge results depend on the first row.
    weights, grad = np.where(np.arange(fuzz.SIZE) == 0, 1.01, 1)[:, None], fg.grad
    monkeypatch.setattr(fg, "grad", lambda f: lambda m: weights * grad(f)(m))
    with pytest.raises(AssertionError):
        fuzz.compare_gradient(grows, fuzz.arguments(0))
