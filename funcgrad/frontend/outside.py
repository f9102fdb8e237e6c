"""Brings in what a function reads: its arguments, globals and closure, and whatever those hold.

Each object gets a stand-in, so that tracing changes nothing real. How the object was reached is
kept as a step, with a test. A later call repeats the steps to find its own objects, and may use the
trace if they pass. Arrays and numbers become inputs of the program, so their values may differ.
"""

from __future__ import annotations

import copy
import functools
import operator
import types
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array, Concrete, with_weak_type
from funcgrad.core.constants import address_of, owner_of, same_bits
from funcgrad.core.types import INT64, SUPPORTED_DTYPES, NDArray
from funcgrad.frontend import first_results, kinds
from funcgrad.frontend.attempt import Value, attempt, refuse
from funcgrad.frontend.definitions import definition_of
from funcgrad.frontend.iteration import LONGEST_UNROLLED_LIST
from funcgrad.frontend.kinds import PartialCall
from funcgrad.frontend.scopes import NameScope, UserFunction
from funcgrad.frontend.slots import (
    UNBOUND,
    AttributeSlot,
    Variables,
    blank_instance,
    own_attribute,
    own_names,
    replace_contents,
    set_own_attribute,
)
from funcgrad.frontend.symbols import InputOrigin, SymbolTrace
from funcgrad.frontend.syntax import node_of
from funcgrad.frontend.views import IndexMap, View, ViewAxis
from funcgrad.transforms.state.ownership import is_generator
from funcgrad.transforms.state.places import Location, same
from funcgrad.transforms.state.record import Record
from funcgrad.transforms.state.search import ReadSearch

Path: TypeAlias = tuple[Hashable, ...]
Test: TypeAlias = Callable[[Value], bool]
# Products of two integers below this cannot overflow, which spares the checks in `i * n + j`.
_MODEST = 1 << 31


class Fetch(NamedTuple):
    """How one object is found from that at the position `parent`, and what it must be like."""

    parent: int
    get: Callable[[Value], Value]
    test: Test


class Accessor(NamedTuple):
    """How the named parts of some kind of object are read and written."""

    get: Callable[[Value, str], Value]
    put: Callable[[Value, str, Value], None]


def _put_item(variables: dict[str, Value], name: str, value: Value) -> None:
    if value is UNBOUND:
        variables.pop(name, None)
    else:
        variables[name] = value


_ATTRIBUTES = Accessor(own_attribute, set_own_attribute)
_ITEMS = Accessor(lambda variables, name: variables.get(name, UNBOUND), _put_item)
_MEMBERS = Accessor(lambda kind, name: vars(kind).get(name, UNBOUND), setattr)
_CELL = Accessor(
    lambda cell, _: UNBOUND if cell == types.CellType() else cell.cell_contents, setattr
)


class _Found(NamedTuple):
    position: int
    path: Path
    # Whether it was reached from an argument, so that its numbers are likely to change.
    is_argument: bool


