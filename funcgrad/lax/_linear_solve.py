"""`custom_linear_solve`, and the tracing of linear maps that it shares with the Krylov solvers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from funcgrad import primitives as ops
from funcgrad.core.array import Array
from funcgrad.core.errors import ArgumentError, DTypeError, ShapeError
from funcgrad.core.staging import stage
from funcgrad.core.tree import PyTree, PyTreeDef
from funcgrad.core.types import is_inexact
from funcgrad.transforms.flattening import Layout, check_callable, flatten_arrays
from funcgrad.transforms.linear_solve import Map, System, linear_solve, transposed_map

__all__ = ["custom_linear_solve"]


class Space:
    """The pytrees like `b`. It traces functions on them, and collects what those close over."""

    def __init__(self, b: PyTree):
        self.b, layout = flatten_arrays(b, "b")
        self.treedef = layout.treedef
        self.constants: list[Array] = []
        for leaf in self.b:
            if not is_inexact(leaf.dtype):
                raise DTypeError(
                    f"b must hold floats, not {leaf.type}.", fix="Use b.astype(float)."
                )

    def leaves(self, vector: PyTree, name: str) -> list[Array]:
        """The leaves of what the user's function `name` returned, which must be like `b`."""
        leaves, layout = flatten_arrays(vector, f"the result of {name}")
        found, wanted = ([leaf.type for leaf in each] for each in (leaves, self.b))
        if layout.treedef != self.treedef or found != wanted:
            raise ShapeError(
                f"{name} returned {_described(layout.treedef, leaves)}, "
                f"but b is {_described(self.treedef, self.b)}.",
                why="The system must be square.",
                fix=f"Make b and the result of {name} agree in structure, shape and dtype.",
            )
        return leaves

    def traced(self, function: Callable[[PyTree], list[Array]], name: str) -> Map:
        types = [leaf.type for leaf in self.b]
        program, captured = stage(lambda *xs: function(self.treedef.unflatten(xs)), types, name)
        own = slice(len(self.constants), len(self.constants) + len(captured))
        self.constants += captured
        return lambda constants, vector: program(*constants[own], *vector)

    def operator(self, function: Callable[[PyTree], PyTree], name: str) -> Map:
        return self.traced(lambda vector: self.leaves(function(vector), name), name)


def _described(treedef: PyTreeDef, leaves: Sequence[Array]) -> str:
    return str(treedef.unflatten(str(leaf.type) for leaf in leaves))


def custom_linear_solve(
    matvec: Callable[[Any], Any],
    b: PyTree,
    solve: Callable[[Callable[[Any], Any], Any], Any],
    transpose_solve: Callable[[Callable[[Any], Any], Any], Any] | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """`solve(matvec, b)`, differentiated as the exact solution of `matvec(x) = b`.

    Args:
        matvec: a linear function. Derivatives reach the values that it closes over.
        solve: (matvec, b) -> x. It is never differentiated, and solves for tangents too.
        transpose_solve: (the transpose of matvec, b) -> x. Reverse mode needs it.
        symmetric: whether `matvec` is its own transpose, so that `solve` serves for both.
        has_aux: whether the solvers return (x, aux). Then so does this; aux has no derivative.
    """
    check_callable(matvec, "custom_linear_solve")
    space = Space(b)
    multiply = space.operator(matvec, "matvec")
    layouts: list[Layout] = []

    def traced(solver: Any, operator: Map, name: str) -> Map:
        check_callable(solver, "custom_linear_solve")

        def apply(vector: PyTree) -> PyTree:
            leaves = [ops.as_array(leaf) for leaf in space.treedef.flatten_up_to(vector)]
            return space.treedef.unflatten(operator(space.constants, leaves))

        def run(vector: PyTree) -> list[Array]:
            result = solver(apply, vector)
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise ArgumentError(f"With has_aux=True, {name} must return a pair (x, aux).")
            x, aux = result if has_aux else (result, None)
            extras, layout = flatten_arrays(aux, "aux")
            layouts.append(layout)
            return space.leaves(x, name) + extras

        return space.traced(run, name)

    def without_aux(method: Map) -> Map:
        return lambda constants, vector: method(constants, vector)[: len(vector)]

    forward = traced(solve, multiply, "solve")
    backward = forward if symmetric else None
    if transpose_solve is not None:
        operator = multiply if symmetric else transposed_map(multiply)
        backward = traced(transpose_solve, operator, "transpose_solve")
    system = System(multiply, without_aux(forward), backward and without_aux(backward))
    results = linear_solve(system, space.constants, space.b, forward)
    x = space.treedef.unflatten(results[: len(space.b)])
    return (x, layouts[0].rebuild(results[len(space.b) :])) if has_aux else x
