"""Moving trees of arrays between NumPy and the device, which is the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from funcgrad.core import tree
from funcgrad.core.array import Array
from funcgrad.core.tree import PyTree
from funcgrad.numpy._arguments import check_device
from funcgrad.transforms.flattening import flatten_arrays


def default_backend() -> str:
    """The name of the back end that `jit` compiles for."""
    return "cpu"


def devices(backend: str | None = None) -> list[str]:
    """The devices that arrays can be put on."""
    check_device(backend)
    return ["cpu"]


def device_put(x: PyTree, device: Any = None) -> Any:
    """The tree with Arrays for leaves."""
    check_device(device)
    leaves, layout = flatten_arrays(x, "x")
    return layout.rebuild(leaves)


def device_get(x: PyTree) -> Any:
    """The tree with each Array copied to an ndarray."""
    return tree.tree_map(lambda a: np.array(a, a.dtype) if isinstance(a, Array) else a, x)
