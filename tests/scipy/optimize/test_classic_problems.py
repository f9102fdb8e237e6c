import numpy as np
import pytest

import funcgrad.numpy as fnp
from funcgrad.scipy import optimize
from tests.scipy.optimize.classic import PROBLEMS

pytestmark = pytest.mark.slow
# With the default tolerances SciPy's L-BFGS-B stops early on some, and so does ours.
MINIMISERS = {"BFGS": {}, "L-BFGS-B": {"ftol": 1e-15}, "trust-ncg": {}}


def assert_is_a_minimum(value, problem, atol):
    assert np.isclose(value, problem.minima, rtol=1e-5, atol=atol).any()


@pytest.mark.parametrize("name", PROBLEMS)
def test_least_squares(name):
    found = optimize.least_squares(*PROBLEMS[name][:2])
    assert found.success
    assert_is_a_minimum(2 * found.cost, PROBLEMS[name], 1e-20)


@pytest.mark.parametrize("method", MINIMISERS)
@pytest.mark.parametrize("name", list(PROBLEMS)[:12])
def test_minimize(name, method):
    problem = PROBLEMS[name]
    options = MINIMISERS[method]
    found = optimize.minimize(
        lambda x: fnp.sum(problem.residuals(x) ** 2), problem.start, method=method, options=options
    )
    assert found.success
    # A gradient of 1e-5 leaves this much in the flat valley of Powell's badly scaled problem.
    assert_is_a_minimum(found.fun, problem, 1e-5 if name == "powell_badly_scaled" else 1e-7)


@pytest.mark.parametrize("method", ["hybr", "newton"])
@pytest.mark.parametrize("name", ["powell_badly_scaled", "helical_valley", "powell_singular"])
def test_root(name, method):
    found = optimize.root(*PROBLEMS[name][:2], method=method)
    assert found.success
    assert abs(found.fun).max() < 1e-14
