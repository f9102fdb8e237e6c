"""`export`, `load`, and the function that they give."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from funcgrad import primitives as ops
from funcgrad.core import tree
from funcgrad.core.array import Array
from funcgrad.core.config import disable_jit
from funcgrad.core.entry_points import entry_point
from funcgrad.core.errors import ArgumentError, DTypeError, ExportError, ShapeError
from funcgrad.core.files import FileName, replacing
from funcgrad.core.program import Program
from funcgrad.core.types import ArrayType
from funcgrad.export import _container as container
from funcgrad.export._container import Invalid, field, require
from funcgrad.export._library import save_library
from funcgrad.export._reader import read_program
from funcgrad.export._trees import describe_tree, describe_trees, read_tree
from funcgrad.export._writer import ProgramWriter
from funcgrad.transforms.flattening import ShapeDtypeStruct, argument_names, check_callable
from funcgrad.transforms.jit import Jitted, jit

_HIGHEST_ORDER = 8


class Exported:
    """A traced function with its constants. Call it, or pass it to any transform.

    `export`, `load` and `deserialize` make one. It is compiled at its first call.

    Attributes
    ----------
    in_avals, out_avals : tuple of ShapeDtypeStruct
        One for each leaf of the arguments, and of the result.
    in_tree, out_tree : PyTreeDef
        The structure of `(args, kwargs)`, and of the result.
    derivative_order : int
        The order up to which it has its custom derivative rules.

    Raises
    ------
    ArgumentError
        From a call whose arguments have another structure than those it was exported for.
    ShapeError
        If one has another shape.
    DTypeError
        If one has another dtype.

    Examples
    --------
    >>> cube = fg.export.export(lambda x: x**3)(1.0)
    >>> print(cube(2.0), fg.grad(cube)(2.0))
    8.0 12.0
    """

    def __init__(
        self,
        data: bytes,
        traced: Program | None = None,
        trees: tuple[tree.PyTreeDef, tree.PyTreeDef] | None = None,
    ):
        description, constants = container.unpack(data)
        self._data = data
        self.derivative_order: int = field(description, "derivative_order", int)
        self.in_tree = read_tree(field(description, "arguments", dict))
        require("result" in description, "the field 'result' is missing")
        self.out_tree = read_tree(description["result"])
        if trees is not None:
            self.in_tree, self.out_tree = trees
        parts = self.in_tree.type, [child.type for child in self.in_tree.children()]
        require(parts == (tuple, [tuple, dict]), "its arguments are not a tuple and a dict")
        self._program = read_program(field(description, "program", dict), constants)
        # As it was traced, it has the user's lines, and solves share their factors.
        self._traced = traced or self._program
        self.in_avals = tuple(ShapeDtypeStruct(*type) for type in self._program.input_types)
        self.out_avals = tuple(ShapeDtypeStruct(*type) for type in self._program.output_types)
        leaves = self.in_tree.num_leaves, self.out_tree.num_leaves
        require(leaves == (len(self.in_avals), len(self.out_avals)), "its containers do not fit")
        self.call: Callable[..., Any] = jit(self._replay)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)

    def __repr__(self) -> str:
        sides = self._program.input_types, self._program.output_types
        return "Exported({} -> {})".format(*(", ".join(map(str, types)) for types in sides))

    def __reduce__(self) -> tuple[Any, ...]:
        return deserialize, (self.serialize(),)

    def _replay(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, treedef = tree.flatten((args, kwargs))
        if treedef != self.in_tree:
            raise ArgumentError(
                f"The exported function takes (args, kwargs) like {self.in_tree}, not {treedef}.",
                fix="Pass the arguments as they were passed to export.",
            )
        operands = map(_fitted, leaves, self._program.input_types, _leaf_labels(treedef))
        return self.out_tree.unflatten(self._program(*operands))

    def serialize(self, vjp_order: int = 0) -> bytes:
        """The contents of a file. `vjp_order` only checks that `derivative_order` is as high."""
        if vjp_order > self.derivative_order:
            raise ArgumentError(
                f"It was exported with rules up to order {self.derivative_order}.",
                fix=f"Use export(f, derivative_order={vjp_order}).",
            )
        # These raise for a container that the data only stands in for.
        describe_tree(self.in_tree)
        describe_tree(self.out_tree)
        return self._data

    def save(self, path: FileName) -> None:
        """Write a file. Whatever happens, `path` holds either all of it or what it held before."""
        data = self.serialize()
        with replacing(path) as temporary:
            temporary.write_bytes(data)

    @entry_point
    def save_library(
        self,
        path: FileName,
        name: str | None = None,
        *,
        cpu: str = "portable",
        blas: str = "-llapack -lblas",
        openmp: bool = False,
    ) -> None:
        """Write a shared library that needs no Python, with `NAME.h` and `NAME.f90` beside it.

        `int NAME(...)` takes a pointer for each leaf of the arguments and then of the result, in
        row-major order. It returns 0 or an error's number, whose text `NAME_error` gives. Several
        threads may call it at once. Saving needs a C compiler: `cc`, or what `CC` names.

        Parameters
        ----------
        path
            Where the library goes.
        name
            The function's name in C and Fortran. The default is the file's, less a leading "lib".
        cpu
            "portable" for any processor of this architecture, "native" for this one, or a level
            from "x86-64-v2" to "x86-64-v4".
        blas
            The linker's options for BLAS and LAPACK, if the program needs them.
        openmp
            Whether large loops are shared among OpenMP's threads.

        Raises
        ------
        ExportError
            If an operation needs Python, or the compiler fails. Earlier files stay as they were.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> import funcgrad as fg
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> fg.export.export(fg.grad(fg.numpy.sin))(1.0).save_library(folder / "libslope.so")
        >>> sorted(file.name for file in folder.iterdir())
        ['libslope.so', 'slope.f90', 'slope.h']
        """
        labels = _leaf_labels(self.in_tree), tree.leaf_names(self.out_tree, "result")
        save_library(self._traced, labels, path, name, cpu, blas, openmp)


def _leaf_labels(arguments: tree.PyTreeDef) -> list[str]:
    return argument_names(lambda *args: None, arguments)


def _fitted(x: Array, type: ArrayType, name: str) -> Array:
    adapts = x.weak_type and ops.common_dtype(x, ops.full(type.with_shape(()), 0)) == type.dtype
    if x.shape != type.shape or not (adapts or x.dtype == type.dtype):
        raise (DTypeError if x.shape == type.shape else ShapeError)(
            f"The exported function takes {name} as {type}, not {x.type}.",
            fix="Convert it, use vmap for a batch, or export the function again for this type.",
        )
    return ops.as_dtype(x, type.dtype)


@contextlib.contextmanager
def _reporting(what: str) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise ExportError(f"{what}: {error}.") from None


def export(fun: Callable[..., Any], *, derivative_order: int = 2) -> Callable[..., Exported]:
    """Make a function into data, which runs without its Python source in any later release.

    Parameters
    ----------
    fun : callable
        A function that `jit` could compile, or one that it has.
    derivative_order : int
        Custom derivative rules are Python code, so they are traced too, up to this order, which is
        from 0 to 8. All else can be differentiated to any order after loading.

    Returns
    -------
    callable
        It takes example arguments, or `ShapeDtypeStruct`s, and returns an `Exported` for their
        shapes and dtypes. That is a snapshot, which keeps the values that globals had.

    Raises
    ------
    ExportError
        From that call, if the function needs Python as it runs, as for a `pure_callback`.
    ArgumentError
        If `derivative_order` is out of range.

    Examples
    --------
    >>> length = fg.export.export(fnp.linalg.norm)(fg.ShapeDtypeStruct((2,), float))
    >>> print(length(np.array([3.0, 4.0])))
    5.0
    """
    check_callable(fun, "export")
    if type(derivative_order) is not int or not 0 <= derivative_order <= _HIGHEST_ORDER:
        raise ArgumentError(f"derivative_order must be an integer from 0 to {_HIGHEST_ORDER}.")
    jitted: Jitted = fun if isinstance(fun, Jitted) else jit(fun)

    @entry_point
    def trace(*args: Any, **kwargs: Any) -> Exported:
        writer, arguments = ProgramWriter(), tree.structure(jitted._marked(args, kwargs))
        if arguments != tree.structure((args, kwargs)):
            raise ExportError(
                "An exported function cannot have static arguments.",
                fix="Bind them with functools.partial.",
            )
        with disable_jit(False):
            trees = arguments, tree.structure(jitted.eval_shape(*args, **kwargs))
            description = describe_trees(*trees) | {"derivative_order": derivative_order}
            program = jitted.lower(*args, **kwargs).program
            description["program"] = writer.describe(program, derivative_order)
        # Reading it back at once means that nothing is ever saved which cannot be loaded.
        with _reporting("The function cannot be exported"):
            return Exported(container.pack(description, writer.constants), program, trees)

    return trace


@entry_point
def deserialize(data: bytes | bytearray | memoryview) -> Exported:
    """The function in the bytes that `Exported.serialize` gave. No code in them is run.

    Parameters
    ----------
    data : bytes, bytearray or memoryview

    Returns
    -------
    Exported

    Raises
    ------
    ExportError
        If the data is damaged, foreign or too new.
    ArgumentError
        If it is not bytes. For a path, use `load`.

    Examples
    --------
    >>> data = fg.export.export(fnp.square)(1.0).serialize()
    >>> print(fg.export.deserialize(data)(3.0))
    9.0
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ArgumentError(
            f"deserialize takes bytes, not a {type(data).__name__}.", fix="Use load for a path."
        )
    with _reporting("The data cannot be loaded"):
        return Exported(bytes(data))


@entry_point
def load(path: FileName) -> Exported:
    """The function in a file that `Exported.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Exported

    Raises
    ------
    ExportError
        If the file is damaged, foreign or too new.
    FileNotFoundError
        If there is no such file.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "square.fgx")
    >>> fg.export.export(fnp.square)(1.0).save(path)
    >>> print(fg.export.load(path)(3.0))
    9.0
    """
    with open(os.fspath(path), "rb") as file, _reporting(f"{path} cannot be loaded"):
        size = container.announced_size(file.read(container.PREAMBLE.size))
        container.check_size(os.fstat(file.fileno()).st_size, size)
        file.seek(0)
        return Exported(file.read(size))
