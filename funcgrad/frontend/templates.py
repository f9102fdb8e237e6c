"""Turns the interpreter's values into Arrays, and into a recipe for the real objects from those."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core import tree
from funcgrad.core.array import Array, with_weak_type
from funcgrad.core.types import NDArray
from funcgrad.frontend import integers, kinds, ragged, unsigned
from funcgrad.frontend.attempt import Proxy, Value, attempt, described, refuse
from funcgrad.frontend.forms import GroupForm, NumberForm, Rows, ValueForm, rows_in
from funcgrad.frontend.kinds import Either
from funcgrad.frontend.memory import Memory, dense
from funcgrad.frontend.slots import (
    AttributeSlot,
    blank_instance,
    own_names,
    replace_contents,
    set_own_attribute,
)
from funcgrad.frontend.symbols import insist_on
from funcgrad.frontend.views import View


class RunValues(NamedTuple):
    """One run: the values of the leaves, the caller's objects, and what has been built so far."""

    leaves: Sequence[Value]
    objects: Sequence[Value]
    built: dict[int, Value]


Recipe: TypeAlias = Callable[[RunValues], Value]


class Deferred(Proxy):
    """A string or an exception that is made from traced values, and so only at run time."""

    description = "text that is made from traced values"

    def __init__(self, function: Callable[..., Value], *args: Value, **kwargs: Value):
        template = Template()
        arguments = template.recipe((args, kwargs))
        self.leaves = template.leaves

        def make(*leaves: NDArray) -> Value:
            args, kwargs = arguments(RunValues(leaves, (), {}))
            return function(*args, **kwargs)

        self.make = make
        attempt().born(self)

    def _needed(self, *others: object) -> NoReturn:
        insist_on(self.leaves, "This text")

    __hash__ = __eq__ = _needed


