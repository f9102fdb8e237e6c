"""Calls of the BLAS and LAPACK routines that one thread runs, from `routines.cuh`.

With these a batch of small systems, or a stiff solver under `vmap`, stays in one kernel.
"""

from __future__ import annotations

import re

from funcgrad.backends.gpu.expressions import Code
from funcgrad.backends.gpu.unit import header
from funcgrad.loopir.expression import is_constant
from funcgrad.loopir.statements import Call, Pointer, Reference

# CuPy takes the dense matrices of a higher order.
LARGEST_ORDER = 16
_SYMBOL = re.compile(r"(?:blas|lapack)\.[sd](getr[fs]|gttr[fs]|laswp|potrf|trs[mv])")
# The first argument, for the routines that are written for just one value of it.
_ONLY_VARIANT = {"potrf": "U", "trsm": "R"}


def has_routine(call: Call) -> bool:
    match = _SYMBOL.fullmatch(call.symbol)
    if not match or match[1] not in _ONLY_VARIANT:
        return bool(match)
    return is_constant(call.expressions()[0], ord(_ONLY_VARIANT[match[1]]))


def call_text(code: Code, call: Call) -> str:
    """Unlike Fortran's, these routines take their scalars by value."""
    match = _SYMBOL.fullmatch(call.symbol)
    assert match, call.symbol
    if "routines" not in code.functions:
        code.functions["routines"] = header("routines.cuh")
    known, arguments = code.evaluate(call.expressions()), []
    for argument in call.arguments:
        if isinstance(argument, Pointer):
            arguments.append(f"{code.name_of(argument.buffer)} + {known[argument.offset]}")
        else:
            arguments.append(
                known[argument.values[0] if isinstance(argument, Reference) else argument]
            )
    return f"{match[1]}({', '.join(arguments)});"
