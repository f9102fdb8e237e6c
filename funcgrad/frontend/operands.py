"""Converts values for functions that are not interpreted, and converts their results back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from funcgrad import numpy as fnp
from funcgrad.core import tree
from funcgrad.core.array import Array, Concrete, with_weak_type
from funcgrad.core.errors import MathError
from funcgrad.core.subset import Subset
from funcgrad.core.types import SUPPORTED_DTYPES, DType
from funcgrad.frontend import integers, kinds, ragged, unsigned
from funcgrad.frontend.attempt import Proxy, Value, attempt, born, described, refuse
from funcgrad.frontend.branches import for_each_option
from funcgrad.frontend.forms import GroupForm, Rows, rows_in
from funcgrad.frontend.integers import Integer
from funcgrad.frontend.kinds import Either, InnerCallable
from funcgrad.frontend.ragged import Numbers, Ragged
from funcgrad.frontend.slots import TracedRegion
from funcgrad.frontend.views import View, as_value


def mapped(function: Callable[[Value], Value], value: Value) -> Value:
    """Apply it to what tuples, lists and dicts hold."""
    if kinds.is_tuple(value):
        return kinds.tuple_like(type(value), [mapped(function, x) for x in value])
    if type(value) is list and rows_in(value) is None:
        return [mapped(function, x) for x in value]
    if type(value) is dict:
        return {key: mapped(function, x) for key, x in value.items()}
    return function(value)


def parts_in(value: Value) -> Iterator[Value]:
    if isinstance(value, tuple | list) or type(value) is dict:
        for part in value.values() if isinstance(value, dict) else value:
            yield from parts_in(part)
    else:
        yield value


def opened(value: Value) -> Value:
    """With `Numbers` in the place of arrays, and plain functions in that of interpreted ones."""
    return mapped(_opened_part, value)


def _opened_part(value: Value) -> Value:
    if isinstance(value, Either):
        value = _of_one_type(value)
    if isinstance(value, View):
        return value.read()
    if (rows := rows_in(value)) is not None:
        return _as_array(rows)
    if isinstance(value, Proxy) and (ends := getattr(value, "ends", None)):
        return opened(attempt().call(np.arange, *ends))
    if isinstance(value, kinds.Flat):
        return opened(attempt().call(np.ravel, value.array))
    if isinstance(value, InnerCallable):
        return Callback(value)
    if isinstance(value, Proxy) or kinds.is_plain_class(type(value)):
        refuse(f"fg.imperative cannot pass {described(value)} to this function.")
    return value


def _of_one_type(choice: Either) -> Value:
    numeric = [x for x in choice.options if isinstance(x, View) or kinds.is_scalar(x)]
    dtype = np.result_type(*(getattr(x, "dtype", type(x)) for x in numeric), bool)
    value = for_each_option(lambda x: as_value(cast(x, dtype)), choice)
    if isinstance(value, Either):
        refuse(f"fg.imperative cannot put {value.description} in an array.")
    return value


def _as_array(rows: Rows) -> Array | Ragged:
    table = rows.columns[0] if rows.columns else fnp.zeros(0)
    if isinstance(rows.item, GroupForm):
        if any(isinstance(part, GroupForm) for part in rows.item.parts) or rows.item.kind is dict:
            refuse("fg.imperative cannot make an array of a list with such items.")
        table = fnp.stack(rows.columns, 1)
    return ragged.first_rows(table, rows.length)


def is_traced(opened_value: Value) -> bool:
    return any(isinstance(x, Array | Ragged | Callback) for x in parts_in(opened_value))


def lifted(opened_value: Value) -> Value:
    """With Arrays in the place of NumPy's arrays and scalars, and of ragged ones."""

    def lift(x: Value) -> Value:
        if isinstance(x, Ragged):
            return ragged.with_static_shape(x, "this operation")
        is_numeric = isinstance(x, np.ndarray | np.generic) and x.dtype in SUPPORTED_DTYPES
        return ragged.padded_of(np.asarray(x)) if is_numeric else x

    return mapped(lift, opened_value)


def adopted(result: Value, is_row_major: bool = True) -> Value:
    """What a function has returned, as values of the interpreter. Its containers are new."""
    if kinds.is_tuple(result):
        return kinds.tuple_like(type(result), [adopted(x, is_row_major) for x in result])
    if type(result) is list:
        return born([adopted(x, is_row_major) for x in result])
    if type(result) is dict:
        return born({key: adopted(x, is_row_major) for key, x in result.items()})
    if isinstance(result, np.ndarray):
        is_row_major &= result.flags.c_contiguous
    value = as_value(result, is_row_major)
    return value if isinstance(value, View) or kinds.is_scalar(value) else born(value)


