"""The other stand-ins for values, and which of Python's objects the interpreter looks inside."""

from __future__ import annotations

import abc
import collections
import enum
import types
import typing
from collections.abc import Callable, Sequence

import numpy as np

from funcgrad.core.array import Array
from funcgrad.core.types import PYTHON_SCALAR_DTYPES, SUPPORTED_DTYPES
from funcgrad.frontend.attempt import Proxy, Value, born
from funcgrad.transforms.state.ownership import Owner, owner_of
from funcgrad.transforms.state.places import ATOMS

DICTIONARIES = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
CONTAINERS = (list, set, collections.deque, *DICTIONARIES)
_NEUTRAL_BASES = (object, abc.ABC, typing.Generic, types.SimpleNamespace)
_SCIENTIFIC_PACKAGES = ("numpy", "scipy")
_PRELUDES = tuple(
    f"funcgrad.frontend.{kind}prelude" for kind in ("", "algebra_", "arranging_", "array_")
)
_CONSTANT_TYPES = (type, types.ModuleType, types.FunctionType, np.ufunc, np.dtype, enum.Enum)


class Either(Proxy):
    """One of some values that no single type holds, such as None and an array."""

    description = "a value whose type depends on a branch"

    def __init__(self, index: Array, options: Sequence[Value]):
        self.index, self.options = index, options


class Flat(Proxy):
    description = "the .flat of an array"

    def __init__(self, array: Value):
        self.array = array


class InnerCallable(Proxy):
    """Something that the interpreter calls."""

    description = "a function that it has defined"


class PartialCall(InnerCallable):
    """A bound method, or what `functools.partial` returns."""

    def __init__(self, function: Value, /, *args: Value, **kwargs: Value):
        self.function, self.args, self.kwargs = function, args, kwargs
        born(self)


class Handler(InnerCallable):
    """A function of the interpreter's own, which takes its values as they are."""

    def __init__(self, run: Callable[..., Value]):
        self.run = run


def is_scalar(x: object) -> bool:
    if isinstance(x, np.generic):
        return x.dtype in SUPPORTED_DTYPES
    return type(x) in PYTHON_SCALAR_DTYPES or isinstance(x, Array)


def is_tuple(x: object) -> bool:
    return type(x) is tuple or (isinstance(x, tuple) and hasattr(x, "_fields"))


def tuple_like(model: type, items: Sequence[Value]) -> Value:
    return tuple.__new__(model, items)


def is_constant(x: object) -> bool:
    """Whether it holds nothing that is traced, or that the function could change unseen."""
    if isinstance(x, slice):
        return all(map(is_constant, (x.start, x.stop, x.step)))
    if isinstance(x, types.BuiltinFunctionType):
        return is_constant(x.__self__)
    is_numpy_function = isinstance(x, type(np.sum))
    return type(x) in ATOMS or isinstance(x, _CONSTANT_TYPES) or is_numpy_function


def package_of(x: object) -> str:
    module = getattr(x, "__module__", None) or type(x).__module__
    return str(module).partition(".")[0]


def is_interpreted(definition: types.FunctionType | type | types.ModuleType) -> bool:
    """Whether it is the user's, or that of a package whose functions have no namesakes here."""
    if getattr(definition, "__module__", None) in _PRELUDES:
        return True
    name = definition.__name__ if isinstance(definition, types.ModuleType) else ""
    package = name.partition(".")[0] or package_of(definition)
    owner = owner_of(definition)
    return owner is Owner.USER or (owner is Owner.PACKAGE and package not in _SCIENTIFIC_PACKAGES)


def is_plain_class(kind: type) -> bool:
    """Whether its instances are just their attributes, and its methods can be interpreted."""
    if kind in _NEUTRAL_BASES or hasattr(kind, "__array__") or issubclass(kind, type):
        return kind is types.SimpleNamespace
    return all(base in _NEUTRAL_BASES or is_interpreted(base) for base in kind.__mro__)
