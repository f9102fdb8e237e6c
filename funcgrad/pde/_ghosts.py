"""Ghost cells: the values beyond the walls that make a stencil obey the boundary conditions.

Each is the value of a polynomial that meets the condition and passes through some cells. Positions
are measured from the wall inwards, in cell widths.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

from funcgrad import Array
from funcgrad import numpy as fnp
from funcgrad.errors import ArgumentError, ShapeError
from funcgrad.pde._conditions import Conditions, Extrapolate, Wall, conditions_on, wall_terms
from funcgrad.pde._grid import Grid, cut


def total(terms: Iterable[Any]) -> Any:
    """`sum` without its leading zero, which IEEE arithmetic would have to add."""
    return functools.reduce(operator.add, terms)


def _centre(cell: int) -> Fraction:
    return Fraction(2 * cell + 1, 2)


def _lagrange(nodes: Sequence[Fraction], position: Fraction) -> list[Fraction]:
    """The weights of the values at the nodes in their interpolant at a position."""
    return [
        Fraction(math.prod((position - other) / (node - other) for other in nodes if other != node))
        for node in nodes
    ]


@functools.cache
def _free_weights(ghost: int, count: int) -> list[float]:
    return list(map(float, _lagrange(list(map(_centre, range(count))), -_centre(ghost))))


@functools.cache
def _wall_weights(ghost: int, cells: range) -> tuple[list[float], list[float]]:
    """Of the wall's value and the cells': in the ghost, and in the outward slope at the wall."""
    nodes = list(map(_centre, cells))
    at_wall = _lagrange(nodes, Fraction(0))
    slopes = [-weight / node for weight, node in zip(at_wall, nodes, strict=True)]
    values = _lagrange([Fraction(0), *nodes], -_centre(ghost))
    return list(map(float, values)), list(map(float, [-sum(slopes), *slopes]))


class Edge(NamedTuple):
    """A field as seen from one wall. `wall` is None where there is no condition."""

    u: Array
    axis: int
    end: int
    spacing: float
    wall: Wall | None

    def layer(self, depth: int) -> Array:
        size = self.u.shape[self.axis]
        if depth >= size:
            raise ShapeError(
                f"An axis of {size} cells is too short for this stencil at a wall.",
                fix="Use more cells, or a lower order.",
            )
        position = size - 1 - depth if self.end else depth
        return cut(self.u, self.axis, position, position + 1)

    def extrapolated(self, ghost: int, degree: int) -> Array:
        """A ghost from the polynomial of this degree through the nearest cells."""
        if self.wall is not None:
            return self._constrained(self.wall, ghost, range(degree))
        weights = _free_weights(ghost, degree + 1)
        return total(weight * self.layer(depth) for depth, weight in enumerate(weights))

    def mirrored(self, ghost: int) -> Array:
        """A ghost from its mirror image alone, which cannot oscillate."""
        if self.wall is None:
            return self.layer(0)
        return self._constrained(self.wall, ghost, range(ghost, ghost + 1))

    def _constrained(self, wall: Wall, ghost: int, cells: range) -> Array:
        (wall_weight, *weights), (wall_slope, *slopes) = _wall_weights(ghost, cells)
        b = wall.b / self.spacing
        # The condition gives the value at the wall, which is eliminated here.
        pivot = wall.a + b * wall_slope
        if isinstance(pivot, float) and pivot == 0:
            raise ArgumentError(
                f"Robin({wall.a}, {wall.b}) is singular on cells of width {self.spacing}.",
                fix="Use finer cells, or check the signs: the normal points out of the box.",
            )
        share = wall_weight / pivot
        terms = zip(cells, weights, slopes, strict=True)
        inside = total((weight - share * b * slope) * self.layer(i) for i, weight, slope in terms)
        is_homogeneous = isinstance(wall.value, float) and wall.value == 0
        return inside if is_homogeneous else inside + share * wall.value


# Gives a layer of ghosts, counted from the wall outwards.
Closure: TypeAlias = Callable[[Edge, int], Array]


def polynomial(degree: int) -> Closure:
    return lambda edge, ghost: edge.extrapolated(ghost, degree)


class Extended(NamedTuple):
    """A field with ghosts before and after it along one axis, which counts from the back.

    The three are never joined as a whole. Each shifted copy is then read once, and so fuses into
    the stencil that reads it.
    """

    before: Array
    u: Array
    after: Array
    axis: int

    def shifted(self, offset: int, extra: int = 0) -> Array:
        """The values `offset` cells further along, with `extra` more of them at the end."""
        size, width = self.u.shape[self.axis], self.before.shape[self.axis]
        start, stop = offset, offset + size + extra
        parts = [
            cut(part, self.axis, max(start - first, 0), stop - first)
            for part, first in ((self.before, -width), (self.u, 0), (self.after, size))
            if start < first + part.shape[self.axis] and stop > first
        ]
        return fnp.concatenate(parts, self.axis) if parts[1:] else parts[0]


def extend(
    u: Array, grid: Grid, bc: Conditions, axis: int, width: int, closure: Closure
) -> Extended:
    """`u` with `width` layers of ghosts at each end of one of the grid's axes."""
    along = axis - grid.ndim
    if isinstance(bc, list | tuple):
        _check_one_for_each_component(u, grid, bc)
        each = [extend(u[i], grid, own, axis, width, closure) for i, own in enumerate(bc)]
        before, after = fnp.stack([x.before for x in each]), fnp.stack([x.after for x in each])
        return Extended(before, u, after, along)
    ghosts = []
    for end, condition in enumerate(conditions_on(axis, grid, bc)):
        is_free = isinstance(condition, Extrapolate)
        wall = None if is_free else wall_terms(condition, u, grid, axis, end)
        edge = Edge(u, along, end, grid.spacing[axis], wall)
        layers = [closure(edge, ghost) for ghost in range(width)]
        ghosts.append(fnp.concatenate(layers if end else layers[::-1], along))
    if not ghosts:
        size = grid.shape[axis]
        turns = u if width <= size else fnp.concatenate([u] * width, along)
        ghosts = [cut(turns, along, -width, None), cut(turns, along, 0, width)]
    return Extended(ghosts[0], u, ghosts[1], along)


def _check_one_for_each_component(u: Array, grid: Grid, bc: Sequence[Any]) -> None:
    if u.ndim == grid.ndim or len(bc) != len(u):
        raise ArgumentError(
            f"bc lists {len(bc)} conditions, but the field has shape {u.shape}.",
            why="A list gives the conditions of each component along the field's first axis.",
            fix='Name sides with a dict, such as {"x-": Dirichlet(0), "x+": Neumann(0)}.',
        )
