"""The benchmark workloads, at full size or cut down for the emulator."""

import runpy
import types
from pathlib import Path

import numpy as np

import funcgrad as fg

FOLDER = Path(fg.__file__).parents[1] / "benchmarks"
WORKLOADS = {
    name: build
    for suite in ("workloads.py", "more_workloads.py")
    for name, (_, build) in runpy.run_path(str(FOLDER / suite))["WORKLOADS"].items()
}
# Their code holds the sizes of their data.
FIXED_SIZES = (
    "burgers_adjoint",
    "lennard_jones_forces",
    "masked_forward_substitution",
    "ode_rk4_grad",
    "spring_mesh_grad",
)
MOST_STEPS = 3


def full_size(name):
    return WORKLOADS[name](fg, np.random.default_rng(0))


class _SmallDraws:
    """A generator that shortens every long axis."""

    def __getattr__(self, method):
        def draw(*args, **kwargs):
            values = getattr(np.random.default_rng(self.count), method)(*args, **kwargs)
            self.count += 1
            return values[tuple(slice(70 if n >= 500 else n) for n in values.shape)]

        return draw

    count = 0


def cut_down(name):
    def fori_loop(first, last, *rest):
        return fg.lax.fori_loop(first, min(last, first + MOST_STEPS), *rest)

    lax = types.SimpleNamespace(**vars(fg.lax) | {"fori_loop": fori_loop})
    library = types.SimpleNamespace(**{key: getattr(fg, key) for key in fg.__all__})
    library.lax, library.scipy = lax, fg.scipy
    return WORKLOADS[name](
        library, np.random.default_rng(0) if name in FIXED_SIZES else _SmallDraws()
    )
