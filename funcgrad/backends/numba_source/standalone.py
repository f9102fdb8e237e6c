"""A program as the text of a module that runs without funcgrad."""

from __future__ import annotations

import ast
import base64
import functools
import inspect
import re
import textwrap
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from funcgrad.backends.numba_source.copying import stand_in_text
from funcgrad.backends.numba_source.module import SCALAR_TYPES, WrittenModule, written_module
from funcgrad.backends.numba_source.runtime import launching, operations, outside, sorting, sums
from funcgrad.compiler.simplifier import simplify
from funcgrad.compiler.units import unit_of
from funcgrad.core import errors
from funcgrad.core.program import Program
from funcgrad.core.stages import compiling
from funcgrad.core.types import NDArray
from funcgrad.loopir.callbacks import RAISED_IN_PYTHON
from funcgrad.loopir.statements import Failure
from funcgrad.loopir.symbols import stand_in_for

_SUMMARY = """A program written by funcgrad. Call `main` with the leaves of the arguments.

The helpers come first, then the program's kernels, `run`, `main` and the constants. To step through
it in a debugger, set NUMBA_DISABLE_JIT=1.
"""
_IMPORTS = [
    "import operator",
    "from numba import prange",
    f"from numpy import {', '.join(SCALAR_TYPES)}",
]
_LINE = 96


class _Definition(NamedTuple):
    names: set[str]
    text: str
    is_import: bool


def program_text(program: Program) -> str:
    with compiling("simplifying"):
        simplified, constants = simplify(program, True, keeps_calls=True)
        module = written_module(unit_of(simplified))
    symbols = module.text.symbols
    stand_ins = {name: stand_in_for(symbol) for symbol, name in symbols.items()}
    missing = sorted({_in_words(symbol) for symbol, x in symbols.items() if not stand_ins[x]})
    summary = _SUMMARY
    if missing:
        what = " and ".join(missing)
        summary += f"\nIt runs only inside funcgrad, since it has {what}.\n"
    code = [f"only_in_funcgrad({what!r})"] if missing else []
    copied: dict[str, str] = {}
    addresses = [stand_in_text(name, each, copied) for name, each in stand_ins.items() if each]
    code += [*(text for text in copied.values() if not text.startswith("import ")), *addresses]
    code += [*module.text.library.values(), *module.definitions, *_entry(program, module)]
    helpers = _needed("\n".join([*code, "unpacked" * bool(constants or module.tables)]))
    lines = {each.text for each in helpers if each.is_import}
    lines |= {text for text in copied.values() if text.startswith("import ")}
    imports = "\n".join(sorted(lines, key=_import_order))
    parts = [f'"""{summary}"""\n\n{imports}', *(x.text for x in helpers if not x.is_import), *code]
    # A callback's handle means nothing to another process, but does no harm.
    return "\n\n\n".join([*parts, _constants([*constants, *module.tables])]) + "\n"


def _in_words(symbol: str) -> str:
    return "calls of MPI" if symbol.startswith("mpi.") else "a callback into Python or Numba code"


def _import_order(line: str) -> tuple[bool, bool, str]:
    return bool(re.search(r"\bnum(ba|py)\b", line)), line.startswith("from"), line


def _entry(program: Program, module: WrittenModule) -> list[str]:
    names = [f"x{position}" for position in range(len(program.inputs))]
    calls_python = bool(module.text.symbols)
    # On the main thread, Ctrl-C could end a routine before it has begun to catch exceptions.
    settings = module.options | {"may_be_long": module.options["may_be_long"] or calls_python}
    options = "".join(f"    {name}={value!r},\n" for name, value in settings.items())
    failures = "".join(f"    {_failure(each)},\n" for each in module.text.failures)
    checks = "".join(
        f"        checked_argument({position}, {name}, {type.shape}, {type.dtype.name!r}),\n"
        for position, (name, type) in enumerate(zip(names, program.input_types, strict=True))
    )
    main = f'''\
{"@raising_routine_errors()" * calls_python}
def main({", ".join(names)}):
    """Returns a tuple of the leaves of the result, or its only leaf."""
    arguments = [\n{checks}    ]
    results = LAUNCHER([*arguments, *CONSTANTS], numba.config.NUMBA_NUM_THREADS, failure)
    return {"results[0]" if len(program.outputs) == 1 else "tuple(results)"}'''
    failure = """\
def failure(number, culprit):
    kind, what, advice = FAILURES[number - 1]
    return kind(what.format(culprit) + advice)"""
    return [
        f"LAUNCHER = Launcher(\n    run,\n{options})\nFAILURES = [\n{failures}]",
        failure,
        main.lstrip(),
    ]


def _failure(failure: Failure) -> str:
    """The built-in exception that funcgrad's own derives from, and the two parts of its message."""
    own = errors.CheckError if failure.error == RAISED_IN_PYTHON else getattr(errors, failure.error)
    kind = next(each for each in own.mro() if each.__module__ == "builtins")
    advice = f"\n  at {failure.source}\n{failure.fix}".rstrip()
    return f"({kind.__name__}, {failure.what!a}, {advice!a})"


def _constants(arrays: Iterable[NDArray]) -> str:
    entries = []
    for array in arrays:
        contents = array.astype(array.dtype.newbyteorder("<")).tobytes()
        text = base64.b64encode(zlib.compress(contents)).decode()
        lines = "\n".join(text[start : start + _LINE] for start in range(0, len(text), _LINE))
        entries.append(f'    unpacked({array.shape}, {array.dtype.name!r}, """\n{lines}"""),\n')
    return f"CONSTANTS = [\n{''.join(entries)}]"


def _needed(code: str) -> list[_Definition]:
    """The definitions of the runtime that the code uses, directly or not, in their order."""
    wanted, found = _names_in(code), []
    # Each comes before what uses it at import, but a function may call a later one.
    while new := [x for x in _runtime() if x not in found and not wanted.isdisjoint(x.names)]:
        found += new
        wanted.update(*(_names_in(each.text) for each in new if not each.is_import))
    return [each for each in _runtime() if each in found]


def _names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


@functools.cache
def _runtime() -> list[_Definition]:
    modules = operations, sums, sorting, outside, launching
    source = "\n".join([*_IMPORTS, *map(inspect.getsource, modules)])
    lines, definitions = source.splitlines(), []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            if not getattr(node, "module", "").startswith("funcgrad"):
                names = {alias.asname or alias.name for alias in node.names}
                definitions.append(_Definition(names, ast.unparse(node), True))
            continue
        start = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])]) - 1
        while lines[start - 1].startswith("#"):
            start -= 1
        text = textwrap.dedent("\n".join(lines[start : node.end_lineno]))
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            definitions.append(_Definition({node.name}, text, False))
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            definitions.append(
                _Definition({re.findall(r"^\w+", text, re.MULTILINE)[0]}, text, False)
            )
    return definitions
