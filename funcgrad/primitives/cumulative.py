"""Running sums, products and extremes along an axis, and the linear recurrence behind them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.cotangent import Accumulator, Cotangent
from funcgrad.core.trace import BatchAxis, FileStep, Params, Primitive, not_linear_error
from funcgrad.core.types import ArrayType, Axes, DType, NDArray, other_axes, without
from funcgrad.loopir import scalars
from funcgrad.loopir.builder import Builder, Cell, set_cells
from funcgrad.loopir.expression import Expr, constant
from funcgrad.loopir.scalars import Element
from funcgrad.loopir.summation import doubled, finite_or_zero, is_long_sum, is_single, two_sum
from funcgrad.loopir.values import (
    DEAREST_REPEATED,
    SHORT_AXIS,
    Computed,
    Index,
    Stored,
    Value,
    is_small,
)
from funcgrad.primitives.intervals import Interval, increasing
from funcgrad.primitives.partitions.base import Partition, aligned, all_but, neutral

__all__ = ["cumulative", "recurrence"]

State = list[Element]

_FEWEST_SWEPT_LINES, _SWEPT_LENGTHS = 256, range(16, 4097)


class _LineRule(NamedTuple):
    """What a line carries from one element to the next, and how that gives the results."""

    dtypes: list[DType]
    first: Callable[[Index], State]
    step: Callable[[State, Index], State]
    result: Callable[..., Element]

    def unrolled(self, length: int, axis: int, reverse: bool, index: Index) -> Element:
        def at(position: int) -> Index:
            return (*index[:axis], constant(position), *index[axis + 1 :])

        first, *later = range(length)[:: -1 if reverse else 1]
        state = self.first(at(first))
        result = self.result(*state)
        for position in later:
            state = self.step(state, at(position))
            reached = index[axis] <= position if reverse else index[axis] >= position
            result = scalars.choose(reached, self.result(*state), result)
        return result

    def looped(
        self, builder: Builder, type: ArrayType, axis: int, reverse: bool, outer: Axes
    ) -> Value:
        """Independent loops over the `outer` axes, then `axis`, then a kernel over the rest."""
        length, shape = type.shape[axis], without(type.shape, (*outer, axis))
        target, order = builder.allocate(type), sorted((*outer, axis))
        order += other_axes(len(type.shape), tuple(order))
        looped_first = ops.transpose_primitive.lower(
            builder, type.with_shape(tuple(type.shape[x] for x in order)), target, axes=tuple(order)
        )
        assert isinstance(looped_first, Stored)

        def at(index: Index) -> Index:
            return tuple(index[order.index(each)] for each in range(len(order)))

        with ExitStack() as loops:
            line = [loops.enter_context(builder.loop(type.shape[each], True)) for each in outer]
            cells = [Cell(builder, ArrayType(shape, dtype)) for dtype in self.dtypes]

            def advance(count: Expr, state: Callable[[Index, Index], State]) -> None:
                row = (*line[:axis], length - 1 - count if reverse else count, *line[axis:])

                def formula(part: int, index: Index) -> Element:
                    return state(row, index)[part]

                values = [
                    Computed(cell.type, functools.partial(formula, part))
                    for part, cell in enumerate(cells)
                ]
                results = Computed(type.with_shape(shape), lambda i: self.result(*state(row, i)))
                builder.assign(looped_first.row(*row), results)
                set_cells(builder, cells, values)

            advance(constant(0), lambda row, index: self.first(at(row + index)))
            with builder.loop(length - 1) as count:
                old = [cell.get() for cell in cells]
                advance(count + 1, lambda row, i: self.step([x.read(i) for x in old], at(row + i)))
        return target


def _accurate_sum(x: Value) -> _LineRule:
    """Singles are added in double precision. Doubles keep the sum of their rounding errors."""
    dtype, wide = x.type.dtype, doubled(x.type.dtype)

    def term(index: Index) -> Element:
        return scalars.convert(x.read(index), wide)

    def with_error(state: State, index: Index) -> State:
        total, lost = two_sum(state[0], term(index))
        return [total, state[1] + lost]

    if is_single(dtype):
        return _LineRule(
            [wide],
            first=lambda index: [term(index)],
            step=lambda state, index: [state[0] + term(index)],
            result=lambda total: scalars.convert(total, dtype),
        )
    return _LineRule(
        [wide, wide],
        first=lambda index: [term(index), scalars.number(0, wide)],
        step=with_error,
        result=lambda total, error: total + finite_or_zero(error),
    )


def _numpy_accurate_sum(x: NDArray, axis: int) -> NDArray:
    """The same numbers as `_accurate_sum`."""
    terms = np.moveaxis(x, axis, 0)
    totals = np.cumsum(terms, 0, doubled(x.dtype))
    if not is_single(x.dtype):
        errors = np.cumsum(two_sum(totals[:-1], terms[1:])[1], 0)
        totals[1:] += np.nan_to_num(errors, copy=False, posinf=0, neginf=0)
    return np.moveaxis(totals.astype(x.dtype, copy=False), 0, axis)


class Running(Primitive):
    """Each result along `axis` comes from the one before it, or after it if `reverse`.

    The first result is the first element of the last operand.
    """

    def infer(self, *types: ArrayType, **params: Any) -> ArrayType:
        assert len(set(types)) == 1, types
        return types[0]

    def batch(self, batch_axis: BatchAxis, operands: Any, batched: Any, **params: Any) -> Array:
        operands = ops.all_batched(batch_axis, operands, batched)
        return self.bind(*operands, **{**params, "axis": params["axis"] + 1})

    def partition(self, *types: ArrayType, **params: Any) -> Partition:
        return aligned(self, types, params, all_but(params["axis"]))

    def step(self, *args: Any, **params: Any) -> Element:
        """(previous result, *operand elements) -> the next result."""
        raise NotImplementedError

    def run(self, type: ArrayType, operands: Sequence[Value], params: Params) -> _LineRule:
        def step(state: State, index: Index) -> State:
            return [self.step(*state, *(operand.read(index) for operand in operands), **params)]

        return _LineRule([type.dtype], lambda index: [operands[-1].read(index)], step, lambda x: x)

    def lower(self, builder: Builder, type: ArrayType, *operands: Value, **params: Any) -> Value:
        axis = params["axis"]
        if is_looped(type, axis):
            run = self.run(type, operands, params)
            outer = () if builder.has_bands and _is_swept(type, axis) else tuple(range(axis))
            return run.looped(builder, type, axis, params["reverse"], outer)
        # Each element is read several times, so a chain of these would grow exponentially.
        operands = tuple(builder.stored(x) if x.cost > DEAREST_REPEATED else x for x in operands)
        run = self.run(type, operands, params)
        formula = functools.partial(run.unrolled, type.shape[axis], axis, params["reverse"])
        result = Computed(type, formula, operands)
        result.cost = type.shape[axis] * (result.cost + 1)
        return result


def _is_swept(type: ArrayType, axis: int) -> bool:
    """Whether it has many short lines along its last axis, which had better advance together."""
    length = type.shape[axis]
    has_many = type.size // length >= _FEWEST_SWEPT_LINES and length in _SWEPT_LENGTHS
    return has_many and axis == len(type.shape) - 1


def is_looped(type: ArrayType, axis: int) -> bool:
    """Whether a line runs in a loop. Other lines are written out."""
    return type.shape[axis] > SHORT_AXIS and not is_small(type)


def _delayed(x: Array, fill: Any, axis: int, reverse: bool) -> Array:
    """For each element the one that precedes it in a run, and `fill` for the first."""
    length = x.shape[axis]
    edge = ops.full(x.type.with_shape((*x.shape[:axis], 1, *x.shape[axis + 1 :])), fill)
    if reverse:
        return ops.concatenate([ops.slice_axis(x, range(1, length), axis), edge], axis)
    return ops.concatenate([edge, ops.slice_axis(x, range(length - 1), axis)], axis)


class Cumulative(Running):
    def evaluate(self, x: NDArray, *, axis: int, operation: str, reverse: bool) -> NDArray:
        flipped = (axis,) if reverse else ()
        if operation == "add" and is_long_sum(x.dtype, x.shape[axis]):
            running = _numpy_accurate_sum(np.flip(x, flipped), axis)
        else:
            running = getattr(np, operation).accumulate(np.flip(x, flipped), axis, x.dtype)
        return np.flip(running, flipped)

    def run(self, type: ArrayType, operands: Sequence[Value], params: Params) -> _LineRule:
        if params["operation"] == "add" and is_long_sum(type.dtype, type.shape[params["axis"]]):
            return _accurate_sum(*operands)
        return super().run(type, operands, params)

    def expand_on_shards(
        self, x: Array, *, axis: int, operation: str, reverse: bool
    ) -> Array | None:
        """Each stretch of a vector runs alone, and is joined to the total of those before it."""
        # A stretch's own product could overflow where the running one does not.
        if x.ndim > 1 or operation == "multiply":
            return None
        width = math.isqrt(x.size)
        fill, window = neutral(operation, x.dtype), (range(x.size),)
        padded = ops.update_window(
            ops.broadcast(fill, (-(-x.size // width) * width,), ()), x, window
        )
        rows = cumulative(ops.reshape(padded, (padded.size // width, width)), 1, operation, reverse)
        totals = ops.constrained(rows[:, 0 if reverse else -1], None, ((),))
        before = _delayed(cumulative(totals, 0, operation, reverse), fill, 0, reverse)
        joined = getattr(ops, operation)(ops.broadcast(before, rows.shape, (0,)), rows)
        return ops.read_window(ops.reshape(joined, padded.shape), window)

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

    def enclose(self, x: Interval, **params: Any) -> Interval | None:
        operation, is_real = params["operation"], x.low.dtype.kind != "c"
        keeps_order = operation == "add" or (is_real and operation != "multiply")
        return increasing(functools.partial(self.bind, **params), x) if keeps_order else None

    def export(self, x: Array, **params: Any) -> FileStep:
        return FileStep(self.name, [x], params | {"by": params["operation"]})


def _at_leaders(tangent: Array, x: Array, out: Array, axis: int, reverse: bool) -> Array:
    """The tangent of the element that each running extreme is; of tied ones, the latest."""
    indices = [ops.iota(x.shape, each) for each in range(x.ndim)]
    leads = ops.bitwise_or(ops.equal(x, out), ops.not_equal(x, x))
    candidates = ops.select(leads, indices[axis], x.shape[axis] - 1 if reverse else 0)
    indices[axis] = cumulative(candidates, axis, "minimum" if reverse else "maximum", reverse)
    return ops.gather(tangent, indices, tuple(range(x.ndim)))


def _carried_dtype(dtype: DType, length: int) -> DType:
    """With factors near 1, a recurrence is a running sum."""
    return doubled(dtype) if is_long_sum(dtype, length) else dtype


class _Recurrence(Running):
    def evaluate(self, factors: NDArray, terms: NDArray, *, axis: int, reverse: bool) -> NDArray:
        result = terms.astype(_carried_dtype(terms.dtype, terms.shape[axis]))
        order = slice(None, None, -1 if reverse else 1)
        scales, rows = (np.moveaxis(array, axis, 0)[order] for array in (factors, result))
        for position in range(1, len(rows)):
            rows[position] += scales[position] * rows[position - 1]
        return result.astype(terms.dtype, copy=False)

    def expand(self, factors: Array, terms: Array, *, axis: int, reverse: bool) -> Array | None:
        wide = _carried_dtype(terms.dtype, terms.shape[axis])
        if wide == terms.dtype:
            return None
        result = recurrence(ops.convert(factors, wide), ops.convert(terms, wide), axis, reverse)
        return ops.convert(result, terms.dtype)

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


_cumulative = Cumulative("cumulative")
_recurrence = _Recurrence("recurrence")


def _run(primitive: Running, operands: Sequence[Array], **params: Any) -> Array:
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
