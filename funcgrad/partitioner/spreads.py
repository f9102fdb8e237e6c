"""Chooses how work and values are spread over the shards of a mesh."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from funcgrad.core.boxes import (
    Box,
    Positions,
    Spread,
    box_size,
    even_spread,
    overlap,
    run,
    share_of,
    union,
    whole_box,
)
from funcgrad.core.mesh import Mesh, Splits
from funcgrad.core.types import Shape
from funcgrad.partitioner.graph import Quantity
from funcgrad.primitives.partitions.base import Partition, replaced

# Blocks of one array differ by less than this factor, unless they are tiny.
_MUCH_MORE = 1.5
# A shard may get this much more than an even share, if its elements then need not move.
_FAIR_EXCESS = 9 / 8
_MOST_SECTIONS = 32


@functools.lru_cache(maxsize=1024)
def splits_of(spread: Spread, mesh: Mesh) -> Splits:
    """The partition spec that comes nearest. A mesh axis splits the first axis that it changes."""
    free, splits = dict(enumerate(mesh.axis_names)), []
    for axis in range(len(spread.shape)):
        starts = [np.nan if box is None else box[axis].hull.start for box in spread.boxes]
        grid = np.reshape(starts, mesh.axis_sizes)
        # Of two mesh axes, the one that takes the longer steps comes first.
        strides: dict[Hashable, float] = {}
        for along, name in list(free.items()):
            changes = np.fmax.reduce(grid, along) - np.fmin.reduce(grid, along)
            if (change := np.fmax.reduce(changes, None)) > 0:
                strides[free.pop(along)] = change / (mesh.shape[name] - 1)
        splits.append(tuple(sorted(strides, key=strides.__getitem__, reverse=True)))
    return tuple(splits)


def balanced(spread: Spread, mesh: Mesh) -> Spread:
    """An even tiling that is split in the same directions."""
    return even_spread(mesh, splits_of(spread, mesh), spread.shape)


def along_one_axis(shape: Shape, mesh: Mesh) -> Spread:
    """An even tiling of the first axis that has a position for each shard, or else the longest."""
    axis = max(range(len(shape)), key=lambda each: min(shape[each], mesh.size), default=None)
    splits = tuple(mesh.axis_names if each == axis else () for each in range(len(shape)))
    return even_spread(mesh, splits, shape)


def home_from(spread: Spread) -> Spread | None:
    return None if spread.is_everywhere else spread


def unevenness(spread: Spread) -> tuple[int, int]:
    return sum(size * size for size in spread.sizes), spread.most_runs


def total_size(spread: Spread) -> int:
    return sum(map(box_size, spread.boxes))


def most_missing(needed: Spread, held: Spread) -> int:
    """The most elements that any shard needs and does not hold."""
    return max(
        box_size(box) - (0 if box is None or own is None else box_size(overlap(box, own)))
        for box, own in zip(needed.boxes, held.boxes, strict=True)
    )


def clustered(spreads: Iterable[Spread]) -> list[Spread]:
    """Fewer spreads that hold all of these, and are no larger together."""
    clusters: list[Spread] = []
    for spread in sorted(dict.fromkeys(spreads), key=total_size, reverse=True):
        if any(spread <= cluster for cluster in clusters):
            continue
        for position, cluster in enumerate(clusters):
            if total_size(cluster | spread) <= total_size(cluster) + total_size(spread):
                clusters[position] |= spread
                break
        else:
            clusters.append(spread)
    return clusters


def divided_again(spread: Spread, origin: Spread, axes: Iterable[int]) -> Spread:
    """Shards that have one box here, but different ones in `origin`, divide it along an axis.

    That is how an array that is split by rows comes to be split by columns for an FFT.
    """
    pairs = [(box, origin.boxes[n]) for n, box in enumerate(spread.boxes) if box is not None]
    places: dict[tuple[Box, Box | None], int] = {}
    counts: Counter[Box] = Counter()
    for pair in dict.fromkeys(pairs):
        places[pair] = counts[pair[0]]
        counts[pair[0]] += 1
    lengths = {axis: min((each.size for each in spread.cuts[axis]), default=0) for axis in axes}
    count = max(counts.values(), default=1)
    if count == 1 or max(lengths.values(), default=0) < count:
        return spread
    axis = max(lengths, key=lengths.__getitem__)
    return Spread(
        spread.shape,
        (
            box and replaced(box, axis, share_of(box[axis], places[box, own], count))
            for box, own in zip(spread.boxes, origin.boxes, strict=True)
        ),
    )


def refined(spread: Spread, other: Spread) -> Spread:
    """Split in the directions of both, if those are independent."""
    if spread == other:
        return spread
    pairs = zip(spread.boxes, other.boxes, strict=True)
    both = Spread(
        spread.shape, (None if x is None or y is None else overlap(x, y) for x, y in pairs)
    )
    are_apart = all(min(map(len, cuts)) == 1 for cuts in zip(spread.cuts, other.cuts, strict=True))
    return both if are_apart and other.is_split and both.is_tiling else spread


def chosen_work(rule: Partition, operands: Sequence[Quantity], mesh: Mesh) -> Spread | None:
    """The tiling of the work that moves least, or None if no operand has a home."""
    offers = [
        (each, _offer(rule, position, each.home))
        for position, each in enumerate(operands)
        if each.home is not None
    ]
    if not offers:
        return None
    if rule.joins:
        joined = functools.reduce(Spread.__or__, (offer for _, offer in offers))
        if joined.is_tiling and joined.is_split:
            return joined
    largest = max(each.type.size for each, _ in offers)
    grows = math.prod(rule.shape[: rule.result_axes]) > largest
    works = [(each.traits.weight, _settled(rule, offer, grows, mesh)) for each, offer in offers]
    # An operand that would have all shards do all the work has no say.
    works = [pair for pair in works if not pair[1].is_everywhere] or works
    heaviest = max(weight for weight, _ in works)
    block = max(each.home.largest for each in operands if each.home is not None)
    best = min(
        (work for weight, work in works if 2 * weight >= heaviest),
        key=lambda work: (_sums_much(rule, work, block), unevenness(work)),
    )
    best = functools.reduce(refined, (work for _, work in works), best)
    if len(offers) == 1 and _sums_much(rule, best, block):
        return _without_sums(rule, best, operands, block) or best
    return best


def _sums_much(rule: Partition, work: Spread, block: int) -> bool:
    """Whether each shard would make a term of a sum that is well over an operand's `block`."""
    is_summed = any(len(cut) > 1 for cut in work.cuts[rule.result_axes :])
    term = max((box_size(box[: rule.result_axes]) for box in work.holders), default=0)
    return is_summed and term > _MUCH_MORE * block


