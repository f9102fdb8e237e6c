"""Asking for a GPU that is not there says what is missing."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.backends.gpu import driver
from funcgrad.errors import DeviceError


@pytest.mark.parametrize(
    "ask",
    [
        lambda: fg.devices("gpu"),
        lambda: fg.device_put(1.0, "gpu"),
        lambda: fg.jit(abs, backend="gpu")(1.0),
        lambda: fg.jit(fg.grad(fg.jit(abs, backend="gpu")))(1.0),
        lambda: fg.lax.map(fg.jit(abs, backend="gpu"), np.ones(3)),
    ],
)
def test_without_cupy(ask, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    driver.load_cupy.cache_clear()
    with pytest.raises(DeviceError, match=r"needs CuPy[\s\S]*funcgrad\[cuda12\]"):
        ask()


@pytest.mark.slow
def test_with_the_real_cupy_but_no_gpu():
    command = [sys.executable, "-c", "import funcgrad as fg; fg.jit(abs, backend='gpu')(1.0)"]
    hidden, root = os.environ | {"CUDA_VISIBLE_DEVICES": ""}, Path(fg.__file__).parents[1]
    done = subprocess.run(
        command, env=hidden, cwd=root, capture_output=True, text=True, timeout=120
    )
    assert "DeviceError: CuPy is installed, but finds no NVIDIA driver or no GPU" in done.stderr
