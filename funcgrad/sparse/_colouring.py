"""Groups the columns of a Jacobian that share no row, so that one jvp gives a whole group.

The method is that of Curtis, Powell and Reid (1974). Rows too long for it come from vjps instead.
"""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse

from funcgrad.core.types import NDArray
from funcgrad.sparse._pattern import Pattern, frozen_indices

# Reverse mode stores and revisits intermediate values, so each of its colours counts double.
_REVERSE_COST = 2


class Colouring(NamedTuple):
    # The colour of each column and of each row, or -1 if it needs none.
    columns: NDArray
    rows: NDArray
    # Where each entry is among the results of all jvps, followed by those of all vjps.
    places: NDArray


@functools.lru_cache(maxsize=16)
def colouring_for(pattern: Pattern, allow_reverse: bool) -> Colouring:
    height, width = pattern.shape
    long = pattern.lengths > (_longest_forward_row(pattern) if allow_reverse else width)
    reverse = long[pattern.rows]
    columns = _colours(pattern.indices[~reverse], pattern.rows[~reverse], width, height)
    rows = _colours(pattern.rows[reverse], pattern.indices[reverse], height, width)
    forward_places = columns[pattern.indices] * height + pattern.rows
    reverse_places = (columns.max(initial=-1) + 1) * height + rows[pattern.rows] * width
    places = np.where(reverse, reverse_places + pattern.indices, forward_places)
    return Colouring(*map(frozen_indices, (columns, rows, places)))


def _longest_forward_row(pattern: Pattern) -> int:
    """The division of the rows by length with the least lower bound on the number of colours."""
    longest = int(pattern.lengths.max(initial=0))

    def cost(limit: int) -> int:
        long = pattern.lengths > limit
        crowding = np.bincount(pattern.indices[long[pattern.rows]]).max(initial=0)
        return pattern.lengths[~long].max(initial=0) + _REVERSE_COST * crowding

    # The bound can be far too low, so reverse mode must promise a clear gain.
    best = min((longest >> shift for shift in range(longest.bit_length() + 1)), key=cost)
    return best if 2 * cost(best) <= longest else longest


def _colours(items: NDArray, groups: NDArray, item_count: int, group_count: int) -> NDArray:
    """Colours for the items, which differ within each group. The arrays list the memberships."""
    if not len(items):
        return np.full(item_count, -1)
    memberships = np.ones(len(items), bool), (items, groups)
    return _greedy(scipy.sparse.csr_array(memberships, (item_count, group_count)))


def _greedy(memberships: scipy.sparse.csr_array) -> NDArray:
    """Each item in turn takes the lowest colour that its groups lack. A bit stands for a colour."""
    indices, taken, colours = memberships.indices, [0] * memberships.shape[1], []
    for start, stop in itertools.pairwise(memberships.indptr.tolist()):
        groups, forbidden = indices[start:stop].tolist(), 0
        for group in groups:
            forbidden |= taken[group]
        lowest = ~forbidden & (forbidden + 1)
        for group in groups:
            taken[group] |= lowest
        colours.append(lowest.bit_length() - 1 if groups else -1)
    return np.array(colours)
