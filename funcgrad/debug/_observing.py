"""Shows values to Python at the point where a program reaches them."""

from __future__ import annotations

import builtins
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from funcgrad.common.pausing import boolean_condition
from funcgrad.core import tree
from funcgrad.core.errors import ArgumentError, CheckError
from funcgrad.core.source import user_source
from funcgrad.transforms.callbacks import observe
from funcgrad.transforms.flattening import check_callable
from funcgrad.transforms.state.known_functions import takes_callback


class _Formatter(string.Formatter):
    """`str.format`, in which a specification such as {:.3f} applies to each element."""

    def format_field(self, value: object, format_spec: str) -> str:
        if not isinstance(value, np.ndarray):
            return format(tree.tree_map(_plain, value), format_spec)
        if not format_spec:
            return str(value)
        return np.array2string(value, formatter={"all": lambda x: format(x, format_spec)})


def _plain(leaf: object) -> object:
    return leaf.item() if isinstance(leaf, np.ndarray) and not leaf.shape else leaf


class _Rehearsal(string.Formatter):
    """Finds while tracing the mistakes in a format that would show only when it is used."""

    def get_field(
        self, field_name: str, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[str, str]:
        key = field_name.replace("[", ".").partition(".")[0]
        self.get_value(int(key) if key.isdigit() else key, args, kwargs)
        return "", key

    def format_field(self, value: object, format_spec: str) -> str:
        return "?"

    def check_unused_args(
        self, used_args: Any, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        if unused := {*map(str, range(len(args))), *kwargs} - used_args:
            raise ValueError(f"it has no place for the arguments {sorted(unused)}")


def _check_format(text: str, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
    """Return the text with a question mark for each value."""
    fix = 'Write "x = {}", x or "x = {x}", x=x. An f-string is filled in too early, while tracing.'
    if not isinstance(text, str):
        raise ArgumentError(f"The format must be a string, not a {type(text).__name__}.", fix=fix)
    try:
        return _Rehearsal().vformat(text, args, kwargs)
    except (LookupError, ValueError) as error:
        reason = error if isinstance(error, ValueError) else "an argument is missing"
        raise ArgumentError(f"The format {text!r} does not fit: {reason}.", fix=fix) from None


@takes_callback
def callback(
    callback: Callable[..., Any], /, *args: Any, ordered: bool = False, **kwargs: Any
) -> None:
    """Call a Python function each time the program gets here, in compiled code too.

    Parameters
    ----------
    callback : callable
        Called as ``callback(*args, **kwargs)``. Its result is ignored, and an exception in it
        stops the program.
    *args, **kwargs
        Pytrees. Arrays and numbers arrive as NumPy copies, and other leaves as they are.
    ordered : bool, optional
        Has no effect: calls always come in the order of the program.

    See Also
    --------
    funcgrad.pure_callback : For a function whose result the program needs.

    Notes
    -----
    A derivative calls it once, in the forward pass. `vmap` calls it for each example, or once
    if none of its arguments is mapped.

    Examples
    --------
    >>> history = []
    >>> def halve(i, x):
    ...     fg.debug.callback(lambda x: history.append(float(x)), x)
    ...     return x / 2
    >>> _ = fg.lax.fori_loop(0, 3, halve, 8.0)
    >>> history
    [8.0, 4.0, 2.0]
    """
    check_callable(callback, "debug.callback")
    observe(True, callback, args, kwargs)


def print(fmt: str, /, *args: Any, ordered: bool = False, **kwargs: Any) -> None:
    """Print each time the program gets here. Python's `print` runs only while tracing.

    Parameters
    ----------
    fmt : str
        As for `str.format`, and not an f-string. A specification such as ``{:.3f}`` applies to
        each element of an array.
    *args, **kwargs
        The values for its fields: arrays, pytrees or anything else.
    ordered : bool, optional
        Has no effect: lines always come in the order of the program.

    Raises
    ------
    funcgrad.errors.ArgumentError
        While tracing, if the fields and the arguments do not match.

    Examples
    --------
    >>> @fg.jit
    ... def normalise(x):
    ...     fg.debug.print("x = {:.1f} has the sum {total}", x, total=x.sum())
    ...     return x / x.sum()
    >>> _ = normalise(np.array([1.0, 3.0]))
    x = [1.0 3.0] has the sum 4.0
    """
    _check_format(fmt, args, kwargs)

    def show(args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        builtins.print(_Formatter().vformat(fmt, args, kwargs), flush=True)

    observe(True, show, (args, kwargs), {}, numbers=False)


def check(condition: Any, message: str, /, *args: Any, **kwargs: Any) -> None:
    """Raise an error unless a condition holds: an `assert` that works in compiled code.

    While the condition holds, compiled code does not return to Python.

    Parameters
    ----------
    condition : bool or array of bool
        All its elements must be true.
    message : str
        The text of the error, which is formatted as by `print`.
    *args, **kwargs
        The values for its fields.

    Raises
    ------
    funcgrad.errors.CheckError
        A `ValueError` with the line of the check, when the program gets here and it fails.

    Examples
    --------
    >>> @fg.jit
    ... def root(x):
    ...     fg.debug.check(x >= 0, "x must not be negative, but is {}", x)
    ...     return fnp.sqrt(x)
    >>> print(root(4.0))
    2.0
    >>> root(-1.0)
    Traceback (most recent call last):
    funcgrad.core.errors.CheckError: x must not be negative, but is -1.0...
    """
    complaint = _check_format(message, args, kwargs) or "A check has failed."
    condition, source = boolean_condition(condition, "a check"), user_source()

    def complain(fails: np.bool_, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        if fails:
            raise CheckError(_Formatter().vformat(message, args, kwargs), source=source)

    fails = ~condition.all()
    observe(fails, complain, (fails, args, kwargs), {}, numbers=False, complaint=complaint)
