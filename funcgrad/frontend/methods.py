"""The attributes and the methods of arrays and of traced scalars."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from funcgrad.core.array import Array, with_weak_type
from funcgrad.frontend import (
    array_prelude,
    creation,
    indexing,
    integers,
    prelude,
    ragged,
    rearranging,
    scalars,
)
from funcgrad.frontend.attempt import Value, attempt, refuse
from funcgrad.frontend.kinds import Flat, Handler, PartialCall
from funcgrad.frontend.libraries import call_library
from funcgrad.frontend.operands import python_integer
from funcgrad.frontend.slots import AttributeSlot
from funcgrad.frontend.views import View, as_value

_FUNCTIONS = """all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max
    mean min nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace
    var"""


def _one_or_all(values: tuple[Value, ...]) -> Value:
    return values[0] if len(values) == 1 else values


def _item(a: Value, *index: Value) -> Value:
    if isinstance(a, View):
        flat = rearranging.reshaped(View.of(a.read()), -1 if index else 1)
        a = indexing.get_item(a, index) if len(index) > 1 else indexing.get_item(flat, index or 0)
    return scalars.to_item(a) if isinstance(a, Array) else a.item()


def _viewed_as(a: Value, dtype: Value = None) -> Value:
    if not isinstance(a, View):
        return a.view(dtype)
    if dtype is None or a.dtype == dtype:
        return a.through(a.map)
    return a.perhaps_copied(ragged.with_static_shape(a.read(), "view()").view(dtype))


def _conjugate(a: Value) -> Value:
    if a.dtype.kind != "c":
        return a
    result = call_library(np.conjugate, a)
    return with_weak_type(result, a.weak_type) if isinstance(a, Array) else result


def _clip(a: Value, min: Value = None, max: Value = None, out: Value = None) -> Value:
    return call_library(np.clip, a, min, max, out=out)


_METHODS: dict[str, Callable[..., Value]] = {
    "astype": lambda a, *args, **kwargs: call_library(np.astype, a, *args, **kwargs),
    "clip": _clip,
    "compress": lambda a, condition, axis=None: call_library(np.compress, condition, a, axis),
    "conj": _conjugate,
    "conjugate": _conjugate,
    "copy": lambda a, order="C": creation.array(a, order=order) if isinstance(a, View) else a,
    "flatten": lambda a, order="C": rearranging.reshaped(creation.array(a, order=order), -1, order),
    "item": _item,
    "reshape": lambda a, *shape, **options: call_library(
        np.reshape, a, _one_or_all(shape), **options
    ),
    "transpose": lambda a, *axes: call_library(
        np.transpose, a, _one_or_all(axes) if axes else None
    ),
    "view": _viewed_as,
}
_INTERPRETED = {
    **{name: getattr(prelude, name) for name in ("bit_count", "bit_length", "is_integer")},
    "partition": array_prelude.partition_in_place,
    "fill": array_prelude.fill,
    "sort": array_prelude.sort_in_place,
    "tolist": array_prelude.as_list,
}


def _part(x: View | Array, name: str) -> Value:
    if isinstance(x, Array):
        return as_value(getattr(x, name))
    if x.dtype.kind == "c":
        return View(x.memory, x.map, name, x.is_writable)
    return x if name == "real" else creation.full_like(x, 0)


def array_attribute(x: View | Array, name: str) -> Value:
    sizes = x.sizes if isinstance(x, View) else ()
    size = functools.reduce(integers.times, sizes, 1) if name in ("size", "nbytes") else 0
    match name:
        case "shape":
            return tuple(map(python_integer, sizes))
        case "size" | "nbytes":
            return python_integer(integers.times(size, 1 if name == "size" else x.dtype.itemsize))
        case "dtype" | "ndim":
            return getattr(x, name)
        case "itemsize":
            return x.dtype.itemsize
        case "real" | "imag":
            return _part(x, name)
        case "T":
            return rearranging.transposed(x) if isinstance(x, View) else x
        case "strides" if isinstance(x, View):
            return rearranging.strides_of(x)
        case "mT":
            return call_library(np.matrix_transpose, x)
        case "flat" if isinstance(x, View):
            return Flat(x)
    if name in _METHODS:
        return PartialCall(Handler(_METHODS[name]), x)
    if name in _INTERPRETED or name in _FUNCTIONS.split():
        return PartialCall(_INTERPRETED.get(name) or getattr(np, name), x)
    if not hasattr(np.ndarray, name) and not hasattr(float, name) and not hasattr(int, name):
        raise AttributeError(f"An array or a number has no attribute {name!r}.")
    refuse(f"fg.imperative does not know .{name} of an array or of a traced number.")


def set_array_attribute(view: View, name: str, value: Value) -> None:
    if name in ("real", "imag"):
        return indexing.set_item(_part(view, name), ..., value)
    if name == "flat":
        return attempt().call(array_prelude.set_flat_item, view, slice(None), value)
    if name != "shape":
        refuse(f"fg.imperative cannot set .{name} of an array.")
    now, reshaped = attempt(), rearranging.reshaped(view, value)
    if now.regions and now.birth(view.memory) <= now.regions[-1].start:
        refuse(
            "A loop or a branch sets the shape of an older array.", fix="Write x = x.reshape(...)."
        )
    if reshaped.memory is not view.memory:
        refuse(
            "This array may not be able to take that shape in place.",
            fix="Write x = x.reshape(...).",
        )
    if now.regions:
        view.map = reshaped.map
        return None
    return AttributeSlot(view, "map").store(reshaped.map)
