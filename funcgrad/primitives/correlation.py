"""The sum of products of a kernel with each window of a larger array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.cotangent import Accumulator, Cotangent, Mask
from funcgrad.core.trace import BatchAxis, Primitive, not_linear_error
from funcgrad.core.types import BOOL, ArrayType, NDArray, Shape
from funcgrad.loopir import scalars
from funcgrad.loopir.builder import Builder
from funcgrad.loopir.expression import apply
from funcgrad.loopir.scalars import Element
from funcgrad.loopir.values import Computed, Index, Value, constant_index

__all__ = ["correlate"]

# Up to this many products are written out, and so fuse with what uses the result.
_LARGEST_UNROLLED_KERNEL = 49


def _result_shape(x: Shape, kernel: Shape, batch: int) -> Shape:
    windows = (size - taps + 1 for size, taps in zip(x[batch:], kernel[batch:], strict=True))
    return (*x[:batch], *windows)


class _Correlate(Primitive):
    """The first `batch` axes are shared by both operands and the result."""

    cost = 1

    def infer(self, x: ArrayType, kernel: ArrayType, *, batch: int) -> ArrayType:
        assert (x.dtype, x.shape[:batch]) == (kernel.dtype, kernel.shape[:batch]), (x, kernel)
        return x.with_shape(_result_shape(x.shape, kernel.shape, batch))

    def evaluate(self, x: NDArray, kernel: NDArray, *, batch: int) -> NDArray:
        if x.ndim == 1 and not batch:
            return np.convolve(x, kernel[::-1], "valid")
        shape = _result_shape(x.shape, kernel.shape, batch)
        result, axes = np.zeros(shape, x.dtype), tuple(range(batch, x.ndim))

        def window(start: Shape, extents: Shape) -> NDArray:
            stop = np.add(start, extents[batch:])
            return x[(slice(None),) * batch + tuple(map(slice, start, stop))]

        # Python loops over whichever has fewer elements, the kernel or the result.
        if kernel.size <= result.size:
            for tap in np.ndindex(kernel.shape[batch:]):
                result += window(tap, shape) * np.expand_dims(kernel[..., *tap], axes)
        else:
            for start in np.ndindex(shape[batch:]):
                result[..., *start] = (window(start, kernel.shape) * kernel).sum(axes, x.dtype)
        return result

    def jvp(self, primals: Any, tangents: Any, *, batch: int) -> tuple[Array, Array]:
        (x, kernel), (dx, dkernel) = primals, tangents
        pairs = [(a, b) for a, b in ((dx, kernel), (x, dkernel)) if a is not None and b is not None]
        first, *second = (correlate(*pair, batch) for pair in pairs)
        return correlate(x, kernel, batch), ops.add(first, *second) if second else first

    def transpose(self, cotangent: Cotangent, x: Any, kernel: Any, *, batch: int) -> None:
        if isinstance(x, Accumulator) and isinstance(kernel, Accumulator):
            raise not_linear_error(self)
        value, mask = cotangent

        def reached(used: Array) -> Array:
            return _spread(used, ops.full(kernel.type.with_dtype(BOOL), True), batch)

        covered = None if mask is None else Mask(reached, mask, strict=mask.strict)
        if isinstance(x, Accumulator):
            x.add(Cotangent(_spread(value, kernel, batch), covered))
            return
        if covered is not None and covered.strict:
            # Elements that feed only discarded results may hold NaN, as missing data does.
            x = ops.select(covered.array(), x, 0)
        kernel.add(Cotangent(correlate(x, value, batch)))

    def batch(self, axis: BatchAxis, operands: Any, batched: Any, *, batch: int) -> Array:
        return self.bind(*ops.all_batched(axis, operands, batched), batch=batch + 1)

    def lower(
        self, builder: Builder, type: ArrayType, x: Value, kernel: Value, *, batch: int
    ) -> Value:
        x, kernel = (builder.reusable(each) for each in (x, kernel))
        taps = kernel.shape[batch:]

        def factors(index: Index, tap: Index) -> tuple[Element, Element]:
            moved = (start + offset for start, offset in zip(index[batch:], tap, strict=True))
            return x.read((*index[:batch], *moved)), kernel.read(index[:batch] + tap)

        def unrolled(index: Index) -> Element:
            first, *rest = (factors(index, constant_index(tap)) for tap in np.ndindex(taps))
            total = scalars.combine("multiply", *first)
            for pair in rest:
                total = _add_product(total, *pair)
            return total

        def product(index: Index) -> Element:
            return scalars.combine("multiply", *factors(index[: type.ndim], index[type.ndim :]))

        if math.prod(taps) <= _LARGEST_UNROLLED_KERNEL:
            result = Computed(type, unrolled, [x, kernel])
            result.cost = math.prod(taps) * (result.cost + 1)
            return result
        products = Computed(type.with_shape(type.shape + taps), product, [x, kernel], cost=1)
        axes = tuple(range(type.ndim, products.type.ndim))
        return ops.reduce_sum.lower(builder, type, products, axes=axes)


def _add_product(total: Element, x: Element, y: Element) -> Element:
    if not isinstance(total, scalars.Complex) and total.dtype.kind == "f":
        return apply("multiply_add", x, y, total)
    return scalars.combine("add", total, scalars.combine("multiply", x, y))


def _spread(values: Array, kernel: Array, batch: int) -> Array:
    """The transpose of a correlation: the sum of a copy of the kernel at each of `values`."""
    # Padding the larger of the two keeps the work at their product.
    large, small = (values, kernel) if values.size >= kernel.size else (kernel, values)
    margins = [0] * batch + [taps - 1 for taps in small.shape[batch:]]
    pairs = list(zip(large.shape, margins, strict=True))
    shape = tuple(extent + 2 * margin for extent, margin in pairs)
    padded = ops.embed(large, shape, tuple(range(margin, margin + size) for size, margin in pairs))
    backwards = (span[::-1] for span in ops.whole_window(small.shape[batch:]))
    flipped = ops.read_window(small, (*ops.whole_window(small.shape[:batch]), *backwards))
    return correlate(padded, flipped, batch)


_correlate = _Correlate("correlate")


def correlate(x: Array, kernel: Array, batch: int = 0) -> Array:
    """result[i] = sum over k of x[i + k] * kernel[k], for each i at which the kernel fits.

    Both have one dtype and one number of axes, of which the first `batch` do not slide. The
    kernel is not empty along the others.
    """
    if not x.size:
        return ops.zeros(_correlate.infer(x.type, kernel.type, batch=batch))
    return _correlate.bind(x, kernel, batch=batch)
