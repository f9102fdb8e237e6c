"""Python's own numbers, and its `math` module. They raise errors where NumPy's give NaN or inf."""

from __future__ import annotations

import cmath
import functools
import importlib
import math
import operator
from collections.abc import Callable

import numpy as np

from funcgrad import numpy as fnp
from funcgrad import primitives as ops
from funcgrad.core.array import Array, with_weak_type
from funcgrad.core.errors import MathError
from funcgrad.core.types import BOOL, COMPLEX128, FLOAT64, INT64, DType
from funcgrad.frontend import unsigned
from funcgrad.frontend.attempt import Value, refuse
from funcgrad.frontend.integers import guarded
from funcgrad.frontend.operands import integer_of, lifted, opened
from funcgrad.frontend.symbols import Symbol, build_in_numbers, origins_of
from funcgrad.frontend.views import as_value
from funcgrad.loopir.expression import LARGEST, SMALLEST

Operator = Callable[..., Value]

_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
# The last 64 bits of their results depend only on those of their operands.
_MODULAR = (operator.add, operator.sub, operator.mul, operator.xor, operator.or_, operator.and_)


def operate(operation: Operator, *operands: Value) -> Value:
    """An operator on scalars, of which some are traced."""
    if operation is operator.pow:
        prefer_known_power(operands[1])
    if operation is operator.truediv or any(map(_is_inexact, operands)):
        operands = tuple(map(unsigned.as_float, operands))
    if not all(map(ops.is_weak, operands)):
        return as_value(operation(*lifted(operands)))
    if len(operands) == 1:
        return _unary(operation, *operands)
    x, y = operands
    if all(map(_is_integer, operands)) and (result := _on_integers(operation, x, y)) is not None:
        return as_value(result)
    result = operation(x, y)
    if operation in _DIVISIONS:
        result = guarded(result, y != 0, MathError, "Division by zero.")
    elif operation is operator.pow and result.dtype.kind in "fc":
        fix = "For a complex root of a negative number, write complex(x) ** y."
        result = _checked_like_math(result, "This power is not a finite real number.", fix, x, y)
    elif operation in (operator.lshift, operator.rshift):
        result = guarded(result, y >= 0, MathError, "A shift cannot be negative.")
    return as_value(result)


def _unary(operation: Operator, x: Array) -> Value:
    x = to_int(x) if x.dtype == BOOL else x
    if operation in (operator.neg, operator.invert) and hasattr(x, "wrapping"):
        return operate(operator.sub, 0 if operation is operator.neg else -1, x)
    is_unchanged = operation in (operator.abs, operator.pos) and unsigned.is_unsigned(x)
    return x if is_unchanged else as_value(operation(x))


def _is_inexact(x: Value) -> bool:
    return isinstance(x, float | complex) or (hasattr(x, "dtype") and x.dtype.kind in "fc")


def prefer_known_power(exponent: Value) -> None:
    """A known whole power is a few products."""
    if _is_integer(exponent):
        build_in_numbers(origins_of(exponent))


def _is_integer(x: Value) -> bool:
    return type(x) is int or (isinstance(x, Array) and x.dtype.kind in "iu")


def _on_integers(operation: Operator, x: Value, y: Value) -> Value | None:
    """Hashes and generators outgrow 64 bits for a moment, and then keep only the last few."""
    if operation is operator.lshift and type(y) is int and 0 <= y < 64:
        operation, y = operator.mul, 1 << y
    if operation is operator.mod and type(y) is int and y > 0 and not y & y - 1:
        operation, y = operator.and_, y - 1
    is_unsigned = unsigned.is_unsigned(x) or unsigned.is_unsigned(y)
    if is_unsigned and (result := unsigned.operate(operation, x, y)) is not None:
        return result
    if operation not in _MODULAR:
        return None
    wrapped = with_weak_type(operation(unsigned.last_bits(x), unsigned.last_bits(y)), False)
    if operation is operator.and_ and any(type(z) is int and 0 <= z <= LARGEST for z in (x, y)):
        return with_weak_type(wrapped, True)
    if any(type(z) is int and not SMALLEST <= z <= LARGEST for z in (x, y)):
        result = with_weak_type(unsigned.only_if(False, wrapped), True)
    else:
        result = operation(x, y)
    if isinstance(result, Symbol) and not hasattr(result, "wrapping"):
        result.wrapping = wrapped
    return result


