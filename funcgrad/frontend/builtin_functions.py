"""Python's built-in functions, and those of its standard library that scientific code uses."""

from __future__ import annotations

import bisect
import collections
import copy
import dataclasses
import functools
import heapq
import math
import operator
import sys
import types
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from funcgrad.frontend import integers, iteration, kinds, lists, objects, operators, prelude
from funcgrad.frontend.attempt import Proxy, Value, attempt, born, described, refuse
from funcgrad.frontend.effects import at_run_time
from funcgrad.frontend.forms import Rows, rows_in
from funcgrad.frontend.iteration import GeneratorCall, Traversal, all_items
from funcgrad.frontend.kinds import Either, InnerCallable, PartialCall
from funcgrad.frontend.libraries import call_library, specimen
from funcgrad.frontend.operands import integer_of, python_integer
from funcgrad.frontend.slots import UNBOUND, AttributeSlot, ContentsSlot, blank_instance
from funcgrad.frontend.templates import Deferred
from funcgrad.frontend.unsigned import is_unsigned
from funcgrad.frontend.views import View

Function = Callable[..., Value]

_READERS: tuple[str, ...] = (
    "copy",
    "count",
    "get",
    "index",
    "items",
    "keys",
    "values",
    "most_common",
)
_READERS += ("difference", "intersection", "isdisjoint", "issubset", "issuperset", "union")
_ARITHMETIC = (
    "add sub mul truediv floordiv mod pow matmul lshift rshift and_ or_ xor neg pos invert"
)
_ARITHMETIC += " lt le gt ge eq ne abs"
_BISECTIONS = (bisect.bisect_left, bisect.bisect_right)
_HEAP_FUNCTIONS = (heapq.heapify, heapq.heappop, heapq.heappush)


def _interpreted(function: Function, native: Function | None = None) -> Function:
    """A function of the prelude. With known arguments, Python's own gives the same."""

    def run(*args: Value, **kwargs: Value) -> Value:
        if native is not None and not operators.holds_unknowns(args, kwargs):
            return born(native(*args, **kwargs))
        return attempt().call(function, *args, **kwargs)

    return run


def _is_modest_int(x: Value) -> bool:
    return abs(x) < 2**63 if type(x) is int else type(specimen(x)) is int and not is_unsigned(x)


def _extreme(native: Function, beats: Function, *args: Value, **kwargs: Value) -> Value:
    if not operators.holds_unknowns(args, kwargs):
        return native(*args, **kwargs)
    if len(args) > 1 and not kwargs and all(map(_is_modest_int, args)):
        # This keeps the bounds that show `x[max(i - 1, 0) : i + 2]` to be short.
        pick = integers.least if native is min else integers.greatest
        return python_integer(functools.reduce(pick, map(integer_of, args)))
    items = args if len(args) > 1 else args[0]
    items = items if isinstance(items, View | list | tuple) else _list(items)
    return attempt().call(prelude.extreme, beats, items, **kwargs)


def _list(items: Value = ()) -> list[Value]:
    if isinstance(items, Proxy):
        return attempt().call(prelude.listed, items)
    return born(list(items))


def _type(value: Value) -> type:
    if isinstance(value, Proxy) and not isinstance(value, View):
        if isinstance(value, InnerCallable):
            return types.FunctionType
        refuse(f"fg.imperative cannot tell the type of {value.description}.")
    return type(specimen(value))


