"""Loops and branches, whether in one thread, in an ensemble or on the host."""

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
from tests.backends.gpu.running import check_together
from tests.support import assert_matches, in_python, sample

pytestmark = pytest.mark.usefixtures("cupy")


def diffuse(u, steps):
    return lax.fori_loop(0, steps, lambda i, u: (fnp.roll(u, 1) + u) / 2 + 1e-3 * i, u)


def rotate(u):
    """Five arrays change places, a period that does not divide a graph's steps."""
    start = tuple(u + k for k in range(5))
    return lax.fori_loop(0, 64, lambda _, s: (*s[1:], fnp.roll(s[0], 1) + 1), start)


def shrink(u):
    return lax.while_loop(lambda u: fnp.sum(u * u) > 1, lambda u: fnp.roll(u, 1) * 0.7, u)


def choose(u, k):
    return lax.switch(k, [fnp.sin, lambda u: u, lambda u: diffuse(u, 3)], u)


def relax(u):
    return lax.fori_loop(0, 90, lambda i, u: u.at[i % 25 + 1].add(fnp.sin(u[i % 25])), u)


def recorded(u):
    def step(u, k):
        u = choose(u, k)
        return u, (u[:3], u.sum())

    return lax.scan(step, u, np.arange(7) % 3, reverse=True)


def slope(function):
    return fg.grad(lambda u, *rest: fnp.sum(fg.tree.leaves(function(u, *rest))[0] ** 2))


def cases_of(length):
    u, rows = sample(length), sample((70, length), seed=1)
    counts = np.arange(70) % 5
    return {
        "fixed": (lambda u: diffuse(u, 50), u),
        "counted": (diffuse, u, np.int64(41)),
        "no steps": (diffuse, u, np.int64(-2)),
        "nested": (lambda u: lax.fori_loop(0, 40, lambda _, u: -diffuse(u, 3), u), u),
        "rotating": (rotate, u),
        "while": (shrink, u),
        "elements": (relax, u),
        "branches": (recorded, u),
        "gradient of a scan": (slope(recorded), u),
        "gradient of a while": (slope(shrink), u),
        "gradient of elements": (slope(relax), u),
        "ensemble": (fg.vmap(shrink), rows),
        "ensemble of branches": (fg.vmap(choose), rows, counts),
        "nested ensembles": (
            fg.vmap(fg.vmap(diffuse)),
            rows.reshape(7, 10, -1),
            counts.reshape(7, 10),
        ),
    }


@pytest.mark.parametrize("length", [30, pytest.param(300, marks=pytest.mark.slow)])
def test_loops(length):
    cases = {n: (f, args, in_python(f)(*args)) for n, (f, *args) in cases_of(length).items()}
    check_together(cases, lambda got, want: assert_matches(got, want, 1e-11, 1e-11))
