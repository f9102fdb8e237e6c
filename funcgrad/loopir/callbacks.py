"""The way from compiled code back into Python.

Cached code can hold no address, so it receives a handle as one of its constant arguments, and
passes that to an entry that is linked by name: `entry(handle, ticket, *operands, *results)`.
The entry leaves a ticket of zero, or else one that claims the exception which it caught.

A function that only raises has its entry in the library "complaints". Where there is no Python, a
routine that does nothing takes its place, and the missing answer is a failure with a fixed message.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funcgrad.core.types import INT64, ArrayType, NDArray
from funcgrad.loopir.builder import Builder
from funcgrad.loopir.statements import Call
from funcgrad.loopir.symbols import StandIn, keep_for_ever, register_library, register_stand_ins
from funcgrad.loopir.values import REGISTER_ELEMENTS, Stored, Value

HostFunction = Callable[..., Sequence[NDArray]]

# In place of an exception's name in a `Failure`. The culprit is then a ticket.
RAISED_IN_PYTHON = "callback"
# Only Ctrl-C, or the interpreter's exit, can end an entry before it has begun to catch exceptions.
_NO_ANSWER = -1
# When several threads fail at once, only one ticket is claimed.
_MOST_UNCLAIMED = 128

_numbers = itertools.count(1)
_exceptions: dict[int, BaseException] = {}


class _Target(bytearray):
    """The memory of a handle. Whatever holds the handle thus keeps the function alive."""

    function: HostFunction
    operands: Sequence[ArrayType]
    results: Sequence[ArrayType]


_targets: weakref.WeakValueDictionary[int, _Target] = weakref.WeakValueDictionary()


def handle_of(
    function: HostFunction, operands: Sequence[ArrayType], results: Sequence[ArrayType]
) -> NDArray:
    """An array that stands for `function`. It is too long to be embedded in code."""
    # The function holds its targets too, for a back end that keeps only a copy of the handle.
    own, key = vars(function).setdefault("targets", {}), (tuple(operands), tuple(results))
    if key not in own:
        number = next(_numbers)
        target = _Target(np.full(REGISTER_ELEMENTS + 1, number, INT64).tobytes())
        target.function, target.operands, target.results = function, operands, results
        own[key] = _targets[number] = target
    return np.frombuffer(own[key], INT64)


def function_of(handle: NDArray) -> HostFunction:
    return _targets[int(handle[0])].function


def emit_callback(
    builder: Builder,
    symbol: str | None,
    handle: Value,
    operands: Sequence[Value],
    types: Sequence[ArrayType],
    complaint: str = "",
) -> list[Stored]:
    """Call the handle's function, or a native `symbol` that takes the same arguments.

    A `complaint` says that the function will raise, and is the text of that error without Python.
    """
    given = [builder.contiguous(value).pointer() for value in (handle, *operands)]
    results = [builder.allocate(type) for type in types]
    ticket = builder.copied(builder.filled(ArrayType((), INT64), _NO_ANSWER))
    pointers = [given[0], ticket.pointer("rw"), *given[1:], *(x.pointer("w") for x in results)]
    library = "complaints" if complaint else "callbacks"
    builder.emit(Call(symbol or f"{library}.{len(pointers)}", pointers))
    answer, what = ticket.read(()), complaint.replace("{", "{{").replace("}", "}}")
    builder.emit_kernel((), builder.check(answer.equals(0), answer, RAISED_IN_PYTHON, what, ""))
    return results


def ticket_for(error: BaseException) -> int:
    """A number that carries an exception through compiled code."""
    ticket = next(_numbers)
    _exceptions[ticket] = error
    for unclaimed in list(_exceptions)[:-_MOST_UNCLAIMED]:
        _exceptions.pop(unclaimed, None)
    return ticket


def claim_exception(ticket: int) -> BaseException:
    is_main = threading.current_thread() is threading.main_thread()
    return _exceptions.pop(ticket, None) or (KeyboardInterrupt() if is_main else SystemExit())


def _view(address: int | None, type: ArrayType) -> NDArray:
    memory: Any = (ctypes.c_char * type.nbytes).from_address(address or 0)
    return np.ndarray(type.shape, type.dtype, memory) if type.size else np.empty(*type)


def _enter(handle: int, ticket: int, *addresses: int) -> None:
    answer = 0
    try:
        target = _targets[ctypes.c_int64.from_address(handle).value]
        views = list(map(_view, addresses, [*target.operands, *target.results]))
        count = len(target.operands)
        for view, result in zip(views[count:], target.function(*views[:count]), strict=True):
            view[...] = result
    except BaseException as error:
        answer = ticket_for(error)
    ctypes.c_int64.from_address(ticket).value = answer


@functools.cache
def entry(count: int) -> Any:
    """The C function of `count` addresses. It takes the GIL, on whichever thread calls it."""
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(_enter)
    keep_for_ever(function)
    return function


def _address(count: str) -> int:
    return ctypes.cast(entry(int(count)), ctypes.c_void_p).value or 0


def _stay_silent() -> None:
    """The caller takes the lack of an answer for a failure."""


register_library("callbacks", _address)
register_library("complaints", _address)
register_stand_ins("complaints", lambda count: StandIn(_stay_silent, (), is_loops=False))
