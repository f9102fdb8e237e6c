"""The routine that compiled code calls to sort. Importing this module compiles or loads it."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types

_MOST_DIGIT_BITS = 11
_MOST_BUCKETS = 1 << _MOST_DIGIT_BITS
# Shorter runs are left for the insertion sort.
_SHORTEST_SPLIT_RUN = 24


def _argsort(source: Any, length: int, order: Any, workspace: Any) -> None:
    """A stable radix sort from the highest digit, finished by insertion.

    Each run picks its digit from the range of its own keys, so clustered values cost no more
    than spread ones. `workspace` holds five times `length` integers.
    """
    rows = numba.carray(workspace, (5, length))
    keys, moved_keys, moved_order, ends, waiting = rows[0], rows[1], rows[2], rows[3], rows[4]
    for i in range(length):
        keys[i], order[i] = source[i], i

    waiting[0], waiting[1], top = 0, length, 2
    while top:
        top -= 2
        start, stop = waiting[top], waiting[top + 1]
        low = high = keys[start]
        for i in range(start, stop):
            low, high = min(low, keys[i]), max(high, keys[i])
        if low == high:
            continue
        # Differences are unsigned, since they can exceed the largest int64.
        base, shift = np.uint64(low), np.uint64(0)
        spread = np.uint64(high) - base
        while spread >> shift >= np.uint64(min(stop - start, _MOST_BUCKETS)):
            shift += np.uint64(1)
        buckets = np.int64(spread >> shift) + 1

        for bucket in range(buckets):
            ends[bucket] = 0
        for i in range(start, stop):
            ends[(np.uint64(keys[i]) - base) >> shift] += 1
        position = start
        for bucket in range(buckets):
            count, ends[bucket] = ends[bucket], position
            if count >= _SHORTEST_SPLIT_RUN:
                waiting[top], waiting[top + 1] = position, position + count
                top += 2
            position += count
        for i in range(start, stop):
            digit = (np.uint64(keys[i]) - base) >> shift
            moved_keys[ends[digit]], moved_order[ends[digit]] = keys[i], order[i]
            ends[digit] += 1
        for i in range(start, stop):
            keys[i], order[i] = moved_keys[i], moved_order[i]

    for i in range(1, length):
        key, origin, j = keys[i], order[i], i
        while j > 0 and keys[j - 1] > key:
            keys[j], order[j] = keys[j - 1], order[j - 1]
            j -= 1
        keys[j], order[j] = key, origin


def _compiled(function: Any, signature: Any) -> Any:
    try:
        return numba.cfunc(signature, cache=True)(function)
    except (RuntimeError, OSError):
        # Neither the package's folder nor the user's cache folder can be written to.
        return numba.cfunc(signature)(function)


_INTEGERS = types.CPointer(types.int64)
argsort = _compiled(_argsort, types.void(_INTEGERS, types.int64, _INTEGERS, _INTEGERS))
