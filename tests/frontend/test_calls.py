"""Arguments, state outside them, errors, and what is traced again."""

import functools
import math
import re
import runpy

import numpy as np
import pytest
import scipy.linalg

import funcgrad as fg
from funcgrad.errors import UnsupportedCodeError
from funcgrad.scipy.integrate import solve_ivp
from funcgrad.transforms.control import gradient_plan
from tests.frontend.plain import check, check_gradient


def cool(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
        if u.max() < 0.1:
            break
    return u.sum()


WAVE = np.sin(np.linspace(0, np.pi, 20))


def test_a_new_bound_is_not_traced_again():
    compiled = fg.imperative(cool)
    for steps in 0, 3, 500:
        check(cool, WAVE, 0.2, steps, compiled=compiled)
    assert compiled._trace_count == 1
    assert type(compiled(WAVE.copy(), 0.2, 1)) is np.float64


def test_transforms_work_on_private_copies():
    compiled, u, rates = fg.imperative(cool), WAVE.copy(), np.array([0.1, 0.3])
    expected = [cool(WAVE.copy(), rate, 200) for rate in rates]
    np.testing.assert_allclose(fg.vmap(lambda r: compiled(u, r, 200))(rates), expected)
    np.testing.assert_allclose(fg.jit(compiled)(u, 0.1, 200), expected[0])
    # The sine is an eigenvector of the step, with the eigenvalue 1 - rate * decay.
    decay = 2 - 2 * np.cos(np.pi / 19)
    curvature = u.sum() * 90 * decay**2 * (1 - 0.2 * decay) ** 8
    np.testing.assert_allclose(fg.grad(fg.grad(compiled, 1), 1)(u, 0.2, 10), curvature)
    np.testing.assert_array_equal(u, WAVE)
    check_gradient(cool, WAVE, 0.2, 300, position=1)


def test_a_right_hand_side_goes_into_a_solver():
    @fg.imperative
    def decay(t, y):
        dydt = np.empty(8)
        for i in range(8):
            dydt[i] = -i * y[i]
        return dydt

    found = solve_ivp(decay, (0, 1), np.ones(8), rtol=1e-9, atol=1e-12).y[:, -1]
    np.testing.assert_allclose(found, np.exp(-np.arange(8)), rtol=1e-6)


def test_arguments_that_overlap():
    def shift(x, y):
        for i in range(8):
            x[i] += y[i]
        return x

    compiled = fg.imperative(shift)
    for pick in (lambda a: (a[:8], a[8:16]), lambda a: (a[1:9], a[:8]), lambda a: (a, a)):
        ours, theirs = WAVE.copy(), WAVE.copy()
        arguments = pick(ours)
        assert compiled(*arguments) is arguments[0]
        shift(*pick(theirs))
        np.testing.assert_array_equal(ours, theirs)


def test_state_outside_the_arguments_is_read_and_written_at_each_call():
    table, scale, calls = np.ones(3), 1.0, 0

    @fg.imperative
    def advance(x):
        nonlocal calls
        calls += 1
        table[0] += scale * x
        return table.sum()

    for step in range(1, 6):
        table[1], scale = step, 2.0 * step
        assert advance(1.0) == 2 + step + step * (step + 1)
    assert (calls, advance._trace_count) == (5, 2)


def bad_index(x):
    for i in range(25):
        x[i] = 1


def bad_root(x):
    return math.sqrt(x[3] - 2)


def bad_quotient(x):
    return 1 / float(x[0])


def complaint(x):
    for i in range(20):
        if x[i] > 0.9:
            raise KeyError(f"too large at {i}")


def failed_assertion(x):
    assert x[0] > 1


def unbound(x):
    if x[0] > 1:
        y = 1.0
    return y


@pytest.mark.parametrize(
    "function", [bad_index, bad_root, bad_quotient, complaint, failed_assertion, unbound]
)
def test_pythons_errors_are_raised_at_the_users_line(function):
    with pytest.raises(Exception) as expected:
        function(WAVE.copy())
    line = f"{__file__}:{expected.traceback[-1].lineno + 1}"
    with pytest.raises(expected.type, match=re.escape(line)):
        fg.imperative(function)(WAVE.copy())


def size_from_data(x):
    return np.zeros(int(x[3] * 100))


def caught(x):
    try:
        return math.log(x[0])
    except ValueError:
        return 0.0


def listed_and_changed(x):
    frames = []
    while x[3] < 9:
        x += 1
        frames.append(x)
    return frames


def strides_past_the_end(x):
    return np.lib.stride_tricks.as_strided(x, (len(x), 2), x.strides * 2)


def adds_at_a_part(x):
    np.add.at((x + 1j).real, [0, 0], 1.0)


def gives_float16(x):
    return np.sqrt((50 * x + 60).astype(np.uint8))


def opens_a_file(x):
    return open(__file__).read()


@pytest.mark.parametrize(
    "function",
    [
        size_from_data,
        caught,
        listed_and_changed,
        strides_past_the_end,
        adds_at_a_part,
        gives_float16,
        opens_a_file,
    ],
)
def test_what_cannot_be_compiled_is_refused(function):
    with pytest.raises(UnsupportedCodeError, match=re.escape(__file__)):
        fg.imperative(function)(WAVE.copy())


def test_a_write_to_what_may_be_a_view_is_not_lost():
    def through_a_grid(x):
        np.meshgrid(x, x[:3], copy=False, sparse=True)[0][0, 0] = 5
        return x[0]

    with pytest.raises(UnsupportedCodeError, match="another name"):
        fg.imperative(through_a_grid)(WAVE.copy())


def test_prints_happen_at_each_step_of_each_call(capsys):
    @fg.imperative
    def report(x):
        for i in range(9):
            if i % 4 == 0:
                print(f"{i}: {x[i]:.1f}", end=" ")

    report(np.arange(9.0))
    report(np.ones(9))
    assert capsys.readouterr().out == "0: 0.0 4: 4.0 8: 8.0 0: 1.0 4: 1.0 8: 1.0 "


def test_a_function_from_a_timed_cell_is_found_in_the_history():
    cell = "def f(x):\n    return x + 1\n"
    inputs = [f"get_ipython().run_cell_magic('time', '', {x!r})" for x in (cell, cell[:-2] + "2")]
    variables = {"_ih": ["", *inputs, "f(1)"], "__name__": "__main__"}
    exec(compile(cell, "<timed exec>", "exec"), variables)
    assert fg.imperative(variables["f"])(1.0) == 2.0


def test_an_edited_source_is_not_run(tmp_path):
    (path := tmp_path / "model.py").write_text("def f(x):\n    return x + 1\n")
    function = runpy.run_path(str(path))["f"]
    path.write_text("def f(x):\n    return x - 1\n")
    with pytest.raises(UnsupportedCodeError, match="edited"):
        fg.imperative(function)(1.0)


def smooth(u, shift):
    out = u.copy()
    for i in range(1, len(u) - 1):
        for j in range(1, len(u) - 1):
            out[i, j] = u[i + 1, j] + out[i - shift, j]
    return out


def test_only_independent_loops_become_array_operations():
    for shift, loops in (0, 0), (1, 1):
        function = functools.partial(smooth, shift=shift)
        check(function, np.outer(WAVE, WAVE))
        programs = [fg.make_program(fg.imperative(function))(np.ones((n, n))) for n in (20, 500)]
        assert [str(program).count("= scan") for program in programs] == [loops] * 2


@pytest.mark.parametrize("function", [lambda x: x.__setitem__(0, 1), lambda x: x if x[0] else -x])
def test_jit_points_here(function):
    with pytest.raises(TypeError, match=r"fg\.imperative"):
        fg.jit(function)(WAVE)


def test_a_long_loops_gradient_works_from_checkpoints(monkeypatch):
    def relax(u):
        for _ in range(3000):
            u[1:] += 0.001 * np.sin(u[:-1])
        return u.sum()

    monkeypatch.setattr(gradient_plan, "_ALL_ROWS_BYTES", 1 << 16)
    assert "[3000," not in str(fg.make_program(fg.grad(fg.imperative(relax)))(WAVE))
    check_gradient(relax, WAVE)


def test_a_recurrence_reads_no_element_that_it_has_just_written():
    def decay(x):
        for i in range(1, 20):
            x[i] = 0.5 * x[i - 1] + 1
        return x

    check(decay, WAVE)
    body = str(fg.make_program(fg.imperative(decay))(WAVE)).partition("= scan")[2]
    assert "scatter" in body and "gather" not in body


FACTORISATIONS = {
    "solve": lambda a: np.linalg.solve(a, a[0]),
    "inv": lambda a: np.linalg.inv(a),
    "power": lambda a: np.linalg.matrix_power(a, -2),
    "cholesky": lambda a: np.linalg.cholesky(a),
    "SciPy's": lambda a: scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), a[0]),
    "blocks": lambda a: sum(np.linalg.solve(a[:k, :k], a[0, :k]).sum() for k in range(1, 4)),
}


