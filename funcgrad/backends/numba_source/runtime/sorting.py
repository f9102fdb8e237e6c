"""The sort of a row of int64 keys. `loopir/sorting.py` says what it takes."""

from typing import Any

import numpy as np

from funcgrad.backends.numba_source.runtime.operations import at, compiled, copy, inlined, lanes

LONGEST_COUNTED_PART = 16


@compiled
def sort_row(
    keys: Any,
    count: int,
    wants_order: int,
    spans: Any,
    span_count: int,
    result: Any,
    workspace: Any,
) -> None:
    """A stable quicksort, which skips the parts that hold no wanted rank."""
    order, spare = at(workspace, 0), at(workspace, count)
    for i in range(count if wants_order else 0):
        order[i] = i
    # The parts that wait. The shorter of two goes first, so there are fewer than 64.
    starts, stops, waiting = lanes(np.int64), lanes(np.int64), 1
    starts[0], stops[0], seed = 0, count, 1
    while waiting:
        waiting -= 1
        start, stop = starts[waiting], stops[waiting]
        is_wanted = False
        for span in range(span_count):
            is_wanted |= (spans[2 * span] < stop) & (start < spans[2 * span + 1])
        if not is_wanted:
            continue
        size, part_keys, part_order = stop - start, at(keys, start), at(order, start)
        part_result = at(result, start)
        carried = part_order if wants_order else part_keys
        if size <= LONGEST_COUNTED_PART:
            place_by_counting(part_keys, carried, size, part_result)
            continue
        # Lehmer's generator picks three keys, so that no pattern in the data spoils each pivot.
        seed = seed * 48271 % 2147483647
        third = size // 3
        first = seed % third
        a, b, c = part_keys[first], part_keys[first + third], part_keys[first + 2 * third]
        pivot = max(min(a, b), min(max(a, b), c))
        lows = partition(part_keys, part_order, size, pivot, wants_order, spare, part_result)
        if lows < size:
            middle = start + lows
            longer, shorter = (waiting, waiting + 1) if 2 * lows > size else (waiting + 1, waiting)
            starts[longer], stops[longer] = start, middle
            starts[shorter], stops[shorter] = middle, stop
            waiting += 2
            continue
        # No key exceeds the pivot, so those that equal it come last, and are finished.
        lows = 0
        if pivot > -(2**63):
            lows = partition(
                part_keys, part_order, size, pivot - 1, wants_order, spare, part_result
            )
        copy(at(part_result, lows), at(carried, lows), size - lows)
        stops[waiting] = start + lows
        waiting += 1


@compiled
def partition(
    keys: Any, order: Any, count: int, pivot: int, has_order: int, spare: Any, spare_order: Any
) -> int:
    """Move the keys up to the pivot to the front, and count them. No branch depends on a key."""
    lows = 0
    for i in range(count):
        key = keys[i]
        keys[lows] = spare[i - lows] = key
        if has_order:
            order[lows] = spare_order[i - lows] = order[i]
        lows += key <= pivot
    copy(at(keys, lows), spare, count - lows)
    copy(at(order, lows), spare_order, count - lows if has_order else 0)
    return lows


@inlined
def place_by_counting(keys: Any, carried: Any, count: int, result: Any) -> None:
    """A key's rank is the number of lesser keys, and of equal ones before it."""
    for i in range(count):
        key, rank = keys[i], 0
        for j in range(count):
            rank += (keys[j] < key) | ((keys[j] == key) & (j < i))
        result[rank] = carried[i]
