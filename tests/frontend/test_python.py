"""Aliasing, control flow and ordinary Python, each against the plain function."""

import cmath
import dataclasses
import math
from typing import NamedTuple

import numpy as np
import pytest
import scipy.stats

import funcgrad as fg
from tests.frontend.plain import check, check_gradient

X = np.random.default_rng(1).normal(size=24)
M = X.reshape(4, 6).copy()
CASES = {}


def case(*args):
    def register(function):
        CASES[function.__name__] = function, args
        return function

    return register


@case(M)
def views(a):
    row, flipped = a[1], np.fliplr(a).T
    row += 1
    flipped[0] = -1
    a.reshape(2, 12)[1, ::5] *= 3
    a.T.reshape(-1)[0] = 99
    np.einsum("ii->i", a[:, :4])[:] += 2
    left, right = np.hsplit(a, 2)
    left[...] = right * row[:3]
    a[1:] += a[:-1]
    a.flat[::7] = 5
    return row, a.ravel()[2:5], a[:, 0].copy()


@case(X, np.array([3, 1, 3, -1]))
def writers(x, picks):
    x[picks] += 1
    np.add.at(x, picks, 2.0)
    np.copyto(x, 0.5, where=x > 2)
    np.multiply(x[:4], picks, out=x[4:8])
    x[10:].sort()
    x[:2].fill(7)
    z = x * 1j
    z.real = x[::-1]
    z.imag[0] = 3
    square = np.outer(x[:3], x[3:6])
    np.fill_diagonal(square, 0)
    np.fill_diagonal(square[::-1], x[:2])
    x[x < 0] = np.arange(24.0)[x < 0]
    return z, square


@case(X, M)
def writers_that_repeat_values(x, a):
    np.putmask(a, a > 0, x[:4])
    np.put(x, [0, 1, 2], [4.0, 5.0])
    np.clip(x, -1, 4.5, x)
    np.dot(a[:, :4], x[:4], x[4:8])
    x.partition(3)
    x.sort()


@case(X, M)
def views_of_several_arrays(x, a):
    np.atleast_2d(x, a)[0][0, 1] = 5
    np.broadcast_arrays(a, x[:6], 2.0)[0][1] = 6
    np.transpose(a=a)[0] = 7
    np.array(x, copy=False, ndmin=3)[0, 0, 2] = 8
    return np.broadcast_arrays(x[:6], a, x[0]), np.atleast_1d(x[0], 3)


@case(X, 20)
def numbers_of_math(x, n):
    k, v = int(x[0] * 9) + n, float(x[1])
    return (
        (math.fsum([1e20, v, -1e20]), math.fsum(x), math.dist(x[:2], x[2:4]), math.lcm(k, 6)),
        (pow(k, n, 101), pow(k, -1, 101), k.bit_length(), k.bit_count(), (k / 2).is_integer()),
        (math.frexp(v), math.modf(9 * v), math.ldexp(v, k), cmath.polar(v + 1j), cmath.rect(v, 2)),
    )


@case(X, np.arange(24) * 7 % 5)
def sorted_lists(x, n):
    pairs = list(zip(n, x, strict=True))
    pairs.sort(key=lambda pair: pair[0], reverse=True)
    names = sorted("abc", key=lambda letter: x[ord(letter) - 97])
    return pairs, names, sorted(range(24), key=lambda k: (n[k], -x[k])), sorted(x[x > 0])


@case(M)
def strided_windows(a):
    windows = np.lib.stride_tricks.as_strided(a[1:], (2, 4, 2, 3), a.strides * 2)
    a[2] = 0
    return windows.sum((2, 3)), a.T[::2].strides


@case(X)
def distributions(x):
    stats = scipy.stats
    joint = stats.multivariate_normal.logpdf(x[:2], x[2:4], np.eye(2))
    return joint, stats.norm.pdf(x, scale=2), stats.gamma(2, scale=3).cdf(x), stats.norm(x[0]).sf(x)


@case(X, 5)
def written_then_replaced(u, steps):
    first = u
    for _ in range(steps):
        u[0] += 1
        u = u * 2
    return u, first


@case(X, X * 2, 7)
def three_levels(old, now, steps):
    new = np.zeros_like(now)
    for n in range(steps):
        new[1:] = 2 * now[1:] - old[:-1]
        old, now, new = now, new, old
        if now[3] > n:
            old, new = new, old
    return old - new


@case(M)
def chosen_array(a):
    best, previous = None, a[0]
    for i in range(4):
        target = a[:, 0] if a[i, 1] > 0 else a[:, 5]
        target[i] += previous[2]
        if best is None or a[i].sum() > best.sum():
            best = a[i]
        previous = previous * 0.5 + a[i]
    best[:] = best.mean()
    return previous


@case(X)
def jumps(x):
    total = 0
    for i, value in enumerate(x):
        if -0.3 < value < 0.3 or (i > 3 and not x[i - 1] > 0):
            continue
        for j in range(i):
            if x[j] > value:
                break
            if x[j] * value > 1.5:
                return total, "early"
        else:
            total += value
    return total, "late"


@case(X)
def sizes_from_values(x):
    kept, count = np.empty(len(x)), 0
    for value in x:
        if value > 0:
            kept[count] = value
            count += 1
    low = x[x < 0]
    joined = np.concatenate([np.sort(low), kept[:count]])
    stats = [low.std(), np.median(low), low.argmax(), len(low), np.cumsum(low)[-1]]
    return joined, stats, np.where(x > 1)[0], np.unique(np.round(x)), np.diff(low)


