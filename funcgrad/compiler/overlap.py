"""Moves work in front of a wait for messages, so that it is done while they travel.

    start; wait; kernel(all rows)  ->  start; kernel(inner rows); wait; kernel(edge rows)

A kernel reads a halo only under tests of its indices. It is cut where those change, and the part
that then reads nothing of the halo goes first.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from funcgrad.compiler.in_place import with_updates
from funcgrad.loopir.expression import (
    Expr,
    Substitution,
    affine_terms,
    constant,
    loop_index,
)
from funcgrad.loopir.statements import (
    Assign,
    Block,
    Check,
    Completion,
    For,
    Kernel,
    Move,
    Statement,
    Store,
    all_expressions,
    reads,
    writes,
)

# A smaller kernel takes less time than a message does.
_FEWEST_ITERATIONS = 4096
# Once more statements than this are behind a wait, a kernel that needs them ends the overlap.
_MOST_PUT_OFF = 4


def overlap_messages(block: Block) -> Block:
    done: Block = []
    # A wait, and the statements that have to come after it.
    waiting: Block = []
    for statement in block:
        if isinstance(statement, For):
            statement.body[:] = _updated_before_cutting(statement.body)
        for nested in () if isinstance(statement, Kernel) else statement.blocks():
            nested[:] = overlap_messages(nested)
        if waiting and (parts := _around(statement, waiting)) is not None:
            done += parts[0]
            waiting += parts[1]
        else:
            done += waiting
            waiting = []
            (waiting if isinstance(statement, Completion) else done).append(statement)
    return done + waiting


def _updated_before_cutting(body: Block) -> Block:
    """Only a whole kernel shows that it may overwrite a carry. What is being sent stays intact."""
    waits = [each for each in body if isinstance(each, Completion)]
    return with_updates(body, spared=reads(waits) | writes(waits)) if waits else body


def _around(statement: Statement, waiting: Block) -> tuple[Block, Block] | None:
    """What of it goes before the wait, and what after. None ends the overlap."""
    if isinstance(statement, Assign):
        return ([], [statement]) if _depends(statement, waiting) else ([statement], [])
    if isinstance(statement, Move):
        # It would become a copy, if its source were still needed after it.
        is_free = statement.source not in reads(waiting) and not _depends(statement, waiting)
        return ([statement], []) if is_free else None
    # A check would leave the program with messages under way.
    if not isinstance(statement, Kernel) or any(isinstance(x, Check) for x in statement.body):
        return None
    if not _depends(statement, waiting):
        return [statement], []
    # A sum that was cut would not have the bits that it has in a gradient's replay.
    is_plain = all(isinstance(each, Store) for each in statement.body)
    if is_plain and math.prod(statement.extents) >= _FEWEST_ITERATIONS:
        for inner in _interiors(statement):
            if not _depends(first := _part(statement, inner), waiting):
                return [first], _edges(statement, inner)
    # The kernel of a boundary's values often comes before the one that is worth cutting.
    return None if statement.extents and len(waiting) > _MOST_PUT_OFF else ([], [statement])


def _depends(statement: Statement, earlier: Block) -> bool:
    read, written = reads([statement]).keys(), writes([statement]).keys()
    theirs = writes(earlier).keys()
    return bool(theirs & read or theirs & written or reads(earlier).keys() & written)


def _interiors(kernel: Kernel) -> list[list[range]]:
    """Boxes in which the tests of some indices have one outcome. Those cut least come first."""
    whole = [range(extent) for extent in kernel.extents]
    edges = [{0, extent} for extent in kernel.extents]
    for test in all_expressions(kernel.body):
        terms, offset = affine_terms(test.args[0]) if test.op == "nonnegative" else ({}, 0)
        for term, slope in terms.items() if len(terms) == 1 else ():
            if term.op == "index":
                change = -(offset // slope) if slope > 0 else offset // -slope + 1
                edges[term.data[0]].add(min(max(change, 0), term.data[1]))
    inner = [max(itertools.starmap(range, itertools.pairwise(sorted(x))), key=len) for x in edges]
    choices = [dict.fromkeys(pair) for pair in zip(whole, inner, strict=True)]
    boxes = [list(box) for box in itertools.product(*choices)][1:]
    return sorted(boxes, key=lambda box: (sum(map(range.__ne__, box, whole)), box[-1] != whole[-1]))


def _part(kernel: Kernel, box: Sequence[range]) -> Kernel:
    """The kernel on a box of its iterations."""
    indices: list[Expr] = []
    extents: list[int] = []
    for span in box:
        indices.append(constant(span.start))
        if len(span) > 1:
            indices[-1] += loop_index(len(extents), len(span))
            extents.append(len(span))
    moved = Substitution(dict(zip(kernel.indices, indices, strict=True)))
    body = [each.rewritten(moved) for each in kernel.body]
    return Kernel(tuple(extents), body, sources=kernel.sources)


def _edges(kernel: Kernel, inner: Sequence[range]) -> Block:
    """The kernel on all but the `inner` box."""
    whole = [range(extent) for extent in kernel.extents]
    return [
        _part(kernel, [*inner[:axis], side, *whole[axis + 1 :]])
        for axis, span in enumerate(inner)
        for side in (range(span.start), range(span.stop, kernel.extents[axis]))
        if side
    ]
