"""`np.vectorize` and `np.apply_along_axis`, which convert every result to the type of the first.

After `return 0` for the first element, NumPy drops the fractions of all the others. So in the first
call, an integer on one path does not become the float of another.
"""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np

from funcgrad.frontend import arranging_prelude
from funcgrad.frontend.attempt import Value, attempt
from funcgrad.frontend.kinds import Handler, PartialCall
from funcgrad.frontend.libraries import call_library


def vectorize(
    pyfunc: Value = None,
    otypes: Value = None,
    doc: Value = None,
    excluded: Collection[int | str] | None = None,
    cache: bool = False,
    signature: str | None = None,
) -> Handler:
    if pyfunc is None:
        return Handler(lambda f: vectorize(f, otypes, doc, excluded, cache, signature))
    options = {"excluded": tuple(excluded or ()), "signature": signature}

    def run(*args: Value, **kwargs: Value) -> Value:
        call = attempt().call
        results = call(
            call_library(np.vectorize, PartialCall(pyfunc), otypes, **options), *args, **kwargs
        )
        if otypes is not None:
            return results
        given: dict[Value, Value] = {**dict(enumerate(args)), **kwargs}
        cores = iter(re.findall(r"\((.*?)\)", signature or ""))
        for key in [key for key in given if key not in (excluded or ()) and given[key] is not None]:
            kept_axes = len(re.findall(r"\w+", next(cores, "")))
            given[key] = call(arranging_prelude.first_part, given[key], kept_axes)
        positional = [given.pop(position) for position in range(len(args))]
        first = _with_kinds_apart(pyfunc, *positional, **given)
        return call(arranging_prelude.passed_through_type, results, first)

    return Handler(run)


def apply_along_axis(
    func1d: Value, axis: Value, arr: Value, *args: Value, **kwargs: Value
) -> Value:
    call, rows = attempt().call, call_library(np.moveaxis, call_library(np.asarray, arr), axis, -1)
    first = _with_kinds_apart(func1d, call(arranging_prelude.first_part, rows, 1), *args, **kwargs)
    later = Handler(lambda row: call(func1d, row, *args, **kwargs))
    return call(arranging_prelude.over_later_rows, later, rows, [first], axis)


def _with_kinds_apart(function: Value, /, *args: Value, **kwargs: Value) -> Value:
    current = attempt()
    earlier, current.keeps_kinds = current.keeps_kinds, True
    try:
        return current.call(function, *args, **kwargs)
    finally:
        current.keeps_kinds = earlier