def numbers_of(value: Value) -> Numbers:
    """As `np.asarray` would make it."""
    x = opened(value)
    if isinstance(x, Ragged):
        return x
    if is_traced(x):
        return fnp.asarray(lifted(x))
    numbers = np.asarray(x)
    if numbers.dtype not in SUPPORTED_DTYPES:
        raise TypeError(f"Numbers are needed here, and not {described(value)}.")
    return numbers


def cast(value: Value, dtype: DType) -> Numbers:
    """As in an assignment to an array of this dtype."""
    x = opened(value)
    if not is_traced(x):
        if x is None:
            raise TypeError("A number is needed here, and not None.")
        return np.array(x, dtype) if np.ndim(x) else _known_scalar(x, dtype)
    if isinstance(x, Array) and not x.shape:
        return _traced_scalar(x, dtype)
    numbers = x if isinstance(x, Array | Ragged) else numbers_of(value)
    return ragged.with_extents(
        fnp.astype(ragged.padded_of(numbers), dtype), ragged.extents_of(numbers)
    )


def _known_scalar(x: Value, dtype: DType) -> Numbers:
    element = np.empty(1, dtype)
    element[0] = x
    return element.reshape(())


def _traced_scalar(x: Array, dtype: DType) -> Array:
    if unsigned.is_unsigned(x) and (dtype.kind in "fc" or dtype == np.uint64):
        x = unsigned.bits_of(x)
    if x.weak_type and x.dtype.kind == "c" and dtype.kind in "iuf":
        raise TypeError("A complex number cannot be stored in a real array.")
    if x.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        fits = (x > float(limits.min) - 1) & (x < float(limits.max) + 1)
        x = integers.guarded(x, fits, MathError, f"This number does not fit in {dtype}.")
    return fnp.astype(x, dtype)


def integer_of(value: Value) -> Integer:
    """As `operator.index` would make it."""
    x = opened(value) if isinstance(value, View | Either) else value
    if not isinstance(x, Array | Ragged):
        return x.__index__() if hasattr(x, "__index__") else range(x).stop
    if isinstance(x, Ragged) or x.shape or x.dtype.kind not in ("biu" if x.weak_type else "iu"):
        raise TypeError(f"An integer is needed here, and not a value of dtype {x.dtype}.")
    return integers.settled(integers.as_int64(x))


def python_integer(x: Integer) -> Value:
    return x if isinstance(x, int) else with_weak_type(x, True)


def elementwise(function: Callable[..., Value], operands: Sequence[Value]) -> Value:
    """A function of Arrays that acts on each element, applied to opened values."""
    operands = [numbers_of(x) if isinstance(x, list | tuple | range) else x for x in operands]
    arrays = [x for x in operands if getattr(x, "ndim", 0)]
    if not any(isinstance(x, Ragged) for x in arrays):
        return function(*lifted(operands))
    extents = ragged.broadcast_extents(arrays)
    padded = [ragged.stretched(x, extents) if getattr(x, "ndim", 0) else x for x in operands]
    return mapped(lambda x: ragged.with_extents(x, extents), function(*lifted(padded)))


def are_row_major(*values: Value) -> bool:
    return all(x.is_row_major for x in parts_in(values) if isinstance(x, View))


class Callback:
    """An interpreted function that other code calls, perhaps many times and under a transform."""

    def __init__(self, function: InnerCallable):
        self._function = function

    def __call__(self, /, *args: Value, **kwargs: Value) -> Value:
        region = TracedRegion()
        with region.entered():
            copies = mapped(lambda x: x.copy() if isinstance(x, np.ndarray) else x, (args, kwargs))
            args, kwargs = adopted(copies)
            result = opened(attempt().call(self._function, *args, **kwargs))
            leaves, structure = tree.flatten(lifted(result) if is_traced(result) else result)
        if any(slot.key != "rivals" for slot in region.saved):
            refuse(
                "A function that is passed to a library changes something outside itself.",
                fix="Let it make a new array for its result, and keep no counter or log in it.",
            )
        traced = Subset(isinstance(x, Array) and not isinstance(x, Concrete) for x in leaves)
        program, captured = region.trace.finish(
            [with_weak_type(x, False) for x in traced.pick(leaves)]
        )
        return structure.unflatten(traced.merge(program(*captured), traced.rest(leaves)))
