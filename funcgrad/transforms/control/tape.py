"""The gradient of a loop that writes what each step leaves on a tape.

A tape has a row for each of a fixed number of steps. Either that is enough for every step, or the
tape is written round and round. Then the forward pass leaves the last lap on it, which for a short
loop is all. Each earlier lap is recorded again from checkpoints, so the state is copied once a lap
rather than once a step.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from funcgrad import primitives as ops
from funcgrad.core import hooks, tree
from funcgrad.core.array import Array, scalar
from funcgrad.core.cotangent import Cotangent
from funcgrad.core.program import Equation, Program
from funcgrad.core.staging import stage_closed
from funcgrad.core.subset import Subset
from funcgrad.core.trace import BatchAxis, Tangent
from funcgrad.core.tree import PyTree
from funcgrad.core.types import BOOL, INT64
from funcgrad.transforms.batching import Batches, batch_flat
from funcgrad.transforms.calls import CallPrimitive, compiled_call
from funcgrad.transforms.control.backward_loop import BackwardLoop, BackwardStep, Sums
from funcgrad.transforms.control.checkpoints import Checkpoints
from funcgrad.transforms.control.fixpoints import pruned_step
from funcgrad.transforms.control.gradient_plan import GradientPlan, Strategy, checkpoint_count
from funcgrad.transforms.control.kept_tapes import keeping_tape
from funcgrad.transforms.control.loop import (
    LoopForm,
    LoopKinds,
    LoopPrimitive,
    Parts,
    PartSubsets,
    row_of,
    with_row,
)
from funcgrad.transforms.control.resizing import resizable
from funcgrad.transforms.effects import unobserved
from funcgrad.transforms.forward import Duals, jvp_flat
from funcgrad.transforms.splitting import PartialTrace, Split
from funcgrad.transforms.transposition import Operand


class _Tape(NamedTuple):
    # For each value that is stored, a row for each step.
    columns: list[Array]
    # The arrays that the journal follows, as they were after the latest row.
    ends: list[Array]


class _Handover(NamedTuple):
    """What the known loop leaves for the linear one. Only a tape with laps needs the last two."""

    constants: list[Array]
    tape: _Tape
    start: list[Array] | None = None
    is_kept: Array | None = None


@dataclasses.dataclass
class TapedLoop:
    """A loop's step, as a known part that writes a row and a linear part that reads it."""

    loops: LoopKinds
    plan: GradientPlan
    split: Split

    def run(
        self, loop: LoopPrimitive, trace: PartialTrace, values: Parts[Array], unknown: PartSubsets
    ) -> list[Array]:
        """Run the known part of the loop, and record the linear part in `trace`."""
        known, linear = unknown.rest(values), unknown.pick(values)
        carries, journal = len(known.carry), self.plan.journal

        def step(number: Array, state: PyTree) -> PyTree:
            return *self.write_row(journal.record, number, known.constants, *state[:2]), number + 1

        def forward_pass() -> list[Array]:
            start = known.carry, self.blank_columns(self.plan.tape_rows()), scalar(0, INT64)
            results, columns, count = loop.iterate(values.control, step, start, self.plan.form)
            return [count, *results, *columns, *journal.followed.pick(results)]

        if self.plan.strategy is Strategy.LAPS:
            is_kept, count, *outputs = keeping_tape(forward_pass, 1 + carries)
            start: list[Array] | None = known.carry
        else:
            (count, *outputs), start, is_kept = forward_pass(), None, None
        end = len(journal.record.outputs)
        trail = _Handover(
            known.constants, _Tape(outputs[carries:end], outputs[end:]), start, is_kept
        )
        later = self._record_linear_loop(trace, (count, trail, linear.constants, linear.carry))
        return unknown.carry.merge(later, outputs[:carries])

    def blank_columns(self, rows: int) -> list[Array]:
        journal = self.plan.journal
        types = journal.record.output_types[len(journal.followed) :]
        return [ops.scratch(type.stacked(rows)) for type in types]

    def write_row(
        self,
        record: Program,
        number: Array,
        constants: list[Array],
        carry: list[Array],
        columns: list[Array],
    ) -> tuple[list[Array], list[Array]]:
        """Take a step. Returns the next carry, and the columns with the step's row."""
        results = record(number, *constants, *carry)
        has_laps = self.plan.strategy is Strategy.LAPS
        position = number & (len(columns[0]) - 1) if has_laps else number
        return results[: len(carry)], with_row(columns, position, results[len(carry) :])

    def linear_step(self) -> Program:
        """step number, known constants, linear constants, linear carry, stored values -> carry"""
        residuals, unknown = self.plan.residuals, self.split.unknown
        fixed = sum(residuals.reused)
        given = (
            residuals.known.input_types[:fixed]
            + unknown.input_types[len(residuals.restore.outputs) :]
        )

        def step(*values: Array) -> list[Array]:
            restored = residuals.restore(*values[len(given) :], *values[:fixed])
            return unknown(*restored, *values[fixed : len(given)])

        return stage_closed(step, given + residuals.restore.input_types[:-fixed])

    def _record_linear_loop(self, trace: PartialTrace, operands: PyTree) -> list[Array]:
        leaves, structure = tree.flatten(operands)
        step = self.linear_step()

        def forwards(*values: Array) -> list[Array]:
            return self._forwards(step, *structure.unflatten(values))

        def backwards(cotangents: Sequence[Cotangent | None], *values: Operand) -> None:
            self._backwards(step, cotangents, *structure.unflatten(values))

        program = stage_closed(forwards, [x.type for x in leaves])
        return trace.record(_linear_loop, leaves, {"programs": (program,), "backwards": backwards})

    def _forwards(
        self,
        linear_step: Program,
        count: Array,
        trail: _Handover,
        constants: list[Array],
        carry: list[Array],
    ) -> list[Array]:
        """The linear loop as `linearize` runs it. With laps it repeats the known part too."""
        journal, form, (columns, arrays) = self.plan.journal, self.plan.form, trail.tape

        def rewind(done: Array, arrays: list[Array]) -> list[Array]:
            return journal.backwards(row_of(columns, count - 1 - done), arrays, list)[1]

        def step(number: Array, state: PyTree) -> PyTree:
            carry, arrays, known = state
            if known is None:
                row = row_of(columns, number)
            else:
                results = unobserved(journal.record)(number, *trail.constants, *known)
                known, row = results[: len(known)], results[len(known) :]
            stored, arrays = journal.forwards(row, arrays)
            return linear_step(number, *trail.constants, *constants, *carry, *stored), arrays, known

        if trail.start is not None:
            arrays = journal.followed.pick(trail.start)
        elif arrays:
            arrays = self.loops.repeat.iterate(count, rewind, arrays, form)
        return self.loops.repeat.iterate(count, step, (carry, arrays, trail.start), form)[0]

    def _backwards(
        self,
        linear_step: Program,
        cotangents: Sequence[Cotangent | None],
        count: Array,
        trail: _Handover,
        constants: list[Operand],
        carry: list[Operand],
    ) -> None:
        count = ops.agreed(count, self.plan.journal.record.axis_names | linear_step.axis_names)
        fixed = 1 + len(trail.constants) + len(constants)
        positions = range(fixed, fixed + len(carry))
        body, inputs, carried = pruned_step(
            linear_step, Subset.present(cotangents), positions, fixed
        )
        constants, carry = [*trail.constants, *constants], carried.pick(carry)
        arriving, in_blocks = carried.pick(cotangents), self.plan.has_short_laps
        loop = BackwardLoop(body, self.plan.form, constants, carry, arriving, in_blocks=in_blocks)
        reader = _TapeReader(self, loop.step, inputs[positions.stop :])
        if self.plan.strategy is Strategy.LAPS:
            loop.deliver(_Laps(reader).run(count, trail, loop.start))
        else:
            loop.deliver(reader.undo_whole(count, trail.constants, trail.tape, loop.start))


