"""Builds a Program from its description, checking every step."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from funcgrad.core.array import Array, Concrete
from funcgrad.core.config import disable_jit
from funcgrad.core.errors import FuncgradError
from funcgrad.core.program import Program
from funcgrad.core.staging import stage_closed
from funcgrad.core.trace import EVALUATION, under
from funcgrad.core.types import NDArray
from funcgrad.export._container import (
    MOST_DEPTH,
    MOST_STEPS,
    Invalid,
    field,
    quoted,
    read_types,
    require,
)
from funcgrad.export._control import CONTROL
from funcgrad.export._operations import OPERATIONS

_KINDS = {kind.__name__: kind for kind in (bool, float, int, str, tuple)}


def read_program(description: Any, constants: Sequence[NDArray]) -> Program:
    steps = _count_steps(description, 0)
    require(steps <= MOST_STEPS, f"it is past the limit of {MOST_STEPS:,} steps")
    with under(EVALUATION), disable_jit(False):
        return _program(description, constants)


def _count_steps(description: Any, depth: int) -> int:
    require(depth < MOST_DEPTH, f"its programs are nested past the limit of {MOST_DEPTH} levels")
    steps = field(description, "steps", list)
    bodies = [body for step in steps for body in _optional(step, "programs", list)]
    return 1 + len(steps) + sum(_count_steps(body, depth + 1) for body in bodies)


def _optional(record: Any, name: str, kind: type) -> Any:
    return kind() if type(record) is dict and name not in record else field(record, name, kind)


def _program(description: Any, constants: Sequence[NDArray]) -> Program:
    def run(*inputs: Array) -> list[Array]:
        values = list(inputs)
        for step in description["steps"]:
            values += _step(step, values, constants)
        return _picked(values, field(description, "outputs", tuple))

    return stage_closed(run, read_types(description, "inputs"))


def _picked(values: Sequence[Any], numbers: Sequence[int]) -> list[Any]:
    require(all(0 <= number < len(values) for number in numbers), "it uses a value that is absent")
    return [values[number] for number in numbers]


def _step(step: Any, values: Sequence[Array], constants: Sequence[NDArray]) -> list[Array]:
    name = field(step, "op", str)
    if name == "constant":
        return list(map(Concrete, _picked(constants, [field(step, "number", int)])))
    require(name in OPERATIONS or name in CONTROL, f"there is no operation {quoted(name)}")
    bodies = [_program(body, constants) for body in _optional(step, "programs", list)]
    try:
        operands, types = _picked(values, field(step, "in", tuple)), read_types(step, "out")
        require(bool(bodies) == (name in CONTROL), "its programs are amiss")
        require(types or name == "raise" or any(x.effects for x in bodies), "it has no results")
        declared = types[0] if types else None
        function, first = (CONTROL[name], bodies) if bodies else (OPERATIONS[name], declared)
        options = _checked_options(name, _optional(step, "options", dict))
        returned = _applied(function, first, operands, options)
        results = [returned] if isinstance(returned, Array) else list(returned)
        require([x.type for x in results] == types, "its results do not have the declared types")
    except Invalid as error:
        raise Invalid(f"a step {name!r} is not valid: {error}") from None
    return results


class Option(NamedTuple):
    kind: type
    # An option that was added later has a default, so that earlier files need not hold it.
    default: object


@functools.cache
def options_of(operation: str) -> dict[str, Option] | None:
    """The options that an operation takes, or None if there is no such operation."""
    function = OPERATIONS.get(operation) or CONTROL.get(operation)
    if function is None:
        return None
    parameters = inspect.signature(function).parameters.values()
    named = (p for p in parameters if p.kind == p.KEYWORD_ONLY)
    return {p.name: Option(_KINDS[p.annotation], p.default) for p in named}


def _checked_options(operation: str, given: dict[str, Any]) -> dict[str, Any]:
    options = options_of(operation) or {}
    require(given.keys() <= options.keys(), "it has an unknown option")
    return {
        name: field(given, name, kind)
        for name, (kind, default) in options.items()
        if name in given or default is inspect.Parameter.empty
    }


def _applied(function: Callable[..., Any], first: Any, operands: Any, options: Any) -> Any:
    try:
        return function(first, *operands, **options)
    except FuncgradError as error:
        raise Invalid(str(error).partition("\n")[0].rstrip(".")) from None
    except (TypeError, ValueError, OverflowError):
        raise Invalid("it has the wrong operands") from None
