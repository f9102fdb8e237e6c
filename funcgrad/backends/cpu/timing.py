"""The expected time of whole statements, in processor cycles."""

from __future__ import annotations

import math

from funcgrad.backends.cpu.costs import operation_cycles
from funcgrad.backends.cpu.schedule import Nest
from funcgrad.loopir.statements import (
    Block,
    Call,
    For,
    Kernel,
    Move,
    Pointer,
    Statement,
    Switch,
    all_expressions,
)

_GUESSED_STEPS = 30


def expected_steps(loop: For) -> float:
    is_known = loop.count.op == "constant" and loop.condition.op == "constant"
    return min(loop.count.high, math.inf if is_known else _GUESSED_STEPS)


class Timing:
    def __init__(self) -> None:
        self._known: dict[Statement, float] = {}

    def of_block(self, block: Block) -> float:
        for statement in block:
            if statement not in self._known:
                self._known[statement] = self._of_statement(statement)
        return 1 + sum(self._known[statement] for statement in block)

    def _of_statement(self, statement: Statement) -> float:
        if isinstance(statement, Nest):
            return 10 + statement.cycles
        if isinstance(statement, For):
            return expected_steps(statement) * self.of_block(statement.body)
        if isinstance(statement, Switch):
            return max(map(self.of_block, statement.branches))
        if isinstance(statement, Move):
            return 1
        if isinstance(statement, Call):
            return _library_cycles(statement)
        writes = len(statement.body) if isinstance(statement, Kernel) else 0
        return writes + sum(map(operation_cycles, all_expressions([statement])))


def _library_cycles(call: Call) -> float:
    """As for a factorisation of its private buffers; others may hold a whole batch."""
    sizes = [each.buffer.size for each in call.arguments if isinstance(each, Pointer)]
    return 500 + min(max(sizes, default=0) ** 1.5 / 4, 1e6)
