"""A program as the partitioner sees it: values with homes, and the steps that make them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from funcgrad.core.array import Array
from funcgrad.core.boxes import Spread
from funcgrad.core.errors import FuncgradError, GatherWarning, warn
from funcgrad.core.mesh import NamedSharding
from funcgrad.core.program import Equation
from funcgrad.core.source import Source, replayed_source
from funcgrad.core.trace import EVALUATION, under
from funcgrad.core.types import ArrayType, NDArray
from funcgrad.core.world import Team

if TYPE_CHECKING:
    from funcgrad.partitioner.blocks import BlockStore

# A longer formula for some indices is not worked out beforehand.
_DEEPEST_RECIPE = 40


class Recipe:
    """How to compute a value that depends on no argument. It is done only for indices."""

    def __init__(self, origin: Array | Equation, operands: Sequence[Recipe] = ()):
        self._origin, self._operands = origin, operands
        self.depth: int = 1 + max((each.depth for each in operands), default=0)

    @staticmethod
    def of(equation: Equation, operands: Sequence[Recipe | None]) -> Recipe | None:
        known = [each for each in operands if each and each.depth < _DEEPEST_RECIPE]
        is_plain = not equation.programs and not equation.primitive.multiple_results
        return Recipe(equation, known) if is_plain and len(known) == len(operands) else None

    def value(self) -> NDArray | None:
        try:
            with under(EVALUATION):
                return self._evaluated({})._value
        except FuncgradError:
            # The program raises this itself, if it ever comes here.
            return None

    def _evaluated(self, done: dict[Recipe, Array]) -> Array:
        if not isinstance(self._origin, Equation):
            return self._origin
        if self not in done:
            done[self] = self._origin.apply([x._evaluated(done) for x in self._operands])[0]
        return done[self]


class Traits(NamedTuple):
    """What the forward pass knows of a value."""

    # A tiling. With None the value is free: it has no place of its own, as a constant has none.
    home: Spread | None
    # How many elements it is made from, and so would travel if it were split in another way.
    weight: int
    recipe: Recipe | None = None


@dataclass(eq=False)
class Quantity:
    """A value of the program on whole arrays."""

    type: ArrayType
    traits: Traits
    constant: Array | None = None
    # The sharding that the user has asked it to have.
    sharding: NamedSharding | None = None

    @property
    def home(self) -> Spread | None:
        return self.traits.home

    @property
    def is_spun_out(self) -> bool:
        """Whether it is made from far fewer numbers than it has, as a random field is."""
        return 4 * self.traits.weight <= self.type.size


class Need(NamedTuple):
    """Each shard is to have its box of the spread."""

    quantity: Quantity
    spread: Spread


class Demands:
    """What the later steps of a program need of each value."""

    def __init__(self) -> None:
        self._spreads: dict[Quantity, list[Spread]] = {}
        # The values of which several shards keep one element, and so must get the same bits.
        self.shared: set[Quantity] = set()

    def __getitem__(self, quantity: Quantity) -> Sequence[Spread]:
        return self._spreads.get(quantity, ())

    def add(self, step: ShardStep) -> None:
        passes_on = step.is_repeated and any(x in self.shared for x, _ in step.makes)
        for quantity, spread in step.needs:
            if spread.holders and spread not in self[quantity]:
                self._spreads.setdefault(quantity, []).append(spread)
            if passes_on or any(shards[1:] for shards in spread.holders.values()):
                self.shared.add(quantity)


class ShardStep:
    """Something that all shards do at one point of the program, each for its own boxes."""

    source: Source
    needs: Sequence[Need] = ()
    makes: Sequence[Need] = ()
    # Whether no other step may be moved across it.
    is_fence = False
    # Whether its results come only after messages of its own.
    waits = False
    # Whether shards may repeat parts of each other's work.
    is_repeated = False

    def emit(self, store: BlockStore) -> None:
        """Trace it for the shards of this process."""
        raise NotImplementedError

    def messages(self) -> Iterator[str]:
        """A line for each of its rounds of messages."""
        return iter(())

    def teams(self) -> Iterator[Team]:
        """The groups of ranks that need a communicator."""
        return iter(())


class GraphNode:
    """An equation."""

    results: list[Quantity]
    # The lines at which it gathers a split array, each with the reason, outside any branch.
    gathers: Mapping[Source, str] = {}
    # The plans of its body or of its cases.
    graphs: Sequence[ShardGraph] = ()

    def steps(self, demands: Demands) -> list[ShardStep]:
        """What makes its results, given the parts of them that later steps need."""
        raise NotImplementedError


@dataclass(eq=False)
class ShardGraph:
    inputs: list[Quantity]
    nodes: list[GraphNode]
    outputs: list[Quantity]

    @property
    def gathers(self) -> dict[Source, str]:
        return {line: why for node in self.nodes for line, why in node.gathers.items()}

    @property
    def may_gather(self) -> bool:
        """Whether it does, or one of its branches would."""
        return any(x.gathers or any(each.may_gather for each in x.graphs) for x in self.nodes)


class GatherWarner:
    """Warns once for each line of one program."""

    def __init__(self) -> None:
        self._warned: set[Source] = set()

    def __call__(self, gathers: Mapping[Source, str]) -> None:
        for source, reason in gathers.items():
            if source in self._warned:
                continue
            token = replayed_source.set(source)
            try:
                warn(
                    f"{reason} Every shard gathers all of it, at {line_of(source)}. Split another "
                    "axis, or ask for the gather with lax.with_sharding_constraint.",
                    GatherWarning,
                )
            finally:
                replayed_source.reset(token)
            self._warned.add(source)


def line_of(source: Source) -> str:
    return f"{source.file}:{source.line}"