@pytest.mark.parametrize("function", FACTORISATIONS.values(), ids=FACTORISATIONS)
def test_a_singular_matrix_raises_in_a_direct_call(function):
    compiled, singular = fg.imperative(function), np.ones((3, 3))
    check(function, singular + np.eye(3), compiled=compiled)
    for each in function, compiled:
        with pytest.raises(np.linalg.LinAlgError):
            each(singular)
    assert not np.isfinite(fg.jit(compiled)(singular)).all()


def test_a_matrix_of_nan_is_not_singular():
    check(FACTORISATIONS["solve"], np.full((3, 3), np.nan))


def lower_factor(a):
    return scipy.linalg.ldl(a)[0]


def test_callbacks_run_as_python():
    def f(a, log):
        def upper_factor(a):
            return lower_factor(a).T

        for _ in range(2):
            a = a + 1
            fg.debug.callback(log, a[0, 0])
        first = fg.pure_callback(lower_factor, a, a)
        second = fg.pure_callback(lambda a: scipy.linalg.ldl(a)[1], a, a)
        return first @ second @ fg.pure_callback(upper_factor, a, a)

    compiled, matrix = fg.imperative(f), np.array([[4.0, 1.0], [1.0, 3.0]])
    first, second, third = [], [], []
    for log in lambda x: first.append(x), lambda x: second.append(x), third.append:
        assert np.allclose(compiled(matrix, log), matrix + 2)
    assert first == second == third == [5, 6]


def test_a_callback_fills_the_callers_own_list():
    @fg.imperative
    def f(u, history):
        for _ in range(2):
            u += 1
            fg.debug.callback(history.append, u.sum())

    for history in [], []:
        f(np.zeros(2), history)
        assert history == [2, 4]


def test_a_callback_cannot_read_what_only_the_trace_has():
    shift = np.zeros(1)

    def shifted(x):
        return x + shift

    def changes_closure(x):
        shift[0] = 1
        return fg.pure_callback(shifted, x, x)

    with pytest.raises(UnsupportedCodeError, match="changes a global or a closure"):
        fg.imperative(changes_closure)(np.ones(1))
    with pytest.raises(UnsupportedCodeError, match="Pass them to the callback as arguments"):
        fg.imperative(lambda x: fg.pure_callback(lambda y: x + y, x, x))(np.ones(1))