@case(27)
def long_list(n):
    path = [n]
    while len(path) < 5000:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        path.append(n)
    return path[-3:], max(path), sum(k for k in path if k % 3 == 0)


@case(X)
def lists(x):
    frames, pairs, counts = [x[:3].copy()], [], [0] * 4
    for i in range(20):
        frames.append(frames[-1] * x[i])
        counts[int(abs(x[i]) * 10) % 4] += 1
        if x[i] > 0:
            pairs.append((i, x[i]))
    return np.stack(frames), pairs, counts, [v * v for v in x]


@dataclasses.dataclass
class Body:
    position: np.ndarray
    time: float = 0.0
    log: list = dataclasses.field(default_factory=list)

    @property
    def size(self):
        return math.hypot(*self.position[:2])

    def step(self, dt):
        self.position = self.position + dt
        self.time += dt


class Logged(Body):
    def step(self, dt):
        super().step(dt)
        self.log.append(self.size)


class Point(NamedTuple):
    x: float
    y: float


@case(Logged(X), {"peak": 0.0, "data": M})
def objects(body, seen):
    other, point = Body(np.ones(2)), Point(0.0, 1.0)

    def nudge(by=0.1):
        nonlocal point
        point = Point(point.y, point.x + by)

    for n in range(10):
        body.step(0.1)
        other.step(body.size)
        nudge()
        seen["peak"] = max(seen["peak"], other.size)
        seen["last"] = n
        seen["data"][0] += 1
    return other, point


@case(X, 2.675)
def scalars(x, y):
    a = x[0]
    return (
        (math.floor(y), math.ceil(a), int(-y), round(y), round(y, 2), float(a), abs(-y)),
        (divmod(y, 0.5), math.log(y, 2), math.erf(a), complex(y, a) ** 2, min(x), y or 1),
        (isinstance(y, float), f"{y:.2f} of {len(x)}", np.float32(y), a.item(), sorted([y, a])),
    )


@case(np.arange(200, 230, dtype=np.uint8))
def narrow_integers(data):
    h = 100
    for byte in data:
        h = h * 2 // 5 + byte // 2
    return h


@case(X)
def unrolled(x):
    size, grown = 1, np.zeros(0)
    while size < len(x):
        size *= 2
    for function in (np.sin, np.cos, lambda v: v**2):
        x = function(x)
    for k in range(5):
        grown = np.append(grown, x[k])
    return np.fft.fft(x, size), grown


@case(X, 3)
def random_numbers(x, seed):
    generator = np.random.default_rng(seed)
    x += generator.normal(size=24)
    for i in range(30):
        if generator.random() < 0.5:
            x[generator.integers(24)] += i
    generator.shuffle(x)


@case(M, np.array([0, 2, 3]))
def mixed_indices(a, rows):
    cube = a.reshape(4, 2, 3)
    cube[rows, :, rows % 3] *= 2
    cube[1, :, cube[0, 0] > 0] = 1
    a[a[:, 0] > 0, 1:3] -= 1
    for i in range(5):
        a[:, i:0:-1] += a[:, -i:].sum()
    return a[np.ix_(rows, rows)], a[..., None, -1], a[a > 0]


@case(np.arange(10))
def whole_numbers(a):
    a[2] = 2.7
    a //= 2
    for i in range(10):
        a[i] = a[i] ** 2 % 7 - (-i // 3)
    return int(a.sum()) << 3, 2 ** a[3], a.astype(np.uint8) - 9


@case(np.random.default_rng(2).random((40, 30)))
def clipped_windows(a):
    out = np.zeros_like(a)
    for i in range(40):
        for j in range(30):
            window = a[max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2]
            out[i, j] = np.median(window) + np.trace(window) + np.linalg.norm(window[0], 1)
    return out


@pytest.mark.parametrize("name", CASES)
def test_it_does_what_plain_python_does(name):
    function, args = CASES[name]
    check(function, *args)


def ramp(x, slope=3.0):
    return 0 if x < 0 else slope * x


@np.vectorize
def series(x, terms):
    total = 0
    for k in range(terms):
        total += x**k
    return total, ramp(x)


exact_ramp = np.vectorize(ramp, otypes=[float], excluded={"slope"})


def vectorized(a):
    by_rows = np.vectorize(lambda row: ramp(row.sum()), signature="(n)->()")
    along = np.apply_along_axis(lambda row, k: ramp(row[k]), 0, a, 1)
    return np.vectorize(ramp)(a), *series(a, 3), exact_ramp(a, slope=2.0), by_rows(a), along


@pytest.mark.parametrize("sign", [1, -1])
def test_results_are_cut_to_the_type_of_the_first(sign):
    a = M.copy()
    a[:2, 0] = 9.0 * sign
    found, expected = fg.imperative(vectorized)(a), vectorized(a)
    assert (expected[0].dtype.kind == "i") == (sign < 0)
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-14)
    check_gradient(vectorized, a)


def test_a_function_along_an_axis_writes_to_its_rows_and_draws_in_order():
    def shifted(row, generator):
        row[0] += generator.random()
        return row[:2] * row[-1]

    def f(a):
        generator, cube = np.random.default_rng(0), a.reshape(2, 3, 4)
        along = [np.apply_along_axis(shifted, axis, cube, generator) for axis in (1, -1)]
        return along, np.apply_along_axis(np.sort, 0, a), np.vectorize(math.erf)(a)

    check(f, M)
