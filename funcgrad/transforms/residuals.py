"""Chooses which values a gradient stores, and which it computes again from those.

The linear part of a split needs residuals from the known part. Storing them all is seldom best:
for `x * y + z`, needed together with `x * y`, it is enough to store what those are made from, and
an input may be at hand anyway. The cheapest choice is a minimum cut of the known part's graph, in
which a value costs its bytes and only cheap equations may lie behind the cut.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from funcgrad.core.array import Array
from funcgrad.core.program import Atom, Equation, Program, Var, cached_on_program
from funcgrad.core.pruning import without_dead_code
from funcgrad.core.subset import Subset
from funcgrad.loopir.values import is_small
from funcgrad.primitives.reductions import Reduction
from funcgrad.transforms.splitting import Split


class InputCost(enum.Enum):
    """What it takes to have a known input again in the linear part."""

    # Nothing. Values made from such inputs alone are free too, since they leave the loop.
    INVARIANT = enum.auto()
    # Nothing.
    FREE = enum.auto()
    # It must be kept alive, which costs its size, but it need not be copied.
    HELD = enum.auto()
    # It is overwritten, as a loop's carry is, so it must be stored.
    TRANSIENT = enum.auto()


class ResidualPlan(NamedTuple):
    # known inputs -> known results, stored values
    known: Program
    # stored values, the `reused` known inputs -> residuals
    restore: Program
    reused: Subset

    def residuals(self, stored: Sequence[Array], known_inputs: Sequence[Array]) -> list[Array]:
        return self.restore(*stored, *self.reused.pick(known_inputs))


# Values that take fewer bytes to store than they hold, each with that number.
Discounts: TypeAlias = tuple[tuple[Atom, int], ...]


def plan_residuals(
    split: Split, costs: Sequence[InputCost], discounts: Discounts = ()
) -> ResidualPlan:
    """Store the fewest bytes from which cheap equations give all residuals."""
    return _plan_residuals(split.known, split.unknown_results.count(False), tuple(costs), discounts)


@cached_on_program
def _plan_residuals(
    known: Program, results: int, costs: tuple[InputCost, ...], discounts: Discounts
) -> ResidualPlan:
    cost_of = dict(zip(known.inputs, costs, strict=True))
    residuals, graph = known.outputs[results:], _graph_of(known, cost_of, discounts)
    cut = graph.cut([atom for atom in residuals if isinstance(atom, Var)])
    stored = [variable for variable in cut if cost_of.get(variable) is not InputCost.HELD]
    reused = Subset(cost is not InputCost.TRANSIENT for cost in costs)
    storing = Program(known.inputs, known.equations, known.outputs[:results] + stored)
    restore = computed_from(known, stored + reused.pick(known.inputs), residuals)
    return ResidualPlan(without_dead_code(storing), restore, reused)


def _graph_of(known: Program, cost_of: dict[Var, InputCost], discounts: Discounts) -> _FlowGraph:
    """The values that cannot be had again for free hang from the source."""
    invariant = {variable for variable, cost in cost_of.items() if cost is InputCost.INVARIANT}
    graph = _FlowGraph(dict(discounts))
    for variable, cost in cost_of.items():
        graph.add_value(
            variable, [_SOURCE] if cost in (InputCost.HELD, InputCost.TRANSIENT) else []
        )
    for equation in known.equations:
        operands = [atom for atom in equation.inputs if isinstance(atom, Var)]
        if not equation.effects and invariant.issuperset(operands):
            invariant.update(equation.outputs)
        repeatable = invariant.issuperset(equation.outputs) or _is_cheap(equation)
        for variable in equation.outputs:
            graph.add_value(variable, operands if repeatable else [_SOURCE])
    return graph


def _is_cheap(equation: Equation) -> bool:
    if isinstance(equation.primitive, Reduction):
        return is_small(equation.inputs[0].type)
    return equation.primitive.cost is not None and not equation.effects


def computed_from(known: Program, given: list[Var], wanted: Sequence[Atom]) -> Program:
    """The part of a program that makes the `wanted` values from the `given` ones."""
    needed, equations = set(wanted) - set(given), []
    available = set(given)
    for equation in reversed(known.equations):
        if needed.intersection(equation.outputs):
            equations.append(equation)
            needed.update(atom for atom in equation.inputs if atom not in available)
    return Program(given, equations[::-1], wanted)


_SOURCE, _SINK = "source", "sink"


class _FlowGraph:
    """Each value is an edge from (value,) to itself, with its size as capacity (Dinic, 1970)."""

    def __init__(self, sizes: dict[Atom, int]) -> None:
        self.sizes = sizes
        self.spare: defaultdict[Hashable, dict[Hashable, float]] = defaultdict(dict)
        self.values: list[Var] = []

    def _connect(self, start: Hashable, end: Hashable, capacity: float) -> None:
        self.spare[start][end] = capacity
        self.spare[end].setdefault(start, 0)

    def add_value(self, value: Var, origins: Sequence[Hashable]) -> None:
        self.values.append(value)
        self._connect((value,), value, self.sizes.get(value, value.type.nbytes) + 1)
        for origin in origins:
            self._connect(origin, (value,), math.inf)

    def cut(self, wanted: Sequence[Var]) -> list[Var]:
        """Of the minimum cuts, the one nearest to `wanted`, which recomputes least."""
        for value in wanted:
            self._connect(value, _SINK, math.inf)
        while _SOURCE in (distance := self._distances_to_sink()):
            self._saturate(distance)
        return [value for value in self.values if value in distance and (value,) not in distance]

    def _distances_to_sink(self) -> dict[Hashable, int]:
        distance: dict[Hashable, int] = {_SINK: 0}
        waiting: deque[Hashable] = deque([_SINK])
        while waiting:
            node = waiting.popleft()
            for before in self.spare[node]:
                if before not in distance and self.spare[before][node] > 0:
                    distance[before] = distance[node] + 1
                    waiting.append(before)
        return distance

    def _saturate(self, distance: dict[Hashable, int]) -> None:
        """Send flow along shortest paths until none is left."""
        onward = {
            node: [end for end in self.spare[node] if distance.get(end) == steps - 1]
            for node, steps in distance.items()
        }
        path: list[Hashable] = [_SOURCE]
        while path:
            node = path[-1]
            if node == _SINK:
                self._send(path)
                del path[1:]
            elif not onward[node]:
                path.pop()
                if path:
                    onward[path[-1]].pop()
            elif self.spare[node][onward[node][-1]] > 0:
                path.append(onward[node][-1])
            else:
                onward[node].pop()

    def _send(self, path: list[Hashable]) -> None:
        edges = list(itertools.pairwise(path))
        amount = min(self.spare[start][end] for start, end in edges)
        for start, end in edges:
            self.spare[start][end] -= amount
            self.spare[end][start] += amount
