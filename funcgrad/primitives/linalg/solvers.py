"""Linear systems: triangular, dense, banded and least squares.

Each primitive takes (b, a, *factors). Its value comes from the factors, which carry no
derivative, and its derivative from `a` through more solves with the same factors.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.trace import EVALUATION, BatchAxis, FileStep, Params, current_trace, lacking
from funcgrad.core.types import ArrayType, Shape, broadcast_shapes, other_axes, real_dtype, without
from funcgrad.loopir.values import REGISTER_ELEMENTS
from funcgrad.primitives.linalg import routines, unrolled
from funcgrad.primitives.linalg.base import LinearInFirst, MatrixPrimitive, frozen
from funcgrad.primitives.linalg.lanes import LaneMethod, lane_method, suits_lanes
from funcgrad.primitives.linalg.matrices import adjoint, conjugated, real_part, transposed, triangle
from funcgrad.primitives.linalg.routines import IGNORED_STATUS, INT32, ByLayout, read, update, write
from funcgrad.primitives.partitions.base import Partition, aligned

__all__ = ["pseudo_solve", "solve", "solve_banded", "triangular_product", "triangular_solve"]


class _Operator(LinearInFirst):
    """Applies a matrix, or with `transpose` its transpose, to each column of b."""

    def __call__(self, b: Array, *matrices: Array, **params: Any) -> Array:
        """Apply it with broadcasting. Members that share a matrix become columns of one call."""
        own = broadcast_shapes(*(x.shape[:-2] for x in matrices))
        batch = broadcast_shapes(own, b.shape[:-2])
        own = (1,) * (len(batch) - len(own)) + own
        shared = tuple(axis for axis, extent in enumerate(batch) if own[axis] != extent)
        b = _with_batch(b, batch)
        if not shared or self.is_unrolled(matrices[0]):
            return self.bind(b, *(_with_batch(x, batch) for x in matrices), **params)
        kept = without(batch, shared)
        order = (*other_axes(len(batch), shared), len(batch), *shared, len(batch) + 1)
        b = ops.transpose(b, order)
        columns = b.shape[len(kept) + 1 :]
        b = ops.reshape(b, (*b.shape[: len(kept) + 1], math.prod(columns)))
        fewer = [ops.reshape(_with_batch(x, own), kept + x.shape[-2:]) for x in matrices]
        x = self.bind(b, *fewer, **params)
        return ops.transpose(ops.reshape(x, x.shape[:-1] + columns), ops.inverse_permutation(order))

    def is_unrolled(self, a: Array) -> bool:
        return False

    def batch(self, axis: BatchAxis, operands: Any, batched: Any, **params: Any) -> Array:
        return self(*operands, **params)

    def partition(self, *types: ArrayType, **params: Any) -> Partition:
        """The columns may be split too, as the lines of a grid are in an implicit sweep."""
        batch = range(types[0].ndim - 2)
        columns, whole = [*batch, None, len(batch)], [*batch, None, None]
        return aligned(self, types, params, [columns, *[whole] * len(types[1:]), columns])


class _Solve(_Operator):
    def times(self, a: Array, x: Array, **params: Any) -> Array:
        """The matrix of the system that `a` stands for, times x."""
        return _oriented(a, params["transpose"]) @ x

    def jvp(self, primals: Any, tangents: Any, **params: Any) -> tuple[Array, Array]:
        x = self.bind(*primals, **params)
        change, da = tangents[:2]
        if da is not None:
            moved = self.times(da, x, **params)
            change = -moved if change is None else change - moved
        return x, self.bind(change, *primals[1:], **params)

    def export(self, b: Array, a: Array, *factors: Array, **params: Any) -> FileStep:
        return FileStep(self.name, [a, b], params)


def _with_batch(x: Array, batch: Shape) -> Array:
    return ops.broadcast_to(x, batch + x.shape[-2:])


def _oriented(a: Array, transpose: bool) -> Array:
    return transposed(a) if transpose else a


def _unrolled_columns(algorithm: str, a: Array, b: Array, *options: bool) -> Array:
    if unrolled.is_unrolled(b):
        return unrolled.run(algorithm, [a, b], [b.shape[-2:]], *options)[0]
    # Too many columns to unroll, so each becomes a member of the batch.
    columns = transposed(b)[..., None]
    a = _with_batch(a[..., None, :, :], columns.shape[:-2])
    return transposed(_unrolled_columns(algorithm, a, columns, *options)[..., 0])


class _Triangular(_Operator):
    """Reads only the `lower` or upper triangle of a, and with `unit` not its diagonal."""

    # Its unrolled form is named like itself.
    method: LaneMethod

    def is_unrolled(self, a: Array) -> bool:
        return unrolled.is_unrolled(a)

    def expand(self, b: Array, a: Array, *, transpose: bool, lower: bool, unit: bool) -> Array:
        a, lower = _oriented(a, transpose), lower != transpose
        if self.is_unrolled(a):
            return _unrolled_columns(self.name, a, b, lower, unit)
        return self.method([a, b], lower, unit)[0]


def _by_blas(routine: str, a: Array, b: Array, lower: bool, unit: bool) -> list[Array]:
    """`routine` is the start of the names of two, for a vector and for a matrix."""
    n, k = b.shape[-2:]
    part, diagonal = ByLayout(*("UL" if lower else "LU")), "U" if unit else "N"
    matrix = read(a), routines.STRIDE
    if k == 1:
        arguments = part, ByLayout("T", "N"), diagonal, n, *matrix, update(b), 1
        return routines.call(f"{routine}v", a, *arguments)
    # Fortran sees the transpose of b, so the matrix acts on it from the right.
    flags = "R", part, ByLayout("N", "T"), diagonal
    return routines.call(f"{routine}m", a, *flags, k, n, 1.0, *matrix, update(b), k)


class _TriangularSolve(_Triangular, _Solve):
    method = LaneMethod("triangular_solve", functools.partial(_by_blas, "blas.trs"))

    def library_routine(self, params: Params) -> str:
        return "linalg.solve_triangular"

    def times(self, a: Array, x: Array, **params: Any) -> Array:
        return _triangle_times(a, x, **params)


class _TriangularProduct(_Triangular):
    method = LaneMethod("triangular_product", functools.partial(_by_blas, "blas.trm"))

    def expand_on_gpu(self, b: Array, a: Array, **params: bool) -> Array | None:
        if math.prod(a.shape[-2:]) <= REGISTER_ELEMENTS:
            return None
        product = _triangle_times(a, b, **params)
        return product + b if params["unit"] else product

    def jvp(self, primals: Any, tangents: Any, **params: Any) -> tuple[Array, Array]:
        (b, a), (db, da) = primals, tangents
        terms = [] if db is None else [self.bind(db, a, **params)]
        terms += [] if da is None else [_triangle_times(da, b, **params)]
        return self.bind(b, a, **params), functools.reduce(ops.add, terms)


def _triangle_times(a: Array, x: Array, *, transpose: bool, lower: bool, unit: bool) -> Array:
    return _oriented(triangle(a, lower, strict=unit), transpose) @ x


class _Factors(MatrixPrimitive):
    multiple_results = True
    lacks = lacking(
        "jvp", why="The solves that use the factors take their derivative from the matrix."
    )

    def export(self, a: Array, **params: int) -> list[Array]:
        """Nothing reads them, since a solve that is loaded from a file makes its own."""
        return list(map(ops.zeros, self.infer(a.type, **params)))


def _getrf(a: Array) -> list[Array]:
    m, n = a.shape[-2:]
    arguments = m, n, update(transposed(a)), m, write(INT32, 1, min(m, n)), IGNORED_STATUS
    return routines.call("lapack.getrf", a, *arguments)


def _getrs(lu: Array, pivots: Array, b: Array, transpose: bool) -> Array:
    return _substituted("lapack.getrs", b, transpose, (), read(lu), b.shape[-2], read(pivots))


# Lanes hold only floats, so these take and give the pivots as floats.


@lane_method("lu")
def _factors_in_lanes(a: Array) -> list[Array]:
    lu, pivots = _getrf(a)
    return [lu, ops.convert(pivots, real_dtype(a.dtype))]


@lane_method("lu_solve")
def _substituted_in_lanes(lu: Array, pivots: Array, b: Array, transpose: bool) -> list[Array]:
    return [_getrs(lu, ops.convert(real_part(pivots), INT32), b, transpose)]


@lane_method("solve")
def _solved_at_once(a: Array, b: Array) -> list[Array]:
    lu, pivots = _getrf(a)
    return [_getrs(lu, pivots, b, False)]


def lu_factors(a: Array, follows_lapack: bool) -> list[Array]:
    """LU factors as LAPACK stores them: transposed, with a row of pivots that count from 1."""
    if not suits_lanes(a):
        return _getrf(a)
    lu, pivots = _factors_in_lanes([a], follows_lapack=follows_lapack)
    return [lu, ops.convert(pivots, INT32)]


class _DenseFactors(_Factors):
    def expand(self, a: Array) -> list[Array]:
        return lu_factors(a, follows_lapack=False)


class _DenseSolve(_Solve):
    """It may be given no factors, and then makes those that it needs."""

    def is_unrolled(self, a: Array) -> bool:
        return unrolled.is_unrolled(a)

    def expand(self, b: Array, a: Array, *factors: Array, transpose: bool) -> Array:
        if self.is_unrolled(a):
            return _unrolled_columns("solve", _oriented(a, transpose), b)
        in_lanes = suits_lanes(a, b)
        # Factors are worth storing if the matrix comes from outside a loop.
        if in_lanes and not factors and not transpose and _is_made_here(a):
            return _solved_at_once([a, b])[0]
        lu, pivots = factors or reusable_factors(a)
        if in_lanes:
            return _substituted_in_lanes([lu, ops.convert(pivots, a.dtype), b], transpose)[0]
        return _getrs(lu, pivots, b, transpose)

    def jvp(self, primals: Any, tangents: Any, **params: Any) -> tuple[Array, Array]:
        b, a, *factors = primals
        return super().jvp([b, a, *(factors or reusable_factors(a))], tangents, **params)


def _is_made_here(x: Array) -> bool:
    trace = current_trace()
    return trace is EVALUATION or trace.owns(x)


def _substituted(
    name: str, b: Array, transpose: bool, sizes: Sequence[int], *factors: Any
) -> Array:
    """Call one of LAPACK's routines that solve with LU factors."""
    n, k = b.shape[-2:]
    flag = "T" if transpose else "N"
    arguments = flag, n, *sizes, k, *factors, update(transposed(b)), n, IGNORED_STATUS
    return transposed(routines.call(name, b, *arguments)[0])


