import itertools

import numpy as np
import pytest
import scipy.signal

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad.scipy import signal
from tests.signals import assert_near, check_under_transforms
from tests.support import sample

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
    assert_near(got, want)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("shapes", SHAPES)
def test_every_mode_and_method(name, shapes):
    for mode, method, dtypes in itertools.product(MODES, ["auto", "direct", "fft"], DTYPES):
        check(name, *map(sample, shapes, dtypes, [0, 1]), mode, method)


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
    x, y = map(sample, shapes, [float, float], [0, 1])
    want = scipy.signal.fftconvolve(x, y, mode, axes)
    assert_near(getattr(signal, name)(x, y, mode, axes), want)


@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
@pytest.mark.parametrize("shapes", MATRICES)
def test_boundaries_of_images(name, shapes):
    for mode, boundary, dtype in itertools.product(MODES, ["fill", "wrap", "symm"], [float, int]):
        check(name, sample(shapes[0], dtype), sample(shapes[1], dtype, 1), mode, boundary, 3)
    check(name, sample(shapes[0], complex), sample(shapes[1], complex, 1))


def test_large_integers_stay_exact():
    x = np.full(3000, 2**45 + 1)
    assert_near(signal.convolve(x, np.ones(3000, int)), np.convolve(x, np.ones(3000, int)))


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
        *map(sample, shapes, [dtype, dtype], [0, 1]),
    )


def test_discarded_missing_data_add_nothing_to_a_gradient():
    x = np.array([1.0, 4.0, 9.0, np.nan, 16.0, 25.0])

    def loss(x, kernel):
        smooth = signal.correlate(fnp.sqrt(x), kernel, "valid")
        return fnp.where(fnp.isnan(smooth), 0, smooth).sum()

    by_data, by_kernel = fg.grad(loss, (0, 1))(x, np.ones(2))
    assert_near(by_data, np.array([1 / 2, 2 / 4, 1 / 6, 0, 1 / 8, 1 / 10]))
    assert_near(by_kernel, np.array([1.0 + 2 + 4, 2 + 3 + 5]))


def check_all(name, *args, **options):
    got, want = (getattr(each, name)(*args, **options) for each in (signal, scipy.signal))
    for pair in zip(got, want, strict=True):
        assert_near(*pair)


@pytest.mark.parametrize("dtype", [float, np.float32, complex, int])
@pytest.mark.parametrize("options", [{}, {"type": "constant"}, {"axis": 0, "bp": [1, 4]}])
def test_detrend(dtype, options):
    x = sample((9, 5), dtype)
    assert_near(signal.detrend(x, **options), scipy.signal.detrend(x, **options))


SEGMENTS = [
    {},
    {"fs": 3.0, "nperseg": 31, "noverlap": 20, "nfft": 45, "detrend": "linear"},
    {"window": np.hamming(40), "nperseg": 40, "scaling": "spectrum", "return_onesided": False},
    {"window": ("kaiser", 4), "nperseg": 16, "detrend": lambda pieces: pieces - pieces[..., :1]},
]


@pytest.mark.filterwarnings("ignore:Input data is complex")
@pytest.mark.parametrize("options", SEGMENTS)
@pytest.mark.parametrize("dtype", [float, np.float32, complex])
def test_spectra(options, dtype):
    x, y = sample((2, 700), dtype), sample(600, dtype, 1)
    check_all("welch", x, **options)
    check_all("welch", y, average="median", **options)
    check_all("csd", x[0], y, **options)
    check_all("csd", x[:1], x, average="median", **options)
    for boundary, padded in zip(
        ["zeros", "even", "odd", "constant", None], itertools.cycle([1, 0])
    ):
        check_all("stft", x, boundary=boundary, padded=padded, **options)


@pytest.mark.parametrize(
    "options", [{}, {"nperseg": 31, "noverlap": 20, "scaling": "psd", "fs": 2}]
)
def test_short_time_transform_and_its_inverse(options):
    x = sample((300, 2))
    check_all("welch", x, axis=0)
    check_all("stft", x, axis=0, **options)
    spectra = scipy.signal.stft(x, axis=0, **options)[2]
    check_all("istft", spectra[:, 0], **options)
    assert_near(signal.istft(spectra, freq_axis=0, **options)[1][:, :300], x.T)


@pytest.mark.parametrize(
    ("b", "a"), [([1, 2, 1], [2.0, -0.5, 0.25]), ([0.5], [1, 0.5j]), ([1, 2, 3], 2)]
)
def test_recursive_filter(b, a):
    x = sample((3, 30))
    assert_near(signal.lfilter(b, a, x), scipy.signal.lfilter(b, a, x))
    check_all("lfilter", b, a, x.T, 0, sample((max(np.size(a), np.size(b)) - 1, 1)))


PROGRAMS = {
    "welch": lambda module, x, w: module.welch(x, window=w)[1],
    "stft": lambda module, x, w: module.istft(module.stft(x, 1, w, 6)[2] ** 2, 1, w)[1],
    "lfilter": lambda module, x, w: module.lfilter(w[3:], w[2::-1], x),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_transforms_of_spectra_and_filters(name):
    check_under_transforms(
        lambda *args: PROGRAMS[name](signal, *args),
        lambda *args: PROGRAMS[name](scipy.signal, *args),
        sample(40),
        np.hamming(6),
    )


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: signal.welch(np.ones(9), nperseg=4, noverlap=4), "noverlap < nperseg"),
        (lambda: signal.welch(np.ones(9), window=np.ones(10)), "no longer than the signal"),
        (lambda: signal.detrend(np.ones(9), bp=10), "outside the data"),
        (lambda: signal.lfilter([[1]], [1], np.ones(9)), "vectors"),
        (lambda: signal.lfilter([1], [1, 1], np.ones(9), zi=np.ones(2)), "zi has shape"),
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
