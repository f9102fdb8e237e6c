"""The interpreter's trace. It knows bounds on integers, and where values come from.

Bounds remove index checks, and show that `x[i : i + 3]` has three elements. Origins say what to do
when Python needs a value after all: build an argument in, or unroll a loop.
"""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array, Concrete, scalar
from funcgrad.core.errors import UnsupportedCodeError
from funcgrad.core.source import user_source
from funcgrad.core.staging import StagedTracer, StagingTrace
from funcgrad.core.trace import EVALUATION, Params, Primitive
from funcgrad.core.types import BOOL, INT64, ArrayType
from funcgrad.frontend.attempt import Restart, attempt
from funcgrad.loopir.expression import LARGEST, Expr, affine, affine_terms, constant, variable
from funcgrad.primitives.elementwise import Elementwise

_CHECKED = Primitive.registry["checked"]


class InputOrigin(NamedTuple):
    path: Hashable
    # A "number" or a "table" can be built into the program, and "data" cannot.
    kind: str
    integer: int | None = None


class LoopOrigin(NamedTuple):
    node: ast.AST
    # The origins of its number of steps.
    limits: Origins


Origins: TypeAlias = frozenset[InputOrigin | LoopOrigin]
_DATA: Origins = frozenset([InputOrigin(None, "data")])


class Symbol(StagedTracer):
    __slots__ = ("element", "origins", "unsigned_bits", "wrapping")

    # For a boolean or int64 scalar, a formula with bounds.
    element: Expr | None
    origins: Origins
    # For a Python int, the same value modulo 2**64, with no check for overflow.
    wrapping: Array
    # For a Python int that may need all 64 bits, the same value as a uint64.
    unsigned_bits: Array

    def _needed(self, *_: object) -> NoReturn:
        insist_on(self, "A size, or another value that must be known while compiling,")

    __bool__ = __index__ = __int__ = __float__ = __complex__ = _needed
    __hash__ = _needed  # type: ignore[assignment]


class SymbolTrace(StagingTrace):
    """An operation that was recorded before, here or further out, gives the same Symbol again."""

    def __init__(self, is_root: bool = False):
        super().__init__("fg.imperative")
        outer = self.parent if isinstance(self.parent, SymbolTrace) and not is_root else None
        self._results: ChainMap[Hashable, tuple[list[Array], Sequence[Array]]]
        self._results = outer._results.new_child() if outer else ChainMap()
        self._by_element: ChainMap[Expr, Array]
        self._by_element = outer._by_element.new_child() if outer else ChainMap()

    def symbol_input(self, type: ArrayType, origins: Origins, *bounds: int) -> Symbol:
        symbol = self._symbol(self.new_input(type), origins)
        if bounds:
            self.describe(symbol, variable(INT64, *bounds))
        return symbol

    def _symbol(self, tracer: Array, origins: Origins) -> Symbol:
        symbol = Symbol(self, tracer.atom, tracer.origin())
        symbol.origins, symbol.element = origins, None
        if not symbol.shape and symbol.dtype in (BOOL, INT64):
            self.describe(symbol, variable(symbol.dtype))
        return symbol

    def describe(self, symbol: Array, element: Expr) -> Array:
        """Note a formula for a new scalar. Returns it, or the constant that it turns out to be."""
        if element.op == "constant" or element.low == element.high:
            return scalar(element.data if element.dtype == BOOL else element.low, element.dtype)
        if isinstance(symbol, Symbol):
            symbol.element = element
            self._by_element.setdefault(element, symbol)
        return symbol

    def record(
        self, primitive: Primitive, operands: Sequence[Array], params: Params
    ) -> list[Array]:
        attempt().equations += 1
        origins = origins_of(*operands)
        if _is_overflow_check(primitive, params) and all(map(_is_number_or_loop, origins)):
            attempt().overflows[user_source()] |= origins
        return [self._symbol(x, origins) for x in super().record(primitive, operands, params)]

    def process(
        self, primitive: Primitive, operands: Sequence[Array], params: Params
    ) -> list[Array]:
        if primitive is _CHECKED and isinstance(operands[1], Concrete) and operands[1]._value.all():
            return [operands[0]]
        is_scalar = isinstance(primitive, Elementwise) and not any(x.shape for x in operands)
        if is_scalar and all(type(x) is Concrete for x in operands):
            return EVALUATION.process(primitive, operands, params)
        key = _key_of(primitive, operands, params)
        if key is None:
            return self.record(primitive, operands, params)
        if key not in self._results:
            self._results[key] = self._new_results(primitive, operands, params), operands
        return self._results[key][0]

    def _new_results(
        self, primitive: Primitive, operands: Sequence[Array], params: Params
    ) -> list[Array]:
        element = _formula(primitive, operands, params)
        if element is None:
            return self.record(primitive, operands, params)
        if element in self._by_element and primitive is not _CHECKED:
            return [self._by_element[element]]
        if element.op == "constant":
            return [scalar(element.data, element.dtype)]
        return [self.describe(self.record(primitive, operands, params)[0], element)]


def _is_overflow_check(primitive: Primitive, params: Params) -> bool:
    return primitive is _CHECKED and params["error"] == "IntegerOverflowError"


def _is_number_or_loop(origin: InputOrigin | LoopOrigin) -> bool:
    return isinstance(origin, LoopOrigin) or origin.kind == "number"


