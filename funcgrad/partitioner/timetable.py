"""Finds the steps that a graph's results need, and orders them so that messages share rounds."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from funcgrad.core.array import Array
from funcgrad.core.boxes import Spread, everywhere
from funcgrad.core.mesh import Mesh
from funcgrad.core.source import Source, replayed_source
from funcgrad.core.subset import Subset
from funcgrad.core.world import Team
from funcgrad.partitioner.blocks import BlockStore
from funcgrad.partitioner.graph import Demands, Need, Quantity, ShardGraph, ShardStep, line_of
from funcgrad.partitioner.spreads import clustered, most_missing

# Larger messages than both of these are sent only when they are needed, to save memory.
_HALO_SHARE, _HALO_BYTES = 1 / 4, 1 << 16


class Timetable:
    """The steps that give each shard its box of the `wanted` spreads of the graph's outputs.

    An input comes at its home, or whole if it has none. One that is `supplied` comes in the parts
    that the steps need, so that a loop does not fetch the halo of a constant again and again.
    """

    def __init__(
        self,
        graph: ShardGraph,
        wanted: Sequence[Spread],
        supplied: Subset,
        mesh: Mesh,
        source: Source,
    ):
        self._mesh, self.outputs = mesh, list(map(Need, graph.outputs, wanted))
        last = ShardStep()
        last.needs, last.source = self.outputs, source
        steps, demands = _needed_steps(graph, last)
        # For each input, the spreads in which it comes.
        self.inputs = [
            clustered(demands[x])
            if is_supplied
            else [x.home or everywhere(x.type.shape, mesh.size)]
            for x, is_supplied in zip(graph.inputs, supplied, strict=True)
        ]
        self._given = [
            Need(x, y) for x, own in zip(graph.inputs, self.inputs, strict=True) for y in own
        ]
        self._made: defaultdict[Quantity, list[Spread]] = defaultdict(list)
        for quantity, spread in itertools.chain(self._given, *(step.makes for step in steps)):
            self._made[quantity].append(spread)
        self._tilings: dict[Quantity, Spread] = {}
        self._steps: list[ShardStep] = []
        self._received: set[Need] = set()
        for _, stretch in itertools.groupby(steps, lambda step: step.is_fence and step):
            self._add(list(stretch))
        self._steps.remove(last)

    def _is_remote(self, need: Need) -> bool:
        quantity, spread = need
        if quantity.constant is not None or not spread.holders:
            return False
        if any(spread <= each for each in self._made[quantity]):
            return False
        (self._tilings[quantity],) = self._made[quantity]
        return True

    def _is_halo(self, need: Need) -> bool:
        tiling = self._tilings[need.quantity]
        missing = most_missing(need.spread, tiling)
        is_few = missing * need.quantity.type.dtype.itemsize <= _HALO_BYTES
        return is_few or missing <= _HALO_SHARE * tiling.largest

    def _add(self, steps: Sequence[ShardStep]) -> None:
        """A halo goes with all others whose values are ready after equally many rounds."""
        remote = {step: list(filter(self._is_remote, step.needs)) for step in steps}
        order = {step: position for position, step in enumerate(steps)}
        makers: defaultdict[Quantity, list[ShardStep]] = defaultdict(list)
        depths: defaultdict[Quantity, int] = defaultdict(int)
        rounds: defaultdict[int, dict[Need, None]] = defaultdict(dict)
        for step in steps:
            before = [depths[x.quantity] + (x in remote[step]) for x in step.needs]
            for need in filter(self._is_halo, remote[step]):
                rounds[depths[need.quantity]][need] = None
            for quantity, _ in step.makes:
                makers[quantity].append(step)
                depths[quantity] = max(depths[quantity], max(before, default=0) + step.waits)

        def unplaced_before(needs: Iterable[Need]) -> list[ShardStep]:
            found: set[ShardStep] = set()
            waiting = list(needs)
            while waiting:
                for step in makers[waiting.pop().quantity]:
                    if step in order and step not in found:
                        found.add(step)
                        waiting += step.needs
            return sorted(found, key=order.__getitem__)

        def place(step: ShardStep) -> None:
            if order.pop(step, None) is None:
                return
            for need in remote[step]:
                if need not in self._received:
                    halos = rounds[depths[need.quantity]]
                    together = [x for x in halos if x not in self._received]
                    together = together if need in halos else [need]
                    for earlier in unplaced_before(together):
                        place(earlier)
                    self._received.update(together)
                    self._steps.append(_MessageRound(together, self._tilings, step.source))
            self._steps.append(step)

        for step in steps:
            place(step)

    def run(self, blocks: Iterable[Sequence[Array]]) -> list[list[Array]]:
        """From this process's blocks of each of the `inputs`' spreads to those of the outputs."""
        store = BlockStore(self._mesh, self._tilings)
        for need, own in zip(self._given, blocks, strict=True):
            store.put_all(need, own)
        token = replayed_source.set(None)
        try:
            for step in self._steps:
                replayed_source.set(step.source)
                step.emit(store)
            return list(map(store.read_all, self.outputs))
        finally:
            replayed_source.reset(token)

    def messages(self) -> list[str]:
        return [line for step in self._steps for line in step.messages()]

    def teams(self) -> Iterator[Team]:
        return (team for step in self._steps for team in step.teams())


def _needed_steps(graph: ShardGraph, last: ShardStep) -> tuple[list[ShardStep], Demands]:
    """The steps in the program's order, and all the spreads in which each value is needed."""
    demands, steps = Demands(), [last]
    demands.add(last)
    for node in reversed(graph.nodes):
        for step in node.steps(demands):
            steps.append(step)
            demands.add(step)
    return steps[::-1], demands


class _MessageRound(ShardStep):
    def __init__(self, needs: Sequence[Need], tilings: dict[Quantity, Spread], source: Source):
        self.needs, self._tilings, self.source = needs, tilings, source

    def emit(self, store: BlockStore) -> None:
        store.receive(self.needs)

    def messages(self) -> Iterator[str]:
        kinds = sorted(set(map(self._kind, self.needs)))
        quantities = dict.fromkeys(quantity for quantity, _ in self.needs)
        types = ", ".join(str(quantity.type) for quantity in quantities)
        yield f"{' and '.join(kinds)} of {types}, at {line_of(self.source)}"

    def _kind(self, need: Need) -> str:
        tiling, spread = self._tilings[need.quantity], need.spread
        if spread.is_somewhere_whole:
            return "all-gather" if tiling.is_split else "broadcast"
        is_across = any(len(x) == 1 < len(y) for x, y in zip(spread.cuts, tiling.cuts, strict=True))
        is_large = most_missing(spread, tiling) > _HALO_SHARE * tiling.largest
        return "all-to-all" if is_across and is_large and spread.is_split else "halo exchange"