class _TapeReader(NamedTuple):
    taped: TapedLoop
    step: BackwardStep
    # The stored values that the step reads.
    read: Subset

    def undo(
        self, first: Array, count: Array, constants: list[Array], tape: _Tape, sums: Sums
    ) -> tuple[Sums, list[Array]]:
        """The sums and the followed arrays before the `count` steps that are on the tape."""

        def undo_step(done: Array, carry: tuple[Sums, list[Array]]) -> tuple[Sums, list[Array]]:
            position = count - 1 - done

            def use(stored: list[Array]) -> Sums:
                known = [first + position, *constants, *self.read.pick(stored)]
                return self.step(known, carry[0])[0]

            return self.taped.plan.journal.backwards(row_of(tape.columns, position), carry[1], use)

        start = self.step.start_block(sums), tape.ends
        block, ends = self.taped.loops.repeat.iterate(count, undo_step, start, LoopForm())
        return self.step.end_block(sums, block), ends

    def undo_whole(self, count: Array, constants: list[Array], tape: _Tape, sums: Sums) -> Sums:
        """The sums before a loop that has all its steps on the tape."""
        if (most := self.taped.plan.form.max_steps) is not None:
            # This changes nothing, but shows the compiler that indices stay within their rows.
            count = ops.minimum(ops.maximum(count, 0), most)
        return self.undo(scalar(0, INT64), count, constants, tape, sums)[0]


