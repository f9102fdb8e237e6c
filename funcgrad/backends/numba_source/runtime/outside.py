"""The routines that programs call by name."""

import contextlib
import ctypes
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numba.extending import get_cython_function_address


def fortran_routine(library: str, name: str) -> int:
    """The address of a routine of SciPy's "blas" or "lapack"."""
    return int(get_cython_function_address(f"scipy.linalg.cython_{library}", name))


def special_ufunc(name: str) -> Any:
    module = "scipy.special._ufuncs" if name.startswith("_") else "scipy.special"
    return getattr(importlib.import_module(module), name)


def inner_loop(name: str, signature: str) -> tuple[int, int]:
    """The addresses of a special function's loop and of its data, from NumPy's `PyUFuncObject`."""
    ufunc = special_ufunc(name)
    after_counts = id(ufunc) + object.__basicsize__ + 4 * ctypes.sizeof(ctypes.c_int)
    loops, data = (ctypes.POINTER(ctypes.c_size_t) * 2).from_address(after_counts)
    position = ufunc.types.index(signature)
    return loops[position], data[position]


PYTHON_ROUTINES: list[Any] = []
# An exception cannot pass through compiled code, so it waits here.
ROUTINE_ERRORS: list[BaseException] = []


def python_routine(function: Callable[..., None], dtypes: list[str]) -> int:
    """The address at which compiled code can call a function of flat arrays."""
    # Their true lengths are unknown. Nothing touches the rest.
    endless = ctypes.c_char * (1 << 44)

    def enter(*addresses: int) -> None:
        memories = (memoryview(endless.from_address(address)) for address in addresses)
        try:
            function(*map(np.frombuffer, memories, dtypes))
        except BaseException as error:
            ROUTINE_ERRORS.append(error.with_traceback(None))

    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(dtypes))(enter)
    PYTHON_ROUTINES.append(routine)
    return ctypes.cast(routine, ctypes.c_void_p).value or 0


@contextlib.contextmanager
def raising_routine_errors() -> Iterator[None]:
    earlier = len(ROUTINE_ERRORS)
    yield
    if len(ROUTINE_ERRORS) > earlier:
        raise ROUTINE_ERRORS[earlier]


def only_in_funcgrad(what: str) -> NoReturn:
    raise ImportError(f"This module cannot run on its own, since its program has {what}.")
