"""`jit(f, backend="numba")`: its choice, its promises, and what it calls."""

import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.special

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
from funcgrad.errors import ArgumentError, IndexingError
from tests.support import assert_matches, sample
from tests.systems import needs_posix

pytestmark = pytest.mark.slow


def by_numba(f):
    return fg.jit(f, backend="numba")


@pytest.fixture
def launches(monkeypatch):
    """The launchers that have been called."""
    from funcgrad.backends.numba_source.runtime.launching import Launcher

    called, call = [], Launcher.__call__
    monkeypatch.setattr(Launcher, "__call__", lambda *args: called.append(args[0]) or call(*args))
    return called


def test_transforms_of_the_function_stay_on_numba(launches):
    f, x = by_numba(lambda x, y: x * x * y), sample(3)
    for count in range(1, 5):
        assert_matches(f(x, 2.0), 2 * x * x)
        assert len(launches) == count
    assert_matches(f(x.astype("f4"), 2.0), 2 * x.astype("f4") ** 2)
    assert_matches(f(np.repeat(x, 2)[::2], 2.0), 2 * x * x)
    launches.clear()
    assert_matches(fg.vmap(fg.grad(f), (0, None))(x, 3.0), 6 * x)
    assert launches
    launches.clear()
    assert_matches(fg.jit(f)(x, 2.0), 2 * x * x)
    assert not launches


def test_the_default_can_be_changed_and_overridden(monkeypatch, launches):
    monkeypatch.setattr(fg.config, "backend", "numba")
    assert lax.fori_loop(0, 5, lambda i, total: total + i, 0) == 10
    assert launches
    launches.clear()
    assert fg.jit(lambda x: x + 1, backend="cpu")(1.0) == 2
    assert not launches
    assert "def main(" in fg.jit(fnp.negative).lower(1.0).as_text()


def test_an_unknown_back_end_is_refused(monkeypatch):
    with pytest.raises(ArgumentError, match='"numba"'):
        fg.jit(abs, backend="nubma")
    monkeypatch.setenv("FUNCGRAD_BACKEND", "nubma")
    with pytest.raises(ArgumentError, match="FUNCGRAD_BACKEND"):
        type(fg.config)()


def test_arithmetic_has_numpys_bits_and_sums_are_accurate_on_any_threads(monkeypatch, launches):
    def f(x, y):
        return x * y + x / y - y, fnp.sum(x * y), fnp.sum(x.astype("f4"))

    x, y = 1 + sample(1_000_003) ** 2, np.full(1_000_003, 0.1)
    compiled, results = by_numba(f), []
    for threads in (1, 2):
        monkeypatch.setattr(fg.config, "num_threads", threads)
        results.append(compiled(x, y))
    assert launches[0].has_prange
    assert_matches(results[0], results[1], 0, 0)
    np.testing.assert_array_equal(results[0][0], x * y + x / y - y)
    assert results[0][1] == pytest.approx(math.fsum(x * y), rel=1e-15)
    assert results[0][2] == pytest.approx(math.fsum(x), rel=3e-7)


def test_rare_arguments_and_failed_checks_leave_the_vector_loop():
    def f(x, positions):
        return fnp.sin(x[positions])

    x, positions = sample(50_000), np.arange(50_000)[::-1].copy()
    x[[7, 40_000]] = 1e300, -3e15
    compiled = by_numba(f)
    assert_matches(compiled(x, positions), np.sin(x[::-1]))
    positions[30_000] = 50_001
    with pytest.raises(IndexingError, match=r"(?s)50001.*fnp\.sin\(x\[positions\]\)"):
        compiled(x, positions)


def test_a_callback_runs_and_its_exception_arrives():
    def root(x):
        return np.float64(math.sqrt(x))

    f = by_numba(lambda x: 2 * fg.pure_callback(root, x, x))
    assert f(9.0) == 6
    with pytest.raises(ValueError, match=r"math domain|nonnegative"):
        f(-1.0)


def test_outside_routines():
    def f(a, x, z):
        special = fg.scipy.special
        return fnp.linalg.inv(a) @ a.T, fnp.argsort(x), special.jv(0.5, abs(x)), special.wofz(z)

    a, x, z = sample((40, 40)) + 9 * np.eye(40), sample(300).round(1), sample(2, complex)
    order = np.argsort(x, kind="stable")
    want = np.linalg.inv(a) @ a.T, order, scipy.special.jv(0.5, abs(x)), scipy.special.wofz(z)
    assert_matches(by_numba(f)(a, x, z), want, 1e-12, 1e-12)
    assert_matches(by_numba(fg.scipy.special.kn)(3, 0.7), scipy.special.kn(3, 0.7))


def test_sorts_of_patterns_and_of_few_ranks():
    def f(x):
        order = np.argsort(x, kind="stable")
        return (
            np.sort(x),
            order,
            np.sort(-x)[:, [0, 499, 500]],
            np.argsort(~x, kind="stable")[:, :3],
        )

    rising, ends = np.arange(1000), np.array([-(2**63), 2**63 - 1, 0])
    drawn = np.random.default_rng(0).integers(-(2**62), 2**62, 1000)
    patterns = rising, -rising, abs(rising - 500), rising % 7, drawn, drawn % 90, ends[drawn % 3]
    x = np.stack([*patterns, *(np.full(1000, end) for end in ends)])
    for got, want in zip(by_numba(f)(x), f(x), strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_formula_with_a_case_that_is_seldom_needed():
    x = np.append(np.linspace(0.1, 30, 40), -2.5)
    assert_matches(by_numba(fg.scipy.special.gammaln)(x), scipy.special.gammaln(x))


def test_loops_nest_deeper_than_python_allows():
    def nested(depth, n, x):
        if not depth:
            return 2 * x + 1
        return lax.fori_loop(0, n, lambda _, x: nested(depth - 1, n, x), x)

    x = sample(20)
    assert_matches(by_numba(lambda n, x: nested(22, n, x))(1, x), 2 * x + 1)


PROCESS = """
import os, signal, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import funcgrad as fg

def steps(x):
    return fg.lax.while_loop(lambda y: y != 0, lambda y: y - 1, x) + x

f, finite = fg.jit(fg.vmap(steps)), np.arange(4000.0)
assert "prange" in f.lower(finite).as_text()

def check(_=None):
    assert (f(finite) == finite).all()

check()
with ThreadPoolExecutor(4) as threads:
    list(threads.map(check, range(20)))

# Only the last example never ends, so it is not on the thread that waits for the others.
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    f(np.append(finite[:-1], -1.0))
except KeyboardInterrupt:
    print("interrupted")
check()

if not (child := os.fork()):
    check()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""


@needs_posix
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_threads_ctrl_c_and_fork(monkeypatch, layer):
    monkeypatch.setenv("FUNCGRAD_BACKEND", "numba")
    monkeypatch.setenv("NUMBA_THREADING_LAYER", layer)
    for name in ("FUNCGRAD_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.setenv(name, "2")
    command = [sys.executable, "-c", PROCESS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "interrupted\n"), done.stderr
