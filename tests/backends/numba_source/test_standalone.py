"""The module that `lower(...).as_text()` gives, in processes that cannot import funcgrad."""

import ast
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
from tests.support import assert_matches, sample

pytestmark = pytest.mark.slow

CALLER = """
import pickle, sys
sys.modules["funcgrad"] = None
calls = pickle.load(sys.stdin.buffer)

def outcome(arguments):
    try:
        import shipped
        return shipped.main(*arguments)
    except Exception as error:
        return error

pickle.dump(list(map(outcome, calls)), sys.stdout.buffer)
"""


def text_of(f, *arguments):
    return fg.jit(f, backend="numba").lower(*arguments).as_text()


def outcomes(folder, text, calls, in_python=True):
    """What `main` returns or raises for each list of arguments."""
    (folder / "shipped.py").write_text(text, "ascii")
    environment = os.environ | {"NUMBA_DISABLE_JIT": str(int(in_python))}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", CALLER]
    options = {"cwd": folder, "env": environment, "capture_output": True, "timeout": 300}
    done = subprocess.run(command, input=pickle.dumps(calls), **options)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


@pytest.mark.parametrize("in_python", [False, True], ids=["compiled", "in Python"])
def test_it_runs_without_funcgrad(tmp_path, in_python):
    matrix = sample((30, 30)) + 9 * np.eye(30)

    def f(given, step):
        x, counts = given["x"], given["counts"]
        hashed = lax.fori_loop(0, 5, lambda _, h: h * 6364136223846793005 + 1, counts)
        return (
            fnp.linalg.solve(matrix, fnp.exp(x * step)),
            fg.scipy.special.jv(0.5, abs(x[counts[0]])),
            hashed,
            counts.astype("int8") * 100,
            x / 0.0 > 0,
        )

    x, counts = sample(30), np.array([3, 2**62, -5])
    hashed = counts
    for _ in range(5):
        hashed = hashed * 6364136223846793005 + 1
    solution, bessel = np.linalg.solve(matrix, np.exp(x / 2)), scipy.special.jv(0.5, abs(x[3]))
    text = text_of(f, {"x": x, "counts": counts}, 0.5)
    calls = [(counts, x, 0.5), (counts + 40, x, 0.5), (counts, x[1:], 0.5), (1.0 * counts, x, 0.5)]
    results, outside, short, inexact = outcomes(tmp_path, text, calls, in_python)
    assert_matches(results, (solution, bessel, hashed, counts.astype("int8") * 100, x > 0))
    assert type(outside) is IndexError and "43" in str(outside) and "x[counts[0]]" in str(outside)
    assert type(short) is TypeError and "(30,)" in str(short)
    assert type(inexact) is TypeError and "int64" in str(inexact)

    imports = [x for x in ast.walk(ast.parse(text)) if isinstance(x, ast.Import | ast.ImportFrom)]
    packages = {getattr(x, "module", x.names[0].name).partition(".")[0] for x in imports}
    assert packages <= {*sys.stdlib_module_names, "numba", "numpy", "scipy"}


def test_sparse_solvers_have_stand_ins(tmp_path):
    matrix = scipy.sparse.diags_array([-1.0, 3.0, -1.5], offsets=[-1, 0, 1], shape=(40, 40)).tocsr()

    def f(b):
        return fg.value_and_grad(lambda b: fg.sparse.solve(matrix, b).sum())(b)

    b, inverse = sample(40), np.linalg.inv(matrix.toarray())
    (results,) = outcomes(tmp_path, text_of(f, b), [[b]])
    assert_matches(results, ((inverse @ b).sum(), inverse.sum(0)), 1e-12, 1e-12)


@pytest.mark.parametrize("in_python", [False, True], ids=["compiled", "in Python"])
def test_a_process_ends_cleanly_after_sparse_solves_that_exchange_rows(tmp_path, in_python):
    rng = np.random.default_rng(0)
    dense = rng.permutation(
        4 * np.eye(30) + sample((30, 30), complex) * (rng.random((30, 30)) < 0.1)
    )
    matrix, b = scipy.sparse.csr_array(dense), sample(30, complex)

    def f(b):
        x, pull_back = fg.vjp(lambda b: fg.sparse.solve(matrix, b), b)
        return x, *pull_back(b)

    (results,) = outcomes(tmp_path, text_of(f, b), [[b]], in_python)
    assert_matches(results, (np.linalg.solve(dense, b), np.linalg.solve(dense.T, b)), 1e-12, 1e-12)


def test_a_routine_of_loops_is_copied_and_compiled(tmp_path):
    matrix = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(400, 400))
    pytest.importorskip("pyamg")
    cycle = fg.sparse.amg(matrix.tocsr())
    assert len(cycle.sizes) > 1

    def f(b):
        return lax.fori_loop(0, 60, lambda _, x: x + cycle(b - fnp.convolve(x, stencil, "same")), b)

    b, stencil = sample(400), np.array([-1.0, 2.0, -1.0])
    text = text_of(f, b)
    (x,) = outcomes(tmp_path, text, [[b]], in_python=False)
    assert_matches(x, np.linalg.solve(matrix.toarray(), b), 1e-8, 1e-8)

    broken = text.replace("map(np.frombuffer, memories, dtypes)", "[1 / 0]")
    assert type(outcomes(tmp_path, broken, [[b]])[0]) is ZeroDivisionError


def test_a_check_needs_no_callback(tmp_path):
    def f(x):
        fg.debug.check(x >= 0, "x must not be negative, but is {}", x)
        return fnp.sqrt(x)

    root, error = outcomes(tmp_path, text_of(f, 1.0), [[4.0], [-1.0]], in_python=False)
    assert root == 2 and type(error) is ValueError and "negative, but is ?" in str(error)


def test_a_callback_is_the_exception(tmp_path):
    text = text_of(lambda x: fg.pure_callback(np.sin, x, x), 1.0)
    assert "callback" in ast.get_docstring(ast.parse(text))
    (error,) = outcomes(tmp_path, text, [[1.0]])
    assert type(error) is ImportError and "callback" in str(error)


def test_the_users_text_stays_text(tmp_path):
    file = tmp_path / 'a\nraise SystemExit(3) #\r\'"""{é}\\.py'
    file.write_text('def f(x, i):\n    return x[i]  # """ \' {0} {é} \x0c \\\n', "utf-8")
    scope = {}
    exec(compile(file.read_text("utf-8"), str(file), "exec"), scope)
    x = sample(20)
    element, error = outcomes(tmp_path, text_of(scope["f"], x, 3), [(x, 3), (x, 20)])
    assert element == x[3]
    assert type(error) is IndexError and str(file) in str(error) and "{0} {é}" in str(error)
