"""What the functions refuse, and what they say."""

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad.errors import FuncgradError
from tests.numpy.tables.case import (
    ALL_MISSING,
    COMPLEX,
    CUBE,
    EMPTY,
    MASK,
    MATRIX,
    RISING,
    SHORT,
    SPECIAL,
    SQUARE,
    TRIPLE,
    VECTOR,
    WAVE,
    call,
    floats,
    ints,
    using,
)

# case, the built-in exception, words from the message
FROM_SHAPES_AND_OPTIONS = [
    (call.split(VECTOR, 2), ValueError, "array_split"),
    (call.split(VECTOR, 0), ValueError, "at least 1"),
    (call.vsplit(SHORT, 2), ValueError, "at least 2 axes"),
    (call.block([[SHORT], SHORT]), ValueError, "same number of lists"),
    (call.block((SHORT, SHORT)), TypeError, "needs lists"),
    (call.rot90(CUBE, axes=(0, 1, 2)), ValueError, "two axes"),
    (call.repeat(SHORT, -1), ValueError, "at least 0"),
    (call.repeat(SHORT, 1.5), TypeError, "must be integers"),
    (call.repeat(SHORT, [1, 2]), ValueError, "broadcast"),
    (call.delete(SHORT, [True, False]), ValueError, "mask of shape"),
    (call.take(SHORT, 0, mode="nearest"), ValueError, "not supported"),
    (call.take_along_axis(MATRIX, ints(0), 1), ValueError, "2 axes"),
    (call.put(SHORT, 0, 1.0), TypeError, "inplace=False"),
    (call.fill_diagonal(SQUARE, 0), TypeError, "inplace=False"),
    (call.fill_diagonal(CUBE, 0, inplace=False), ValueError, "axes of one size"),
    (call.nan_to_num(SHORT, copy=False), TypeError, "immutable"),
    (call.place(MATRIX, MASK[0], 1, inplace=False), ValueError, "mask of 12"),
    (call.select([SHORT], [SHORT]), TypeError, "boolean"),
    (call.select([MASK], []), ValueError, "one choice for each"),
    (call.piecewise(MATRIX, [MASK], [1, 2, 3]), ValueError, "as many functions"),
    (call.nonzero(1.0), ValueError, "at least 1 axis"),
    (call.nonzero(MASK, size=2, fill_value=(0,)), ValueError, "tuple of 2"),
    (call.sort(SHORT, order="name"), ValueError, "not supported"),
    (call.partition(SHORT, 4), ValueError, "out of range"),
    (call.top_k(SHORT, 5), ValueError, "more than the 4"),
    (call.lexsort([SHORT, TRIPLE]), ValueError, "one shape"),
    (call.searchsorted(MATRIX, 0), ValueError, "1 axis"),
    (call.searchsorted(RISING, 0, "middle"), ValueError, "not supported"),
    (call.cumsum(SHORT, out=SHORT), TypeError, "returned value"),
    (call.cumulative_sum(MATRIX), ValueError, "argument axis"),
    (call.var(SHORT, ddof=1, correction=1), ValueError, "only one"),
    (call.average(MATRIX, weights=SHORT), ValueError, "do not fit"),
    (call.cov(MATRIX, aweights=TRIPLE), ValueError, "4 observations"),
    (call.quantile(WAVE, 0.5), TypeError, "complex"),
    (call.quantile(SHORT, 0.5, weights=SHORT), ValueError, "inverted_cdf"),
    (call.histogram(SHORT, 2, None, SHORT), ValueError, "weights=w"),
    (call.histogram(SHORT, weights=TRIPLE), ValueError, "do not fit"),
    (call.histogramdd(MATRIX, (2, 2)), ValueError, "each of 4"),
    (call.bincount(SHORT, length=2), TypeError, "must be integers"),
    (call.diff(SHORT, -1), ValueError, "at least 0"),
    (call.ediff1d(ints(1, 2), 0.5), TypeError, "cannot join"),
    (call.gradient(SHORT[:2], edge_order=2), ValueError, "at least 3 points"),
    (call.gradient(SHORT, TRIPLE), ValueError, "coordinate for each"),
    (call.gradient(MATRIX, 1, 2, 3), TypeError, "each of 2 axes"),
    (call.interp(0, RISING, SHORT), ValueError, "one value for each"),
    (call.interp(WAVE, RISING, RISING), TypeError, "real points"),
    (call.convolve(SHORT, EMPTY), ValueError, "vectors with elements"),
    (call.tensordot(MATRIX, MATRIX, 1), ValueError, "equal sizes"),
    (call.vecdot(SHORT, SHORT[:1]), ValueError, "lengths 4 and 1"),
    (call.cross(SHORT, SHORT), ValueError, "length 2 or 3"),
    (call.einsum("ij,jk", MATRIX, MATRIX), ValueError, "do not fit"),
    (call.einsum("ii", MATRIX[:1]), ValueError, "do not fit"),
    (call.einsum("ijk...", MATRIX), ValueError, "do not fit"),
    (call.einsum("i,j", SHORT), ValueError, "of 1 operands"),
    (call.einsum("i.->i", SHORT), ValueError, "not a valid"),
    (call.einsum("i->ii", SHORT), ValueError, "repeats a label"),
    (call.einsum("i->j", SHORT), ValueError, "unknown"),
    (call.einsum("...i->i", MATRIX), ValueError, "unlabelled"),
    (call.einsum(SHORT, [-1]), ValueError, "0 to 51"),
    (call.poly(MATRIX), ValueError, "square"),
    (call.polyint(SHORT, 3, [1, 2]), ValueError, "one constant or 3"),
    (call.polyfit(SHORT, TRIPLE, 1), TypeError, "as long as y"),
    (call.logaddexp(COMPLEX, 1), TypeError, "complex"),
    (call.isposinf(COMPLEX), TypeError, "no sign"),
    (call.gcd(SHORT, 2), TypeError, "takes integers"),
    (call.unpackbits(ints(1)), TypeError, "uint8"),
    (call.meshgrid(SHORT, indexing="yx"), ValueError, "not supported"),
    (using("r_", lambda xp: xp.r_["x", 1]), ValueError, "axis,ndim,position"),
    (call.vectorize(abs, signature="(n)"), ValueError, "not a signature"),
    (
        using("vectorize", lambda xp: xp.vectorize(xp.dot, signature="(n),(n)->()")(SHORT, TRIPLE)),
        ValueError,
        "do not fit",
    ),
    (
        using("vectorize", lambda xp: xp.vectorize(xp.sin, signature="(n)->()")(SHORT)),
        ValueError,
        "more axes",
    ),
]

