"""Functions with many combinations of options, swept against NumPy."""

import itertools

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from tests.numpy.tables.analysis import QUANTILE_METHODS


def random_einsum(generator):
    """Subscripts and operands with diagonals, ellipses, broadcasting and empty axes."""
    sizes = dict(zip("abcD", generator.choice([0, 1, 2, 3, 3, 4, 4], 4), strict=True))
    words, operands = [], []
    for _ in range(generator.integers(1, 5)):
        word = "".join(generator.choice(list(sizes), generator.integers(0, 4)))
        own = {label: 1 if generator.random() < 0.1 else size for label, size in sizes.items()}
        hidden = [(), (), (3,), (2, 1), (2, 3)][generator.integers(5)]
        cut, shape = generator.integers(len(word) + 1), [own[label] for label in word]
        words.append(word[:cut] + "..." * bool(hidden) + word[cut:])
        operands.append(generator.integers(-3, 4, (*shape[:cut], *hidden, *shape[cut:])))
    kept = [label for label in sizes if label in "".join(words) and generator.random() < 0.5]
    result = "->" + "".join(generator.permutation([*kept, "..."]))
    return ",".join(words) + result * (generator.random() < 0.7), operands


def test_random_einsums():
    generator = np.random.default_rng(0)
    for _ in range(1000):
        subscripts, operands = random_einsum(generator)
        got, want = fnp.einsum(subscripts, *operands), np.einsum(subscripts, *operands)
        np.testing.assert_array_equal(got, want, subscripts, strict=True)


def test_einsum_avoids_a_large_intermediate():
    matrix, vector = np.ones((50, 50)), np.ones(50)
    program = fg.make_program(lambda a, b, v: fnp.einsum("ij,jk,k", a, b, v))(
        matrix, matrix, vector
    )
    assert max(value.type.size for each in program.equations for value in each.outputs) == 50


@pytest.mark.slow
@pytest.mark.parametrize("method", QUANTILE_METHODS)
def test_quantiles_at_every_step(method):
    """Row k has k + 1 values. Shares such as 0.1 * 10 fall on a step only after rounding."""
    shares = np.arange(61) / 60
    rows = np.where(np.tri(12), np.random.default_rng(0).normal(size=(12, 12)), np.nan)
    got = fg.jit(lambda x, q: fnp.nanquantile(x, q, 1, method=method))(rows, shares)
    want = np.nanquantile(rows, shares, 1, method=method)
    np.testing.assert_allclose(got, want, rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_every_pair_of_short_lengths(name, mode):
    for lengths in itertools.product(range(1, 7), repeat=2):
        x, y = (np.arange(1, n + 1) ** 2 + 1j * n for n in lengths)
        got, want = (getattr(xp, name)(x, y, mode) for xp in (fnp, np))
        np.testing.assert_array_equal(got, want, strict=True)
