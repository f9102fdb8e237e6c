"""Discrete Fourier transforms of a few elements, as straight-line expressions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from funcgrad.core.types import NDArray
from funcgrad.loopir.expression import Expr, apply
from funcgrad.loopir.scalars import Complex

_QUARTER_TURNS = np.array([1, -1j, -1, 1j])


def unit_roots(powers: Any, count: int) -> NDArray:
    """exp(-2 pi i powers / count). Quarter turns are taken out in integers, and so are exact."""
    turns = (8 * np.asarray(powers) + count) // (2 * count)
    angle = (math.pi / 2) * ((4 * np.asarray(powers) - turns * count) / count)
    return np.asarray(_QUARTER_TURNS[turns % 4] * np.exp(-1j * angle))


def smallest_factor(count: int) -> int:
    return next((each for each in range(2, math.isqrt(count) + 1) if count % each == 0), count)


def product(z: Complex, w: Complex) -> Complex:
    return Complex(
        _multiply_add(z.real, w.real, -(z.imag * w.imag)),
        _multiply_add(z.real, w.imag, z.imag * w.real),
    )


def butterfly(inputs: Sequence[Complex]) -> list[Complex]:
    """The forward transform, by Cooley and Tukey's splitting down to prime lengths."""
    count = len(inputs)
    ways = smallest_factor(count)
    if count == 1:
        return list(inputs)
    if count == 2:
        return [inputs[0] + inputs[1], inputs[0] - inputs[1]]
    if ways == count:
        return _odd_butterfly(inputs)
    parts = [butterfly(inputs[start::ways]) for start in range(ways)]
    joined = [
        butterfly([_turned(part[k], start * k, count) for start, part in enumerate(parts)])
        for k in range(count // ways)
    ]
    return [outputs[block] for block in range(ways) for outputs in joined]


def _odd_butterfly(inputs: Sequence[Complex]) -> list[Complex]:
    """Outputs k and -k share their products, since cosines are even and sines are odd."""
    count = len(inputs)
    half = range(1, (count + 1) // 2)
    sums = [inputs[j] + inputs[-j] for j in half]
    differences = [inputs[j] - inputs[-j] for j in half]
    outputs = [sum(sums, inputs[0])] * count
    for k in half:
        roots = unit_roots(k * np.array(half), count)
        even, odd = _weighted(sums, roots.real, inputs[0]), _weighted(differences, roots.imag)
        rotated = Complex(-odd.imag, odd.real)
        outputs[k], outputs[-k] = even + rotated, even - rotated
    return outputs


def _weighted(terms: Sequence[Complex], weights: NDArray, total: Any = None) -> Complex:
    for term, weight in zip(terms, weights, strict=True):
        scale = term.real.like(weight)
        if total is None:
            total = Complex(term.real * scale, term.imag * scale)
        else:
            total = Complex(
                _multiply_add(term.real, scale, total.real),
                _multiply_add(term.imag, scale, total.imag),
            )
    return total


def _turned(z: Complex, power: int, count: int) -> Complex:
    """z times a root of unity, with no multiplication for a quarter turn."""
    quarters, rest = divmod(4 * power, count)
    if rest:
        return product(z, z.like(unit_roots(power, count)))
    for _ in range(quarters):
        z = Complex(z.imag, -z.real)
    return z


def _multiply_add(x: Expr, y: Expr, z: Expr) -> Expr:
    return apply("multiply_add", x, y, z)
