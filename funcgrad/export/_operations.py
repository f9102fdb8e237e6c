"""The operations of format 1, as docs/export-format.md defines them. Their meaning never changes.

Each checks its operands, since primitives trust theirs. It receives the declared result type
first, and the options in its signature by name, having been checked against their annotations.
An operation, or an option with a default, may be added. None may be removed.
"""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from funcgrad import primitives as ops
from funcgrad.common import special as special_functions
from funcgrad.common.special.primitive import SpecialFunction
from funcgrad.core import errors
from funcgrad.core.array import Array, Concrete
from funcgrad.core.trace import Primitive
from funcgrad.core.types import BOOL, INT64, UINT64, ArrayType, real_dtype, without
from funcgrad.export._container import require
from funcgrad.primitives import linalg
from funcgrad.primitives.correlation import correlate_primitive
from funcgrad.primitives.linalg.base import MatrixPrimitive
from funcgrad.primitives.threefry import threefry as threefry_primitive
from funcgrad.transforms.callbacks import observe

Kind = TypeVar("Kind", bound=Primitive)
Operation = Callable[..., Any]
OPERATIONS: dict[str, Operation] = {}

_UNARY = """absolute arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil conjugate cos cosh exp
    exp2 expm1 floor imag log log10 log1p log2 negative not real rint sign sin sinh sqrt tan tanh
    trunc"""
_BINARY = """add and arctan2 complex copysign divide equal floor_divide fmod hypot left_shift less
    less_equal maximum minimum multiply not_equal or power power_of_integers remainder right_shift
    subtract xor"""
_TERNARY = "fma multiply_add"
# The special functions that files hold, but that are no primitives now.
_FORMER_SPECIAL = ("ellipk", "erfcinv", "eval_hermite", "eval_laguerre", "wofz")
_COMBINING = ("add", "multiply", "maximum", "minimum")
# Checking a factorisation's type takes time and memory that grow with its order.
_LARGEST_MATRIX = 1 << 16


def operation(function: Operation) -> Operation:
    OPERATIONS[function.__name__.rstrip("_")] = function
    return function


def _primitives(kind: type[Kind]) -> list[Kind]:
    return [each for each in Primitive.registry.values() if isinstance(each, kind)]


def _of_kind(kinds: str, *operands: Array) -> None:
    require(len({x.dtype for x in operands}) == 1, "its operands differ in dtype")
    require(operands[0].dtype.kind in kinds, f"it does not take {operands[0].dtype}")


def _aligned(*operands: Array) -> None:
    require(len({x.shape for x in operands} - {()}) <= 1, "its operands differ in shape")


def _axes_of(ndim: int, axes: Sequence[int], increasing: bool = False) -> None:
    require(all(0 <= axis < ndim for axis in axes), "an axis is out of range")
    require(len(set(axes)) == len(axes), "an axis is repeated")
    require(not increasing or list(axes) == sorted(axes), "its axes are not in increasing order")


def _elementwise(name: str, count: int, out: ArrayType, *operands: Array) -> Array:
    primitive: Any = Primitive.registry[name]
    require(len(operands) == count, f"it takes {count} operands")
    _of_kind(primitive.dtypes, *operands)
    _aligned(*operands)
    return primitive(*operands)


for _count, _names in enumerate([_UNARY, _BINARY, _TERNARY], start=1):
    OPERATIONS |= {name: functools.partial(_elementwise, name, _count) for name in _names.split()}


@operation
def special(out: ArrayType, *operands: Array, name: str, part: int) -> Array:
    known = (each.function for each in _primitives(SpecialFunction))
    require(name in _FORMER_SPECIAL or name in known, "it names no special function")
    _aligned(*operands)
    results = getattr(special_functions, name)(*operands)
    parts = results if isinstance(results, tuple) else (results,)
    require(0 <= part < len(parts), "the function has no such part")
    return parts[part]


@operation
def integer_power(out: ArrayType, x: Array, *, exponent: int) -> Array:
    _of_kind("iufc" if exponent >= 0 else "fc", x)
    return x**exponent


@operation
def threefry(out: ArrayType, key: Array, counter: Array) -> Array:
    require(key.dtype == counter.dtype == UINT64, "it takes uint64")
    _aligned(key, counter)
    return threefry_primitive(key, counter)


@operation
def select(out: ArrayType, condition: Array, x: Array, y: Array) -> Array:
    require(condition.dtype == BOOL and x.dtype == y.dtype, "its operands have the wrong dtypes")
    _aligned(condition, x, y)
    return ops.select(condition, x, y)


