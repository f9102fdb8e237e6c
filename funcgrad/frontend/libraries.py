"""Calls of NumPy and SciPy. Known values go to the function, and traced ones to its namesake."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from funcgrad import numpy as fnp
from funcgrad.common.namesakes import THROUGH_CALLBACK, namesake_of
from funcgrad.core.array import Array
from funcgrad.core.errors import ConcretizationTypeError, UnsupportedCodeError
from funcgrad.core.types import BOOL, SUPPORTED_DTYPES
from funcgrad.frontend import (
    algebra_prelude,
    arranging_prelude,
    array_prelude,
    creation,
    indexing,
    kinds,
    ragged,
    rearranging,
)
from funcgrad.frontend.attempt import Value, attempt, refuse
from funcgrad.frontend.forms import rows_in
from funcgrad.frontend.iteration import of_native_iterator
from funcgrad.frontend.operands import (
    Callback,
    adopted,
    are_row_major,
    cast,
    elementwise,
    is_traced,
    lifted,
    mapped,
    numbers_of,
    opened,
    parts_in,
    python_integer,
)
from funcgrad.frontend.ragged import Ragged
from funcgrad.frontend.ragged_functions import RAGGED_FUNCTIONS, accumulate, outer
from funcgrad.frontend.singular import checked_like_lapack
from funcgrad.frontend.symbols import (
    LoopOrigin,
    Origins,
    ask_for,
    is_from_data,
    note_bounds,
    origins_of,
)
from funcgrad.frontend.views import View, as_value

Function = Callable[..., Value]


def _from_prelude(
    names: str, prelude: types.ModuleType = array_prelude, suffix: str = ""
) -> dict[object, Function]:
    return {getattr(np, name): getattr(prelude, name + suffix) for name in names.split()}


_WRITERS = _from_prelude("copyto fill_diagonal place put put_along_axis putmask")
# The shapes of their results depend on values.
_FOR_TRACED = _from_prelude("argwhere extract eye flatnonzero identity")
_FOR_TRACED |= _from_prelude("unique", arranging_prelude)
# With known integers, which can be built in, their namesakes give results of known shapes.
_FOR_DATA = _from_prelude("compress intersect1d setdiff1d union1d", arranging_prelude)
_FOR_RAGGED = {np.linalg.norm: array_prelude.norm} | _from_prelude(
    """allclose append array_equal average bincount column_stack count_nonzero diag diff dot
    histogram hstack inner matmul mean median nanmax nanmean nanmin nansum outer percentile polyval
    ptp quantile roll stack std take trapezoid tril triu var vdot vstack"""
)
_FOR_RAGGED |= _from_prelude("einsum", algebra_prelude) | _from_prelude("trace", arranging_prelude)
# A window such as `x[i : i + 3]` is better served by their namesakes, which take it at full length.
_FOR_ANY_LENGTH = _from_prelude(
    "convolve corrcoef correlate cov cross interp polyfit tensordot", algebra_prelude
) | _from_prelude(
    """argpartition block delete digitize insert isin ix_ meshgrid pad partition repeat select
    take_along_axis tile""",
    arranging_prelude,
)
_SCIPY_FOR_ANY_LENGTH = ("logsumexp", "norm", "softmax", "solve", "solve_triangular")
# Their integers would have to be known, and a loop that changes those would have to be unrolled.
_FOR_COUNTERS = _from_prelude("linspace tri tril triu")
_FOR_COUNTERS |= _from_prelude("pad repeat tile trace", arranging_prelude)
_REDUCTIONS = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min}
# They take a list of arrays as the array of those.
_OF_ONE_ARRAY = (*_REDUCTIONS.values(), np.amax, np.amin, np.argmax, np.argmin, np.mean, np.std)
_FOR_ROWS = _from_prelude("column_stack concatenate hstack stack vstack", suffix="_rows")
_KEEPING_AXES: tuple[object, ...] = (
    np.transpose,
    np.swapaxes,
    np.moveaxis,
    np.expand_dims,
    np.flip,
    np.flipud,
    np.fliplr,
)
_KEEPING_AXES += (np.atleast_1d, np.atleast_2d, np.matrix_transpose)
# They return views or copies, as the values or the layout decide.
_PERHAPS_VIEWS = (np.asarray_chkfinite, np.ix_, np.real_if_close, np.require, np.trim_zeros)
_LIKE_UFUNCS = (np.angle, np.around, np.round)
_AT = {np.add: "add", np.multiply: "multiply", np.maximum: "maximum", np.minimum: "minimum"}
# Only the types of their arguments matter.
_OF_TYPES = (
    np.result_type,
    np.can_cast,
    np.isscalar,
    np.iscomplexobj,
    np.isrealobj,
    np.finfo,
    np.iinfo,
)
# They would have their effect once, while tracing.
_IMPURE: tuple[str, ...] = (
    "rvs",
    "random",
    "rand",
    "load",
    "loadtxt",
    "genfromtxt",
    "fromfile",
    "save",
    "savez",
    "savetxt",
)
_IMPURE += (
    "savez_compressed",
    "tofile",
    "seterr",
    "nditer",
    "shares_memory",
    "may_share_memory",
)


def accepts(function: Function, args: Sequence[Value], kwargs: Mapping[str, Value]) -> bool:
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


_signature = functools.cache(inspect.signature)


def specimen(value: Value) -> Value:
    """A real object of the type that a value stands for."""
    if isinstance(value, View):
        return np.zeros((1,) * value.ndim, value.dtype)
    if isinstance(value, Array):
        return value.dtype.type(0).item() if value.weak_type else value.dtype.type(0)
    return value


def call_library(function: Value, *args: Value, **kwargs: Value) -> Value:
    if getattr(function, "__name__", "") in _IMPURE:
        refuse(
            f"fg.imperative cannot compile {function.__name__}.",
            fix="Call it outside the function.",
        )
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        args, kwargs = args[: function.nin], {"out": args[function.nin :], **kwargs}
    elif names := _positional_names(function):
        if not args and names[0] in kwargs:
            args = (kwargs.pop(names[0]),)
        if names[len(args) - 1 : len(args)] == ["out"]:
            args, kwargs = args[:-1], {"out": args[-1], **kwargs}
    if (out := kwargs.pop("out", None)) is not None:
        return _call_into(out, function, args, kwargs)
    if isinstance(function, types.BuiltinMethodType) and isinstance(function.__self__, np.ufunc):
        result = _ufunc_method(function.__self__, function.__name__, args, kwargs)
    else:
        result = (
            _specially(function, args, kwargs)
            if callable(function) and kinds.is_constant(function)
            else NotImplemented
        )
    return _call_on_numbers(function, args, kwargs) if result is NotImplemented else result


def _positional_names(function: Value) -> list[str]:
    """The parameters of a function of NumPy's that take one argument by its position."""
    if not isinstance(function, type(np.sum)):
        return []
    try:
        parameters = _signature(function).parameters.values()
    except ValueError:
        return []
    return [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]


