"""What `jit(f).lower(*args)` returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from funcgrad.core.backend import executable_for, get_backend
from funcgrad.core.program import Program


class Lowered:
    """A function traced for particular argument types."""

    def __init__(self, function: Callable[..., Any], program: Program, backend: str):
        self._function = function
        self._program = program
        self._backend = backend

    def as_text(self) -> str:
        """The generated code: LLVM IR on the CPU."""
        return get_backend(self._backend).program_text(self._program)

    def compile(self) -> Callable[..., Any]:
        """Compile now, and return the function, which takes the same arguments as before."""
        executable_for(self._program, True)
        return self._function
