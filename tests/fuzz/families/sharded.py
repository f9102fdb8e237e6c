"""Programs whose arguments are split over a mesh in random ways, against the same on whole ones."""

import math
import warnings
from collections import OrderedDict

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.errors import GatherWarning
from funcgrad.partitioner import control, operations, running, timetable
from funcgrad.sharding import NamedSharding, PartitionSpec
from funcgrad.transforms.calls import compiled_call
from tests.fuzz.families.library import LibraryTrial, require_tame
from tests.fuzz.programs import SMALL, LibraryBlock, LibraryProgram
from tests.support import in_python

MESHES = [(2,), (3,), (4,), (5,), (2, 2), (3, 2), (2, 3), (2, 1, 2)]
# What moves elements between shards. {a} is an axis, {n} its length, and {i} and {j} positions.
MOVES = [
    "fnp.roll({x}, {i} - 2, {a}) + fnp.roll({x}, -1, {a})",
    "{x}[{before}{i}:] * {x}[{before}:{n} - {i}]",
    "{x}[{before}{i}::{step}]",
    "{x}[{before}{i}]",
    "{x}.at[{before}{i}:{j}].set({y}[{before}{n} - {j}:{n} - {i}].astype({x}.dtype))",
    "{x}.at[{before}{i}::{step}].add({x}[{before}{i}::{step}])",
    "fnp.pad({x}, {{{a}: ({i} % 3, 2)}}, {mode!r})",
    "fnp.concatenate([{x}[{before}{i}:], {x}, {x}[{before}:{j}]], {a})",
    "fnp.roll(fnp.concatenate([{x}.ravel(), {x}.T.ravel()]), {i})[{x}.size:].reshape({x}.shape)",
    "{x}.T.reshape({x}.shape) + {x}",
    "fnp.roll(fnp.repeat({x}[{before}::2], 2, {a}), 1, {a})[{before}::{step}]",
    "fnp.roll(fnp.zeros(2 * {x}.size, {x}.dtype).at[1::2].set({x}.ravel()), -{i})",
    "fnp.cumsum({x}.ravel()[::{step}])",
    "{x} + fnp.cumsum(fnp.indices({x}.shape).sum(0), {a}) - fnp.indices({x}.shape).max()",
    "{x}.reshape({n}, -1)[{i}:]",
    "{x} * {x}[{before}{i}, None]",
    "{x}[{before}np.arange({j} + 9) * 5 % {n}]",
    "{x}[{before}(fnp.arange(4) * 3 + {k}) % {n}]",
    "{x}.at[{before}np.arange({n}) * 2 % {n}].add({x})",
    "{x}.at[{before}(np.arange({n}) * 2 + {k}) % {n}].{update}({x})",
    "fnp.take_along_axis({x}, (fnp.arange({x}.size).reshape({x}.shape) + {k}) % {n}, {a})",
    "fnp.tensordot({x}, {x}, ({a}, {a})) if {x}.size < 60 else {x}.sum({a}, keepdims=True)",
    "fnp.lib.stride_tricks.sliding_window_view({x}, min({n}, 3), {a}).sum(-1)",
    "fnp.convolve({x}.ravel(), {x}.ravel()[:{j} + 1], 'same')",
    "lax.with_sharding_constraint({x}, fg.sharding.PartitionSpec({nones}'x'))",
]


def random_mesh_shape(choices):
    return choices.choice([x for x in MESHES if math.prod(x) % fg.process_count() == 0])


def random_spec(choices, mesh_shape, ndim):
    entries = [[] for _ in range(ndim)]
    for name in choices.sample("xyz"[: len(mesh_shape)], len(mesh_shape)):
        if ndim and choices.random() < 0.85:
            choices.choice(entries).append(name)
    return PartitionSpec(*entries)


def treat_shards_as_large(patch):
    """Their work is then not repeated far beyond a shard's edge."""
    patch.setattr(operations, "_REPEATED_ELEMENTS", 0)
    patch.setattr(operations, "FREELY_GATHERED_BYTES", 0)
    patch.setattr(control, "_LARGE_BYTES", 0)
    patch.setattr(timetable, "_HALO_BYTES", 0)


class _MovingBlock(LibraryBlock):
    def kinds(self):
        return [each for each in super().kinds() if each != self.sharded] + [self.move] * 25

    def move(self, x, value):
        if not value.size or not value.ndim:
            return self.call(x, value)
        choice, axis = self.random.choice, self.random.randrange(value.ndim)
        length = value.shape[axis]
        i, j = sorted(self.random.randrange(length) for _ in range(2))
        fields = dict(x=x, y=x, a=axis, n=length, i=i, j=j, k=choice(self.integers))
        fields |= dict(before=":, " * axis, nones="None, " * axis, step=choice([-3, -1, 2, 3]))
        fields |= dict(mode=choice(["constant", "wrap", "edge", "symmetric"]))
        return [choice(MOVES).format(**fields, update=choice(["set", "add"]))]


class _MovingProgram(LibraryProgram):
    def block(self, values, arrays, integers, depth):
        return _MovingBlock(self, values, arrays, integers, depth)


class ShardedTrial(LibraryTrial):
    """Under MPI every rank runs the same seed, on a mesh that spans them."""

    scales = (SMALL,)
    program_kind = _MovingProgram

    def __init__(self, seed):
        super().__init__(seed)
        self.transforms = [x for x in self.transforms if x not in ("pmap", "export", "wide vmap")]
        self.mesh_shape = random_mesh_shape(self.random)
        self.specs = [
            random_spec(self.random, self.mesh_shape, x.ndim) for x in self.program.arrays
        ]
        # Compiling takes most of the time, so the program of the shards is mostly run in Python.
        self.way = self.random.choice(["compiled", "eager", *["interpreted"] * 4])

    def __repr__(self):
        return f"# {self.way} on a mesh of {self.mesh_shape}: {self.specs}\n{super().__repr__()}"

    def run(self, backend):
        reference = in_python(self.transformed(self.transforms, "reference"))
        want = reference(*self.point)
        require_tame(want)
        platform = "gpu" if backend == "gpu" else "cpu"
        mesh = fg.make_mesh(self.mesh_shape, tuple("xyz"[: len(self.mesh_shape)]), backend=platform)
        arrays = fg.device_put(self.program.arrays, [NamedSharding(mesh, x) for x in self.specs])
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
            warnings.simplefilter("ignore", GatherWarning)
            warnings.filterwarnings("ignore", ".*host", RuntimeWarning)
            patch.setattr(running, "_recent", OrderedDict())
            if self.random.random() < 0.6:
                treat_shards_as_large(patch)
            got = fg.device_get(self.on_shards(self.transformed(self.transforms, "tested"), arrays))
        self.compare(got, want, reference)

    def on_shards(self, f, arrays):
        controls = [fg.numpy.asarray(x) for x in self.program.controls]
        if self.way != "interpreted":
            return (fg.jit(f) if self.way == "compiled" else f)(arrays, controls)
        program = fg.make_program(f)(arrays, controls)
        with fg.disable_jit(), np.errstate(all="ignore"):
            return compiled_call(program, *arrays, *controls)
