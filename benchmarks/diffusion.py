"""Time diffusion and reaction-diffusion on funcgrad.pde and on py-pde, and compare the results.

    python diffusion.py --peer-python PATH

Both take the same Euler steps with the same stencil, each in a fresh process with an empty cache.
"first" is setting up, compiling and one run, without imports; "run" is the median of three more.
"slices" is that run with the stencil written by hand. Ratios are py-pde's time over funcgrad's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

# Cells are one unit wide. Each problem is (shape, periodic, fields, steps).
PROBLEMS = {
    "diffusion": ((256, 256), False, 1, 1000),
    "gray_scott": ((256, 256), True, 2, 1000),
}
DT, WALL = 0.125, 1.0


def by_slices(xp, u, periodic):
    def neighbours(axis):
        if periodic:
            return xp.roll(u, 1, axis) + xp.roll(u, -1, axis)
        rows = xp.moveaxis(u, axis, 0)
        behind = xp.concatenate([2 * WALL - rows[:1], rows[:-1]])
        ahead = xp.concatenate([rows[1:], 2 * WALL - rows[-1:]])
        return xp.moveaxis(behind + ahead, 0, axis)

    return sum(map(neighbours, range(u.ndim)), -2 * u.ndim * u)


def with_funcgrad(shape, periodic, fields, steps, slices=False):
    import funcgrad as fg

    grid = fg.pde.Grid(shape, [(0, size) for size in shape], periodic)
    bc = None if periodic else fg.pde.Dirichlet(WALL)

    def laplacian(u):
        return by_slices(fg.numpy, u, periodic) if slices else fg.pde.laplacian(u, grid, bc)

    def rates(u, v=None):
        if v is None:
            return [laplacian(u)]
        return [
            0.16 * laplacian(u) - u * v**2 + 0.035 * (1 - u),
            0.08 * laplacian(v) + u * v**2 - 0.1 * v,
        ]

    def step(_, state):
        return [u + DT * rate for u, rate in zip(state, rates(*state), strict=True)]

    return fg.jit(lambda start: fg.lax.fori_loop(0, steps, step, list(start)))


def with_py_pde(shape, periodic, fields, steps):
    import pde

    grid = pde.UnitGrid(shape, periodic)
    if fields == 1:
        state, equation = pde.ScalarField(grid), pde.DiffusionPDE(bc={"value": WALL})
    else:
        state = pde.FieldCollection([pde.ScalarField(grid) for _ in range(fields)])
        equation = pde.PDE(
            {
                "u": "0.16 * laplace(u) - u * v**2 + 0.035 * (1 - u)",
                "v": "0.08 * laplace(v) + u * v**2 - 0.1 * v",
            }
        )
    # Its solve() would compile at every call. A stepper does so once.
    stepper = pde.EulerSolver(equation, backend="numba").make_stepper(state, DT)

    def run(start):
        state.data = start.reshape(state.data.shape)
        stepper(state, 0.0, steps * DT)
        return state.data

    return run


def measure(side, name, out):
    __import__("pde" if side == "py-pde" else "funcgrad.pde")
    shape, _, fields, _ = problem = PROBLEMS[name]
    start = 0.5 * np.random.default_rng(0).random((fields, *shape))
    marks = [time.perf_counter()]
    run = with_py_pde(*problem) if side == "py-pde" else with_funcgrad(*problem, side == "slices")
    for _ in range(4):
        result = run(start)
        marks.append(time.perf_counter())
    first, *later = np.diff(marks)
    np.savez(out, result=np.reshape(result, start.shape), seconds=[first, statistics.median(later)])


def run_child(python, side, name):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "result.npz")
        env = os.environ | {"FUNCGRAD_CACHE_DIR": folder, "NUMBA_CACHE_DIR": folder}
        subprocess.run([python, __file__, "--child", side, name, out], env=env, check=True)
        with np.load(out) as saved:
            return saved["result"], *saved["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has py-pde")
    peer = parser.parse_args().peer_python
    columns = ["run s", "slices", "py-pde", "ratio", "first s", "py-pde", "ratio"]
    print(" " * 14 + "".join(f"{column:>9}" for column in columns))
    for name in PROBLEMS:
        ours, first, run = run_child(sys.executable, "funcgrad", name)
        by_hand, _, slices = run_child(sys.executable, "slices", name)
        theirs, peer_first, peer_run = run_child(peer, "py-pde", name)
        np.testing.assert_allclose([ours, by_hand], [theirs, theirs], rtol=0, atol=1e-10)
        row = run, slices, peer_run, peer_run / run, first, peer_first, peer_first / first
        print(f"{name:14}" + "".join(f"{value:9.3f}" for value in row), flush=True)


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
