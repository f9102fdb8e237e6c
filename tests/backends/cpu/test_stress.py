"""Random programs on threads, with interior versions and guard pages.

To fuzz for longer: python -m tests.backends.cpu.test_stress MINUTES
"""

import contextlib
import faulthandler
import random
import sys
import time

import pytest
from hypothesis.errors import UnsatisfiedAssumption

from tests import test_random_programs as checks
from tests.backends.cpu.stress import stress
from tests.random_programs import RandomProgram


def check(seed):
    choices = random.Random(seed)
    kind = choices.choice(["compiled", "batched", "derivatives"])
    program = RandomProgram(choices, smooth=kind == "derivatives" or choices.random() < 0.3)
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(UnsatisfiedAssumption):
        stress(patch, at_end=choices.random() < 0.6)
        if kind == "derivatives":
            modes = (
                choices.choice(list(checks.VARIANTS)),
                choices.choice(["inside jit", "outside jit"]),
            )
            checks.check_derivatives(program, *modes)
        else:
            getattr(checks, f"check_{kind}")(program)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Using `assume` outside")
@pytest.mark.parametrize("seed", range(80))
def test_random_programs_under_stress(seed):
    check(seed)


if __name__ == "__main__":
    faulthandler.enable()
    deadline = time.monotonic() + 60 * float(sys.argv[1])
    while time.monotonic() < deadline:
        seed = random.randrange(10**9)
        print(seed, flush=True)
        check(seed)
