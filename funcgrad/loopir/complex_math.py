"""Complex elementary functions from real ones.

The inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987), so a
signed zero picks the side of a cut.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from funcgrad.loopir.expression import Expr, apply, select
from funcgrad.loopir.scalars import Complex, Element, choose

_exp, _expm1, _log, _log1p, _sqrt, _sin, _cos, _sinh, _cosh, _tanh, _asinh, _atan2, _copysign = (
    functools.partial(apply, name)
    for name in [
        "exp",
        "expm1",
        "log",
        "log1p",
        "sqrt",
        "sin",
        "cos",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "atan2",
        "copysign",
    ]
)


def _scaled(size: Expr, factor: Expr) -> Expr:
    """size * factor, where an exact zero factor wins over an infinite size."""
    return select(factor.equals(0), factor, size * factor)


def _rotated(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """z -> -i f(i z), which turns a hyperbolic function into a circular one and back."""

    def rotated(z: Complex) -> Complex:
        result = function(Complex(-z.imag, z.real))
        return Complex(result.imag, -result.real)

    return rotated


def exp(z: Complex) -> Complex:
    size = _exp(z.real)
    return Complex(size * _cos(z.imag), _scaled(size, _sin(z.imag)))


def expm1(z: Complex) -> Complex:
    half = _sin(z.imag * 0.5)
    return Complex(_expm1(z.real) * _cos(z.imag) - 2 * half * half, exp(z).imag)


def log(z: Complex) -> Complex:
    size = abs(z)
    large = apply("maximum", abs(z.real), abs(z.imag))
    small = apply("minimum", abs(z.real), abs(z.imag))
    near_circle = _log1p((large - 1) * (large + 1) + small * small) * 0.5
    real = select((size > 0.7) & (size < 1.4), near_circle, _log(size))
    return Complex(real, _atan2(z.imag, z.real))


def log1p(z: Complex) -> Complex:
    plain = log(Complex(z.real + 1, z.imag))
    near_zero = _log1p(z.real * (z.real + 2) + z.imag * z.imag) * 0.5
    return Complex(select(abs(z) < 0.5, near_zero, plain.real), plain.imag)


def sqrt(z: Complex) -> Element:
    large = _sqrt(abs(z.real) * 0.5 + abs(z) * 0.5)
    small = select(large.equals(0), large, abs(z.imag) * 0.5 / large)
    right = z.real >= 0
    root = Complex(select(right, large, small), _copysign(select(right, small, large), z.imag))
    return choose(abs(z.imag).equals(math.inf), Complex(abs(z.imag), z.imag), root)


def power(z: Complex, w: Complex) -> Element:
    of_zero = choose(w.real > 0, z.like(0), z.like(complex(math.nan, math.nan)))
    return choose(w.equals(0), z.like(1), choose(z.equals(0), of_zero, exp(log(z) * w)))


def sinh(z: Complex) -> Complex:
    return Complex(_sinh(z.real) * _cos(z.imag), _scaled(_cosh(z.real), _sin(z.imag)))


def cosh(z: Complex) -> Complex:
    return Complex(_cosh(z.real) * _cos(z.imag), _scaled(_sinh(z.real), _sin(z.imag)))


def cos(z: Complex) -> Complex:
    return cosh(Complex(-z.imag, z.real))


def tanh(z: Complex) -> Complex:
    # Divided through by cosh(x)**2, so that nothing overflows.
    slope, inverse = _tanh(z.real), 1 / _cosh(z.real)
    sine, cosine = _sin(z.imag) * inverse, _cos(z.imag) * inverse
    scale = slope * slope + cosine * cosine
    return Complex(slope / scale, sine * cosine / scale)


def _roots_of_one_plus_and_minus(z: Complex) -> tuple[Complex, Complex]:
    return sqrt(Complex(1 + z.real, z.imag)), sqrt(Complex(1 - z.real, -z.imag))


def arcsin(z: Complex) -> Complex:
    plus, minus = _roots_of_one_plus_and_minus(z)
    return Complex(_atan2(z.real, (plus * minus).real), _asinh((minus.conjugate() * plus).imag))


def arccos(z: Complex) -> Complex:
    plus, minus = _roots_of_one_plus_and_minus(z)
    return Complex(2 * _atan2(minus.real, plus.real), _asinh((plus.conjugate() * minus).imag))


def arccosh(z: Complex) -> Complex:
    plus, minus = sqrt(Complex(z.real + 1, z.imag)), sqrt(Complex(z.real - 1, z.imag))
    return Complex(_asinh((minus.conjugate() * plus).real), 2 * _atan2(minus.imag, plus.real))


def arctanh(z: Complex) -> Element:
    x, y = abs(z.real), z.imag
    real = _log1p(4 * x / ((1 - x) * (1 - x) + y * y)) * 0.25
    near = Complex(_copysign(real, z.real), _atan2(2 * y, (1 - x) * (1 + x) - y * y) * 0.5)
    far = Complex((z.like(1) / z).real, _copysign(y.like(math.pi / 2), y))
    return choose(abs(z) > float(np.finfo(x.dtype).max) ** 0.5 / 4, far, near)


sin, tan, arcsinh, arctan = map(_rotated, (sinh, tanh, arcsin, arctanh))
