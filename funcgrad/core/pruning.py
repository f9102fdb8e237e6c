"""Dead code elimination, and helpers for the lists of flags that program transforms use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

from funcgrad.core.program import Atom, Program, cached_on_program

Item = TypeVar("Item")
Other = TypeVar("Other")
Flags: TypeAlias = tuple[bool, ...]


def chosen(items: Iterable[Item], flags: Iterable[bool]) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def negated(flags: Iterable[bool]) -> Flags:
    return tuple(not flag for flag in flags)


def either(*lists: Iterable[bool]) -> Flags:
    return tuple(map(any, zip(*lists, strict=True)))


def merged(
    flags: Iterable[bool], flagged: Iterable[Item], others: Iterable[Other]
) -> list[Item | Other]:
    """Interleave two lists, undoing `chosen`."""
    first, second = iter(flagged), iter(others)
    return [next(first) if flag else next(second) for flag in flags]


def spread(flags: Sequence[bool], flagged: Iterable[Item]) -> list[Item | None]:
    return merged(flags, flagged, [None] * len(flags))


def present(items: Iterable[Item | None]) -> list[Item]:
    return [item for item in items if item is not None]


def presence(items: Iterable[object]) -> Flags:
    return tuple(item is not None for item in items)


def fixpoint(flags: Sequence[bool], step: Callable[[Flags], Sequence[bool]]) -> Flags:
    """The smallest set of flags that contains `flags` and whatever `step` makes of it."""
    current = tuple(flags)
    while (grown := either(current, step(current))) != current:
        current = grown
    return current


@cached_on_program
def prune(program: Program, used: Flags) -> tuple[Program, Flags]:
    """The program with only the `used` outputs, and which of its inputs those need."""
    outputs = chosen(program.outputs, used)
    live: set[Atom] = set(outputs)
    equations = []
    for equation in reversed(program.equations):
        needed = [variable in live for variable in equation.outputs]
        if any(needed) or equation.effects:
            kept = equation.primitive.prune(equation, needed)
            equations.append(kept)
            live.update(kept.inputs)
    needed_inputs = tuple(variable in live for variable in program.inputs)
    return Program(program.inputs, equations[::-1], outputs), needed_inputs


def without_dead_code(program: Program) -> Program:
    return prune(program, (True,) * len(program.outputs))[0]


@cached_on_program
def with_inputs(program: Program, kept: Flags) -> Program:
    """The program without some inputs that it does not use."""
    return Program(chosen(program.inputs, kept), program.equations, program.outputs)