# These are found when the code runs, compiled or not.
FROM_VALUES = [
    (call.take(SHORT, ints(4)), IndexError, "out of range"),
    (call.take_along_axis(MATRIX, ints(-5)[None], 1), IndexError, "out of range"),
    (call.put(SHORT, ints(4), 0, inplace=False), IndexError, "out of range"),
    (call.delete(SHORT, ints(4)), IndexError, "Index 4"),
    (call.insert(SHORT, ints(-5), 0), IndexError, "Index -5"),
    (call.compress(MASK[0], TRIPLE, size=3), IndexError, "beyond the end"),
    (call.choose(ints(0, 3, 1, 1), MATRIX), ValueError, "0 to 2"),
    (call.repeat(TRIPLE, ints(1, -1, 2), total_repeat_length=2), ValueError, "negative"),
    (call.unravel_index(ints(6), (2, 3)), ValueError, "out of range"),
    (call.ravel_multi_index((ints(0), ints(3)), (2, 3)), ValueError, "out of range"),
    (call.bincount(ints(1, -1), length=2), ValueError, "negative"),
    (call.digitize(SHORT, floats(0, 2, 1)), ValueError, "monotonic"),
    (call.histogram(SPECIAL), ValueError, "not finite"),
    (using("histogram", lambda xp, x: xp.histogram(x)[0], SPECIAL), ValueError, "not finite"),
    (call.histogram(SHORT, floats(1, 0)), ValueError, "decreases"),
    (call.quantile(SHORT, floats(50)), ValueError, "0 to 1"),
    (call.percentile(SHORT, floats(np.nan)), ValueError, "0 to 100"),
    (call.nanargmax(ALL_MISSING, 1), ValueError, "all NaN"),
    (call.cov(TRIPLE, fweights=ints(1, -1, 3)), ValueError, "negative"),
    (call.geomspace(floats(0), 1), ValueError, "zero"),
    (call.interp(SHORT, RISING, VECTOR, period=np.array(0.0)), ValueError, "period is zero"),
]


def _check(function, case, kind, words):
    with pytest.raises(kind, match=words) as caught:
        function(*case.arrays)
    assert isinstance(caught.value, FuncgradError)


def _name(value):
    return getattr(value, "name", "")


@pytest.mark.parametrize(
    ("case", "kind", "words"), FROM_SHAPES_AND_OPTIONS + FROM_VALUES, ids=_name
)
def test_eager(case, kind, words):
    _check(lambda *arrays: case.run(fnp, *arrays), case, kind, words)


@pytest.mark.slow
@pytest.mark.parametrize(("case", "kind", "words"), FROM_VALUES, ids=_name)
def test_compiled(case, kind, words):
    _check(fg.jit(lambda *arrays: case.run(fnp, *arrays)), case, kind, words)


def test_sort_as_a_statement_raises(run):
    def in_place(x):
        x.sort()
        return x

    def rebound(x):
        x = x.sort()
        return x[::-1]

    # Often enough for the interpreter to specialise the calls.
    for _ in range(20):
        with pytest.raises(FuncgradError, match=r"x = x\.sort\(\)"):
            run(in_place, [2, 3, 1])
        assert run(rebound, [2, 3, 1]).tolist() == [3, 2, 1]