def identity_of(x: Array) -> Hashable:
    """Two arrays with the same identity hold the same numbers."""
    if type(x) is Concrete:
        return id(x._value) if x.shape else (x.dtype, x._value.tobytes())
    return x.atom if isinstance(x, StagedTracer) else id(x)


def _key_of(primitive: Primitive, operands: Sequence[Array], params: Params) -> Hashable | None:
    if "programs" in params or primitive.effects(params):
        return None
    key = primitive, *map(identity_of, operands), *params.items()
    try:
        hash(key)
    except TypeError:
        return None
    return key


def _formula(primitive: Primitive, operands: Sequence[Array], params: Params) -> Expr | None:
    """The element of the result, if it is a boolean or int64 scalar that something is known of."""
    if not operands or any(x.shape for x in operands):
        return None
    if primitive is ops.convert_primitive and params["dtype"] == INT64:
        source = operands[0].dtype
        if source.kind in "iu" and source.itemsize < 8:
            return variable(INT64, int(np.iinfo(source).min), int(np.iinfo(source).max))
        return variable(INT64, 0, 1) if source == BOOL else None
    if any(x.dtype not in (BOOL, INT64) for x in operands):
        return None
    elements = list(map(element_of, operands))
    if primitive is _CHECKED:
        # Any other check must not be bypassed by a formula that leads back to its operand.
        is_overflow = _is_overflow_check(primitive, params) and elements[0].op != "constant"
        return elements[0] if is_overflow else None
    if primitive in (ops.floor_divide, ops.remainder) and elements[1].low > 0:
        x, y = elements
        ends = [a // b for a in (x.low, x.high) for b in (y.low, y.high)]
        bounds = (0, y.high - 1) if primitive is ops.remainder else (min(ends), max(ends))
        return variable(INT64, *bounds)
    if not isinstance(primitive, Elementwise):
        return None
    if primitive.result_dtype(*(x.dtype for x in operands), **params) not in (BOOL, INT64):
        return None
    element: Expr = primitive.scalar(*elements, **params)
    if element.op == "select" and element.dtype == INT64:
        return one_of(*element.args[1:])
    return (
        _product(*element.args) if element.op == "multiply" and element.dtype == INT64 else element
    )


def _product(x: Expr, y: Expr) -> Expr:
    ends = [a * b for a in (x.low, x.high) for b in (y.low, y.high)]
    return variable(INT64, min(ends), max(ends))


def one_of(x: Expr, y: Expr) -> Expr:
    """A formula for what is either of two integers. It keeps the terms that they share."""
    if x is y:
        return x
    shared = affine(affine_terms(x)[0].items() & affine_terms(y)[0].items())
    rests = x - shared, y - shared
    return shared + variable(INT64, min(r.low for r in rests), max(r.high for r in rests))


def note_bounds(x: Array, low: int, high: int) -> None:
    """For the new result of an operation that no formula is known for."""
    is_unknown = isinstance(x, Symbol) and x.element is not None and x.element.high == LARGEST
    if is_unknown and low < high:
        x.owner.describe(x, variable(INT64, low, high))


def element_of(x: int | Array) -> Expr:
    if isinstance(x, int):
        return constant(x)
    if isinstance(x, Concrete):
        return constant(x.item(), x.dtype)
    return x.element if isinstance(x, Symbol) and x.element is not None else variable(x.dtype)


def origins_of(*values: object) -> Origins:
    found: Origins = frozenset()
    for x in values:
        if isinstance(x, Array) and not isinstance(x, Concrete):
            own = x.origins if isinstance(x, Symbol) else _DATA
            found = own if found <= own else found | own
    return found


def with_limits(origins: Origins) -> Origins:
    """With the origins of the bounds of the loops among them."""
    return origins.union(*(with_limits(x.limits) for x in origins if isinstance(x, LoopOrigin)))


def build_in_numbers(origins: Iterable[InputOrigin | LoopOrigin]) -> None:
    """Start again with the scalar inputs among these known, if there are any."""
    paths = {x.path for x in origins if isinstance(x, InputOrigin) and x.kind == "number"}
    if paths:
        attempt().decisions.static |= paths
        raise Restart


def is_from_data(origins: Origins) -> bool:
    """Whether a value with these origins can never be known while compiling."""
    return any(isinstance(x, InputOrigin) and x.kind == "data" for x in origins)


def ask_for(origins: Origins, reason: UnsupportedCodeError) -> None:
    """Start again so that a value with these origins is known. It returns if none can be."""
    inputs = [x for x in origins if isinstance(x, InputOrigin)]
    if is_from_data(origins):
        return
    build_in_numbers(inputs)
    decisions = attempt().decisions
    loops = {x.node for x in origins if isinstance(x, LoopOrigin)} - decisions.unrolled.keys()
    if inputs or loops:
        decisions.static |= {x.path for x in inputs}
        decisions.unrolled |= dict.fromkeys(loops, reason)
        raise Restart


def insist_on(x: Array | Sequence[Array], subject: str) -> NoReturn:
    reason = UnsupportedCodeError(
        f"{subject} depends on values that are found only at run time.",
        fix="Make the array as large as it can need to be, and use a slice of it. Under jit, "
        "list an argument that sets a size in static_argnums.",
    )
    ask_for(origins_of(x) if isinstance(x, Array) else origins_of(*x), reason)
    raise reason
