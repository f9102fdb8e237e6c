"""Conjugate gradients with a multigrid preconditioner, for diffusion between cells.

An operator is a network of conductances. A coarser one joins cells in pairs, so any size works.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from funcgrad import Array, lax, vmap
from funcgrad import numpy as fnp
from funcgrad import primitives as ops
from funcgrad.pde._cells import cut, ratio, total
from funcgrad.pde._grid import Grid, in_precision_of
from funcgrad.pde._lines import line_solver
from funcgrad.scipy.krylov import (
    KrylovProblem,
    conjugate_gradients,
    stabilised_biconjugate_gradients,
)

# Of the cells along one axis. They differ once a cell has been left without a partner.
Widths: TypeAlias = NDArray[np.float64]

# A level with no more cells than this is solved by a dense inverse.
_COARSEST_CELLS = 64
# Two Jacobi sweeps with these weights are Chebyshev's polynomial on the eigenvalues 0.4 to 2.
_SWEEP_WEIGHTS = (0.566, 1.577)
# Added to the diagonal, as a share of it, where a wall may have cut some cells off from the rest.
_LEAST_LEAK = 1e-12

Operator: TypeAlias = Callable[[Array], Array]


class Network(NamedTuple):
    """-div(k grad u) + sink u. Every array has one value for each cell."""

    # For each axis, the conductance to the next cell. That of the last cell leads to the first.
    links: list[Array]
    # For each axis, the conductance to its walls.
    walls: list[Array]
    sink: Array

    def leak(self) -> Array:
        return total(self.walls) + self.sink

    def linked(self, axis: int) -> Array:
        """The conductance to both neighbours along an axis."""
        return self.links[axis] + fnp.roll(self.links[axis], 1, axis)


def _apply(links: list[Array], leak: Array, u: Array) -> Array:
    result = leak * u
    for axis, link in enumerate(links):
        ahead, behind = u - fnp.roll(u, -1, axis), u - fnp.roll(u, 1, axis)
        result = result + link * ahead + fnp.roll(link, 1, axis) * behind
    return result


def _pair_sums(u: Array, axes: list[int]) -> Array:
    """The last cell of an odd number stays alone."""
    for axis in axes:
        even = fnp.pad(u, [(0, u.shape[axis] % 2 * (each == axis)) for each in range(u.ndim)])
        u = cut(even, axis, 0, None, 2) + cut(even, axis, 1, None, 2)
    return u


def _spread(coarse: Array, axes: list[int], shape: tuple[int, ...]) -> Array:
    """The transpose of `_pair_sums`."""
    for axis in axes:
        coarse = cut(fnp.repeat(coarse, 2, axis), axis, 0, shape[axis])
    return coarse


def _joined(widths: Widths) -> Widths:
    return np.add.reduceat(widths, range(0, len(widths), 2))


def _distances(widths: Widths) -> Widths:
    """From each centre to the next, and from the last around to the first."""
    return (widths + np.roll(widths, -1)) / 2


def _rejoined(network: Network, axis: int, widths: Widths) -> tuple[Array, Array]:
    """The links and walls of an axis, once its cells are joined in pairs."""
    link, wall = network.links[axis], network.walls[axis]
    size, joined, distances = len(widths), _joined(widths), _distances(widths)

    def along(factors: Widths) -> Array:
        return in_precision_of(link, factors.reshape(-1, *[1] * (link.ndim - 1 - axis)))

    # A centre moves away from its wall, which adds the resistance of that part of a link.
    moved = (np.repeat(joined, 2)[:size] - widths) / 2
    moved = moved / np.r_[distances[:-1], distances[-2]]
    inward = network.linked(axis)
    is_kept = (wall == 0) | (inward == 0)
    wall = fnp.where(
        is_kept, wall, wall * inward / fnp.where(is_kept, 1, inward + along(moved) * wall)
    )
    # The links between pairs remain, and grow longer. A single pair has no neighbour.
    between = fnp.concatenate([cut(link, axis, 1, size - 1, 2), cut(link, axis, -1, None)], axis)
    weakening = np.r_[distances[1:-1:2], distances[-1]] / _distances(joined) * (size > 2)
    return between * along(weakening), wall


def _coarsened(network: Network, axes: list[int], widths: list[Widths]) -> Network:
    links, walls = [], []
    for axis, (link, wall) in enumerate(zip(network.links, network.walls, strict=True)):
        if axis in axes:
            link, wall = _rejoined(network, axis, widths[axis])
        links.append(_pair_sums(link, [other for other in axes if other != axis]))
        walls.append(_pair_sums(wall, axes))
    return Network(links, walls, _pair_sums(network.sink, axes))


def _is_uneven(grid: Grid) -> bool:
    """Whether the shape of the cells changes from place to place."""
    return grid.uneven_edges is not None or "theta" in grid.names


def _dense_solver(network: Network, anchor: Array, grid: Grid) -> Operator:
    links, leak, shape = network.links, network.leak(), network.sink.shape
    cells = math.prod(shape)
    units = fnp.eye(cells, dtype=leak.dtype).reshape(cells, *shape)
    matrix = vmap(lambda unit: _apply(links, leak, unit).ravel())(units)
    if grid.wall is not None:
        diagonal = fnp.diagonal(matrix)
        held = diagonal.max() + anchor
        matrix = matrix + fnp.diag(fnp.where(diagonal == 0, held, _LEAST_LEAK * diagonal))
    # On a mesh every shard gets all of this small matrix, and no warning is due.
    inverse = fnp.linalg.inv(ops.constrained(matrix + anchor / cells**2, None, ((), ())))
    return lambda residual: (inverse @ residual.ravel()).reshape(shape)


def _smoother(network: Network, axes: list[int], grid: Grid) -> Callable[[float, Array], Array]:
    """A weight times a rough inverse: of each cell alone, or of the lines along these axes."""
    diagonal = network.leak() + total(map(network.linked, range(grid.ndim)))
    if not _is_uneven(grid) or len(axes) < 2:
        reciprocal = 1 / diagonal if grid.wall is None else ratio(1.0, diagonal)
        return lambda weight, residual: weight * reciprocal * residual
    is_empty = diagonal == 0
    diagonal = fnp.where(is_empty, 1, diagonal * (1 + _LEAST_LEAK))
    solvers = [line_solver(diagonal, network.links[k], k, grid.periodic[k]) for k in axes]
    return lambda weight, residual: fnp.where(
        is_empty, 0, weight / len(axes) * total(solve(residual) for solve in solvers)
    )


def _v_cycle(
    network: Network, widths: list[Widths], anchor: Array, grid: Grid, depth: int = 0
) -> Operator:
    """A symmetric approximate inverse of the network plus `anchor` times the mean."""
    links, leak, shape = network.links, network.leak(), network.sink.shape
    if math.prod(shape) <= _COARSEST_CELLS:
        return _dense_solver(network, anchor, grid)

    # Sweeps smooth only along the axes with the narrowest cells, so only those are coarsened.
    open_axes = [axis for axis, size in enumerate(shape) if size > 1]
    narrowest = min(widths[axis][0] for axis in open_axes)
    axes = [axis for axis in open_axes if widths[axis][0] < 1.5 * narrowest]
    wider = [_joined(each) if axis in axes else each for axis, each in enumerate(widths)]
    coarse_cycle = _v_cycle(_coarsened(network, axes, widths), wider, anchor, grid, depth + 1)
    smoothed = _smoother(network, axes, grid)

    def swept(u: Array, residual: Array, weights: tuple[float, ...]) -> Array:
        for weight in weights:
            u = u + smoothed(weight, residual - _apply(links, leak, u))
        return u

    def swept_more(u: Array, residual: Array) -> Array:
        """Coarse levels are cheap, and more sweeps there keep the iterations from creeping up."""
        if depth < 2:
            return u
        return lax.fori_loop(1, depth, lambda _, u: swept(u, residual, _SWEEP_WEIGHTS), u)

    def cycle(residual: Array) -> Array:
        u = swept(smoothed(_SWEEP_WEIGHTS[0], residual), residual, _SWEEP_WEIGHTS[1:])
        u = swept_more(u, residual)
        correction = coarse_cycle(_pair_sums(residual - _apply(links, leak, u), axes))
        u = swept_more(u + _spread(correction, axes, shape), residual)
        return swept(u, residual, _SWEEP_WEIGHTS)

    return cycle


def solve_network(
    network: Network,
    target: Array,
    grid: Grid,
    floats: Array,
    rtol: Any,
    maxiter: Any,
    operator: Operator | None = None,
    is_complex: bool = False,
) -> tuple[Array, Array]:
    """The solution and the number of iterations. If the network `floats`, its mean is zero.

    Given a symmetric `operator`, that is inverted. The network must resemble it, and not float.
    """
    links, leak = network.links, network.leak()
    fixed = lax.stop_gradient(network)
    # A weight on the mean, about as large as the lowest other eigenvalue, removes the null space.
    conductance = total(map(fnp.mean, fixed.links)) / max(grid.shape) ** 2
    anchor = fnp.where(floats, fnp.where(conductance == 0, 1, 10 * conductance), 0)
    # Lines smooth cells of any shape, so with them all axes are coarsened together.
    widths = list(map(np.full, grid.shape, [1.0] * grid.ndim if _is_uneven(grid) else grid.spacing))
    cycle = _v_cycle(fixed, widths, anchor * target.size, grid)

    def masked(u: Array) -> Array:
        return u if grid.wall is None else grid.wall.masked(u)

    def apply(u: Array) -> Array:
        if operator is not None:
            return operator(masked(u))
        return _apply(links, leak, u) + anchor * fnp.mean(u)

    def solve(apply: Operator, target: Array) -> tuple[Array, Array]:
        """The solution is NaN unless it converged."""
        scaled, unit = ops.rescaled(masked(target), tuple(range(target.ndim)))
        goal = rtol * fnp.linalg.vector_norm(scaled)
        problem = KrylovProblem(apply, lambda residual: masked(cycle(residual)), goal, maxiter)
        x, iterations, has_converged = (_by_bicgstab if is_complex else _by_cg)(problem, scaled)
        return x * fnp.where(has_converged & fnp.isfinite(goal), unit, fnp.nan), iterations

    return lax.custom_linear_solve(apply, target, solve, symmetric=True, has_aux=True)


def _by_cg(problem: KrylovProblem, target: Array) -> tuple[Array, Array, Array]:
    found = conjugate_gradients(problem, target)
    return found.x, found.iterations, found.error <= problem.tolerance


def _by_bicgstab(problem: KrylovProblem, target: Array) -> tuple[Array, Array, Array]:
    x, iterations = stabilised_biconjugate_gradients(problem, target)
    # It also stops at a breakdown. Rounding may keep the true residual above the tolerance.
    error, size = (fnp.linalg.vector_norm(each) for each in (target - problem.multiply(x), target))
    is_early = (iterations < problem.budget) & (error**2 <= problem.tolerance * size)
    return x, iterations, is_early | (error <= problem.tolerance)
