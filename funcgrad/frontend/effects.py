"""What Python must do when the program gets there: raise an error, or print."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import NoReturn

from funcgrad.core.errors import (
    ConcretizationTypeError,
    FuncgradError,
    UnexpectedTracerError,
    UnsupportedCodeError,
)
from funcgrad.core.source import Source, replayed_source, user_source
from funcgrad.core.types import NDArray
from funcgrad.frontend.attempt import Unreachable, Value
from funcgrad.frontend.templates import Deferred
from funcgrad.transforms.callbacks import observe

# These say that tracing has failed, and not that the user's code would.
TRACING_ERRORS = (
    UnsupportedCodeError,
    ConcretizationTypeError,
    UnexpectedTracerError,
    RecursionError,
)


def at_run_time(call: Deferred) -> None:
    observe(True, call.make, call.leaves, {})


def raise_at(source: Source, error: BaseException) -> NoReturn:
    """Raise it from a frame at the user's line, since the interpreter has none there."""
    if not isinstance(error, FuncgradError) and not hasattr(error, "__notes__"):
        error.add_note(f"  at {source}")
    module = ast.increment_lineno(ast.parse("raise error"), max(source.line - 1, 0))
    for node in ast.walk(module):
        node.col_offset = node.end_col_offset = -1  # type: ignore[attr-defined]
    code = compile(module, source.file, "exec").replace(co_name="<fg.imperative>")
    exec(code, {"error": error})
    raise AssertionError


def raise_later(error: Value) -> None:
    """The program will raise an exception, or a `Deferred` one, at this line."""
    source = user_source()
    make = error.make if isinstance(error, Deferred) else lambda: error.with_traceback(None)

    def throw(*leaves: NDArray) -> None:
        raise_at(source, make(*leaves))

    if isinstance(error, Deferred):
        observe(True, throw, error.leaves, {}, complaint="The function raised an exception.")
    else:
        # Later lines may quote the user's source, which an exported file must not hold.
        complaint = ": ".join([type(error).__name__, *str(error).splitlines()[:1]])
        observe(True, throw, (), {}, complaint=complaint)


def survives(code: Callable[[], object]) -> bool:
    """Trace code that may never run. An error in it waits until it does, and ends the path."""
    source, is_alive = replayed_source.get(), False
    try:
        code()
        is_alive = True
    except Unreachable:
        pass
    except TRACING_ERRORS:
        raise
    except Exception as error:
        raise_later(error)
    replayed_source.set(source)
    return is_alive
