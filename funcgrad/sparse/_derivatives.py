"""Sparse Jacobians and Hessians, from one directional derivative for each colour."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from funcgrad import numpy as fnp
from funcgrad import primitives as ops
from funcgrad.compiler.fingerprint import parameter_text
from funcgrad.core import tree
from funcgrad.core.array import Array, Concrete, with_weak_type
from funcgrad.core.errors import ArgumentError, DifferentiationError, ShapeError
from funcgrad.core.program import Atom, Literal, Program
from funcgrad.core.pruning import without_dead_code
from funcgrad.core.staging import stage
from funcgrad.core.types import INT64, NDArray, is_inexact
from funcgrad.flatten_util import ravel_pytree
from funcgrad.sparse._colouring import colouring_for
from funcgrad.sparse._csr import CSR, as_csr, with_pattern
from funcgrad.sparse._detection import detect
from funcgrad.sparse._pattern import Pattern, take
from funcgrad.transforms.autodiff import (
    Argnums,
    Function,
    check_input_dtypes,
    check_output_dtype,
    grad,
    jvp,
    select_arguments,
    vjp,
)
from funcgrad.transforms.flattening import check_callable, named_after
from funcgrad.transforms.vmap import vmap

_MOST_REMEMBERED_PATTERNS = 16
_patterns: dict[bytes, Pattern] = {}


def jacobian(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    sparsity: Any = None,
) -> Function:
    """The Jacobian of `fun` as a `CSR` matrix, with a row for each element of the result.

    Arrays and pytrees are flattened in the order of `ravel_pytree`. `sparsity` is a matrix whose
    entries include all that can be nonzero; without it the pattern is found from the program.
    """
    check_callable(fun, "sparse.jacobian")
    given = None if sparsity is None else as_csr(sparsity)._pattern

    @named_after(fun)
    def sparse_jacobian(*args: Any, **kwargs: Any) -> Any:
        restricted, point = select_arguments(fun, argnums, args, kwargs, "sparse.jacobian")
        x = _as_vector(point, holomorphic)
        flat = _on_vectors(restricted, point, has_aux)
        pattern = given or _detected(fun, argnums, has_aux, args, kwargs, x)
        value, aux = flat(x)
        if holomorphic:
            check_output_dtype(value.type, "sparse.jacobian", holomorphic)
        if pattern.shape != (value.size, x.size):
            raise ShapeError(
                f"sparsity has shape {pattern.shape}, but the Jacobian has {(value.size, x.size)}."
            )
        matrix = _evaluated(lambda x: flat(x)[0], x, value, pattern)
        matrix = matrix if given is None else _verified(lambda x: flat(x)[0], x, matrix)
        return (matrix, aux) if has_aux else matrix

    return sparse_jacobian


def hessian(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    sparsity: Any = None,
) -> Function:
    """The Hessian of the scalar function `fun` as a `CSR` matrix. See `jacobian`."""
    gradient = grad(fun, argnums, has_aux, holomorphic)
    return jacobian(gradient, argnums, has_aux, holomorphic, sparsity=sparsity)


def _as_vector(point: Any, holomorphic: bool) -> Array:
    x = ravel_pytree(check_input_dtypes(point, "sparse.jacobian", holomorphic, False))[0]
    if x.dtype.kind == "c" and not holomorphic:
        raise DifferentiationError(
            "sparse.jacobian needs real inputs.",
            fix="Pass holomorphic=True for a holomorphic function, or split x into its two parts.",
        )
    return x


def _on_vectors(function: Function, point: Any, has_aux: bool) -> Callable[[Array], Any]:
    """`function` as vector -> (vector, aux)."""
    unravel = ravel_pytree(point)[1]

    def flat(x: Array) -> tuple[Array, Any]:
        result = function(unravel(x))
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise ArgumentError("With has_aux=True the function must return a pair (value, aux).")
        value, aux = result if has_aux else (result, None)
        return ravel_pytree(value)[0], aux

    return flat


def _detected(
    fun: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any, x: Array
) -> Pattern:
    """The pattern for every value of the arguments that hold floats."""
    leaves, treedef = tree.flatten((args, kwargs))
    varying = {i: ops.as_array(leaf) for i, leaf in enumerate(leaves) if _holds_floats(leaf)}

    def change(*values: Array) -> list[Array]:
        traced = dict(zip(varying, map(with_weak_type, values, weak), strict=False))
        arguments = treedef.unflatten(traced.get(i, leaf) for i, leaf in enumerate(leaves))
        restricted, point = select_arguments(fun, argnums, *arguments, "sparse.jacobian")
        flat = _on_vectors(restricted, point, has_aux)
        return [jvp(lambda x: flat(x)[0], (values[-2],), (values[-1],))[1]]

    weak = [array.weak_type for array in varying.values()]
    types = [array.type for array in (*varying.values(), x, x)]
    program = without_dead_code(stage(change, types, "sparse.jacobian")[0])
    digest = hashlib.sha256()
    for piece in _contents(program):
        digest.update(piece)
    pattern = _patterns.pop(digest.digest(), None) or detect(program)
    _patterns[digest.digest()] = pattern
    for key in list(_patterns)[:-_MOST_REMEMBERED_PATTERNS]:
        _patterns.pop(key, None)
    return pattern


def _holds_floats(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray) and is_inexact(leaf.dtype)


def _contents(program: Program) -> Iterator[bytes]:
    """All that a pattern depends on, so that a changed global never meets a stale pattern."""
    numbers: dict[Atom, int] = {variable: n for n, variable in enumerate(program.inputs)}

    def spelled(atom: Atom) -> bytes:
        content = atom.value.tobytes() if isinstance(atom, Literal) else b"%d" % numbers[atom]
        return f" {type(atom).__name__} {atom.type} ".encode() + content

    yield from map(spelled, program.inputs)
    for equation in program.equations:
        # A body says all that these do about the values of a call.
        described = {"programs", "rule", "system"} if equation.programs else set()
        options = [item for item in equation.params.items() if item[0] not in described]
        yield f"\n{equation.primitive.name} {parameter_text(options)}".encode()
        yield from map(spelled, equation.inputs)
        for body in equation.programs:
            yield from (b"{", *_contents(body), b"}")
        for variable in equation.outputs:
            numbers[variable] = len(numbers)
    yield from (b"return", *map(spelled, program.outputs))


def _evaluated(function: Function, x: Array, value: Array, pattern: Pattern) -> CSR:
    colouring = colouring_for(pattern, value.dtype == x.dtype)
    parts = []
    if colouring.columns.max(initial=-1) >= 0:
        seeds = _seeds(colouring.columns, x)
        parts.append(vmap(lambda seed: jvp(function, (x,), (seed,))[1])(seeds).ravel())
    if colouring.rows.max(initial=-1) >= 0:
        parts.append(vmap(vjp(function, x)[1])(_seeds(colouring.rows, value))[0].ravel())
    return with_pattern(pattern, take(fnp.concatenate(parts or [value[:0]]), colouring.places))


def _seeds(colours: NDArray, like: Array) -> Array:
    count = int(colours.max()) + 1
    matches = ops.convert(Concrete(colours), INT64) == ops.iota((count, like.size))
    return ops.convert(matches, like.dtype)


def _verified(function: Function, x: Array, matrix: CSR) -> CSR:
    """Test a given pattern in one more direction, since a missing entry would corrupt others."""
    if not matrix.shape[0] or not is_inexact(matrix.dtype):
        return matrix
    direction = fnp.asarray(np.random.default_rng(0).uniform(1, 2, x.size).astype(x.dtype))
    fixed = tree.tree_map(ops.stop_gradient.bind, matrix)
    change = ops.stop_gradient.bind(jvp(function, (x,), (direction,))[1])
    scale = fixed.with_data(abs(fixed.data)) @ abs(direction)
    # Loose, because a derivative may cancel or come from an iterative solver.
    rounding = float(np.finfo(matrix.dtype).eps)
    allowed = rounding**0.25 * scale + rounding**0.5 * scale.max() + 100 * rounding
    wrong = abs(change - fixed @ direction) > allowed
    row = ops.checked(
        fnp.argmax(wrong),
        ~wrong.any(),
        ArgumentError,
        "Row {} of this derivative has a nonzero that sparsity= leaves out.",
        "Add it to the pattern, or leave sparsity out to have the pattern found.",
    )
    return matrix.with_data(fnp.where(row >= 0, matrix.data, 0))
