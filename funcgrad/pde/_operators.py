"""Centred differences of second and fourth order."""

from __future__ import annotations

from typing import Any

from funcgrad import Array
from funcgrad import numpy as fnp
from funcgrad.errors import ArgumentError, DTypeError, ShapeError
from funcgrad.pde._conditions import Conditions, Extrapolate
from funcgrad.pde._ghosts import Closure, Edge, Extended, extend, polynomial, total
from funcgrad.pde._grid import Grid, as_field, axis_number, cut, sampled


def _for_second_derivatives(order: int) -> Closure:
    """Mirroring keeps second order symmetric and conservative, with the interior's step limit."""
    return lambda edge, ghost: (
        edge.mirrored(ghost)
        if order == 2 and edge.wall is not None
        else edge.extrapolated(ghost, order + 1)
    )


def check_option(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ArgumentError(f"{name}={value!r} is not supported.", fix=f"Use one of {choices}.")


def derivative(
    u: Any, grid: Grid, bc: Conditions = None, *, axis: int | str = 0, order: int = 2
) -> Array:
    """The first derivative along one axis, with an error of the given `order`: 2 or 4."""
    check_option("order", order, (2, 4))
    u, axis = as_field(u, grid), axis_number(axis, grid)
    at, spacing = extend(u, grid, bc, axis, order // 2, polynomial(order)).shifted, grid.spacing
    if order == 2:
        return (at(1) - at(-1)) * (0.5 / spacing[axis])
    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) * (1 / (12 * spacing[axis]))


def _derivatives(u: Array, grid: Grid, bc: Conditions, order: int) -> list[Array]:
    return [derivative(u, grid, bc, axis=axis, order=order) for axis in range(grid.ndim)]


def _as_vector(v: Any, grid: Grid) -> Array:
    field = as_field(v, grid)
    if field.ndim == grid.ndim or len(field) != grid.ndim:
        raise ShapeError(
            f"A vector field on this grid has shape {(grid.ndim, *grid.shape)}, not {field.shape}.",
            fix="Stack one component for each axis, or pass a list of them.",
        )
    return field


def gradient(u: Any, grid: Grid, bc: Conditions = None, *, order: int = 2) -> Array:
    """The derivatives along all axes, stacked along a new first axis."""
    return fnp.stack(_derivatives(as_field(u, grid), grid, bc, order))


def divergence(v: Any, grid: Grid, bc: Conditions = None, *, order: int = 2) -> Array:
    """The divergence of a field whose first axis holds its components."""
    slopes = _derivatives(_as_vector(v, grid), grid, bc, order)
    return total(slope[axis] for axis, slope in enumerate(slopes))


def curl(v: Any, grid: Grid, bc: Conditions = None, *, order: int = 2) -> Array:
    """The curl of a vector field: a scalar field in 2 dimensions, and a vector field in 3."""
    slopes = _derivatives(_as_vector(v, grid), grid, bc, order)
    if grid.ndim == 1:
        raise ShapeError("There is no curl in one dimension.", fix="Use a grid of 2 or 3 axes.")
    if grid.ndim == 2:
        return slopes[0][1] - slopes[1][0]
    return fnp.stack([slopes[i][j] - slopes[j][i] for i, j in ((1, 2), (2, 0), (0, 1))])


def laplacian(u: Any, grid: Grid, bc: Conditions = None, *, order: int = 2) -> Array:
    """The sum of the second derivatives.

    With `order=2` it is the symmetric finite-volume operator. Solutions of equations with it are
    of second order everywhere, but its own value in the cells that touch a wall is not. With
    `order=4` the value is of fourth order in every cell.
    """
    check_option("order", order, (2, 4))
    u = as_field(u, grid)

    def along(axis: int) -> Array:
        at = extend(u, grid, bc, axis, order // 2, _for_second_derivatives(order)).shifted
        scale = grid.spacing[axis] ** -2
        if order == 2:
            return (at(1) + at(-1) - 2 * u) * scale
        return (16 * (at(1) + at(-1) - 2 * u) - (at(2) + at(-2) - 2 * u)) * (scale / 12)

    return total(map(along, range(grid.ndim)))


def diffusion(
    u: Any,
    coefficient: Any,
    grid: Grid,
    bc: Conditions = None,
    *,
    order: int = 2,
    average: str = "arithmetic",
) -> Array:
    """div(coefficient grad u), as a difference of fluxes through the cells' faces.

    Args:
        coefficient: A number, a real field, or a function of the coordinates.
        order: 2 or 4, as for `laplacian`. Fourth order needs a smooth coefficient.
        average: How second order takes the coefficient to a face. "harmonic" is exact for layers
            of different materials, but lets nothing into a cell whose coefficient is zero.
    """
    check_option("order", order, (2, 4))
    check_option("average", average, ("arithmetic", "harmonic") if order == 2 else ("arithmetic",))
    u = as_field(u, grid)
    k = sampled(coefficient, u, grid, "The coefficient")
    if not k.ndim:
        return k * laplacian(u, grid, bc, order=order)
    k = fnp.broadcast_to(k, k.shape[: -grid.ndim] + grid.shape)

    def along(axis: int) -> Array:
        field = extend(u, grid, bc, axis, order - 1, _for_second_derivatives(order))
        if order == 4:
            return _fourth_order_diffusion(field, k, grid, axis) * grid.spacing[axis] ** -2
        behind, ahead = face_coefficients(k, grid, axis, average)
        net_flux = ahead * (field.shifted(1) - u) - behind * (u - field.shifted(-1))
        return net_flux * grid.spacing[axis] ** -2

    return total(map(along, range(grid.ndim)))


def _no_conditions(grid: Grid) -> Conditions:
    return None if all(grid.periodic) else Extrapolate()


def _coefficient_at_wall(edge: Edge, _: int) -> Array:
    """Extrapolated, since the nearest cell's value would make a given flux first-order."""
    nearest = edge.layer(0)
    if edge.u.shape[edge.axis] == 1:
        return nearest
    change, limit = (nearest - edge.layer(1)) / 2, fnp.abs(nearest) / 2
    # The limit keeps the sign of a coefficient that jumps next to the wall.
    return nearest + fnp.clip(change, -limit, limit)


def face_coefficients(k: Array, grid: Grid, axis: int, average: str) -> tuple[Array, Array]:
    """The coefficient on the face behind each cell, and on the face ahead of it."""
    if k.dtype.kind == "c":
        raise DTypeError("A coefficient that varies must be real.", fix="Treat its parts in turn.")

    def mean(left: Array, right: Array) -> Array:
        if average == "arithmetic":
            return (left + right) * 0.5
        return 2 * left * right / fnp.where(left + right == 0, 1, left + right)

    ends = extend(k, grid, _no_conditions(grid), axis, 1, _coefficient_at_wall)
    if grid.periodic[axis]:
        return mean(ends.shifted(-1), k), mean(k, ends.shifted(1))
    inner = mean(cut(k, ends.axis, 0, -1), cut(k, ends.axis, 1, None))
    return (
        fnp.concatenate([ends.before, inner], ends.axis),
        fnp.concatenate([inner, ends.after], ends.axis),
    )


def _fourth_order_diffusion(field: Extended, k: Array, grid: Grid, axis: int) -> Array:
    """Staggered differences, from fluxes on all faces and on one more beyond each wall."""
    coefficient = extend(k, grid, _no_conditions(grid), axis, 3, polynomial(4))

    def staggered_difference(values: list[Array]) -> Array:
        return (27 * (values[2] - values[1]) - (values[3] - values[0])) * (1 / 24)

    near = [coefficient.shifted(offset, 3) for offset in range(-3, 1)]
    on_faces = (9 * (near[1] + near[2]) - (near[0] + near[3])) * (1 / 16)
    flux = on_faces * staggered_difference([field.shifted(offset, 3) for offset in range(-3, 1)])
    return staggered_difference([cut(flux, field.axis, i, i + grid.shape[axis]) for i in range(4)])
