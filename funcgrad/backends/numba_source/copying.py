"""Copies a library function into a stand-alone module, with all that it uses."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from funcgrad.loopir.symbols import StandIn


def stand_in_text(name: str, stand_in: StandIn, copied: dict[str, str]) -> str:
    """The line that defines its address. `copied` gets the definitions that it needs, by name."""
    function = _Copier(copied, stand_in.is_loops).name_of(stand_in.function, "")
    return f"{name} = python_routine({function}, {[each.name for each in stand_in.dtypes]})"


def _is_ours(value: object) -> bool:
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(home).startswith("funcgrad.")


class _Copier:
    def __init__(self, copied: dict[str, str], is_loops: bool):
        self.copied, self.is_loops = copied, is_loops

    def name_of(self, value: Any, name: str) -> str:
        """Text for a global's value. A function's name says where it is from, to be unique."""
        if isinstance(value, ModuleType):
            self.copied.setdefault(
                name, f"import {value.__name__}" + f" as {name}" * (name != value.__name__)
            )
            return name
        if isinstance(value, bool | int | float | str):
            return repr(value)
        if isinstance(value, np.dtype):
            return repr(value.name)
        assert _is_ours(value), f"{name} cannot be copied."
        home = value.__module__.rpartition(".")[2]
        name = f"{home.strip('_')}_{value.__name__.strip('_')}"
        if name not in self.copied:
            self.copied[name] = ""
            text = (
                self._named_tuple(value, name)
                if isinstance(value, type)
                else self._function(value, name)
            )
            # It goes after what it uses.
            del self.copied[name]
            self.copied[name] = text
        return name

    def _named_tuple(self, kind: Any, name: str) -> str:
        self.copied.setdefault("collections", "import collections")
        return f"{name} = collections.namedtuple({name!r}, {kind._fields})"

    def _function(self, function: Callable[..., Any], name: str) -> str:
        plain = inspect.unwrap(function)
        definition = ast.parse(textwrap.dedent(inspect.getsource(plain))).body[0]
        assert isinstance(definition, ast.FunctionDef)
        definition.name = name
        own = set()
        for node in ast.walk(definition):
            if isinstance(node, ast.FunctionDef):
                node.returns = None
            elif isinstance(node, ast.arg):
                node.annotation = None
                own.add(node.arg)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                own.add(node.id)
        if self.is_loops:
            definition.decorator_list = []
        scope = {key: value for key, value in plain.__globals__.items() if key not in own}
        text = ast.unparse(_Renaming(self, scope).visit(definition))
        return '@numba.njit(error_model="numpy", nogil=True)\n' * self.is_loops + text


class _Renaming(ast.NodeTransformer):
    def __init__(self, copier: _Copier, scope: dict[str, Any]):
        self.copier, self.scope = copier, scope

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self.scope:
            return node
        return ast.Name(self.copier.name_of(self.scope[node.id], node.id))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Numba specialises a function to a literal integer, and cannot link its recursion."""
        is_copied = isinstance(node.func, ast.Name) and node.func.id in self.scope
        self.generic_visit(node)
        for position, argument in enumerate(node.args):
            if is_copied and self.copier.is_loops and ast.unparse(argument).isdigit():
                node.args[position] = ast.Call(ast.Name("int64"), [argument], [])
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        holder = self.scope.get(node.value.id) if isinstance(node.value, ast.Name) else None
        if isinstance(holder, ModuleType) and _is_ours(holder):
            return ast.Name(self.copier.name_of(getattr(holder, node.attr), node.attr))
        return self.generic_visit(node)