def _specially(function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """For a function that writes, that returns a view, or that makes an array."""
    call, first = attempt().call, args[0] if args else None
    if function in _WRITERS:
        return call(_WRITERS[function], *args, **kwargs)
    if function in _OF_TYPES:
        return function(*map(specimen, args), **kwargs)
    if function in (np.array, np.asarray) and not kwargs and _are_ragged_arrays(*args):
        return call(array_prelude.stack, first)
    if function in _OF_ONE_ARRAY and _are_ragged_arrays(first):
        return call_library(function, call(array_prelude.stack, first), *args[1:], **kwargs)
    if function in (np.atleast_1d, np.atleast_2d, np.atleast_3d) and len(args) > 1:
        return tuple(call_library(function, x) for x in args)
    if function is np.broadcast_arrays:
        return call(array_prelude.broadcast_arrays, *args, **kwargs)
    if function in _PERHAPS_VIEWS or (function is np.meshgrid and not kwargs.get("copy", True)):
        return _perhaps_views(_call_on_numbers(function, args, kwargs), args)
    if function is np.fromiter:
        return call(array_prelude.fromiter, *args, **kwargs)
    if function in creation.MAKERS and accepts(creation.MAKERS[function], args, kwargs):
        result = creation.MAKERS[function](*args, **kwargs)
        return result if result is NotImplemented else as_value(result)
    if isinstance(function, type) and issubclass(function, np.generic) and is_traced(opened(args)):
        return as_value(creation.astype(first, function))
    if (
        function in _FOR_ROWS
        and rows_in(first) is not None
        and accepts(_FOR_ROWS[function], args, kwargs)
    ):
        return call(_FOR_ROWS[function], *args, **kwargs)
    if function in (np.nonzero, np.where) and len(args) == 1:
        return tuple(map(View.of, indexing.nonzero(cast(first, BOOL))))
    if function is np.einsum and len(args) == 2 and isinstance(args[1], View):
        return rearranging.rearranged(args[1], lambda probe: np.asarray(np.einsum(args[0], probe)))
    if function is np.nan_to_num and kwargs.get("copy") is False:
        return _call_into(first, function, args, {**kwargs, "copy": True})
    return _on_view(function, *args, **kwargs) if isinstance(first, View) else NotImplemented


def _perhaps_views(result: Value, args: Sequence[Value]) -> Value:
    """Each array of the result may share the memory of the argument in its place."""
    if isinstance(result, tuple | list):
        pairs = zip(result, args, strict=True)
        return type(result)(_perhaps_views(x, [given]) for x, given in pairs)
    are_arrays = isinstance(result, View) and isinstance(args[0], View)
    return args[0].perhaps_copied(result.read()) if are_arrays else result


def _are_ragged_arrays(items: Value = None, *others: Value) -> bool:
    is_sequence = isinstance(items, list | tuple) and not others
    return is_sequence and any(isinstance(x, View) and x.is_ragged for x in items)


def _on_view(function: Value, view: View, /, *args: Value, **kwargs: Value) -> Value:
    if function in rearranging.VIEW_FUNCTIONS:
        if function is np.diag and view.ndim == 1:
            return NotImplemented
        if function in (np.diag, np.diagonal) and _has_varying_diagonal(view, args, kwargs):
            return rearranging.diagonal(view, *args)
        rest, options = opened((args, kwargs))
        keeps_axes = function in _KEEPING_AXES
        return rearranging.rearranged(
            view, lambda probe: function(probe, *rest, **options), keeps_axes
        )
    if function is np.lib.stride_tricks.as_strided:
        return rearranging.strided(view, *args, **kwargs)
    if function is np.reshape:
        return rearranging.reshaped(view, *args, **kwargs)
    if function is np.ravel:
        return rearranging.ravelled(view, *args, **kwargs)
    if function in (np.real, np.imag, np.shape, np.ndim, np.size) and not args and not kwargs:
        return attempt().call(getattr, view, function.__name__)
    return python_integer(view.sizes[args[0]]) if function is np.size and args else NotImplemented


def _has_varying_diagonal(view: View, args: Sequence[Value], kwargs: dict[str, Value]) -> bool:
    if view.ndim != 2 or len(args) > 1 or kwargs:
        return False
    is_counted = any(isinstance(x, LoopOrigin) for x in origins_of(*args))
    return is_counted or ragged.is_any_length(view.map.extents)


def _ufunc_method(
    ufunc: np.ufunc, name: str, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    if name == "outer" and _are_ragged_arrays(args):
        return as_value(outer(ufunc, *opened(args)))
    is_ragged = _are_ragged_arrays(list(parts_in(args)))
    if name == "reduce" and ufunc in _REDUCTIONS and len(args) == 1 and is_ragged:
        return call_library(_REDUCTIONS[ufunc], *args, **{"axis": 0} | kwargs)
    if name == "accumulate" and ufunc in _REDUCTIONS and _are_ragged_arrays(args[:1]):
        is_plain = accepts(accumulate, (ufunc, *args), kwargs)
        return as_value(accumulate(ufunc, *opened(args), **kwargs)) if is_plain else NotImplemented
    if name != "at":
        return NotImplemented
    if ufunc is np.subtract:
        ufunc, args = np.add, (*args[:2], call_library(np.negative, args[2]))
    if ufunc not in _AT:
        refuse(f"fg.imperative cannot compile np.{ufunc.__name__}.at.", fix="Write it as a loop.")
    if np.result_type(numbers_of(args[2]).dtype, args[0].dtype).kind != args[0].dtype.kind != "u":
        refuse(
            f"np.{ufunc.__name__}.at is given values of a wider kind than the array's.",
            fix="Convert them.",
        )
    return indexing.set_item(args[0], args[1], args[2], _AT[ufunc])


def check_in_place(result: Value, target: Value) -> None:
    if not np.can_cast(result, target, "same_kind"):
        raise TypeError(f"Cannot cast the result from {result} to {target} to store it in place.")


def write_result(target: View, result: Value) -> None:
    """As for `out=` and `+=`, which convert only within a kind, and do not broadcast the target."""
    numbers = result if isinstance(result, Array | Ragged | np.ndarray) else numbers_of(result)
    check_in_place(numbers.dtype, target.dtype)
    if numbers.ndim > target.ndim:
        raise ValueError("The result has more axes than the array that it is to be stored in.")
    target.write(cast(numbers, target.dtype))


def _call_into(
    out: Value, function: Value, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    targets = out if isinstance(out, tuple) else (out,)
    where = kwargs.pop("where", True) if isinstance(function, np.ufunc) else True
    casting = kwargs.pop("casting", "same_kind")
    results = call_library(function, *args, **kwargs)
    for target, result in zip(targets, results if len(targets) > 1 else [results], strict=True):
        if not isinstance(target, View):
            raise TypeError("out= takes an array.")
        result = call_library(np.astype, result, target.dtype) if casting == "unsafe" else result
        check_in_place(specimen(result).dtype, target.dtype)
        write_result(
            target, result if where is True else call_library(np.where, where, result, target)
        )
    return targets if len(targets) > 1 else targets[0]


def _call_on_numbers(function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    values, options = opened((args, kwargs))
    parts = list(parts_in((values, options)))
    namesake = _namesake(function) if is_traced(parts) or _is_ours(function) else None
    module = str(getattr(function, "__module__", ""))
    is_product = function is np.matmul or function is np.dot
    is_plain = isinstance(function, np.ufunc) or (module == "numpy" and function is not np.einsum)
    is_row_major = (
        is_plain and "order" not in kwargs and (is_product or are_row_major(args, kwargs))
    )
    if namesake is None:
        return _call_natively(function, values, options, parts_in((args, kwargs)), is_row_major)
    is_listed = kinds.is_constant(function)
    if isinstance(function, np.ufunc) or (is_listed and function in _LIKE_UFUNCS):
        _refuse_float16(function, values, options)
    is_ragged = any(isinstance(x, Ragged) for x in parts)
    result = _from_substitute(function, args, kwargs, parts) if is_listed else NotImplemented
    if result is not NotImplemented:
        return result
    if is_ragged and is_listed and function in RAGGED_FUNCTIONS:
        if accepts(RAGGED_FUNCTIONS[function], values, options):
            result = RAGGED_FUNCTIONS[function](*values, **options)
    elif isinstance(function, np.ufunc) and function.signature is None:
        result = elementwise(functools.partial(namesake, **options), values)
    if result is NotImplemented:
        with _needing_values(function, parts):
            result = namesake(*lifted(values), **lifted(options))
    if (
        is_listed
        and function in (np.sum, np.count_nonzero)
        and getattr(values[0], "dtype", None) == BOOL
    ):
        note_bounds(result, 0, math.prod(values[0].shape))
    result = checked_like_lapack(function, (*values, *options.values()), result)
    return adopted(result, is_row_major)


def _refuse_float16(function: Value, values: Sequence[Value], options: dict[str, Value]) -> None:
    """NumPy computes `sqrt` of 8-bit integers to three digits, where its namesake has seven."""
    arrays = [ragged.padded_of(x) if isinstance(x, Ragged) else x for x in values]
    typed = [x for x in arrays if isinstance(x, Array | np.ndarray)]
    if getattr(function, "signature", None) or all(x.dtype.itemsize > 1 for x in typed):
        return
    specimens = [np.zeros(1, x.dtype) if isinstance(x, np.ndarray) else specimen(x) for x in arrays]
    if any(isinstance(x, list | tuple) for x in specimens) or "dtype" in options:
        return
    with np.errstate(all="ignore"):
        result = function(*specimens)
    if any(x.dtype == np.float16 for x in parts_in(result)):
        refuse(
            f"np.{_name(function)} of booleans or 8-bit integers gives float16.",
            why="That has three digits, and funcgrad has no such type.",
            fix="Convert the argument first, as in x.astype(np.float32).",
        )


def _from_substitute(
    function: Value, args: Sequence[Value], kwargs: dict[str, Value], parts: Sequence[Value]
) -> Value:
    """The result of the function's version in the prelude, if these values call for that."""
    origins = origins_of(*(x for x in parts if isinstance(x, Array) and x.dtype.kind in "iu"))
    is_counting_data = function is np.bincount and is_from_data(origins)
    counts = _origins_of_counts(function, args, kwargs)
    arrays = (x.padded if isinstance(x, Ragged) else x for x in parts)
    tables = [_FOR_TRACED] + [_FOR_DATA] * is_from_data(origins_of(*arrays))
    tables += [_FOR_RAGGED] * (is_counting_data or any(isinstance(x, Ragged) for x in parts))
    tables += [_FOR_COUNTERS] * any(isinstance(x, LoopOrigin) for x in counts)
    if any(map(ragged.has_any_length, parts)) or _picks_by_traced_mask(function, parts):
        tables += [_FOR_DATA, _FOR_ANY_LENGTH, _from_scipy(function)]
    substitute = next((table[function] for table in tables if function in table), None)
    if substitute is None or not accepts(substitute, args, kwargs):
        return NotImplemented
    return attempt().call(substitute, *args, **kwargs)


def _origins_of_counts(function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Origins:
    """Those of the integers that say how long the result is, or which part of an array it takes."""
    given = args if function in (np.linspace, np.tri) else args[1:]
    numbers = (x for x in parts_in((given, kwargs)) if isinstance(x, Array))
    return origins_of(*(x for x in numbers if x.dtype.kind in "iu"))


def _picks_by_traced_mask(function: Value, parts: Sequence[Value]) -> bool:
    is_picking = function in (np.delete, np.ix_)
    return is_picking and any(isinstance(x, Array) and x.dtype == BOOL for x in parts)


def _from_scipy(function: Value) -> dict[object, Function]:
    """A table for this one function, since SciPy may not have been imported."""
    is_known = str(getattr(function, "__module__", "")).startswith(
        ("scipy.linalg", "scipy.special")
    )
    name = _name(function)
    has_one = is_known and name in _SCIPY_FOR_ANY_LENGTH
    return {function: getattr(algebra_prelude, name)} if has_one else {}


@contextlib.contextmanager
def _needing_values(function: Value, parts: Sequence[Value]) -> Iterator[None]:
    """If the call needs known values, try to make its scalars known, and then the rest."""
    try:
        yield
    except ConcretizationTypeError as error:
        _insist(
            parts, f"{_name(function)} needs values that are found only at run time.", str(error)
        )


def _insist(parts: Sequence[Value], what: str, why: str = "") -> None:
    reason = UnsupportedCodeError(
        what,
        why=why,
        fix=f"Call it outside the function and pass the result in, or {THROUGH_CALLBACK}",
    )
    traced = [ragged.padded_of(x) for x in parts if isinstance(x, Array | Ragged)]
    ask_for(origins_of(*(x for x in traced if not x.shape and x.dtype.kind in "iu")), reason)
    ask_for(origins_of(*(x for x in traced if not x.shape)), reason)
    ask_for(origins_of(*traced), reason)
    raise reason


def _name(function: Value) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _is_ours(function: Value) -> bool:
    owner = getattr(function, "__self__", function)
    return any(kinds.package_of(x) == "funcgrad" for x in (function, *type(owner).__mro__))


def _namesake(function: Value) -> Function | None:
    """What takes traced values in its place."""
    name, owner = _name(function), getattr(function, "__self__", None)
    if type(function).__module__.startswith("scipy.stats"):
        return _of_distribution(function, "__call__")
    if type(owner).__module__.startswith("scipy.stats"):
        return _of_distribution(owner, name)
    if _is_ours(function) or kinds.package_of(type(owner)) == "scipy":
        return function
    if isinstance(function, np.ufunc):
        # NumPy hands a call with traced operands to funcgrad, which knows SciPy's names too.
        return getattr(fnp, name, function) if getattr(np, name, None) is function else function
    if isinstance(owner, np.ufunc):
        return getattr(getattr(fnp, owner.__name__, None), name, None)
    return namesake_of(str(getattr(function, "__module__", "")), name)


def _of_distribution(distribution: Value, method: str) -> Function | None:
    """For `scipy.stats.norm.pdf`, or for `scipy.stats.norm(0, 2).pdf`."""
    family = getattr(distribution, "dist", distribution)
    kind = type(family)
    if not kind.__name__.endswith("_gen"):
        return None
    found = getattr(namesake_of(kind.__module__, kind.__name__.removesuffix("_gen")), method, None)
    if found is None or family is distribution:
        return found
    return lambda x: found(x, *distribution.args, **distribution.kwds)


def _call_natively(
    function: Value, values: Value, options: Value, given: Iterable[Value], is_row_major: bool
) -> Value:
    parts = [x for x in parts_in((values, options)) if not isinstance(x, Callback)]
    if is_traced(parts):
        _insist(parts, f"fg.imperative has no version of {_name(function)} for traced values.")
    given = [x for x in given if isinstance(x, View)]
    args, kwargs = mapped(_read_only, (values, options))
    result = function(*args, **kwargs)
    if isinstance(result, Iterator):
        return of_native_iterator(result, holds_values=False)
    if (
        type(result) is np.ndarray
        and result.dtype in SUPPORTED_DTYPES
        and not result.flags.writeable
    ):
        for view in given:
            if np.may_share_memory(result, view.memory.contents):
                return view.perhaps_copied(result)
    # With no array to take after, the layout that the result has is the one that it would have.
    return adopted(result, is_row_major or not given)


def _read_only(x: Value) -> Value:
    """A function that writes to its argument then raises, where the write would be lost."""
    if isinstance(x, np.ndarray):
        x = x.view()
        x.flags.writeable = False
    return x
