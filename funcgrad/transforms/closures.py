"""Lets a derivative rule that runs late see its closure as it was when its function was called.

Without this, rules defined in a Python loop would all see the loop variable's last value.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import types
from collections.abc import Iterable, Iterator
from typing import Any


class Closures:
    def __init__(self, functions: Iterable[Any]):
        self._saved: dict[int, tuple[types.CellType, Any]] = {}
        assigned, waiting = set(), list(functions)
        while waiting:
            function = waiting.pop()
            if isinstance(function, functools.partial):
                waiting.append(function.func)
            elif isinstance(function, types.FunctionType) and function.__closure__:
                code = function.__code__
                for name, cell in zip(code.co_freevars, function.__closure__, strict=True):
                    waiting += self._save(cell)
                    assigned |= {id(cell)} if name in _assigned_names(code) else set()
        # What the functions themselves assign is their state, which has to move on.
        self._saved = {key: pair for key, pair in self._saved.items() if key not in assigned}

    def _save(self, cell: types.CellType) -> list[Any]:
        """Returns the contents, if the cell has any and is seen for the first time."""
        if id(cell) in self._saved:
            return []
        try:
            self._saved[id(cell)] = cell, cell.cell_contents
        except ValueError:
            return []
        return [cell.cell_contents]

    @contextlib.contextmanager
    def as_they_were(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for cell, old in self._saved.values():
                # A variable that has been deleted stays deleted.
                with contextlib.suppress(ValueError):
                    if (new := cell.cell_contents) is not old:
                        undo.callback(setattr, cell, "cell_contents", new)
                        cell.cell_contents = old
            yield


@functools.lru_cache(maxsize=1024)
def _assigned_names(code: types.CodeType) -> frozenset[str]:
    stores = (each for each in dis.get_instructions(code) if each.opname == "STORE_DEREF")
    return frozenset(each.argval for each in stores)