def _without_sums(
    rule: Partition, work: Spread, operands: Sequence[Quantity], block: int
) -> Spread | None:
    """The work with an axis of the result split instead, if the operand then stays divided.

    A matrix that acts along the split axis of a field thus takes an all-to-all, as an FFT does.
    """
    summed = whole_box(rule.shape[rule.result_axes :])
    joined = work.mapped(rule.shape, lambda box: box[: rule.result_axes] + summed)
    split = [k for k, source in enumerate(rule.sources) if operands[source].home is not None]
    for axis in range(rule.result_axes):
        other = divided_again(joined, work, [axis])
        needs = (box_size(rule.needs(box)[k]) for box in other.holders for k in split)
        if _is_possible(rule, other) and max(needs) <= _MUCH_MORE * block:
            return other
    return None


def _is_possible(rule: Partition, work: Spread) -> bool:
    return work.is_tiling and all(rule.widened(box) == box for box in work.holders)


def _offer(rule: Partition, position: int, home: Spread) -> Spread:
    offer = home.mapped(rule.shape, functools.partial(rule.offer, position))
    if len(offer.holders) == len(home.holders):
        return offer
    return divided_again(offer, home, range(rule.result_axes))


def _settled(rule: Partition, offer: Spread, grows: bool, mesh: Mesh) -> Spread:
    """What is larger than its operands does not stay on the few shards that have those."""
    if _is_possible(rule, offer) and not (grows and None in offer.boxes):
        return offer
    grown = list(map(_covering, offer.cuts, offer.shape))
    aligned = offer.mapped(offer.shape, lambda box: tuple(map(dict.__getitem__, grown, box)))
    even = balanced(offer, mesh)
    is_fair = None not in aligned.boxes and aligned.largest <= _FAIR_EXCESS * even.largest
    return aligned if is_fair and _is_possible(rule, aligned) else even


def _covering(cut: Sequence[Positions], extent: int) -> dict[Positions, Positions]:
    """Each set grown to fill the gaps of an axis, so that a padded array stays with what it pads.

    If that is uneven, and they fill one of a few equal sections, the others are split in the same
    way. A solver's state is laid out so, and the gradient of each of its fields fills one section.
    """
    edges = [0, *(each.hull.start for each in cut[1:]), extent]
    grown = dict(zip(cut, map(run, edges, edges[1:]), strict=False))
    length = sum(each.size for each in cut)
    is_even = max(np.diff(edges)) * len(cut) <= _FAIR_EXCESS * extent
    if length != extent and (is_even or extent % length or extent > _MOST_SECTIONS * length):
        return grown
    shifts = range(-cut[0].hull.start, extent - cut[0].hull.start, length)
    repeated = {each: union(map(each.moved, shifts)) for each in cut}
    return repeated if union(repeated.values()) == run(0, extent) else grown
