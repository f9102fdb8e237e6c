"""Makes a loop primitive of a step that changes slots. What it changes becomes the carry.

The step is traced until it finds nothing new: no further slot, no wider form, no new overlap.
"""

from __future__ import annotations

import ast
import dataclasses
import operator
from collections.abc import Callable, Hashable
from typing import NamedTuple

from funcgrad.core.array import Array, Concrete
from funcgrad.core.program import Var
from funcgrad.core.staging import share_captured
from funcgrad.core.types import BOOL, ArrayType, Shape
from funcgrad.frontend import integers, kinds
from funcgrad.frontend.attempt import attempt, refuse
from funcgrad.frontend.effects import survives
from funcgrad.frontend.forms import (
    INTEGER,
    ArrayForm,
    FixedForm,
    NumberForm,
    RowsForm,
    ShapeForm,
    UnusedForm,
    ValueForm,
    rows_in,
)
from funcgrad.frontend.integers import Flag, Integer
from funcgrad.frontend.joins import Join, Liveness, Parcel
from funcgrad.frontend.memory import Memory
from funcgrad.frontend.slots import ContentsSlot, Slot, TracedRegion, in_loop_since
from funcgrad.frontend.symbols import (
    LoopOrigin,
    Origins,
    Symbol,
    build_in_numbers,
    element_of,
    identity_of,
    origins_of,
    with_limits,
)
from funcgrad.frontend.widening import with_lengths_merged
from funcgrad.loopir.expression import variable
from funcgrad.transforms.control.loop import NO_CONTROL, LoopForm, LoopPrimitive
from funcgrad.transforms.control.loop_primitives import repeat, scan, while_loop

_MOST_PASSES = 16
# No loop lives to take more steps, so sums with its step number need no check for overflow.
_MOST_STEPS = 1 << 56
_LARGEST_USEFUL_BOUND = 1 << 24
# What a list gets if nothing bounds its length, and the most that it gets on the word of a bound.
_USUAL_LIST_BYTES, _FEWEST_LIST_ROWS, _LARGEST_LIST_BYTES = 1 << 15, 64, 1 << 28
# The number of steps for which an array that grows has room at first.
_USUAL_GROWTHS = 512


class _Pass(NamedTuple):
    """One trace of the step, with the carry before the loop, before the step and after it."""

    region: TracedRegion
    start: list[Array]
    heads: list[Array]
    ends: list[Array]
    goes_on: Flag
    # For each leaf, the position of the first that is the same at every step.
    twins: list[int]


