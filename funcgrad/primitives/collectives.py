"""Communication between the members of a named axis.

Batching over that axis turns a collective into ordinary operations on the batch, and, if the axis
goes on in other processes, into messages.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NoReturn, Self

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.cotangent import Accumulator, Cotangent
from funcgrad.core.errors import DifferentiationError, UnboundAxisError
from funcgrad.core.mesh import Mesh, Open
from funcgrad.core.trace import BatchAxis, Params, Primitive, current_trace, lacking
from funcgrad.core.types import INT64, ArrayType, is_inexact
from funcgrad.core.world import Groups, current_world
from funcgrad.primitives import messages
from funcgrad.primitives.reductions import Reduction

__all__ = [
    "Collective",
    "MeshAxis",
    "SpanningAxis",
    "agreed",
    "all_extreme",
    "all_gather",
    "all_sum",
    "all_to_all",
    "axes_that_track_sharing",
    "axis_index",
    "counted_once",
    "member_count",
    "named_axis",
    "permute",
]

Pairs = tuple[tuple[int, int], ...]


class SpanningAxis(BatchAxis):
    """An axis of which each of `ranks` processes has `size` members. `label` marks messages.

    With `groups` of ranks, it stands for the members in each rank's own group.
    """

    def __new__(
        cls, name: Hashable, size: int, ranks: int, label: str = "", groups: Groups = None
    ) -> Self:
        # As entries of the tuple, all five count wherever an axis is the key of a cache.
        return tuple.__new__(cls, (name, size, ranks, label, groups))

    @property
    def ranks(self) -> int:
        return tuple(self)[2]  # type: ignore[return-value]

    @property
    def label(self) -> str:
        return str(tuple(self)[3])

    @property
    def groups(self) -> Groups:
        return tuple(self)[4]  # type: ignore[return-value]

    @property
    def address(self) -> Params:
        """The parameters of a message among its ranks."""
        return {"label": self.label, "team": current_world().own_team(self.groups)}

    def __repr__(self) -> str:
        return f"SpanningAxis{tuple(self)}"


class MeshAxis(BatchAxis):
    """An axis of a mesh, inside `shard_map`. Its batch is split so that each shard has one row.

    With `tracks_sharing`, `grad` counts a result that all shards share as one number.
    """

    def __new__(cls, name: Hashable, mesh: Mesh, tracks_sharing: bool) -> Self:
        return tuple.__new__(cls, (name, mesh.shape[name], mesh, tracks_sharing))

    @property
    def tracks_sharing(self) -> bool:
        return bool(tuple(self)[3])

    def __repr__(self) -> str:
        return f"MeshAxis{tuple(self)}"


def _rows_placed(rows: Array, over: BatchAxis, is_split: bool) -> Array:
    """On a mesh, each member has its own row if `is_split`, and otherwise all of them."""
    if not isinstance(over, MeshAxis):
        return rows
    splits = ((over.name,) if is_split else (), *[Open.UNCONSTRAINED] * (rows.ndim - 1))
    return ops.constrained(rows, tuple(over)[2], splits)  # type: ignore[arg-type]


def member_count(axis: BatchAxis) -> int:
    return axis.size * axis.ranks if isinstance(axis, SpanningAxis) else axis.size


def named_axis(name: Hashable) -> BatchAxis:
    for axis in reversed(current_trace().axes):
        if axis.name == name:
            return axis
    raise _unbound(name)


def _unbound(name: Hashable) -> UnboundAxisError:
    return UnboundAxisError(
        f"No enclosing vmap, pmap or shard_map has the axis name {name!r}.",
        fix=f"Call this function through vmap(f, axis_name={name!r}), or pmap likewise.",
    )


class Collective(Primitive):
    """Has one result, in a list, since it may or may not be batched. `over` is its axis."""

    multiple_results = True
    # Whether all members get the same result.
    is_uniform = False
    lacks = lacking("partition", why="Its map has turned it into other primitives by then.")

    def __call__(self, *operands: Array, **params: Any) -> Array:
        return self.bind_all(*operands, **params)[0]

    def axis_names(self, params: Params) -> frozenset[Hashable]:
        return frozenset([params["over"].name])

    def infer(self, *types: ArrayType, **params: Any) -> list[ArrayType]:
        return list(types)

    def evaluate(self, *operands: object, **params: Any) -> NoReturn:
        raise _unbound(params["over"].name)

    expand = evaluate

    def jvp(
        self, primals: Sequence[Array], tangents: Sequence[Array], **params: Any
    ) -> tuple[list[Array], list[Array]]:
        return [self(*primals, **params)], [self(*tangents, **params)]

    def transpose(self, cotangents: Sequence[Cotangent], x: Accumulator, **params: Any) -> None:
        x.add(cotangents[0].rearranged(lambda value: self.adjoint(value, **params)))

    def batch(
        self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool], **params: Any
    ) -> tuple[list[Array], list[bool]]:
        if axis.name != params["over"].name:
            return [self.of_batch(*operands, **params)], [True]
        rows = ops.all_batched(axis, operands, batched)
        return [self.among(*rows, **params)], [not self.is_uniform]

    def adjoint(self, cotangent: Array, **params: Any) -> Array:
        return self(cotangent, **params)

    def of_batch(self, x: Array, **params: Any) -> Array:
        """The collective for each example of some other axis."""
        return self(x, **params)

    def among(self, *args: Any, **params: Any) -> Array:
        """(a row for each of this process's members) -> their results, or the one they share."""
        raise NotImplementedError(self)


class _AllSum(Collective):
    is_uniform = True

    def among(self, rows: Array, *, over: BatchAxis) -> Array:
        own = ops.reduce_sum(rows, (0,))
        if not isinstance(over, SpanningAxis):
            return own
        return messages.share.bind(messages.total(own, **over.address), **over.address)


class _AllExtreme(Collective):
    """The maximum or the minimum, with no derivative."""

    is_uniform = True

    def jvp(
        self, primals: Sequence[Array], tangents: object, **params: Any
    ) -> tuple[list[Array], list[Any]]:
        return [self(*primals, **params)], [None]

    def among(self, rows: Array, *, over: BatchAxis, reduction: Reduction) -> Array:
        own = reduction(ops.stop_gradient.bind(rows), (0,))
        if not isinstance(over, SpanningAxis):
            return own
        return messages.combined(own, reduction, **over.address)


class _AllGather(Collective):
    is_uniform = True

    def infer(self, *types: ArrayType, **params: Any) -> list[ArrayType]:
        return [types[0].stacked(member_count(params["over"]))]

    def adjoint(self, cotangent: Array, **params: Any) -> Array:
        return ops.reduce_sum(all_to_all(cotangent, **params), (0,))

    def of_batch(self, x: Array, **params: Any) -> Array:
        return ops.move_axis(self(x, **params), 1, 0)

    def among(self, rows: Array, *, over: BatchAxis) -> Array:
        if not isinstance(over, SpanningAxis):
            return _rows_placed(rows, over, is_split=False)
        by_rank = messages.collect.bind(rows, ranks=over.ranks, **over.address)
        return ops.reshape(by_rank, (member_count(over), *rows.shape[1:]))


class _AllToAll(Collective):
    """Row j of member i becomes row i of member j."""

    def of_batch(self, x: Array, **params: Any) -> Array:
        return ops.move_axis(self(ops.move_axis(x, 0, 1), **params), 1, 0)

    def among(self, rows: Array, *, over: BatchAxis) -> Array:
        if not isinstance(over, SpanningAxis):
            return _rows_placed(ops.move_axis(rows, 0, 1), over, is_split=True)
        blocks = ops.reshape(rows, (over.size, over.ranks, over.size, *rows.shape[2:]))
        received = messages.exchange.bind(ops.move_axis(blocks, 1, 0), **over.address)
        return ops.reshape(ops.move_axis(received, 2, 0), rows.shape)


class _Permute(Collective):
    """Sends along `pairs` of source and target. A member that is no target gets zeros."""

    def adjoint(self, cotangent: Array, **params: Any) -> Array:
        backwards = tuple((target, source) for source, target in params["pairs"])
        return self(cotangent, over=params["over"], pairs=backwards)

    def among(self, rows: Array, *, over: BatchAxis, pairs: Pairs) -> Array:
        if isinstance(over, SpanningAxis):
            return messages.route(rows, pairs, over.label)
        sources = {target: source for source, target in pairs}
        positions = ops.constant_array([sources.get(target, -1) for target in range(over.size)])
        moved = ops.gather(rows, [ops.convert(positions, INT64)], (0,))
        return _rows_placed(moved, over, is_split=True)


class _AxisIndex(Collective):
    def infer(self, *types: ArrayType, **params: Any) -> list[ArrayType]:
        return [ArrayType((), INT64)]

    def among(self, *, over: BatchAxis) -> Array:
        own = ops.iota((over.size,))
        spans = isinstance(over, SpanningAxis)
        return own + current_world().rank * over.size if spans else own


class _CountedOnce(Collective):
    """(x, *witnesses) -> x, or its share or its sum if all members share the witnesses.

    A backward pass gives the derivative of the sum of the members' results in each member's copy of
    the argument. So the cotangent of a shared result is divided among the members, and where the
    argument is shared too, their gradients are summed. Only batching knows what is shared.
    """

    def infer(self, *types: ArrayType, **params: Any) -> list[ArrayType]:
        return [types[0]]

    def jvp(
        self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any
    ) -> tuple[list[Array], list[Any]]:
        change = None if tangents[0] is None else self(tangents[0], *primals[1:], **params)
        return [self(*primals, **params)], [change]

    def transpose(
        self, cotangents: Sequence[Cotangent], x: Accumulator, *others: Array, **params: Any
    ) -> None:
        x.add(Cotangent(self(cotangents[0].value, *others, **params)))

    def batch(
        self, axis: BatchAxis, operands: Sequence[Array], batched: Sequence[bool], **params: Any
    ) -> tuple[list[Array], list[bool]]:
        if axis.name != params["over"].name:
            return [self(*operands, **params)], [batched[0]]
        x, varies = operands[0], batched[0]
        if any(batched[position] for position in range(1, len(operands))):
            return [x], [varies]
        if not params["summed"]:
            return [x / axis.size], [varies]
        return [ops.reduce_sum(x, (0,)) if varies else x * axis.size], [False]


_counted_once = _CountedOnce("counted_once")
all_sum = _AllSum("all_sum")
all_extreme = _AllExtreme("all_extreme")
all_gather = _AllGather("all_gather")
all_to_all = _AllToAll("all_to_all")
permute = _Permute("permute")
axis_index = _AxisIndex("axis_index")


def axes_that_track_sharing(names: Collection[Hashable]) -> tuple[MeshAxis, ...]:
    axes = _axes_named(names)
    return tuple(axis for axis in axes if isinstance(axis, MeshAxis) and axis.tracks_sharing)


def counted_once(x: Array, *witnesses: Array, axes: Sequence[MeshAxis], summed: bool) -> Array:
    for axis in axes if is_inexact(x.dtype) else ():
        x = _counted_once(x, *witnesses, over=axis, summed=summed)
    return x


def _axes_named(names: Collection[Hashable]) -> Collection[BatchAxis]:
    return {axis.name: axis for axis in current_trace().axes if axis.name in names}.values()


def agreed(control: Array, names: Collection[Hashable]) -> Array:
    """The trip count or branch of a backward pass that communicates along the axes `names`.

    Members that went different ways would pair up cotangents that do not belong together.
    """
    for axis in _axes_named(names):
        everyone = all_gather(control, over=axis)
        control = ops.checked(
            everyone[0],
            (everyone == everyone[0]).all(),
            DifferentiationError,
            "This gradient is taken inside a map, through a loop or branch that holds a collective "
            "and in which the members go different ways (the first has the count or branch {}).",
            "Take the gradient outside the vmap or pmap, or base the test on a value that all "
            "members share, such as the result of lax.pmax.",
        )
    return control
