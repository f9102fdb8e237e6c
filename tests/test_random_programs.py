"""Random programs give one answer, however they are run and differentiated."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import funcgrad as fg
from tests.random_programs import RandomProgram
from tests.support import assert_matches, in_python, sample

pytestmark = pytest.mark.slow


def programs(smooth):
    return st.builds(RandomProgram, st.randoms(use_true_random=True), st.just(smooth))


def is_tame(results):
    """Whether no loop has taken the values beyond what can be compared."""
    inexact = [np.asarray(x) for x in fg.tree.leaves(results) if x.dtype.kind in "fc"]
    return all(np.all(np.abs(x) < 1e5) for x in inexact)


def assert_close(got, want):
    """To rounding, measured against the largest element, since sums cancel."""
    for found, expected in zip(fg.tree.leaves(got), fg.tree.leaves(want), strict=True):
        assert_matches(found, expected, atol=1e-9 * np.max(np.abs(expected), initial=1))


def pairing(left, right):
    return sum(np.sum(np.asarray(a) * b).real for a, b in zip(left, right, strict=True))


def check_compiled(program):
    arguments = program.arrays + program.controls
    copies = [np.copy(x) for x in arguments]
    want = in_python(program.function)(*arguments)
    assume(is_tame(want))
    (assert_close if program.smooth else assert_matches)(fg.jit(program.function)(*arguments), want)
    assert_matches(arguments, copies, rtol=0, atol=0)


def check_batched(program):
    (x, y, z), (k, mask) = program.arrays, program.controls
    xs, ks = np.stack([x, np.flip(x), x]), np.array([k, k + 1, k + 2])
    rows = [in_python(program.function)(a, y, z, b, mask) for a, b in zip(xs, ks, strict=True)]
    assume(is_tame(rows))
    got = fg.jit(fg.vmap(program.function, (0, None, None, 0, None)))(xs, y, z, ks, mask)
    want = [np.stack(column) for column in zip(*rows, strict=True)]
    (assert_close if program.smooth else assert_matches)(got, want)


def random_like(arrays, seed):
    return [sample(x.shape, x.dtype, seed + n) for n, x in enumerate(arrays)]


# The functions below all take (arrays, controls), and are differentiated in the arrays.


def pulled_back(f, weights):
    return lambda arrays, controls: fg.vjp(lambda a: f(a, controls), arrays)[1](weights)[0]


def pushed_forward(f, direction):
    return lambda arrays, controls: fg.jvp(lambda a: f(a, controls), (arrays,), (direction,))


def over_examples(f):
    """`f` for three examples, which differ in the first array and in the integer."""

    def mapped(arrays, controls):
        def example(scale, shift):
            return f([scale * arrays[0], *arrays[1:]], [controls[0] + shift, controls[1]])

        return fg.vmap(example)(np.array([1.0, -0.5, 0.7]), np.arange(3))

    return mapped


def with_gradient(f, point):
    return pulled_back(f, random_like(in_python(f)(*point), 20))


VARIANTS = {
    "itself": lambda f, point: f,
    "batched": lambda f, point: over_examples(f),
    "gradient": with_gradient,
    "batched gradient": lambda f, point: over_examples(with_gradient(f, point)),
}
REVERSE_MODES = {
    "inside jit": lambda f, weights: fg.jit(pulled_back(f, weights)),
    "outside jit": lambda f, weights: pulled_back(fg.jit(f), weights),
    "without jit": lambda f, weights: in_python(pulled_back(f, weights)),
}


def check_derivatives(program, variant, mode):
    """Reverse mode is the transpose of forward mode, which agrees with central differences."""
    point = program.arrays, program.controls
    f = VARIANTS[variant](lambda arrays, controls: program.function(*arrays, *controls), point)
    direction = random_like(program.arrays, 0)
    value, change = in_python(pushed_forward(f, direction))(*point)
    assume(is_tame([value, change]))
    weights = random_like(value, 10)
    slope, scale = pairing(change, weights), 1 + pairing(map(abs, change), map(abs, weights))

    def moved(distance):
        arrays = [x + distance * v for x, v in zip(program.arrays, direction, strict=True)]
        return in_python(f)(arrays, program.controls)

    differences = [(a - b) / 2e-6 for a, b in zip(moved(1e-6), moved(-1e-6), strict=True)]
    assert abs(pairing(differences, weights) - slope) < 1e-4 * scale
    gradient = REVERSE_MODES[mode](f, weights)(*point)
    assert abs(pairing(gradient, direction) - slope) < 1e-9 * scale


@settings(max_examples=150)
@given(programs(smooth=False))
def test_exact_programs_compile_to_their_eager_results(program):
    check_compiled(program)


@settings(max_examples=50)
@given(programs(smooth=True))
def test_smooth_programs_compile_to_their_eager_results(program):
    check_compiled(program)


@settings(max_examples=50)
@given(programs(smooth=False))
def test_each_row_of_a_batch_is_the_result_for_that_example(program):
    check_batched(program)


@pytest.mark.parametrize("mode", REVERSE_MODES)
@pytest.mark.parametrize("variant", VARIANTS)
@settings(max_examples=15)
@given(programs(smooth=True))
def test_forward_and_reverse_derivatives_agree(variant, mode, program):
    check_derivatives(program, variant, mode)
