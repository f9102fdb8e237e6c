"""What the tests of Fourier transforms, filters and interpolants share."""

import numpy as np

import funcgrad as fg
from funcgrad.test_util import check_grads


def assert_near(got, want, roundings=50):
    """The same shape and dtype, and no error above `roundings` of the largest finite value."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want)
        return
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    limit = roundings * np.finfo(want.dtype).eps * largest
    np.testing.assert_allclose(got, want, rtol=0, atol=limit)


def check_under_transforms(function, reference, *args, roundings=50):
    """Compare under jit and vmap, and check the derivatives in every argument."""
    assert_near(fg.jit(function)(*args), reference(*args), roundings)
    for position, argument in enumerate(args):
        rows = np.stack([argument, argument * 0.97])
        before, after = args[:position], args[position + 1 :]
        in_axes = tuple(0 if each == position else None for each in range(len(args)))
        want = np.stack([reference(*before, row, *after) for row in rows])
        assert_near(fg.vmap(function, in_axes)(*before, rows, *after), want, roundings)
    check_grads(function, args, order=2, eps=1e-6)
    check_grads(fg.jit(function), args, order=1, modes=["rev"], eps=1e-6)