def _getattr(holder: Value, name: str, *default: Value) -> Value:
    try:
        return objects.get_attribute(holder, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _hasattr(holder: Value, name: str) -> bool:
    if isinstance(holder, View) or kinds.is_scalar(holder):
        return hasattr(specimen(holder), name)
    if kinds.is_plain_class(type(holder)) and isinstance(AttributeSlot(holder, name).get(), Either):
        refuse(f"Whether this object has .{name} depends on a branch.", fix="Start it as None.")
    return _getattr(holder, name, UNBOUND) is not UNBOUND


def _print(*args: Value, **options: Value) -> None:
    stream = options.pop("file", None)
    if stream is not None and stream is not sys.stdout and stream is not sys.stderr:
        refuse("fg.imperative can print only to sys.stdout and sys.stderr.")
    name = "stderr" if stream is sys.stderr else "stdout"

    def show(*args: Value, **options: Value) -> None:
        print(*args, **options, file=getattr(sys, name))

    at_run_time(Deferred(show, *args, **options))


def _copied(value: Value, inner: Function) -> Value:
    """A new object like `value`, with `inner` of each of its parts."""
    if isinstance(value, View):
        return call_library(np.copy, value)
    if (rows := rows_in(value)) is not None:
        return born([Rows(rows.item, rows.columns, rows.length)])
    if kinds.is_tuple(value):
        return kinds.tuple_like(type(value), list(map(inner, value)))
    if type(value) in (list, dict):
        items = list(map(inner, value.values() if isinstance(value, dict) else value))
        return born(dict(zip(value, items, strict=True)) if isinstance(value, dict) else items)
    if not kinds.is_plain_class(type(value)):
        if isinstance(value, Either) or (
            type(value) in kinds.CONTAINERS and operators.holds_unknowns(list(value))
        ):
            refuse(f"fg.imperative cannot copy {described(value)}.")
        return (
            value
            if isinstance(value, Proxy) or kinds.is_scalar(value)
            else born(copy.deepcopy(value))
        )
    if any(hasattr(value, name) for name in ("__copy__", "__deepcopy__", "__setstate__")):
        refuse(f"fg.imperative cannot copy {described(value)}, which has its own way to.")
    twin = born(blank_instance(type(value)))
    for name in attempt().outside.attribute_names(value):
        AttributeSlot(twin, name).store(inner(AttributeSlot(value, name).get()))
    return twin


def _deep_copy(value: Value) -> Value:
    copies: dict[int, Value] = {}

    def copy_of(part: Value) -> Value:
        if id(part) not in copies:
            copies[id(part)] = _copied(part, copy_of)
        return copies[id(part)]

    return copy_of(value)


def _replace(instance: Value, /, **changes: Value) -> Value:
    names = [field.name for field in dataclasses.fields(instance) if field.init]
    fields = {name: objects.get_attribute(instance, name) for name in names}
    return objects.instantiate(type(instance), **fields | changes)


def _next(items: Value, *default: Value) -> Value:
    return attempt().call(prelude.first, items, *default)


def _sorted(items: Value, *, key: Value = None, reverse: bool = False) -> Value:
    values = _list(items)
    if rows_in(values) is None and not operators.holds_unknowns(values):
        keys = values if key is None else [attempt().call(key, value) for value in values]
    else:
        keys = attempt().call(prelude.keys_of, values, key)
    if rows_in(keys) is not None or (operators.holds_unknowns(keys) and lists.holds_numbers(keys)):
        return attempt().call(prelude.in_sorted_order, values, keys, reverse)
    return born(
        [values[k] for k in sorted(range(len(values)), key=keys.__getitem__, reverse=reverse)]
    )


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    return operators.operate(operator.floordiv, x, y), operators.operate(operator.mod, x, y)


def _pow(x: Value, y: Value, modulus: Value = None) -> Value:
    if modulus is None:
        return operators.operate(operator.pow, x, y)
    return _interpreted(prelude.modular_power, pow)(x, y, modulus)


BUILTINS: dict[object, Function] = {
    **iteration.ITERATORS,
    **{
        (function := getattr(operator, name)): functools.partial(operators.operate, function)
        for name in _ARITHMETIC.split()
    },
    **{f: functools.partial(operators.as_text, f) for f in (str, repr, format)},
    abs: functools.partial(operators.operate, operator.abs),
    all: _interpreted(prelude.all_of, all),
    any: _interpreted(prelude.any_of, any),
    bool: lambda x=False: operators.truth(x),
    callable: lambda x: isinstance(x, InnerCallable) or callable(x),
    divmod: _divmod,
    filter: _interpreted(prelude.filtered),
    getattr: _getattr,
    hasattr: _hasattr,
    isinstance: lambda x, kind: issubclass(_type(x), kind),
    iter: lambda items: iteration.as_iterator(items),
    len: operators.length,
    list: _list,
    max: functools.partial(_extreme, max, operator.gt),
    min: functools.partial(_extreme, min, operator.lt),
    next: _next,
    pow: _pow,
    print: _print,
    setattr: objects.set_attribute,
    slice: slice,
    sorted: _sorted,
    sum: _interpreted(prelude.total, sum),
    super: objects.Super,
    tuple: lambda items=(): tuple(all_items(items)),
    type: _type,
    **{f: _interpreted(getattr(prelude, f.__name__), f) for f in _BISECTIONS},
    **{f: _interpreted(getattr(prelude, f.__name__)) for f in _HEAP_FUNCTIONS},
    copy.copy: lambda x: _copied(x, lambda part: part),
    copy.deepcopy: _deep_copy,
    dataclasses.replace: _replace,
    functools.partial: PartialCall,
    functools.reduce: _interpreted(prelude.reduced),
    math.dist: _interpreted(prelude.distance, math.dist),
    math.fsum: _interpreted(prelude.exact_total, math.fsum),
    math.prod: _interpreted(prelude.product, math.prod),
    operator.getitem: operators.get_item,
    operator.itemgetter: lambda key: PartialCall(prelude.item_at, key),
    warnings.warn: lambda *args, **kwargs: at_run_time(Deferred(warnings.warn, *args, **kwargs)),
}
# They only arrange what they are given, so they take the interpreter's values as they are.
STRUCTURAL: tuple[object, ...] = (
    dict,
    set,
    frozenset,
    collections.deque,
    collections.OrderedDict,
    collections.defaultdict,
)
STRUCTURAL += (collections.Counter, issubclass, chr, ord, bin, hex)


def call_structural(function: Function, *args: Value, **kwargs: Value) -> Value:
    def plain(x: Value) -> Value:
        is_iterable = isinstance(x, Traversal | GeneratorCall | View) or rows_in(x) is not None
        return all_items(x) if is_iterable else x

    result = function(*map(plain, args), **kwargs)
    if isinstance(result, Iterator):
        return iteration.of_native_iterator(result, holds_values=True)
    return born(result)


def _needs_tracing(items: list[Value], name: str, args: tuple[Value, ...]) -> bool:
    """Whether a method of a list looks for a position that is found only at run time."""
    if name in ("index", "count", "remove"):
        return len(args) == 1 and operators.holds_unknowns(items, args)
    is_placed = name in ("pop", "insert") and bool(args)
    return is_placed and (rows_in(items) is not None or operators.holds_unknowns(args[0]))


def call_method(container: Value, name: str, *args: Value, **kwargs: Value) -> Value:
    """A method of a list, a dict or a set."""
    rows = rows_in(container)
    if type(container) is list and name in ("append", "extend"):
        return (
            lists.append(container, *args)
            if name == "append"
            else attempt().call(prelude.extend, container, *args)
        )
    if rows is not None and name == "pop" and args in ((), (-1,)):
        return lists.pop_last(container, rows)
    if type(container) is list and not kwargs and _needs_tracing(container, name, args):
        return attempt().call(getattr(prelude, name), container, *args)
    if type(container) is list and name in ("sort", "reverse", "clear"):
        items = (
            []
            if name == "clear"
            else _sorted(container, **kwargs)
            if name == "sort"
            else lists.get_item(container, slice(None, None, -1))
        )
        return ContentsSlot(container).store(items)
    if name == "copy":
        return born(container.copy())
    if name not in _READERS:
        ContentsSlot(container).store(lists.expanded(copy.copy(container)))
    target = lists.expanded(container)
    args = tuple(all_items(x) if isinstance(x, Traversal | GeneratorCall) else x for x in args)
    result = getattr(target, name)(*args, **kwargs)
    return born(list(result)) if name in ("items", "keys", "values") else result