class Template:
    """Its recipes give NumPy's and Python's types. They keep shared objects and views shared."""

    def __init__(self, originals: dict[int, int] | None = None):
        self.leaves: list[Array] = []
        # By the id of a stand-in, the position of the caller's object.
        self._originals = originals or {}
        self._recipes: dict[int, tuple[Recipe, Value]] = {}

    def leaf(self, x: Value) -> Recipe:
        if not isinstance(x, Array):
            return lambda outcome: x
        self.leaves.append(with_weak_type(x, False))
        position = len(self.leaves) - 1
        return lambda outcome: outcome.leaves[position]

    def recipe(self, value: Value) -> Recipe:
        if isinstance(value, Array):
            return self.scalar(value)
        if id(value) in self._originals:
            position = self._originals[id(value)]
            return lambda outcome: outcome.objects[position]
        if kinds.is_constant(value):
            return lambda outcome: value
        key = id(value)
        if key not in self._recipes:
            self._recipes[key] = functools.partial(_cyclic, type(value)), value
            self._recipes[key] = self.new(value), value
        make = self._recipes[key][0]

        def once(outcome: RunValues) -> Value:
            if key not in outcome.built:
                outcome.built[key] = make(outcome)
            return outcome.built[key]

        return once

    def scalar(self, x: Array) -> Recipe:
        number = self.leaf(unsigned.bits_of(x) if unsigned.is_unsigned(x) else x)
        return (lambda run: number(run).item()) if x.weak_type else lambda run: number(run)[()]

    def new(self, value: Value) -> Recipe:
        if isinstance(value, View):
            return self.array(value)
        if isinstance(value, Memory):
            return self._memory(value)
        if isinstance(value, Either):
            return self.choice(value)
        if isinstance(value, Deferred):
            leaves, make = list(map(self.leaf, value.leaves)), value.make
            return lambda outcome: make(*(leaf(outcome) for leaf in leaves))
        if (rows := rows_in(value)) is not None:
            return self.rows(rows)
        if kinds.is_tuple(value) or type(value) in kinds.CONTAINERS:
            return self._container(value)
        if kinds.is_plain_class(type(value)):
            return self._object(value)
        if isinstance(value, Proxy) or ops.holds_tracer(tree.leaves(value)):
            refuse(f"fg.imperative cannot pass out {described(value)}.")
        return lambda outcome: copy.deepcopy(value)

    def _container(self, value: Value) -> Recipe:
        kind, is_dict = type(value), isinstance(value, dict)
        keys, parts = list(value) if is_dict else (), value.values() if is_dict else value
        recipes = list(map(self.recipe, parts))
        model = None if isinstance(value, tuple) else copy.copy(value)

        def make(outcome: RunValues) -> Value:
            items = [recipe(outcome) for recipe in recipes]
            if model is None:
                return kinds.tuple_like(kind, items)
            made = copy.copy(model)
            replace_contents(made, dict(zip(keys, items, strict=True)) if is_dict else items)
            return made

        return make

    def _object(self, value: Value) -> Recipe:
        names = attempt().outside.attribute_names(value) or own_names(value)
        parts = {name: self.recipe(AttributeSlot(value, name).get()) for name in names}
        kind = type(value)

        def make(outcome: RunValues) -> Value:
            made = blank_instance(kind)
            for name, part in parts.items():
                set_own_attribute(made, name, part(outcome))
            return made

        return make

    def choice(self, value: Either) -> Recipe:
        index, options = self.leaf(value.index), list(map(self.recipe, value.options))
        return lambda outcome: options[index(outcome)](outcome)

    def rows(self, rows: Rows) -> Recipe:
        length, columns, form = (
            self.leaf(rows.length),
            list(map(self.leaf, rows.columns)),
            rows.item,
        )

        def make(outcome: RunValues) -> Value:
            used = [column(outcome)[: length(outcome)] for column in columns]
            return [self.item(form, iter(row)) for row in zip(*used, strict=True)]

        return make

    @classmethod
    def item(cls, form: ValueForm, leaves: Value) -> Value:
        if isinstance(form, GroupForm):
            return form.assembled([cls.item(part, leaves) for part in form.parts])
        leaf = next(leaves)
        if not isinstance(form, NumberForm) or not form.is_weak:
            return leaf.copy()
        return with_weak_type(leaf, True) if isinstance(leaf, Array) else leaf.item()

    def _memory(self, memory: Memory) -> Recipe:
        """It is the caller's own array if that is what it turns out to be."""
        own, shape = self.leaf(dense(memory.read())), memory.type.shape
        rivals = [
            (self.leaf(integers.traced_flag(overlap.holds)), self.recipe(rival))
            for rival, overlap in memory.rivals.items()
            if overlap.is_exact and id(rival) in self._originals and rival.type.shape == shape
        ]
        return lambda run: next((make for holds, make in rivals if holds(run)), own)(run)

    def array(self, view: View) -> Recipe:
        memory, part, frame = self.recipe(view.memory), view.part, view.map.frame
        if view.is_whole and not view.is_ragged and frame == view.memory.type.shape:
            return memory
        start, sizes = list(map(self.leaf, view.map.start)), list(map(self.leaf, view.sizes))
        steps = [list(map(self.leaf, axis.steps)) for axis in view.map.axes]
        is_writable = view.is_writable

        def make(outcome: RunValues) -> NDArray:
            base = memory(outcome).reshape(frame)
            base = getattr(base, part) if part else base
            corner = base[(*(slice(max(x(outcome), 0), None) for x in start), ...)]
            strides = [int(np.dot([x(outcome) for x in each], base.strides)) for each in steps]
            shape = [int(size(outcome)) for size in sizes]
            return np.lib.stride_tricks.as_strided(corner, shape, strides, writeable=is_writable)

        return make


def _cyclic(kind: type, outcome: RunValues) -> Value:
    refuse(f"fg.imperative cannot pass out a new {kind.__name__} that contains itself.")


class TracedTemplate(Template):
    """Its recipes give Arrays, for a transform. Their types and shapes cannot depend on values."""

    def scalar(self, x: Array) -> Recipe:
        number, is_weak = self.leaf(x), x.weak_type
        return lambda outcome: with_weak_type(number(outcome), is_weak)

    def array(self, view: View) -> Recipe:
        numbers = ragged.with_static_shape(view.read(), "a result under a transform")
        return self.leaf(ragged.padded_of(numbers))

    def choice(self, value: Either) -> Recipe:
        refuse(
            "Under a transform, the type and the shape of a result cannot depend on a branch.",
            fix="Return the same kind of value on every path.",
        )

    def rows(self, rows: Rows) -> Recipe:
        if not isinstance(rows.length, int):
            insist_on(rows.length, "The length of a list in a result under a transform")
        return super().rows(rows)
