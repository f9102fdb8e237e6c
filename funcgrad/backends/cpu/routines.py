"""Writes a whole routine as one native function: run(addresses of its arrays, status).

To notice Ctrl-C, or a failure on another thread, code spends the estimated time of its work from a
budget, and polls when that runs out. That would slow a short statement or loop, which instead
leaves its longest possible time as a debt to the loop around it.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from funcgrad.backends.cpu.arena import place_buffers
from funcgrad.backends.cpu.assembly import NULL, IRFunction, IRValue, Variable, number
from funcgrad.backends.cpu.blocking import blocked
from funcgrad.backends.cpu.evaluator import Evaluator, Lanes
from funcgrad.backends.cpu.forwarding import forward_stores
from funcgrad.backends.cpu.frame import POLL_INTERVAL, Frame, NativeUnit
from funcgrad.backends.cpu.held import HeldArray
from funcgrad.backends.cpu.kernels import chunk_bounds, lanes_below, write_kernel
from funcgrad.backends.cpu.lookahead import look_ahead
from funcgrad.backends.cpu.products.arrangement import multiply
from funcgrad.backends.cpu.products.epilogue import join_epilogues
from funcgrad.backends.cpu.products.plan import PlannedProduct
from funcgrad.backends.cpu.products.writer import write_product
from funcgrad.backends.cpu.rows.bands import in_bands
from funcgrad.backends.cpu.rows.columns import stored_by_columns
from funcgrad.backends.cpu.schedule import Nest, chunk_count, copying_kernel, lane_count, scheduled
from funcgrad.backends.cpu.short_loops import InlineNest, hold_short_arrays, write_inline
from funcgrad.backends.cpu.spilling import Spilled, spilled_resources
from funcgrad.backends.cpu.status import NOT_COMPILED
from funcgrad.backends.cpu.streaming import stream_stores, stream_within
from funcgrad.backends.cpu.system_calls import fetch_instructions_anew
from funcgrad.backends.cpu.tiling.loops import tile_loops
from funcgrad.backends.cpu.tiling.writer import TiledRound, write_round
from funcgrad.backends.cpu.timing import Timing, cautious_cycles, expected_steps
from funcgrad.backends.cpu.writes import write_body
from funcgrad.compiler.in_place import updated_in_place
from funcgrad.compiler.memory_plan import MemoryPlan
from funcgrad.loopir.checker import checked
from funcgrad.loopir.expression import Expr, is_constant
from funcgrad.loopir.products import replace_products
from funcgrad.loopir.statements import (
    Assign,
    Block,
    Call,
    Check,
    For,
    Invoke,
    Kernel,
    Move,
    Pointer,
    Reference,
    Routine,
    Statement,
    Store,
    Switch,
    all_expressions,
    all_statements,
    reads,
    writes,
)

ENTRY = "run"
# Letting go of the GIL is not worth it for a shorter program.
_FEWEST_CYCLES_WITHOUT_THE_GIL = 5000
# With fewer steps than this, threads and lanes are better used inside each step.
_FEWEST_PARALLEL_STEPS = 4
_FEWEST_BYTES_COPIED_BY_THREADS = 2 << 20
_LARGEST_DEBT = POLL_INTERVAL // 16


def write_routine(
    routine: Routine, has_gil: bool = True, unit: NativeUnit | None = None, repeats: float = 1
) -> NativeUnit:
    """Without `has_gil`, the caller is native code that may not hold the GIL.

    It is written into `unit` if one is given, and is expected to be called `repeats` times.
    """
    replace_products(routine.body, multiply)
    join_epilogues(routine.body)
    routine.body = scheduled(stored_by_columns(routine.body))
    body = tile_loops(checked(routine).body)
    body = routine.body = blocked(in_bands(updated_in_place(body)))
    look_ahead(body)
    stream_stores(body)
    forward_stores(body)
    held = hold_short_arrays(body)
    plan, timing, unit = MemoryPlan(body), Timing(), unit or NativeUnit()
    unit.spilled = spilled_resources(routine, plan)
    frame = Frame(unit)
    function = frame.function
    addresses, frame.status = function.parameter("ptr"), function.parameter("ptr")
    # Neither the time of a loop is known, nor that of a call, which may wait for another rank.
    may_be_long = any(isinstance(statement, For | Call) for statement in all_statements(body))
    if has_gil and (may_be_long or timing.of_block(body) > _FEWEST_CYCLES_WITHOUT_THE_GIL):
        state = function.call("python.PyEval_SaveThread", [], "ptr")
        frame.at_exit("python.PyEval_RestoreThread", state)
    place_buffers(frame, plan, plan.slots)
    frame.held = {buffer: HeldArray(function, buffer) for buffer in held}
    for position, buffer in enumerate([*routine.inputs, *routine.outputs]):
        frame.define(buffer, function.load(function.offset(addresses, "ptr", position), "ptr"))
        frame.end_long_block()
    _BlockWriter(frame, plan, timing, repeats=repeats).write(body)
    frame.finish(ENTRY, exported=True)
    return unit


@dataclass
class _BlockWriter:
    """With several lanes, each runs its own step of an independent loop, under a mask."""

    frame: Frame
    plan: MemoryPlan
    timing: Timing
    lanes: Lanes = dataclasses.field(default_factory=Lanes)
    # How often the block is expected to run in one call, and whether threads are already at work.
    repeats: float = 1
    on_threads: bool = False

    @property
    def function(self) -> IRFunction:
        return self.frame.function

    def evaluator(self) -> Evaluator:
        return Evaluator(self.frame, self.lanes)

    def masked(self, mask: IRValue | None) -> _BlockWriter:
        return dataclasses.replace(self, lanes=self.lanes._replace(mask=mask))

    def write(self, block: Block) -> float:
        """Write the block and return its debt, as the methods for its statements do."""
        debt = 1.0
        for statement in block:
            self.frame.end_long_block()
            cycles = self._statement(statement)
            if cycles > _LARGEST_DEBT:
                self.frame.spend(cycles)
            else:
                debt += cycles
        return debt

    def _statement(self, statement: Statement) -> float:
        match statement:
            case For():
                return self._for(statement)
            case Switch():
                return self._switch(statement)
            case Move():
                return self._move(statement)
            case TiledRound():
                write_round(self.frame, statement, self.repeats)
                return POLL_INTERVAL
            case Assign():
                self._assign(statement)
            case InlineNest():
                write_inline(self.frame, statement)
            case Nest():
                write_kernel(self.frame, statement, self.repeats)
            case PlannedProduct():
                write_product(self.frame, statement)
            case Kernel():
                write_body(self.frame, self.evaluator(), statement.body)
            case Store() | Check():
                write_body(self.frame, self.evaluator(), [statement])
            case Invoke():
                self._invoke(statement)
            case Call():
                self._call(statement)
            case _:
                raise AssertionError(statement)
        return cautious_cycles(statement)

    def _assign(self, assign: Assign) -> None:
        values = list(map(self.evaluator(), assign.values))
        for register, value in zip(assign.registers, values, strict=True):
            if register.op == "variable":
                self.frame.define(register, value)
            else:
                self._set(register, self.function.splat(value, self.lanes.width))

    def _set(self, register: Expr, value: IRValue) -> None:
        if register not in self.frame.places:
            kind = Spilled if register in self.frame.unit.spilled else Variable
            self.frame.places[register] = kind(self.function, value, initialise=False)
        variable, mask = self.frame.places[register], self.lanes.mask
        assert isinstance(variable, Variable)
        variable.set(value if mask is None else self.function.select(mask, value, variable.get()))

    def _for(self, loop: For) -> float:
        inner = dataclasses.replace(self, repeats=self.repeats * expected_steps(loop))
        is_parallel = loop.independent and loop.count.op == "constant" and self.lanes.width == 1
        if is_parallel and loop.count.data >= (2 if loop.shards else _FEWEST_PARALLEL_STEPS):
            return inner._in_parallel(loop)
        return inner._in_sequence(loop)

    def _in_sequence(self, loop: For) -> float:
        function, count = self.function, self.evaluator()(loop.count)
        step = Variable(function, number(0))
        with function.forever() as done:
            position = self.frame.places[loop.step] = step.get()
            # A lane that has stopped changes nothing, so its test stays false.
            goes_on = function.compare("slt", *function.aligned(position, count))
            if not is_constant(loop.condition, True):
                goes_on = function.binary(
                    "and", *function.aligned(goes_on, self.evaluator()(loop.condition))
                )
            mask = self.lanes.mask
            if goes_on.lanes > 1:
                mask = goes_on = function.both(goes_on, mask) or goes_on
            function.jump_if(function.binary("xor", function.any(goes_on), 1), done)
            debt = self.masked(mask)._step(loop)
            step.set(function.binary("add", position, 1))
        return debt

    def _step(self, loop: For) -> float:
        """Write the body of a loop, and return the debt of all its steps."""
        cycles = self.write(loop.body)
        if loop.count.high * cycles <= _LARGEST_DEBT:
            return max(loop.count.high, 0) * cycles
        self.frame.spend(cycles)
        return 0

    def _in_parallel(self, loop: For) -> float:
        count, private = loop.count.data, self.plan.local_to(loop)
        in_lanes = not private and all(map(_suits_lanes, all_statements(loop.body)))
        most_lanes = count // 2 if loop.shards else count
        lanes = lane_count(all_expressions(loop.body), most_lanes) if in_lanes else 1
        steps = math.ceil(count / lanes)
        cycles = steps * self.timing.of_block(loop.body)
        chunks = 1 if self.on_threads else chunk_count(cycles, steps)
        if chunks == 1:
            return self._steps(loop, lanes, chunks)
        written = writes([loop])
        own = {*private, *(each for each in written if isinstance(each, Expr))}
        used = (each for each in reads([loop]) | written if each not in own)
        shared = [each for each in used if isinstance(each, Expr) or each.contents is None]
        frame = self.frame.inner(shared, chunks)
        place_buffers(frame, self.plan, private)
        dataclasses.replace(self, frame=frame, on_threads=True)._steps(loop, lanes, chunks)
        self.frame.call(frame.finish("loop"), shared, chunks)
        # Together the chunks may have used a whole budget without polling.
        return POLL_INTERVAL

    def _steps(self, loop: For, lanes: int, chunks: int) -> float:
        count = loop.count.data
        bounds = chunk_bounds(self.frame, count, lanes, chunks)
        with self.function.counting(*bounds, lanes) as position:
            self.frame.places[loop.step] = position
            mask = lanes_below(self.function, position, count, lanes)
            spread = Lanes(lanes, loop.step, mask) if lanes > 1 else Lanes()
            return dataclasses.replace(self, lanes=spread)._step(loop)

    def _switch(self, switch: Switch) -> float:
        function, index = self.function, self.evaluator()(switch.index)
        if index.lanes == 1:
            positions = function.cases(index, len(switch.branches))
            return max(self.write(switch.branches[position]) for position in positions)
        debt = 0.0
        for position, block in enumerate(switch.branches):
            mask = function.both(function.compare("eq", index, position), self.lanes.mask)
            with function.when(mask and function.any(mask)):
                debt += self.masked(mask).write(block)
        return debt

    def _move(self, move: Move) -> float:
        target, source = self.frame.read(move.target), self.frame.read(move.source)
        if move in self.plan.swaps:
            for buffer, address in ((move.target, source), (move.source, target)):
                place = self.frame.places[buffer]
                assert isinstance(place, Variable)
                place.set(address)
            return 1
        if move.source.nbytes >= _FEWEST_BYTES_COPIED_BY_THREADS and not self.on_threads:
            stream_within(copy := copying_kernel(move.target, move.source))
            write_kernel(self.frame, copy, self.repeats)
            return move.source.size
        arguments = [target, source, number(move.source.nbytes), number(False, "i1")]
        self.function.call("llvm.memcpy.p0.p0.i64", arguments)
        return move.source.size

    def _invoke(self, invoke: Invoke) -> None:
        """The symbol is a cell that holds the callee's entry, or null until that is compiled."""
        function, evaluate = self.function, self.evaluator()
        addresses = function.slot(f"[{len(invoke.arguments)} x ptr]")
        for position, pointer in enumerate(invoke.arguments):
            function.store(
                _argument(evaluate, pointer), function.offset(addresses, "ptr", position)
            )
            self.frame.end_long_block()
        cell = function.module.external(invoke.symbol)

        def entry() -> IRValue:
            return function.value("ptr", 1, f"load atomic ptr, {cell} acquire, align 8")

        with function.when(function.rarely(function.compare("eq", entry(), NULL))):
            ticket = function.call("linker.compile", [cell], "i64")
            # The callee may be there, and Ctrl-C have come during one that it calls.
            raised, is_missing = (
                function.compare("ne", ticket, 0),
                function.compare("eq", entry(), NULL),
            )
            with function.when(function.binary("or", raised, is_missing)):
                self.frame.stop(NOT_COMPILED, ticket)
        fetch_instructions_anew(function)
        function.emit(f"call void {entry().name}({addresses}, {self.frame.status})")
        self.frame.leave_if_failed()

    def _call(self, call: Call) -> None:
        if self.on_threads:
            # A callback may take any time, so none begins once another thread has failed.
            self.frame.leave_if_failed()
        evaluate = self.evaluator()
        self.function.call(call.symbol, [_argument(evaluate, each) for each in call.arguments])


def _argument(evaluate: Evaluator, argument: Expr | Pointer | Reference) -> IRValue:
    if isinstance(argument, Pointer):
        return evaluate.address(argument.buffer, argument.offset).pointer
    if not isinstance(argument, Reference):
        return evaluate(argument)
    function, values = evaluate.function, list(map(evaluate, argument.values))
    slot = function.slot(f"[{len(values)} x {values[0].type}]")
    for position, value in enumerate(values):
        function.store(value, function.offset(slot, value.element, position))
    return slot


def _suits_lanes(statement: Statement) -> bool:
    if isinstance(statement, Kernel):
        return not statement.extents
    return isinstance(statement, Assign | Store | Check | For | Switch)
