"""Boundary conditions, and which side of a grid each one belongs to."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from funcgrad import Array
from funcgrad import numpy as fnp
from funcgrad.errors import ArgumentError
from funcgrad.pde._grid import Grid, check_fits, in_precision_of
from funcgrad.tree_util import Partial, register_pytree_node_class


class Condition:
    """a u + b du/dn = value, with n the outward normal. It is a pytree of its `_parameters`."""

    _parameters: ClassVar[tuple[str, ...]] = ()
    a: Any
    b: Any
    value: Any

    def _store(self, *values: Any) -> None:
        for name, value in zip(self._parameters, values, strict=True):
            # A bare function would be a leaf, which no transform accepts.
            is_bare = callable(value) and not isinstance(value, Partial)
            setattr(self, name, Partial(value) if is_bare else value)

    def tree_flatten(self) -> tuple[list[Any], None]:
        return [getattr(self, name) for name in self._parameters], None

    @classmethod
    def tree_unflatten(cls, _: None, children: Any) -> Self:
        condition = object.__new__(cls)
        vars(condition).update(zip(cls._parameters, children, strict=True))
        return condition

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.tree_flatten()[0]))})"


@register_pytree_node_class
class Dirichlet(Condition):
    """u = value: a number, an array over the side, or a function of the coordinates."""

    _parameters = ("value",)
    a, b = 1.0, 0.0

    def __init__(self, value: Any = 0.0):
        self._store(value)


@register_pytree_node_class
class Neumann(Condition):
    """du/dn = value, where n points out of the box."""

    _parameters = ("value",)
    a, b = 0.0, 1.0

    def __init__(self, value: Any = 0.0):
        self._store(value)


@register_pytree_node_class
class Robin(Condition):
    """a u + b du/dn = value, where n points out of the box. All three may vary along the side."""

    _parameters = ("a", "b", "value")

    def __init__(self, a: Any, b: Any, value: Any = 0.0):
        if all(isinstance(factor, int | float) and factor == 0 for factor in (a, b)):
            raise ArgumentError("Robin(0, 0) says nothing about u.", fix="Make a or b nonzero.")
        self._store(a, b, value)


@register_pytree_node_class
class Extrapolate(Condition):
    """No condition, and so one-sided differences: for an outflow, or a field that is known."""


Conditions: TypeAlias = Condition | Mapping[str, Condition] | list[Any] | tuple[Any, ...] | None
_EXAMPLE = (
    'Write bc=Dirichlet(0) for all sides, or bc={"x-": Dirichlet(0), "x+": Neumann(0), ...}.'
    " If an axis wraps around, say so in the Grid's periodic= instead."
)


def conditions_on(axis: int, grid: Grid, bc: Conditions) -> list[Condition]:
    """Those at the low and the high end of an axis, or none if it is periodic."""
    given = _by_side(grid, bc)
    sides = [] if grid.periodic[axis] else [grid.names[axis] + end for end in "-+"]
    for side in sides:
        if side not in given:
            raise ArgumentError(f"The side {side!r} has no boundary condition.", fix=_EXAMPLE)
    return [given[side] for side in sides]


def _by_side(grid: Grid, bc: Conditions) -> dict[str, Condition]:
    walled = [name for name, wraps in zip(grid.names, grid.periodic, strict=True) if not wraps]
    if isinstance(bc, Condition):
        # On a grid without walls, the first axis reports the contradiction.
        bc = dict.fromkeys(walled or grid.names, bc)
    if not isinstance(bc, Mapping | None):
        raise ArgumentError(f"bc={bc!r} is not a boundary condition.", fix=_EXAMPLE)
    given: dict[str, Condition] = {}
    for key, condition in (bc or {}).items():
        _check_entry(key, condition, grid)
        for side in [key] if key[1:] else [key + "-", key + "+"]:
            if side in given:
                raise ArgumentError(
                    f"The side {side!r} has two boundary conditions.",
                    fix=f"Give either {side[0]!r}, or '{side[0]}-' and '{side[0]}+'.",
                )
            given[side] = condition
    return given


def _check_entry(key: Any, condition: Any, grid: Grid) -> None:
    known = [name + end for name in grid.names for end in ("", "-", "+")]
    if key not in known:
        raise ArgumentError(f"The grid has no side {key!r}.", fix=f"Use one of {known}.")
    if not isinstance(condition, Condition):
        raise ArgumentError(f"bc[{key!r}]={condition!r} is not a boundary condition.", fix=_EXAMPLE)
    if grid.periodic[grid.names.index(key[0])]:
        raise ArgumentError(
            f"The axis {key[0]!r} is periodic, which contradicts {condition}.",
            fix="Leave the condition out, or make the axis not periodic in the Grid.",
        )


class Wall(NamedTuple):
    """A condition's terms, as numbers or as arrays that broadcast to one layer of cells."""

    a: Any
    b: Any
    value: Any


def wall_terms(condition: Condition, u: Array, grid: Grid, axis: int, end: int) -> Wall:
    """The condition at the low (0) or the high (1) end of an axis."""
    along = axis - grid.ndim
    side_shape = tuple(np.delete(u.shape, along).tolist())

    def on_side(term: Any) -> Any:
        if isinstance(term, int | float):
            return float(term)
        if callable(term):
            centres = list(grid.axes)
            centres[axis] = np.array([grid.bounds[axis][end]])
            term = term(*(x.squeeze(axis) for x in np.meshgrid(*centres, indexing="ij")))
        array = in_precision_of(u, term)
        check_fits(array, side_shape, f"The condition on '{grid.names[axis]}{'-+'[end]}'")
        return fnp.expand_dims(fnp.broadcast_to(array, side_shape), along) if array.ndim else array

    return Wall(on_side(condition.a), on_side(condition.b), on_side(condition.value))
