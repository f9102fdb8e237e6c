"""What the factorisation's routines need beyond Numba: pointer arithmetic and outside calls."""

from __future__ import annotations

from typing import Any

import llvmlite.binding
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def advance(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return pointer(pointer, types.int64), generate


@intrinsic
def address(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], cgutils.voidptr_t)

    return types.voidptr(pointer), generate


@intrinsic
def reference(_: Any, value: Any) -> Any:
    """The address of a copy on the caller's stack, as Fortran takes a scalar."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, arguments[0]), cgutils.voidptr_t)

    return types.voidptr(value), generate


@intrinsic
def is_complex(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.boolean, isinstance(pointer.dtype, types.Complex))

    return types.boolean(pointer), generate


def external(name: str, location: int, *arguments: Any) -> Any:
    """An outside function. It is linked by name, since cached code cannot hold addresses."""
    symbol = f"funcgrad_sparse_{name}"
    llvmlite.binding.add_symbol(symbol, location)
    return types.ExternalFunction(symbol, types.void(*arguments))
