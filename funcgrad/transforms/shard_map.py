"""shard_map: a batch along each axis of a mesh, split so that each shard has one row of it.

Collectives become operations on those batches, and the partitioner turns them into messages. So
derivatives, loops and the other transforms need no rules of their own.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from funcgrad import primitives as ops
from funcgrad.core import tree
from funcgrad.core.array import Array
from funcgrad.core.errors import ArgumentError, ShapeError
from funcgrad.core.mesh import Mesh, NamedSharding, Names, Open, PartitionSpec, entered_mesh
from funcgrad.core.staging import FlatFunction
from funcgrad.core.tree import PyTree, PyTreeDef
from funcgrad.core.types import Shape
from funcgrad.transforms.batching import batch_flat
from funcgrad.transforms.flattening import Flattened, check_callable, flatten_arrays
from funcgrad.transforms.jit import jit
from funcgrad.transforms.state.repeated import trace_repeated
from funcgrad.transforms.wrapping import Function


@dataclass(eq=False)
class _OnEachShard:
    """What `shard_map` gives to `jit`."""

    function: Function
    mesh: Mesh
    in_specs: PyTree
    out_specs: PyTree
    checks: bool

    def __post_init__(self) -> None:
        functools.update_wrapper(self, self.function, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            raise ArgumentError(
                f"A function under shard_map was given {', '.join(kwargs)} by name.",
                why="in_specs has an entry for each position.",
                fix="Pass arrays by position, and bind other values with functools.partial.",
            )
        return trace_repeated(self.function, lambda: self._mapped(args), "shard_map")

    def _mapped(self, args: tuple[Any, ...]) -> Any:
        leaves, layout = flatten_arrays(args, "args")
        given = self._specs(self.in_specs, layout.treedef, "in_specs")
        flat = Flattened(self.function, layout)

        def wanted() -> list[PartitionSpec]:
            return self._specs(self.out_specs, flat.result.treedef, "out_specs")

        def over(name: object, inner: FlatFunction, *values: Array) -> list[Array]:
            axis = ops.MeshAxis(name, self.mesh, self.checks)
            results, batched = batch_flat(inner, axis, values, [name in x.names for x in given])
            return [
                ops.with_batch_axis(axis, x, flag)
                if name in spec.names
                else self._common(x, flag, name)
                for x, flag, spec in zip(results, batched, wanted(), strict=True)
            ]

        mapped: FlatFunction = flat
        for name in reversed(self.mesh.axis_names):
            mapped = functools.partial(over, name, mapped)
        results = mapped(*map(self._blocks, leaves, given))
        return flat.result.stacked(list(map(self._joined, results, wanted())))

    def _specs(self, specs: PyTree, treedef: PyTreeDef, name: str) -> list[PartitionSpec]:
        specs = tuple(specs) if isinstance(specs, list) and name == "in_specs" else specs
        found = [
            PartitionSpec() if x is None else x for x in tree.broadcast_prefix(specs, treedef, name)
        ]
        for spec in found:
            if not isinstance(spec, PartitionSpec) or Open.UNCONSTRAINED in tuple(spec):
                raise ArgumentError(
                    f"shard_map's {name} holds {spec!r}.",
                    fix='Give names and Nones, as in PartitionSpec("x", None).',
                )
            NamedSharding(self.mesh, spec)
        return found

    def _order(self, splits: Sequence[Names]) -> tuple[tuple[int, ...], Names]:
        """The transposition that moves the mesh's axes in front of a block's, and their names."""
        labels = [label for k, names in enumerate(splits) for label in (*((x,) for x in names), k)]
        used = tuple(name for name in self.mesh.axis_names if (name,) in labels)
        return tuple(map(labels.index, [*((x,) for x in used), *range(len(splits))])), used

    def _placed(self, blocks: Array, used: Names) -> Array:
        splits = (*((name,) for name in used), *[()] * (blocks.ndim - len(used)))
        return ops.constrained(blocks, self.mesh, splits)

    def _blocks(self, x: Array, spec: PartitionSpec) -> Array:
        """The array with a leading axis for each mesh axis that splits it."""
        splits: Any = spec.splits(x.shape)
        shape: Shape = ()
        for extent, names in zip(x.shape, splits, strict=True):
            if extent % (count := self.mesh.count_along(names)):
                raise ShapeError(
                    f"shard_map cannot split an axis of {x.type} evenly into {count}, by {spec}.",
                    why="Its function is traced once, so all blocks have one shape.",
                    fix="Pad the array, or use jit alone, which takes any sizes.",
                )
            shape += (*(self.mesh.shape[name] for name in names), extent // count)
        order, used = self._order(splits)
        return self._placed(ops.transpose(ops.reshape(x, shape), order), used)

    def _joined(self, blocks: Array, spec: PartitionSpec) -> Array:
        block = blocks.shape[len(spec.names) :]
        if spec.names and not block:
            raise ShapeError(
                f"shard_map cannot join results that have no axes by {spec}.",
                fix="Return x[None] for an element from each shard, or join them with lax.psum.",
            )
        splits: Any = spec.splits(block)
        order, used = self._order(splits)
        shape = tuple(map(math.prod, zip(block, map(self.mesh.count_along, splits), strict=True)))
        x = ops.transpose(self._placed(blocks, used), ops.inverse_permutation(order))
        return ops.constrained(ops.reshape(x, shape), self.mesh, splits)

    def _common(self, result: Array, is_batched: bool, name: object) -> Array:
        """The first shard's result, once the others are seen to have the same."""
        if not is_batched or not self.checks:
            return result[0] if is_batched else result
        first = result[0]
        count = ((result != first) & ((result == result) | (first == first))).sum()
        count = ops.checked(
            count,
            count == 0,
            ArgumentError,
            f"out_specs leaves out the axis {name!r} for a result that differs along it, in {{}} "
            "of its elements.",
            "Name that axis in out_specs, or combine the result with lax.psum or the like.",
        )
        return ops.select(count == 0, first, ops.zeros(first.type))


