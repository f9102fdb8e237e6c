import itertools

import numpy as np
import pytest
import scipy.signal

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad.scipy import signal
from tests.signals import assert_matches, check_under_transforms, noise

MODES = ["full", "same", "valid"]
MATRICES = [
    ((6, 7), (3, 3)),
    ((5, 4), (2, 4)),
    ((2, 3), (7, 8)),
    ((4, 4), (4, 4)),
    ((5, 6), (1, 2)),
]
SHAPES = [((), ()), ((9,), (4,)), ((3,), (8,)), ((1,), (5,)), ((4, 5, 6), (2, 3, 2)), *MATRICES]
DTYPES = [(float, float), (np.float32, np.float32), (complex, float), (float, complex), (int, int)]


def check(name, x, y, *args, **options):
    got, want = (getattr(each, name)(x, y, *args, **options) for each in (signal, scipy.signal))
    assert_matches(got, want)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("shapes", SHAPES)
def test_every_mode_and_method(name, shapes):
    for mode, method, dtypes in itertools.product(MODES, ["auto", "direct", "fft"], DTYPES):
        check(name, *map(noise, shapes, dtypes, [0, 1]), mode, method)


@pytest.mark.parametrize("name", ["fftconvolve", "oaconvolve"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shapes", "axes"),
    [
        (((40,), (9,)), None),
        (((3, 9), (3, 4)), 1),
        (((3, 9), (1, 4)), -1),
        (((1, 9), (4, 4)), None),
        (((5, 2, 6), (3, 2, 2)), (2, 0)),
    ],
)
def test_convolution_along_some_axes(name, mode, shapes, axes):
    x, y = map(noise, shapes, [float, float], [0, 1])
    want = scipy.signal.fftconvolve(x, y, mode, axes)
    assert_matches(getattr(signal, name)(x, y, mode, axes), want)


@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
@pytest.mark.parametrize("shapes", MATRICES)
def test_boundaries_of_images(name, shapes):
    for mode, boundary, dtype in itertools.product(MODES, ["fill", "wrap", "symm"], [float, int]):
        check(name, noise(shapes[0], dtype), noise(shapes[1], dtype, 1), mode, boundary, 3)
    check(name, noise(shapes[0], complex), noise(shapes[1], complex, 1))


def test_large_integers_stay_exact():
    x = np.full(3000, 2**45 + 1)
    assert_matches(signal.convolve(x, np.ones(3000, int)), np.convolve(x, np.ones(3000, int)))


@pytest.mark.parametrize(
    ("name", "shapes", "dtype", "options"),
    [
        ("convolve", ((30,), (4,)), float, {}),
        ("correlate", ((70,), (60,)), complex, {"mode": "same", "method": "direct"}),
        ("fftconvolve", ((9,), (5,)), float, {"mode": "valid"}),
        ("convolve2d", ((9, 11), (3, 2)), float, {"mode": "same", "boundary": "wrap"}),
    ],
)
def test_transforms(name, shapes, dtype, options):
    check_under_transforms(
        lambda x, y: getattr(signal, name)(x, y, **options),
        lambda x, y: getattr(scipy.signal, name)(x, y, **options),
        *map(noise, shapes, [dtype, dtype], [0, 1]),
    )


def test_discarded_missing_data_add_nothing_to_a_gradient():
    x = np.array([1.0, 4.0, 9.0, np.nan, 16.0, 25.0])

    def loss(x, kernel):
        smooth = signal.correlate(fnp.sqrt(x), kernel, "valid")
        return fnp.where(fnp.isnan(smooth), 0, smooth).sum()

    by_data, by_kernel = fg.grad(loss, (0, 1))(x, np.ones(2))
    assert_matches(by_data, np.array([1 / 2, 2 / 4, 1 / 6, 0, 1 / 8, 1 / 10]))
    assert_matches(by_kernel, np.array([1.0 + 2 + 4, 2 + 3 + 5]))


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: signal.convolve(np.ones(3), np.ones((3, 3))), "same number of axes"),
        (lambda: signal.convolve(np.ones(3), []), "empty"),
        (lambda: signal.convolve(np.ones((2, 3)), np.ones((3, 2)), "valid"), "covers"),
        (lambda: signal.convolve([1], [1], "middle"), "mode='middle'"),
        (lambda: signal.convolve([1], [1], method="fast"), "method='fast'"),
        (lambda: signal.convolve2d([1], [1]), "2 axes"),
        (lambda: signal.convolve2d([[1]], [[1]], boundary="edge"), "boundary='edge'"),
        (lambda: signal.fftconvolve(np.ones((2, 3)), np.ones((3, 3)), axes=1), "broadcast"),
    ],
)
def test_errors(call, text):
    with pytest.raises(ValueError, match=text):
        call()
