"""Removes the library's frames from a traceback, so that what is left is the user's code."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar, cast

from funcgrad.core.config import config
from funcgrad.core.errors import FuncgradError

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def hide_library_frames(error: BaseException) -> None:
    """Follow it with a bare `raise`, which adds no frame. A fault of the library's keeps all."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    is_ours = [entry.tb_frame.f_code.co_filename.startswith(_PACKAGE) for entry in entries]
    is_fault = any(is_ours[-1:]) and not isinstance(error, FuncgradError)
    if is_fault or config.traceback_filtering == "off":
        return
    kept = None
    for entry, hidden in zip(reversed(entries), reversed(is_ours), strict=True):
        if not hidden:
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept


def hiding_frames(function: Function) -> Function:
    """For the functions through which users enter the library."""

    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_library_frames(error)
            raise

    return cast(Function, entry)