@operation
def convert(out: ArrayType, x: Array) -> Array:
    return ops.convert(x, out.dtype)


@operation
def reinterpret(out: ArrayType, x: Array) -> Array:
    _of_kind("iuf", x)
    require(out.dtype.kind in "iuf" and out.dtype.itemsize == x.itemsize, "the dtypes do not fit")
    return ops.reinterpret(x, dtype=out.dtype)


@operation
def stop_gradient(out: ArrayType, x: Array) -> Array:
    return ops.stop_gradient.bind(x)


@operation
def check(out: ArrayType, x: Array, valid: Array, *, error: str, what: str, fix: str) -> Array:
    _of_kind("iu", x)
    require(valid.type == x.type.with_dtype(BOOL), "its condition has the wrong type")
    kind = vars(errors).get(error, Exception)
    require(isinstance(kind, type) and issubclass(kind, errors.FuncgradError), "it names no error")
    # The message will be a format, in which only the first {} may keep a meaning.
    pieces = [piece.replace("{", "{{").replace("}", "}}") for piece in what.split("{}", 1)]
    require((what + fix).replace("\n", "").isprintable(), "its message is not printable")
    return ops.checked(x, valid, kind, "{}".join(pieces), fix)


@operation
def raise_(out: None, fails: Array, *, message: str) -> list[Array]:
    require(fails.type == ArrayType((), BOOL), "its condition has the wrong type")
    require(message and message.replace("\n", "").isprintable(), "its message is not printable")

    def complain() -> None:
        raise errors.CheckError(message)

    observe(fails, complain, (), {}, complaint=message)
    return []


@operation
def iota(out: ArrayType) -> Array:
    require(out.ndim == 1, "it makes a vector")
    return ops.iota(out.shape)


@operation
def broadcast(out: ArrayType, x: Array, *, axes: tuple) -> Array:
    _axes_of(out.ndim, axes, increasing=True)
    require(tuple(out.shape[axis] for axis in axes) == x.shape, "the shapes do not fit")
    return ops.broadcast(x, out.shape, axes)


@operation
def reshape(out: ArrayType, x: Array) -> Array:
    require(x.size == out.size, "the sizes differ")
    return ops.reshape(x, out.shape)


@operation
def transpose(out: ArrayType, x: Array, *, axes: tuple) -> Array:
    require(sorted(axes) == list(range(x.ndim)), "its axes are not a permutation")
    return ops.transpose(x, axes)


@operation
def roll(out: ArrayType, x: Array, *, shift: int, axis: int) -> Array:
    _axes_of(x.ndim, [axis])
    return ops.roll(x, shift, axis)


@operation
def concatenate(out: ArrayType, first: Array, *rest: Array, axis: int) -> Array:
    _axes_of(first.ndim, [axis])
    forms = {(x.dtype, x.ndim, without(x.shape, (axis,))) for x in (first, *rest)}
    require(len(forms) == 1, "its operands do not fit together")
    return ops.concatenate([first, *rest], axis)


def _window(whole: Array, part: ArrayType, starts: tuple, steps: tuple) -> tuple[range, ...]:
    require(whole.ndim == part.ndim == len(starts) == len(steps), "its window lacks an axis")
    require(all(steps), "a step is zero")
    triples = zip(starts, steps, part.shape, strict=True)
    window = tuple(range(start, start + step * size, step) for start, step, size in triples)
    for span, size in zip(window, whole.shape, strict=True):
        ends = [span[0], span[-1]] if span else []
        require(all(0 <= end < size for end in ends), "its window is out of range")
    return tuple(span or range(0) for span in window)


@operation
def slice_(out: ArrayType, x: Array, *, starts: tuple, steps: tuple) -> Array:
    return ops.read_window(x, _window(x, out, starts, steps))


@operation
def update_slice(out: ArrayType, x: Array, update: Array, *, starts: tuple, steps: tuple) -> Array:
    _of_kind("biufc", x, update)
    return ops.update_window(x, update, _window(x, update.type, starts, steps))


def _addressed(x: Array, indices: Sequence[Array], axes: tuple) -> ArrayType:
    _axes_of(x.ndim, axes)
    require(len(indices) == len(axes) > 0, "it needs an index for each axis")
    require({i.type for i in indices} == {indices[0].type.with_dtype(INT64)}, "an index is invalid")
    return x.type.with_shape(indices[0].shape + without(x.shape, axes))


@operation
def gather(out: ArrayType, x: Array, *indices: Array, axes: tuple) -> Array:
    _addressed(x, indices, axes)
    return ops.gather(x, indices, axes)


