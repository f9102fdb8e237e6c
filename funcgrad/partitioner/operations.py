"""Divides the work of one primitive among the shards, by its partition rule.

Cheap work is done wherever its result is needed, so near the edge of a shard it is done twice. The
need for a halo thus passes back through a whole stencil, to the values that it started from, and
all of those can travel in one round.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.boxes import Box, Spread, box_shape, everywhere
from funcgrad.core.mesh import Mesh
from funcgrad.core.program import Equation
from funcgrad.core.sharded import FREELY_GATHERED_BYTES
from funcgrad.core.types import ArrayType, is_inexact
from funcgrad.core.world import Team
from funcgrad.partitioner.blocks import BlockStore
from funcgrad.partitioner.graph import (
    Demands,
    GraphNode,
    Need,
    Quantity,
    Recipe,
    ShardStep,
    Traits,
    line_of,
)
from funcgrad.partitioner.spreads import along_one_axis, clustered, home_from, most_missing
from funcgrad.primitives import messages
from funcgrad.primitives.partitions.base import FEW_RUNS, Aligned, Partition, neutral
from funcgrad.transforms.callbacks import observe

# A shard repeats this share of its neighbours' cheap work, and this many elements more, at most.
_REPEATED_SHARE, _REPEATED_ELEMENTS = 1 / 8, 1024
# Sums of so few terms count as cheap work.
_MOST_REPEATED_TERMS = 32
_NEARLY_ALL = 3 / 4


def undivided(equation: Equation) -> Partition:
    """The rule by which every shard does all the work."""
    operands, results = (
        [(atom.type.shape, [None] * atom.type.ndim) for atom in atoms]
        for atoms in (equation.inputs, equation.outputs)
    )
    return Aligned(operands, results, lambda _, *blocks: equation.apply(blocks))


class OperationNode(GraphNode):
    """`work` is a tiling of the rule's work, or None if that may be done wherever it is needed."""

    def __init__(
        self,
        equation: Equation,
        rule: Partition,
        operands: Sequence[Quantity],
        work: Spread | None,
        mesh: Mesh,
    ):
        self.equation, self.rule, self.operands, self.mesh = equation, rule, operands, mesh
        self.work = work
        self._step = None if work is None else _OperationStep(self, work, is_tiling=True)
        recipe = Recipe.of(equation, [each.traits.recipe for each in operands])
        self.results = []
        for position, variable in enumerate(equation.outputs):
            home = None if self._step is None else home_from(self._step.spreads[position])
            weight = variable.type.size
            if rule.is_cheap or work is None:
                weights = [x.traits.weight for x in operands if home is None or x.home is not None]
                weight = min(weight, (sum if rule.joins else max)([0, *weights]))
            self.results.append(Quantity(variable.type, Traits(home, weight, recipe)))

    @property
    def checks_much(self) -> bool:
        """Whether every shard would make all of a large operand, only to check it."""
        large = (x for x in self.operands if x.type.nbytes > FREELY_GATHERED_BYTES)
        return self.equation.primitive.fallible and any(x.is_spun_out for x in large)

    def gathered_operand(self) -> Quantity | None:
        """A split operand, if each shard would get all of it, or a result about as large."""
        if self._step is None or self.work is None:
            return None
        split = [(x, need) for x, need in self._step.needs if x.home and x.home.is_split]
        if not self.work.is_split:
            return next((x for x, need in split if need.is_somewhere_whole), None)
        blocks = [spread.largest for _, spread in split if not spread.is_somewhere_whole]
        result, *_ = self._step.spreads
        for x, need in split:
            is_whole = need.is_somewhere_whole and x.type.size > max([*blocks, result.largest])
            is_copied = (
                self.equation.primitive.selects_elements and 2 * result.largest > x.type.size
            )
            if x.type.nbytes > FREELY_GATHERED_BYTES and (
                is_whole or (is_copied and self._step.waits)
            ):
                return x
        return None

    def steps(self, demands: Demands) -> list[ShardStep]:
        if self.equation.primitive.fallible and not self.equation.effects:
            needs = [spread for result in self.results for spread in demands[result]]
            return [_FallibleStep(self, needs)] if needs else []
        if self._step is not None and not self._may_repeat(self._step, demands):
            return [self._step]
        works = [
            spread.mapped(self.rule.shape, functools.partial(self.rule.work_for, position))
            for position, result in enumerate(self.results)
            for spread in demands[result]
        ]
        if self.equation.effects:
            works = [everywhere((), self.mesh.size)]
        if not works:
            return []
        if self._step is None or self.results[0].is_spun_out:
            steps = list[ShardStep](map(self._step_for, clustered(works)))
            return self._shared_out(steps, demands) or steps
        step = self._step_for(functools.reduce(Spread.__or__, works))
        return [step if self._is_near_home(step) else self._step]

    def _may_repeat(self, at_home: _OperationStep, demands: Demands) -> bool:
        """Short sums are cheap too, but their order of terms may change with a block's shape."""
        terms = math.prod(self.rule.shape[self.rule.result_axes :])
        is_short = self.rule.combine and not at_home.waits and terms <= _MOST_REPEATED_TERMS
        return self.rule.is_cheap or (bool(is_short) and self.results[0] not in demands.shared)

    def _shared_out(self, steps: Sequence[ShardStep], demands: Demands) -> list[ShardStep]:
        """A part for each shard, if each would otherwise make all of a large operand for it.

        That is how the mean or the FFT of a random field is made. Messages deliver the result.
        """
        if self.rule.is_cheap or self.equation.effects:
            return []
        size = max(map(_made_whole, steps))
        needs = (x.type.dtype.itemsize * y.largest for x in self.results for y in demands[x])
        if size <= FREELY_GATHERED_BYTES or max(needs) > _NEARLY_ALL * size:
            return []
        step = _OperationStep(self, along_one_axis(self.rule.shape, self.mesh), is_tiling=True)
        return [] if _made_whole(step) >= size else [step]

    def _step_for(self, work: Spread) -> _OperationStep:
        work = work.mapped(work.shape, self.rule.widened)
        if self._step is not None and work == self.work:
            return self._step
        return _OperationStep(self, work, is_tiling=False)

    def _is_near_home(self, step: _OperationStep) -> bool:
        assert self.work is not None
        if step is self._step:
            return True
        is_plain = all(spread.most_runs <= FEW_RUNS for _, spread in step.needs)
        allowed = _REPEATED_SHARE * self.work.largest + _REPEATED_ELEMENTS
        return is_plain and most_missing(step.work, self.work) <= allowed


