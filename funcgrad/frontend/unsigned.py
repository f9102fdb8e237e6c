"""Python integers from 0 to 2**64 - 1, which a hash or a generator gets from `& (2**64 - 1)`.

Such an integer is traced as any other is, with a check that it fits in a signed word. Beside that
it has its bits as a uint64. Operations that know of those use them, so the check is dead code. Any
other operation raises an error if the top bit is set, and so none can give another number.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from funcgrad import primitives as ops
from funcgrad.core.array import Array, scalar, with_weak_type
from funcgrad.core.errors import IntegerOverflowError, MathError
from funcgrad.core.types import FLOAT64, INT64, UINT64
from funcgrad.frontend import integers
from funcgrad.frontend.attempt import Value
from funcgrad.frontend.symbols import Symbol, note_bounds
from funcgrad.loopir.expression import LARGEST, SMALLEST

ALL_BITS = 2**64 - 1
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def is_unsigned(x: object) -> bool:
    """Whether it is such an integer, and may need its top bit."""
    if type(x) is int:
        return LARGEST < x <= ALL_BITS
    return isinstance(x, Symbol) and x.weak_type and hasattr(x, "unsigned_bits")


def last_bits(x: Value) -> Array:
    """Any Python integer modulo 2**64, as an int64."""
    if isinstance(x, Array):
        return x.wrapping if hasattr(x, "wrapping") else with_weak_type(x, False)
    return integers.traced_integer((x - SMALLEST) % 2**64 + SMALLEST)


def bits_of(x: Value) -> Array:
    """A Python integer as a uint64. The program raises if it is out of that range."""
    if isinstance(x, Symbol) and is_unsigned(x):
        return x.unsigned_bits
    fits = with_weak_type(x, False) >= 0 if isinstance(x, Array) else 0 <= x <= ALL_BITS
    return only_if(fits, ops.convert(last_bits(x), UINT64))


def only_if(fits: integers.Flag, x: Array) -> Array:
    what = "A Python integer outgrew 64 bits."
    fix = "Keep its last bits with & 0xFFFFFFFFFFFFFFFF, or compute with floats."
    return integers.guarded(x, fits, IntegerOverflowError, what, fix)


def from_bits(bits: Array, wrapping: Array | None = None) -> Value:
    """The Python integer that a uint64 holds. `wrapping` is the same, as an unchecked int64."""
    if not isinstance(bits, Symbol):
        return int(bits)
    signed = ops.convert(bits, INT64)
    result = with_weak_type(only_if(bits <= scalar(LARGEST, UINT64), signed), True)
    assert isinstance(result, Symbol)
    result.unsigned_bits, result.wrapping = bits, signed if wrapping is None else wrapping
    return result


def as_float(x: Value) -> Value:
    """A Python float for an integer that may not fit in a signed word. Anything else is kept."""
    if isinstance(x, Symbol) and is_unsigned(x):
        return with_weak_type(ops.convert(x.unsigned_bits, FLOAT64), True)
    return float(x) if type(x) is int and not SMALLEST <= x <= LARGEST else x


def operate(operation: Callable[..., Value], x: Value, y: Value) -> Value | None:
    """An operator on two Python integers, of which one `is_unsigned`. None if it has no rule."""
    if any(type(z) is int and not 0 <= z <= ALL_BITS for z in (x, y)):
        return None
    if operation is operator.and_ and not any(type(z) is int and z <= LARGEST for z in (x, y)):
        mask, other = (x, y) if is_unsigned(x) else (y, x)
        return from_bits(bits_of(mask) & ops.convert(last_bits(other), UINT64))
    if operation in (operator.xor, operator.or_):
        return from_bits(operation(bits_of(x), bits_of(y)), operation(last_bits(x), last_bits(y)))
    if operation in _COMPARISONS:
        # NumPy compares a uint64 with an int64 exactly.
        sides = (bits_of(z) if is_unsigned(z) else ops.as_dtype(z, INT64) for z in (x, y))
        return with_weak_type(operation(*sides), True)
    if type(y) is int and y > 0 and operation in (operator.rshift, operator.floordiv, operator.mod):
        most = y - 1 if operation is operator.mod else operation(ALL_BITS, y)
        return _at_most(operation(bits_of(x), bits_of(y)), most)
    if operation is operator.mod and isinstance(y, Array):
        divisor = integers.guarded(bits_of(y), bits_of(y) != 0, MathError, "Division by zero.")
        return _at_most(bits_of(x) % divisor, ALL_BITS if is_unsigned(y) else LARGEST)
    return None


def _at_most(bits: Array, most: int) -> Value:
    if most > LARGEST:
        return from_bits(bits)
    result = ops.convert(bits, INT64)
    note_bounds(result, 0, most)
    return with_weak_type(result, True)
