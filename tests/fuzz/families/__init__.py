"""The families of trials, which the seeds take in turn."""

from tests.fuzz.families.bits import BitsTrial
from tests.fuzz.families.float32 import Float32Trial
from tests.fuzz.families.grids import GridTrial
from tests.fuzz.families.halos import HaloTrial
from tests.fuzz.families.integers import IntegerTrial, LoopBoundsTrial
from tests.fuzz.families.library import EmptyTrial, LibraryTrial
from tests.fuzz.families.replay import ReplayTrial
from tests.fuzz.families.sharded import ShardedTrial
from tests.fuzz.families.stencils import StencilTrial
from tests.fuzz.families.sweeps import SweepTrial

FAMILIES = {
    "library": LibraryTrial,
    "empty": EmptyTrial,
    "replay": ReplayTrial,
    "bits": BitsTrial,
    "integers": IntegerTrial,
    "bounds": LoopBoundsTrial,
    "sweeps": SweepTrial,
    "grids": GridTrial,
    "stencils": StencilTrial,
    "float32": Float32Trial,
    "sharded": ShardedTrial,
    "halos": HaloTrial,
}
# The library has by far the most to go wrong.
_TURNS = [*FAMILIES, "library", "library", "library"]


def family_of(seed):
    return _TURNS[seed % len(_TURNS)]
