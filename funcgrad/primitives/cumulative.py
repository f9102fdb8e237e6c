"""Running sums, products and extremes along an axis, and the linear recurrence behind them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.cotangent import Accumulator, Cotangent
from funcgrad.core.trace import BatchAxis, Primitive, not_linear_error
from funcgrad.core.types import ArrayType, NDArray
from funcgrad.loopir import scalars
from funcgrad.loopir.builder import Builder, Cell, set_cells
from funcgrad.loopir.expression import Expr, constant
from funcgrad.loopir.scalars import Element
from funcgrad.loopir.values import SHORT_AXIS, Computed, Index, Value, is_small

__all__ = ["cumulative", "recurrence"]

# (the previous result, an index) -> the result at that index
Step = Callable[[Element, Index], Element]


class _Running(Primitive):
    """Each result along `axis` comes from the one before it, or after it if `reverse`.

    The first result is the first element of the last operand.
    """

    def infer(self, *types: ArrayType, **params: Any) -> ArrayType:
        assert len(set(types)) == 1, types
        return types[0]

    def batch(self, batch_axis: BatchAxis, operands: Any, batched: Any, **params: Any) -> Array:
        operands = ops.all_batched(batch_axis, operands, batched)
        return self.bind(*operands, **{**params, "axis": params["axis"] + 1})

    def step(self, *args: Any, **params: Any) -> Element:
        """(previous result, *operand elements) -> the next result."""
        raise NotImplementedError

    def lower(self, builder: Builder, type: ArrayType, *operands: Value, **params: Any) -> Value:
        axis, reverse = params["axis"], params["reverse"]

        def step(previous: Element, index: Index) -> Element:
            return self.step(previous, *(operand.read(index) for operand in operands), **params)

        if type.shape[axis] > SHORT_AXIS and not is_small(type):
            return _looped(builder, operands[-1], step, axis, reverse)
        formula = functools.partial(_unrolled, operands[-1], step, axis, reverse)
        result = Computed(type, formula, operands)
        result.cost = type.shape[axis] * (result.cost + 1)
        return result


def _unrolled(start: Value, step: Step, axis: int, reverse: bool, index: Index) -> Element:
    def at(position: int) -> Index:
        return (*index[:axis], constant(position), *index[axis + 1 :])

    first, *later = range(start.shape[axis])[:: -1 if reverse else 1]
    result = running = start.read(at(first))
    for position in later:
        running = step(running, at(position))
        reached = index[axis] <= position if reverse else index[axis] >= position
        result = scalars.choose(reached, running, result)
    return result


def _looped(builder: Builder, start: Value, step: Step, axis: int, reverse: bool) -> Value:
    """Loops over the axes up to `axis`, around a kernel over those behind it."""
    length, inner = start.shape[axis], start.type.with_shape(start.shape[axis + 1 :])
    target = builder.allocate(start.type)
    with ExitStack() as loops:
        outer = [
            loops.enter_context(builder.loop(extent, independent=True))
            for extent in start.shape[:axis]
        ]
        # A short row is carried in registers, which spares each step the wait for a load.
        carry = Cell(builder, inner) if is_small(inner) else None

        def place(count: Expr) -> Index:
            return (*outer, length - 1 - count if reverse else count)

        def write(at: Index, formula: Callable[[Index], Element]) -> None:
            row: Value = Computed(inner, formula)
            if carry is not None:
                row = builder.in_registers(row)
                set_cells(builder, [carry], [row])
            builder.assign(target.row(*at), row)

        first = place(constant(0))
        write(first, lambda index: start.read(first + index))
        with builder.loop(length - 1) as count:
            previous = target.row(*place(count)) if carry is None else carry.get()
            current = place(count + 1)
            write(current, lambda index: step(previous.read(index), current + index))
    return target


def _delayed(x: Array, fill: Any, axis: int, reverse: bool) -> Array:
    """For each element the one that precedes it in a run, and `fill` for the first."""
    length = x.shape[axis]
    edge = ops.full(x.type.with_shape((*x.shape[:axis], 1, *x.shape[axis + 1 :])), fill)
    if reverse:
        return ops.concatenate([ops.slice_axis(x, range(1, length), axis), edge], axis)
    return ops.concatenate([edge, ops.slice_axis(x, range(length - 1), axis)], axis)


class _Cumulative(_Running):
    def evaluate(self, x: NDArray, *, axis: int, operation: str, reverse: bool) -> NDArray:
        flipped = (axis,) if reverse else ()
        running = getattr(np, operation).accumulate(np.flip(x, flipped), axis, x.dtype)
        return np.flip(running, flipped)

    def step(self, previous: Element, x: Element, *, operation: str, **_: Any) -> Element:
        return scalars.combine(operation, previous, x)

    def jvp(
        self, primals: Any, tangents: Any, *, axis: int, operation: str, reverse: bool
    ) -> tuple[Array, Array]:
        (x,), (tangent,) = primals, tangents
        out = cumulative(x, axis, operation, reverse)
        if operation == "add":
            return out, cumulative(tangent, axis, operation, reverse)
        if operation == "multiply":
            # The product rule, step by step. Dividing the result by x would fail at zeros.
            terms = ops.multiply(tangent, _delayed(out, 1, axis, reverse))
            return out, recurrence(x, terms, axis, reverse)
        return out, _at_leaders(tangent, x, out, axis, reverse)

    def transpose(
        self, cotangent: Cotangent, x: Accumulator, *, axis: int, operation: str, reverse: bool
    ) -> None:
        if operation != "add":
            raise not_linear_error(self)
        x.add(cotangent.rearranged(lambda value: cumulative(value, axis, "add", not reverse)))


def _at_leaders(tangent: Array, x: Array, out: Array, axis: int, reverse: bool) -> Array:
    """The tangent of the element that each running extreme is; of tied ones, the latest."""
    indices = [ops.iota(x.shape, each) for each in range(x.ndim)]
    leads = ops.bitwise_or(ops.equal(x, out), ops.not_equal(x, x))
    candidates = ops.select(leads, indices[axis], x.shape[axis] - 1 if reverse else 0)
    indices[axis] = cumulative(candidates, axis, "minimum" if reverse else "maximum", reverse)
    return ops.gather(tangent, indices, tuple(range(x.ndim)))


class _Recurrence(_Running):
    def evaluate(self, factors: NDArray, terms: NDArray, *, axis: int, reverse: bool) -> NDArray:
        result = terms.copy()
        order = slice(None, None, -1 if reverse else 1)
        scales, rows = (np.moveaxis(array, axis, 0)[order] for array in (factors, result))
        for position in range(1, len(rows)):
            rows[position] += scales[position] * rows[position - 1]
        return result

    def step(self, previous: Element, factor: Element, term: Element, **_: Any) -> Element:
        return factor * previous + term

    def jvp(self, primals: Any, tangents: Any, *, axis: int, reverse: bool) -> tuple[Array, Array]:
        (factors, terms), (factor_tangent, driving) = primals, tangents
        out = recurrence(factors, terms, axis, reverse)
        if factor_tangent is not None:
            # The first factor is never used, so not even a NaN in its tangent may count.
            aligned = _delayed(factor_tangent, 0, axis, not reverse)
            carried = _delayed(ops.multiply(aligned, out), 0, axis, reverse)
            driving = carried if driving is None else ops.add(driving, carried)
        return out, recurrence(factors, driving, axis, reverse)

    def transpose(
        self, cotangent: Cotangent, factors: Any, terms: Any, *, axis: int, reverse: bool
    ) -> None:
        if isinstance(factors, Accumulator):
            raise not_linear_error(self)
        mask = cotangent.mask_through(lambda used: cumulative(used, axis, "add", not reverse))
        if mask is not None:
            factors = ops.select(mask.array(), factors, 0)
        backwards = _delayed(factors, 0, axis, not reverse)
        terms.add(Cotangent(recurrence(backwards, cotangent.value, axis, not reverse), mask))


_cumulative = _Cumulative("cumulative")
_recurrence = _Recurrence("recurrence")


def _run(primitive: _Running, operands: Sequence[Array], **params: Any) -> Array:
    start = operands[-1]
    nothing_to_carry = not start.size or start.shape[params["axis"]] == 1
    return start if nothing_to_carry else primitive.bind(*operands, **params)


def cumulative(x: Array, axis: int, operation: str, reverse: bool = False) -> Array:
    """The running add, multiply, maximum or minimum along `axis`, in the dtype of `x`."""
    return _run(_cumulative, [x], axis=axis, operation=operation, reverse=bool(reverse))


def recurrence(factors: Array, terms: Array, axis: int, reverse: bool = False) -> Array:
    """y[0] = terms[0] and y[i] = factors[i] * y[i - 1] + terms[i], along `axis`."""
    operands = [ops.broadcast_to(factors, terms.shape), terms]
    return _run(_recurrence, operands, axis=axis, reverse=reverse)