@dataclasses.dataclass
class RolledLoop:
    node: ast.AST
    # The most steps that it takes, if that is limited, and whether it takes the first.
    count: Integer | None
    starts: Flag
    # step(number) returns whether the loop goes on, if `count` allows.
    step: Callable[[Array], Flag]
    is_live: Liveness
    # The carried arrays that are written to and only ever trade places, by their leaves.
    _lent: frozenset[int] = frozenset()
    # How much longer the last pass has made each carried array.
    _growths: dict[Slot, Shape] = dataclasses.field(default_factory=dict)
    # Lengths and masks that start alike are taken for one, until a pass ends with them apart.
    _twins_at_the_end: list[int] = dataclasses.field(default_factory=list)

    def run(self, check: Callable[[Join], None]) -> None:
        self.join = self._from_precedent()
        self.origins = frozenset([LoopOrigin(self.node, origins_of(self.count))])
        for _ in range(_MOST_PASSES):
            last = self._traced()
            if last is not None and not self._gives_lists_room(last):
                break
        else:
            refuse(
                "What this loop carries changes its shape or its type at every step.",
                fix="Make the array at its final size before the loop, and fill it in.",
            )
        check(self.join)
        attempt().precedents[self.node] = self.join
        self.join.unpack(self._results(last), self._lent)

    @property
    def _most_steps(self) -> int:
        return (
            _MOST_STEPS if self.count is None else min(integers.bounds(self.count)[1], _MOST_STEPS)
        )

    def _from_precedent(self) -> Join:
        """If each loop started afresh, a nest would trace its innermost step 2**depth times."""
        now, join = attempt(), Join()
        if not any(region.is_loop for region in now.regions):
            now.precedents, now.nest_start = {}, join.start
        elif earlier := now.precedents.get(self.node):
            # Whatever is younger than the nest belongs to an earlier trace of an outer step.
            older = (x for x in earlier.memories if now.birth(x) <= now.nest_start)
            # After `u, v = v, u` the name that was written through means a rival of that array.
            join.memories = {x: None for x in older if not x.rivals}
            for slot, form in earlier.forms.items():
                is_plain = isinstance(form, NumberForm | FixedForm)
                if is_plain and now.birth(slot.holder) <= now.nest_start:
                    is_number = isinstance(form, NumberForm) and kinds.is_scalar(slot.get())
                    join.forms[slot] = form if is_number else UnusedForm()
        return join

    def _plan(self) -> tuple[object, ...]:
        return dict(self.join.forms), list(self.join.memories), dict(self.join.pairs), self._lent

    def _traced(self) -> _Pass | None:
        """None if the step has changed more than the carry held."""
        join = self.join
        join.widen()
        start, plan = join.arrays(first := join.pack()), self._plan()
        parted, self._twins_at_the_end = self._twins_at_the_end, []
        twins = _twins_among(start, first, parted or [0] * len(start))
        region = TracedRegion(is_loop=True)
        with region.entered():
            trace, result = region.trace, []
            number = trace.symbol_input(INTEGER, self.origins, 0, max(self._most_steps - 1, 1))
            heads: list[Array] = [
                trace.symbol_input(x.type, self.origins | origins_of(x)) for x in start
            ]
            made = join.unpack([heads[k] for k in twins], self._lent)
            if not survives(lambda: result.append(self.step(number))):
                return _Pass(region, start, heads, heads, True, twins)
            join.add_changes(region, self.is_live, made.values())
            before = dict(join.forms)
            join.widen()
            for slot, form in join.forms.items():
                join.forms[slot] = self._with_room(slot, before[slot], with_lengths_merged(form))
            if self._plan() != plan:
                join.pairs, self._lent = {}, frozenset()
                return None
            parcel = join.pack()
            cycle = _trading_places(made, parcel)
            join.add_changes(region, self.is_live, [made[position] for position in cycle])
            if any(made[position].contents is not heads[position] for position in cycle):
                self._lent = cycle
            if self._plan() != plan:
                return None
            ends = join.arrays(parcel)
            if (lasting := _twins_among(ends, first, twins)) != twins:
                self._twins_at_the_end = lasting
                return None
            goes_on = result[0]
            if goes_on is not True and self.count is not None:
                goes_on = integers.both(goes_on, integers.as_flag(number + 1 < self.count))
            return _Pass(region, start, heads, ends, goes_on, twins)

    def _with_room(self, slot: Slot, old: ValueForm, new: ValueForm) -> ValueForm:
        """An array that two passes have made longer by the same amount, as `np.append` does."""
        if not isinstance(old, ArrayForm) or not isinstance(new, ArrayForm):
            return new
        growth = tuple(map(operator.sub, new.shape.bounds, old.shape.bounds))
        axes = [axis for axis, change in enumerate(growth) if change]
        is_steady, self._growths[slot] = self._growths.get(slot) == growth, growth
        if len(axes) != 1 or not is_steady or new.shape.growing is not None:
            return new
        (axis,), bounds = axes, list(new.shape.bounds)
        # Each step costs all of the room, so that is raised only when a call has run out of it.
        bounds[axis] += growth[axis] * min(
            self._most_steps, attempt().decisions.room * _USUAL_GROWTHS
        )
        return dataclasses.replace(new, shape=ShapeForm(tuple(bounds), new.shape.varies, axis))

    def _gives_lists_room(self, last: _Pass) -> bool:
        """Whether a list has had to be given more."""
        now, is_changed = attempt(), False
        for slot, position in self.join.first_leaves().items():
            form = self.join.forms[slot]
            if (
                not isinstance(slot, ContentsSlot)
                or not isinstance(form, RowsForm)
                or in_loop_since(slot.holder)
            ):
                continue
            rows = rows_in(slot.holder)
            before = (
                len(slot.holder)
                if rows is None
                else min(integers.bounds(rows.length)[1], rows.capacity)
            )
            growth = integers.gap(last.ends[position], last.heads[position])[1]
            needed = max(growth, 0) * self._most_steps
            row_bytes = max(sum(type.nbytes for type in form.item.types()), 1)
            is_exact = isinstance(self.count, int) and last.goes_on is True and growth < 2**30
            if now.has_popped or (needed * row_bytes > _LARGEST_LIST_BYTES and not is_exact):
                build_in_numbers(
                    with_limits(origins_of(self.count)) | self._inner_limits(last, position)
                )
                needed = now.decisions.room * max(_USUAL_LIST_BYTES // row_bytes, _FEWEST_LIST_ROWS)
            if before + needed > form.capacity:
                self.join.forms[slot], is_changed = RowsForm(form.item, before + needed), True
        return is_changed

    @staticmethod
    def _inner_limits(last: _Pass, position: int) -> Origins:
        loops = (x for x in origins_of(last.ends[position]) if isinstance(x, LoopOrigin))
        return frozenset().union(*(x.limits for x in loops))

    def _results(self, last: _Pass) -> list[Array]:
        trace, count = last.region.trace, self.count
        primitive: LoopPrimitive
        control: Array
        bound = self._most_steps if self._most_steps <= _LARGEST_USEFUL_BOUND else None
        if last.goes_on is not True or count is None:
            trace.inputs.insert(1, Var(ArrayType((), BOOL)))
            primitive, control, form = while_loop, NO_CONTROL, LoopForm(max_steps=bound)
            flags = [integers.traced_flag(self.starts)], [integers.traced_flag(last.goes_on)]
        elif isinstance(count, int):
            primitive, control, flags = scan, NO_CONTROL, ([], [])
            form = LoopForm.of_scan(count)._replace(may_replay=True)
        else:
            primitive, control, form, flags = repeat, count, LoopForm(max_steps=bound), ([], [])
        programs, captured = share_captured([trace.finish(flags[1] + last.ends)])
        carry = flags[0] + last.start
        form = form._replace(carries=len(carry))
        results = primitive.bind_all(control, *captured, *carry, programs=programs, form=form)
        columns = results[len(flags[0]) :], last.start, last.heads, last.ends
        described = [self._described(*each, last.goes_on) for each in zip(*columns, strict=True)]
        return [described[k] for k in last.twins]

    def _described(
        self, result: Array, start: Array, head: Array, end: Array, goes_on: Flag
    ) -> Array:
        """A result, with what is known of it. A counter grows by a bounded amount at each step."""
        if self.starts is True and isinstance(end, Concrete) and not end.shape:
            return end
        if end is head:
            return start
        assert isinstance(result, Symbol)
        result.origins = self.origins | origins_of(self.count, start, end, goes_on)
        low, high = (
            integers.gap(end, head) if result.type == INTEGER else (-_MOST_STEPS, _MOST_STEPS)
        )
        if max(-low, high) * self._most_steps >= _MOST_STEPS:
            return result
        fewest = int(self.starts is True)
        if goes_on is True and self.count is not None:
            fewest = integers.bounds(self.count)[0]
        totals = [change * steps for change in (low, high) for steps in (fewest, self._most_steps)]
        known = (
            min(totals)
            if min(totals) == max(totals)
            else variable(result.dtype, min(totals), max(totals))
        )
        return result.owner.describe(result, element_of(start) + known)


def _twins_among(arrays: list[Array], parcel: Parcel, groups: list[int]) -> list[int]:
    """For each length or mask, the position of the first equal one in its group."""
    layouts = {k for k, leaf in enumerate(parcel.leaves) if leaf.is_layout}
    firsts: dict[Hashable, int] = {}
    return [
        firsts.setdefault((group, identity_of(x)), k) if k in layouts else k
        for k, (x, group) in enumerate(zip(arrays, groups, strict=True))
    ]


def _trading_places(made: dict[int, Memory], parcel: Parcel) -> frozenset[int]:
    """The carried arrays that stay in the carry, as they do in `u, v = v, u`."""
    positions = {memory: position for position, memory in made.items()}
    previous = {}
    for position in made:
        match parcel.leaves[position].sources:
            case [(True, view)] if view.is_whole and view.memory in positions:
                previous[position] = positions[view.memory]
    while (
        kept := {k: v for k, v in previous.items() if v in previous and k in previous.values()}
    ) != previous:
        previous = kept
    return frozenset(previous)
