"""Finds the events within a step, and cuts the step short at one that stops or resets."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from funcgrad import Array, lax
from funcgrad import numpy as fnp
from funcgrad.diffeq._problem import System
from funcgrad.diffeq._solution import Status
from funcgrad.diffeq._stepper import Point, Step, interpolated

_BISECTIONS = 60
# Resets closer together than this many of the shortest resolved times are taken to accumulate.
_CLOSEST_RESETS = 100


class Watch(NamedTuple):
    """What is remembered of each event."""

    counts: Array
    latest: Array
    # Whether it sits on its zero, so that its sign is to be taken a moment later.
    on_zero: Array

    @staticmethod
    def start(system: System) -> Watch:
        resets = np.array([event.reset is not None for event in system.problem.events], bool)
        return Watch(fnp.zeros(len(resets), int), fnp.full(len(resets), np.inf), fnp.array(resets))


class Occurrences(NamedTuple):
    """The time and state of each event in a step, which mean something if it fired."""

    times: Array
    states: Array


class Outcome(NamedTuple):
    fired: Array
    jumped: Array
    status: Array
    watch: Watch


def handle_events(
    system: System, start: Point, step: Step, watch: Watch
) -> tuple[Point, Occurrences, Outcome]:
    """Where the step really ends, and what happened on the way."""
    events, operands = system.problem.events, system.inputs.operands[2:]
    end, h = step.point, step.point.t - start.t
    moment = float(fnp.finfo(system.dtype).eps) ** 0.75 * fnp.maximum(abs(start.t), abs(h))
    skipped = lax.stop_gradient(fnp.fmin(moment / abs(h), 0.5))

    def along(fraction: Array) -> tuple[Array, Array]:
        return start.t + fraction * h, interpolated(start.y, step.polynomial, fraction)

    def located(number: int) -> tuple[Array, Array]:
        function = events[number].function.given(operands[2 * number])
        first, last = fnp.where(watch.on_zero[number], skipped, 0.0), function(end.t, end.y)
        found = _crossing(lambda x: function(*along(x)), first, last, events[number].direction)
        return found, last == 0

    fractions, ends_on_zero = map(fnp.stack, zip(*map(located, range(len(events))), strict=True))
    resets = np.array([event.reset is not None for event in events])
    final = watch.counts + 1 == np.array([event.terminal for event in events])
    cut = fnp.min(fnp.where(resets | final, fractions, np.inf))
    fired, is_cut = fnp.isfinite(fractions) & (fractions <= cut), fnp.isfinite(cut)

    def shortened() -> Point:
        t, y = along(cut)
        for number, event in enumerate(events):
            if event.reset is not None:
                reset = event.reset.given(operands[2 * number + 1])
                y = lax.cond(fired[number], reset, lambda _, y: y, t, y)
        return end._replace(t=t, y=y, slope=system.slope(t, y) if resets.any() else end.slope)

    times, states = map(fnp.stack, zip(*map(along, fnp.where(fired, fractions, 0.0)), strict=True))
    crowded = fired & resets & (abs(times - watch.latest) < _CLOSEST_RESETS * moment)
    status = fnp.where(fnp.any(crowded), Status.EVENTS_ACCUMULATE, Status.RUNNING)
    status = fnp.where(fnp.any(fired & final), Status.EVENT, status)
    latest = fnp.where(fired, times, watch.latest)
    watch = Watch(watch.counts + fired, latest, fired & (is_cut | ends_on_zero))
    point = lax.cond(is_cut, shortened, lambda: end)
    return point, Occurrences(times, states), Outcome(fired, is_cut, status, watch)


def _crossing(
    function: Callable[[Array], Array], first: Array, last_value: Array, direction: int
) -> Array:
    """The fraction of the step at which the function crosses zero, or infinity if it does not."""
    value = function(first)
    rises, falls = (value <= 0) & (last_value >= 0), (value >= 0) & (last_value <= 0)
    crosses = rises if direction > 0 else falls if direction < 0 else rises | falls

    def bisect(function: Callable[[Array], Array], low: Array) -> Array:
        def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bracket[0] + bracket[1]) / 2
            before = fnp.sign(function(middle)) * fnp.sign(value) > 0
            return fnp.where(before, middle, bracket[0]), fnp.where(before, bracket[1], middle)

        return fnp.where(
            value == 0, low, lax.fori_loop(0, _BISECTIONS, halve, (low, low * 0 + 1))[1]
        )

    def root() -> Array:
        return lax.custom_root(function, first, bisect, lambda line, y: y / line(fnp.ones(())))

    return lax.cond(crosses, root, lambda: fnp.array(np.inf))
