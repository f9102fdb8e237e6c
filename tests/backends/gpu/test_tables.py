"""The CPU's own tables of primitives and of random programs, on the GPU."""

import random

import numpy as np
import pytest

import funcgrad as fg
from tests.backends.gpu.running import check_together
from tests.primitives.test_rules import CASES
from tests.random_programs import RandomProgram
from tests.support import assert_matches, in_python
from tests.test_random_programs import assert_close, is_tame, over_examples, pulled_back

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cupy")]


@pytest.mark.parametrize("part", range(3))
def test_primitives(part):
    cases = list(CASES.items())[part::3]
    check_together({n: (c.function, c.arguments, c.reference(*c.arguments)) for n, c in cases})


def random_cases(seeds, smooth, transform):
    cases = {}
    for seed in seeds:
        program = RandomProgram(random.Random(seed), smooth)

        def function(arrays, controls, program=program):
            return program.function(*arrays, *controls)

        arguments = program.arrays, program.controls
        transformed = transform(function, arguments)
        expected = in_python(transformed)(*arguments)
        if is_tame(expected):
            cases[f"{seed}{program}"] = transformed, arguments, expected
    assert len(cases) > len(seeds) / 2
    return cases


TRANSFORMS = {
    "plain": lambda f, arguments: f,
    "vmap": lambda f, arguments: over_examples(f),
    "vjp": lambda f, arguments: pulled_back(
        f, [np.ones(x.shape, x.dtype) for x in fg.eval_shape(f, *arguments)]
    ),
}


def test_random_exact_programs():
    check_together(random_cases(range(30), False, TRANSFORMS["plain"]), assert_matches)


@pytest.mark.parametrize(("name", "first"), [("plain", 100), ("vmap", 200), ("vjp", 300)])
def test_random_smooth_programs(name, first):
    check_together(random_cases(range(first, first + 12), True, TRANSFORMS[name]), assert_close)
