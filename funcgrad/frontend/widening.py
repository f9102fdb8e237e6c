"""Finds the form of a value, and the narrowest form that holds two others."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable

import numpy as np

from funcgrad.core.array import Array, Concrete
from funcgrad.core.types import ArrayType, real_dtype
from funcgrad.frontend import kinds
from funcgrad.frontend.attempt import OUTSIDE, Value, attempt, described, refuse
from funcgrad.frontend.forms import (
    INTEGER,
    UNSIGNED,
    ArrayForm,
    FixedForm,
    GroupForm,
    Leaf,
    Leaves,
    NumberForm,
    Packing,
    RowsForm,
    ShapeForm,
    UnusedForm,
    ValueForm,
    WindowForm,
    index_leaf,
    part_of,
    rows_in,
)
from funcgrad.frontend.kinds import Either
from funcgrad.frontend.slots import UNUSED, own_names
from funcgrad.frontend.unsigned import ALL_BITS
from funcgrad.frontend.views import View
from funcgrad.loopir.expression import SMALLEST

# How far into an older object its form is worked out, in case it meets a new one.
_DEEPEST_OLD, _DEEPEST = 3, 12


@dataclasses.dataclass(frozen=True)
class ChoiceForm(ValueForm):
    """Forms that nothing narrower holds together. The first leaf says which one applies."""

    options: tuple[ValueForm, ...]

    def types(self) -> list[ArrayType]:
        return [INTEGER, *(type for option in self.options for type in option.types())]

    def split(self, value: Value, packing: Packing) -> list[Leaf]:
        own = form_of(value, packing.start)
        taken = next(k for k, option in enumerate(self.options) if _merged(option, own) == option)
        parts = (
            x.pack(value if k == taken else UNUSED, packing) for k, x in enumerate(self.options)
        )
        return [index_leaf(taken), *(leaf for part in parts for leaf in part)]

    def build(self, leaves: Leaves, packing: Packing) -> Value:
        index = next(leaves)[1]
        options = [option.build(leaves, packing) for option in self.options]
        return options[index] if isinstance(index, Concrete) else Either(index, options)


def form_of(value: Value, start: int, depth: int = 0) -> ValueForm:
    """Objects that were born after `start` are new, and cannot be passed on as they are."""
    if value is UNUSED:
        return UnusedForm()
    if isinstance(value, Either):
        return joined(*(form_of(option, start, depth) for option in value.options))
    if isinstance(value, View):
        return _form_of_array(value, start)
    if kinds.is_scalar(value):
        fits = type(value) is not int or SMALLEST <= value <= ALL_BITS
        number = NumberForm.of(value) if fits else None
        return number if number and isinstance(value, Array) else FixedForm(value, number)
    if kinds.is_constant(value):
        return FixedForm(value, None)
    is_old = attempt().birth(value) <= start and not kinds.is_tuple(value)
    opened = (
        _form_of_group(value, start, depth)
        if depth < (_DEEPEST_OLD if is_old else _DEEPEST)
        else None
    )
    if is_old and not isinstance(value, slice):
        return FixedForm(value, opened)
    if opened is None:
        refuse(
            f"A loop or a branch makes or changes {described(value)}, which is used after it.",
            fix="Keep numbers and arrays, and tuples, lists, dicts or objects of those.",
        )
    return opened


def _form_of_array(view: View, start: int) -> ValueForm:
    steps = tuple(axis.steps for axis in view.map.axes)
    is_regular = not any(isinstance(step, Array) for each in steps for step in each)
    if attempt().birth(view.memory) > start or not is_regular:
        return ArrayForm.of(view)
    window = WindowForm(
        view.memory, view.map.frame, steps, view.part, view.is_writable, ShapeForm.of(view)
    )
    opened = ArrayForm.of(view) if view.is_whole else window
    return FixedForm(view, opened) if view.map.is_known else opened


def _form_of_group(value: Value, start: int, depth: int) -> ValueForm | None:
    if (rows := rows_in(value)) is not None:
        return RowsForm(rows.item, rows.capacity)
    keys: Iterable[Value]
    if kinds.is_tuple(value) or type(value) is list:
        keys = range(len(value))
    elif type(value) is dict:
        keys = value
    elif kinds.is_plain_class(type(value)) and attempt().birth(value) != OUTSIDE:
        keys = sorted(own_names(value))
    else:
        return None
    parts = tuple(form_of(part_of(value, key), start, depth + 1) for key in keys)
    return GroupForm(type(value), tuple(keys), parts)


def joined(*forms: ValueForm) -> ValueForm:
    options: list[ValueForm] = []
    for form in forms:
        for new in form.options if isinstance(form, ChoiceForm) else [form]:
            for position, option in enumerate(options):
                if (merged := _merged(option, new)) is not None:
                    options[position] = merged
                    break
            else:
                options.append(new)
    return options[0] if len(options) == 1 else ChoiceForm(tuple(options))


def _merged(first: ValueForm, second: ValueForm) -> ValueForm | None:
    if first == second or isinstance(second, UnusedForm):
        return first
    if isinstance(first, UnusedForm):
        return second
    x, y = (form.opened if isinstance(form, FixedForm) else form for form in (first, second))
    if isinstance(x, NumberForm) and isinstance(y, NumberForm):
        return y if _adapts(first, x, y) else x if _adapts(second, y, x) else None
    if isinstance(x, ArrayForm) and isinstance(y, ArrayForm):
        return _merged_arrays(x, y)
    if isinstance(x, WindowForm) and isinstance(y, WindowForm):
        is_alike = dataclasses.replace(x, shape=y.shape) == y
        return dataclasses.replace(x, shape=x.shape.widened(y.shape)) if is_alike else None
    if isinstance(first, FixedForm) and isinstance(second, FixedForm):
        # Two older containers stay themselves, so that either can still be changed.
        return None
    if (
        isinstance(x, GroupForm)
        and isinstance(y, GroupForm)
        and x.kind is y.kind
        and x.keys == y.keys
    ):
        return GroupForm(x.kind, x.keys, tuple(map(joined, x.parts, y.parts)))
    rows = as_rows(x), as_rows(y)
    if (
        rows[0] is None
        or rows[1] is None
        or (item := item_form(rows[0].item, rows[1].item)) is None
    ):
        return None
    return RowsForm(item, max(rows[0].capacity, rows[1].capacity))


def _adapts(form: ValueForm, own: NumberForm, other: NumberForm) -> bool:
    """Whether a scalar can be held as the other type, and then behave as it would have."""
    if own == other:
        return True
    if other == UNSIGNED:
        is_negative = isinstance(form, FixedForm) and own.dtype == np.int64 and form.value < 0
        return own == NumberForm.of(0) and not is_negative
    if attempt().keeps_kinds and own.dtype.kind != other.dtype.kind:
        return False
    kinds_in_order = own.dtype.kind + other.dtype.kind
    if not own.is_weak or kinds_in_order not in ("ii", "if", "ic", "ff", "fc", "cc"):
        return False
    if other.dtype in (np.int64, np.float64, np.complex128):
        return not (other.is_weak and own.dtype == other.dtype)
    # The start of a sum or of a maximum, such as 0 or -inf, may take the type of its terms.
    if not isinstance(form, FixedForm) or other.dtype.itemsize < 4:
        return False
    return form.value in (np.inf, -np.inf) or form.value in range(-(2**10), 2**10)


def _merged_arrays(x: ArrayForm, y: ArrayForm) -> ArrayForm | None:
    if x.dtype != y.dtype or len(x.shape.bounds) != len(y.shape.bounds):
        return None
    if x.shape != y.shape and not any(x.shape.varies + y.shape.varies):
        return None
    shape = x.shape.widened(y.shape)
    flags = x.is_frozen or y.is_frozen, x.is_picked or y.is_picked
    return ArrayForm(x.dtype, shape, x.is_row_major and y.is_row_major, *flags)


def with_lengths_merged(form: ValueForm) -> ValueForm:
    """An array that has had three shapes in a loop has one whose lengths are found at run time."""
    options = form.options if isinstance(form, ChoiceForm) else ()
    opened = [x.opened if isinstance(x, FixedForm) else x for x in options]
    arrays = [x for x in opened if isinstance(x, ArrayForm)]
    shapes = [x.shape for x in arrays if len(x.shape.bounds) == len(arrays[-1].shape.bounds)]
    if len(shapes) < 3:
        return form
    shape = functools.reduce(ShapeForm.widened, shapes)
    return joined(dataclasses.replace(arrays[-1], shape=shape), form)


def as_rows(form: ValueForm | None) -> RowsForm | None:
    """The form of a list whose items are held as rows, if they are alike enough for that."""
    if not isinstance(form, GroupForm) or form.kind is not list:
        return form if isinstance(form, RowsForm) else None
    item = item_form(*form.parts)
    return None if item is None else RowsForm(item, len(form.parts))


def item_form(*forms: ValueForm) -> ValueForm | None:
    """One form for the items of a list. Its leaves must not change in number as more are added."""
    loosened = list(map(_loosened, forms))
    if any(form is None for form in loosened):
        return None
    return _loosened(joined(UnusedForm(), *filter(None, loosened)))


def _loosened(form: ValueForm | None) -> ValueForm | None:
    if isinstance(form, FixedForm):
        return _loosened(form.opened)
    if isinstance(form, WindowForm):
        dtype = form.memory.type.dtype
        form = ArrayForm(real_dtype(dtype) if form.part else dtype, form.shape, False, True)
    if isinstance(form, ArrayForm):
        return None if any(form.shape.varies) else dataclasses.replace(form, is_frozen=True)
    if isinstance(form, GroupForm):
        parts = tuple(filter(None, map(_loosened, form.parts)))
        return GroupForm(form.kind, form.keys, parts) if len(parts) == len(form.keys) > 0 else None
    return form if isinstance(form, NumberForm | UnusedForm) else None
