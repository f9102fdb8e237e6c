"""Finds, outside Python, each function that a program's code imports."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import NamedTuple

from funcgrad.backends.cpu.assembly import IRValue, number
from funcgrad.backends.cpu.standalone import StandaloneCode
from funcgrad.core.errors import ExportError
from funcgrad.loopir.fortran import fortran_integer

RUNTIME = Path(__file__).with_name("runtime")
# Fortran takes the length of each string after the other arguments, and ignores any further ones.
_STRING_LENGTHS = [number(1)] * 4


class Needs(NamedTuple):
    sources: list[Path]
    uses_blas: bool


@functools.cache
def _definitions() -> dict[str, Path]:
    """The file of the runtime that defines each symbol."""
    pattern = re.compile(r'FUNCGRAD_PROVIDES\("(.+?)"\)|^double (funcgrad_\w+)\(', re.MULTILINE)
    files = sorted(RUNTIME.rglob("*.c"))
    return {a or b: file for file in files for a, b in pattern.findall(file.read_text("utf-8"))}


def resolve_imports(code: StandaloneCode) -> Needs:
    """Point the code at BLAS, LAPACK and the runtime. Raise for what none of them has."""
    sources, uses_blas = {RUNTIME / "call.c"}, False
    for symbol in code.imports():
        library, _, function = symbol.partition(".")
        if library in ("blas", "lapack"):
            _check_fortran_integers(code, symbol)
            code.redirect(symbol, functools.partial(_to_fortran, function))
            uses_blas = True
        elif library in ("special", "ufunc") and (name := _c_name(function)) in _definitions():
            code.redirect(symbol, functools.partial(_to_special, name, library == "special"))
            sources |= {_definitions()[name], RUNTIME / "special" / "gamma.c"}
        elif library == "complaints":
            code.redirect(symbol, lambda arguments: ("funcgrad_stay_silent", []))
        elif symbol in _definitions():
            sources.add(_definitions()[symbol])
        elif not code.take_in(symbol):
            raise _refusal(code, symbol)
    return Needs(sorted(sources), uses_blas)


def _to_fortran(routine: str, arguments: list[IRValue]) -> tuple[str, list[IRValue]]:
    return f"{routine}_", [*arguments, *_STRING_LENGTHS]


def _to_special(name: str, is_cython: bool, arguments: list[IRValue]) -> tuple[str, list[IRValue]]:
    """Cython's functions end with a flag of its own."""
    return name, arguments[:-1] if is_cython else arguments


def _c_name(function: str) -> str:
    """From "airy.d.2" to "funcgrad_airy_2", say. runtime/special/special.h has the rule."""
    ufunc, inputs, word = function.split(".") if "." in function else (function, "d", "0")
    suffixes = "_complex" * ("D" in inputs) + f"_{word}" * (word != "0")
    return f"funcgrad_{ufunc.lstrip('_')}{suffixes}"


def _check_fortran_integers(code: StandaloneCode, symbol: str) -> None:
    if fortran_integer().itemsize != 4:
        user = code.user_of(symbol)
        raise ExportError(
            "This SciPy's LAPACK takes 64-bit integers, but the system's takes 32-bit ones.",
            fix="Save the library with a SciPy from PyPI or conda-forge.",
            source=user and user.source,
        )


def _refusal(code: StandaloneCode, symbol: str) -> ExportError:
    user, (library, function, *details) = code.user_of(symbol), symbol.split(".")
    what, why = f"The operation {user.primitive if user else symbol}", "It calls code of Python's."
    if library in ("special", "ufunc"):
        what = f"The special function {function.lstrip('_')}"
        what += " of a complex number" * any("D" in each for each in details)
        why = "SciPy computes it. The manual's page on saving programs lists those that link."
    return ExportError(
        f"{what} cannot be linked into a library.",
        why=why,
        fix="Compute it outside the exported function, and pass the result in as an argument.",
        source=user and user.source,
    )
