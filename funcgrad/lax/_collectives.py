"""Communication between the examples of a `vmap` that has an `axis_name`."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

from funcgrad import numpy as fnp
from funcgrad import primitives as ops
from funcgrad.core import tree
from funcgrad.core.array import Array
from funcgrad.core.trace import BatchAxis
from funcgrad.core.tree import PyTree
from funcgrad.core.types import BOOL, INT64
from funcgrad.numpy._arguments import normalize_axis

__all__ = ["all_gather", "axis_index", "axis_size", "pmax", "pmean", "pmin", "psum"]


def _axes(axis_name: Hashable) -> list[BatchAxis]:
    names = axis_name if isinstance(axis_name, tuple | list) else (axis_name,)
    return [ops.named_axis(name) for name in names]


def axis_size(axis_name: Hashable) -> int:
    """The number of examples along a named axis, or along a tuple of them together."""
    return math.prod(axis.size for axis in _axes(axis_name))


def axis_index(axis_name: Hashable) -> Array:
    """This example's position along a named axis."""
    first, *others = _axes(axis_name)
    position = ops.axis_index(over=first)
    for axis in others:
        position = position * axis.size + ops.axis_index(over=axis)
    return position


def psum(x: PyTree, axis_name: Hashable) -> Any:
    """The sum of each leaf over the examples. That of a Python number is a Python number."""

    def total(leaf: Any) -> Any:
        if type(leaf) in (bool, int, float, complex):
            return leaf * axis_size(axis_name)
        value = fnp.asarray(leaf)
        value = ops.convert(value, INT64) if value.dtype == BOOL else value
        for axis in _axes(axis_name):
            value = ops.all_sum(value, over=axis)
        return value

    return tree.tree_map(total, x)


def pmean(x: PyTree, axis_name: Hashable) -> Any:
    """The mean of each leaf over the examples."""
    return tree.tree_map(lambda total: total / axis_size(axis_name), psum(x, axis_name))


def _extreme(reduction: Callable[..., Array], x: PyTree, axis_name: Hashable) -> Any:
    return tree.tree_map(lambda leaf: reduction(leaf, 0), all_gather(x, axis_name))


def pmax(x: PyTree, axis_name: Hashable) -> Any:
    """The maximum of each leaf over the examples."""
    return _extreme(fnp.max, x, axis_name)


def pmin(x: PyTree, axis_name: Hashable) -> Any:
    """The minimum of each leaf over the examples."""
    return _extreme(fnp.min, x, axis_name)


def all_gather(x: PyTree, axis_name: Hashable, *, axis: int = 0, tiled: bool = False) -> Any:
    """The values of all examples, stacked along `axis`, or concatenated along it if `tiled`."""

    def gathered(leaf: Any) -> Array:
        value = fnp.asarray(leaf)
        shape, count = value.shape, axis_size(axis_name)
        for each in reversed(_axes(axis_name)):
            value = ops.all_gather(value, over=each)
        place = normalize_axis(axis, len(shape) + (not tiled))
        value = ops.move_axis(ops.reshape(value, (count, *shape)), 0, place)
        if not tiled:
            return value
        return ops.reshape(value, (*shape[:place], count * shape[place], *shape[place + 1 :]))

    return tree.tree_map(gathered, x)
