"""Decides what a call means: interpret the function, run it now, or record its namesake."""

from __future__ import annotations

import enum
import functools
import types

import numpy as np

from funcgrad.core.array import Array
from funcgrad.frontend import (
    builtin_functions,
    draws,
    first_results,
    iteration,
    kinds,
    objects,
    operators,
    scalars,
)
from funcgrad.frontend.attempt import Proxy, Value, attempt, born, described, refuse
from funcgrad.frontend.branches import for_each_option
from funcgrad.frontend.builtin_functions import BUILTINS, STRUCTURAL
from funcgrad.frontend.callbacks import real_function
from funcgrad.frontend.kinds import Either, Handler, PartialCall
from funcgrad.frontend.libraries import call_library
from funcgrad.frontend.operands import adopted, is_traced, mapped, opened, parts_in
from funcgrad.frontend.reading_ahead import call_itertools
from funcgrad.frontend.scopes import UserFunction
from funcgrad.frontend.statements import run_function
from funcgrad.frontend.views import View, as_value

# Calling anything else might have an effect, which would happen once, while tracing.
_PURE_PACKAGES = ("numpy", "scipy", "funcgrad", "math", "cmath", "statistics", "fractions")
_PURE_OWNERS = (
    int,
    float,
    complex,
    bytes,
    tuple,
    range,
    slice,
    frozenset,
    np.generic,
    np.dtype,
    np.ufunc,
)
_PURE_CLASSES: tuple[str, ...] = (
    "scipy.sparse",
    "scipy.interpolate",
    "scipy.spatial",
    "scipy.stats",
    "numpy.polynomial",
)
_PURE_CLASSES += ("numpy.lib._index_tricks", "fractions", "funcgrad")


def call(function: Value, /, *args: Value, **kwargs: Value) -> Value:
    if isinstance(function, PartialCall):
        return call(function.function, *function.args, *args, **function.kwargs | kwargs)
    if isinstance(function, functools.partial):
        return call(
            function.func, *adopted(function.args), *args, **adopted(function.keywords) | kwargs
        )
    if isinstance(function, types.FunctionType) and kinds.is_interpreted(function):
        function = attempt().outside.pinned(function)
    if isinstance(function, UserFunction):
        return run_function(function, args, kwargs)
    owner = getattr(function, "__self__", None)
    if isinstance(function, types.BuiltinMethodType) and type(owner) in kinds.CONTAINERS:
        return builtin_functions.call_method(owner, function.__name__, *args, **kwargs)
    if isinstance(function, type) and kinds.is_plain_class(function):
        return objects.instantiate(function, *args, **kwargs)
    if (method := objects.special_method(function, "__call__")) is not None:
        return call(method, *args, **kwargs)
    if not any(isinstance(x, Either) for x in (function, *args, *kwargs.values())):
        return _call_other(function, *args, **kwargs)

    def with_options(function: Value, *values: Value) -> Value:
        return call(
            function, *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))
        )

    return for_each_option(with_options, function, *args, *kwargs.values())


def _call_other(function: Value, /, *args: Value, **kwargs: Value) -> Value:
    if not isinstance(function, Proxy | Array) and kinds.package_of(function) == "itertools":
        return call_itertools(_call_foreign, function, *args, **kwargs)
    return _call_foreign(function, *args, **kwargs)


def _call_foreign(function: Value, /, *args: Value, **kwargs: Value) -> Value:
    if isinstance(function, Handler):
        return function.run(*args, **kwargs)
    if isinstance(function, Proxy | Array) or not callable(function):
        raise TypeError(f"{described(function).capitalize()} is not callable.")
    package, owner = kinds.package_of(function), getattr(function, "__self__", None)
    if package == "numba" and function.__name__ == "prange":
        function = range
    if kinds.is_constant(function):
        if function in BUILTINS:
            return BUILTINS[function](*args, **kwargs)
        if function is np.vectorize or function is np.apply_along_axis:
            return getattr(first_results, function.__name__)(*args, **kwargs)
        if function in scalars.SCALAR_FUNCTIONS:
            return _call_on_scalars(function, args, kwargs)
    args, is_class = tuple(map(iteration.drained, args)), isinstance(function, type)
    if isinstance(owner, str) or (is_class and issubclass(function, BaseException)):
        if function.__name__ == "join":
            args = (builtin_functions.BUILTINS[tuple](args[0]),)
        return operators.as_text(function, *args, **kwargs)
    is_record = is_class and issubclass(function, tuple | enum.Enum)
    if (
        is_record
        or isinstance(owner, tuple)
        or package == "itertools"
        or any(function is x for x in STRUCTURAL)
    ):
        return builtin_functions.call_structural(function, *args, **kwargs)
    if args and type(function) is types.FunctionType and "takes_callback" in vars(function):
        args = (real_function(args[0]), *args[1:])
    if draws.makes_generator(function):
        return attempt().draws.make(function, *args, **kwargs)
    if draws.generator_of(function) is not None:
        return attempt().draws.draw(function, *args, **kwargs)
    if not _is_pure(function):
        name = getattr(function, "__name__", described(function))
        refuse(
            f"fg.imperative cannot compile a call of {name}.",
            why="It has no source to follow, and might do more than compute its result.",
            fix="Call it outside the function, and pass the result in.",
        )
    return _call_with_each_array(function, args, kwargs)


def _call_with_each_array(
    function: Value, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> Value:
    """In `np.vstack([x, row])`, the shape of `x` may depend on a branch."""
    choices = (x for x in parts_in(args) if isinstance(x, Either))
    choice = next(filter(_holds_unlike_arrays, choices), None)
    if choice is None:
        return call_library(function, *args, **kwargs)

    def with_option(option: Value) -> Value:
        chosen = mapped(lambda x: option if x is choice else x, args)
        return _call_with_each_array(function, chosen, kwargs)

    return for_each_option(with_option, choice)


def _holds_unlike_arrays(choice: Either) -> bool:
    """Like ones are merged when they are read. A branch for each would multiply the calls."""
    arrays = [x for x in choice.options if isinstance(x, View)]
    forms = {(x.map.extents, x.dtype) for x in arrays}
    are_plain = all(x.is_row_major and not x.is_ragged for x in arrays)
    return bool(arrays) and not (
        are_plain and len(arrays) == len(choice.options) and len(forms) == 1
    )


def _call_on_scalars(function: Value, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
    if (
        len(args) == 1
        and (method := objects.special_method(args[0], f"__{function.__name__}__")) is not None
    ):
        return call(method)
    values = [scalars.scalar_of(x) if isinstance(x, View) else opened(x) for x in args]
    if not is_traced((values, kwargs)):
        return born(function(*values, **kwargs))
    return mapped(as_value, scalars.SCALAR_FUNCTIONS[function](*values, **kwargs))


def _is_pure(function: Value) -> bool:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, _PURE_OWNERS):
        return True
    if (
        "random" in str(getattr(function, "__module__", "")).split(".")[:2]
        and kinds.package_of(function) != "funcgrad"
    ):
        return False
    if owner is None or isinstance(owner, types.ModuleType | type):
        if kinds.is_constant(function) or isinstance(function, types.MethodType):
            return kinds.package_of(function) in _PURE_PACKAGES
        owner = function
    return any(base.__module__.startswith(_PURE_CLASSES) for base in type(owner).__mro__)
