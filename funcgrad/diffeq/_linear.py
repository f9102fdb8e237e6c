"""Factors the Jacobian of a function, in the way that suits its size and sparsity."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import funcgrad as fg
from funcgrad import Array, lax
from funcgrad import numpy as fnp
from funcgrad.core.errors import ArgumentError

# Up to this order a compiled loop inverts a matrix in less time than a call of LAPACK takes, and
# each solve is then one short product.
LARGEST_INVERTED = 40
_LARGEST_UNROLLED = 4
_DENSEST_SPARSE = 0.2


class Inverse(NamedTuple):
    inverse: Array

    def solve(self, vector: Array) -> Array:
        return self.inverse @ vector


class DenseLU(NamedTuple):
    packed: Array
    pivots: Array

    def solve(self, vector: Array) -> Array:
        return fg.scipy.linalg.lu_solve(self, vector)


def factor_jacobian(function: Callable[[Array], Array], x: Array) -> Any:
    """A pytree whose `solve(b)` solves with the Jacobian at x, and can be differentiated."""
    if x.size <= LARGEST_INVERTED:
        return factor_dense(fg.jacfwd(function)(x))
    try:
        matrix = fg.sparse.jacobian(function)(x)
    except ArgumentError:  # The pattern is too dense to list.
        return factor_dense(fg.jacfwd(function)(x))
    if matrix.nnz <= _DENSEST_SPARSE * x.size**2:
        return fg.sparse.factor(matrix)
    return factor_dense(matrix.todense())


def factor_dense(matrix: Array) -> Inverse | DenseLU:
    if len(matrix) > LARGEST_INVERTED:
        return DenseLU(*fg.scipy.linalg.lu_factor(matrix))
    return Inverse(
        fnp.linalg.inv(matrix) if len(matrix) <= _LARGEST_UNROLLED else _inverted(matrix)
    )


@fg.custom_jvp
def _inverted(matrix: Array) -> Array:
    """Gauss-Jordan elimination in place, with the rows left where they are until the end."""
    numbers = fnp.arange(len(matrix))

    def read(array: Array, index: Any) -> Array:
        return array.at[index].get(mode="promise_in_bounds")

    def eliminate(carry: tuple[Array, Array], k: Array) -> tuple[Any, Array]:
        table, steps = carry
        column = read(table, (slice(None), k))
        pivot = fnp.argmax(fnp.where(steps < 0, abs(column), -1))
        row = fnp.where(numbers == k, 1, read(table, pivot)) / read(column, pivot)
        is_pivot = numbers == pivot
        kept = fnp.where(is_pivot[:, None] | (numbers == k), 0, table)
        table = kept - fnp.where(is_pivot, -1, column)[:, None] * row
        return (table, fnp.where(is_pivot, k, steps)), pivot

    (table, steps), pivots = lax.scan(eliminate, (matrix, fnp.full(len(matrix), -1)), numbers)
    return read(table, (pivots[:, None], steps))


@_inverted.defjvp
def _inverted_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = _inverted(*primals)
    return inverse, -inverse @ tangents[0] @ inverse


def implicit(
    residual: Callable[[Array], Array], root: Array, factor: Callable[[Any, Array], Any]
) -> Array:
    """`root`, with the derivative that its equation implies. `factor` is like `factor_jacobian`."""

    def solve(linear: Callable[[Array], Array], vector: Array) -> Array:
        return factor(linear, fnp.zeros(vector.shape, vector.dtype)).solve(vector)

    return lax.custom_root(residual, lax.stop_gradient(root), lambda _, found: found, solve)
