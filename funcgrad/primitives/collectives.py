"""Communication between the members of a named axis."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.cotangent import Accumulator, Cotangent
from funcgrad.core.errors import UnboundAxisError
from funcgrad.core.trace import BatchAxis, Params, Primitive, current_trace
from funcgrad.core.types import INT64, ArrayType

__all__ = ["all_gather", "all_sum", "axis_index", "named_axis"]


def named_axis(name: Hashable) -> BatchAxis:
    for axis in reversed(current_trace().axes):
        if axis.name == name:
            return axis
    raise _unbound(name)


def _unbound(name: Hashable) -> UnboundAxisError:
    return UnboundAxisError(
        f"No enclosing vmap has the axis name {name!r}.",
        fix=f"Call this function through vmap(f, axis_name={name!r}).",
    )


class _Collective(Primitive):
    """Has one result, in a list, since it may or may not be batched. `over` is its axis."""

    multiple_results = True

    def __call__(self, *operands: Array, over: BatchAxis) -> Array:
        return self.bind_all(*operands, over=over)[0]

    def axis_names(self, params: Params) -> frozenset[Hashable]:
        return frozenset([params["over"].name])

    def evaluate(self, *operands: Any, over: BatchAxis) -> NoReturn:
        raise _unbound(over.name)

    expand = evaluate

    def jvp(self, primals: Any, tangents: Any, *, over: BatchAxis) -> Any:
        return [self(*primals, over=over)], [self(*tangents, over=over)]


class _AllSum(_Collective):
    def infer(self, x: ArrayType, *, over: BatchAxis) -> list[ArrayType]:
        return [x]

    def transpose(
        self, cotangents: Sequence[Cotangent], x: Accumulator, *, over: BatchAxis
    ) -> None:
        x.add(cotangents[0].rearranged(lambda value: self(value, over=over)))

    def batch(self, axis: BatchAxis, operands: Any, batched: Any, *, over: BatchAxis) -> Any:
        if axis.name != over.name:
            return [self(*operands, over=over)], [True]
        (rows,) = ops.all_batched(axis, operands, batched)
        return [ops.reduce_sum(rows, (0,))], [False]


class _AllGather(_Collective):
    def infer(self, x: ArrayType, *, over: BatchAxis) -> list[ArrayType]:
        return [x.stacked(over.size)]

    def transpose(
        self, cotangents: Sequence[Cotangent], x: Accumulator, *, over: BatchAxis
    ) -> None:
        def own_share(value: Array) -> Array:
            return ops.gather(all_sum(value, over=over), [axis_index(over=over)], (0,))

        x.add(cotangents[0].rearranged(own_share))

    def batch(self, axis: BatchAxis, operands: Any, batched: Any, *, over: BatchAxis) -> Any:
        if axis.name != over.name:
            return [ops.move_axis(self(*operands, over=over), 1, 0)], [True]
        return ops.all_batched(axis, operands, batched), [False]


class _AxisIndex(_Collective):
    def infer(self, *, over: BatchAxis) -> list[ArrayType]:
        return [ArrayType((), INT64)]

    def batch(self, axis: BatchAxis, operands: Any, batched: Any, *, over: BatchAxis) -> Any:
        return [ops.iota((axis.size,))], [True]


all_sum = _AllSum("all_sum")
all_gather = _AllGather("all_gather")
axis_index = _AxisIndex("axis_index")
