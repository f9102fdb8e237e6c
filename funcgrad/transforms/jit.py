"""jit, and the functions that trace without running."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core import tree
from funcgrad.core.array import Array, Concrete
from funcgrad.core.backend import check_backend_name, executable_for, get_backend
from funcgrad.core.config import jit_is_disabled
from funcgrad.core.errors import FuncgradError, StaticArgumentError
from funcgrad.core.program import Program
from funcgrad.core.staging import stage
from funcgrad.core.trace import EVALUATION, current_trace
from funcgrad.core.tracer import escaped_tracer_error
from funcgrad.core.tree import PyTreeDef
from funcgrad.core.types import SUPPORTED_DTYPES, ArrayType
from funcgrad.transforms.calls import compiled_call
from funcgrad.transforms.flattening import (
    Flattened,
    Layout,
    ShapeDtypeStruct,
    argument_names,
    check_callable,
    type_of,
)


@tree.register_static
class _Static:
    """A static argument. As a tree with no leaves, it becomes part of the cache key."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any, name: int | str):
        self.value = value
        try:
            hash(value)
        except TypeError:
            raise StaticArgumentError(
                f"The static argument {name!r} is a {type(value).__name__}, which is unhashable.",
                why="jit looks up compiled code by the values of the static arguments.",
                fix="Pass a tuple or a frozen dataclass; or, for an array, do not make it static.",
            ) from None
        self.key = _exact_key(value)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self.key == other.key


def _exact_key(value: Any) -> Hashable:
    """A key that tells apart values that compare equal, such as 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, float | complex | np.inexact):
        return type(value), repr(value)
    if isinstance(value, tuple):
        return type(value), tuple(map(_exact_key, value))
    if isinstance(value, frozenset):
        return type(value), frozenset(map(_exact_key, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return value, tuple(
            _exact_key(field) for field in fields if isinstance(field, _VALUE_TYPES)
        )
    return type(value), value


_VALUE_TYPES = (int, float, complex, np.number)


def _as_tuple(items: Any) -> tuple[Any, ...]:
    return () if items is None else (items,) if isinstance(items, int | str) else tuple(items)


def _static_parameters(
    fun: Callable[..., Any], numbers: Sequence[int], names: Sequence[str]
) -> tuple[frozenset[int], frozenset[str]]:
    """Both ways to refer to each static parameter, since a call may use either."""
    try:
        parameters = list(inspect.signature(fun).parameters.values()) if numbers or names else []
    except (TypeError, ValueError):
        return frozenset(numbers), frozenset(names)
    kinds = {each.kind for each in parameters}
    ordered = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    absent: list[Any] = []
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        absent += [number for number in numbers if not -len(ordered) <= number < len(ordered)]
        numbers = [number % max(len(ordered), 1) for number in numbers]
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        absent += [name for name in names if name not in [each.name for each in parameters]]
    if absent:
        raise StaticArgumentError(
            f"The function has no parameter {absent[0]!r} to make static.",
            fix=f"Its parameters are {[each.name for each in parameters]}.",
        )
    static = [(i, name) for i, name in enumerate(ordered) if i in numbers or name in names]
    return frozenset([*numbers, *(i for i, _ in static)]), frozenset(
        [*names, *dict(static).values()]
    )


class _Traced(NamedTuple):
    program: Program
    captured: list[Array]
    result: Layout


class Jitted:
    """A function that is compiled for each combination of argument types that it is called with."""

    def __init__(self, fun: Callable[..., Any], numbers: Any, names: Any, backend: str):
        functools.update_wrapper(self, fun, updated=())
        self._function = fun
        self._backend = backend
        self._numbers, self._names = _static_parameters(fun, _as_tuple(numbers), _as_tuple(names))
        self._traces: dict[Hashable, _Traced] = {}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"jit({self._function!r})"

    def __reduce__(self) -> Any:
        module = inspect.getmodule(self._function)
        if getattr(module, getattr(self, "__qualname__", ""), None) is self:
            return self.__qualname__  # type: ignore[attr-defined]
        return Jitted, (self._function, tuple(self._numbers), tuple(self._names), self._backend)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if jit_is_disabled():
            return self._run_in_python(args, kwargs)
        leaves, treedef = self._flatten(args, kwargs)
        direct = current_trace() is EVALUATION
        arrays = self._converted(leaves, treedef, _borrowed if direct else ops.as_array)
        weak = tuple([array.weak_type for array in arrays])
        traced = self._trace(Layout(treedef, weak), tuple([array.type for array in arrays]))
        return traced.result.rebuild(compiled_call(traced.program, *traced.captured, *arrays))

    def _run_in_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, treedef = self._flatten(args, kwargs)
        arrays = self._converted(leaves, treedef, ops.as_array)
        flat = Flattened(self._with_statics, Layout(treedef, tuple(map(ops.is_weak, leaves))))
        results = flat(*arrays)
        return flat.result.rebuild(results)

    def _flatten(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[list[Any], PyTreeDef]:
        if self._numbers or self._names:
            args = tuple(
                _Static(arg, i) if i in self._numbers or i - len(args) in self._numbers else arg
                for i, arg in enumerate(args)
            )
            kwargs = {k: _Static(v, k) if k in self._names else v for k, v in kwargs.items()}
        return tree.flatten((args, kwargs))

    def _converted(self, leaves: list[Any], treedef: PyTreeDef, convert: Any) -> list[Any]:
        try:
            return [convert(leaf) for leaf in leaves]
        except FuncgradError:
            names = argument_names(self._function, treedef)
            return [
                convert(leaf, f"The argument {name}")
                for leaf, name in zip(leaves, names, strict=True)
            ]

    def _with_statics(self, args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
        def opened(value: Any) -> Any:
            return value.value if isinstance(value, _Static) else value

        return self._function(*map(opened, args), **{k: opened(v) for k, v in kwargs.items()})

    def _trace(self, layout: Layout, types: tuple[ArrayType, ...]) -> _Traced:
        key = (layout, types, current_trace().axes)
        traced = self._traces.get(key)
        if traced is None:
            flat = Flattened(self._with_statics, layout)
            traced = _Traced(*stage(flat, types), flat.result)
            # Captured tracers belong to this one call of the enclosing transform.
            if not traced.captured:
                self._traces[key] = traced
        return traced

    def _trace_examples(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Traced:
        leaves, treedef = self._flatten(args, kwargs)
        types = self._converted(leaves, treedef, type_of)
        return self._trace(Layout(treedef, tuple(map(ops.is_weak, leaves))), tuple(types))

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Trace for these arguments, which may be `ShapeDtypeStruct`s, without running."""
        traced = self._trace_examples(args, kwargs)
        for value in traced.captured:
            raise escaped_tracer_error(value)  # type: ignore[arg-type]
        return Lowered(self, traced.program)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The shapes and dtypes of the result, found without computing it."""
        traced = self._trace_examples(args, kwargs)
        shapes = (ShapeDtypeStruct(*type) for type in traced.program.output_types)
        return traced.result.treedef.unflatten(shapes)

    def clear_cache(self) -> None:
        """Forget every trace, so that the next call reads the function's globals again."""
        self._traces.clear()


