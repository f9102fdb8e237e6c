"""One description of a BLAS or LAPACK call, which serves eager and compiled code alike.

Fortran reads a row-major matrix as its transpose. Arrays are passed as they are given here, so
callers transpose where that matters.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array, scalar
from funcgrad.core.trace import Primitive
from funcgrad.core.types import BOOL, ArrayType, DType, NDArray, Shape
from funcgrad.loopir.builder import Builder
from funcgrad.loopir.expression import constant, is_constant, select
from funcgrad.loopir.fortran import call_fortran
from funcgrad.loopir.symbols import address_of
from funcgrad.loopir.values import Stored, Value, constant_index

INT32: DType = np.dtype(np.int32)
# The libraries start threads of their own for larger operands than this, in elements.
_LARGEST_SERIAL_OPERAND = 64 * 64
_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


class Slot(NamedTuple):
    """An array argument, for one member of the batch.

    `role` is "read" or "update" (an operand), "write" or "scratch", or "workspace": scratch whose
    length the routine is asked for, and is passed in the next argument.
    """

    role: str
    type: ArrayType


class Operand(NamedTuple):
    role: str
    array: Array


class ByLayout(NamedTuple):
    """One of two letters, by how the first operand is stored. It goes with `STRIDE`."""

    row_major: str
    column_major: str


class _Layout(NamedTuple):
    column_major: bool
    stride: int


def read(array: Array) -> Operand:
    return Operand("read", array)


def update(array: Array) -> Operand:
    return Operand("update", array)


def write(dtype: DType, *shape: int) -> Slot:
    return Slot("write", ArrayType(shape, dtype))


def scratch(dtype: DType, size: int = 1) -> Slot:
    return Slot("scratch", ArrayType((max(size, 1),), dtype))


def workspace(dtype: DType) -> Slot:
    return Slot("workspace", ArrayType((1,), dtype))


# The leading dimension of the first operand, a square matrix that is then read where it lies.
STRIDE = "stride"
STATUS = write(INT32)
IGNORED_STATUS = scratch(INT32)


def call(name: str, like: Array, *arguments: Any, when: Array | None = None) -> list[Array]:
    """Call a routine such as "lapack.getrf" for each member of the batch of the matrices `like`.

    Other than arrays, an argument is a letter, an int, or a float of the routine's dtype. The
    results are the arrays that it updates or writes, and are arbitrary where `when` is False.
    """
    batch = like.shape[:-2]
    operands = [x.array for x in arguments if isinstance(x, Operand)]
    signature = tuple(
        Slot(x.role, x.array.type.with_shape(x.array.shape[len(batch) :]))
        if isinstance(x, Operand)
        else x
        for x in arguments
    )
    if not all(operand.size for operand in operands):
        return [ops.zeros(type) for type in _result_types(signature, batch)]
    wanted = ops.broadcast_to(scalar(True, BOOL) if when is None else when, batch)
    signature = _with_workspace_sizes(name, like.dtype, signature)
    return _routine.bind_all(wanted, *operands, name=name, dtype=like.dtype, signature=signature)


def _slots(signature: Sequence[Any], *roles: str) -> list[Slot]:
    return [x for x in signature if isinstance(x, Slot) and x.role in roles]


def _result_types(signature: Sequence[Any], batch: Shape) -> list[ArrayType]:
    return [x.type.with_shape(batch + x.type.shape) for x in _slots(signature, "update", "write")]


def _scalar_argument(argument: Any, dtype: DType, layout: _Layout | None) -> Any:
    if layout and isinstance(argument, ByLayout):
        return argument.column_major if layout.column_major else argument.row_major
    if layout and argument == STRIDE:
        return layout.stride
    return dtype.type(argument) if isinstance(argument, float) else argument


def _in_memory(argument: Any) -> NDArray:
    if isinstance(argument, str):
        return np.array(ord(argument), np.uint8)
    return np.array(argument, INT32 if isinstance(argument, int) else None)


@functools.cache
def _function(name: str, dtype: DType, count: int) -> Any:
    address = address_of(name.replace(".", "." + _PREFIXES[dtype.char]))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(address)


@functools.lru_cache(maxsize=1024)
def _with_workspace_sizes(name: str, dtype: DType, signature: tuple[Any, ...]) -> tuple[Any, ...]:
    if not _slots(signature, "workspace"):
        return signature
    memory: list[NDArray] = []
    answers = {}
    for position, argument in enumerate(signature):
        if not isinstance(argument, Slot):
            memory.append(_in_memory(_scalar_argument(argument, dtype, None)))
            continue
        # A query touches no array but the first element of each workspace.
        memory.append(np.zeros(1, argument.type.dtype))
        if argument.role == "workspace":
            answers[position] = memory[-1]
            memory.append(_in_memory(-1))
    _function(name, dtype, len(memory))(*(array.ctypes.data for array in memory))
    sized: list[Any] = []
    for position, argument in enumerate(signature):
        if position in answers:
            # A size that came back as a float32 may have been rounded down.
            size = math.ceil(float(answers[position][0].real) * (1 + 2**-22))
            sized += [scratch(argument.type.dtype, size), size]
        else:
            sized.append(argument)
    return tuple(sized)


class _Routine(Primitive):
    """Made only by `expand` rules, and so never differentiated or batched."""

    multiple_results = True

    def infer(self, wanted: ArrayType, *_: ArrayType, signature: Any, **params: Any) -> Any:
        return _result_types(signature, wanted.shape)

    def evaluate(
        self, wanted: NDArray, *operands: NDArray, name: str, dtype: DType, signature: Any
    ) -> list[NDArray]:
        column_major = STRIDE in signature and operands[0].mT.flags.c_contiguous
        layout = _Layout(column_major, operands[0].shape[-1])
        given = iter([operands[0].mT if column_major else operands[0], *operands[1:]])
        memory: list[NDArray] = []
        addresses: list[Iterator[int]] = []
        results = []
        for argument in signature:
            role = argument.role if isinstance(argument, Slot) else None
            if role is None:
                array = _in_memory(_scalar_argument(argument, dtype, layout))
            elif role in ("read", "update"):
                array = np.array(next(given), order="C", copy=role == "update" or None)
            else:
                batch = wanted.shape if role == "write" else ()
                array = np.zeros(batch + argument.type.shape, argument.type.dtype)
            step = 0 if role in (None, "scratch") else argument.type.nbytes
            memory.append(array)
            addresses.append(itertools.count(array.ctypes.data, step))
            if role in ("update", "write"):
                results.append(array)
        function = _function(name, dtype, len(signature))
        for is_wanted, *pointers in zip(wanted.ravel().tolist(), *addresses, strict=False):
            if is_wanted:
                function(*pointers)
        return results

    def lower(
        self,
        builder: Builder,
        types: Sequence[ArrayType],
        wanted: Value,
        *operands: Value,
        name: str,
        dtype: DType,
        signature: Any,
    ) -> list[Value]:
        rank = len(wanted.shape)
        first, layout = operands[0], None
        if STRIDE in signature:
            first, layout = _readable(builder, first)
        stacks = _stacks(builder, signature, types, [first, *operands[1:]])
        wanted = builder.reusable(wanted, indexed=rank > 0)
        serial = all(x.type.size <= _LARGEST_SERIAL_OPERAND for x in _slots(signature, "update"))
        with ExitStack() as loops:
            index = [loops.enter_context(builder.loop(extent, serial)) for extent in wanted.shape]
            is_wanted = wanted.read(tuple(index))
            if not is_constant(is_wanted, True):
                loops.enter_context(builder.loop(select(is_wanted, constant(1), 0)))
            arguments = []
            for position, argument in enumerate(signature):
                if position in stacks:
                    member = stacks[position].row(*index)
                    arguments.append(member.pointer(_ACCESS[argument.role]))
                elif isinstance(argument, Slot):
                    arguments.append(builder.allocate(argument.type).pointer("w"))
                else:
                    arguments.append(_scalar_argument(argument, dtype, layout))
            library, routine = name.split(".")
            call_fortran(builder, library, routine, dtype, *arguments)
        results = [stacks[at] for at in stacks if signature[at].role != "read"]
        return [Stored(result.type, result.buffer, offset=result.offset) for result in results]


_ACCESS = {"read": "r", "update": "rw", "write": "w"}


def _readable(builder: Builder, x: Value) -> tuple[Stored, _Layout]:
    """Square matrices in memory that BLAS can read, copied only if their layout rules that out."""
    n = x.shape[-1]
    if isinstance(x, Stored) and min(x.strides[-2:]) == 1 and max(x.strides[-2:]) >= n:
        return x, _Layout(x.strides[-1] != 1, max(x.strides[-2:]))
    return builder.contiguous(x), _Layout(False, n)


def _stacks(
    builder: Builder,
    signature: Sequence[Any],
    types: Sequence[ArrayType],
    operands: Sequence[Value],
) -> dict[int, Stored]:
    """The memory of each argument that differs between members, by its position."""
    given, result_types = iter(operands), iter(types)
    stacks: dict[int, Stored] = {}
    for position, argument in enumerate(signature):
        if not isinstance(argument, Slot) or argument.role == "scratch":
            continue
        if argument.role == "write":
            stacks[position] = builder.allocate(next(result_types))
        elif argument.role == "update":
            stacks[position] = builder.writable(next(given))
            next(result_types)
        else:
            x = next(given)
            member = constant_index([0] * (x.type.ndim - argument.type.ndim))
            dense = isinstance(x, Stored) and x.row(*member).is_contiguous
            usable = dense or (STRIDE in signature and not stacks)
            stacks[position] = builder.stored(x) if usable else builder.contiguous(x)
    return stacks


_routine = _Routine("fortran_routine")
