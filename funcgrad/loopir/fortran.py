"""Calls of BLAS and LAPACK routines, which take every argument by address."""

from __future__ import annotations

from typing import Any

import numpy as np

from funcgrad.core.types import DType
from funcgrad.loopir import scalars
from funcgrad.loopir.builder import Builder
from funcgrad.loopir.expression import constant
from funcgrad.loopir.statements import Call, Pointer, Reference

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


def call_fortran(builder: Builder, library: str, name: str, dtype: DType, *arguments: Any) -> None:
    """Call the routine `name` of "blas" or "lapack" for `dtype`.

    An argument is a `Pointer`, a one-letter str, an int, or a NumPy scalar.
    """
    symbol = f"{library}.{_PREFIXES[dtype.name]}{name}"
    builder.emit(Call(symbol, [_by_address(argument) for argument in arguments]))


def _by_address(argument: Any) -> Pointer | Reference:
    if isinstance(argument, Pointer):
        return argument
    if isinstance(argument, str):
        return Reference((constant(ord(argument), np.dtype(np.uint8)),))
    if isinstance(argument, int):
        return Reference((constant(argument, np.dtype(np.int32)),))
    return Reference(scalars.parts(scalars.number(argument, argument.dtype)))
