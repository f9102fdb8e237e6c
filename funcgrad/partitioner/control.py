"""Loops and branches. Every rank takes every step, with a body that is partitioned in its turn."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from funcgrad.core.array import Array
from funcgrad.core.boxes import Spread, everywhere, run
from funcgrad.core.mesh import Mesh
from funcgrad.core.program import Equation, Program
from funcgrad.core.subset import Subset
from funcgrad.core.types import ArrayType
from funcgrad.core.world import Team
from funcgrad.loopir.values import is_small
from funcgrad.partitioner.blocks import BlockStore
from funcgrad.partitioner.graph import (
    Demands,
    GatherWarner,
    GraphNode,
    Need,
    Quantity,
    ShardGraph,
    ShardStep,
    Traits,
    line_of,
)
from funcgrad.partitioner.operations import OperationNode, undivided
from funcgrad.partitioner.spreads import balanced, divided_again, home_from
from funcgrad.partitioner.timetable import Timetable
from funcgrad.transforms.callbacks import observe
from funcgrad.transforms.control.branch import branch
from funcgrad.transforms.control.loop import LoopPrimitive, body_and_form
from funcgrad.transforms.wrapping import Unwatched

Planner: TypeAlias = Callable[[Program, tuple[Traits, ...]], ShardGraph]
Blocks: TypeAlias = list[list[Array]]

# A free carry of this size is split if what comes after the loop needs it so.
_LARGE_BYTES = 1 << 16
_FREE_SCALAR = Traits(None, 1)


def _passed_in(operand: Quantity) -> Traits:
    """Only an array of indices keeps its recipe, so that equal bodies share their plans."""
    is_table = operand.type.ndim and operand.type.dtype.kind in "biu"
    return operand.traits if is_table else operand.traits._replace(recipe=None)


def _lasting(home: Spread | None, type: ArrayType) -> Spread | None:
    """A few numbers that one shard has are given to all, since they may decide what all do."""
    return None if home is None or (is_small(type) and not home.is_split) else home


def _better(old: Spread | None, new: Spread | None) -> Spread | None:
    if old is None or new is None:
        return old or new
    return new if 3 * new.largest < 2 * old.largest else old


def _stacked(row: Spread, length: int) -> Spread:
    return row.mapped((length, *row.shape), lambda box: (run(0, length), *box))


class _ControlNode(GraphNode):
    def __init__(self, equation: Equation, operands: Sequence[Quantity], mesh: Mesh, plan: Planner):
        self.equation, self.operands, self.mesh, self._plan = equation, operands, mesh, plan
        # Where nothing is split, every shard runs it as it is.
        self.is_free = not any(x.home for x in operands) and not equation.primitive.mesh(
            equation.params
        )

    def _set_results(self, homes: Sequence[Spread | None]) -> None:
        pairs = zip(self.equation.outputs, homes, strict=True)
        most = max((x.traits.weight for x in self.operands), default=0)
        self.results = [
            Quantity(x.type, Traits(home, min(most, x.type.size) if self.is_free else x.type.size))
            for x, home in pairs
        ]

    def _undivided(self) -> list[ShardStep]:
        work = everywhere((), self.mesh.size)
        node = OperationNode(
            self.equation, undivided(self.equation), self.operands, work, self.mesh
        )
        node.results = self.results
        return node.steps(Demands())

    def _hint(self, result: Quantity, needed: Sequence[Spread]) -> Spread | None:
        """The home of a result that is free, by what later steps need of it."""
        is_large = result.type.nbytes > _LARGE_BYTES
        if not is_large or not needed or any(each.is_somewhere_whole for each in needed):
            return None
        return home_from(balanced(needed[0], self.mesh))

    def tiling(self, home: Spread | None, type: ArrayType) -> Spread:
        return home or everywhere(type.shape, self.mesh.size)


class LoopNode(_ControlNode):
    def __init__(self, equation: Equation, operands: Sequence[Quantity], mesh: Mesh, plan: Planner):
        super().__init__(equation, operands, mesh, plan)
        self._body, self.form = body_and_form(equation.params)
        self.parts = self.form.parts(operands)
        if self.is_free:
            self._set_results([None] * len(equation.outputs))
            return
        self._graph = self._planned_body([_lasting(x.home, x.type) for x in self.parts.carry])
        self._set_results(self.homes(self._graph))
        self.graphs, self.gathers = [self._graph], self._graph.gathers
        for x in self.parts.sequences:
            if x.home and x.home.is_split and self._row_home(x) is None:
                reason = f"This scan takes its steps in turn, but they are split in a {x.type}."
                self.gathers = {**self.gathers, equation.source: reason}

    def _row_home(self, sequence: Quantity) -> Spread | None:
        if sequence.home is None:
            return None
        rows = sequence.home.mapped(sequence.type.shape[1:], lambda box: box[1:])
        rows = divided_again(rows, sequence.home, range(len(rows.shape)))
        if len(sequence.home.cuts[0]) > 1 and not (rows.is_tiling and rows.is_split):
            rows = balanced(rows, self.mesh)
        return home_from(rows)

    def _planned_body(self, carry: list[Spread | None]) -> ShardGraph:
        """A large carry that is made from little, and meets no split one, follows its like."""
        graph = self._settled(carry)
        homes = self.homes(graph)[: self.form.carries]
        alike = {home.shape: home for home in homes if home and home.is_split}
        more = [
            home
            or (alike.get(x.type.shape) if x.is_spun_out and x.type.nbytes > _LARGE_BYTES else None)
            for x, home in zip(self.parts.carry, homes, strict=True)
        ]
        return graph if more == homes or (other := self._settled(more)).may_gather else other

    def _settled(self, carry: list[Spread | None]) -> ShardGraph:
        """The body's plan, once no step would give a carry a better home than it has."""
        constants = list(map(_passed_in, self.parts.constants))
        rows = [Traits(self._row_home(x), x.type.row().size) for x in self.parts.sequences]
        while True:
            pairs = list(zip(carry, self.parts.carry, strict=True))
            traits = [Traits(home, x.type.size) for home, x in pairs]
            graph = self._plan(self._body, (_FREE_SCALAR, *constants, *traits, *rows))
            homes = (_lasting(x.home, x.type) for x in graph.outputs)
            if (following := list(map(_better, carry, homes))) == carry:
                return graph
            carry = following

    def homes(self, graph: ShardGraph) -> list[Spread | None]:
        carry = [x.home for x in self.form.parts(graph.inputs).carry]
        rows = [_lasting(x.home, x.type) if self.form.length else None for x in graph.outputs]
        return carry + [row and _stacked(row, self.form.length) for row in rows[len(carry) :]]

    def steps(self, demands: Demands) -> list[ShardStep]:
        if not self.is_free:
            return [_LoopStep(self, self._graph)]
        hints = [self._hint(x, demands[x]) for x in self.results[: self.form.carries]]
        if any(hints) and not (graph := self._planned_body(hints)).may_gather:
            return [_LoopStep(self, graph)]
        return self._undivided()


