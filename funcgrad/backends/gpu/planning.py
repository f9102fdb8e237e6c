"""Turns a scheduled routine into CUDA source, and the steps by which the host runs it."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from funcgrad.backends.gpu import steps
from funcgrad.backends.gpu.kernels import KernelWriter
from funcgrad.backends.gpu.outside import LibraryCall
from funcgrad.backends.gpu.schedule import (
    Ensemble,
    Grid,
    HostFor,
    HostSwitch,
    copying,
    on_a_grid,
    scheduled,
)
from funcgrad.backends.gpu.unit import Memory, Unit
from funcgrad.loopir.expression import Expr
from funcgrad.loopir.statements import Block, Failure, Move, Routine, Statement
from funcgrad.loopir.values import Stored

_LAUNCHED_ALONE = (Grid, Ensemble, HostFor, HostSwitch, LibraryCall, Move)
# NVRTC's time grows faster than a kernel's length, and a kernel's parameters are limited.
_MOST_STATEMENTS_IN_A_KERNEL = 48


class Plan(NamedTuple):
    source: str
    steps: list[steps.Step]
    # The inputs, then the outputs, then all the others. Steps refer to them by position.
    memory: list[Memory]
    state_size: int
    failures: list[Failure]


def plan_routine(routine: Routine) -> Plan:
    """Call it inside the routine's `expression_scope`."""
    block = scheduled(routine.body)
    planner = _Planner(Unit(block))
    unit = planner.unit
    for buffer in [*routine.inputs, *routine.outputs]:
        planner.position(unit.memory(buffer))
    planned = planner.planned(block)
    return Plan(unit.source(), planned, [*planner.positions], unit.state_size, [*unit.failures])


def _in_parts(run: Block) -> list[Block]:
    starts = range(0, len(run), _MOST_STATEMENTS_IN_A_KERNEL)
    return [run[start : start + _MOST_STATEMENTS_IN_A_KERNEL] for start in starts]


class _Planner:
    def __init__(self, unit: Unit):
        self.unit = unit
        self.positions: dict[Memory, int] = {}

    def position(self, memory: Memory) -> int:
        return self.positions.setdefault(memory, len(self.positions))

    def planned(self, block: Block) -> list[steps.Step]:
        result: list[steps.Step] = []
        for alone, group in itertools.groupby(block, lambda x: isinstance(x, _LAUNCHED_ALONE)):
            run = list(group)
            result += map(self._step, run) if alone else map(self._launch, _in_parts(run))
        return result

    def _step(self, statement: Statement) -> steps.Step:
        match statement:
            case HostFor():
                count, condition = map(self._number, statement.expressions())
                return steps.Loop(count, condition, self.planned(statement.body))
            case HostSwitch():
                branches = list(map(self.planned, statement.branches))
                return steps.Choice(self._number(statement.index), branches)
            case LibraryCall():
                inputs, outputs = (list(map(self._view, each)) for each in statement.arrays)
                return steps.Library(statement.function, inputs, outputs)
            case Move() if statement in self.unit.plan.swaps:
                pair = map(self.unit.memory, (statement.target, statement.source))
                return steps.Swap(*map(self.position, pair))
            case Move():
                return self._launch(on_a_grid(copying(statement)))
        return self._launch([statement])

    def _launch(self, block: Block) -> steps.Launch:
        writer = KernelWriter(self.unit, block)
        name = self.unit.add_kernel(writer.text())
        swapped = {self.position(memory): self.unit.word(memory) for memory in writer.swapped}
        return steps.Launch(
            name, *writer.shape, list(map(self.position, writer.parameters)), swapped
        )

    def _number(self, value: Expr) -> int | steps.Word:
        return int(value.data) if value.op == "constant" else steps.Word(self.unit.word(value))

    def _view(self, array: Stored) -> steps.View:
        start = array.offset.data * array.type.dtype.itemsize
        return steps.View(self.position(self.unit.memory(array.buffer)), start, array.type)
