"""Traces the body of a loop, settling the dtypes of carries that start as Python scalars."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from funcgrad import primitives as ops
from funcgrad.core import tree
from funcgrad.core.array import Array, with_weak_type
from funcgrad.core.errors import LoopCarryError
from funcgrad.core.pruning import chosen, merged, negated
from funcgrad.core.staging import stage
from funcgrad.core.tree import PyTree
from funcgrad.core.types import ArrayType
from funcgrad.transforms.control.loop import STEP
from funcgrad.transforms.flattening import Layout, flatten_arrays

# (step number, carry, rows of the sequences) -> (carry, rows of the results), on the user's trees
Step = Callable[[Array, PyTree, Sequence[Array]], tuple[PyTree, PyTree]]
_WHY = "The body is compiled once, so a carry keeps its structure, shape and dtype."


class Carry:
    """The state that enters a step. `name` is the loop's, for error messages."""

    def __init__(self, value: PyTree, name: str):
        self.name = name
        self.leaves, self.layout = flatten_arrays(value, "carry")

    def value(self) -> PyTree:
        return self.layout.rebuild(self.leaves)

    def leaves_of(self, returned: PyTree) -> list[Array]:
        leaves, layout = flatten_arrays(returned, "carry")
        if layout.treedef != self.layout.treedef:
            raise LoopCarryError(
                f"{self.name}: the carry enters the body as {self.layout.treedef} "
                f"but leaves it as {layout.treedef}.",
                why=_WHY,
                fix="Return the same containers as in the initial value.",
            )
        return layout.marked(leaves)

    def adapt_to(self, leaving: Sequence[Array]) -> bool:
        """Give Python scalars the dtypes that a step returned; return whether any changed."""
        entering = self.layout.marked(self.leaves)
        settled = list(map(_adapted, entering, leaving))
        self.leaves = [with_weak_type(leaf, False) for leaf in settled]
        self.layout = self.layout._replace(weak=tuple(leaf.weak_type for leaf in settled))
        return any(new is not old for new, old in zip(settled, entering, strict=True))

    def matched(self, leaving: Sequence[Array]) -> list[Array]:
        """What a step returned, with its Python scalars in the carry's dtypes."""
        adapted = map(_adapted, leaving, self.layout.marked(self.leaves))
        return [with_weak_type(leaf, False) for leaf in adapted]

    def check(self, types: Sequence[ArrayType]) -> None:
        for position, (before, after) in enumerate(zip(self.leaves, types, strict=True)):
            if before.type != after:
                leaf = tree.leaf_names(self.layout.treedef, "carry")[position]
                raise LoopCarryError(
                    f"{self.name}: {leaf} enters the body as {before.type} "
                    f"but leaves it as {after}.",
                    why=_WHY,
                    fix=f"Start {leaf} as {after}, or make the body return {before.type}.",
                )

    def advance(self, returned: PyTree) -> None:
        """Go on to the state that a step returned, in a loop that runs in Python."""
        leaving = self.leaves_of(returned)
        self.adapt_to(leaving)
        results = self.matched(leaving)
        self.check([result.type for result in results])
        self.leaves = results


def _adapted(x: Array, other: Array) -> Array:
    """`x`, promoted to match `other` if it stands for a Python scalar."""
    dtype = ops.common_dtype(x, other)
    if not x.weak_type or (dtype == x.dtype and other.weak_type):
        return x
    return with_weak_type(ops.as_dtype(x, dtype), other.weak_type)


class Body:
    """A traced step. Carries that it passes on untouched are taken out, as constants."""

    results: Layout

    def __init__(self, step: Step, carry: Carry, rows: Sequence[ArrayType] = ()):
        self.carry = carry
        count = len(carry.leaves)
        leaving: list[Array] = []

        def flat_step(number: Array, *values: Array) -> list[Array]:
            following, stacked = step(number, carry.layout.rebuild(values[:count]), values[count:])
            leaving[:] = carry.leaves_of(following)
            leaves, self.results = flatten_arrays(stacked, "result")
            return carry.matched(leaving) + leaves

        while True:
            types = [STEP, *(leaf.type for leaf in carry.leaves), *rows]
            self._program, self._captured = stage(flat_step, types, f"lax.{carry.name}")
            if not carry.adapt_to(leaving):
                break
        carry.check(self._program.output_types[:count])
        inputs = self._program.inputs[len(self._captured) + 1 :][:count]
        self._moving = [x is not y for x, y in zip(inputs, self._program.outputs, strict=False)]
        self.start: list[Array] = chosen(carry.leaves, self._moving)
        self.result_types = self._program.output_types[count:]

    def whole(self, moving: Sequence[Array]) -> list[Array]:
        return merged(self._moving, moving, chosen(self.carry.leaves, negated(self._moving)))

    def rebuild(self, moving: Sequence[Array]) -> PyTree:
        return self.carry.layout.rebuild(self.whole(moving))

    def __call__(
        self, number: Array, moving: Sequence[Array], rows: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        outputs = self._program(*self._captured, number, *self.whole(moving), *rows)
        count = len(self._moving)
        return chosen(outputs[:count], self._moving), outputs[count:]