class _ControlStep(ShardStep):
    is_fence = True
    _tables: list[Timetable]

    def teams(self) -> Iterator[Team]:
        return (team for table in self._tables for team in table.teams())

    def _listed(self, heading: str, table: Timetable) -> Iterator[str]:
        if lines := table.messages():
            yield f"{heading} at {line_of(self.source)}:"
            yield from ("  " + line for line in lines)


class _LoopStep(_ControlStep):
    def __init__(self, node: LoopNode, graph: ShardGraph):
        self._node, self.source = node, node.equation.source
        form, parts, inner = node.form, node.parts, node.form.parts(graph.inputs)
        homes = zip(node.homes(graph), node.results, strict=True)
        self.makes = [Need(x, node.tiling(home, x.type)) for home, x in homes]
        wanted = [spread for _, spread in self.makes[: form.carries]]
        wanted += [
            node.tiling(_lasting(x.home, x.type), x.type) for x in graph.outputs[form.carries :]
        ]
        supplied = [False, *[True] * len(inner.constants), *[False] * form.carries]
        supplied += [x.home is None for x in inner.sequences]
        self._tables = [Timetable(graph, wanted, Subset(supplied), node.mesh, self.source)]
        given = form.parts(self._tables[0].inputs)
        rows = [[_stacked(row, form.length) for row in each] for each in given.sequences]
        self._control = Need(parts.control, *given.control)
        self._constants = _needs(parts.constants, given.constants)
        self._carry, self._sequences = (
            _needs(parts.carry, given.carry),
            _needs(parts.sequences, rows),
        )
        self.needs = [self._control, *self._constants, *self._carry, *self._sequences]

    def emit(self, store: BlockStore) -> None:
        primitive, form = self._node.equation.primitive, self._node.form
        assert isinstance(primitive, LoopPrimitive)
        constants, carry, sequences = (
            list(map(store.read_all, needs))
            for needs in (self._constants, self._carry, self._sequences)
        )

        def step(number: Array, carry: Blocks, rows: Blocks) -> tuple[Blocks, Blocks]:
            results = self._tables[0].run([[number], *constants, *carry, *rows])
            return results[: form.carries], results[form.carries :]

        (control,) = store.read_all(self._control)
        carry, stacks = primitive.stage(control, step, carry, sequences, form).run()
        for need, blocks in zip(self.makes, carry + stacks, strict=True):
            store.put_all(need, blocks)

    def messages(self) -> Iterator[str]:
        return self._listed("in each step of the loop", self._tables[0])


