"""Time steps on grids of one to three axes, with boundaries, sources and receivers.

The CPU back end runs several steps on one tile at a time. NumPy gives the values, bit for bit
unless there is a sum. Values and gradients must have the bits of the same program with no tiles.
"""

import re

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.backends.cpu.tiling import shapes
from tests.backends.cpu import stress
from tests.fuzz.trial import SourceTrial, indented
from tests.support import assert_matches

SHAPES = [(700,), (1031,), (64, 16), (90, 21), (57, 70), (40, 33, 9), (24, 30, 16), (3, 70, 19)]
# Each gives an array of the grid's shape. `along(axis, part)` is an index, and `c` never changes.
FIELDS = [
    "{x} / 2 + fnp.roll({y}, {shift}, {axis}) / 2",
    "{x} / 2 + (fnp.roll({x}, 1, {axis}) + fnp.roll({x}, -1, {other})) * c / 4",
    "{x} * {y} / 2 + c * t / 9",
    "updated({x}, along({axis}, 1, None), 'set', {y}[along({axis}, 0, -1)] * 0.75)",
    "updated({x} / 2, along({axis}, 0, -2), 'add', ({y} * c)[along({axis}, 2, None)] / 2)",
    "updated({x}, inner, 'set', ({y}[(slice(2, None),) * c.ndim] + {x}[inner]) / 2)",
    "fnp.pad({x}, 1, '{mode}')[window({corner}, c.shape)] / 2 + {y} / 2",
    "fnp.concatenate([{x}[along({axis}, 1, None)], {y}[along({axis}, 0, 1)]], {axis})",
    "updated({x}, along({axis}, 0, 1), 'set', {x}[along({axis}, 1, 2)])",
    "updated({x}, along({axis}, -1, None), 'set', {y}[along({axis}, -2, -1)] / 2 + t)",
    "updated({x}, along({axis}, 0, 1), 'set', {y}[along({axis}, -1, None)])",
    "{x} / 2 + (wave[:, None] * c.ravel()[:9] * t).max(0)[k % 9] / 2",
    "{x} / 2 + abs(c[along({axis}, 0, 1)] - t) * w / 2",
    "updated({x}, middle, 'add', w / 9)",
    "updated({x}, middle, 'set', {y}[middle] * w)",
    "updated({x}, tuple(points[:, 0]), 'add', w / 9)",
    "updated({x}, tuple(points[:, 2:5]), 'add', w / 9)",
    "updated({x}, tuple(points), 'multiply', w)",
    "updated({x}, tuple(points), 'set', {y}[tuple(points)] / 2)",
    "updated({x}, along({axis}, 1, 3), 'multiply', 0.5)",
    "(({x} + 1j * {y}) + fnp.roll({y} + 1j * c, {shift}, {axis})).imag / 2",
    "fnp.where({x} > 0.5, fnp.roll({y}, 1, {axis}), {x})",
    "fnp.stack([fnp.roll({x}, k, {axis}) for k in range(-2, 4)]).max(0) * 0.75",
    "{x} * 0.75 + fnp.roll({y}, 1, {axis}).max({other}, keepdims=True) / 9",
    "updated({x}, along({axis}, 0, 2), 'set', {y}[(1,) * c.ndim] / 2)",
    "updated({x}, np.s_[::2], 'set', fnp.roll({y}, 7, 0)[::2] / 2)",
    "updated({x}, k % len(c), 'set', {y}[(k + 1) % len(c)])",
    "updated({x}, tuple(points), 'add', {y}[(points[0] - 1, *points[1:])] / 9)",
    "{x} / 2 + fnp.roll({y}.astype('float32').ravel(), {shift}).reshape(c.shape) / 2",
]
# Every tile depends on every other through these, or nearly.
GLOBAL_FIELDS = [
    "{x} / 2 + {y}[middle] / 2",
    "{x} / 2 + fnp.flip({y}, {axis}) / 2",
    "{x} / 2 + {y}.mean() / 2",
    "{x} / 2 + total / 99",
    "{x} / 2 + fnp.roll({y}, k, {axis}) / 2",
]
OTHERS = [
    "u, v = v, u",
    "u, v, z = v, z, u",
    "{x} = {y}",
    "{x} = c",
    "t = t / 2 + w / 2",
    "t = t / 2 + (fnp.outer(wave * t, wave) @ fnp.outer(wave, wave)).mean() / 22",
    "total = total + {x}[middle] * t",
    "total = total + {x}[along({axis}, 1, 2)].max()",
    "total = total / 2 + ({x} * {y}).mean()",
    "total = total + ({x}[tuple(points)] - w).mean()",
    "t = lax.cond(k % 3 == 0, lambda: w, lambda: t / 2)",
    "trace = updated(trace, k, 'set', {x}[tuple(points)])",
    "trace = updated(trace, (k, 1), 'add', {x}[tuple(points[:, 1])])",
    "trace = updated(trace, (k, slice(0, 3)), 'set', {x}[tuple(points[:, :3])])",
    "film = updated(film, k, 'set', {x})",
    "film = updated(film, k // 2, 'add', {x})",
    "{x} = {x} / 2 + film[k - 1] / 2",
]
STATE = "u, v, z, t, total, trace, film"


