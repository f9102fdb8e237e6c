"""Loops that must stay rolled: over lengths found at run time, generators and growing arrays."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import funcgrad as fg
from funcgrad.errors import ShapeError
from funcgrad.frontend import loops
from tests.frontend.plain import check, check_gradient

X = np.random.default_rng(3).random(8) + 0.1
A = np.random.default_rng(4).random((8, 8)) + 2 * np.eye(8)
LABELS = np.array([3, 1, 3, 0, 4, 4, 1, 3])


@pytest.fixture(autouse=True)
def without_unrolling(monkeypatch):
    monkeypatch.setattr(loops, "_MOST_UNROLLED_STEPS", 0)


def at_each_step(function):
    def run(x, a, labels):
        total = 0.0
        for i in range(1, 7):
            for part in function(x, a, labels, i):
                flat = np.ravel(part)
                total += np.sum(flat * np.cos(np.arange(flat.size)))
        return total

    return run


def statistics(x, a, labels, i):
    holes = np.where(x > 0.8, np.nan, x)[: i + 1]
    return (
        np.average(a[:i, :i], axis=0, weights=x[:i]),
        np.linalg.norm(labels[:i].astype(np.uint8) * 50),
        np.mean([x[k] for k in range(i)]),
        np.percentile(x[x > 0.1 * i], [0, 15 * i, 100]),
        (np.nansum(holes), np.nanmean(holes), np.nanmax(holes), np.nanmin(holes)),
        np.argmax(a[i:, 1 : i + 2]),
        np.add.reduce(a[:i]),
        np.maximum.reduce([x[:i], a[i, :i], np.ones(i)]) + np.mean([x[:i], x[-i:]], 0),
    )


def counts(x, a, labels, i):
    return (
        np.bincount((x * i).astype(int), x, minlength=8),
        np.bincount(labels[x > 0.1 * i]),
        *np.histogram(x[: i + 1], 3),
        np.histogram(labels[:i], [1, 2, 4], weights=x[:i])[0],
        np.searchsorted(np.sort(labels)[:i], labels[i:], "right"),
        np.array_equal(labels[:i], labels[2 : i + 2]),
    )


def products(x, a, labels, i):
    cube = a.reshape(2, 4, 8)[:, :, :i]
    return (
        np.einsum("kji,il->lk", cube, a[:i, :3]),
        cube @ a[:i, :2],
        cube @ x[:i],
        np.linalg.solve(a[:i, :i], x[:i]),
        np.linalg.det(a[i:, i:]) * np.linalg.inv(a[:i, :i]),
        *np.linalg.qr(a[:i, :i]),
        np.linalg.cholesky(a[:i] @ a[:i].T),
    )


def arrangements(x, a, labels, i):
    return (
        np.roll(a[:i], i - 3, axis=0),
        np.diff(a[: i + 2], 2, axis=0),
        np.triu(a[:i], i - 2) + np.tril(a, i)[:i],
        np.diag(x[:i]),
        np.column_stack([row * 2 for row in a[:i]]),
        np.hstack([row * 2 for row in a[:i]]),
        np.array([x[:i], a[0, :i]]),
        np.take(a[:i], labels, axis=1),
        np.linspace(x[0], 2, i),
        np.trapezoid(a[:2, :i], x[:i]) + np.polyval(x[:i], 0.3),
    )


def fits(x, a, labels, i):
    return (
        *np.linalg.lstsq(a[: i + 1, :3], x[: i + 1]),
        np.polyfit(x[: i + 2], a[0, : i + 2], 1),
        scipy.linalg.solve_triangular(a[:i, :i], x[:i], lower=True),
        scipy.linalg.norm(a[:i, :3], 1) + np.linalg.norm(x[:i], 3),
        np.corrcoef(a[: i + 2, :2], rowvar=False) + np.cov(x[: i + 1], a[0, : i + 1]),
        scipy.special.logsumexp(a[:i], 0) + scipy.special.softmax(a[:i], 0)[0],
        np.interp([-1, 1.5, 99], np.cumsum(x)[:i], x[:i]),
    )


def contractions(x, a, labels, i):
    waves = np.exp(1j * x)
    return (
        np.einsum("i,ij,jk", x[:i], a[:i, :i], a[:i, :2]),
        np.tensordot(a[:i].reshape(i, 2, -1), a[0].reshape(2, 4)),
        np.cross(a[:i, :3], x[:3]),
        np.convolve(x[:4], x[:i], "same"),
        np.convolve(labels[:i], labels[:3], "valid"),
        np.correlate(waves[:i], waves[2:6], "same").imag,
        np.maximum.accumulate(a[:i], 1),
    )


def selections(x, a, labels, i):
    levels = (x * 4).astype(int)
    return (
        *np.unique(levels[:i], True, True, True),
        np.setdiff1d(labels, levels[:i]),
        np.union1d(levels, np.intersect1d(labels[i:], levels)),
        np.delete(a, np.where(x > 0.1 * i)[0], 1),
        np.compress(x > 0.1 * i, labels),
        a[np.ix_(x > 0.1 * i, labels[:i])],
        np.take_along_axis(a[:i], np.argpartition(a[:i], 0)[:, :1], 1),
        np.select([x[:i] > 0.6, x[:i] > 0.2], [x[:i], 1], -1),
        np.digitize(x[:i], [0.9, 0.5, 0.2]),
        a[a != a.max(1, keepdims=True)].reshape(8, 7),
    )


def repetitions(x, a, labels, i):
    return (
        np.r_[0, np.insert(x[:i], -1, [2, 3]), np.repeat(x[0], i)],
        np.c_[x[:i], np.tile(a[:i, :2], 2)],
        np.pad(a[:i, :2], ((1, 0), (2, i)), constant_values=3),
        np.block([[a[:i, :i], x[:i, None]], [x[:i], 1]]),
        *np.meshgrid(x[:i], labels[:3]),
        np.diag(x[:i], -1),
        np.diagonal(a[:i], 1),
        np.trace(a, i - 3),
    )


@pytest.mark.parametrize(
    "function",
    [statistics, counts, products, arrangements, fits, contractions, selections, repetitions],
)
def test_numpys_functions_take_lengths_found_at_run_time(function):
    check(at_each_step(function), X, A, LABELS)


def test_the_padding_of_a_solve_stays_out_of_its_gradient():
    solves = at_each_step(lambda x, a, labels, i: [np.linalg.solve(a[:i, :i], x[:i])])
    check_gradient(solves, X, A, LABELS, position=1)


def test_the_padding_of_a_fit_stays_out_of_its_gradient():
    fit = at_each_step(lambda x, a, labels, i: np.linalg.lstsq(a[: i + 1, :i], x[: i + 1])[:2])
    check_gradient(fit, X, A, LABELS, position=1)


def test_a_write_to_reshaped_rows_reaches_the_array():
    def marked(a):
        for i in range(1, 7):
            diagonal = np.diag(a[:i])
            a[:i].reshape(-1, 2, 4)[:, 0, i % 4] += 1
            a[-1, -1] += diagonal.sum()

    check(marked, A)


@pytest.mark.parametrize("levels", [np.arange(7, 0, -1), np.array([7, 6, 4, 3, 1])])
def test_a_loop_over_known_integers_may_take_them_as_lengths(levels):
    steps = tuple(levels.tolist())

    def tree(x):
        for i in np.array(steps):
            x = np.maximum(0.6 * x[1 : i + 1] + 0.5 * x[:i], 0.8 - 0.9 ** np.arange(i, 0, -1))
        return x[0]

    check(tree, X)


def test_a_list_of_chosen_rows_makes_one_array():
    def centres(a):
        return np.array([a[a[:, k] > 2].mean(0) if a[k, 0] > 0.5 else a[k] for k in range(8)])

    check(centres, A)
    assert fg.make_program(fg.imperative(centres))(A).size < 1000


def test_a_count_beyond_minlength_is_not_dropped():
    count = fg.imperative(lambda x: np.bincount((x * 10).astype(int), minlength=3))
    with pytest.raises(ShapeError, match="larger minlength"):
        count(X)


LONG = np.random.default_rng(5).random(30) + 0.1


def windows(x, width):
    for i in range(len(x) - width):
        if x[i] > 1.09:
            return
        yield x[i : i + width]


def chained(x):
    yield x[0]
    yield from x
    yield from (window.sum() for window in windows(x, 2))


def writes_between_items(x):
    total = 0.0
    for window in windows(x, 3):
        window[1] += 0.1 * window[0]
        if window[2] < 0.2:
            continue
        if total > 9:
            break
        total += window.sum()
    else:
        total = -total
    for i, (k, value) in enumerate(zip(range(25), chained(x), strict=False)):
        x[i + 1] += 0.1 * value * k
    return total


def reads_a_variable_late(x):
    limit, count = 0.5, 0
    for value in (v for v in x if v > limit):
        if count % 2:
            limit = 0.9 * value
        count += 1
    first = next(k for k in itertools.count() if k * x[1] > 9)
    return count * first * x, any(k == 29 or x[k + 1] > 9 for k in range(40))


def powers(base):
    power = base
    while True:
        yield power
        power = power * base


def ended_from_outside(x):
    large = itertools.takewhile(lambda power: power > 1e-9, powers(x[0] / 2))
    return sum(large), list(itertools.islice(powers(x[1]), 3, 40, 7))


def pairs(x):
    return sum(a / b for a, b in itertools.combinations(x, 2))


def queue(x):
    waiting, total = [], 0.0
    for i, value in enumerate(x):
        waiting.insert(i % 5 - 2, value)
        if len(waiting) > 4:
            total += waiting.pop(0)
        if value > 1:
            waiting.remove(max(waiting))
    del waiting[1]
    return total, np.array(waiting)


def shrinking(x):
    for _ in range(29):
        x = np.diff(x) / 2
    return x * np.ones(3)


def growing(x):
    peaks, path = np.array([]), x[:3]
    for value in x:
        path = np.vstack([path, x[:3] * value])
        if value > 0.5:
            peaks = np.append(peaks, value)
    return peaks, path


@pytest.mark.parametrize(
    "function",
    [
        writes_between_items,
        reads_a_variable_late,
        ended_from_outside,
        pairs,
        queue,
        shrinking,
        growing,
    ],
)
def test_a_loop_is_rolled(function):
    check(function, LONG)


@pytest.mark.parametrize("function", [writes_between_items, shrinking, growing])
def test_a_rolled_loop_has_derivatives(function):
    check_gradient(function, LONG)


def test_a_write_before_an_array_grows_reaches_the_caller():
    def extended(x, steps):
        for i in range(steps):
            x[0] += 1
            x = np.append(x, i * x[0])
        return x

    check(extended, X, 50)


def test_an_array_that_outgrows_its_room_gets_more():
    def countdown(x):
        path = x[:1].copy()
        while path[-1] > -700:
            path = np.append(path, path[-1] - x[0] / 2)
        return path

    check(countdown, LONG)


def overwritten_ahead(x):
    total = 0.0
    for k, (a, b) in enumerate(itertools.pairwise(x)):
        x[(k + 2) % len(x)] += a * b
    for value in itertools.chain(x, [1.0, 2.0], x[::2]):
        x[-2] += value / 8
    for value in itertools.islice(x, 1, None):
        x[-1] *= 0.5
        total += value
    return total, [a * b for a, b in zip(itertools.chain(x[4:], x[:4]), x, strict=False)]


READ_AHEAD = {
    "accumulate": lambda x: itertools.accumulate(x),
    "from a start": lambda x: itertools.accumulate(x[1:], max, initial=0.5),
    "a generator": lambda x: itertools.accumulate(2 * value for value in x),
    "dropwhile": lambda x: itertools.dropwhile(lambda value: value > 0.5, x),
    "filterfalse": lambda x: itertools.filterfalse(lambda value: value > 0.99, x),
    "compress": lambda x: itertools.compress(x, x < 0.99),
    "starmap": lambda x: itertools.starmap(max, zip(x, x[::-1], strict=False)),
    "product": lambda x: (a * b for a, b in itertools.product(x, x[:2])),
    "combinations": lambda x: (a * b for a, b in itertools.combinations(x, 2)),
}


def written_while_read(x, iterator):
    total = 0.0
    for value in iterator(x):
        x[-1] += value / 64
        total += value
    return total


@pytest.mark.parametrize("count", [5, 20])
@pytest.mark.parametrize("iterator", READ_AHEAD.values(), ids=READ_AHEAD)
def test_itertools_reads_each_item_when_python_would(iterator, count):
    check(written_while_read, np.cos(np.arange(count)), iterator)


def test_itertools_sees_a_list_and_a_variable_that_its_loop_changes():
    def scaled(x):
        items, factor, total = [x[0], x[1], x[2]], 1.0, 0.0
        for value in itertools.chain(items, [1.0]):
            items[2] += value
        scaled_items = (factor * item for item in items)
        for value in itertools.accumulate(scaled_items):
            factor, total = factor / 2, total + value
        return total

    check(scaled, X)


def test_an_iterator_that_must_read_ahead_refuses_a_write():
    def padded(x):
        return (a * b for a, b in itertools.zip_longest(x, x[:2], fillvalue=1.0))

    with pytest.raises(fg.errors.UnsupportedCodeError, match="zip_longest has yet to read"):
        fg.imperative(written_while_read)(X.copy(), padded)


def test_an_iterator_sees_what_its_loop_has_written():
    check(overwritten_ahead, X)


def swapping(u):
    v = u.copy()
    for _ in range(5):
        for i in range(1, 7):
            for j in range(1, 7):
                v[i, j] = 0.3 * (u[i - 1, j] + v[i, j - 1])
        u, v = v, u
    return u


def replacing(u):
    for _ in range(5):
        v = np.zeros_like(u)
        for i in range(1, 7):
            for j in range(1, 7):
                v[i, j] = 0.3 * (u[i - 1, j] + v[i, j - 1])
                u[i, j] *= 0.9
        u = v
    return u


@pytest.mark.parametrize("function", [swapping, replacing])
def test_a_loop_over_elements_does_no_work_on_whole_arrays_that_change_names(function):
    check(function, A)
    program = fg.make_program(fg.imperative(function))(A)
    bodies = [body for each in program.all_equations() for body in each.programs]
    innermost = [body for body in bodies if not any(each.programs for each in body.equations)]
    whole = {x.primitive.name for body in innermost for x in body.equations if _is_matrix(x)}
    assert innermost and whole <= {"scatter"}


def _is_matrix(equation):
    return equation.outputs[0].type.shape == A.shape