def _needs(operands: Sequence[Quantity], spreads: Sequence[Sequence[Spread]]) -> list[Need]:
    return [Need(x, spread) for x, own in zip(operands, spreads, strict=True) for spread in own]


class BranchNode(_ControlNode):
    """A case warns of its gathers when it is taken, which a solver's fallback may never be."""

    def __init__(
        self,
        equation: Equation,
        operands: Sequence[Quantity],
        mesh: Mesh,
        plan: Planner,
        warn: GatherWarner,
    ):
        super().__init__(equation, operands, mesh, plan)
        self.warn = warn
        self.graphs = [] if self.is_free else self._planned_cases()
        homes: list[Spread | None] = [None] * len(equation.outputs)
        for graph in self.graphs:
            homes = list(map(_better, homes, (_lasting(x.home, x.type) for x in graph.outputs)))
        self._set_results(homes)

    def _planned_cases(self) -> list[ShardGraph]:
        traits = (_FREE_SCALAR, *map(_passed_in, self.operands[1:]))
        return [self._plan(case, traits) for case in self.equation.programs]

    def steps(self, demands: Demands) -> list[ShardStep]:
        if not self.is_free:
            return [_BranchStep(self, self.graphs, [x.home for x in self.results])]
        hints = [self._hint(x, demands[x]) for x in self.results]
        return (
            [_BranchStep(self, self._planned_cases(), hints)] if any(hints) else self._undivided()
        )


class _BranchStep(_ControlStep):
    def __init__(
        self, node: BranchNode, graphs: Sequence[ShardGraph], homes: Sequence[Spread | None]
    ):
        self.source, self._warn = node.equation.source, node.warn
        self._gathers = [graph.gathers for graph in graphs]
        pairs = zip(node.results, homes, strict=True)
        self.makes = [Need(x, node.tiling(home, x.type)) for x, home in pairs]
        wanted = [spread for _, spread in self.makes]
        # What is split comes as it is, so that a branch which is not taken sends nothing.
        supplied = Subset([False, *(x.home is None for x in node.operands[1:])])
        self._tables = [Timetable(x, wanted, supplied, node.mesh, self.source) for x in graphs]
        self._cases = [_needs(node.operands, table.inputs) for table in self._tables]
        self.needs = [need for case in self._cases for need in case]

    def emit(self, store: BlockStore) -> None:
        inputs = [list(map(store.read_all, case)) for case in self._cases]
        (index,) = inputs[0][0]

        def taken(case: int) -> Blocks:
            if self._gathers[case]:
                observe(True, Unwatched(functools.partial(self._warn, self._gathers[case])), (), {})
            return self._tables[case].run(inputs[case])

        results = branch(index, taken, len(inputs))
        for need, blocks in zip(self.makes, results, strict=True):
            store.put_all(need, blocks)

    def messages(self) -> Iterator[str]:
        for case, table in enumerate(self._tables):
            yield from self._listed(f"in case {case} of the branch", table)
