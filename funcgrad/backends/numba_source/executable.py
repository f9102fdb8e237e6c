"""A program as functions that Numba compiles in this process, and the call into them."""

from __future__ import annotations

import functools
import hashlib
import linecache
import operator
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

from funcgrad.backends import FIRST_PROCESS
from funcgrad.backends.numba_source.module import SCALAR_TYPES, written_module
from funcgrad.backends.numba_source.runtime import launching, operations, outside, sorting, sums
from funcgrad.compiler.simplifier import simplify
from funcgrad.compiler.units import ProgramUnit, unit_of
from funcgrad.core import errors
from funcgrad.core.array import Concrete
from funcgrad.core.config import config
from funcgrad.core.program import Program
from funcgrad.core.source import Source
from funcgrad.core.stages import compiling
from funcgrad.core.types import NDArray
from funcgrad.loopir.callbacks import RAISED_IN_PYTHON, claim_exception
from funcgrad.loopir.statements import Failure
from funcgrad.loopir.symbols import address_of

_MOST_KEPT_PROGRAMS = 128
_PYTHON_NUMBERS = bool, int, float, complex

# What every module starts from. The library's definitions are added, so that each compiles once.
_SCOPE: dict[str, Any] = {
    **vars(operations),
    **vars(outside),
    **vars(sorting),
    **vars(sums),
    "operator": operator,
    **{name: getattr(np, name) for name in SCALAR_TYPES},
    "prange": numba.prange,
}

launching.SHARED.is_forked |= os.getpid() != FIRST_PROCESS


class _CompiledModule(NamedTuple):
    launcher: launching.Launcher
    tables: list[NDArray]
    failures: list[Failure]


class _ByContent:
    """A unit that equals those with the same program from the same lines."""

    def __init__(self, unit: ProgramUnit):
        self.unit: ProgramUnit | None = unit
        self.key = unit.identity.digest, *_sources_of(unit)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByContent) and self.key == other.key


def _sources_of(unit: ProgramUnit) -> list[Source]:
    units = [unit]
    for each in units:
        units += [x for x, _ in each.callees if all(x.program is not y.program for y in units)]
    return [source for each in units for source in each.identity.sources]


def _define(text: str, scope: dict[str, Any]) -> None:
    """Debuggers and Numba's messages find the text by its made-up file name."""
    file = f"<funcgrad {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), scope)


@functools.lru_cache(maxsize=_MOST_KEPT_PROGRAMS)
def _loaded(content: _ByContent) -> _CompiledModule:
    # The cache keeps its key, which must not keep the program.
    unit, content.unit = content.unit, None
    assert unit is not None
    module = written_module(unit)
    for name, text in module.text.library.items():
        if name not in _SCOPE:
            _define(text, _SCOPE)
    scope: dict[str, Any] = _SCOPE | {
        name: address_of(symbol) for symbol, name in module.text.symbols.items()
    }
    _define("\n\n\n".join(module.definitions), scope)
    launcher = launching.Launcher(scope["run"], **module.options)
    with compiling("compiling with Numba"):
        launcher.compile()
    return _CompiledModule(launcher, module.tables, list(module.text.failures))


class NumbaExecutable:
    def __init__(self, program: Program, embed_numbers: bool):
        with compiling("simplifying"):
            simplified, constants = simplify(program, embed_numbers, keeps_calls=True)
            self.launcher, tables, self._failures = _loaded(_ByContent(unit_of(simplified)))
        self.constants = [np.require(each, None, ["C", "A"]) for each in (*constants, *tables)]
        self.input_types = program.input_types

    def compile_everything(self) -> None:
        """Nothing is left for later."""

    def __call__(self, arguments: Sequence[NDArray]) -> list[NDArray]:
        return self.run([np.require(each, None, ["C", "A"]) for each in arguments])

    def run(self, arrays: list[NDArray]) -> list[NDArray]:
        return self.launcher(arrays + self.constants, config.num_threads, self._failure)

    def _failure(self, number: int, culprit: int) -> BaseException:
        error, what, fix, source = self._failures[number - 1]
        if error == RAISED_IN_PYTHON:
            return claim_exception(culprit)
        exception: BaseException = getattr(errors, error)(
            what.format(culprit), fix=fix, source=source
        )
        return exception

    def direct_call(
        self, weak_arguments: Sequence[bool], weak_results: Sequence[bool]
    ) -> _CheckedCall:
        return _CheckedCall(self, weak_arguments, weak_results)


class _CheckedCall:
    def __init__(
        self,
        executable: NumbaExecutable,
        weak_arguments: Sequence[bool],
        weak_results: Sequence[bool],
    ):
        types = executable.input_types
        expected = [(*type, weak) for type, weak in zip(types, weak_arguments, strict=True)]

        def run(leaves: Sequence[Any]) -> tuple[Any, ...] | None:
            if len(leaves) != len(expected):
                return None
            arrays = []
            for leaf, (shape, dtype, weak) in zip(leaves, expected, strict=True):
                kind = type(leaf)
                if kind is Concrete:
                    array, is_weak = leaf._value, leaf.weak_type
                elif kind is np.ndarray:
                    array, is_weak = leaf, False
                elif kind in _PYTHON_NUMBERS:
                    array, is_weak = np.asarray(leaf), kind is not bool
                else:
                    return None
                if is_weak is not weak or array.dtype is not dtype or array.shape != shape:
                    return None
                if not ((flags := array.flags).c_contiguous and flags.aligned):
                    return None
                arrays.append(array)
            return tuple(map(Concrete, executable.run(arrays), weak_results))

        self.run = run