class Outside:
    def __init__(
        self, root: Value, trace: SymbolTrace, constants: dict[Path, Value], varying: set[Path]
    ):
        """`constants` are the numbers that earlier traces built in, and `varying` have changed."""
        self._trace, self._constants, self._varying = trace, constants, varying
        self.objects, self.steps = [root], list[Fetch]()
        # Positions of objects: the inputs, those that must be one, and those that must differ.
        self.inputs: list[int] = []
        self.twins: list[tuple[int, int]] = []
        self.distinct: list[int] = []
        # By the id of a stand-in, the position of its object, and how to write to its parts.
        self.originals: dict[int, int] = {}
        self.accessors: dict[int, Accessor] = {}
        # By position, the ndarrays that have a memory, with their first contents and their paths.
        self.arrays: dict[int, tuple[View, Value, Path]] = {}
        # For each object that is used as it is, what it can read, and how to search that again.
        self.records: list[tuple[Record, Callable[[], Iterable[Location]]]] = []
        # Whether the program calls a function of the user's, which sees the real objects.
        self.calls_back = False
        # The positions of the objects that were reached from an argument.
        self.given: set[int] = set()
        self._stand_ins: dict[Hashable, tuple[int, Value]] = {}

    def argument(self, number: int, is_argument: bool) -> Value:
        return self._load(_Found(0, (), is_argument), number, operator.itemgetter(number))

    def pinned(self, value: Value) -> Value:
        """The stand-in for an object that every call shares."""
        if ("pinned", id(value)) not in self._stand_ins:
            loaded = self._load(_Found(0, (), False), id(value), lambda root: value)
            self._stand_ins["pinned", id(value)] = 0, loaded
        return self._stand_ins["pinned", id(value)][1]

    def namespace(self, holder: dict[str, Value] | type) -> Variables:
        """The stand-in for the variables of a module, or the members of a class."""
        if ("namespace", id(holder)) not in self._stand_ins:
            found = self._fetch(_Found(0, (), False), id(holder), lambda root: holder)
            accessor = _MEMBERS if isinstance(holder, type) else _ITEMS
            self._stand_ins["namespace", id(holder)] = 0, self._lazy(found, Variables(), accessor)
        return self._stand_ins["namespace", id(holder)][1]

    def fixed_original(self, stand_in: object) -> Value:
        """The real object. The trace is then good only for calls that find this very one."""
        position = self.originals[id(stand_in)]
        original = self.objects[position]
        found = self._fetch(_Found(position, (), False), "", lambda x: x)
        self._require(found, functools.partial(operator.is_, original))
        return original

    def attribute_names(self, stand_in: object) -> list[str]:
        """Those of an object's stand-in, with the ones that have not been fetched yet."""
        names = own_names(stand_in)
        if id(stand_in) in self.originals:
            found = self._fetch(_Found(self.originals[id(stand_in)], (), False), "", own_names)
            self._require(found, functools.partial(operator.eq, self.objects[found.position]))
            names = self.objects[found.position] + names
        return list(dict.fromkeys(names))

    def _fetch(self, parent: _Found, key: Hashable, get: Callable[[Value], Value]) -> _Found:
        self.objects.append(get(self.objects[parent.position]))
        self.steps.append(Fetch(parent.position, get, lambda x: True))
        if parent.is_argument:
            self.given.add(len(self.objects) - 1)
        return _Found(len(self.objects) - 1, (*parent.path, key), parent.is_argument)

    def _require(self, found: _Found, test: Test) -> None:
        self.steps[found.position - 1] = self.steps[found.position - 1]._replace(test=test)

    def _load(self, parent: _Found, key: Hashable, get: Callable[[Value], Value]) -> Value:
        found = self._fetch(parent, key, get)
        value = self.objects[found.position]
        kind = type(value)
        self._require(found, lambda x: type(x) is kind)
        if kinds.is_scalar(value):
            return self._numbers(found, value)
        if kinds.is_tuple(value):
            return kinds.tuple_like(kind, self._items(found, value))
        if kind is np.ndarray and value.dtype in SUPPORTED_DTYPES:
            return self._once(found, lambda: self._ndarray(found, value))
        if kind in kinds.CONTAINERS:
            return self._once(found, lambda: self._container(found, value))
        if kinds.is_plain_class(kind):
            return self._once(found, lambda: self._lazy(found, blank_instance(kind), _ATTRIBUTES))
        if (wrapper := self._function(found, value)) is not None:
            self.originals[id(attempt().born(wrapper, outside=True))] = found.position
            return wrapper
        if isinstance(value, np.ndarray) and kind is not np.ndarray:
            refuse(
                f"fg.imperative cannot take a {kind.__name__}.", fix="Convert it with np.asarray."
            )
        self._require(found, lambda x: x is value or same(x, value))
        if not kinds.is_constant(value) and value is not UNBOUND:
            # A generator is drawn from when the program runs, so its state does not matter.
            search = functools.partial(_places_read, [] if is_generator(value) else [value])
            self.records.append((Record(search()), search))
            self.originals[id(attempt().born(value, outside=True))] = found.position
        return value

    def _once(self, found: _Found, make: Callable[[], Value], purpose: str = "") -> Value:
        """A mutable object has one stand-in, however it is reached."""
        key = purpose, id(self.objects[found.position])
        if key in self._stand_ins:
            self.twins.append((self._stand_ins[key][0], found.position))
        else:
            self.distinct += [] if purpose else [found.position]
            self._stand_ins[key] = found.position, None
            self._stand_ins[key] = found.position, make()
        if self._stand_ins[key][1] is None:
            refuse("fg.imperative cannot take a list or a dict that contains itself.")
        return self._stand_ins[key][1]

    def _adopt(self, found: _Found, stand_in: Value) -> Value:
        self.originals[id(attempt().born(stand_in, outside=True))] = found.position
        return stand_in

    def _lazy(self, found: _Found, stand_in: Value, accessor: Accessor) -> Value:
        def load(name: str) -> Value:
            return self._load(found, name, lambda holder: accessor.get(holder, name))

        attempt().loaders[id(stand_in)], self.accessors[id(stand_in)] = load, accessor
        return self._adopt(found, stand_in)

    def _items(self, found: _Found, items: Value) -> list[Value]:
        kind, length = type(items), len(items)
        is_data = length > LONGEST_UNROLLED_LIST and not any(isinstance(x, Array) for x in items)
        if kind is set or (is_data and all(map(kinds.is_constant, items))):
            saved: Value = tuple(items)
            self._require(found, lambda x: type(x) is kind and same(tuple(x), saved))
            return list(saved)
        self._require(found, lambda x: type(x) is kind and len(x) == length)
        return [self._load(found, k, operator.itemgetter(k)) for k in range(length)]

    def _container(self, found: _Found, value: Value) -> Value:
        if isinstance(value, dict):
            kind, keys = type(value), tuple(value)
            self._require(found, lambda x: type(x) is kind and same(tuple(x), keys))
            contents: Value = {
                key: self._load(found, key, operator.itemgetter(key)) for key in keys
            }
        else:
            contents = self._items(found, value)
        stand_in = copy.copy(value)
        replace_contents(stand_in, contents)
        return self._adopt(found, stand_in)

    def _input(self, found: _Found, type: Value, origin: InputOrigin, *bounds: int) -> Array:
        self.inputs.append(found.position)
        return self._trace.symbol_input(type, frozenset([origin]), *bounds)

    def _numbers(self, found: _Found, value: Value) -> Value:
        """A scalar, or an Array, which is immutable and so needs no care about who shares it."""
        is_static = found.path in attempt().decisions.static
        if not isinstance(value, Array):
            return self._known_scalar(found, value, is_static)
        array_type, is_weak, is_known = value.type, value.weak_type, isinstance(value, Concrete)
        saved: NDArray | None = np.array(value) if is_static else None

        def test(x: Value) -> bool:
            if not isinstance(x, Array) or x.type != array_type or x.weak_type != is_weak:
                return False
            return saved is None or (isinstance(x, Concrete) and same_bits(np.asarray(x), saved))

        self._require(found, test)
        if saved is not None:
            return View.of(saved) if saved.shape else saved.item() if is_weak else saved[()]
        kind = "data" if not is_known else self._kind(found, value) if value.shape else "number"
        symbol = self._input(found, array_type, InputOrigin(found.path, kind))
        return View.of(symbol) if value.shape else with_weak_type(symbol, is_weak)

    def _known_scalar(self, found: _Found, value: Value, is_static: bool) -> Value:
        kind, is_integer = type(value), isinstance(value, int | np.integer)
        if not found.is_argument and not same(self._constants.setdefault(found.path, value), value):
            self._varying.add(found.path)
        # A trace around this one is already bound to the integer's value.
        is_static |= is_integer and (self._trace.parent.staged or not -(2**63) <= value < 2**63)
        is_static |= kind in (bool, np.bool_) or not (
            found.is_argument or found.path in self._varying
        )
        if is_static:
            self._require(found, lambda x: same(x, value))
            return value
        array = ops.as_array(value)
        origin = InputOrigin(found.path, "number", int(value) if is_integer else None)
        bounds = (-_MODEST, _MODEST) if array.dtype == INT64 and abs(int(value)) <= _MODEST else ()
        if is_integer:
            low, high = bounds or (-(2**63), 2**63 - 1)
            self._require(found, lambda x: type(x) is kind and low <= x <= high)
        return with_weak_type(self._input(found, array.type, origin, *bounds), array.weak_type)

    @staticmethod
    def _kind(found: _Found, array: NDArray | Array) -> str:
        """Building in an argument's floats would compute the whole function while tracing it."""
        return "data" if found.is_argument and array.dtype.kind in "fc" else "table"

    def _ndarray(self, found: _Found, array: NDArray) -> View:
        is_overlapping = found.path in attempt().decisions.overlapping
        view = self._part_of_owner(found, array) if is_overlapping else self._whole(found, array)
        view.is_writable = array.flags.writeable or not attempt().is_direct
        return self._adopt(found, view)

    def _whole(self, found: _Found, array: NDArray) -> View:
        form = _form(array)
        saved = array.copy() if found.path in attempt().decisions.static else None
        self._require(
            found,
            lambda x: (
                type(x) is np.ndarray
                and _form(x) == form
                and (saved is None or same_bits(x, saved))
            ),
        )
        origin = InputOrigin(found.path, self._kind(found, array))
        contents = self._input(found, Concrete(array).type, origin) if saved is None else saved
        view = View.of(contents, outside=True)
        view.memory.is_row_major = array.flags.c_contiguous
        self.originals[id(view.memory)] = found.position
        self.arrays[found.position] = view, contents, found.path
        return view

    def _part_of_owner(self, found: _Found, array: NDArray) -> View:
        """Arrays that overlap are views of one memory, that of the array which owns them."""
        placing = _placing(array)
        owner, (offset, strides, _, is_usable) = owner_of(array), placing
        if not is_usable:
            refuse(
                "Two arrays overlap in a way that fg.imperative cannot follow.", fix="Pass a copy."
            )
        self._require(found, lambda x: type(x) is np.ndarray and _placing(x) == placing)
        owned = self._fetch(found, "base", owner_of)

        def whole() -> View:
            flat = self._fetch(owned, "flat", lambda x: x.ravel("K"))
            return self._whole(flat, self.objects[flat.position])

        memory = self._once(owned, whole, "owner").memory
        axes = tuple(
            ViewAxis(size, (step,)) for size, step in zip(array.shape, strides, strict=True)
        )
        return View(memory, IndexMap((owner.size,), (offset,), axes))

    def _function(self, found: _Found, value: Value) -> Value:
        """None unless it is a function to interpret, or something that holds one."""

        def part(name: str) -> Value:
            return self._load(found, name, operator.attrgetter(name))

        if name := _wrapped_attribute(value):
            return part(name)
        if isinstance(value, types.MethodType) and isinstance(
            function := part("__func__"), UserFunction
        ):
            return PartialCall(function, part("__self__"))
        if type(value) is functools.partial:
            return PartialCall(part("func"), *part("args"), **part("keywords"))
        if type(value) is np.vectorize:
            options = {name: part(name) for name in ("otypes", "excluded", "signature")}
            return first_results.vectorize(part("pyfunc"), **options)
        if isinstance(value, staticmethod | classmethod):
            return type(value)(part("__func__"))
        if isinstance(value, property):
            return property(part("fget"), part("fset"), doc="")
        if isinstance(value, functools.cached_property):
            return functools.cached_property(part("func"))
        if not isinstance(value, types.FunctionType) or not kinds.is_interpreted(value):
            return None
        code, variables = value.__code__, value.__globals__
        self._require(
            found,
            lambda x: (
                type(x) is types.FunctionType and x.__code__ is code and x.__globals__ is variables
            ),
        )
        cells = {
            name: functools.cache(functools.partial(self._cell, found, number))
            for number, name in enumerate(code.co_freevars)
        }
        scope = NameScope(code.co_filename, self.namespace(variables), cells=cells)
        find = functools.cache(lambda: definition_of(node_of(code, variables)))
        keywords = part("__kwdefaults__") if code.co_kwonlyargcount else None
        return UserFunction(find, scope, part("__defaults__") or (), keywords or {}, value)

    def _cell(self, function: _Found, number: int) -> AttributeSlot:
        found = self._fetch(function, number, lambda x: x.__closure__[number])
        return AttributeSlot(
            self._once(found, lambda: self._lazy(found, Variables(), _CELL)), "cell_contents"
        )


def _places_read(objects: list[object]) -> Iterable[Location]:
    return ReadSearch([(type(x).__name__, x) for x in objects]).places.values()


def _wrapped_attribute(value: object) -> str:
    """Where a wrapper that changes nothing but speed keeps its function."""
    if getattr(type(value), "is_imperative", False) or type(value).__name__ == "_lru_cache_wrapper":
        return "__wrapped__"
    return (
        "py_func" if kinds.package_of(type(value)) == "numba" and hasattr(value, "py_func") else ""
    )


def _form(array: NDArray) -> tuple[object, ...]:
    flags = array.flags
    return array.shape, array.dtype, flags.c_contiguous, flags.writeable


def _placing(array: NDArray) -> tuple[int, tuple[int, ...], object, bool]:
    """Its offset and strides in its owner's elements, its form, and whether those are exact."""
    owner = owner_of(array)
    steps = address_of(array) - address_of(owner), *array.strides
    is_exact = (
        owner.dtype == array.dtype
        and owner.flags.forc
        and not any(x % array.itemsize for x in steps)
    )
    offset, *strides = (step // array.itemsize for step in steps)
    return offset, tuple(strides), _form(array), is_exact