class _BandFactors(_Factors):
    """LU factors of a matrix whose entry (i, j) is at (above + i - j, j), as in SciPy."""

    def expand(self, bands: Array, *, below: int, above: int) -> list[Array]:
        n = bands.shape[-1]
        pivots = write(INT32, 1, n), IGNORED_STATUS
        room = ops.zeros(bands.type.with_shape((*bands.shape[:-2], below, n)))
        stored = transposed(ops.concatenate([room, bands], bands.ndim - 2))
        arguments = n, n, below, above, update(stored), stored.shape[-1], *pivots
        return routines.call("lapack.gbtrf", bands, *arguments)


@lane_method("tridiagonal_solve")
def _tridiagonal_solution(bands: Array, b: Array, transpose: bool) -> list[Array]:
    n = bands.shape[-1]
    upper, middle, lower = (bands[..., row : row + 1, :] for row in range(3))
    diagonals = map(update, (lower, middle, ops.roll(upper, -1, upper.ndim - 1)))
    outputs = write(bands.dtype, 1, n), write(INT32, 1, n), IGNORED_STATUS
    factors = routines.call("lapack.gttrf", bands, n, *diagonals, *outputs)
    return [_substituted("lapack.gttrs", b, transpose, (), *map(read, factors))]


def _solve_tridiagonal(bands: Array, b: Array, transpose: bool) -> Array:
    columns = transposed(b)[..., None]
    # Outside `jit` there would be a copy of the matrix for each column.
    if b.ndim == 2 and current_trace() is not EVALUATION:
        repeated = _with_batch(bands, columns.shape[:1])
        if suits_lanes(repeated, columns):
            return transposed(_tridiagonal_solution([repeated, columns], transpose)[0][..., 0])
    return _tridiagonal_solution([bands, b], transpose)[0]