def along(axis, start, stop):
    return (slice(None),) * axis + (slice(start, stop),)


def window(corner, shape):
    return tuple(slice(start, start + extent) for start, extent in zip(corner, shape, strict=True))


class StencilTrial(SourceTrial):
    jit_share = 1

    def __init__(self, seed):
        super().__init__(seed)
        choice, generator = self.random.choice, self.generator
        self.shape, steps = choice(SHAPES), choice([2, 3, 5, 8, 11])
        dtype = choice(["float64", "float32"])
        flat = generator.choice(np.prod(self.shape), 20, replace=False)
        points = np.stack(np.unravel_index(flat, self.shape))
        arrays = [generator.random(shape).astype(dtype) for shape in [self.shape] * 3 + [steps]]
        self.point = [*arrays, points, np.asarray(self.random.randint(-1, steps))]
        body = [f"{STATE} = state", "w = wave[k]"]
        body += [self.statement() for _ in range(self.random.randint(1, 6))]
        limit = choice([steps, steps, steps, "count"])
        loop = f"lax.fori_loop(0, {limit}, step, state)"
        counted = "lambda x: x[0] < count, lambda x: (x[0] + 1, step(*x)), (0, state)"
        others = [f"lax.fori_loop(0, 2, lambda _, state: {loop}, state)"]
        others += [f"lax.while_loop({counted})[1]", "step(1, step(0, step(1, state)))"]
        loop = choice([*others, *[loop] * 4])
        start = ", ".join(choice(["a", "b", "a * b"]) for _ in range(3))
        records = f"fnp.zeros(({steps}, 20), a.dtype), fnp.zeros(({steps}, *a.shape), a.dtype)"
        results = ["u", *self.random.sample(STATE.split(", "), self.random.randint(0, 4))]
        lines = [
            f"inner, middle = (slice(1, -1),) * c.ndim, {tuple(n // 2 for n in self.shape)}",
            *["def step(k, state):", *indented([*body, f"return {STATE}"])],
            f"state = {start}, wave[0], wave[1], {records}",
            f"{STATE} = {loop}",
            f"return [{', '.join(results)}]",
        ]
        self.lines = ["def f(a, b, c, wave, points, count):", *indented(lines)]

    def statement(self):
        choice, draw, axes = self.random.choice, self.random.random(), range(len(self.shape))
        template = choice(OTHERS if draw < 0.3 else GLOBAL_FIELDS if draw < 0.35 else FIELDS)
        return (template if draw < 0.3 else "{x} = " + template).format(
            x=choice("uuvz"),
            y=choice("uvvz"),
            axis=choice(axes),
            other=choice(axes),
            shift=choice([-3, -1, 1, 2]),
            mode=choice(["constant", "edge", "wrap", "reflect"]),
            corner=[self.random.randrange(3) for _ in axes],
        )

    def defined(self, name="f", **names):
        return super().defined(name, along=along, window=window, **names)

    def tolerance(self):
        """Zero but for sums. Scatters that follow one another may be one sum or product."""
        source = "\n".join(self.lines)
        scatters = len(re.findall(r"tuple\(points.*'(add|multiply)'", source)) * source.count(
            "step("
        )
        has_sums = "mean" in source or scatters > 1
        return 1e3 * np.finfo(self.point[0].dtype).eps if has_sums else 0

    def run(self, backend):
        want, f = self.by_numpy(*self.point), self.defined()
        tolerance = self.tolerance()
        for got in self.results(f, self.point, backend):
            assert_matches(got, want, rtol=tolerance, atol=tolerance)
        if backend == "cpu":
            is_gradient = self.random.random() < 0.4
            plain, tiled = (self.compiled(x, is_gradient) for x in (False, True))
            assert_matches(tiled, plain, rtol=0, atol=0)

    def compiled(self, is_tiled, is_gradient):
        f = self.defined()

        def loss(*point):
            return sum((result**2).sum() for result in f(*point))

        with pytest.MonkeyPatch.context() as patch:
            stress.guard_buffers(patch, at_end=self.random.random() < 0.6)
            if is_tiled:
                stress.tile_every_loop(patch, self.random.choice([1, 2000, 20_000]))
                patch.setattr(shapes, "_LEAST_LEAN", 0)
            return fg.jit(fg.value_and_grad(loss, (0, 2, 3)) if is_gradient else f)(*self.point)