def _borrowed(leaf: Any, name: str = "An argument") -> Array:
    """An Array over the caller's own memory, for a compiled call that only reads it."""
    if type(leaf) is np.ndarray and leaf.dtype in SUPPORTED_DTYPES:
        return Concrete(leaf)
    return ops.as_array(leaf, name)


class Lowered:
    """A function traced for particular argument types."""

    def __init__(self, function: Jitted, program: Program):
        self._function = function
        self._program = program

    def as_text(self) -> str:
        """The generated code: LLVM IR on the CPU."""
        return get_backend(self._function._backend).program_text(self._program)

    def compile(self) -> Callable[..., Any]:
        """Compile now, and return the function, which takes the same arguments as before."""
        executable_for(self._program, True)
        return self._function


def jit(
    fun: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    backend: str | None = None,
    inline: bool = False,
) -> Any:
    """Compile `fun` to native code.

    Args:
        static_argnums, static_argnames: hashable arguments that Python may branch on. Each new
            value compiles the function again.
        donate_argnums, donate_argnames: arguments that the caller no longer needs. They stay
            valid; intermediate values are updated in place whether or not anything is donated.
        backend: "cpu".
        inline: has no effect, since a `jit` inside another is always inlined.
    """
    backend = backend or "cpu"
    check_backend_name(backend)

    def decorate(function: Callable[..., Any]) -> Jitted:
        check_callable(function, "jit")
        return Jitted(function, static_argnums, static_argnames, backend)

    return decorate if fun is None else decorate(fun)


def eval_shape(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The shapes and dtypes of `fun(*args, **kwargs)`, found without computing it."""
    return jit(fun).eval_shape(*args, **kwargs)


def make_program(
    fun: Callable[..., Any], static_argnums: int | Sequence[int] = ()
) -> Callable[..., Program]:
    """A function that returns the program which `fun` traces to. Print it to read it."""

    def trace(*args: Any, **kwargs: Any) -> Program:
        jitted: Jitted = jit(fun, static_argnums=static_argnums)
        return jitted._trace_examples(args, kwargs).program

    return trace


def block_until_ready(x: Any) -> Any:
    """Return `x`. Calls on the CPU have finished by the time they return."""
    return x
