"""Remembers patterns by the content of their programs, so that each is detected only once."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from funcgrad import numpy as fnp
from funcgrad import primitives as ops
from funcgrad.compiler.fingerprint import parameter_text
from funcgrad.core.array import Array
from funcgrad.core.program import Atom, Literal, Program
from funcgrad.core.pruning import without_dead_code
from funcgrad.core.staging import stage
from funcgrad.sparse._detection import detect
from funcgrad.sparse._pattern import Pattern
from funcgrad.transforms.forward import jvp_flat

_MOST_REMEMBERED = 16
# The least recently used first.
_patterns: dict[bytes, Pattern] = {}


def pattern_of(program: Program, count: int) -> Pattern:
    """The pattern of the Jacobian of all the program's results in its last `count` inputs."""
    types = program.input_types
    fixed = len(types) - count

    def change(*values: Array) -> list[Array]:
        duals = jvp_flat(program, values[: len(types)], [*[None] * fixed, *values[len(types) :]])
        return [fnp.concatenate([fnp.zeros(0), *map(ops.tangent_or_zeros, *duals)], None)]

    # A custom rule may close over tracers, which become unknown inputs.
    linearised = without_dead_code(stage(change, types + types[fixed:])[0])
    digest = hashlib.sha256(b"%d" % count)
    for piece in _contents(linearised):
        digest.update(piece)
    key = digest.digest()
    known = _patterns.pop(key, None)
    pattern = _patterns[key] = known or detect(linearised, count)
    for stale in list(_patterns)[:-_MOST_REMEMBERED]:
        _patterns.pop(stale, None)
    return pattern


def _contents(program: Program) -> Iterator[bytes]:
    """All that a pattern depends on, so that a changed global never meets a stale pattern."""
    numbers: dict[Atom, int] = {variable: n for n, variable in enumerate(program.inputs)}

    def spelled(atom: Atom) -> bytes:
        content = atom.value.tobytes() if isinstance(atom, Literal) else b"%d" % numbers[atom]
        return f" {type(atom).__name__} {atom.type} ".encode() + content

    yield from map(spelled, program.inputs)
    for equation in program.equations:
        # A body says all that these do about the values of a call.
        described = {"programs", "rule"} if equation.programs else set()
        options = [item for item in equation.params.items() if item[0] not in described]
        yield f"\n{equation.primitive.name} {parameter_text(options)}".encode()
        yield from map(spelled, equation.inputs)
        for body in equation.programs:
            yield from (b"{", *_contents(body), b"}")
        for variable in equation.outputs:
            numbers[variable] = len(numbers)
    yield from (b"return", *map(spelled, program.outputs))
