import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from tests.signals import assert_near, check_under_transforms
from tests.support import sample

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
SEVERAL_AXES = [name + suffix for name in ONE_AXIS[:4] for suffix in "2n"]
OPTIONS = {
    **dict.fromkeys(ONE_AXIS, ({}, {"n": 1}, {"n": 4, "axis": 1}, {"n": 9, "axis": -3})),
    **dict.fromkeys(
        SEVERAL_AXES,
        (
            {},
            {"axes": (2, 0)},
            {"axes": [1]},
            {"s": (7, 3), "axes": (0, 1)},
            {"s": (-1, 8), "axes": (1, 2)},
            {"s": (3, 6, 5), "axes": (1, 1, 0)},
        ),
    ),
}
DTYPES = [np.float64, np.float32, np.int8, bool, np.complex128, np.complex64]


def takes_complex(name):
    return not name.startswith(("rfft", "ihfft"))


@pytest.mark.parametrize("name", OPTIONS)
def test_options_and_dtypes(name):
    for dtype in DTYPES if takes_complex(name) else DTYPES[:4]:
        x = sample((4, 5, 6), dtype)
        for options in OPTIONS[name]:
            for norm in (None, "backward", "ortho", "forward"):
                got, want = (getattr(xp.fft, name)(x, **options, norm=norm) for xp in (fnp, np))
                assert_near(got, want)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fft", {"n": 7}),
        ("ifft", {"axis": 0, "norm": "ortho"}),
        ("rfft", {}),
        ("rfft", {"n": 5}),
        ("irfft", {}),
        ("irfft", {"n": 7, "axis": 0}),
        ("hfft", {}),
        ("ihfft", {}),
        ("rfftn", {}),
        ("irfft2", {}),
        ("fftshift", {}),
    ],
)
def test_transforms(name, options):
    def through_numpy(x):
        return getattr(np.fft, name)(x, **options)

    def function(x):
        return getattr(fnp.fft, name)(x, **options)

    x = sample((3, 6), complex if takes_complex(name) else float)
    check_under_transforms(function, through_numpy, x)
    assert_near(fg.jvp(through_numpy, (x,), (x,))[1], through_numpy(x))


def test_lengths_without_axes_are_those_of_the_last_axes():
    x = sample((3, 4, 5))
    assert_near(fnp.fft.fftn(x, (6, 2)), np.fft.fftn(x, (6, 2), (1, 2)))


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
@pytest.mark.parametrize("n", [1, 2, 7, 40])
def test_frequencies(name, n):
    function, reference = getattr(fnp.fft, name), getattr(np.fft, name)
    assert_near(function(n), reference(n), roundings=0)
    assert_near(fg.jit(lambda d: function(n, d))(0.3), reference(n, 0.3), roundings=0)
    assert_near(function(n, 2, dtype=np.float32), reference(n, 2).astype(np.float32))


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
@pytest.mark.parametrize("axes", [None, 1, (0, -1), (1, 1)])
def test_shifts(name, axes):
    x = sample((4, 5, 3), int)
    assert_near(getattr(fnp.fft, name)(x, axes), getattr(np.fft, name)(x, axes))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: fnp.fft.fft(np.ones(0)), ValueError, "cannot have 0 points"),
        (lambda: fnp.fft.fft(np.ones(4), n=-1), ValueError, "cannot have -1 points"),
        (lambda: fnp.fft.fft(np.ones(4), n=2.5), TypeError, "takes integers"),
        (lambda: fnp.fft.irfft(np.ones(1)), ValueError, "cannot have 0 points"),
        (lambda: fnp.fft.fft(np.ones(4), norm="unit"), ValueError, "ortho"),
        (lambda: fnp.fft.fft(1.0), IndexError, "out of range"),
        (lambda: fnp.fft.fft2(np.ones(4)), IndexError, "out of range"),
        (lambda: fnp.fft.rfft(np.ones(4, complex)), TypeError, "complex values"),
        (lambda: fnp.fft.rfftn(np.ones(4), axes=()), ValueError, "at least one axis"),
        (lambda: fnp.fft.fftn(np.ones(4), (2, 2), (0,)), ValueError, "one length for each"),
        (lambda: fnp.fft.fftfreq(4.0), ValueError, "takes integers"),
    ],
)
def test_errors(call, error, text):
    with pytest.raises(error, match=text):
        call()
