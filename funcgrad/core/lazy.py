"""Imports a package's larger modules when they are first used."""

from __future__ import annotations

import importlib
from collections.abc import Collection
from types import ModuleType


def submodule(package: str, name: str, available: Collection[str]) -> ModuleType:
    """The body of a package's `__getattr__`."""
    if name not in available:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return importlib.import_module(f"{package}.{name}")
