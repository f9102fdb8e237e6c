"""The table of linear algebra cases. Each is written once, for funcgrad and for its reference."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import scipy.linalg

import funcgrad as fg

OURS = SimpleNamespace(np=fg.numpy.linalg, sp=fg.scipy.linalg)
REFERENCE = SimpleNamespace(np=np.linalg, sp=scipy.linalg)


class Inputs:
    """Well-conditioned random arguments for order n."""

    def __init__(self, n, dtype, seed=0):
        self.n, self.dtype, self.rng = n, np.dtype(dtype), np.random.default_rng(seed)

    def array(self, *shape):
        real, imaginary = self.rng.normal(size=(2, *shape))
        return (real + 1j * imaginary if self.dtype.kind == "c" else real).astype(self.dtype)

    def with_singular_values(self, m, n):
        u, _, vh = np.linalg.svd(self.array(m, n), full_matrices=False)
        return (u * np.linspace(2, 1, min(m, n)) @ vh).astype(self.dtype)

    def make(self, kind):
        n = self.n
        match kind:
            case "square" | "tall" | "wide":
                return self.with_singular_values(n + 2 * (kind == "tall"), n + 2 * (kind == "wide"))
            case "graded":
                return self.make("tall") * self.rng.permutation(1 + np.arange(n)).astype(self.dtype)
            case "nearly square":
                return self.with_singular_values(n, n + 1)
            case "positive":
                # Not quite Hermitian, so that reading the wrong triangle shows.
                a = self.make("square")
                return a @ a.conj().T + 0.02 * self.array(n, n)
            case "dominant":
                return self.make("square") + 4 * np.eye(n, dtype=self.dtype)
            case "vector" | "long vector" | "short vector":
                return self.array(n + {"l": 2, "s": -1}.get(kind[0], 0))
            case "columns" | "many columns" | "long columns":
                return self.array(n + 2 * (kind[0] == "l"), 9 if kind[0] == "m" else 2)
            case "three bands" | "four bands":
                bands = self.array(3 if kind[0] == "t" else 4, n)
                bands[1] += 3
                return bands
            case "positive bands":
                return self.array(2, n) + np.array([[12], [0]], self.dtype)


class Case(NamedTuple):
    function: Callable
    kinds: tuple[str, ...]

    def arguments(self, n, dtype, seed=0):
        inputs = Inputs(n, dtype, seed)
        return [inputs.make(kind) for kind in self.kinds]

    def ours(self, *args):
        return as_list(self.function(OURS, *args))

    def reference(self, *args):
        return as_list(self.function(REFERENCE, *args))


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def projectors(values, vectors):
    """Results that do not depend on the phases of the vectors."""
    return values, vectors[:, None] * vectors.conj()


def rank_one_terms(u, values, vh):
    k = len(values)
    return values, u[:, None, :k] * vh[:k].T


def in_order(values, *vectors):
    """The results of `eig`, whose order is arbitrary, as complex arrays in a fixed one."""
    values, *vectors = (x + np.complex64(0) for x in (values, *vectors))
    order = (values.real + 0.37 * values.imag).argsort()
    return [values[order], *(projectors(values, v[:, order])[1] for v in vectors)]


def null_vector(lib, a):
    v = lib.np.svd(a)[2][-1]
    return v[:, None] * v.conj()


def case(function, *kinds):
    return Case(function, kinds)


CASES = {
    "solve vector": case(lambda lib, a, b: lib.np.solve(a, b), "square", "vector"),
    "solve columns": case(lambda lib, a, b: lib.np.solve(a, b), "square", "many columns"),
    "inv": case(lambda lib, a: lib.np.inv(a), "square"),
    "det": case(lambda lib, a: lib.np.det(a), "square"),
    "slogdet": case(lambda lib, a: lib.np.slogdet(a), "square"),
    "cholesky": case(lambda lib, a: lib.np.cholesky(a), "positive"),
    "cholesky upper": case(lambda lib, a: lib.sp.cholesky(a), "positive"),
    "qr tall": case(lambda lib, a: lib.np.qr(a), "tall"),
    "qr wide": case(lambda lib, a: lib.np.qr(a), "wide"),
    "qr complete": case(lambda lib, a: lib.np.qr(a, "complete"), "tall"),
    "qr pivoted": case(lambda lib, a: lib.sp.qr(a, mode="economic", pivoting=True), "graded"),
    "eigh": case(lambda lib, a: projectors(*lib.np.eigh(a)), "positive"),
    "eigvalsh upper": case(lambda lib, a: lib.np.eigvalsh(a, "U"), "positive"),
    "eig": case(lambda lib, a: in_order(*lib.np.eig(a)), "square"),
    "eig left": case(lambda lib, a: in_order(*lib.sp.eig(a, left=True)), "square"),
    "eigvals": case(lambda lib, a: in_order(lib.np.eigvals(a)), "square"),
    "svd tall": case(lambda lib, a: rank_one_terms(*lib.np.svd(a, False)), "tall"),
    "svd wide and full": case(lambda lib, a: rank_one_terms(*lib.np.svd(a)), "wide"),
    "svd null vector": case(null_vector, "nearly square"),
    "svdvals": case(lambda lib, a: lib.np.svdvals(a), "wide"),
    "pinv tall": case(lambda lib, a: lib.np.pinv(a), "tall"),
    "pinv truncated": case(lambda lib, a: lib.np.pinv(a, 0.61), "wide"),
    "lstsq tall": case(lambda lib, a, b: lib.np.lstsq(a, b), "tall", "long vector"),
    "lstsq wide": case(lambda lib, a, b: lib.np.lstsq(a, b), "wide", "columns"),
    "matrix_power": case(lambda lib, a: lib.np.matrix_power(a, -3), "square"),
    "norms": case(lambda lib, a: [lib.np.norm(a, p) for p in (None, 1, 2, "nuc")], "tall"),
    "lu square": case(lambda lib, a: lib.sp.lu_factor(a), "square"),
    "lu tall": case(lambda lib, a: lib.sp.lu(a, permute_l=True), "tall"),
    "lu wide": case(lambda lib, a: lib.sp.lu(a, p_indices=True), "wide"),
    "lu_solve": case(
        lambda lib, a, b: [lib.sp.lu_solve(lib.sp.lu_factor(a), b, trans) for trans in (0, 2)],
        "square",
        "columns",
    ),
    "cho_solve": case(
        lambda lib, a, b: lib.sp.cho_solve(lib.sp.cho_factor(a), b), "positive", "vector"
    ),
    "solve_triangular": case(
        lambda lib, a, b: lib.sp.solve_triangular(a, b, lower=True), "dominant", "many columns"
    ),
    "solve_triangular unit adjoint": case(
        lambda lib, a, b: lib.sp.solve_triangular(a, b, "C", unit_diagonal=True), "square", "vector"
    ),
    "solve_banded": case(
        lambda lib, a, b: lib.sp.solve_banded((2, 1), a, b), "four bands", "columns"
    ),
    "tridiagonal": case(
        lambda lib, a, b: lib.sp.solve_banded((1, 1), a, b), "three bands", "vector"
    ),
    "generalised eigh": case(
        lambda lib, a, b: projectors(*lib.sp.eigh(a, b)), "square", "positive"
    ),
    "expm": case(lambda lib, a: lib.sp.expm(a * 6), "square"),
    "sqrtm": case(lambda lib, a: lib.sp.sqrtm(a), "dominant"),
    "polar": case(lambda lib, a: lib.sp.polar(a), "tall"),
    "sylvester": case(
        lambda lib, a, b, q: lib.sp.solve_sylvester(a, b, q), "dominant", "square", "square"
    ),
    "lyapunov": case(
        lambda lib, a, q: lib.sp.solve_continuous_lyapunov(a, q), "dominant", "square"
    ),
}


def assert_close(got, want, tolerance, check_dtype=True):
    """Lists of arrays with the same shapes and dtypes, and values close on the scale of each."""
    assert len(got) == len(want)
    for x, y in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        assert x.shape == y.shape
        assert x.dtype == y.dtype or not check_dtype
        scale = max(1, np.abs(y[np.isfinite(y)]).max(initial=0))
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * scale)


def differences(function, args, directions, step=1e-5):
    """The directional derivative, by central differences of fourth order."""

    def at(t):
        return function(*[x + t * step * v for x, v in zip(args, directions, strict=True)])

    columns = zip(*(map(np.asarray, at(t)) for t in (1, -1, 2, -2)), strict=True)
    return [(8 * (a - b) - (c - d)) / (12 * step) for a, b, c, d in columns]
