"""The Python definitions behind the names of outside functions."""

from __future__ import annotations

import itertools

import numpy as np

from funcgrad.backends.numba_source.runtime.outside import special_ufunc
from funcgrad.backends.numba_source.text import ModuleText, tuple_text


def routine_call(module: ModuleText, symbol: str, arguments: list[str]) -> str:
    library, _, routine = symbol.partition(".")
    if library == "sorting":
        # Numba would compile it again for each literal integer.
        typed = (f"int64({x})" if x.isdigit() else x for x in arguments)
        return f"sort_row({', '.join(typed)})"
    if library in ("blas", "lapack"):
        name = routine.upper()
        module.library[name] = f"{name} = fortran_routine({library!r}, {routine!r})"
    else:
        name = module.symbols[symbol] = f"{library}_{routine}".upper()
    return f"call({name}, {tuple_text(arguments)})"


def _inputs_of(signature: str) -> str:
    """On Windows some integers have the code of a `long long`."""
    return signature.partition("->")[0].replace("q", "l")


def _as_word(name: str, code: str) -> str:
    if np.dtype(code) == np.int32:
        # A `long` on Windows. An integer that does not fit must not wrap into a small one.
        name = f"minimum(maximum({name}, {-(2**31)}), {2**31 - 1})"
    return name if code == "d" else f"bitcast({name}, float64)"


def special_function(module: ModuleText, symbol: str, count: int) -> tuple[str, int]:
    """A function that runs the inner loop of a SciPy ufunc once, and its number of arguments."""
    library, ufunc, *details = symbol.split(".")
    if library == "special":
        # Its last argument is an option of Cython's.
        count -= 1
    inputs, word = details or ("d" * count, "0")
    name = f"special_{ufunc}_{inputs}_{word}"
    signature = next(x for x in special_ufunc(ufunc).types if _inputs_of(x) == inputs)
    widths = (2 if code == "D" else 1 for code in signature.replace("->", ""))
    *starts, size = itertools.accumulate(widths, initial=0)
    parameters = [f"x{position}" for position in range(count)]
    words = [
        _as_word(x, code)
        for x, code in zip(parameters, signature[: len(inputs)].replace("D", "dd"), strict=True)
    ]
    places = tuple_text([f"at(words, {start})" for start in starts])
    loop, data, steps = f"{name}_loop", f"{name}_data", ["0"] * len(starts)
    module.library[name] = f"""\
{loop}, {data} = inner_loop({ufunc!r}, {signature!r})


@compiled
def {name}({", ".join(parameters)}):
    words = reference({tuple_text(words + ["0.0"] * (size - count))})
    places, steps = reference({places}), reference({tuple_text(steps)})
    call({loop}, (places, reference((1,)), steps, {data}))
    return words[{count + int(word)}]"""
    return name, count
