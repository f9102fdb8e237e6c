"""The state and the step of a loop that runs a linear loop's body backwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.cotangent import Accumulator, Cotangent
from funcgrad.core.program import Program
from funcgrad.core.pruning import Flags, chosen, merged, negated, present, spread
from funcgrad.transforms.control.loop import Parts, StagedLoop
from funcgrad.transforms.transposition import (
    Operand,
    backward_pass,
    has_strict_mask,
    masked,
    strict_mask_array,
)


class Sums(NamedTuple):
    """The cotangents of the linear constants and then of the linear carries."""

    values: list[Array]
    masks: list[Array | None]


class BackwardLoop:
    def __init__(
        self,
        body: Program,
        operands: Parts[Operand],
        linear_carry: Flags,
        cotangents: Sequence[Cotangent | None],
    ):
        """`cotangents` are those of the loop's final carry and then of its stacked results."""
        self.body = body
        self.operands = operands
        self.linear_carry = linear_carry
        self.linear_constants = [isinstance(x, Accumulator) for x in operands.constants]
        self.constants: list[Any] = chosen(operands.constants, self.linear_constants)
        self.arrived = [Accumulator(x.type) for x in chosen(operands.carry, linear_carry)]
        for accumulator, cotangent in zip(
            self.arrived, chosen(cotangents[: len(linear_carry)], linear_carry), strict=True
        ):
            if cotangent is not None:
                accumulator.add(cotangent)
        # Which sums carry a mask from step to step, and which turned out to have one to carry.
        # Once something is discarded, a carry whose final value is unused counts as discarded too.
        discards = any(c.mask is not None and c.mask.strict for c in present(cotangents))
        carried = [has_strict_mask(each) if each.touched else discards for each in self.arrived]
        self.masked = [False] * len(self.constants) + carried
        self.found = self.masked

    def stage(self, build: Callable[[Sums], StagedLoop]) -> StagedLoop:
        """Trace the loop that `build` makes from the first sums, with the masks that it needs."""
        # The constants' sums go on from what they hold, so a nested loop adds to them in place.
        values = [accumulator.take(ops.zeros) for accumulator in self.constants + self.arrived]
        fresh = [Accumulator(accumulator.type) for accumulator in self.constants] + self.arrived
        staged = build(Sums(values, self._masks(fresh)))
        if self.found != self.masked:
            self.masked = self.found
            staged = build(Sums(values, self._masks(fresh)))
        return staged

    def _masks(self, accumulators: Sequence[Accumulator]) -> list[Array | None]:
        return spread(self.masked, map(strict_mask_array, chosen(accumulators, self.masked)))

    def step(
        self,
        number: Array,
        sums: Sums,
        state: Sequence[Array] = (),
        rows: Sequence[Operand] = (),
        row_cotangents: Sequence[Cotangent | None] = (),
    ) -> Sums:
        """Undo one step. `state` is the carry that is not linear, as it entered that step."""
        count = len(self.constants)
        totals = [
            Accumulator(outer.type, start, outer.wants_mask)
            for outer, start in zip(self.constants, sums.values, strict=False)
        ]
        carry = [Accumulator(value.type) for value in sums.values[count:]]
        others = chosen(self.operands.constants, negated(self.linear_constants))
        constants = merged(self.linear_constants, totals, others)
        inputs = [number, *constants, *merged(self.linear_carry, carry, state), *rows]
        leaving = spread(self.linear_carry, map(masked, sums.values[count:], sums.masks[count:]))
        backward_pass(self.body, inputs, [*leaving, *row_cotangents])
        self.found = [each.wants_mask and has_strict_mask(each) for each in totals + carry]
        masks = self._masks(totals + carry)
        for position, (new, old) in enumerate(zip(masks[:count], sums.masks, strict=False)):
            masks[position] = None if new is None else new | old
        return Sums([accumulator.take(ops.zeros) for accumulator in totals + carry], masks)

    def deliver(self, sums: Sums) -> None:
        """Hand the final sums to the loop's operands."""
        targets = self.constants + chosen(self.operands.carry, self.linear_carry)
        for target, value, mask in zip(targets, *sums, strict=True):
            if isinstance(target, Accumulator):
                target.add(masked(value, mask))
