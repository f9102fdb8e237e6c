"""What the host asks of CuPy, counted on the emulator."""

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
from funcgrad.backends.gpu import unit
from funcgrad.errors import DeviceError
from tests.backends.gpu.emulator.library import COUNTS
from tests.backends.gpu.running import on_gpu
from tests.support import assert_matches, sample

pytestmark = pytest.mark.usefixtures("cupy")


def counted(function, *arguments):
    arguments = fg.device_put(arguments, "gpu")
    COUNTS.clear()
    fg.jit(function)(*arguments)
    return COUNTS.copy()


def test_a_fused_expression_is_one_launch_that_is_not_waited_for():
    counts = counted(lambda x: fnp.exp(x[1:] - x[:-1]) * 2, sample(999))
    assert (counts["launch"], counts["ndarray.get"], counts["upload"]) == (1, 0, 0)


def test_an_ensemble_of_implicit_steps_is_one_launch():
    def decay(matrix, y):
        return lax.while_loop(lambda y: y @ y > 1, lambda y: fnp.linalg.solve(matrix + y, y), y)

    counts = counted(fg.vmap(decay), 99 * np.eye(10) + sample((80, 10, 10)), sample((80, 10)))
    assert counts["launch"] <= 3 and not counts["ndarray.get"]


def test_a_long_loop_replays_one_graph_without_waiting():
    def diffuse(u):
        return lax.fori_loop(0, 1201, lambda _, u: (fnp.roll(u, 1) + u) / 2, u)

    counts = counted(diffuse, sample(100))
    assert (counts["cuda.Stream.begin_capture"], counts["cuda.Graph.launch"]) == (1, 100)
    assert counts["launch"] < 5 and counts["empty"] < 5 and not counts["ndarray.get"]


def test_a_gradient_outside_jit_keeps_its_residuals_on_the_device():
    x = fg.device_put(sample(99), "gpu")
    fg.grad(lambda x: fg.jit(lambda y: fnp.sin(y) @ y)(x * x))(x)
    assert not COUNTS["ndarray.get"]


def test_the_emulator_notices_a_missing_barrier(monkeypatch):
    careless = unit.header("prelude.cuh").replace("__syncthreads();", "", 1)
    monkeypatch.setattr(unit, "header", lambda name: careless)
    assert any(total != 2000 for total in map(float, on_gpu(fnp.sum, np.ones(2000))))


def test_a_second_gpu():
    first, second = (fg.device_put(np.ones(3), device) for device in fg.devices("gpu"))
    result = fg.jit(fnp.negative, backend="gpu")(second)
    assert result.device == second.device != first.device
    assert_matches(result + first.to_device(second.device), np.zeros(3))
    with pytest.raises(DeviceError, match="gpu:0 and gpu:1"):
        first + second