class _BandSolve(_Solve):
    """A tridiagonal matrix comes without factors, which are cheap to make again."""

    def expand_on_gpu(
        self, b: Array, a: Array, *factors: Array, transpose: bool, below: int, above: int
    ) -> Array | None:
        return None if factors else _tridiagonal_solution.by_lapack(a, b, transpose)[0]

    def expand(
        self, b: Array, a: Array, *factors: Array, transpose: bool, below: int, above: int
    ) -> Array:
        if not factors:
            return _solve_tridiagonal(a, b, transpose)
        lu, pivots = factors
        stored = read(lu), lu.shape[-1], read(pivots)
        return _substituted("lapack.gbtrs", b, transpose, (below, above), *stored)

    def times(self, a: Array, x: Array, **params: Any) -> Array:
        n, above = a.shape[-1], params["above"]
        terms = []
        for offset in range(-min(params["below"], n - 1), min(above, n - 1) + 1):
            columns = range(max(offset, 0), n + min(offset, 0))
            rows = range(columns.start - offset, columns.stop - offset)
            source, target = (rows, columns) if params["transpose"] else (columns, rows)
            band = a[..., above - offset, columns.start : columns.stop, None]
            window = (*ops.whole_window(x.shape[:-2]), target, range(x.shape[-1]))
            terms.append(ops.embed(band * ops.slice_axis(x, source, x.ndim - 2), x.shape, window))
        return functools.reduce(ops.add, terms) if terms else ops.zeros(x.type)


