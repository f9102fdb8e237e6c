"""SciPy's functions, with SciPy's signatures, for use under every transform."""

from __future__ import annotations

import importlib
from types import ModuleType

__all__ = ["fft", "interpolate", "linalg", "ndimage", "signal", "special", "stats"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return list(__all__)
