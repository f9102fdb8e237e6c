"""Primitives that call Python from any program, compiled or not, and `pure_callback`."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core import tree
from funcgrad.core.array import Array, Concrete
from funcgrad.core.errors import (
    ArgumentError,
    DifferentiationError,
    DTypeError,
    ExportError,
    ShapeError,
)
from funcgrad.core.source import Source, replayed_source, user_source
from funcgrad.core.staging import outermost_staging
from funcgrad.core.subset import Subset
from funcgrad.core.trace import (
    COMPILER_ONLY,
    EVALUATION,
    BatchAxis,
    FileStep,
    Params,
    Primitive,
    current_trace,
    lacking,
    under,
)
from funcgrad.core.tree import PyTree, PyTreeDef
from funcgrad.core.types import INT64, ArrayType, NDArray, is_inexact
from funcgrad.loopir.builder import Builder
from funcgrad.loopir.callbacks import HostFunction, emit_callback, function_of, handle_of
from funcgrad.loopir.expression import cast
from funcgrad.loopir.statements import Switch
from funcgrad.loopir.values import Value
from funcgrad.transforms.batching import Batches
from funcgrad.transforms.control.loop_primitives import map_examples
from funcgrad.transforms.effects import OBSERVATION
from funcgrad.transforms.flattening import ShapeDtypeStruct, check_callable, type_of
from funcgrad.transforms.forward import Duals
from funcgrad.transforms.state.known_functions import takes_callback
from funcgrad.transforms.state.late import Late
from funcgrad.transforms.state.places import Reading

_VMAP_METHODS = (None, "sequential", "sequential_unrolled", "expand_dims", "broadcast_all")


def _row_by_row(
    function: HostFunction, size: int, batched: Subset, types: Sequence[ArrayType]
) -> HostFunction:
    def mapped(*values: NDArray) -> list[NDArray]:
        stacks = [np.empty(*type.stacked(size)) for type in types]
        for row in range(size):
            pairs = zip(values, batched, strict=True)
            results = function(*[x[row, ...] if flag else x for x, flag in pairs])
            for stack, result in zip(stacks, results, strict=True):
                stack[row] = result
        return stacks

    return mapped


def _handle(function: HostFunction, operands: Sequence[Array], types: Sequence[ArrayType]) -> Array:
    return Concrete(handle_of(function, [operand.type for operand in operands], types))


_PYTHON_CODE = lacking("export", "sparsity", why="It calls Python code, which is not traced.")
_COMPILED_CALL = {**COMPILER_ONLY, "partition": "A callback or a print is given whole arrays."}


def _effects_of(params: Params) -> frozenset[Hashable]:
    return frozenset(["input and output"] if params["has_effects"] else [])


class _PureCallback(Primitive):
    """`function(*ndarrays)` gives results of the given `types`.

    `native`, if given, returns the symbol of compiled code that does the same.
    """

    multiple_results = True
    fallible = True
    is_continuous = False
    lacks = _PYTHON_CODE

    def infer(self, *operands: ArrayType, types: Sequence[ArrayType], **params: Any) -> Any:
        return types

    def evaluate(self, *values: NDArray, function: HostFunction, **params: Any) -> Any:
        return function(*values)

    def effects(self, params: Params) -> frozenset[Hashable]:
        return _effects_of(params)

    def jvp(self, primals: Sequence[Array], tangents: Any, **params: Any) -> Duals:
        if any(is_inexact(type.dtype) for type in params["types"]):
            raise DifferentiationError(
                "A pure_callback or a Numba kernel has no derivative of its own.",
                fix="Give it one with custom_jvp or custom_vjp, or wrap its arguments in "
                "lax.stop_gradient.",
            )
        return self.bind_all(*primals, **params), [None] * len(params["types"])

    def batch(self, axis: BatchAxis, operands: Any, batched: Subset, **params: Any) -> Batches:
        if params["native"]:
            return map_examples(lambda *xs: self.bind_all(*xs, **params), axis, operands, batched)
        function, types = params["function"], params["types"]
        stacked = tuple(type.stacked(axis.size) for type in types)
        if params["method"] == "broadcast_all":
            operands, function = ops.all_batched(axis, operands, batched), function.giving(stacked)
        elif params["method"] == "expand_dims":
            operands = [x if flag else x[None] for x, flag in zip(operands, batched, strict=True)]
            function = function.giving(stacked)
        else:
            function = _row_by_row(function, axis.size, batched, types)
        results = self.bind_all(*operands, **{**params, "function": function, "types": stacked})
        return results, Subset.all(len(types))

    def expand(self, *operands: Array, function: Any, types: Any, native: Any, **rest: Any) -> Any:
        handle = _handle(function, operands, types)
        params = {"symbol": native and native(), "has_effects": rest["has_effects"]}
        return _call_handle.bind_all(handle, *operands, types=types, **params)


class _CallHandle(Primitive):
    multiple_results = True
    fallible = True
    lacks = _COMPILED_CALL

    def infer(self, *operands: ArrayType, types: Sequence[ArrayType], **params: Any) -> Any:
        return types

    def effects(self, params: Params) -> frozenset[Hashable]:
        return _effects_of(params)

    def evaluate(self, handle: NDArray, *values: NDArray, **params: Any) -> Any:
        return function_of(handle)(*values)

    def lower(self, builder: Builder, _: Any, handle: Value, *values: Value, **params: Any) -> Any:
        return emit_callback(builder, params["symbol"], handle, values, params["types"])


class _Observation(Primitive):
    multiple_results = True
    fallible = True

    def infer(self, *operands: ArrayType, **params: Any) -> list[ArrayType]:
        return []

    def effects(self, params: Params) -> frozenset[Hashable]:
        return frozenset([OBSERVATION])


class _Observe(_Observation):
    """Shows its other operands to `function`. It may skip that if the first operand is false."""

    lacks = lacking("sparsity", why=_PYTHON_CODE["sparsity"])

    def evaluate(self, wanted: NDArray, *values: NDArray, function: Any, complaint: str) -> Any:
        return function(*values) if wanted else []

    def jvp(self, primals: Sequence[Array], tangents: Any, **params: Any) -> Duals:
        return self.bind_all(*primals, **params), []

    def batch(self, axis: BatchAxis, operands: Any, batched: Subset, **params: Any) -> Batches:
        wanted, *values = operands
        mapped = _row_by_row(params["function"], axis.size, batched[1:], ())
        return self.bind_all(wanted.any(), *values, **{**params, "function": mapped}), Subset()

    def expand(self, wanted: Array, *operands: Array, function: Any, complaint: str) -> list[Array]:
        handle = _handle(function, operands, ())
        return _observe_handle.bind_all(wanted, handle, *operands, complaint=complaint)

    def export(self, wanted: Array, *operands: Array, function: Any, complaint: str) -> FileStep:
        if not complaint:
            raise ExportError(
                f"The operation {self} cannot be exported.",
                why="It prints, or runs other Python code, which is not traced.",
                fix="Keep it outside the exported function.",
            )
        return FileStep("raise", [wanted], {"message": complaint})


class _ObserveHandle(_Observation):
    lacks = _COMPILED_CALL

    def evaluate(self, wanted: NDArray, handle: NDArray, *values: NDArray, complaint: str) -> Any:
        return function_of(handle)(*values) if wanted else []

    def lower(self, builder: Builder, _: Any, *operands: Value, complaint: str) -> Any:
        wanted, handle, *values = operands
        with builder.nested() as block:
            emit_callback(builder, None, handle, values, (), complaint)
        builder.emit(Switch(cast(wanted.read(()), INT64), [[], block]))
        return []


_pure_callback = _PureCallback("pure_callback")
_call_handle = _CallHandle("call_handle")
_observe = _Observe("debug_callback")
_observe_handle = _ObserveHandle("observe_handle")


def call_host(
    function: HostFunction, operands: Sequence[Array], types: Sequence[ArrayType]
) -> list[Array]:
    """`function` of views of the operands, in a program that is only going to be compiled."""
    handle = _handle(function, operands, types)
    return _call_handle.bind_all(handle, *operands, types=types, symbol=None, has_effects=False)


def _is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray) and leaf.dtype == object:
        return ops.holds_tracer([leaf])
    return isinstance(leaf, Array) or (
        isinstance(leaf, np.ndarray | np.number | np.bool_) and leaf.dtype.kind in "biufc"
    )


class _PinnedCallback:
    """A callback that does not see what the rest of the trace does to the variables that it reads.

    It does see later changes, as it would if the traced function were called again.
    """

    def __init__(self, function: Callable[..., Any]):
        self._function = function
        self._late: Late[Callable[..., Any]] | None = Late(function, "a callback", effects=True)
        self._changes: Sequence[Reading] = ()
        outermost_staging().endings.append(self._end_trace)

    def _end_trace(self) -> None:
        assert self._late is not None
        self._changes = self._late.changes()
        if not self._changes:
            self._late = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._late is None:
            return self._function(*args, **kwargs)
        with self._late.as_called(self._changes) as function:
            return function(*args, **kwargs)


def _flattened(function: Any, args: Any, kwargs: Any, numbers: bool) -> tuple[Any, list[Array]]:
    """`function` of ndarrays, and its operands. Other leaves, such as strings, are kept as given.

    With `numbers`, Python's numbers become ndarrays too, as they do on passing through `jit`.
    """
    leaves, treedef = tree.flatten((args, kwargs))
    numeric = Subset(_is_numeric(leaf) or (numbers and ops.is_weak(leaf)) for leaf in leaves)
    others = numeric.rest(leaves)
    if current_trace().staged:
        function = _PinnedCallback(function)

    def call(*values: NDArray) -> Any:
        replayed_source.set(None)
        # Copies, since the function may change or keep them.
        given: Any = treedef.unflatten(numeric.merge(map(np.array, values), others))
        with under(EVALUATION):
            return function(*given[0], **given[1])

    def isolated(*values: NDArray) -> Any:
        return contextvars.copy_context().run(call, *values)

    return isolated, list(map(ops.as_array, numeric.pick(leaves)))


def observe(
    wanted: Any, function: Any, args: Any, kwargs: Any, numbers: bool = True, complaint: str = ""
) -> None:
    """Call `function(*args, **kwargs)` when the program gets here, at least if `wanted`.

    A function that just raises an error if `wanted` may give a `complaint`. That is the message in
    an exported program, which thus needs no Python.
    """
    call, operands = _flattened(function, args, kwargs, numbers)

    def without_results(*values: NDArray) -> list[NDArray]:
        call(*values)
        return []

    printable = "".join(x if x.isprintable() or x == "\n" else " " for x in complaint)
    _observe.bind_all(
        ops.as_array(wanted), *operands, function=without_results, complaint=printable
    )


class _Promised:
    """A function of ndarrays whose results are held to what its caller declared."""

    def __init__(self, call: Any, treedef: PyTreeDef, types: Sequence[ArrayType], source: Source):
        self.call, self.treedef, self.types, self.source = call, treedef, types, source

    def giving(self, types: Sequence[ArrayType]) -> _Promised:
        return _Promised(self.call, self.treedef, types, self.source)

    def __call__(self, *values: NDArray) -> list[NDArray]:
        returned = self.call(*values)
        try:
            leaves = self.treedef.flatten_up_to(returned)
        except ValueError:
            raise ArgumentError(
                f"A callback returned {tree.structure(returned)}, not the declared {self.treedef}.",
                fix="Give result_shape_dtypes the structure of the result.",
                source=self.source,
            ) from None
        return list(map(self._converted, leaves, self.types))

    def _converted(self, leaf: Any, type: ArrayType) -> NDArray:
        value = np.asarray(leaf)
        fits = value.shape == type.shape
        model = leaf if ops.is_weak(leaf) and not isinstance(leaf, Array) else value
        if fits and value.dtype.kind in "biufc" and np.result_type(model, type.dtype) == type.dtype:
            return np.array(model, type.dtype)
        raise (DTypeError if fits else ShapeError)(
            f"A callback returned {ArrayType(value.shape, value.dtype)} where {type} was declared.",
            fix="Correct result_shape_dtypes, or convert the result in the callback.",
            source=self.source,
        )


def declared_types(result_shape_dtypes: PyTree) -> tuple[tuple[ArrayType, ...], PyTreeDef]:
    leaves, treedef = tree.flatten(result_shape_dtypes)
    for leaf in leaves:
        if isinstance(leaf, type) or not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
            raise ArgumentError(
                f"result_shape_dtypes holds {leaf!r}, which has no shape and dtype.",
                fix="Describe each result with fg.ShapeDtypeStruct(shape, dtype), or an array.",
            )
    return tuple(type_of(ShapeDtypeStruct(x.shape, x.dtype)) for x in leaves), treedef


def call_outside(
    function: Callable[..., Any],
    result_shape_dtypes: PyTree,
    method: str | None = None,
    native: Callable[[], str] | None = None,
    has_effects: bool = False,
) -> Callable[..., Any]:
    """`function`, which takes and returns NumPy arrays, as a function of traced values.

    With `has_effects`, a call is never dropped, merged or moved.
    """
    types, treedef = declared_types(result_shape_dtypes)

    def bound(*args: Any, **kwargs: Any) -> Any:
        call, operands = _flattened(function, args, kwargs, numbers=True)
        promised = _Promised(call, treedef, types, user_source())
        bind = functools.partial(_pure_callback.bind_all, types=types, method=method, native=native)
        return treedef.unflatten(bind(*operands, function=promised, has_effects=has_effects))

    return bound


@takes_callback
def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: PyTree,
    *args: Any,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """`callback(*args, **kwargs)`, computed by Python on NumPy arrays, even from compiled code.

    It is the way to call a library that cannot be traced. `custom_jvp` gives it a derivative.

    Parameters
    ----------
    callback : callable
        It must be pure: a call may be dropped, repeated or made on another thread. An exception in
        it stops the program, and reaches the caller as it is.
    result_shape_dtypes : pytree
        Like the result, with anything that has a shape and a dtype for each leaf.
    *args, **kwargs
        Pytrees of arrays, which reach `callback` as ndarrays.
    vmap_method : {None, "sequential", "expand_dims", "broadcast_all"}
        By default, or with "sequential", `vmap` calls it for each example. With the other two it is
        called once, and every argument has a new first axis. In an argument that is not mapped,
        that axis has length 1 or the full length.

    Returns
    -------
    pytree of Array

    Raises
    ------
    ShapeError
        If a result has another shape than was declared.
    DTypeError
        If its dtype does not convert safely to the declared one.
    DifferentiationError
        From a derivative, unless a custom rule encloses the call.

    Examples
    --------
    >>> import scipy.special
    >>> struve = fg.jit(lambda x: fg.pure_callback(lambda x: scipy.special.struve(0, x), x, x))
    >>> np.allclose(struve(np.array([1.0, 2.0])), scipy.special.struve(0, [1.0, 2.0]))
    True
    """
    check_callable(callback, "pure_callback")
    if vmap_method not in _VMAP_METHODS:
        raise ArgumentError(
            f"There is no vmap_method {vmap_method!r}.", fix=f"Use one of {_VMAP_METHODS}."
        )
    return call_outside(callback, result_shape_dtypes, vmap_method)(*args, **kwargs)
