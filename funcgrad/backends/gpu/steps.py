"""The host's part of a program: launches, loops of them, and calls of libraries."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from funcgrad.core import errors
from funcgrad.core.types import ArrayType
from funcgrad.loopir.statements import Failure

# Swaps mostly repeat after 1, 2, 3, 4 or 6 steps, so one graph of this many serves a whole loop.
_STEPS_IN_A_GRAPH = 12
_MOST_GRAPHS = 16


class Word(NamedTuple):
    """A number that the host must fetch from the state."""

    position: int


class View(NamedTuple):
    """A row-major array that starts `start` bytes into a block of memory."""

    block: int
    start: int
    type: ArrayType


@dataclass
class Run:
    """One call of a program. Blocks of `memory` change places as it goes."""

    cupy: Any
    kernels: Callable[[str], Any]
    memory: list[Any]
    state: Any
    failures: Sequence[Failure]

    def fetch_state(self) -> list[int]:
        """Wait for the device, and raise the error of any check that has failed."""
        words: list[int] = self.state.get().tolist()
        if words[0]:
            error, what, fix, source = self.failures[words[0] - 1]
            raise getattr(errors, error)(what.format(words[1]), fix=fix, source=source)
        return words

    def check(self) -> None:
        if self.failures:
            self.fetch_state()

    def number(self, value: int | Word) -> int:
        return self.fetch_state()[value.position] if isinstance(value, Word) else value

    def array(self, view: View) -> Any:
        if not view.type.size:
            return self.cupy.empty(*view.type)
        return self.cupy.ndarray(*view.type, memptr=self.memory[view.block].data + view.start)

    def perform(self, steps: Sequence[Step]) -> None:
        for step in steps:
            step.run(self)


class Step:
    # Whether a CUDA graph can hold it: it neither waits for the device nor calls a library.
    can_replay = False

    def run(self, run: Run) -> None:
        raise NotImplementedError


@dataclass
class Launch(Step):
    kernel: str
    blocks: int
    threads: int
    arguments: list[int]
    # For each block that the kernel may exchange, the word in which it leaves the new address.
    swapped: dict[int, int]

    def __post_init__(self) -> None:
        self.can_replay = not self.swapped

    def run(self, run: Run) -> None:
        memory = run.memory
        arguments = (run.state, *[memory[position] for position in self.arguments])
        run.kernels(self.kernel)((self.blocks,), (self.threads,), arguments)
        if self.swapped:
            blocks = {memory[position].data.ptr: memory[position] for position in self.swapped}
            words = run.fetch_state()
            for position, word in self.swapped.items():
                memory[position] = blocks[words[word]]


@dataclass
class Swap(Step):
    first: int
    second: int
    can_replay = True

    def run(self, run: Run) -> None:
        memory = run.memory
        memory[self.first], memory[self.second] = memory[self.second], memory[self.first]


@dataclass
class Library(Step):
    function: Callable[[Any, Sequence[Any], Sequence[Any]], None]
    inputs: list[View]
    outputs: list[View]

    def run(self, run: Run) -> None:
        # Outside code must not see what comes of a bad index.
        run.check()
        self.function(run.cupy, [*map(run.array, self.inputs)], [*map(run.array, self.outputs)])


@dataclass
class Choice(Step):
    index: int | Word
    branches: list[list[Step]]

    def run(self, run: Run) -> None:
        run.perform(self.branches[run.number(self.index)])


@dataclass
class Loop(Step):
    count: int | Word
    condition: int | Word
    body: list[Step]
    # By the addresses that it was captured with: a graph, and where it leaves each block.
    _graphs: dict[Hashable, tuple[Any, list[int]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._replays = self.condition == 1 and all(step.can_replay for step in self.body)
        is_short = isinstance(self.count, int) and self.count <= _STEPS_IN_A_GRAPH
        self.can_replay = self._replays and is_short

    def run(self, run: Run) -> None:
        remaining = run.number(self.count)
        if self._replays and remaining >= 3 * _STEPS_IN_A_GRAPH:
            # CuPy loads a kernel when it first runs, which must not happen during a capture.
            run.perform(self.body)
            graphs, remaining = divmod(remaining - 1, _STEPS_IN_A_GRAPH)
            for _ in range(graphs):
                self._replay(run)
        while remaining > 0 and run.number(self.condition):
            run.perform(self.body)
            remaining -= 1

    def _replay(self, run: Run) -> None:
        addresses = (run.state.data.ptr, *[block.data.ptr for block in run.memory])
        found = self._graphs.get(addresses)
        if found is None:
            if len(self._graphs) >= _MOST_GRAPHS:
                self._graphs = {}
            found = self._graphs[addresses] = self._captured(run)
        graph, order = found
        graph.launch()
        run.memory[:] = [run.memory[position] for position in order]

    def _captured(self, run: Run) -> tuple[Any, list[int]]:
        trial = Run(run.cupy, run.kernels, list(run.memory), run.state, run.failures)
        # The default stream cannot be captured.
        with run.cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                trial.perform(self.body * _STEPS_IN_A_GRAPH)
            finally:
                graph = stream.end_capture()
        positions = {id(block): position for position, block in enumerate(run.memory)}
        pairs = enumerate(zip(run.memory, trial.memory, strict=True))
        return graph, [at if old is new else positions[id(new)] for at, (old, new) in pairs]
