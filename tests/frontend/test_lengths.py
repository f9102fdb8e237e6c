"""A slice whose length is found at run time costs that length, in the gradient too."""

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.backends.cpu import kernels
from funcgrad.loopir.statements import all_expressions
from tests.frontend.plain import check, check_gradient

BOUND = 5000


def segments(values, columns, starts):
    x, total = values[:20] * 2, 0.0
    for row in range(len(starts) - 1):
        first, last = starts[row], starts[row + 1]
        total += np.sum(values[first:last] * x[columns[first:last]])
    return total


def scaled(values, columns, starts):
    for row in range(len(starts) - 1):
        part = values[starts[row] : starts[row + 1]]
        part -= 0.5 * part[::-1]
    return values


def by_position(values, columns, starts):
    """Repeated indices, running sums, and reads of single elements."""
    y = values[:20].copy()
    for row in range(len(starts) - 1):
        span = slice(starts[row], starts[row + 1])
        part, picks = values[span], columns[span]
        weights = np.exp(part)
        if (y[picks] > 0.1).any():
            y[picks] += np.cumsum(weights) / (9 + weights[np.argmax(part)])
        for weight in weights[1:] - weights[:-1]:
            y[0] += np.sin(weight)
    return y


def medians(values, columns, starts):
    total = 0.0
    for row in range(len(starts) - 1):
        part = values[starts[row] : starts[row + 1]]
        total += np.median(part) + np.sort(part) @ np.argsort(part) / 99 + np.cumprod(part)[-1]
    return total


@pytest.mark.parametrize("function", [by_position, medians])
def test_short_and_long_slices_of_a_long_array(function):
    random, starts = np.random.default_rng(8), np.cumsum([0, 1, 5, 32, 33, 1024, 1025, 2])
    arguments = random.random(8200), random.integers(-20, 20, 8200), starts
    check(function, *arguments)
    check_gradient(function, *arguments)
    # Under jit no bound is guessed.
    result = fg.jit(fg.imperative(function))(*arguments)
    np.testing.assert_allclose(result, function(*arguments), rtol=1e-10)


def normalised(values, starts, report=False):
    for first, last in zip(starts[:-1], starts[1:]):  # noqa: B905, RUF007
        values[first:last] /= values[first:last].sum()
        if report:
            print(last - first, end=" ")


def test_a_slice_gets_more_room_than_was_guessed_once_it_needs_it():
    compiled, values = fg.imperative(normalised), np.arange(1.0, 9000)
    for longest in 64, 65, 1025, 3:
        check(normalised, values, np.array([0, 2, 2 + longest]), compiled=compiled)


def test_a_wrong_guess_prints_nothing_twice(capsys):
    fg.imperative(normalised)(np.ones(9000), np.array([0, 2, 102]), True)
    assert capsys.readouterr().out == "2 100 "


def test_the_end_of_a_growing_list_is_known_to_be_short():
    def recurrence(x):
        terms = [0.0]
        for value in x:
            terms.append(0.2 * np.sum(terms[-3:]) + value)
        return terms[-1]

    check(recurrence, np.ones(BOUND))
    assert "bool[3]" in str(fg.make_program(fg.imperative(recurrence))(np.ones(BOUND)))


@pytest.mark.parametrize(
    "function",
    [*map(fg.imperative, [segments, scaled, by_position]), fg.grad(fg.imperative(segments))],
)
def test_every_loop_over_a_slice_has_a_range(function, monkeypatch):
    find, ranges = kernels.live_range, []

    def noting(nest, depth):
        found = find(nest, depth)
        if any(x.op == "variable" for x in all_expressions(nest.body)):
            ranges.extend([found] * (nest.extents == (BOUND,)))
        return found

    monkeypatch.setattr(kernels, "live_range", noting)
    fg.jit(function).lower(np.ones(BOUND), np.zeros(BOUND, int), np.arange(0, BOUND, 10)).as_text()
    assert ranges and all(found is not None for found in ranges)


def test_an_update_under_a_mask_moves_no_element():
    def bounce(x, v):
        v[x < 0] *= -0.9
        x[x < 0] = -x[x < 0]
        return x, v

    program = str(fg.make_program(fg.imperative(bounce))(np.ones(50), np.ones(50)))
    assert "scatter" not in program and "gather" not in program


def survivors(x, v):
    total, names = 0.0, np.indices(x.shape)[0]
    for _ in range(12):
        x = x + 0.2 * v
        is_kept = np.sqrt(2.5 - x) > 0.9
        x, v, names = x[is_kept], v[is_kept], names[is_kept]
        if x.sum() > 1e3:
            break
        total += x @ names
    return total


def parting(x, v):
    """Two arrays have one mask for some steps, and then each its own."""
    total = 0.0
    for step in range(9):
        is_kept = x > 0.05 * step
        if step < 4:
            x, v = x[is_kept], v[is_kept]
        else:
            x, v = x[x < 1 - 0.02 * step], v[v > 0.1 * step]
        x[-1] += v[0] / 99
        total += np.sum(x[:3] * v[-3:])
    return total


def refilled(x, v):
    total = 0.0
    while total < 60:
        x = np.sin(3 * x[x > 0.3]) if len(x) > 9 else v[: 20 + len(x)] * 1.1
        total += x.sum() + x[0]
    return total


@pytest.mark.parametrize("function", [survivors, parting, refilled])
def test_arrays_that_masks_shorten_in_a_loop(function):
    x, v = np.random.default_rng(7).random((2, 40))
    check(function, x, v)
    check_gradient(function, x, v, position=1)


def test_arrays_that_one_mask_shortens_move_no_element():
    program = str(fg.make_program(fg.imperative(survivors))(np.ones(50), np.ones(50)))
    assert "scatter" not in program and "gather" not in program


def test_a_window_that_is_clipped_at_the_ends_is_known_to_be_short():
    def smooth(x):
        total = 0.0
        for i in range(len(x)):
            total += np.median(x[max(i - 2, 0) : min(i + 3, len(x))])
        return total

    x = np.sin(np.arange(BOUND))
    np.testing.assert_allclose(fg.imperative(smooth)(x), smooth(x))
    assert "bool[5]" in str(fg.make_program(fg.imperative(smooth))(x))
