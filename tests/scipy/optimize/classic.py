"""Problems from Moré, Garbow and Hillstrom, "Testing unconstrained optimization software" (1981).

Each has residuals, the standard starting point, and the published least sums of squares.
"""

from typing import NamedTuple

import numpy as np

import funcgrad.numpy as fnp


class Problem(NamedTuple):
    residuals: object
    start: list
    minima: tuple = (0.0,)


def rosenbrock(x):
    return fnp.concatenate([10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]])


def freudenstein_roth(x):
    a, b = x
    return fnp.array([-13 + a + ((5 - b) * b - 2) * b, -29 + a + ((b + 1) * b - 14) * b])


def powell_badly_scaled(x):
    return fnp.array([1e4 * x[0] * x[1] - 1, fnp.exp(-x[0]) + fnp.exp(-x[1]) - 1.0001])


def brown_badly_scaled(x):
    return fnp.array([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2])


def beale(x):
    return np.array([1.5, 2.25, 2.625]) - x[0] * (1 - fnp.array([x[1], x[1] ** 2, x[1] ** 3]))


def jennrich_sampson(x):
    i = np.arange(1, 11)
    return 2 + 2 * i - fnp.exp(i * x[0]) - fnp.exp(i * x[1])


def helical_valley(x):
    turn = fnp.arctan(x[1] / x[0]) / (2 * np.pi) + fnp.where(x[0] < 0, 0.5, 0)
    return fnp.array([10 * (x[2] - 10 * turn), 10 * (fnp.hypot(x[0], x[1]) - 1), x[2]])


def bard(x):
    y = np.array([14, 18, 22, 25, 29, 32, 35, 39, 37, 58, 73, 96, 134, 210, 439]) / 100
    u = np.arange(1, 16)
    return y - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])


def box(x):
    t = np.arange(1, 11) / 10
    return fnp.exp(-t * x[0]) - fnp.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))


def powell_singular(x):
    a, b, c, d = x
    return fnp.array([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def wood(x):
    a, b, c, d = x
    valleys = [10 * (b - a**2), 1 - a, 90**0.5 * (d - c**2), 1 - c]
    return fnp.array([*valleys, 10**0.5 * (b + d - 2), (b - d) / 10**0.5])


def brown_dennis(x):
    t = np.arange(1, 21) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


def penalty(x):
    return fnp.append(1e-5**0.5 * (x - 1), fnp.sum(x**2) - 0.25)


def broyden_tridiagonal(x):
    padded = fnp.pad(x, 1)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


PROBLEMS = {
    "rosenbrock": Problem(rosenbrock, [-1.2, 1]),
    "freudenstein_roth": Problem(freudenstein_roth, [0.5, -2], (0.0, 48.9842)),
    "powell_badly_scaled": Problem(powell_badly_scaled, [0, 1]),
    "brown_badly_scaled": Problem(brown_badly_scaled, [1, 1]),
    "beale": Problem(beale, [1, 1]),
    "jennrich_sampson": Problem(jennrich_sampson, [0.3, 0.4], (124.362,)),
    "helical_valley": Problem(helical_valley, [-1, 0, 0]),
    "bard": Problem(bard, [1, 1, 1], (8.21487e-3,)),
    "box": Problem(box, [0, 10, 20]),
    "powell_singular": Problem(powell_singular, [3, -1, 0, 1]),
    "wood": Problem(wood, [-3, -1, -3, -1]),
    "brown_dennis": Problem(brown_dennis, [25, 5, -5, -1], (85822.2,)),
    "penalty": Problem(penalty, list(range(1, 11)), (7.08765e-5,)),
    "broyden_tridiagonal": Problem(broyden_tridiagonal, [-1] * 10),
}
