"""Identifies a simplified program by its content, so that its compiled code can be found again."""

from __future__ import annotations

import enum
import hashlib
import os
from typing import Any, NamedTuple

import numpy as np

from funcgrad.core.program import Atom, Literal, Program
from funcgrad.core.source import Source
from funcgrad.core.trace import Primitive

_SELF_DESCRIBING = (str, int, float, complex, range, type(None), np.dtype, np.generic, enum.Enum)


class Fingerprint(NamedTuple):
    digest: str
    # The lines that may raise. Code refers to them by position, so it fits wherever they move.
    sources: list[Source]


def parameter_text(value: Any) -> str:
    """Text that is equal only for parameters that mean the same, in any process."""
    if isinstance(value, tuple | list):
        return f"({','.join(map(parameter_text, value))})"
    if isinstance(value, (*_SELF_DESCRIBING, Primitive)):
        return repr(value)
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    # Nothing is known of any other object, so it equals nothing.
    return os.urandom(16).hex()


def fingerprint(program: Program) -> Fingerprint:
    sources: dict[Source, int] = {}
    text = _text(program, sources)
    return Fingerprint(hashlib.sha256(text.encode()).hexdigest(), list(sources))


def _text(program: Program, sources: dict[Source, int]) -> str:
    numbers: dict[Atom, int] = {variable: n for n, variable in enumerate(program.inputs)}

    def name(atom: Atom) -> str:
        return parameter_text(atom.value) if isinstance(atom, Literal) else str(numbers[atom])

    lines = [" ".join(f"{type.dtype.str}{type.shape}" for type in program.input_types)]
    for equation in program.equations:
        words = [equation.primitive.name, *map(name, equation.inputs)]
        words += [f"{k}={parameter_text(v)}" for k, v in equation.params.items() if k != "programs"]
        words += [f"{{{_text(body, sources)}}}" for body in equation.programs]
        if equation.primitive.fallible:
            words.append(f"@{sources.setdefault(equation.source, len(sources))}")
        for variable in equation.outputs:
            numbers[variable] = len(numbers)
        lines.append(" ".join(words))
    return "\n".join([*lines, " ".join(map(name, program.outputs))])
