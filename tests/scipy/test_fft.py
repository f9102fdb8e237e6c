import itertools

import numpy as np
import pytest
import scipy.fft

from funcgrad.scipy import fft
from tests.signals import assert_near, check_under_transforms
from tests.support import sample

NORMS = [None, "ortho", "forward"]
TRIGONOMETRIC = ["dct", "idct", "dst", "idst"]


def check(name, x, *args, **options):
    got, want = (getattr(module, name)(x, *args, **options) for module in (fft, scipy.fft))
    assert_near(got, want)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize("norm", NORMS)
def test_fourier_transforms(name, norm):
    x = sample((4, 5, 6), np.float32 if name in ("rfft", "ihfft") else complex)
    check(name, x, 7, 1, norm, workers=-1)
    check(name + "2", x, norm=norm)
    check(name + "n", x, norm=norm)
    check(name + "n", x, s=(3, 9), norm=norm)
    check(name + "n", x, s=3, axes=0, norm=norm)


@pytest.mark.parametrize("name", TRIGONOMETRIC)
@pytest.mark.parametrize("type", [1, 2, 3, 4])
def test_cosine_and_sine_transforms(name, type):
    lengths = [2, 3, 4, 9, 14] if type == 1 and "dct" in name else [1, 2, 3, 4, 9, 14]
    for length, norm, orthogonalize in itertools.product(lengths, NORMS, [None, False, True]):
        check(name, sample(length), type, norm=norm, orthogonalize=orthogonalize)
    for dtype in (np.float32, complex, int):
        x = sample((4, 5, 3), dtype)
        check(name, x, type, 7, 1)
        check(name + "n", x, type, norm="ortho")
        check(name + "n", x, type, s=(3, 6), axes=(1, 0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "type"), [("dct", 1), ("dct", 2), ("dst", 3), ("dct", 4), ("idst", 1)]
)
def test_transforms(name, type):
    check_under_transforms(
        lambda x: getattr(fft, name + "n")(x, type),
        lambda x: getattr(scipy.fft, name + "n")(x, type),
        sample((5, 6)),
    )


def test_next_fast_len():
    assert [fft.next_fast_len(13), fft.next_fast_len(13, real=True)] == [14, 15]


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: fft.dct(np.ones(4), 5), "type 5"),
        (lambda: fft.dct(np.ones(1), 1), "at least 2 points"),
        (lambda: fft.dst(np.ones(4), norm="unit"), "ortho"),
        (lambda: fft.fft(np.ones(4), plan=1), "plans"),
    ],
)
def test_errors(call, text):
    with pytest.raises(ValueError, match=text):
        call()
