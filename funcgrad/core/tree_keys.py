"""The keys that lead from the root of a pytree to a leaf."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any, TypeAlias

import optree

from funcgrad.core.tree import PyTreeDef


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    """A position in a list, a tuple or a registered class."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclasses.dataclass(frozen=True)
class DictKey:
    """A key of a dict."""

    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    """A field of a named tuple or a dataclass."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"


Key: TypeAlias = SequenceKey | DictKey | GetAttrKey
KeyPath: TypeAlias = tuple[Key, ...]


def _key(entry: Any) -> Key:
    if isinstance(entry, optree.NamedTupleEntry):
        return GetAttrKey(entry.field)
    if isinstance(entry, optree.GetAttrEntry):
        return GetAttrKey(entry.entry)
    return (DictKey if isinstance(entry, optree.MappingEntry) else SequenceKey)(entry.entry)


def key_paths(treedef: PyTreeDef) -> list[KeyPath]:
    return [tuple(map(_key, accessor)) for accessor in treedef.accessors()]


def keystr(keys: KeyPath, *, simple: bool = False, separator: str = "") -> str:
    """A path as text, such as `['layers'][0].weight`; if `simple`, without the punctuation."""
    return separator.join(str(dataclasses.astuple(key)[0] if simple else key) for key in keys)
