"""`imperative`: finds or makes the trace for a call, runs it, and writes the changes back."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.backend import executable_for
from funcgrad.core.config import jit_is_disabled
from funcgrad.core.entry_points import entry_point
from funcgrad.core.errors import (
    FuncgradError,
    IntegerOverflowError,
    ListCapacityError,
    RecompilationWarning,
    UnsupportedCodeError,
    warn,
)
from funcgrad.core.program import Program
from funcgrad.core.pruning import without_dead_code
from funcgrad.core.sharded import ShardedArray
from funcgrad.core.source import Source, replayed_source, user_source
from funcgrad.core.trace import EVALUATION, current_trace
from funcgrad.core.types import NDArray
from funcgrad.frontend.attempt import (
    Restart,
    TraceAttempt,
    TraceDecisions,
    Unreachable,
    Value,
    attempt,
    current_attempt,
    refuse,
)
from funcgrad.frontend.calls import call
from funcgrad.frontend.draws import Draws
from funcgrad.frontend.effects import raise_at
from funcgrad.frontend.independence import with_quicker_loops
from funcgrad.frontend.memory import Memory, dense
from funcgrad.frontend.outside import Fetch, Outside, Path
from funcgrad.frontend.slots import ContentsSlot, Slot, replace_contents
from funcgrad.frontend.symbols import InputOrigin, LoopOrigin, Origins, SymbolTrace, with_limits
from funcgrad.frontend.templates import Recipe, RunValues, Template, TracedTemplate
from funcgrad.frontend.views import View
from funcgrad.loopir.expression import expression_scope
from funcgrad.transforms.calls import compiled_call
from funcgrad.transforms.flattening import check_callable
from funcgrad.transforms.state.record import Record
from funcgrad.transforms.wrapping import Function, Wrapper

_MOST_VARIANTS = 32
# A list that outgrows its room gets so many times more. Under jit there is no second try.
_GROWTH, _ROOM_WITHOUT_RETRY, _MOST_ROOM = 16, 16, 16**4
_FIRST_SLICE_ROOM = 64
# put(object, value) changes the caller's object at some position.
_Change = tuple[int, Callable[[Value, Value], None], Recipe]


@dataclasses.dataclass
class _Variant:
    """A trace, with the way to the objects that it works on."""

    program: Program
    captured: list[Array]
    steps: list[Fetch]
    inputs: list[int]
    twins: list[tuple[int, int]]
    distinct: list[int]
    # Pairs of arrays, of which one is written to.
    apart: list[tuple[int, int]]
    records: list[Record]
    changes: list[_Change]
    result: Recipe
    room: int
    has_draws: bool
    overflows: Mapping[Source, Origins]
    guesses: set[Source]

    def objects_for(self, root: Value) -> list[Value] | None:
        """None if the trace is not good for this call."""
        objects = [root]
        for parent, get, test in self.steps:
            objects.append(found := get(objects[parent]))
            if not test(found):
                return None
        fits = (
            len({id(objects[position]) for position in self.distinct}) == len(self.distinct)
            and all(objects[first] is objects[second] for first, second in self.twins)
            and not any(_overlap(objects[first], objects[second]) for first, second in self.apart)
        )
        return objects if fits and all(record.holds() for record in self.records) else None

    def run(self, objects: list[Value], is_direct: bool) -> Value:
        is_sharded = self.program.mesh or ShardedArray in [type(objects[k]) for k in self.inputs]
        if is_direct and not self.captured and not is_sharded:
            inputs = [np.asarray(objects[position]) for position in self.inputs]
            has_work = self.program.outputs or self.program.effects
            leaves: Sequence[Value] = executable_for(self.program, True)(inputs) if has_work else ()
        else:
            arrays = [
                ops.as_dtype(x, x.dtype) for x in (ops.as_array(objects[k]) for k in self.inputs)
            ]
            leaves = compiled_call(self.program, *self.captured, *arrays)
        outcome = RunValues(leaves, objects, {})
        for position, put, recipe in self.changes:
            put(objects[position], recipe(outcome))
        return self.result(outcome)


def _overlap(x: NDArray, y: NDArray) -> bool:
    are_separate = x.base is None and y.base is None and x is not y
    return not are_separate and np.may_share_memory(x, y) and np.shares_memory(x, y)


class Imperative(Wrapper):
    """A function of NumPy's and Python's own kind, which is compiled when it is called."""

    is_imperative = True

    def __init__(self, fun: Function):
        super().__init__(fun)
        self._function = fun
        self.clear_cache()

    def __repr__(self) -> str:
        return f"imperative({self._function!r})"

    def clear_cache(self) -> None:
        """Forget every trace."""
        # The latest first, for each kind of transform around the call.
        self._variants: dict[Hashable, list[_Variant]] = {}
        self._constants: dict[Path, Value] = {}
        self._varying: set[Path] = set()
        self._trace_count, self._slice_room = 0, _FIRST_SLICE_ROOM
        # The origins of integers that have outgrown 64 bits, and which Python now computes.
        self._long_integers: Origins = frozenset()

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trace = current_trace()
        is_direct = trace is EVALUATION
        if is_direct and jit_is_disabled():
            return self._function(*args, **kwargs)
        root = self._function, args, kwargs
        variants = self._variants.setdefault((is_direct, trace.staged, trace.axes), [])
        room = _ROOM_WITHOUT_RETRY if trace.staged else 1
        while True:
            for variant in variants:
                if (objects := variant.objects_for(root)) is not None:
                    break
            else:
                variant, objects = self._traced(root, is_direct, room)
                # Captured tracers belong to this one call of the enclosing transform.
                variants[:] = [*[variant] * (not variant.captured), *variants[: _MOST_VARIANTS - 1]]
            try:
                return variant.run(objects, is_direct)
            except ListCapacityError as error:
                if error.source in variant.guesses:
                    room, self._slice_room = variant.room, self._slice_room * _GROWTH
                elif variant.has_draws or variant.room >= _MOST_ROOM:
                    raise
                else:
                    room = variant.room * _GROWTH
            except IntegerOverflowError as error:
                if not self._can_leave_to_python(variant, error, root, is_direct):
                    raise
            variants[:] = [other for other in variants if other is not variant]

    def _can_leave_to_python(
        self, variant: _Variant, error: IntegerOverflowError, root: Value, is_direct: bool
    ) -> bool:
        """A factorial, say, is known once its loop is unrolled, and then has no limit."""
        before, origins = self._long_integers, variant.overflows.get(error.source, frozenset())
        if variant.has_draws or variant.program.effects:
            return False
        self._long_integers |= with_limits(origins)
        try:
            return self._long_integers != before and bool(self._traced(root, is_direct, 1))
        except UnsupportedCodeError:
            self._long_integers = before
            return False

    def _traced(self, root: Value, is_direct: bool, room: int) -> tuple[_Variant, list[Value]]:
        self._trace_count += 1
        if self._trace_count == _MOST_VARIANTS + 1 and not current_trace().staged:
            name = getattr(self, "__name__", "This function")
            what = f"{name} has been traced {self._trace_count} times."
            warn(
                f"{what} Keep shapes, and the integers that set them, fixed.", RecompilationWarning
            )
        decisions = _first_decisions(room, self._long_integers)
        decisions.slice_room = 0 if current_trace().staged else self._slice_room
        while True:
            tokens = (
                current_attempt.set(TraceAttempt(decisions, is_direct)),
                replayed_source.set(None),
            )
            try:
                with expression_scope(), np.errstate(all="ignore"):
                    return self._attempt(root)
            except Restart:
                continue
            except RecursionError:
                refuse(
                    "This code is nested too deeply for fg.imperative.", fix="Write it as a loop."
                )
            except Exception as error:
                raise_at(error.source if isinstance(error, FuncgradError) else user_source(), error)
            finally:
                current_attempt.reset(tokens[0])
                replayed_source.reset(tokens[1])

    def _attempt(self, root: Value) -> tuple[_Variant, list[Value]]:
        now = attempt()
        with SymbolTrace(is_root=True) as trace:
            outside = now.outside = Outside(root, trace, self._constants, self._varying)
            now.call, now.draws = call, Draws()
            function, args, kwargs = (outside.argument(k, is_argument=k > 0) for k in range(3))
            try:
                result = call(function, *args, **kwargs)
            except Unreachable:
                result, now.changed_outside = None, {}
            written = [
                k
                for k, (view, first, _) in outside.arrays.items()
                if view.memory.contents is not first
            ]
            apart = _kept_apart(outside, written)
            if outside.calls_back:
                _check_unseen_changes(outside, written)
            template = Template(outside.originals) if now.is_direct else TracedTemplate()
            changes = _changes(outside, written, template) if now.is_direct else []
            recipe = template.recipe(result)
            template.leaf(now.draws.count)
        program, captured = trace.finish(template.leaves)
        has_draws = isinstance(now.draws.count, Array)
        if now.guesses and (has_draws or not _can_run_twice(program, outside)):
            now.decisions.slice_room = 0
            raise Restart
        for record, search in outside.records:
            record.settle(search)
        records = [record for record, _ in outside.records]
        found = outside.steps, outside.inputs, outside.twins, outside.distinct, apart
        program = with_quicker_loops(without_dead_code(program))
        options = now.decisions.room, has_draws, now.overflows, now.guesses
        return _Variant(
            program, captured, *found, records, changes, recipe, *options
        ), outside.objects


def _can_run_twice(program: Program, outside: Outside) -> bool:
    """It would print or call back again. And of many ranks, only some might need a second run."""
    is_sharded = program.mesh or any(type(x) is ShardedArray for x in outside.objects)
    return not (program.effects or outside.calls_back or is_sharded)


def _first_decisions(room: int, known: Origins) -> TraceDecisions:
    reason = UnsupportedCodeError("A Python integer outgrows 64 bits.")
    return TraceDecisions(
        room,
        static={x.path for x in known if isinstance(x, InputOrigin)},
        unrolled={x.node: reason for x in known if isinstance(x, LoopOrigin)},
    )


def _check_unseen_changes(outside: Outside, written: list[int]) -> None:
    """The real objects change only after the run, so a callback would read their old values."""
    holders = (slot.holder for slot in attempt().changed_outside)
    changed = [outside.originals[id(x)] for x in holders if not isinstance(x, Memory)]
    if not outside.given.issuperset([*written, *changed]):
        refuse(
            "This function has a callback, and changes a global or a closure that it might use.",
            fix="Pass in what changes as an argument, and pass the callback what it needs.",
        )


def _kept_apart(outside: Outside, written: list[int]) -> list[tuple[int, int]]:
    """The arrays that must not overlap. If some do, tracing starts again with one memory."""
    pairs = [x for x in itertools.combinations(outside.arrays, 2) if not set(x).isdisjoint(written)]
    decisions = attempt().decisions
    for pair in pairs:
        if _overlap(*(outside.objects[position] for position in pair)):
            paths = {outside.arrays[position][2] for position in pair}
            if paths <= decisions.overlapping:
                refuse(
                    "Two arrays overlap in a way that fg.imperative cannot follow.",
                    fix="Pass a copy.",
                )
            decisions.overlapping |= paths
            raise Restart
    return pairs


def _changes(outside: Outside, written: list[int], template: Template) -> list[_Change]:
    """What a direct call does to the caller's objects. Arrays come first, for the views of them."""
    changes: list[_Change] = []
    for position in written:
        if outside.objects[position].flags.writeable:
            contents = dense(outside.arrays[position][0].memory.read())
            changes.append((position, np.copyto, template.leaf(contents)))
    for slot in list(attempt().changed_outside):
        if not isinstance(slot.holder, Memory):
            changes.append(
                (outside.originals[id(slot.holder)], *_change_of(outside, slot, template))
            )
    return changes


