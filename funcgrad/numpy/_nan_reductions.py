"""Reductions that skip NaN. A skipped element has a zero derivative, and affects no other."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from funcgrad import numpy as fnp
from funcgrad.core.array import Array
from funcgrad.core.types import is_inexact
from funcgrad.numpy._known import provided
from funcgrad.numpy._promotion import as_strong
from funcgrad.numpy._statistics import Axis

__all__ = [
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
]

Function = Callable[..., Array]


def _replaced(a: Any, neutral: float) -> Array:
    x = as_strong(a)
    return fnp.where(fnp.isnan(x), neutral, x) if is_inexact(x.dtype) else x


def _present(x: Array, where: Any) -> Array:
    return ~fnp.isnan(x) if where is None else fnp.logical_and(~fnp.isnan(x), where)


def _named(name: str, function: Function) -> Function:
    function.__name__ = function.__qualname__ = f"nan{name}"
    function.__doc__ = f"`{name}` of the elements that are not NaN."
    return function


def _with_neutral(name: str, neutral: float) -> Function:
    def function(a: Any, *args: Any, **kwargs: Any) -> Array:
        return getattr(fnp, name)(_replaced(a, neutral), *args, **kwargs)  # type: ignore[no-any-return]

    return _named(name, function)


def _with_mask(name: str) -> Function:
    def function(a: Any, *args: Any, where: Any = None, **kwargs: Any) -> Array:
        x = as_strong(a)
        return getattr(fnp, name)(x, *args, where=_present(x, where), **kwargs)  # type: ignore[no-any-return]

    return _named(name, function)


def _extreme(name: str, neutral: float) -> Function:
    def function(
        a: Any,
        axis: Axis = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = None,
    ) -> Array:
        x = as_strong(a)
        result: Array = getattr(fnp, name)(
            _replaced(x, neutral), axis, out, keepdims, initial, where
        )
        if initial is not None or not is_inexact(x.dtype):
            return result
        return fnp.where(fnp.all(fnp.isnan(x), axis, keepdims=keepdims), math.nan, result)

    return _named(name, function)


def _position(name: str, neutral: float) -> Function:
    def function(
        a: Any, axis: int | None = None, out: None = None, keepdims: bool = False
    ) -> Array:
        x = as_strong(a)
        return provided(
            getattr(fnp, name)(_replaced(x, neutral), axis, out, keepdims),
            ~fnp.all(fnp.isnan(x), axis),
            f"nan{name} was given a slice that is all NaN.",
            f"Replace the NaNs with where and use {name}, which always has an answer.",
        )

    return _named(name, function)


nansum = _with_neutral("sum", 0)
nanprod = _with_neutral("prod", 1)
nancumsum = _with_neutral("cumsum", 0)
nancumprod = _with_neutral("cumprod", 1)
nanmean = _with_mask("mean")
nanvar = _with_mask("var")
nanstd = _with_mask("std")
nanmax = _extreme("max", -math.inf)
nanmin = _extreme("min", math.inf)
nanargmax = _position("argmax", -math.inf)
nanargmin = _position("argmin", math.inf)
