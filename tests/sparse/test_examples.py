"""The Bratu example and the manual's code run."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse.linalg

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def peak_by_scipy(points, strength):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(points, points))
    factors, u = scipy.sparse.linalg.splu(scipy.sparse.kronsum(line, line, "csc")), 0
    for _ in range(200):
        u = factors.solve(np.full(points**2, strength / (points + 1) ** 2) * np.exp(u))
    return u.max()


def test_the_bratu_example_agrees_with_scipy_and_with_differences():
    height, slope, difference = runpy.run_path(ROOT / "examples/bratu.py")["main"](31)
    assert float(height) == pytest.approx(peak_by_scipy(31, 6.0), rel=1e-10)
    assert float(slope) == pytest.approx(float(difference), rel=1e-6)
