"""How an array continues beyond its edges, by the names of `scipy.ndimage`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from funcgrad import numpy as fnp
from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.errors import ArgumentError

# How many positions are added before and after an axis.
Margins = Sequence[tuple[int, int]]

_PAD_MODES: dict[str, Any] = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "grid-wrap": "wrap",
}


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ArgumentError(
            f"{name}={value!r} is not supported.",
            fix=f"Use one of {', '.join(map(repr, choices))}.",
        )


def extended(x: Array, margins: Margins, mode: str, fill: Any = 0) -> Array:
    """`x` with margins that hold `fill` for "grid-constant", and otherwise its own elements."""
    if mode == "grid-constant":
        pairs = list(zip(x.shape, margins, strict=True))
        shape = tuple(extent + sum(margin) for extent, margin in pairs)
        window = tuple(range(before, before + extent) for extent, (before, _) in pairs)
        background = ops.broadcast_to(ops.as_dtype(ops.as_array(fill), x.dtype), shape)
        return ops.update_window(background, x, window)
    for axis, (before, after) in enumerate(margins):
        if before or after:
            sources = np.pad(np.arange(x.shape[axis]), (before, after), _PAD_MODES[mode])
            ends = sources[:before], sources[len(sources) - after :]
            left, right = (fnp.take(x, positions, axis) for positions in ends)
            x = ops.concatenate([left, x, right], axis)
    return x