def shard_map(
    f: Function | None = None,
    /,
    mesh: Mesh | None = None,
    in_specs: PyTree = None,
    out_specs: PyTree = None,
    check_vma: bool = True,
    *,
    check_rep: bool = True,
) -> Function:
    """Compile `f` and run it on each shard's block of its arguments, with its own collectives.

    Inside `f`, the names of the mesh's axes serve `lax.psum`, `lax.ppermute`, `lax.axis_index` and
    the other collectives, as under `pmap`. Outside, the arrays are whole.

    Parameters
    ----------
    f : callable
        Without it, the result is a decorator.
    mesh : sharding.Mesh
        By default, that of an enclosing `with mesh:` block.
    in_specs, out_specs : pytree of PartitionSpec
        How each argument is cut into blocks, and how the blocks of each result are joined. An entry
        may stand for a whole container. Along a mesh axis that a spec leaves out, all shards have
        the same block.
    check_vma, check_rep : bool
        Whether to make sure that they do have the same block of such a result. Without it, a
        `grad` inside `f` counts a shared result once for each shard, as under `pmap`.

    Returns
    -------
    callable

    Raises
    ------
    ShapeError
        If an axis of an argument does not divide evenly.
    ArgumentError
        If a result differs along a mesh axis that its spec leaves out.

    Examples
    --------
    >>> import funcgrad as fg
    >>> from funcgrad.sharding import PartitionSpec as P
    >>> mesh = fg.make_mesh((2,), ("x",))
    >>> total = fg.shard_map(lambda x: fg.lax.psum(x, "x"), mesh, P("x"), P())
    >>> total(fg.numpy.arange(4)).tolist()
    [2, 4]
    """
    mesh = entered_mesh() if mesh is None else mesh
    if not isinstance(mesh, Mesh) or out_specs is None:
        raise ArgumentError(
            "shard_map needs a mesh and out_specs.",
            fix='Write shard_map(f, mesh=mesh, in_specs=P("x"), out_specs=P("x")).',
        )

    def decorate(function: Function) -> Any:
        check_callable(function, "shard_map")
        return jit(_OnEachShard(function, mesh, in_specs, out_specs, check_vma and check_rep))

    return decorate if f is None else decorate(f)