def _made_whole(step: ShardStep) -> int:
    """The bytes of the largest operand that a shard makes whole, out of far fewer numbers."""
    whole = (x for x, spread in step.needs if x.home is None and spread.is_somewhere_whole)
    return max((x.type.nbytes for x in whole if x.is_spun_out), default=0)


def _column(work: Spread, boxes: dict[Box, list[Box]], position: int, type: ArrayType) -> Spread:
    return work.mapped(type.shape, lambda box: boxes[box][position])


class _OperationStep(ShardStep):
    def __init__(self, node: OperationNode, work: Spread, is_tiling: bool):
        self._node, self._rule, self.work, self.source = node, node.rule, work, node.equation.source
        self.is_fence = bool(node.equation.effects) or node.equation.primitive is ops.barrier
        self._reads = {box: node.rule.needs(box) for box in work.holders}
        self._gives = {box: node.rule.results(box) for box in work.holders}
        operands = [node.operands[source] for source in node.rule.sources]
        self.needs = [
            Need(x, _column(work, self._reads, k, x.type)) for k, x in enumerate(operands)
        ]
        self.spreads = [
            _column(work, self._gives, k, x.type) for k, x in enumerate(node.equation.outputs)
        ]
        self.is_repeated = not is_tiling
        self.waits = is_tiling and any(len(cut) > 1 for cut in work.cuts[node.rule.result_axes :])
        if self.waits and not self.spreads[0].is_split:
            self.spreads = [everywhere(self.spreads[0].shape, node.mesh.size)]

    @property
    def makes(self) -> list[Need]:  # type: ignore[override]
        return list(map(Need, self._node.results, self.spreads))

    def _computed(self, store: BlockStore, box: Box) -> Sequence[Array]:
        pairs = zip(self.needs, self._reads[box], strict=True)
        return self._rule.compute(box, [store.read(need.quantity, part) for need, part in pairs])

    def emit(self, store: BlockStore) -> None:
        if self.waits:
            return self._emit_combined(store)
        for box in store.own_boxes(self.work):
            results = zip(
                self._node.results, self._gives[box], self._computed(store, box), strict=True
            )
            for result in results:
                store.put(*result)

    def _emit_combined(self, store: BlockStore) -> None:
        """Each box of the work counts once, on the first shard that has it."""
        combine, (result,), mesh = self._rule.combine, self._node.results, self._node.mesh
        assert combine is not None
        for part, team in self._own_teams():
            terms = [
                self._computed(store, box)[0]
                for box, holders in self.work.holders.items()
                if holders[0] in mesh.local_shards and self._gives[box] == [part]
            ]
            if not terms:
                own = ops.broadcast(
                    neutral(combine.operation, result.type.dtype), box_shape(part), ()
                )
            elif not terms[1:] or (combine is ops.reduce_sum and is_inexact(result.type.dtype)):
                # A reduction would start from 0.0, and lose the sign of a -0.0 that was read.
                own = functools.reduce(ops.add, terms)
            else:
                own = combine(ops.concatenate([term[None] for term in terms], 0), (0,))
            store.put(result, part, messages.combined(own, combine, None, team))

    def _own_teams(self) -> Iterator[tuple[Box, tuple[int, ...]]]:
        """Each part of the result that this rank has, with all the ranks that have it."""
        mesh = self._node.mesh
        for part, holders in self.spreads[0].holders.items():
            if any(shard in mesh.local_shards for shard in holders):
                yield part, tuple(sorted(set(map(mesh.rank_of, holders))))

    def teams(self) -> Iterator[Team]:
        return (team for _, team in (self._own_teams() if self.waits else ()))

    def messages(self) -> Iterator[str]:
        if self.waits:
            part = self._node.results[0].type.with_shape(
                box_shape(next(iter(self.spreads[0].holders)))
            )
            yield f"all-reduce ({self._rule.combine}) of {part}, at {line_of(self.source)}"


class _FallibleStep(_OperationStep):
    """Every rank runs it, so that all raise its error and none is left waiting for a message."""

    def __init__(self, node: OperationNode, needed: Sequence[Spread]):
        super().__init__(node, everywhere(node.rule.shape, node.mesh.size), is_tiling=False)
        self._is_used = any(spread.boxes_of(node.mesh.local_shards) for spread in needed)

    def emit(self, store: BlockStore) -> None:
        super().emit(store)
        if not self._is_used:
            # This is never called, but keeps the compiler from dropping the step as dead code.
            observe(False, len, (list(map(store.read_all, self.makes)),), {})
