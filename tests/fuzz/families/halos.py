"""The time steps of `stencils`, compiled for grids that are split over a mesh.

Under MPI their kernels are cut around the waits for halos, and then meet the passes on loops.
"""

import warnings
from collections import OrderedDict

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.errors import GatherWarning
from funcgrad.partitioner import running
from funcgrad.sharding import NamedSharding
from tests.backends.cpu import stress
from tests.fuzz.families.sharded import random_mesh_shape, random_spec, treat_shards_as_large
from tests.fuzz.families.stencils import StencilTrial
from tests.support import assert_matches


class HaloTrial(StencilTrial):
    def __init__(self, seed):
        super().__init__(seed)
        self.mesh_shape = random_mesh_shape(self.random)
        self.spec = random_spec(self.random, self.mesh_shape, len(self.shape))

    def __repr__(self):
        return f"# on a mesh of {self.mesh_shape}: {self.spec}\n{super().__repr__()}"

    def run(self, backend):
        f, eps = self.defined(), np.finfo(self.point[0].dtype).eps
        if self.random.random() < 0.7:
            got, tolerance = self.on_shards(f, backend), self.tolerance()
            assert_matches(got, self.by_numpy(*self.point), rtol=tolerance, atol=tolerance)
            return
        gradient = fg.grad(lambda *point: sum((x**2).sum() for x in f(*point)), (0, 2, 3))
        pairs = zip(self.on_shards(gradient, backend), fg.jit(gradient)(*self.point), strict=True)
        for got, want in pairs:
            assert_matches(got, want, rtol=0, atol=1e3 * eps * max(np.abs(want).max(), 1))

    def on_shards(self, f, backend):
        names = tuple("xyz"[: len(self.mesh_shape)])
        mesh = fg.make_mesh(self.mesh_shape, names, backend="gpu" if backend == "gpu" else "cpu")
        grids = fg.device_put(self.point[:3], NamedSharding(mesh, self.spec))
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
            warnings.simplefilter("ignore", GatherWarning)
            warnings.filterwarnings("ignore", ".*host", RuntimeWarning)
            patch.setattr(running, "_recent", OrderedDict())
            if self.random.random() < 0.8:
                treat_shards_as_large(patch)
                stress.split_every_kernel(patch)
            if backend == "cpu" and self.random.random() < 0.5:
                stress.guard_buffers(patch, at_end=self.random.random() < 0.6)
            return fg.device_get(fg.jit(f)(*grids, *self.point[3:]))
