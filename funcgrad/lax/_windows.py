"""Convolutions and reductions over sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from funcgrad import numpy as fnp
from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.errors import ArgumentError, ShapeError
from funcgrad.core.types import Axes, Shape
from funcgrad.lax._shapes import pad
from funcgrad.numpy._arguments import check_choice, static_shape
from funcgrad.numpy._promotion import promote

__all__ = ["conv", "conv_dimension_numbers", "conv_general_dilated", "reduce_window"]


class ConvDimensionNumbers(NamedTuple):
    """The positions of each array's batch (or output feature), feature and spatial axes."""

    lhs_spec: Axes
    rhs_spec: Axes
    out_spec: Axes


def _per_axis(values: Any, count: int, name: str) -> Shape:
    sizes = (1,) * count if values is None else static_shape(values)
    if len(sizes) != count or 0 in sizes:
        raise ShapeError(f"{name}={values} needs {count} positive integers.")
    return sizes


def _margins(padding: Any, shape: Shape, reaches: Shape, strides: Shape) -> Sequence[Any]:
    if not isinstance(padding, str):
        if len(padding) != len(shape):
            raise ShapeError(f"padding={padding} needs {len(shape)} (before, after) pairs.")
        return padding
    kind = padding.upper()
    check_choice("padding", kind, ("VALID", "SAME", "SAME_LOWER"))
    totals = [
        0 if kind == "VALID" else max((extent - 1) // stride * stride + reach - extent, 0)
        for extent, reach, stride in zip(shape, reaches, strides, strict=True)
    ]
    return [(n // 2, n - n // 2)[:: -1 if kind == "SAME_LOWER" else 1] for n in totals]


def _patches(
    x: Array, filler: Any, sizes: Shape, strides: Any, padding: Any, spacing: Any, gaps: Any
) -> Array:
    """Every window over the leading axes, with the axes (position, offset, the other axes).

    `spacing` spreads out the elements of `x`, and `gaps` those of the window.
    """
    count = len(sizes)
    strides = _per_axis(strides, count, "window_strides")
    spacing, gaps = (_per_axis(each, count, "dilation") for each in (spacing, gaps))
    reaches = tuple((size - 1) * gap + 1 for size, gap in zip(sizes, gaps, strict=True))
    margins = _margins(padding, x.shape[:count], reaches, strides)
    amounts = [(*ends, step - 1) for ends, step in zip(margins, spacing, strict=True)]
    x = pad(x, filler, amounts + [(0, 0, 0)] * (x.ndim - count))
    triples = zip(x.shape, reaches, strides, strict=False)
    shape = (
        tuple(len(range(0, extent - reach + 1, step)) for extent, reach, step in triples) + sizes
    )
    indices = [
        ops.iota(shape, axis) * strides[axis] + ops.iota(shape, count + axis) * gaps[axis]
        for axis in range(count)
    ]
    return ops.gather(x, indices, tuple(range(count))) if count else x


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Any,
    window_dimensions: Any,
    window_strides: Any = None,
    padding: Any = "VALID",
    base_dilation: Any = None,
    window_dilation: Any = None,
) -> Array:
    """Reduce each window by a ufunc such as `lax.add` or `lax.max`, padding with `init_value`."""
    if not isinstance(computation, fnp.ufunc):
        raise ArgumentError(
            "reduce_window takes a ufunc.", fix="Pass lax.add, lax.max or the like."
        )
    x = fnp.asarray(operand)
    sizes = _per_axis(window_dimensions, x.ndim, "window_dimensions")
    windows = _patches(
        x, init_value, sizes, window_strides, padding, base_dilation, window_dilation
    )
    return computation.reduce(windows, range(x.ndim, 2 * x.ndim), x.dtype, initial=init_value)


def conv_dimension_numbers(lhs_shape: Any, rhs_shape: Any, dimension_numbers: Any) -> Any:
    """The positions of the axes, from layouts such as ("NHWC", "HWIO", "NHWC")."""
    ndim = len(lhs_shape)
    specs: Any = [range(ndim)] * 3 if dimension_numbers is None else dimension_numbers
    if isinstance(specs[0], str):
        spatial = [letter for letter in specs[1] if letter not in "OI"]
        pairs = zip(specs, ("NC", "OI", "NC"), strict=True)
        specs = [[text.find(letter) for letter in (*first, *spatial)] for text, first in pairs]
    if len(rhs_shape) != ndim or any(sorted(spec) != list(range(ndim)) for spec in specs):
        raise ShapeError(
            f"The layouts {dimension_numbers} do not suit the shapes {lhs_shape} and {rhs_shape}."
        )
    return ConvDimensionNumbers(*map(tuple, specs))


def conv_general_dilated(
    lhs: Any,
    rhs: Any,
    window_strides: Any,
    padding: Any,
    lhs_dilation: Any = None,
    rhs_dilation: Any = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Correlate a batch of signals with a bank of kernels, by default as NC... with OI...."""
    x, kernel = promote(*(fnp.asarray(each, preferred_element_type) for each in (lhs, rhs)))
    layout = conv_dimension_numbers(x.shape, kernel.shape, dimension_numbers)
    x = ops.transpose(x, layout.lhs_spec[2:] + layout.lhs_spec[:2])
    kernel = ops.transpose(kernel, layout.rhs_spec)
    outputs, inputs, sizes, groups = *kernel.shape[:2], kernel.shape[2:], feature_group_count
    if x.shape[-1] != inputs * groups or outputs % groups:
        raise ShapeError(
            f"A kernel from {inputs} to {outputs} features, in {groups} groups, "
            f"does not suit a signal with {x.shape[-1]} features."
        )
    if isinstance(padding, str) and lhs_dilation is not None and max(lhs_dilation) > 1:
        raise ArgumentError("With lhs_dilation, give the padding as (before, after) pairs.")
    x = ops.reshape(x, (*x.shape[:-1], groups, inputs))
    kernel = ops.reshape(kernel, (groups, outputs // groups, inputs, *sizes))
    windows = _patches(x, 0, sizes, window_strides, padding, lhs_dilation, rhs_dilation)
    count = len(sizes)
    summed = (windows.ndim - 1, *range(count, 2 * count)), tuple(range(2, kernel.ndim))
    # The product's axes are (group, position, batch, feature within the group).
    product = ops.dot(windows, kernel, summed, ((windows.ndim - 2,), (0,)))
    product = ops.transpose(product, (count + 1, 0, count + 2, *range(1, count + 1)))
    result = ops.reshape(product, (len(product), outputs, *product.shape[3:]))
    return ops.transpose(result, ops.inverse_permutation(layout.out_spec))


def conv(lhs: Any, rhs: Any, window_strides: Any, padding: str, **options: Any) -> Array:
    """`conv_general_dilated` with its default layout and no dilation."""
    return conv_general_dilated(lhs, rhs, window_strides, padding, **options)
