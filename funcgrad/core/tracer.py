"""The base of traced values, and what happens when Python asks one for its numbers."""

from __future__ import annotations

import copy
import sys
from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np

from funcgrad.core.array import Array, Concrete
from funcgrad.core.errors import (
    ConcretizationTypeError,
    TracerArrayConversionError,
    TracerBoolConversionError,
    TracerIntegerConversionError,
    UnexpectedTracerError,
    warn,
)
from funcgrad.core.source import Source
from funcgrad.core.types import NDArray

# np.array([dx, dy]) works through an object array of traced scalars, which costs an equation
# for each element. Beyond this size that would be a trap rather than a convenience.
_LARGEST_OBJECT_ARRAY = 64
_COMPLEX_OBJECTS = (
    "NumPy holds these traced complex values as Python objects, and its real, imag and angle of "
    "such an array are wrong. Use fnp.array or fnp.asarray in place of NumPy's."
)


class Tracer(Array):
    """A value that a transform is following. `owner` is its `Trace`."""

    __slots__ = ("_indexed_at", "_twin", "owner", "type")

    owner: Any
    _twin: Tracer

    def known_value(self) -> Concrete | None:
        """The numbers behind this value, if the transform has them."""
        return None

    def origin(self) -> Source:
        """The line that made this value, or failing that the line that began its transform."""
        return self.owner.source

    def twin(self) -> Tracer:
        """The same value with the other `weak_type`. It is made once, since captures go by id."""
        if not hasattr(self, "_twin"):
            twin = copy.copy(self)
            twin.weak_type, twin._twin = not self.weak_type, self
            self._twin = twin
        return self._twin

    def __repr__(self) -> str:
        return f"Traced<{self.type}>"

    def __deepcopy__(self, memo: Any) -> Tracer:
        return self

    def _refuse(self, error: type[ConcretizationTypeError], what: str, fix: str) -> NoReturn:
        if self.owner.finished:
            raise escaped_tracer_error(self)
        why = f"The value is being traced by {self.owner.name} and comes from {self.origin()}"
        raise error(what.format(self.type), why=why, fix=fix)

    def __bool__(self) -> bool:
        known = self.known_value()
        if known is None:
            self._refuse(
                TracerBoolConversionError,
                "Python cannot branch on a traced {}.",
                "Use fnp.where or lax.cond in place of `if`, lax.while_loop in place of `while`, "
                "and & | ~ in place of and, or, not; or list the argument in static_argnums.",
            )
        return bool(known)

    def __index__(self) -> int:
        self._indexed_at = _calling_instruction()
        self._refuse(
            TracerIntegerConversionError,
            "A traced {} cannot be a size, a range bound or an index into a list or an ndarray.",
            "Use lax.fori_loop in place of range, fnp.asarray(table)[i] to look a value up, and "
            "lax.dynamic_slice for a moving window; or list the argument in static_argnums.",
        )

    def __int__(self) -> int:
        known = self.known_value()
        if known is None:
            self._refuse(
                TracerIntegerConversionError,
                "A traced {} cannot become a Python int.",
                "Use x.astype(int), or list the argument in static_argnums.",
            )
        return int(known)

    def __float__(self) -> NoReturn:
        # Refused even when the value is known, since the derivative would be lost silently.
        self._refuse(
            ConcretizationTypeError,
            "A traced {} cannot become a Python number or be stored in an ndarray.",
            "Use fnp.sin(x) in place of math.sin(x), x.astype(float) in place of float(x), "
            "a = fnp.zeros(n); a = a.at[i].set(x) in place of a[i] = x, and "
            "fnp.array([x, y]) in place of np.array([x, y], dtype=float).",
        )

    __complex__ = item = tolist = __float__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        # ndarray[tracer] tries __index__, discards its error and comes here from the same place.
        if getattr(self, "_indexed_at", None) == _calling_instruction():
            self.__index__()
        numeric = dtype is not None and np.dtype(dtype) != object
        if numeric or self.size > _LARGEST_OBJECT_ARRAY or self.owner.finished:
            self._refuse(
                TracerArrayConversionError,
                "A traced {} cannot become a NumPy array or be stored in one.",
                "Use fnp.asarray(x) or fnp.array([x, y]) in place of NumPy's, and "
                "a = fnp.zeros(n); a = a.at[i].set(x) in place of a[i] = x.",
            )
        if self.dtype.kind == "c":
            warn(_COMPLEX_OBJECTS, UserWarning)
        self.owner.made_object_array = True
        elements = np.empty(self.size, object)
        for position, index in enumerate(np.ndindex(self.shape)):
            elements[position] = self[index] if index else self
        return elements.reshape(self.shape)


def _calling_instruction() -> Hashable:
    frame = sys._getframe(2)
    return frame.f_code, frame.f_lasti


def escaped_tracer_error(tracer: Tracer) -> UnexpectedTracerError:
    return UnexpectedTracerError(
        f"A traced {tracer.type} escaped from {tracer.owner.name} and was used outside it.",
        why=f"It comes from {tracer.origin()}",
        fix="Return the value from the transformed function instead of saving it in a global, a "
        "list or an attribute, and pass it to a custom derivative rule as an argument.",
    )