def _checked_like_math(result: Array, what: str, fix: str, *operands: Value) -> Array:
    """NaN must come from NaN, and an infinity from an infinity."""
    valid = fnp.isfinite(result)
    for x in operands:
        if isinstance(x, Array) and x.dtype.kind in "fc":
            valid |= fnp.isnan(x) | (fnp.isinf(x) & fnp.isinf(result))
        elif not isinstance(x, Array) and not cmath.isfinite(x):
            return result
    return guarded(result, valid, MathError, what, fix)


def scalar_of(value: Value) -> Value:
    """A scalar, or an array without axes, for a function that takes one number."""
    x = opened(value)
    if len(getattr(x, "shape", ())) > 0:
        raise TypeError("Only an array without axes can be converted to a Python scalar.")
    return x


def _as_python(x: Value, dtype: DType) -> Array:
    if dtype.kind != "c" and np.iscomplexobj(x):
        raise TypeError("A real number is needed here, and not a complex one.")
    x = unsigned.as_float(x) if dtype.kind in "fc" else x
    return with_weak_type(ops.as_dtype(lifted(x), dtype), True)


def to_int(x: Array) -> Array:
    if x.dtype.kind in "fc":
        x = _as_python(x, FLOAT64)
        what = "NaN, an infinity or a number beyond 64 bits cannot become an integer."
        x = guarded(x, abs(x) < 2.0**63, MathError, what)
    elif x.dtype == np.uint64:
        return unsigned.from_bits(x)
    return with_weak_type(ops.convert(with_weak_type(x, False), INT64), True)


def to_item(x: Array) -> Array:
    if x.dtype.kind in "iu":
        return to_int(x)
    return _as_python(x, {"b": BOOL, "f": FLOAT64, "c": COMPLEX128}[x.dtype.kind])


def _to_complex(real: Value, imag: Value = None) -> Array:
    if imag is None:
        return _as_python(real, COMPLEX128)
    parts = (with_weak_type(_as_python(x, FLOAT64), False) for x in (real, imag))
    return with_weak_type(ops.make_complex(*parts), True)


def _rounded(x: Value, ndigits: Value = None) -> Array:
    if ndigits is None:
        return to_int(fnp.rint(x) if x.dtype.kind == "f" else x)
    digits = int(integer_of(ndigits))
    if not x.weak_type or x.dtype.kind != "f":
        return with_weak_type(fnp.round(x, digits), x.weak_type)
    if not 0 <= digits <= 22:
        refuse(
            f"fg.imperative cannot round a Python float to {digits} digits.", fix="Use np.round."
        )
    # Python rounds the exact product, so a tie that only its rounding has made is none.
    x, scale = with_weak_type(x, False), 10.0**digits
    product = x * scale
    lost, nearest = ops.fma(x, scale, -product), fnp.rint(product)
    is_false_tie = (abs(product - nearest) == 0.5) & (lost != 0)
    whole = ops.select(is_false_tie, fnp.floor(product) + (lost > 0), nearest)
    return with_weak_type(ops.select(abs(product) < 2.0**52, whole / scale, x), True)


def _real_function(name: str, function: Operator, dtype: DType, may_fail: bool) -> Operator:
    def apply(*values: Value) -> Array:
        operands = [with_weak_type(_as_python(x, dtype), False) for x in values]
        result = function(*operands)
        if may_fail:
            what = f"{name} was given a number outside its domain, or its result is too large."
            result = _checked_like_math(
                result, what, "NumPy's function gives NaN or inf.", *operands
            )
        return with_weak_type(result, True)

    return apply