def _change_of(
    outside: Outside, slot: Slot, template: Template
) -> tuple[Callable[[Value, Value], None], Recipe]:
    if isinstance(slot, ContentsSlot):
        return replace_contents, template.recipe(slot.get())
    if isinstance(slot.holder, View):
        return lambda array, shape: setattr(array, "shape", shape), template.recipe(
            slot.get().shape
        )
    put, name = outside.accessors[id(slot.holder)].put, slot.key
    return lambda holder, value: put(holder, name, value), template.recipe(slot.get())


def imperative(fun: Function) -> Imperative:
    """Compile a function that assigns to arrays, and has Python's own loops and branches.

    It gives plain Python's result, or raises an error at the line that it cannot compile. It is
    compiled again for a new shape, dtype, string or boolean, and for a new number that sets a
    shape.

    Parameters
    ----------
    fun : callable
        A function or a method, written with NumPy, SciPy and `math`. Its source must be available,
        as in a file or a notebook. Its helpers need no decorator.

    Returns
    -------
    callable
        Called directly, it changes its arguments as `fun` would, and returns NumPy's types. Under
        `grad`, `vmap`, `jit` or a solver it works on private copies, and returns `Array`s.

    Raises
    ------
    UnsupportedCodeError
        At a call, for code that cannot be compiled, such as a size that depends on a float in an
        array, or recursion whose depth depends on one.
    IndexingError
        At a call, if an index is out of range.
    MathError
        At a call, where Python's arithmetic or `math` would raise.

    Examples
    --------
    >>> @fg.imperative
    ... def decay(u, rate, steps):
    ...     for _ in range(steps):
    ...         u[1:] -= rate * u[1:]
    ...         if u[-1] < 2:
    ...             break
    ...     return u.sum()
    >>> u = np.array([1.0, 8.0])
    >>> print(fg.grad(decay, 1)(u, 0.5, 100), u)
    -6.0 [1. 8.]
    >>> print(decay(u, 0.5, 100), u)
    2.0 [1. 1.]
    """
    check_callable(fun, "imperative")
    return Imperative(fun)
