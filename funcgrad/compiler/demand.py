"""Computes a temporary only where it is needed, as for `t = x[:n] * 2; y[:n] = t` with a traced n.

If every reader takes the element at its own index, and matters only where some test of that index
holds, the test becomes the guard of the store. A back end turns such guards into a loop's range.
"""

from __future__ import annotations

from collections import Counter

from funcgrad.loopir.conditions import range_conditions, traced_range_conditions
from funcgrad.loopir.expression import Expr, all_of, walk
from funcgrad.loopir.statements import (
    Block,
    Buffer,
    Kernel,
    Resource,
    Statement,
    Store,
    Switch,
    all_statements,
    resources_in,
    writes,
)

# Kernels with more statements than this are not looked into, which keeps compiling linear.
_LARGEST_BODY = 32
# For each buffer, the statements of later kernels that load it, with their kernel's loops.
_Readers = dict[Resource, list[tuple[tuple[int, ...], Statement]]]


def narrow_to_demand(block: Block) -> Block:
    statements = all_statements(block)
    if any(map(traced_range_conditions, statements)):
        _narrow(
            block, Counter(x for each in statements for x in {*_read_by(each), *each.targets()})
        )
    return block


def _read_by(statement: Statement) -> list[Resource]:
    return [*resources_in(walk(statement.expressions())), *statement.buffers_read()]


def _narrow(block: Block, mentions: Counter[Resource]) -> None:
    readers: _Readers = {}
    later: set[Resource] = set()
    for statement in reversed(block):
        if not isinstance(statement, Kernel):
            for nested in statement.blocks():
                _narrow(nested, mentions)
            later.update(writes([statement]))
            # A loop is left out, since a test in it may be of its step.
            for kernel in _kernels_in_branches(statement):
                _note_reads(kernel, readers)
        elif statement.extents and len(statement.body) <= _LARGEST_BODY:
            for each in statement.body:
                if isinstance(each, Store) and each.buffer.role == "temporary":
                    found = readers.get(each.buffer, [])
                    if len(found) == mentions[each.buffer] - 1 > 0:
                        tests = _demand(each, statement.extents, found)
                        known = (x for x in tests if later.isdisjoint(resources_in(walk([x]))))
                        each.guard = all_of([each.guard, *known])
            _note_reads(statement, readers)


def _kernels_in_branches(statement: Statement) -> list[Kernel]:
    if isinstance(statement, Kernel):
        return [statement] if statement.extents else []
    branches = statement.branches if isinstance(statement, Switch) else []
    return [x for branch in branches for each in branch for x in _kernels_in_branches(each)]


def _note_reads(kernel: Kernel, readers: _Readers) -> None:
    for each in kernel.body:
        for resource in resources_in(walk(each.expressions())):
            if isinstance(resource, Buffer):
                readers.setdefault(resource, []).append((kernel.extents, each))


def _demand(
    store: Store, extents: tuple[int, ...], readers: list[tuple[tuple[int, ...], Statement]]
) -> list[Expr]:
    """The tests that hold wherever an element is needed."""
    tests = traced_range_conditions(readers[0][1])
    for own, reader in readers:
        loads = (x for x in walk(reader.expressions()) if x.op == "load" and x.data is store.buffer)
        if own != extents or any(load.args[0] is not store.offset for load in loads):
            return []
        tests = [test for test in tests if test in range_conditions(reader)]
    return tests