class _Laps:
    """Undoes the laps from last to first, recording each again unless it is still on the tape."""

    def __init__(self, reader: _TapeReader):
        self.reader, self.taped, self.plan = reader, reader.taped, reader.taped.plan
        record, followed = unobserved(self.plan.journal.record), self.plan.journal.followed
        fixed = len(record.inputs) - len(followed)
        wanted = followed + Subset.all(len(record.outputs) - len(followed))
        self.record, _, outputs = pruned_step(
            record, wanted, range(fixed, len(record.inputs)), fixed
        )
        # The carries that the rows depend on, which are all that a checkpoint holds.
        self.needed = outputs[: len(followed)]
        self.followed = Subset(self.needed.pick(followed))

    def run(self, count: Array, trail: _Handover, sums: Sums) -> Sums:
        assert trail.start is not None
        start = self.needed.pick(trail.start)
        plan, state_bytes = self.plan, sum(x.nbytes for x in start)

        def sizes_for(examples: int) -> tuple[int, int]:
            return plan.tape_rows(examples), checkpoint_count(plan.form, state_bytes, examples)

        known = trail._replace(start=start)
        return resizable(self.taped.loops, self._undo, sizes_for, count, known, sums)

    def _undo(self, sizes: tuple[int, int], count: Array, trail: _Handover, sums: Sums) -> Sums:
        """A dear step is compiled a second time only once a loop has outgrown its tape."""
        if (most := self.plan.form.max_steps) is not None and most <= sizes[0]:
            return self._undo_only_lap(sizes[0], count, trail, sums)
        if not self.plan.has_dear_steps or sizes[0] != self.plan.tape_rows():
            return self._undo_all(sizes, count, trail, sums)
        leaves, structure = tree.flatten((count, trail, sums))

        def in_laps(*values: Array) -> list[Array]:
            return tree.leaves(self._undo_all(sizes, *structure.unflatten(values)))

        def case(fits: int) -> Any:
            if fits:
                return self.reader.undo_whole(count, trail.constants, trail.tape, sums)
            program = stage_closed(in_laps, [x.type for x in leaves])
            return tree.structure(sums).unflatten(compiled_call(program, *leaves))

        assert trail.is_kept is not None
        index = ops.convert(trail.is_kept & (count <= sizes[0]), INT64)
        return cast(Sums, hooks.branch(index, case, 2))

    def _tape_with(self, rows: int, trail: _Handover) -> tuple[_Tape, Array]:
        """A tape of this length, and whether it holds the last lap."""
        assert trail.is_kept is not None
        if rows == self.plan.tape_rows():
            return trail.tape, trail.is_kept
        return trail.tape._replace(columns=self.taped.blank_columns(rows)), scalar(False, BOOL)

    def _recorded(
        self, first: Array, steps: Array, constants: list[Array], state: list[Array], tape: _Tape
    ) -> tuple[list[Array], _Tape]:
        def step(done: Array, carry: PyTree) -> PyTree:
            return self.taped.write_row(self.record, first + done, constants, *carry)

        repeat = self.taped.loops.repeat
        state, columns = repeat.iterate(steps, step, (state, tape.columns), LoopForm())
        return state, _Tape(columns, self.followed.pick(state))

    def _undo_only_lap(self, rows: int, count: Array, trail: _Handover, sums: Sums) -> Sums:
        """A loop that cannot outgrow its tape needs no checkpoints."""
        tape, is_kept = self._tape_with(rows, trail)

        def case(holds_lap: int) -> Any:
            assert trail.start is not None
            if holds_lap:
                return tape
            return self._recorded(scalar(0, INT64), count, trail.constants, trail.start, tape)[1]

        written = cast(_Tape, hooks.branch(ops.convert(is_kept, INT64), case, 2))
        return self.reader.undo_whole(count, trail.constants, written, sums)

    def _undo_all(self, sizes: tuple[int, int], count: Array, trail: _Handover, sums: Sums) -> Sums:
        (rows, checkpoints), loops = sizes, self.taped.loops
        (tape, is_kept), constants, start = (
            self._tape_with(rows, trail),
            trail.constants,
            trail.start,
        )
        assert start is not None
        laps = (count + (rows - 1)) // rows

        def steps_of(lap: Array, laps: Array | int) -> tuple[Array, Array]:
            """The first step of some laps, and the number of their steps."""
            first = lap * rows
            return first, ops.minimum(count - first, laps * rows)

        def advance(
            lap: Array, laps: Array, state: list[Array], tape: _Tape
        ) -> tuple[list[Array], _Tape]:
            return self._recorded(*steps_of(lap, laps), constants, state, tape)

        def undo_lap(
            done: Array, carry: tuple[Sums, Checkpoints, _Tape]
        ) -> tuple[Sums, Checkpoints, _Tape]:
            (sums, saved, tape), lap = carry, laps - 1 - done
            is_on_tape = is_kept & (done == 0)
            # Running to the end of the lap writes it, and pushes the states at both of its ends.
            end = ops.select(is_on_tape, 0, lap + 1)
            pushed = ops.select(is_on_tape, 0, scalar(2, INT64))
            saved, tape = saved.advanced(loops, lap, end, advance, tape)
            sums, ends = self.reader.undo(*steps_of(lap, 1), constants, tape, sums)
            return sums, saved.popped(pushed), tape._replace(ends=ends)

        carry = sums, Checkpoints.holding(start, checkpoints), tape
        return loops.repeat.iterate(laps, undo_lap, carry, LoopForm())[0]


class _LinearLoop(CallPrimitive):
    """The linear part of a taped loop. Its program runs forwards, and `backwards` transposes it."""

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent], **params: Any) -> Duals:
        return jvp_flat(params["programs"][0], primals, tangents)

    def batch(
        self, axis: BatchAxis, operands: Sequence[Array], batched: Subset, **params: Any
    ) -> Batches:
        return batch_flat(params["programs"][0], axis, operands, batched)

    def prune(self, equation: Equation, used: Sequence[bool]) -> Equation:
        return equation

    def transpose(
        self, cotangents: Sequence[Cotangent | None], *operands: Operand, **params: Any
    ) -> None:
        params["backwards"](cotangents, *operands)


_linear_loop = _LinearLoop("taped_loop")
