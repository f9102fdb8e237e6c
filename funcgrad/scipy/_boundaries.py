"""How an array continues beyond its edges, by the names of `scipy.ndimage`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from funcgrad import numpy as fnp
from funcgrad import primitives as ops
from funcgrad.core.array import Array

_PAD_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "grid-wrap": "wrap"}


def extended(x: Array, margins: Sequence[tuple[int, int]], mode: str, fill: Any = 0) -> Array:
    """`x` with a margin before and after each axis. `fill` is for the mode "grid-constant"."""
    if mode != "grid-constant":
        return fnp.pad(x, margins, _PAD_MODES[mode])
    pairs = list(zip(x.shape, margins, strict=True))
    shape = tuple(extent + sum(margin) for extent, margin in pairs)
    window = tuple(range(before, before + extent) for extent, (before, _) in pairs)
    background = ops.broadcast_to(ops.as_dtype(ops.as_array(fill), x.dtype), shape)
    return ops.update_window(background, x, window)
