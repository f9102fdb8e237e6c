"""What the kernels of one program share: its memory, its state, and its CUDA source.

The state is an array of 64-bit words on the device. The first two report a failed check. The
others hold the registers that pass from one kernel to another, or to the host.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from funcgrad.compiler.memory_plan import MemoryPlan
from funcgrad.core.types import DType, NDArray
from funcgrad.loopir.expression import Expr, walk
from funcgrad.loopir.statements import Block, Buffer, Check, Failure, all_statements

_FAILURE_WORDS = 2


@dataclass(eq=False)
class Memory:
    """A block of device memory. Those with `contents` are constants."""

    dtype: DType
    nbytes: int
    contents: NDArray | None = None

    @property
    def padded_bytes(self) -> int:
        return max(-(-self.nbytes // 8) * 8, 8)


def header(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


class Unit:
    def __init__(self, block: Block):
        self.plan = MemoryPlan(block)
        self.functions: dict[str, str] = {}
        self.failures: dict[Failure, int] = {}
        self._kernels: dict[str, str] = {}
        self._memory: dict[Hashable, Memory] = {}
        self._words: dict[Expr | Memory, int] = {}
        self._mentions = _register_mentions(block)

    def memory(self, buffer: Buffer) -> Memory:
        """Only buffers of one dtype share a block, since C assumes that others do not overlap."""
        place = self.plan.slots.get(buffer, buffer)
        key = place, buffer.dtype
        return self._memory.setdefault(key, Memory(buffer.dtype, place.nbytes, buffer.contents))

    def word(self, owner: Expr | Memory) -> int:
        """Where the state holds a register, or the address that a kernel leaves a block at."""
        return self._words.setdefault(owner, self.state_size)

    @property
    def state_size(self) -> int:
        return _FAILURE_WORDS + len(self._words)

    def shared_registers(self, block: Block) -> set[Expr]:
        """The registers of a block that something outside it uses too."""
        mentions = _register_mentions(block).items()
        return {register for register, count in mentions if count < self._mentions[register]}

    def failure(self, check: Check) -> int:
        return self.failures.setdefault(check.failure, len(self.failures) + 1)

    def add_kernel(self, text: str) -> str:
        """Return the kernel's name. Equal kernels are added once."""
        return self._kernels.setdefault(text, f"kernel_{len(self._kernels)}")

    def source(self) -> str:
        kernels = [
            f'extern "C" __global__ void __launch_bounds__(BLOCK) {name}{text}'
            for text, name in self._kernels.items()
        ]
        return "\n\n".join([header("prelude.cuh"), *self.functions.values(), *kernels]) + "\n"


def _register_mentions(block: Block) -> Counter[Expr]:
    """For each register, the number of statements that read or set it."""
    mentions: Counter[Expr] = Counter()
    for statement in all_statements(block):
        used = [x for x in walk(statement.expressions()) if x.op in ("variable", "mutable")]
        mentions.update({*used, *(x for x in statement.targets() if isinstance(x, Expr))})
    return mentions
