"""The one interface through which `jit` and the loop primitives reach a back end."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from funcgrad.core.errors import ArgumentError
from funcgrad.core.program import Program, cached_on_program
from funcgrad.core.types import NDArray

_MODULES = {"cpu": "funcgrad.backends.cpu"}


class DirectCall(Protocol):
    # From a user's own leaves to Arrays, or to None if the leaves need converting or do not fit.
    run: Callable[[Sequence[Any]], tuple[Any, ...] | None]


class Executable(Protocol):
    def __call__(self, arguments: Sequence[NDArray]) -> list[NDArray]:
        """Run on arrays of the program's input types. Results never alias the arguments."""

    def direct_call(
        self, weak_arguments: Sequence[bool], weak_results: Sequence[bool]
    ) -> DirectCall:
        """A quicker way to call it, which takes a moment to set up."""


class Backend(Protocol):
    def compile_program(self, program: Program, embed_numbers: bool) -> Executable:
        """Without `embed_numbers`, programs that differ only in their numbers share code."""

    def program_text(self, program: Program) -> str:
        """The code that the program compiles to."""


def check_backend_name(name: str) -> None:
    if name not in _MODULES:
        raise ArgumentError(f"There is no {name!r} back end.", fix=f"Use one of {list(_MODULES)}.")


def get_backend(name: str = "cpu") -> Backend:
    check_backend_name(name)
    return importlib.import_module(_MODULES[name])


@cached_on_program
def executable_for(program: Program, embed_numbers: bool) -> Executable:
    return get_backend().compile_program(program, embed_numbers)
