"""Upwind and WENO5 differences, for transport and for conservation laws."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from funcgrad import Array
from funcgrad import numpy as fnp
from funcgrad.errors import DTypeError, ShapeError
from funcgrad.pde._conditions import Conditions
from funcgrad.pde._ghosts import Closure, Edge, extend, polynomial, total
from funcgrad.pde._grid import Grid, as_field, axis_number, cut, sampled
from funcgrad.pde._operators import check_option

# A wall's ghosts are half mirrored when two extrapolations differ by this share of the variation.
_ROUGH = 0.01


def _unit(values: Sequence[Array]) -> Array:
    """Of the size of the values and never zero. Dividing by it makes a scheme free of units."""
    size = total(map(fnp.abs, values))
    return fnp.where(size > fnp.finfo(size.dtype).tiny ** 0.25, size, 1)


def _weno5(values: Sequence[Array]) -> Array:
    """From five values, upwind first, the one on the face after the third.

    The stencils and their roughness are Jiang and Shu's (1996). The weights are those of Borges,
    Carmona, Costa and Don (2008), squared, which keep the order at extrema.
    """
    steps = [ahead - behind for behind, ahead in itertools.pairwise(values)]
    scale = 1 / _unit(steps)
    a, b, c, d = (step * scale for step in steps)
    roughness = [
        13 / 12 * (b - a) ** 2 + 0.25 * (3 * b - a) ** 2,
        13 / 12 * (c - b) ** 2 + 0.25 * (b + c) ** 2,
        13 / 12 * (d - c) ** 2 + 0.25 * (3 * c - d) ** 2,
    ]
    contrast = roughness[0] - roughness[2]
    first, second, third = (
        ideal * (1 + (contrast / (each + 1e-6)) ** 2)
        for ideal, each in zip((0.1, 0.6, 0.3), roughness, strict=True)
    )
    a, b, c, d = steps
    change = first * (5 * b - 2 * a) + second * (b + 2 * c) + third * (4 * c - d)
    return values[2] + change / (6 * (first + second + third))


def _smooth_or_mirrored(edge: Edge, ghost: int) -> Array:
    """Ghosts of high order where the field is smooth, and mirrored ones near a jump."""
    nearby = [edge.mirrored(0), *map(edge.layer, range(6))]
    variation = _unit([ahead - behind for behind, ahead in itertools.pairwise(nearby)])
    doubt = ((edge.extrapolated(0, 5) - edge.extrapolated(0, 4)) / (_ROUGH * variation)) ** 4
    mirrored = edge.mirrored(ghost)
    return mirrored + (edge.extrapolated(ghost, 5) - mirrored) / (1 + doubt)


class _Scheme(NamedTuple):
    # How many cells it reads on each side.
    width: int
    closure: Closure
    reconstruct: Callable[[Sequence[Array]], Array]


_SCHEMES = {
    "upwind": _Scheme(1, polynomial(1), lambda values: values[0]),
    "weno5": _Scheme(3, _smooth_or_mirrored, _weno5),
}


def _scheme_for(u: Array, name: str) -> _Scheme:
    check_option("scheme", name, tuple(_SCHEMES))
    if u.dtype.kind == "c" and name == "weno5":
        raise DTypeError("WENO5 needs a real field.", fix="Stack its real and imaginary parts.")
    return _SCHEMES[name]


def advection(
    u: Any, velocity: Any, grid: Grid, bc: Conditions = None, *, scheme: str = "weno5"
) -> Array:
    """velocity . grad u, with differences from the side that the flow comes from.

    Args:
        velocity: One number or field for each axis, or a function of the coordinates that returns
            them. In one dimension, the component alone will do.
        scheme: "upwind", of first order, or "weno5", of fifth order where `u` is smooth.
    """
    u = as_field(u, grid)
    width, closure, reconstruct = _scheme_for(u, scheme)

    def along(axis: int, component: Any) -> Array:
        speed = sampled(component, u, grid, "A component of the velocity")
        at = extend(u, grid, bc, axis, width, closure).shifted
        steps = [at(offset + 1) - at(offset) for offset in range(-width, width)]
        # Choosing the stencil first halves the work of choosing between two results.
        pairs = zip(steps[:-1], steps[:0:-1], strict=True)
        upwind = [fnp.where(speed > 0, behind, ahead) for behind, ahead in pairs]
        return speed * reconstruct(upwind) * (1 / grid.spacing[axis])

    return total(itertools.starmap(along, enumerate(_components(velocity, grid))))


def _components(velocity: Any, grid: Grid) -> list[Any]:
    if callable(velocity):
        velocity = velocity(*grid.coordinates)
    shape = (len(velocity),) if isinstance(velocity, list | tuple) else fnp.shape(velocity)
    if grid.ndim == 1 and shape[:1] != (1,):
        return [velocity]
    if shape[:1] != (grid.ndim,):
        raise ShapeError(
            f"The velocity needs {grid.ndim} components, but its shape is {shape}.",
            fix="Pass one for each axis, such as (vx, vy).",
        )
    return list(velocity)


def flux_divergence(
    flux: Callable[[Array], Any],
    u: Any,
    grid: Grid,
    bc: Conditions = None,
    *,
    speed: Any,
    axis: int | str | None = None,
    scheme: str = "weno5",
) -> Array:
    """d flux(u) / dx in conservation form, so that shocks move at the right speed.

    Args:
        flux: Maps states to their fluxes, cell by cell. It is also called on ghost cells.
        speed: A bound on the magnitude of the wave speeds, for Lax-Friedrichs splitting. Of a
            field of speeds, the largest is taken.
        axis: The direction of the flux, which a grid of several axes needs. Add one call for each.
        scheme: "upwind" or "weno5".
    """
    u = as_field(u, grid)
    if axis is None and grid.ndim > 1:
        raise ShapeError(
            "flux_divergence differentiates along one axis, and the grid has several.",
            fix='Add up one call with axis="x", one with axis="y", and so on.',
        )
    axis = axis_number(axis or 0, grid)
    width, closure, reconstruct = _scheme_for(u, scheme)
    fastest = fnp.max(fnp.abs(sampled(speed, u, grid, "speed")))
    states = extend(u, grid, bc, axis, width, closure)
    padded = states.shifted(-width, 2 * width)
    fluxes = fnp.asarray(flux(padded))
    if fluxes.shape != padded.shape:
        raise ShapeError(
            f"flux maps states of shape {padded.shape} to shape {fluxes.shape}.",
            fix="Return one flux for each component and cell.",
        )

    def on_faces(part: Array, starts: range) -> Array:
        return reconstruct([cut(part, states.axis, i, i + grid.shape[axis] + 1) for i in starts])

    rightward = on_faces(fluxes + fastest * padded, range(2 * width - 1))
    leftward = on_faces(fluxes - fastest * padded, range(2 * width - 1, 0, -1))
    return fnp.diff(rightward + leftward, axis=states.axis) * (0.5 / grid.spacing[axis])
