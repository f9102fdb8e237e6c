"""Sample data and comparisons that many tests share."""

import numpy as np

import funcgrad as fg

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = ["bool", *INTEGERS, "float32", "float64", "complex64", "complex128"]


def sample(shape, dtype="float64", seed=0):
    """Seeded values: normal ones for an inexact dtype, and otherwise small whole numbers."""
    generator, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind in "biu":
        low, high = {"b": (0, 2), "i": (-9, 10), "u": (0, 10)}[kind]
        return np.asarray(generator.integers(low, high, shape), dtype)
    real, imaginary = generator.standard_normal((2, *np.empty(shape).shape))
    return np.asarray(real + 1j * imaginary if kind == "c" else real, dtype)


def assert_matches(got, want, rtol=None, atol=None):
    """Trees with the same leaves: shapes, dtypes and, to the rounding of that dtype, values."""
    for found, expected in zip(fg.tree.leaves(got), fg.tree.leaves(want), strict=True):
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(found, expected)
            continue
        rounding = 200 * np.finfo(expected.dtype).eps
        limits = [rounding if given is None else given for given in (rtol, atol)]
        np.testing.assert_allclose(found, expected, *limits)


def jacobian_by_differences(f, x, step=1e-3):
    """Central differences of fourth order, with the shape output + input."""
    x, columns = np.asarray(x, float), []
    for direction in np.eye(x.size).reshape(x.size, *x.shape):
        far_behind, behind, ahead, far_ahead = (
            np.asarray(f(x + k * step * direction)) for k in (-2, -1, 1, 2)
        )
        columns.append((8 * (ahead - behind) - (far_ahead - far_behind)) / (12 * step))
    return np.stack(columns, -1).reshape(columns[0].shape + x.shape)


def in_python(f):
    """`f` with its loops and branches run by Python, and nothing compiled."""

    def call(*args):
        with fg.disable_jit():
            return f(*fg.tree.map(fg.numpy.asarray, args))

    return call
