"""Time funcgrad on an NVIDIA GPU beside JAX and plain CuPy, and check that the results agree.

    python benchmarks/gpu.py [NAME_OR_GROUP ...] [--peer-python PATH]

The peer Python needs JAX with CUDA. Each library runs in a process of its own, in float64, on
inputs that are already on the GPU. Ratios are the other's time over funcgrad's. Plain CuPy runs
the group "fused", whose traffic is also given as a share of what a copy on the device reaches.
"""

import argparse
import importlib
import os
import pickle
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
SIDE = 4096


def triad(lib, rng):
    return lambda x, y: 2 * x + x * y - y, tuple(rng.random((2, SIDE, SIDE)))


def stencil(lib, rng):
    def laplacian(u):
        return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]

    return laplacian, (rng.random((SIDE, SIDE)),)


def column_distances(lib, rng):
    return lambda x, y: ((x - y) ** 2).sum(axis=0), tuple(rng.random((2, SIDE, SIDE)))


def lorenz_ensemble(lib, rng):
    """Each orbit adapts its own steps, by the difference of Heun's method from Euler's."""
    xp = lib.numpy

    def orbit(rho):
        def rhs(y):
            x, v, z = y
            return xp.stack([10 * (v - x), x * (rho - z) - v, x * v - 8 / 3 * z])

        def step(state):
            t, dt, y = state
            dt = xp.minimum(dt, 1 - t)
            first = rhs(y)
            second = rhs(y + dt * first)
            error = xp.max(xp.abs(second - first)) * dt / 2e-3 + 1e-9
            taken = xp.where(error <= 1, dt, 0)
            resized = dt * xp.clip(0.9 / xp.sqrt(error), 0.2, 5)
            return t + taken, resized, y + taken / 2 * (first + second)

        start = xp.zeros(()), xp.full((), 1e-3), xp.array([1.0, 0.0, 0.0])
        return lib.lax.while_loop(lambda state: state[0] < 1 - 1e-12, step, start)[2]

    return lib.vmap(orbit), (rng.uniform(0, 21, 100_000),)


WORKLOADS = {
    **{build.__name__: ("fused", build) for build in (triad, stencil, column_distances)},
    "lorenz_ensemble": ("ensemble", lorenz_ensemble),
    **runpy.run_path(str(HERE / "workloads.py"))["WORKLOADS"],
}


def open_library(name):
    """The library, and how it compiles, uploads, waits and downloads."""
    lib = importlib.import_module(name)
    if name == "cupy":
        return types.SimpleNamespace(
            lib=lib,
            jit=lambda function: function,
            put=lambda arrays: [lib.asarray(x) for x in arrays],
            wait=lambda _: lib.cuda.Device().synchronize(),
            get=lambda x: [x.get()],
        )
    importlib.import_module(f"{name}.scipy.linalg")
    return types.SimpleNamespace(
        lib=lib,
        jit=lib.jit,
        put=lambda tree: lib.device_put(tree, lib.devices("gpu")[0]),
        wait=lib.block_until_ready,
        get=lambda tree: lib.tree.leaves(lib.device_get(tree)),
    )


def median_seconds(call, wait):
    def timed(calls):
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / calls

    timed(1)
    calls = int(np.clip(0.02 / timed(1), 1, 200))
    return statistics.median(timed(calls) for _ in range(3))


def measure(name, out, *chosen):
    """Run the workloads in this process, and save (seconds, bytes moved, results) for each."""
    library, rows = open_library(name), {}
    for workload in chosen:
        function, arguments = WORKLOADS[workload][1](library.lib, np.random.default_rng(0))
        compiled, arguments = library.jit(function), library.put(arguments)
        seconds = median_seconds(lambda f=compiled, args=arguments: f(*args), library.wait)
        results = library.get(compiled(*arguments))
        nbytes = sum(getattr(x, "nbytes", 0) for x in [*arguments, *results])
        rows[workload] = seconds, nbytes, results
    if name == "cupy":
        source = library.lib.zeros((2, SIDE, SIDE))
        rows["copy"] = median_seconds(source.copy, library.wait), 2 * source.nbytes, []
    Path(out).write_bytes(pickle.dumps(rows))


def run_child(python, name, chosen):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "rows")
        command = [python, __file__, "--child", name, str(out), *chosen]
        if subprocess.run(command, env=os.environ | {"JAX_ENABLE_X64": "1"}).returncode:
            sys.exit(f"The benchmark could not run on {name}.")
        return pickle.loads(out.read_bytes())


def agree(ours, theirs):
    pairs = zip(ours, theirs, strict=True)
    return all(np.linalg.norm(a - b) <= 1e-6 * np.linalg.norm(b) for a, b in pairs)


def report(ours, jax, cupy):
    """Print the table, and return whether all results agree."""
    copy_seconds, copy_bytes, _ = cupy["copy"]
    print(f"A copy on this GPU moves {copy_bytes / copy_seconds / 1e9:.0f} GB/s.")
    print(f"{'':24}{'ms':>10}{'JAX':>10}{'ratio':>8}{'CuPy':>10}{'ratio':>8}{'of a copy':>11}")
    verdicts = []
    for name, (seconds, nbytes, results) in ours.items():
        others = [side[name] for side in (jax, cupy) if name in side]
        line = f"{name:24}{seconds * 1e3:10.3f}"
        line += "".join(f"{other[0] * 1e3:10.3f}{other[0] / seconds:8.2f}" for other in others)
        if name in cupy:
            line += f"{nbytes / seconds / (copy_bytes / copy_seconds):11.0%}"
        verdicts.append(all(agree(results, other[2]) for other in others))
        print(line + ("" if verdicts[-1] else "  THE RESULTS DIFFER"))
    return all(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help="workloads or groups (default: all)")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has JAX")
    options = parser.parse_args()
    groups = {name: group for name, (group, _) in WORKLOADS.items()}
    chosen = [n for n in groups if not options.only or {n, groups[n]} & set(options.only)]
    if not chosen:
        parser.error(f"no workload or group is named {' or '.join(options.only)}")
    ours = run_child(sys.executable, "funcgrad", chosen)
    cupy = run_child(sys.executable, "cupy", [name for name in chosen if groups[name] == "fused"])
    return 0 if report(ours, run_child(options.peer_python, "jax", chosen), cupy) else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure(*sys.argv[2:])
    else:
        sys.exit(main())
