import numpy as np
import pytest

import funcgrad as fg
from tests.backends.gpu.workloads import WORKLOADS, cut_down

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("cupy"),
    pytest.mark.filterwarnings("error"),
]


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_matches_the_cpu(name):
    function, arguments = cut_down(name)
    results = (fg.jit(function, backend=backend)(*arguments) for backend in ("gpu", "cpu"))
    for got, want in zip(*map(fg.tree.leaves, map(fg.device_get, results)), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        rounding = 1e-5 if want.dtype == np.float32 else 1e-10
        assert np.linalg.norm(got - want) <= rounding * np.linalg.norm(want)
