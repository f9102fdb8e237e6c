"""Lets a kernel in a loop overwrite the carry that it replaces, as in `x = x + alpha * p`.

The loop then keeps one array in the cache where it kept two, and no store fetches a stale line.
"""

from __future__ import annotations

from collections.abc import Container, Mapping

from funcgrad.loopir.expression import Expr, Substitution, is_constant, load
from funcgrad.loopir.statements import (
    Block,
    Buffer,
    For,
    Kernel,
    Move,
    Resource,
    Store,
    Write,
    all_expressions,
    all_statements,
    reads,
    writes,
)

# Two smaller arrays fit in the first cache as well as one does.
_SMALLEST_ARRAY = 8 << 10


def updated_in_place(block: Block) -> Block:
    for loop in [each for each in all_statements(block) if isinstance(each, For)]:
        loop.body[:] = with_updates(loop.body)
    return block


def with_updates(body: Block, spared: Container[Resource] = ()) -> Block:
    """A loop's body, in which kernels overwrite what they can, but for the `spared` buffers."""
    result: Block = []
    # The buffers whose next mention replaces their contents.
    dying: set[Resource] = set()
    for statement in reversed(body):
        if dying and isinstance(statement, Kernel) and (pairs := _pairs(statement, dying)):
            result.append(_reading_from(statement, pairs))
            result += [Move(new, old) for old, new in pairs.items()]
        else:
            result.append(statement)
        if dying:
            dying.difference_update(reads([statement]), writes([statement]))
        if isinstance(statement, Move) and statement.target.nbytes >= _SMALLEST_ARRAY:
            dying.update(each for each in statement.targets() if each not in spared)
    return result[::-1]


def _pairs(kernel: Kernel, dying: Container[Resource]) -> dict[Buffer, Buffer]:
    """For some dying operands, a result whose stores replace just what their iteration has read."""
    loaded: dict[Buffer, set[Expr]] = {}
    for each in all_expressions([kernel]):
        if each.op == "load":
            loaded.setdefault(each.data, set()).add(each.args[0])
    written: dict[Buffer, list[Write]] = {}
    for write in (each for each in kernel.body if isinstance(each, Write)):
        written.setdefault(write.buffer, []).append(write)
    operands = [old for old in loaded if old in dying and old.planned and old not in written]
    pairs: dict[Buffer, Buffer] = {}
    for new, own in written.items():
        if new in loaded or not new.planned or not _fills(kernel, own):
            continue
        for old in (each for each in operands if each not in pairs):
            is_alike = (old.dtype, old.size) == (new.dtype, new.size)
            if is_alike and loaded[old] <= {store.offset for store in own}:
                pairs[old] = new
                break
    return pairs


def _fills(kernel: Kernel, stores: list[Write]) -> bool:
    """Whether these writes store each element of their buffer once."""
    are_plain = all(type(each) is Store and is_constant(each.guard, True) for each in stores)
    are_apart = len({each.offset for each in stores}) == len(stores)
    return are_plain and are_apart and len(stores) * kernel.iterations == stores[0].buffer.size


def _reading_from(kernel: Kernel, twins: Mapping[Buffer, Buffer]) -> Kernel:
    change = Substitution({})
    for each in all_expressions(kernel.body):
        if each.op == "load" and each.data in twins:
            change.known[each] = load(twins[each.data], *map(change, each.args))
    return kernel.rewritten(change)
