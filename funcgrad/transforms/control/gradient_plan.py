"""Chooses how the gradient of a loop gets back the values of each step.

The backward pass visits the steps last to first, and each needs a row of values that the forward
step made. A row is as small as `residuals.py` can make it. If a step changes only a few elements
of a large array, the row holds an undo log in place of the array (`journal.py`). What is left to
choose is how many rows exist at once. For n steps:

| strategy      | memory                  | forward steps                                    |
|---------------|-------------------------|--------------------------------------------------|
| `EVERY_STEP`  | n rows                  | n                                                |
| `LAPS`        | a tape, and some states | n if they fit the tape, and otherwise 2n to 3n   |
| `CHECKPOINTS` | some states             | 3n to 4n; more beyond s**2 / 2 steps on s states |

A scan stores every step, as its user expects. A loop of unknown length cannot, unless it has a
bound whose rows take no more memory than one state. It gets a tape that is written round and round
if enough rows are affordable, and otherwise only checkpoints. A step that does far more work than
its row holds, as an ODE solver's does, affords 256 MB, since repeating it costs more than memory.

For example, a `while_loop` of `x = sin(x)` leaves one array like `x` for each step.
- With 100 doubles a row has 800 bytes. The tape gets 512 rows, so a loop of 500 steps is never
  repeated. In one of 5,000 steps, the nine earlier laps are recorded again from saved states.
- With 100,000 doubles 1 MB holds just one row, so there is no tape. 128 MB hold 167 states.
- Under a `vmap` of 10,000 examples, the first loop counts as 8 MB a row. It is left with a tape
  of 4 rows, and 16 states.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from funcgrad.core.subset import Subset
from funcgrad.transforms.control.journal import Journal, journal_of, logged_sizes
from funcgrad.transforms.control.loop import LoopForm, PartSubsets
from funcgrad.transforms.invariants import with_calls_apart
from funcgrad.transforms.residuals import InputCost, ResidualPlan, plan_residuals
from funcgrad.transforms.splitting import Split

# A tape should stay in the cache. One with very few rows saves too little copying to be worth it.
_TAPE_BYTES, _USUAL_ROWS, _FEWEST_ROWS = 1 << 20, 512, 32
# What the rows of a scan that `may_replay` can take before it does.
_ALL_ROWS_BYTES = 256 << 20
# So can those of steps that make this many times the bytes of a row.
_DEAR_STEP = 64
# What the tapes of all the examples of a batch may take together.
_BATCH_TAPE_BYTES = 32 << 20
_CHECKPOINT_BYTES, _FEWEST_CHECKPOINTS, _MOST_CHECKPOINTS = 128 << 20, 8, 256
# A log is undone element by element, so it replaces only slices that are much longer than it.
_SHORTEST_ROW_TO_LOG, _GAIN_OF_A_LOG = 512, 4
# Reverse mode applied twice squares the number, so a batch makes do with fewer.
FEWEST_IN_A_BATCH = 4


class Strategy(enum.Enum):
    EVERY_STEP = enum.auto()
    LAPS = enum.auto()
    CHECKPOINTS = enum.auto()


class GradientPlan(NamedTuple):
    strategy: Strategy
    residuals: ResidualPlan
    journal: Journal
    # The bytes of the known carry, and of what one step stores.
    state_bytes: int
    row_bytes: int
    # What the rows of one example may take.
    tape_bytes: int
    form: LoopForm

    @property
    def has_short_laps(self) -> bool:
        """Whether the terms of a lap are few enough to be added in single precision."""
        return self.strategy is Strategy.LAPS and self.tape_rows() <= _USUAL_ROWS

    @property
    def has_dear_steps(self) -> bool:
        return self.tape_bytes > _TAPE_BYTES

    @property
    def affords_every_step(self) -> bool:
        return self.form.length * self.row_bytes <= _ALL_ROWS_BYTES

    def tape_rows(self, examples: int = 1) -> int:
        """The length of a tape. With laps it is a power of two, which makes wrapping cheap."""
        if self.strategy is Strategy.EVERY_STEP:
            return self.form.max_steps or 1
        room = _BATCH_TAPE_BYTES if examples > 1 else max(_BATCH_TAPE_BYTES, self.tape_bytes)
        batch_limit = room // (examples * self.row_bytes)
        rows = max(min(_affordable_rows(self), batch_limit), self.state_bytes // self.row_bytes, 1)
        return 1 << rows.bit_length() - 1


def plan_gradient(
    split: Split, unknown: PartSubsets, form: LoopForm, stores_every_step: bool
) -> GradientPlan:
    """The plan for a loop with this split body, which has the `unknown` inputs."""
    constants, carries, sequences = (part.count(False) for part in unknown)
    costs = [InputCost.FREE] + [InputCost.INVARIANT] * constants
    costs += [InputCost.TRANSIENT] * carries + [InputCost.FREE] * sequences
    invariant = Subset(cost is InputCost.INVARIANT for cost in costs)
    split = split._replace(known=with_calls_apart(split.known, invariant))
    residuals, journal = _smallest_row(split, costs, 1 + constants, carries)
    state_bytes = sum(type.nbytes for type in journal.record.output_types[:carries])
    row_bytes = journal.row_bytes
    made = sum(x.type.nbytes for each in journal.record.all_equations() for x in each.outputs)
    tape_bytes = _ALL_ROWS_BYTES if made >= _DEAR_STEP * row_bytes else _TAPE_BYTES
    plan = GradientPlan(
        Strategy.EVERY_STEP, residuals, journal, state_bytes, row_bytes, tape_bytes, form
    )
    if stores_every_step:
        return plan
    if row_bytes and form.max_steps is not None and form.max_steps * row_bytes <= state_bytes:
        return plan
    has_tape = row_bytes and _affordable_rows(plan) >= _FEWEST_ROWS
    return plan._replace(strategy=Strategy.LAPS if has_tape else Strategy.CHECKPOINTS)


def _smallest_row(
    split: Split, costs: list[InputCost], first: int, carries: int
) -> tuple[ResidualPlan, Journal]:
    """A step that reads `x[:i]` and sets `x[i]` can store the slice, or log the one element."""
    residuals = plan_residuals(split, costs)
    journal = journal_of(residuals.known, first, carries)
    is_long = journal.row_bytes >= _SHORTEST_ROW_TO_LOG
    if not is_long or not (discounts := logged_sizes(split.known, first, carries)):
        return residuals, journal
    rereading = plan_residuals(split, costs, discounts)
    logs = journal_of(rereading.known, first, carries)
    is_better = _GAIN_OF_A_LOG * logs.row_bytes <= journal.row_bytes
    return (
        (rereading, logs) if is_better and logs.copies <= journal.copies else (residuals, journal)
    )


def _affordable_rows(plan: GradientPlan) -> int:
    """A tape as large as the state costs just one more checkpoint, so any limit allows that."""
    like_state = plan.state_bytes // plan.row_bytes
    if plan.form.checkpoints is not None:
        return like_state
    return max(like_state, min(_USUAL_ROWS, plan.tape_bytes // plan.row_bytes))


def checkpoint_count(form: LoopForm, state_bytes: int, examples: int) -> int:
    """How many states to make room for."""
    if form.checkpoints is not None:
        return form.checkpoints
    affordable = _CHECKPOINT_BYTES // max(examples * state_bytes, 1)
    fewest = _FEWEST_CHECKPOINTS if examples == 1 else FEWEST_IN_A_BATCH
    return min(max(affordable, fewest), _MOST_CHECKPOINTS)
