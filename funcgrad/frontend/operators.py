"""Python's operators, brackets and truth, on any of the interpreter's values."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable

import numpy as np

from funcgrad import numpy as fnp
from funcgrad.core.array import Array
from funcgrad.core.types import BOOL
from funcgrad.frontend import (
    arranging_prelude,
    array_prelude,
    indexing,
    integers,
    kinds,
    lists,
    prelude,
    ragged,
    rearranging,
    scalars,
)
from funcgrad.frontend.attempt import Proxy, Value, attempt, born, described, refuse
from funcgrad.frontend.branches import for_each_option, over_options
from funcgrad.frontend.forms import rows_in
from funcgrad.frontend.integers import Flag
from funcgrad.frontend.iteration import Traversal, all_items
from funcgrad.frontend.kinds import Either, Flat
from funcgrad.frontend.libraries import call_library, write_result
from funcgrad.frontend.objects import special_method
from funcgrad.frontend.operands import (
    adopted,
    are_row_major,
    cast,
    elementwise,
    integer_of,
    is_traced,
    lifted,
    opened,
    parts_in,
    python_integer,
)
from funcgrad.frontend.scopes import UserFunction
from funcgrad.frontend.slots import ContentsSlot
from funcgrad.frontend.symbols import insist_on
from funcgrad.frontend.templates import Deferred
from funcgrad.frontend.views import View, as_value

Operator = Callable[..., Value]

ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def holds_unknowns(*values: Value) -> bool:
    return any(
        isinstance(x, Proxy | Array) or kinds.is_plain_class(type(x)) for x in parts_in(values)
    )


def as_text(function: Operator, /, *args: Value, **kwargs: Value) -> Value:
    """A call that makes a string or an exception, now if it can be, and otherwise at run time."""
    if not holds_unknowns(args, kwargs):
        return born(function(*args, **kwargs))
    deferred = Deferred(function, *args, **kwargs)
    return deferred if deferred.leaves else born(deferred.make())


def operate(operation: Operator, *operands: Value) -> Value:
    return for_each_option(lambda *values: _operate(operation, *values), *operands)


def _operate(operation: Operator, *operands: Value) -> Value:
    if all(map(kinds.is_scalar, operands)):
        is_known = not any(isinstance(x, Array) for x in operands)
        return operation(*operands) if is_known else scalars.operate(operation, *operands)
    if (result := _by_special_method(operation, *operands)) is not NotImplemented:
        return result
    if any(isinstance(x, str | Deferred) for x in operands):
        is_equality = operation in (operator.eq, operator.ne) and all(
            map(kinds.is_scalar, operands[:1])
        )
        return operation is operator.ne if is_equality else as_text(operation, *operands)
    has_none = any(x is None for x in operands) and not any(isinstance(x, View) for x in operands)
    if has_none and operation in (operator.eq, operator.ne):
        return (operands[0] is operands[1]) == (operation is operator.eq)
    is_numeric = any(
        isinstance(x, View | np.generic) or (isinstance(x, Array) and not x.weak_type)
        for x in operands
    )
    is_repetition = operation is operator.mul and not any(isinstance(x, View) for x in operands)
    if is_numeric and not (is_repetition and any(isinstance(x, list | tuple) for x in operands)):
        return as_value(
            _on_arrays(operation, *operands),
            operation is operator.matmul or are_row_major(operands),
        )
    return _on_containers(operation, *operands)


def _by_special_method(operation: Operator, first: Value, *others: Value) -> Value:
    name = operation.__name__.strip("_")
    attempts = [(first, name, others)]
    attempts += [(other, _MIRRORED.get(name, f"r{name}"), (first,)) for other in others]
    for instance, key, arguments in attempts:
        method = special_method(instance, f"__{key}__")
        result = NotImplemented if method is None else attempt().call(method, *arguments)
        if result is not NotImplemented:
            return result
    return NotImplemented


def _on_arrays(operation: Operator, *operands: Value) -> Value:
    """Returns `Numbers` or a scalar."""
    if operation is operator.pow and isinstance(operands[1], Array):
        scalars.prefer_known_power(operands[1])
    values = opened(operands)
    if not is_traced(values):
        return operation(*values)
    if operation is not operator.matmul:
        return elementwise(operation, values)
    if any(isinstance(x, ragged.Ragged) for x in values):
        return opened(call_library(np.matmul, *operands))
    return operation(
        *(fnp.asarray(x) if isinstance(x, list | tuple) else x for x in lifted(values))
    )


def _on_containers(operation: Operator, *operands: Value) -> Value:
    call, are_alike = attempt().call, len({type(x) for x in operands}) == 1
    if are_alike and isinstance(operands[0], list | tuple) and holds_unknowns(operands):
        if operation in (operator.eq, operator.ne):
            equal = truth(call(prelude.are_equal, *operands))
            return equal if operation is operator.eq else integers.negated(equal)
        if operation in ORDERINGS:
            return call(prelude.in_order, operation, *operands)
        if operation is operator.add and any(rows_in(x) is not None for x in operands):
            return call(prelude.joined, *operands)
    if operation is operator.mul:
        operands = tuple(
            int(x) if isinstance(x, Array) and x.dtype.kind in "iu" else x for x in operands
        )
    return born(operation(*map(lists.expanded, operands)))


def operate_in_place(operation: Operator, target: Value, value: Value) -> Value:
    return for_each_option(lambda x, y: _operate_in_place(operation, x, y), target, value)


def _operate_in_place(operation: Operator, target: Value, value: Value) -> Value:
    name = f"i{operation.__name__.strip('_')}"
    if isinstance(target, View):
        write_result(target, _on_arrays(operation, target, value))
        return target
    if (method := special_method(target, f"__{name}__")) is not None:
        return attempt().call(method, value)
    if type(target) is list and operation is operator.add:
        attempt().call(prelude.extend, target, value)
    elif type(target) in kinds.CONTAINERS:
        ContentsSlot(target).store(_operate(operation, target, value))
    elif kinds.is_scalar(target) or not hasattr(target, f"__{name}__"):
        return _operate(operation, target, value)
    else:
        refuse(f"fg.imperative cannot change {described(target)} in place.")
    return target


@over_options
def truth(value: Value) -> Flag:
    if isinstance(value, View):
        if any(extent != 1 for extent in value.map.extents):
            value = rearranging.with_static_shape(value)
            bool(np.broadcast_to(False, value.map.shape))
        return truth(indexing.get_item(value, (0,) * value.ndim))
    if isinstance(value, Array):
        return integers.as_flag(value if value.dtype == BOOL else value != 0)
    if rows_in(value) is not None or (isinstance(value, Traversal) and not value.is_iterator):
        return integers.as_flag(integer_of(length(value)) > 0)
    for name in "__bool__", "__len__":
        if (method := special_method(value, name)) is not None:
            return truth(attempt().call(method))
    return isinstance(value, kinds.InnerCallable) or bool(value)


@over_options
def length(value: Value) -> Value:
    if isinstance(value, View):
        if not value.ndim:
            raise TypeError("len() of unsized object")
        return python_integer(value.sizes[0])
    if isinstance(value, Traversal) and not value.is_iterator:
        return python_integer(value.finite_count())
    if (method := special_method(value, "__len__")) is not None:
        return attempt().call(method)
    return python_integer(lists.length_of(value))


@over_options
def is_identical(first: Value, second: Value) -> Flag:
    for x, y in (first, second), (second, first):
        if isinstance(x, Array) and x.weak_type and x.dtype == BOOL and isinstance(y, bool):
            return x if y else integers.negated(x)
    if isinstance(first, UserFunction) and isinstance(second, UserFunction) and first.original:
        return first.original is second.original
    if isinstance(first, View) and isinstance(second, View) and first.is_whole and second.is_whole:
        overlap = first.memory.rivals.get(second.memory)
        return first is second or (overlap is not None and overlap.is_exact and overlap.holds)
    return first is second


@over_options
def contains(container: Value, item: Value) -> Flag:
    call = attempt().call
    if isinstance(container, View):
        return truth(call_library(np.any, operate(operator.eq, container, item)))
    if (method := special_method(container, "__contains__")) is not None:
        return truth(call(method, item))
    if not holds_unknowns(list(container) if isinstance(container, dict) else container, item):
        return item in container
    return truth(call(prelude.contains, container, item))


def get_item(holder: Value, index: Value) -> Value:
    if isinstance(holder, View):
        return indexing.get_item(holder, index)
    return for_each_option(_get_item, holder, index)


def _get_item(holder: Value, index: Value) -> Value:
    call = attempt().call
    if isinstance(holder, View):
        return indexing.get_item(holder, index)
    if isinstance(holder, Flat):
        return call(array_prelude.flat_item, holder.array, index)
    if (method := special_method(holder, "__getitem__")) is not None:
        return call(method, index)
    if isinstance(holder, list | tuple | str):
        return lists.get_item(holder, index)
    if isinstance(holder, range | Traversal):
        return _item_of_range(holder, index)
    if isinstance(holder, dict):
        if isinstance(holder, collections.defaultdict) and index not in holder:
            _set_item(holder, index, call(holder.default_factory))
        return holder[index]
    if kinds.is_scalar(holder):
        return indexing.get_item(call_library(np.array, holder), index)
    if isinstance(holder, Proxy):
        refuse(f"fg.imperative cannot index {holder.description}.")
    return _foreign_item(holder, index)


def _item_of_range(holder: range | Traversal, index: Value) -> Value:
    if isinstance(holder, Traversal):
        count = holder.finite_count()
        if isinstance(index, slice) or holder.is_iterator:
            insist_on(integers.traced_integer(count), "The length of this range")
        extent = ragged.extent_of(count, integers.bounds(count)[1])
        return holder.item(indexing.position_in(integer_of(index), extent, "this range"))
    if not isinstance(index, Array):
        return holder[index]
    position = indexing.position_in(integer_of(index), len(holder), "this range")
    return python_integer(integers.plus(holder.start, integers.times(position, holder.step)))


def _foreign_item(holder: Value, index: Value) -> Value:
    """Such as `np.mgrid[:n, :m]`, or `np.r_[0, x]`."""
    if holder is np.s_ or holder is np.index_exp:
        return holder[index]
    key = opened(index)
    for part in parts_in(key):
        if isinstance(part, slice) and is_traced(ends := [part.start, part.stop, part.step]):
            insist_on([x for x in ends if isinstance(x, Array)], "This slice")
    if (holder is np.r_ or holder is np.c_) and any(map(ragged.has_any_length, parts_in(key))):
        joined = attempt().call(arranging_prelude.joined, index, holder is np.c_)
        if joined is not NotImplemented:
            return joined
    if is_traced(key) and (holder is np.r_ or holder is np.c_):
        return adopted((fnp.r_ if holder is np.r_ else fnp.c_)[lifted(key)])
    return call_library(holder.__getitem__, index)


def set_item(holder: Value, index: Value, value: Value) -> None:
    if isinstance(holder, View):
        if isinstance(value, Either):
            value = for_each_option(lambda x: as_value(cast(x, holder.dtype)), value)
        for_each_option(lambda x: indexing.set_item(holder, index, x), value)
    else:
        for_each_option(lambda x, key: _set_item(x, key, value), holder, index)


def _set_item(holder: Value, index: Value, value: Value) -> None:
    if isinstance(holder, View):
        set_item(holder, index, value)
    elif isinstance(holder, Flat):
        attempt().call(array_prelude.set_flat_item, holder.array, index, value)
    elif (method := special_method(holder, "__setitem__")) is not None:
        attempt().call(method, index, value)
    elif type(holder) is list:
        lists.set_item(holder, index, all_items(value) if isinstance(index, slice) else value)
    elif type(holder) in kinds.CONTAINERS:
        ContentsSlot(holder).note_change()
        holder[index] = value
    elif isinstance(holder, tuple | str) or kinds.is_scalar(holder):
        raise TypeError(f"{described(holder).capitalize()} does not support item assignment.")
    else:
        refuse(f"fg.imperative cannot assign to an item of {described(holder)}.")
