"""Spares a gradient from storing a whole array for each step that changes a few of its elements.

The step logs what it overwrites instead. The backward pass starts from the final array and undoes
those changes, which gives it each earlier version in turn.

Take a step that sets `x[i]`, reads all of `x`, and then sets `x[j]`. Its gradient needs the version
of `x` between the two updates. Its row gets two logs, one from before that version and one from
after it. The backward step undoes the second, uses the version, and then undoes the first.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from funcgrad.core.array import Array
from funcgrad.core.program import Program, cached_on_program
from funcgrad.core.staging import stage_closed
from funcgrad.core.subset import Subset, present
from funcgrad.core.types import INT64
from funcgrad.loopir.values import is_small
from funcgrad.transforms.control.changes import UndoLog, UpdateHistory, history_of, run_logged
from funcgrad.transforms.control.loop import State
from funcgrad.transforms.residuals import Discounts

# An array is logged if it has this many elements for each change that a step can make.
_ELEMENTS_FOR_EACH_CHANGE = 8


class Journal(NamedTuple):
    """Which versions of which carries a loop recovers from logs. It may follow none."""

    # The step. After the carry it returns a row: the other stored values, and then the logs.
    record: Program
    # The arrays that it follows, among the carry.
    followed: Subset
    # For each of those, the position of each version among the stored values, from the earliest.
    versions: list[list[int]]

    @property
    def row_bytes(self) -> int:
        return sum(type.nbytes for type in self.record.output_types[len(self.followed) :])

    @property
    def copies(self) -> int:
        """A backward step needs all its versions at once, and only one is the array itself."""
        return sum(len(each) - 1 for each in self.versions)

    def forwards(
        self, row: Sequence[Array], arrays: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        """The stored values of a step, and the arrays after it, from those before it."""
        others, logs = self._read(row)
        later = [_in_turn(UndoLog.redone, *pair) for pair in zip(arrays, logs, strict=True)]
        return self._stored(others, [each[:-1] for each in later]), [each[-1] for each in later]

    def backwards(
        self, row: Sequence[Array], arrays: Sequence[Array], use: Callable[[list[Array]], State]
    ) -> tuple[State, list[Array]]:
        """`use(stored values)`, and the arrays before a step, from those after it."""
        others, logs = self._read(row)
        versions = [
            _in_turn(UndoLog.undone, array, later[::-1])[::-1]
            for array, (_, *later) in zip(arrays, logs, strict=True)
        ]
        result = use(self._stored(others, versions))
        # Only now, since a version that is still to be read cannot be changed in place.
        return result, [log[0].undone(each[0]) for log, each in zip(logs, versions, strict=True)]

    def _read(self, row: Sequence[Array]) -> tuple[list[Array], list[list[UndoLog]]]:
        """The other values, and for each array the changes before each version and after all."""
        counts, width = [len(each) + 1 for each in self.versions], len(UndoLog._fields)
        first = len(row) - width * sum(counts)
        logs = (UndoLog(*row[start : start + width]) for start in range(first, len(row), width))
        return list(row[:first]), [list(itertools.islice(logs, count)) for count in counts]

    def _stored(self, others: list[Array], versions: Sequence[Sequence[Array]]) -> list[Array]:
        """The values that a step would have stored without logs."""
        found = dict(zip(itertools.chain(*self.versions), itertools.chain(*versions), strict=True))
        rest = iter(others)
        return [found[k] if k in found else next(rest) for k in range(len(others) + len(found))]


def _in_turn(
    move: Callable[[UndoLog, Array], Array], array: Array, logs: list[UndoLog]
) -> list[Array]:
    """The array after each of the logs."""
    return [array := move(log, array) for log in logs]


@cached_on_program
def journal_of(step: Program, first: int, carries: int) -> Journal:
    """For a step whose carry starts at input `first`. It returns that, and then values to store."""
    stored = {atom: position for position, atom in enumerate(step.outputs[carries:])}
    # For each array to follow, which of its versions the step stores.
    cuts, versions = {}, []
    for carry in range(carries):
        history = _history_worth_logging(step, carry, first + carry)
        if history and any(wanted := Subset(version in stored for version in history.versions)):
            cuts[carry] = wanted
            versions.append([stored[version] for version in wanted.pick(history.versions)])
    logged = {carries + position for position in itertools.chain(*versions)}

    def logging(*inputs: Array) -> list[Array]:
        outputs, logs = run_logged(step, list(cuts), inputs)
        results = [x for position, x in enumerate(outputs) if position not in logged]
        for (carry, wanted), each in zip(cuts.items(), logs, strict=True):
            ends = [0, *wanted.pick(range(len(wanted))), len(each)]
            for start, stop in itertools.pairwise(ends):
                results += UndoLog.joined(outputs[carry].type, each[start:stop])
        return results

    record = stage_closed(logging, step.input_types) if cuts else step
    return Journal(record, Subset(carry in cuts for carry in range(carries)), versions)


def logged_sizes(step: Program, first: int, carries: int) -> Discounts:
    """For each version of an array that could be followed, the bytes that a step would log."""
    histories = present(_history_worth_logging(step, k, first + k) for k in range(carries))
    return tuple(
        (version, history.changes * (INT64.itemsize + version.type.dtype.itemsize))
        for history in histories
        for version in history.versions
    )


def _history_worth_logging(step: Program, result: int, source: int) -> UpdateHistory | None:
    array = step.outputs[result].type
    history = None if is_small(array) else history_of(step, result)
    if history is None or history.source != source:
        return None
    return history if _ELEMENTS_FOR_EACH_CHANGE * history.changes <= array.size else None