@operation
def scatter(
    out: ArrayType, x: Array, update: Array, *indices: Array, axes: tuple, by: str, unique: bool
) -> Array:
    require(update.type == _addressed(x, indices, axes), "its update has the wrong type")
    if by != "set":
        _combines(x, by)
    return ops.scatter(x, update, indices, axes, by, unique)


def _combines(x: Array, by: str) -> None:
    require(by in _COMBINING, "it names no way to combine elements")
    _of_kind("biufc" if by in ("add", "multiply") else "biuf", x)


@operation
def reduce(out: ArrayType, x: Array, *, axes: tuple, by: str) -> Array:
    _axes_of(x.ndim, axes)
    if by == "hypot":
        _of_kind("f", x)
        return ops.euclidean_norm(x, axes)
    require(by in _COMBINING, "it names no way to combine elements")
    reductions = ops.reduce_sum, ops.reduce_prod, ops.reduce_max, ops.reduce_min
    return reductions[_COMBINING.index(by)](x, axes)


@operation
def cumulative(out: ArrayType, x: Array, *, axis: int, by: str, reverse: bool) -> Array:
    _combines(x, by)
    _axes_of(x.ndim, [axis])
    return ops.cumulative(x, axis, by, reverse)


@operation
def recurrence(out: ArrayType, factors: Array, terms: Array, *, axis: int, reverse: bool) -> Array:
    require(factors.type == terms.type, "its operands differ in type")
    _of_kind("iufc", terms)
    _axes_of(terms.ndim, [axis])
    return ops.recurrence(factors, terms, axis, reverse)


@operation
def argsort(out: ArrayType, x: Array) -> Array:
    _axes_of(x.ndim, [0])
    return ops.argsort(x)


@operation
def dot(out: ArrayType, x: Array, y: Array, *, left: tuple, right: tuple, batch: int) -> Array:
    _of_kind("biufc", x, y)
    _axes_of(x.ndim, left)
    _axes_of(y.ndim, right)
    fits = [x.shape[axis] for axis in left] == [y.shape[axis] for axis in right]
    require(fits and 0 <= batch <= len(left), "its axes do not pair up")
    return ops.dot(x, y, (left[batch:], right[batch:]), (left[:batch], right[:batch]))


@operation
def correlate(
    out: ArrayType, x: Array, kernel: Array, *, batch: int, starts: tuple = (), stops: tuple = ()
) -> Array:
    _of_kind("biufc", x, kernel)
    require(0 <= batch <= x.ndim == kernel.ndim, "its operands have the wrong axes")
    pairs = zip(x.shape[batch:], kernel.shape[batch:], strict=True)
    fits = x.shape[:batch] == kernel.shape[:batch] and all(0 < k <= n for n, k in pairs)
    require(fits, "the kernel does not fit")
    if not (starts or stops) or not x.size:
        return ops.correlate(x, kernel, batch)
    ends = zip(starts, stops, x.shape[batch:], strict=True)
    require(all(0 <= start <= stop <= n for start, stop, n in ends), "its margins are out of range")
    _of_kind("fc", x)
    return correlate_primitive.bind(x, kernel, batch=batch, inside=(*map(range, starts, stops),))


def _signal(x: Array, kinds: str, axis: int) -> None:
    _of_kind(kinds, x)
    _axes_of(x.ndim, [axis])
    require(x.shape[axis], "its axis is empty")


@operation
def fft(out: ArrayType, x: Array, *, axis: int, inverse: bool, scale: float) -> Array:
    _signal(x, "c", axis)
    return ops.fft(x, axis, inverse, scale)


@operation
def rfft(out: ArrayType, x: Array, *, axis: int, scale: float) -> Array:
    _signal(x, "f", axis)
    return ops.rfft(x, axis, scale)


