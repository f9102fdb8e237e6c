"""How a value passes the point where two paths meet, at the end of a branch or the top of a loop.

A form says what is the same on all paths. The rest is packed into Arrays, its leaves, and a new
value is built from those. Forms only grow, so tracing a loop's body again and again settles them.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array, Concrete, scalar, with_weak_type
from funcgrad.core.errors import ListCapacityError
from funcgrad.core.types import BOOL, INT64, PYTHON_SCALAR_DTYPES, UINT64, ArrayType, DType, Shape
from funcgrad.frontend import integers, kinds, ragged, unsigned
from funcgrad.frontend.attempt import Proxy, Value, attempt, born
from funcgrad.frontend.integers import Flag, Integer
from funcgrad.frontend.kinds import Either
from funcgrad.frontend.memory import Memory, dense
from funcgrad.frontend.ragged import Extent
from funcgrad.frontend.slots import UNUSED, blank_instance, own_attribute, set_own_attribute
from funcgrad.frontend.views import IndexMap, View, ViewAxis, as_value
from funcgrad.transforms.state.places import same

INTEGER = ArrayType((), INT64)


class Leaf(NamedTuple):
    # None where this path has no such part.
    array: Array | None
    # If it holds the elements of an array: which array that is, under each condition.
    sources: tuple[tuple[Flag, View], ...] = ()
    # Whether it is a length or a mask, which several arrays may well share.
    is_layout: bool = False


class Packing:
    """Notes the containers that were taken apart, and what was made in their place."""

    def __init__(self, start: int):
        # Objects that were born after this are new on their path.
        self.start = start
        self.containers: list[object] = []
        self.made: list[object] = []
        # The new arrays, by the position of their leaves.
        self.memories: dict[int, Memory] = {}


# The leaves that are still to be used, each with its position.
Leaves = Iterator[tuple[int, Array]]


class ValueForm:
    def types(self) -> list[ArrayType]:
        return []

    def split(self, value: Value, packing: Packing) -> list[Leaf]:
        return []

    def build(self, leaves: Leaves, packing: Packing) -> Value:
        raise NotImplementedError

    def pack(self, value: Value, packing: Packing) -> list[Leaf]:
        if value is UNUSED:
            return [Leaf(None)] * len(self.types())
        if not isinstance(value, Either):
            return self.split(value, packing)
        tests = [integers.as_flag(value.index == k) for k in range(len(value.options))]
        packed = [self.pack(option, packing) for option in value.options]
        return [_chosen(tests, leaves) for leaves in zip(*packed, strict=True)]


def _chosen(tests: Sequence[Flag], leaves: Sequence[Leaf]) -> Leaf:
    array, sources = None, []
    for test, leaf in zip(tests, leaves, strict=True):
        if leaf.array is not None:
            flag = integers.traced_flag(test)
            array = leaf.array if array is None else ops.select(flag, leaf.array, array)
            sources += [(integers.both(test, holds), view) for holds, view in leaf.sources]
    return Leaf(array, tuple(sources))


@dataclasses.dataclass(frozen=True)
class UnusedForm(ValueForm):
    def build(self, leaves: Leaves, packing: Packing) -> Value:
        return UNUSED


@dataclasses.dataclass(frozen=True, eq=False)
class FixedForm(ValueForm):
    """One value that existed before the paths parted. `opened` is its form if it meets another."""

    value: Value
    opened: ValueForm | None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FixedForm):
            return False
        x, y = self.value, other.value
        if isinstance(x, View) and isinstance(y, View):
            alike = (x.memory, x.part, x.is_writable) == (y.memory, y.part, y.is_writable)
            maps = [(each.frame, each.start, each.axes) for each in (x.map, y.map)]
            return alike and maps[0] == maps[1]
        return same(x, y)

    def build(self, leaves: Leaves, packing: Packing) -> Value:
        return self.value


@dataclasses.dataclass(frozen=True)
class NumberForm(ValueForm):
    dtype: DType
    # Whether it is a scalar of Python's own.
    is_weak: bool

    @staticmethod
    def of(x: Value) -> NumberForm:
        if unsigned.is_unsigned(x):
            return UNSIGNED
        return NumberForm(PYTHON_SCALAR_DTYPES.get(type(x)) or x.dtype, ops.is_weak(x))

    def types(self) -> list[ArrayType]:
        return [ArrayType((), self.dtype)]

    def split(self, value: Value, packing: Packing) -> list[Leaf]:
        if self == UNSIGNED:
            return [Leaf(unsigned.bits_of(value))]
        return [Leaf(ops.as_dtype(value, self.dtype))]

    def build(self, leaves: Leaves, packing: Packing) -> Value:
        if self == UNSIGNED:
            return unsigned.from_bits(next(leaves)[1])
        return as_value(with_weak_type(next(leaves)[1], self.is_weak))


# A Python integer that is not negative, and may need all 64 bits.
UNSIGNED = NumberForm(UINT64, True)


@dataclasses.dataclass(frozen=True)
class ShapeForm:
    """Bounds on the axes of an array, and along which of them the length varies."""

    bounds: Shape
    varies: tuple[bool, ...]
    # The axis along which a loop keeps it growing. Its bound is then room, which may run out.
    growing: int | None = None

    @staticmethod
    def of(view: View) -> ShapeForm:
        return ShapeForm(view.map.shape, tuple(not isinstance(x, int) for x in view.map.extents))

    def widened(self, other: ShapeForm) -> ShapeForm:
        columns = zip(self.bounds, other.bounds, self.varies, other.varies, strict=True)
        varies = tuple(x != y or any(flags) for x, y, *flags in columns)
        pairs = enumerate(zip(self.bounds, other.bounds, strict=True))
        bounds = tuple(x if axis == self.growing else max(x, y) for axis, (x, y) in pairs)
        return ShapeForm(bounds, varies, self.growing)

    def types(self) -> list[ArrayType]:
        return [INTEGER] * sum(self.varies)

    def split(self, view: View) -> list[Leaf]:
        sizes = list(map(integers.traced_integer, view.sizes))
        if (axis := self.growing) is not None:
            what = f"An array has outgrown its room for {self.bounds[axis]} rows in this loop."
            fits, fix = (
                sizes[axis] <= self.bounds[axis],
                "Make it at its final size, and fill it in.",
            )
            sizes[axis] = integers.guarded(sizes[axis], fits, ListCapacityError, what, fix)
        pairs = zip(sizes, self.varies, strict=True)
        return [Leaf(size, is_layout=True) for size, varies in pairs if varies]

    def build(self, leaves: Leaves) -> list[Extent]:
        def extent(bound: int) -> Extent:
            size = integers.settled(next(leaves)[1])
            return ragged.extent_of(integers.least(integers.greatest(size, 0), bound), bound)

        pairs = zip(self.bounds, self.varies, strict=True)
        return [extent(bound) if varies else bound for bound, varies in pairs]


@dataclasses.dataclass(frozen=True)
class ArrayForm(ValueForm):
    """An array that gets a memory of its own."""

    dtype: DType
    shape: ShapeForm
    is_row_major: bool
    is_frozen: bool
    # Whether a mask has picked its rows on some path.
    is_picked: bool = False

    @staticmethod
    def of(view: View) -> ArrayForm:
        is_row_major = view.is_whole and view.memory.is_row_major
        is_frozen = view.memory.is_frozen or not view.is_writable
        return ArrayForm(view.dtype, ShapeForm.of(view), is_row_major, is_frozen, view.is_picked)

    @property
    def has_mask(self) -> bool:
        """Then its rows stay where they are, so that `x = x[keep]` in a loop moves nothing."""
        return self.is_picked and self.shape.growing is None

    def types(self) -> list[ArrayType]:
        masks = [ArrayType(self.shape.bounds[:1], BOOL)] * self.has_mask
        return [ArrayType(self.shape.bounds, self.dtype), *self.shape.types(), *masks]

    def split(self, value: View, packing: Packing) -> list[Leaf]:
        numbers = ragged.compacted(value.read(), range(self.has_mask, value.ndim))
        elements = ragged.resized(ragged.cleared(numbers), self.shape.bounds)
        leaves = [Leaf(elements, ((True, value),)), *self.shape.split(value)]
        if self.has_mask:
            mask = ragged.flags_of(ragged.extents_of(numbers)[0])
            leaves.append(Leaf(ragged.resized(mask, self.shape.bounds[:1]), is_layout=True))
        return leaves

    def build(self, leaves: Leaves, packing: Packing) -> Value:
        position, elements = next(leaves)
        extents = self.shape.build(leaves)
        if self.has_mask:
            size = integers.traced_integer(ragged.size_of(extents[0]))
            extents[0] = ragged.Length(size, len(elements), next(leaves)[1])
        elements = ragged.resized(elements, tuple(map(ragged.bound_of, extents)))
        view = View.of(ragged.with_extents(elements, extents, is_cleared=True), self.is_row_major)
        view.memory.is_frozen = self.is_frozen
        packing.memories[position] = view.memory
        return view


@dataclasses.dataclass(frozen=True)
class WindowForm(ValueForm):
    """A part of an older array, such as `a[i]`. Only where it lies is passed on."""

    memory: Memory
    frame: Shape
    steps: tuple[tuple[Integer, ...], ...]
    part: str
    is_writable: bool
    shape: ShapeForm

    def types(self) -> list[ArrayType]:
        return [INTEGER] * len(self.frame) + self.shape.types()

    def split(self, value: View, packing: Packing) -> list[Leaf]:
        return [
            *(Leaf(integers.traced_integer(x)) for x in value.map.start),
            *self.shape.split(value),
        ]

    def build(self, leaves: Leaves, packing: Packing) -> Value:
        start = tuple(integers.settled(next(leaves)[1]) for _ in self.frame)
        axes = tuple(map(ViewAxis, self.shape.build(leaves), self.steps))
        return View(self.memory, IndexMap(self.frame, start, axes), self.part, self.is_writable)


@dataclasses.dataclass(frozen=True)
class GroupForm(ValueForm):
    """A tuple, a list, a dict or an object, with a form for each of its `keys`."""

    kind: type
    keys: tuple[Value, ...]
    parts: tuple[ValueForm, ...]

    def types(self) -> list[ArrayType]:
        return [type for part in self.parts for type in part.types()]

    def split(self, value: Value, packing: Packing) -> list[Leaf]:
        if not isinstance(value, tuple):
            packing.containers.append(value)
        pairs = zip(self.parts, (part_of(value, key) for key in self.keys), strict=True)
        return [leaf for form, part in pairs for leaf in form.pack(part, packing)]

    def build(self, leaves: Leaves, packing: Packing) -> Value:
        made = self.assembled([form.build(leaves, packing) for form in self.parts])
        packing.made.append(made)
        return born(made)

    def assembled(self, parts: list[Value]) -> Value:
        if issubclass(self.kind, tuple | list):
            return parts if self.kind is list else kinds.tuple_like(self.kind, parts)
        named = dict(zip(self.keys, parts, strict=True))
        if self.kind is dict:
            return named
        made = blank_instance(self.kind)
        for key, part in named.items():
            set_own_attribute(made, key, part)
        return made


def part_of(group: Value, key: Value) -> Value:
    return group[key] if isinstance(group, tuple | list | dict) else own_attribute(group, key)


class Rows(Proxy):
    """The items of a list whose length or indices are traced. It is the only thing in that list."""

    description = "a list whose items are found at run time"

    def __init__(self, item: ValueForm, columns: Sequence[Array], length: Integer):
        # For each leaf of an item, a column has a row for every item that there is room for.
        self.item, self.columns, self.length = item, columns, length

    @property
    def capacity(self) -> int:
        return len(self.columns[0]) if self.columns else 0


def rows_in(value: Value) -> Rows | None:
    return value[0] if type(value) is list and value and isinstance(value[0], Rows) else None


def item_leaves(form: ValueForm, item: Value) -> list[Array]:
    """The row for an item. The list holds copies, so what they were made from must not change."""
    packing = Packing(0)
    leaves = form.pack(item, packing)
    attempt().frozen.update(map(id, packing.containers))
    for _, view in (source for leaf in leaves for source in leaf.sources):
        view.memory.freeze()
    return filled_in(leaves, form.types())


def filled_in(leaves: Sequence[Leaf], types: Sequence[ArrayType]) -> list[Array]:
    blanks = (functools.partial(ops.scratch if x.shape else ops.zeros, x) for x in types)
    return [
        blank() if x.array is None else x.array for x, blank in zip(leaves, blanks, strict=True)
    ]


@dataclasses.dataclass(frozen=True)
class RowsForm(ValueForm):
    item: ValueForm
    capacity: int

    def types(self) -> list[ArrayType]:
        return [INTEGER, *(type.stacked(self.capacity) for type in self.item.types())]

    def rows_of(self, items: list[Value]) -> Rows:
        rows, types = rows_in(items), self.types()[1:]
        if rows is None:
            by_leaf = zip(*(item_leaves(self.item, item) for item in items), strict=True)
            rows = Rows(self.item, list(map(_stacked, by_leaf)), len(items))
        pairs = zip(rows.columns, types, strict=False)
        columns = [ragged.resized(ops.convert(x, type.dtype), type.shape) for x, type in pairs]
        return Rows(self.item, columns or list(map(ops.zeros, types)), rows.length)

    def split(self, value: list[Value], packing: Packing) -> list[Leaf]:
        packing.containers.append(value)
        rows = self.rows_of(value)
        return list(map(Leaf, [integers.traced_integer(rows.length), *rows.columns]))

    def build(self, leaves: Leaves, packing: Packing) -> Value:
        length, *columns = (next(leaves)[1] for _ in self.types())
        packing.made.append(born([Rows(self.item, columns, integers.settled(length))]))
        return packing.made[-1]


def _stacked(rows: Sequence[Array]) -> Array:
    if all(isinstance(row, Concrete) for row in rows):
        return dense(np.stack([row._value for row in rows]))
    return ops.concatenate([ops.reshape(row, (1, *row.shape)) for row in rows], 0)


def index_leaf(position: int) -> Leaf:
    return Leaf(scalar(position, INT64))
