"""Checks of the arguments that many functions share: axes, shapes, `out` and `device`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from funcgrad.core.array import Array
from funcgrad.core.devices import CPU, as_device
from funcgrad.core.errors import (
    ArgumentError,
    AxisError,
    DTypeError,
    ImmutableArrayError,
    ShapeError,
)
from funcgrad.core.mesh import NamedSharding
from funcgrad.core.types import Axes, Shape


def static_integers(values: Any, name: str) -> tuple[int, ...]:
    """An integer or a sequence of them, as a tuple of Python's."""
    many = isinstance(values, tuple | list | range) or getattr(values, "ndim", 0) > 0
    items = values if many else (values,)
    for item in items:
        if not hasattr(item, "__index__"):
            raise ArgumentError(
                f"{name} takes integers, not {values!r}.",
                fix="Use // in place of /, or convert with int(...).",
            )
    return tuple(map(operator.index, items))


def normalize_axis(axis: Any, ndim: int) -> int:
    """One axis, counted from the front."""
    (number,) = static_integers([axis], "axis")
    if not -ndim <= number < ndim:
        raise AxisError(f"Axis {number} is out of range for an array with {ndim} axes.")
    return number % ndim


def normalize_axes(axis: Any, ndim: int) -> Axes:
    """Distinct axes, counted from the front, in the order given. None means all."""
    if axis is None:
        return tuple(range(ndim))
    axes = tuple(normalize_axis(each, ndim) for each in static_integers(axis, "axis"))
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"axis={axis!r} repeats an axis.")
    return axes


def static_shape(shape: Any) -> Shape:
    sizes = static_integers(shape, "A shape")
    if any(size < 0 for size in sizes):
        raise ShapeError(f"The shape {sizes} has a negative size.")
    return sizes


def reject_out(out: Any) -> None:
    if out is not None:
        raise ImmutableArrayError(
            "The result cannot be written into an existing array, by out= or by `ndarray += x`.",
            fix="Use the returned value: write a = a + x.",
        )


def check_device(device: Any) -> None:
    if isinstance(device, NamedSharding) or (device is not None and as_device(device) != CPU):
        raise ArgumentError(
            f"This function cannot make its result on {device}.",
            fix="Pass its result to fg.device_put(x, device).",
        )


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if isinstance(value, np.ndarray) or value not in choices:
        raise ArgumentError(f"{name}={value!r} is not supported.", fix=f"Use one of {choices}.")


def transposed_margins(padding: str, reach: int, stride: int) -> tuple[int, int]:
    """The margins that undo the change of size of a convolution with this padding."""
    check_choice("padding", padding.upper(), ("VALID", "SAME"))
    if padding.upper() == "VALID":
        return reach - 1, max(reach, stride) - 1
    before = reach - 1 - max(reach - stride, 0) // 2
    return before, reach + stride - 2 - before


def check_real(function: str, parameter: str, x: Array) -> None:
    if x.dtype.kind == "c":
        raise DTypeError(
            f"{function} needs real values for {parameter}, but got {x.dtype} ones.",
            fix="Pass the real part, x.real, if the imaginary part is zero.",
        )
