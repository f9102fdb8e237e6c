"""`for` and `while`. A loop is rolled if it can be, and otherwise peeled or unrolled."""

from __future__ import annotations

import ast
import dataclasses
import functools
import itertools
from collections.abc import Callable

from funcgrad.core.array import Array
from funcgrad.core.errors import UnsupportedCodeError
from funcgrad.frontend import integers
from funcgrad.frontend.attempt import Restart, Value, attempt, refuse
from funcgrad.frontend.forms import ArrayForm, FixedForm, WindowForm
from funcgrad.frontend.integers import Flag, Integer
from funcgrad.frontend.iteration import Consumer, GeneratorCall, Traversal
from funcgrad.frontend.joins import Join, Liveness
from funcgrad.frontend.jumps import Jumps
from funcgrad.frontend.rolling import RolledLoop
from funcgrad.frontend.slots import UNBOUND
from funcgrad.frontend.symbols import ask_for, build_in_numbers, origins_of
from funcgrad.frontend.widening import ChoiceForm

# Beyond these, unrolling would take minutes. A step on known values records nothing.
_MOST_EQUATIONS, _MOST_UNROLLED_STEPS = 20_000, 200_000


class _TooLong(UnsupportedCodeError):
    """Unrolling the loops around this one would only make it worse."""


@dataclasses.dataclass
class PythonLoop:
    """One run of a loop statement. It leaves `jumps.breaks` set if it was left early."""

    node: ast.AST
    jumps: Jumps
    is_live: Liveness

    def run_for(
        self, steps: Traversal, body: Callable[[Value], None], longest_unrolled: int
    ) -> None:
        decisions, count = attempt().decisions, steps.count()

        def step(number: Integer) -> None:
            body(steps.item(number))
            self.jumps.set(skips=False)

        is_short = isinstance(count, int) and count <= longest_unrolled
        if is_short or not steps.is_rollable or self.node in decisions.unrolled:
            for number in itertools.count():
                count = steps.count()
                if self.jumps.breaks is True or (
                    count is not None and number >= self._known(count)
                ):
                    return
                self._unrolled(functools.partial(step, number))
        done = 0
        if self.node in decisions.peeled and (count is None or integers.bounds(count)[0] > 0):
            step(0)
            done, count = 1, steps.count()

        def rolled_step(number: Array) -> Flag:
            self.jumps.clear()
            step(integers.plus(number, done))
            if count is not None and integers.gap(steps.finite_count(), count) != (0, 0):
                refuse("This loop changes the length of the list that it runs over.")
            return integers.negated(self.jumps.breaks)

        left = None if count is None else integers.minus(count, done)
        starts = left is None or integers.as_flag(left > 0)
        self._roll(left, starts, rolled_step)

    def run_fed(self, generator: GeneratorCall, body: Callable[[Value], None]) -> None:
        """The generator's own loops are the ones that are rolled."""

        def take(item: Value) -> Flag:
            self.jumps.clear()
            body(item)
            self.jumps.set(skips=False)
            return self.jumps.breaks

        generator.feed(Consumer(take, self.is_live))

    def run_while(self, test: Callable[[], Flag], body: Callable[[], None]) -> None:
        decisions = attempt().decisions

        def step(number: object = None) -> Flag:
            self.jumps.clear()
            body()
            self.jumps.set(skips=False)
            return self.jumps.unless(self.jumps.breaks, test, self.is_live, default=False)

        goes_on = test()
        while self.node in decisions.unrolled:
            if not self._known(goes_on):
                return
            goes_on = self._unrolled(step)
        if self.node in decisions.peeled and goes_on is True:
            goes_on = step()
        self._roll(None, goes_on, step)

    def _known(self, x: Integer | Flag) -> int:
        """A count or a test of a loop that cannot be rolled."""
        if isinstance(x, Array):
            reason = attempt().decisions.unrolled.get(self.node) or UnsupportedCodeError(
                "This loop runs over a list that must be unrolled, but its length is traced."
            )
            ask_for(origins_of(x), reason)
            raise reason
        return x

    def _unrolled(self, step: Callable[[], Value]) -> Value:
        now = attempt()
        if reason := now.decisions.unrolled.get(self.node):
            now.unrolled_steps += 1
            if now.equations > _MOST_EQUATIONS or now.unrolled_steps > _MOST_UNROLLED_STEPS:
                why = "That keeps a loop from being rolled, and it has too many steps to unroll."
                error = _TooLong(why, source=reason.source)
                error.args = (f"{reason}\n{why}",)
                raise error
        return self.jumps.unless(self.jumps.breaks, step, self.is_live)

    def _roll(self, count: Integer | None, starts: Flag, step: Callable[[Array], Flag]) -> None:
        decisions = attempt().decisions
        can_peel = starts is True and self.node not in decisions.peeled

        def check(join: Join) -> None:
            # After a first step of its own, what starts as None or as a row needs no branches.
            # Nor is an array that grows still the shorter one that another name may refer to.
            forms = join.forms.values()
            grows = any(isinstance(x, ArrayForm) and x.shape.growing is not None for x in forms)
            if grows or any(map(_starts_as_a_view_and_shrinks, forms)):
                build_in_numbers(origins_of(count))
            if can_peel and (grows or any(map(_is_costly_choice, forms))):
                decisions.peeled.add(self.node)
                raise Restart

        if starts is False:
            return
        loop = RolledLoop(self.node, count, starts, step, self.is_live)
        try:
            self.jumps.unless(self.jumps.breaks, lambda: loop.run(check), self.is_live)
        except _TooLong:
            raise
        except UnsupportedCodeError as error:
            if self.node in decisions.peeled:
                decisions.unrolled[self.node] = error
            decisions.peeled.add(self.node)
            if count is not None:
                ask_for(origins_of(count), error)
            raise Restart from None


def _is_costly_choice(form: object) -> bool:
    if not isinstance(form, ChoiceForm) or FixedForm(UNBOUND, None) in form.options:
        return False
    return any(isinstance(option, ArrayForm | WindowForm) for option in form.options)


def _starts_as_a_view_and_shrinks(form: object) -> bool:
    options = form.options if isinstance(form, ChoiceForm) else ()
    is_picked = any(isinstance(option, ArrayForm) and option.is_picked for option in options)
    return is_picked and _is_costly_choice(form)
