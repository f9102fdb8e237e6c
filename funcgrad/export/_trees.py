"""The structure of arguments and results in a file: tuples, lists, dicts and None."""

from __future__ import annotations

from typing import Any

from funcgrad.core import tree
from funcgrad.core.errors import ExportError
from funcgrad.core.tree import PyTreeDef
from funcgrad.export._container import MOST_DEPTH, field, require


def describe_tree(treedef: PyTreeDef) -> Any:
    if treedef.is_leaf():
        return "array"
    if treedef.type is type(None):
        return None
    children = list(map(describe_tree, treedef.children()))
    if treedef.type in (tuple, list):
        return {"tuple" if treedef.type is tuple else "list": children}
    if treedef.type is dict and all(type(key) is str for key in treedef.entries()):
        return {"dict": dict(zip(treedef.entries(), children, strict=True))}
    kind = getattr(treedef.type, "__name__", treedef.type)
    what = f"the container {treedef if treedef.type is dict else kind}"
    raise ExportError(
        f"A function that takes or returns {what} cannot be saved in a file.",
        why="A file holds no classes. save_library has no such limit.",
        fix="Export a wrapper that uses only tuples, lists and dicts with strings as keys.",
    )


def describe_trees(arguments: PyTreeDef, result: PyTreeDef) -> dict[str, Any]:
    """Containers that no file can hold are described as their leaves, and are never saved."""
    try:
        return {"arguments": describe_tree(arguments), "result": describe_tree(result)}
    except ExportError:
        given, returned = (("array",) * each.num_leaves for each in (arguments, result))
        return describe_trees(tree.structure((given, {})), tree.structure(returned))


def read_tree(description: Any) -> PyTreeDef:
    return tree.structure(_example(description, 0))


def _example(node: Any, depth: int) -> Any:
    if node is None or node == "array":
        return node
    require(depth < MOST_DEPTH, f"its containers are nested past the limit of {MOST_DEPTH} levels")
    require(type(node) is dict and len(node) == 1, "a container is not valid")
    if "dict" in node:
        return {key: _example(child, depth + 1) for key, child in field(node, "dict", dict).items()}
    kind = list if "list" in node else tuple
    return kind([_example(child, depth + 1) for child in field(node, kind.__name__, list)])
