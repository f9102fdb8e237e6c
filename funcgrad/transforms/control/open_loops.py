"""Loops whose number of steps is known only at run time.

Their gradient cannot store every step. It is a loop that replays from a fixed number of
checkpoints, built from these same primitives, so it can be differentiated and batched in turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from funcgrad import primitives as ops
from funcgrad.core.array import Array, scalar
from funcgrad.core.cotangent import Accumulator, Cotangent
from funcgrad.core.program import Equation
from funcgrad.core.pruning import Flags, chosen, fixpoint, merged, negated, prune, with_inputs
from funcgrad.core.trace import BatchAxis, Params, not_linear_error
from funcgrad.core.types import FLOAT64, INT64, ArrayType
from funcgrad.loopir.builder import Cell
from funcgrad.loopir.expression import LARGEST, Expr, constant
from funcgrad.loopir.values import Value
from funcgrad.transforms.batching import Batches, batch_flat
from funcgrad.transforms.control.backward_loop import BackwardLoop, Sums
from funcgrad.transforms.control.loop import Loop, Parts, StagedLoop, options_of, parts_of
from funcgrad.transforms.control.scan import UNUSED, map_examples
from funcgrad.transforms.effects import unobserved
from funcgrad.transforms.splitting import PartialTrace
from funcgrad.transforms.transposition import dependent_results

_CHECKPOINT_BYTES = 128 << 20
_FEWEST_CHECKPOINTS, _MOST_CHECKPOINTS = 8, 256


class _OpenLoop(Loop):
    """`checkpoints` is how many states its gradient may keep; None chooses by their size."""

    def goes_on(self, control: Array, number: Array, carry: Sequence[Array]) -> Array:
        raise NotImplementedError

    def interpret(self, operands: Parts[Array], **params: Any) -> list[Array]:
        number: Array = scalar(0, INT64)
        carry = operands.carry
        while self.goes_on(operands.control, number, carry):
            carry = params["programs"][0](number, *operands.constants, *carry)
            number = number + 1
        return carry

    def diverges(self, axis: BatchAxis, batched: Flags, params: Params) -> bool:
        """Whether examples can take different numbers of steps."""
        raise NotImplementedError

    def batch(self, axis: BatchAxis, operands: Any, batched: Flags, **params: Any) -> Batches:
        if not self.diverges(axis, batched, params):
            return super().batch(axis, operands, batched, **params)
        if axis.name in self.axis_names(params):
            return batch_flat(
                lambda *xs: self._in_lock_step(axis, xs, params), axis, operands, batched
            )
        return map_examples(lambda *xs: self.bind_all(*xs, **params), axis, operands, batched)

    def _in_lock_step(self, axis: BatchAxis, operands: Sequence[Array], params: Params) -> Any:
        """Collectives need every example, so those that are done idle until the last is."""
        values = parts_of(operands, params)

        def anyone_goes_on(number: Array, carry: Sequence[Array]) -> Array:
            return ops.all_sum(self.goes_on(values.control, number, carry), over=axis)

        def step(number: Array, state: Any, _: Any) -> tuple[Any, Any]:
            old = state[1]
            active = self.goes_on(values.control, number, old)
            new = params["programs"][0](number, *values.constants, *old)
            carry = [ops.select(active, *pair) for pair in zip(new, old, strict=True)]
            return (anyone_goes_on(number + 1, carry), carry), ()

        start = anyone_goes_on(scalar(0, INT64), values.carry), values.carry
        return while_loop(UNUSED, step, start, **options_of(params))[0][1]

    def split(self, trace: PartialTrace, operands: Sequence[Array], params: Params) -> list[Array]:
        """The known loop counts its steps. The unknown one repeats them, known work included."""
        split, unknown = self.split_body(trace.unknown(operands), params)
        if unknown.control or (self is while_loop and unknown.carry[0]):
            raise not_linear_error(self)
        values, known = parts_of(operands, params), negated(unknown.carry)
        constants = chosen(values.constants, negated(unknown.constants))

        def known_step(number: Array, state: Any, _: Any) -> tuple[Any, Any]:
            return (split.run_known([number, *constants, *state[0]])[0], number + 1), ()

        def whole_step(number: Array, carry: list[Array], _: Any) -> tuple[Any, Any]:
            repeated = unobserved(split.known)(number, *constants, *chosen(carry, known))
            results, residuals = split.separate(repeated)
            inputs = chosen(values.constants + carry, unknown.constants + unknown.carry)
            return merged(known, results, split.unknown(*residuals, *inputs)), ()

        options = options_of(params)
        start = chosen(values.carry, known), scalar(0, INT64)
        (results, count), _ = self(values.control, known_step, start, **options)
        later, _ = repeat.stage(count, whole_step, values.carry, **options).run(trace.record)
        return merged(known, results, chosen(later, unknown.carry))


class _While(_OpenLoop):
    """Runs while its first carry, a boolean, is true."""

    def goes_on(self, control: Array, number: Array, carry: Sequence[Array]) -> Array:
        return carry[0]

    def diverges(self, axis: BatchAxis, batched: Flags, params: Params) -> bool:
        return self.batched_carry(axis, batched, params)[0]

    def prune(self, equation: Equation, used: Sequence[bool]) -> Equation:
        return super().prune(equation, [True, *used[1:]])

    def trip_count(self, control: Value, params: Params) -> Expr:
        return constant(LARGEST)

    def continues(self, cells: Sequence[Cell]) -> Expr:
        return cells[0].elements[0]


class _Repeat(_OpenLoop):
    """Takes as many steps as its control operand says."""

    def goes_on(self, control: Array, number: Array, carry: Sequence[Array]) -> Array:
        return number < control

    def diverges(self, axis: BatchAxis, batched: Flags, params: Params) -> bool:
        return batched[0]

    def transpose(
        self, cotangents: Sequence[Cotangent | None], *operands: Any, **params: Any
    ) -> None:
        (body,), values = params["programs"], parts_of(operands, params)
        count = ops.agreed(values.control, body.axis_names)
        flags = parts_of([isinstance(operand, Accumulator) for operand in operands], params)
        linear = fixpoint(flags.carry, lambda carry: dependent_results(body, flags.flat(carry)))
        nonlinear, _ = prune(unobserved(body), negated(linear))
        forward = with_inputs(nonlinear, negated(flags.flat(linear)))
        constants = chosen(values.constants, negated(flags.constants))
        start: list[Array] = chosen(values.carry, negated(linear))
        loop = BackwardLoop(body, values, linear, cotangents)

        def advance(number: Array, state: list[Array]) -> list[Array]:
            return forward(number, *constants, *state)

        def step(done: Array, carry: tuple[_Checkpoints, Sums], _: Any) -> tuple[Any, Any]:
            number = count - 1 - done
            checkpoints = carry[0].reaching(number, advance)
            sums = loop.step(number, carry[1], checkpoints.latest())
            return (checkpoints._replace(top=checkpoints.top - 1), sums), ()

        def build(sums: Sums) -> StagedLoop:
            first = _Checkpoints.holding(start, params["checkpoints"])
            return self.stage(count, step, (first, sums), checkpoints=None)

        loop.deliver(loop.stage(build).run()[0][1])


class _Checkpoints(NamedTuple):
    """A stack of saved states, with the number of the step that each one enters."""

    top: Array
    numbers: Array
    states: list[Array]

    @staticmethod
    def holding(state: Sequence[Array], capacity: int | None) -> _Checkpoints:
        if capacity is None:
            affordable = _CHECKPOINT_BYTES // max(sum(x.nbytes for x in state), 1)
            capacity = min(max(affordable, _FEWEST_CHECKPOINTS), _MOST_CHECKPOINTS)
        numbers = ops.scratch(ArrayType((capacity,), INT64))
        states = [ops.scratch(x.type.stacked(capacity)) for x in state]
        return _Checkpoints(scalar(-1, INT64), numbers, states).pushed(scalar(0, INT64), state)

    def pushed(self, number: Array, state: Sequence[Array]) -> _Checkpoints:
        top = self.top + 1
        pairs = zip([self.numbers, *self.states], [number, *state], strict=True)
        numbers, *states = (ops.scatter(stack, x, [top], (0,), "set") for stack, x in pairs)
        return _Checkpoints(top, numbers, states)

    def latest(self) -> list[Array]:
        return [ops.gather(stack, [self.top], (0,)) for stack in self.states]

    def latest_number(self) -> Array:
        return ops.gather(self.numbers, [self.top], (0,))

    def reaching(self, target: Array, advance: Any) -> _Checkpoints:
        """Advance from the latest state, saving some on the way, until `target` is on top."""

        def leap(_: Array, carry: tuple[Array, _Checkpoints], __: Any) -> tuple[Any, Any]:
            saved = carry[1]
            first = saved.latest_number()
            stride = _stride(target - first, len(saved.numbers) - 1 - saved.top)
            state, _ = repeat(
                stride,
                lambda number, state, _: (advance(first + number, state), ()),
                saved.latest(),
                checkpoints=None,
            )
            return (first + stride < target, saved.pushed(first + stride, state)), ()

        start = self.latest_number() < target, self
        return while_loop(UNUSED, leap, start, checkpoints=None)[0][1]


def _stride(distance: Array, free: Array) -> Array:
    """How far to go before saving, by binomial checkpointing (Griewank, 1992).

    With `free` slots and `sweeps` passes over each step, C(free + sweeps, sweeps) states can be
    visited backwards, and the share sweeps / (free + sweeps) of them precede the first save.
    """

    def widen(number: Array, carry: Any, _: Any) -> tuple[Any, Any]:
        sweeps = number + 2
        reach = carry[1] * (free + sweeps) / sweeps
        return (reach <= distance, reach, sweeps), ()

    start = free < distance, ops.convert(free + 1, FLOAT64), scalar(1, INT64)
    (_, _, sweeps), _ = while_loop(UNUSED, widen, start, checkpoints=None)
    return ops.minimum(ops.maximum((distance + 1) * sweeps // (free + sweeps), 1), distance)


while_loop = _While("while_loop")
repeat = _Repeat("fori_loop")