@operation
def irfft(out: ArrayType, x: Array, *, axis: int, scale: float) -> Array:
    _signal(x, "c", axis)
    length = out.shape[axis] if out.ndim == x.ndim else 0
    require(length and x.shape[axis] == length // 2 + 1, "its length does not fit")
    return ops.irfft(x, length, axis, scale)


def _matrices(shapes: str, *operands: Array, real_vectors: bool = True) -> None:
    """Check operands against `shapes`, which are as in `MatrixPrimitive`."""
    pairs = list(zip(operands, shapes.split(), strict=True))
    matrices = [x for x, axes in pairs if len(axes) == 2]
    _of_kind("fc", *matrices)
    batch, dtype = matrices[0].shape[:-2], matrices[0].dtype
    sizes: dict[str, int] = {}
    for x, axes in pairs:
        own = x.shape[len(batch) :]
        require(x.shape[: len(batch)] == batch and len(own) == len(axes), "its batches differ")
        require(own == tuple(map(sizes.setdefault, axes, own)), "its matrices do not line up")
        if len(axes) == 1:
            fits = x.dtype == real_dtype(dtype) or (x.dtype == dtype and not real_vectors)
            require(fits, "its vector has the wrong dtype")
        order = math.prod(own) ** 0.5
        require(
            order <= _LARGEST_MATRIX, f"a matrix is past the limit of order {_LARGEST_MATRIX:,}"
        )


def _matrix_operation(primitive: MatrixPrimitive) -> Operation:
    # Its options are the parameters in the signature of `expand`.
    @functools.wraps(primitive.expand)
    def bound(out: ArrayType, *operands: Array, **options: bool) -> Sequence[Array]:
        assert all(type(value) is bool for value in options.values()), primitive
        _matrices(primitive.shapes, *operands, real_vectors=primitive.has_real_vectors)
        return primitive.bind_all(*operands, *primitive.factors(*operands), **options)

    return bound


OPERATIONS |= {p.name: _matrix_operation(p) for p in _primitives(MatrixPrimitive) if p.shapes}


@operation
def solve(out: ArrayType, a: Array, b: Array, *, transpose: bool) -> Array:
    _matrices("nn nk", a, b)
    return linalg.solve(a.mT if transpose else a, b)


@operation
def triangular_solve(
    out: ArrayType, a: Array, b: Array, *, lower: bool, unit: bool, transpose: bool
) -> Array:
    _matrices("nn nk", a, b)
    return linalg.triangular_solve(a.mT if transpose else a, b, lower != transpose, unit)


@operation
def solve_banded(
    out: ArrayType, bands: Array, b: Array, *, below: int, above: int, transpose: bool = False
) -> Array:
    _matrices("mn nk", bands, b)
    require(min(below, above) >= 0 and bands.shape[-2] == below + above + 1, "its bands do not fit")
    return linalg.solve_banded(bands, b, below, above, transpose)


@operation
def pseudo_solve(out: ArrayType, *operands: Array, transpose: bool = False) -> Array:
    _matrices("mn nk mr or rn" if transpose else "mn mk mr or rn", *operands)
    a, b, u, weights, vh = operands
    require(weights.shape[-2] == 1, "its weights are not a row")
    return linalg.pseudo_solve(a, b, u, weights[..., 0, :], vh, transpose)


@operation
def sparse_solve(
    out: ArrayType, values: Array, rows: Array, columns: Array, b: Array, *, transpose: bool
) -> Array:
    require(values.dtype == b.dtype and b.dtype.char in "dD", "it takes double precision")
    require(values.ndim == b.ndim == 1 and b.size, "its operands are not vectors")
    for index in (rows, columns):
        is_known = isinstance(index, Concrete) and index.type == values.type.with_dtype(INT64)
        require(is_known, "its positions are not constants")
        require(((index._value >= 0) & (index._value < b.size)).all(), "a position is out of range")
    # Imported late, because SciPy's sparse matrices take longer to import than most files to load.
    sparse = importlib.import_module("funcgrad.sparse.triplets")
    return sparse.triplet_solve.bind(values, rows, columns, b, transpose=transpose)


@operation
def row_order(out: ArrayType, pivots: Array) -> Array:
    fits = pivots.dtype == "int32" and out.ndim == pivots.ndim > 0
    require(fits and pivots.shape[-1] <= out.shape[-1] <= _LARGEST_MATRIX, "its pivots do not fit")
    size = out.shape[-1]
    return linalg.row_order(ops.minimum(ops.maximum(pivots, 0), size - 1), size)


@operation
def qr(out: ArrayType, a: Array, *, complete: bool) -> Sequence[Array]:
    _matrices("mn", a)
    require(a.shape[-2] >= a.shape[-1], "its matrix is wide")
    q, r = linalg.qr(a, complete)
    return q, r[..., : a.shape[-1], :]


@operation
def eig(out: ArrayType, a: Array, *, vectors: bool, left: bool = False) -> Any:
    _matrices("nn", a)
    return linalg.eig(a, left) if vectors else linalg.eigvals(a)


@operation
def svd(out: ArrayType, a: Array, *, vectors: bool, complete: bool) -> Any:
    _matrices("mn", a)
    if not vectors:
        return linalg.svdvals(a)
    u, values, vh = linalg.svd(a, complete)
    return values, u, vh
