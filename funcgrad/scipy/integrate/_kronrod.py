"""Adaptive Gauss-Kronrod quadrature over finite and infinite intervals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from funcgrad import lax
from funcgrad import numpy as fnp
from funcgrad.core.array import Array
from funcgrad.scipy._iterative import RUNNING, Function, first_that_holds
from funcgrad.transforms.vmap import vmap

# The first three are QUADPACK's codes.
CONVERGED, EXHAUSTED, NOT_FINITE = 0, 1, 3
MESSAGES = {
    CONVERGED: "The integral converged.",
    EXHAUSTED: "The integral did not converge within `limit` subintervals. It may diverge, "
    "oscillate fast, or have a singularity that belongs in `points`.",
    NOT_FINITE: "The integrand or a limit is NaN, or the integrand is infinite.",
}

# The 21-point Kronrod rule and the 10-point Gauss rule within it, from the outermost node to the
# centre. From QUADPACK (Piessens, de Doncker-Kapenga, Überhuber and Kahaner, 1983; public domain).
_HALF_RULE = np.array(
    [
        (0.995657163025808080736, 0.011694638867371874278, 0.0),
        (0.973906528517171720078, 0.032558162307964727479, 0.066671344308688137594),
        (0.930157491355708226001, 0.054755896574351996031, 0.0),
        (0.865063366688984510732, 0.075039674810919952767, 0.149451349150580593146),
        (0.780817726586416897064, 0.093125454583697605535, 0.0),
        (0.679409568299024406234, 0.109387158802297641899, 0.219086362515982043996),
        (0.562757134668604683339, 0.123491976262065851078, 0.0),
        (0.433395394129247190799, 0.134709217311473325928, 0.269266719309996355091),
        (0.294392862701460198131, 0.142775938577060080797, 0.0),
        (0.148874338981631210885, 0.147739104901338491375, 0.295524224714752870174),
        (0.0, 0.149445554002916905665, 0.0),
    ]
)
_RULE = np.concatenate([_HALF_RULE * [-1, 1, 1], _HALF_RULE[-2::-1]])
# On the interval from 0 to 1.
_NODES, _KRONROD, _GAUSS = (_RULE[:, 0] + 1) / 2, _RULE[:, 1] / 2, _RULE[:, 2] / 2


class Tolerance(NamedTuple):
    absolute: Array
    relative: Array


class Integral(NamedTuple):
    value: Array
    error: Array
    subintervals: Array
    status: Array


class _Span(NamedTuple):
    """Part of a half of a segment, in a variable u that runs from 0 at `end` to 1 at `middle`.

    At a finite end x is quadratic in u, which removes a singularity like 1 / sqrt(x) and weakens
    the others. Each half is measured from its own end, so that no digits are lost near it.
    """

    end: Array
    middle: Array
    orientation: Array
    start: Array
    width: Array


class _Estimate(NamedTuple):
    value: Array
    error: Array
    # The integral of the absolute value, which sets the level of rounding.
    mass: Array


def _halves(edges: Array) -> _Span:
    a, b = edges[:-1], edges[1:]
    from_a, from_b = (x + fnp.sign(y) * fnp.maximum(abs(x), 1) for x, y in ((a, b), (b, a)))
    by_b = fnp.where(fnp.isinf(b), 0, from_b)
    middle = fnp.where(fnp.isinf(a), by_b, fnp.where(fnp.isinf(b), from_a, a / 2 + b / 2))
    forwards = (a != b).astype(a.dtype)
    ends, signs = fnp.concatenate([a, b]), fnp.concatenate([forwards, -forwards])
    return _Span(ends, fnp.tile(middle, 2), signs, fnp.zeros_like(ends), fnp.ones_like(ends))


def _estimate(integrand: Function, span: _Span) -> _Estimate:
    nodes, kronrod, gauss = (fnp.asarray(x, span.end.dtype) for x in (_NODES, _KRONROD, _GAUSS))
    u, is_tail = span.start + span.width * nodes, fnp.isinf(span.end)
    reach = fnp.sign(span.end) * fnp.maximum(abs(span.middle) / 2, 1)
    length = span.middle - span.end
    x = fnp.where(is_tail, span.middle + reach * (1 / u - 1), span.end + length * u**2)
    stretch = fnp.where(is_tail, -reach / u**2, 2 * length * u) * (span.orientation * span.width)
    is_empty = (span.orientation == 0) | (length == 0)
    values = fnp.where(is_empty, 0, vmap(integrand, out_axes=1)(x) * stretch)
    value = fnp.sum(values * kronrod, 1)
    difference = abs(value - fnp.sum(values * gauss, 1))
    # QUADPACK's estimate: the Kronrod rule is much better than the Gauss rule once both are good.
    spread = fnp.sum(abs(values - value[:, None]) * kronrod, 1)
    error = fnp.where(spread > 0, spread * fnp.minimum(1, 200 * difference / spread) ** 1.5, 0)
    return _Estimate(value, error, fnp.sum(abs(values) * kronrod, 1))


class _Mesh(NamedTuple):
    spans: _Span
    estimates: _Estimate
    total: Integral
    worst: Array


def integrate(integrand: Function, edges: Array, tolerance: Tolerance, *, limit: int) -> Integral:
    """The integral of a vector from `edges[0]` to `edges[-1]`. Each element meets the tolerance."""
    first = _halves(edges)
    count = len(first.end)
    capacity, rounding = limit + count, 50 * float(np.finfo(edges.dtype).eps)

    def judged(spans: _Span, estimates: _Estimate, used: Array) -> _Mesh:
        value, error, mass = (fnp.sum(column, 0) for column in estimates)
        wanted = fnp.maximum(tolerance.absolute, tolerance.relative * abs(value))
        allowed = fnp.maximum(wanted, rounding * mass)
        status = first_that_holds(
            (~fnp.isfinite(value).all(), NOT_FINITE),
            ((error <= allowed).all(), CONVERGED),
            (used == capacity, EXHAUSTED),
        )
        worst = fnp.argmax(fnp.max(fnp.where(error > allowed, estimates.error / allowed, 0), 1))
        total = Integral(value, fnp.maximum(error, rounding * mass), used, status)
        return _Mesh(spans, estimates, total, worst)

    def bisect(mesh: _Mesh) -> _Mesh:
        span = _Span(*(column[mesh.worst] for column in mesh.spans))
        used, half = mesh.total.subintervals, span.width / 2
        parts = vmap(lambda start: span._replace(start=start, width=half))(
            fnp.stack([span.start, span.start + half])
        )

        def stored(column: Array, pair: Array) -> Array:
            return column.at[mesh.worst].set(pair[0]).at[used].set(pair[1])

        estimates = map(stored, mesh.estimates, estimate_each(parts))
        return judged(_Span(*map(stored, mesh.spans, parts)), _Estimate(*estimates), used + 1)

    def estimate_each(spans: _Span) -> _Estimate:
        return lax.map(lambda span: _estimate(integrand, span), spans)

    def padded(column: Array) -> Array:
        return fnp.concatenate([column, fnp.zeros((limit, *column.shape[1:]), column.dtype)])

    estimates = _Estimate(*map(padded, estimate_each(first)))
    start = judged(_Span(*map(padded, first)), estimates, fnp.asarray(count))
    return lax.while_loop(lambda mesh: mesh.total.status == RUNNING, bisect, start).total