class _PseudoSolve(_Operator):
    """Applies the pseudo-inverse of a, which is adjoint(vh) diag(weights) adjoint(u)."""

    def expand(
        self, b: Array, _: Array, u: Array, weights: Array, vh: Array, *, transpose: bool
    ) -> Array:
        first, second = (transposed(vh), transposed(u)) if transpose else (u, vh)
        return adjoint(second) @ (transposed(weights) * (adjoint(first) @ b))

    def jvp(self, primals: Any, tangents: Any, *, transpose: bool) -> tuple[Array, Array]:
        """Golub and Pereyra (1973). It holds at repeated singular values, for a constant rank."""
        b, *matrices = primals
        db, da = tangents[:2]

        def inverse(y: Array) -> Array:
            return self.bind(y, *matrices, transpose=transpose)

        def inverse_adjoint(y: Array) -> Array:
            return conjugated(self.bind(conjugated(y), *matrices, transpose=not transpose))

        x = inverse(b)
        if da is None:
            return x, inverse(db)
        a, da = _oriented(matrices[0], transpose), _oriented(da, transpose)
        turn = adjoint(da) @ inverse_adjoint(x)
        change = inverse_adjoint(adjoint(da) @ (b - a @ x)) - da @ x - a @ turn
        return x, inverse(change if db is None else change + db) + turn

    def export(self, b: Array, a: Array, *svd: Array, **params: bool) -> FileStep:
        return FileStep(self.name, [a, b, *svd], params)


_triangular_solve = _TriangularSolve("triangular_solve")
_triangular_product = _TriangularProduct("triangular_product", "nk nn")
dense_factors = _DenseFactors("dense_factors")
_dense_solve = _DenseSolve("solve")
_band_factors = _BandFactors("band_factors")
_band_solve = _BandSolve("solve_banded")
_pseudo_solve = _PseudoSolve("pseudo_solve")


def triangular_solve(a: Array, b: Array, lower: bool, unit: bool = False) -> Array:
    return _triangular_solve(b, a, transpose=False, lower=lower, unit=unit)


def triangular_product(a: Array, b: Array, lower: bool, unit: bool = False) -> Array:
    return _triangular_product(b, a, transpose=False, lower=lower, unit=unit)


def reusable_factors(a: Array) -> list[Array]:
    """The LU factors of a large matrix. A small one has none: it is cheaper to start again."""
    return [] if unrolled.is_unrolled(a) else dense_factors.bind_all(frozen(a))


def solve(a: Array, b: Array, factors: Sequence[Array] = ()) -> Array:
    return _dense_solve(b, a, *factors, transpose=False)


def solve_banded(bands: Array, b: Array, below: int, above: int, transpose: bool = False) -> Array:
    widths = {"below": below, "above": above}
    factors = [] if below == above == 1 else _band_factors.bind_all(frozen(bands), **widths)
    return _band_solve(b, bands, *factors, transpose=transpose, **widths)


def pseudo_solve(
    a: Array, b: Array, u: Array, weights: Array, vh: Array, transpose: bool = False
) -> Array:
    """pinv(a) @ b, given the SVD of a, with the inverses of its singular values as `weights`."""
    factors = u, ops.convert(weights, a.dtype)[..., None, :], vh
    return _pseudo_solve(b, a, *map(frozen, factors), transpose=transpose)