def _special(name: str) -> Operator:
    return lambda x: getattr(importlib.import_module("funcgrad.common.special"), name)(x)


def _log(x: Array, base: Array | None = None) -> Array:
    return fnp.log(x) if base is None else fnp.log(x) / fnp.log(base)


def _hypot(*sides: Array) -> Array:
    return functools.reduce(fnp.hypot, sides[1:], abs(sides[0]))


def _whole(function: Operator) -> Operator:
    return lambda x: to_int(function(_as_python(x, FLOAT64)) if x.dtype.kind == "f" else x)


def _isclose(a: Value, b: Value, *, rel_tol: Value = 1e-9, abs_tol: Value = 0.0) -> Array:
    x, y = (_as_python(each, FLOAT64) for each in (a, b))
    limit = fnp.maximum(rel_tol * fnp.maximum(abs(x), abs(y)), abs_tol)
    return with_weak_type((x == y) | ((abs(x - y) <= limit) & fnp.isfinite(x - y)), True)


def _lcm(*values: Value) -> Array:
    def of_two(x: Array, y: Array) -> Array:
        return abs(x // to_int(fnp.maximum(fnp.gcd(x, y), 1)) * y)

    return functools.reduce(of_two, (_as_python(x, INT64) for x in values))


def _isqrt(n: Array) -> Array:
    root = to_int(SCALAR_FUNCTIONS[math.sqrt](n))
    return root - to_int(root * root > n)


def _table() -> dict[object, Operator]:
    failing = "acos acosh asin asinh atanh cos cosh exp exp2 expm1 fmod log10 log1p log2 pow"
    failing += " sin sinh sqrt tan"
    safe = "atan atan2 cbrt copysign degrees fabs isfinite isinf isnan radians tanh"
    real = {name: getattr(fnp, name) for name in f"{failing} {safe}".split()}
    real |= {"log": _log, "hypot": _hypot, "erf": _special("erf"), "erfc": _special("erfc")}
    real |= {"gamma": _special("gamma"), "lgamma": _special("gammaln")}
    table: dict[object, Operator] = {}
    for module, dtype in (math, FLOAT64), (cmath, COMPLEX128):
        for name in real.keys() & vars(module):
            may_fail = name in (*failing.split(), "log", "gamma", "lgamma")
            table[getattr(module, name)] = _real_function(
                f"{module.__name__}.{name}", real[name], dtype, may_fail
            )
    others: dict[object, Operator] = {
        math.floor: _whole(fnp.floor),
        math.ceil: _whole(fnp.ceil),
        math.trunc: to_int,
        math.gcd: lambda *xs: to_int(functools.reduce(fnp.gcd, lifted(xs))),
        math.lcm: _lcm,
        math.frexp: lambda x: tuple(map(to_item, fnp.frexp(_as_python(x, FLOAT64)))),
        math.modf: lambda x: tuple(map(to_item, fnp.modf(_as_python(x, FLOAT64)))),
        math.ldexp: _real_function(
            "math.ldexp", lambda x, n: fnp.ldexp(x, n.astype(INT64)), FLOAT64, True
        ),
        cmath.polar: lambda z: tuple(
            to_item(f(_as_python(z, COMPLEX128))) for f in (abs, fnp.angle)
        ),
        cmath.rect: _real_function(
            "cmath.rect", lambda r, phi: r * fnp.exp(1j * phi), FLOAT64, False
        ),
        math.isclose: _isclose,
        math.isqrt: _isqrt,
        cmath.phase: _real_function("cmath.phase", fnp.angle, COMPLEX128, False),
        int: to_int,
        float: lambda x: _as_python(x, FLOAT64),
        complex: _to_complex,
        round: _rounded,
    }
    return table | others


# What takes the place of a function when it is given traced scalars.
SCALAR_FUNCTIONS = _table()
