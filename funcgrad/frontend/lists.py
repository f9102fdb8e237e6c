"""Lists and tuples with traced indices, and lists that a rolled loop appends to."""

from __future__ import annotations

from collections.abc import Sequence

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.errors import ListCapacityError, UnsupportedCodeError
from funcgrad.frontend import indexing, integers, kinds, ragged
from funcgrad.frontend.attempt import Value, attempt, born, refuse
from funcgrad.frontend.forms import Packing, Rows, RowsForm, UnusedForm, item_leaves, rows_in
from funcgrad.frontend.integers import Integer
from funcgrad.frontend.kinds import Either
from funcgrad.frontend.operands import integer_of
from funcgrad.frontend.slots import ContentsSlot, in_loop_since
from funcgrad.frontend.symbols import ask_for, insist_on, origins_of
from funcgrad.frontend.views import IndexMap, View
from funcgrad.frontend.widening import form_of, item_form

# A traced index into other things than numbers takes a branch for each that it may pick.
_MOST_OPTIONS = 32
_MOST_EXPANDED = 256


def length_of(items: Sequence[Value]) -> Integer:
    rows = rows_in(items)
    return len(items) if rows is None else rows.length


def holds_numbers(items: Sequence[Value]) -> bool:
    return all(kinds.is_scalar(x) or (type(x) is tuple and holds_numbers(x)) for x in items)


def _as_rows(items: Sequence[Value], *more: Value, room: int = 0) -> Rows | None:
    """Rows that could also hold `more`, if all are alike enough."""
    rows, start = rows_in(items), attempt().clock
    own = [rows.item] if rows is not None else [form_of(item, start) for item in items]
    form = item_form(*own, *(form_of(item, start) for item in more))
    if form is None or isinstance(form, UnusedForm):
        return None
    capacity = len(items) if rows is None else rows.capacity
    return RowsForm(form, max(capacity, room)).rows_of(list(items))


def _position(index: Value, items: Sequence[Value]) -> Integer:
    rows = rows_in(items)
    extent = len(items) if rows is None else ragged.extent_of(rows.length, rows.capacity)
    return indexing.position_in(integer_of(index), extent, f"this {type(items).__name__}")


def _item_at(rows: Rows, position: Integer) -> Value:
    index, packing = integers.traced_integer(position), Packing(0)
    item = rows.item.build(enumerate(ops.gather(x, [index], (0,)) for x in rows.columns), packing)
    attempt().frozen.update(map(id, packing.made))
    return item


def _with_item(rows: Rows, position: Array, item: Value, length: Integer) -> list[Value]:
    pairs = zip(rows.columns, item_leaves(rows.item, item), strict=True)
    columns = [ops.scatter(column, x, [position], (0,), "set") for column, x in pairs]
    return [Rows(rows.item, columns, length)]


def get_item(items: Sequence[Value], index: Value) -> Value:
    attempt().note_read(items)
    rows = rows_in(items)
    if isinstance(index, slice):
        return _sliced(items, index)
    if rows is None and not isinstance(position := integer_of(index), Array):
        return items[position]
    if rows is None and not isinstance(items, str) and holds_numbers(items):
        rows = _as_rows(items)
    if rows is not None:
        return _item_at(rows, _position(index, items))
    return _one_of(items, integers.traced_integer(_position(index, items)))


def _one_of(items: Sequence[Value], position: Array) -> Either:
    options = sorted(set(items)) if isinstance(items, str) else list(items)
    reason = UnsupportedCodeError(
        f"This index into a {type(items).__name__} of other things than numbers is traced.",
        fix="Keep the numbers in one array.",
    )
    if isinstance(items, str) and len(options) <= _MOST_OPTIONS:
        numbers = integers.traced_integer(list(map(options.index, items)))  # type: ignore[arg-type]
        return Either(ops.gather(numbers, [position], (0,)), options)
    ask_for(origins_of(position), reason)
    if len(options) > _MOST_OPTIONS:
        raise reason
    return Either(position, options)


def _sliced(items: Sequence[Value], index: slice) -> Value:
    rows = rows_in(items)
    if rows is None:
        return born(items[index])
    columns = [indexing.get_item(_used_rows(x, rows.length), index) for x in rows.columns]
    padded = [ragged.padded_of(column.read()) for column in columns]
    return born([Rows(rows.item, padded, columns[0].sizes[0])] if len(padded[0]) else [])


def _used_rows(column: Array, length: Integer) -> View:
    extents = ragged.extents_of(ragged.first_rows(column, length))
    return View.of(column).through(IndexMap.whole(column.shape, extents))


def set_item(items: list[Value], index: Value, item: Value) -> None:
    slot = ContentsSlot(items)
    is_known = isinstance(index, slice) or not isinstance(integer_of(index), Array)
    if rows_in(items) is None and is_known:
        slot.note_change()
        items[index if isinstance(index, slice) else integer_of(index)] = item
        return
    can_pack = not isinstance(index, slice) and (rows_in(items) is not None or holds_numbers(items))
    rows = _as_rows(items, item) if can_pack else None
    if rows is None:
        refuse(
            "fg.imperative cannot make this change to a list.", fix="Keep the numbers in an array."
        )
    slot.store(
        _with_item(rows, integers.traced_integer(_position(index, items)), item, rows.length)
    )


def append(items: list[Value], item: Value) -> None:
    slot, old = ContentsSlot(items), rows_in(items)
    if old is None:
        slot.note_change()
        return items.append(item)
    # In a loop, the outermost one since the list was made decides on the room.
    needed = 1 if in_loop_since(items) else min(integers.bounds(old.length)[1], old.capacity) + 1
    rows = _as_rows(items, item, room=needed)
    if rows is None:
        refuse(
            "A loop or a branch appends items to this list that differ in type or in shape.",
            fix="Append numbers, arrays of one shape, or tuples of those.",
        )
    what = "This list has outgrown its room for {} items, since nothing bounds its length."
    fix = "Give the loop a largest number of steps, as in `for _ in range(limit)`."
    length = integers.traced_integer(rows.length)
    position = ops.checked(length, length < rows.capacity, ListCapacityError, what, fix)
    return slot.store(_with_item(rows, position, item, integers.plus(rows.length, 1)))


def pop_last(items: list[Value], rows: Rows) -> Value:
    attempt().has_popped = True
    item = get_item(items, -1)
    ContentsSlot(items).store([Rows(rows.item, rows.columns, integers.minus(rows.length, 1))])
    return item


def expanded(items: Value) -> Value:
    """A list with its items in it, for code that knows nothing of rows."""
    rows = rows_in(items)
    if rows is None:
        return items
    if isinstance(rows.length, Array):
        insist_on(rows.length, "The length of this list")
    if rows.length > _MOST_EXPANDED:
        refuse(
            "fg.imperative cannot do this with a long list.", fix="Convert it with np.array first."
        )
    return [_item_at(rows, position) for position in range(rows.length)]
