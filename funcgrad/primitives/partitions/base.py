"""The form of a partition rule, and the rule of primitives whose axes simply line up.

A primitive's work is an index space: usually the axes of its result, then those that it sums over.
A rule says what one box of that space reads, what it gives, and how. Which shard gets which box,
and so which messages are sent, is left to the partitioner.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from funcgrad import primitives as ops
from funcgrad.core.array import Array, Concrete, scalar
from funcgrad.core.boxes import Box, Positions, box_shape, box_size, run, whole_box
from funcgrad.core.trace import Params, Primitive
from funcgrad.core.types import ArrayType, Axes, DType, NDArray, Shape, is_inexact, other_axes
from funcgrad.loopir.statements import identity

if TYPE_CHECKING:
    from funcgrad.primitives.reductions import Reduction

# More runs than this are addressed through a table, and not one by one.
FEW_RUNS = 8

# For each axis of an array, the axis of the work that it follows, or None if it is never split.
Labels: TypeAlias = Sequence[int | None]
Compute: TypeAlias = Callable[..., Sequence[Array]]


class Partition:
    """The first `result_axes` axes of the work are the result's. The others are summed over."""

    # The extents of the work.
    shape: Shape
    result_axes: int
    # The operand that each of `needs` is a part of.
    sources: Sequence[int]
    # Joins the results of boxes that differ only along the axes that are summed over.
    combine: Reduction | None = None
    # Whether it is better computed twice near the edge of a shard than sent.
    is_cheap = False
    # Whether each operand makes a separate part of the result.
    joins = False
    # The operands whose values it can use, if they are known before the program runs.
    index_operands: Sequence[int] = ()

    def needs(self, box: Box) -> list[Box]:
        """The parts of the operands that this box of the work reads. Some may be empty."""
        raise NotImplementedError

    def compute(self, box: Box, blocks: Sequence[Array]) -> Sequence[Array]:
        """The blocks of the results, from those of the `needs`."""
        raise NotImplementedError

    def offer(self, operand: int, box: Box) -> Box:
        """The work that suits a shard which has this box of an operand."""
        raise NotImplementedError

    def results(self, box: Box) -> list[Box]:
        return [box[: self.result_axes]]

    def work_for(self, result: int, box: Box) -> Box:
        """The work that makes this box of a result."""
        return box + whole_box(self.shape[self.result_axes :])

    def widened(self, box: Box) -> Box:
        """The smallest box around this one that it can compute."""
        return box

    def knowing(self, values: Sequence[NDArray | None]) -> Partition:
        """The rule for these values of its `index_operands`."""
        return self


class Aligned(Partition):
    """Each axis of an operand or a result is an axis of the work, or else is always whole."""

    def __init__(
        self,
        operands: Sequence[tuple[Shape, Labels]],
        results: Sequence[tuple[Shape, Labels]],
        compute: Compute,
    ):
        self._operands, self._results, self._compute = operands, results, compute
        extents = {
            label: extent
            for shape, labels in (*operands, *results)
            for extent, label in zip(shape, labels, strict=True)
            if label is not None
        }
        self.shape = tuple(extents[label] for label in range(len(extents)))
        self.result_axes = len({x for _, labels in results for x in labels if x is not None})
        self.sources = range(len(operands))

    def needs(self, box: Box) -> list[Box]:
        return [_part(box, *operand) for operand in self._operands]

    def results(self, box: Box) -> list[Box]:
        return [_part(box, *result) for result in self._results]

    def compute(self, box: Box, blocks: Sequence[Array]) -> Sequence[Array]:
        return self._compute(box, *blocks)

    def offer(self, operand: int, box: Box) -> Box:
        return self._work(self._operands[operand][1], box)

    def work_for(self, result: int, box: Box) -> Box:
        return self._work(self._results[result][1], box)

    def _work(self, labels: Labels, box: Box) -> Box:
        given = dict(zip(labels, box, strict=True))
        return tuple(given.get(label, whole) for label, whole in enumerate(whole_box(self.shape)))


def _part(box: Box, shape: Shape, labels: Labels) -> Box:
    pairs = zip(shape, labels, strict=True)
    return tuple(run(0, extent) if label is None else box[label] for extent, label in pairs)


def aligned(
    primitive: Primitive,
    types: Sequence[ArrayType],
    params: Params,
    labels: Callable[[ArrayType], Labels] | Sequence[Labels],
    *,
    compute: Compute | None = None,
    combine: Reduction | None = None,
    is_cheap: bool = False,
) -> Aligned:
    """The rule with these `labels` for the operands and then the results.

    Unless `compute(box, *blocks)` is given, the primitive is applied to the blocks as it is.
    """
    every = [*types, *primitive.listed(primitive.infer(*types, **params))]
    listed = list(map(labels, every)) if callable(labels) else labels
    pairs = [(type.shape, own) for type, own in zip(every, listed, strict=True)]
    rule = Aligned(
        pairs[: len(types)],
        pairs[len(types) :],
        compute or (lambda _, *blocks: primitive.bind_all(*blocks, **params)),
    )
    rule.combine, rule.is_cheap = combine, is_cheap
    return rule


def in_step(type: ArrayType) -> Labels:
    """The labels of element-wise work."""
    return range(type.ndim)


def only_along(axes: Axes) -> Callable[[ArrayType], Labels]:
    """The labels of work that may be split along these axes, which all its arrays share."""
    return lambda type: [axes.index(axis) if axis in axes else None for axis in range(type.ndim)]


def all_but(axis: int) -> Callable[[ArrayType], Labels]:
    return lambda type: only_along(other_axes(type.ndim, (axis,)))(type)


def replaced(box: Box, axis: int, *positions: Positions) -> Box:
    return (*box[:axis], *positions, *box[axis + 1 :])


def taken(block: Array, held: Box, wanted: Box) -> Array:
    """The block of a box, from that of one around it."""
    if held == wanted:
        return block
    if not box_size(wanted):
        return ops.zeros(block.type.with_shape(box_shape(wanted)))
    places = list(map(Positions.within, wanted, held))
    block = ops.read_window(block, tuple(each.hull for each in places))
    for axis, own in enumerate(places):
        own = own.moved(-own.hull.start)
        if own.run_count > FEW_RUNS:
            block = picked(block, own.numbers(), axis)
        elif own.run_count > 1:
            block = ops.concatenate([ops.slice_axis(block, x, axis) for x in own.runs()], axis)
    return block


def picked(block: Array, places: NDArray, axis: int) -> Array:
    return ops.move_axis(ops.gather(block, [Concrete(places)], (axis,)), 0, axis)


def numbers_of(positions: Positions) -> Array:
    """The positions as a vector, with no table if they have a pattern."""
    lengths = positions.stops - positions.starts
    if positions.run_count <= FEW_RUNS:
        return ops.concatenate(list(map(ops.positions, positions.runs())), 0)
    if lengths.min() < lengths.max():
        return Concrete(positions.numbers())
    shape = positions.run_count, int(lengths[0])
    starts = ops.broadcast(Concrete(positions.starts.copy()), shape, (0,))
    return ops.reshape(starts + ops.iota(shape, 1), (positions.size,))


@functools.cache
def neutral(operation: str, dtype: DType) -> Array:
    """What a reduction can be given without any change to its result, even to a zero's sign."""
    if operation in ("add", "hypot"):
        number = -0.0 if is_inexact(dtype) else 0
    else:
        number = identity(operation, dtype)
    has_two_parts = dtype.kind == "c" and operation != "multiply"
    return scalar(complex(number, number) if has_two_parts else number, dtype)
