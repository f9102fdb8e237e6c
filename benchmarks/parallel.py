"""Times pmap on two shards and on two MPI ranks, beside one thread and beside JAX's pmap.

It also measures MPI's latency and bandwidth, and estimates from them how a wave equation scales.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

WAVE_SIDE, WAVE_STEPS = 512, 200
# The estimate is for a square grid with this many rows, split into bands.
ESTIMATED_SIDE = 8192
LONGEST_JOB = 100


def pendulums(lib):
    """Many steps on a small state, with one collective at the end."""
    xp, lax = lib.numpy, lib.lax

    def step(_, state):
        angle, speed = state
        speed = speed - 1e-3 * xp.sin(angle)
        return angle + 1e-3 * speed, speed

    def shard(angle):
        angle, _ = lax.fori_loop(0, 50_000, step, (angle, xp.zeros_like(angle)))
        return lax.psum(xp.sum(angle**2), "i")

    return shard, np.linspace(0.1, 2, 1024)


def kernel_smoothing(lib):
    """All pairs, with an all_gather in each step."""
    xp, lax = lib.numpy, lib.lax

    def step(_, x):
        gaps = lax.all_gather(x, "i", tiled=True) - x[:, None]
        return x + 1e-4 * xp.sum(gaps * xp.exp(-(gaps**2)), axis=1)

    def shard(x):
        return lax.psum(xp.sum(lax.fori_loop(0, 20, step, x) ** 2), "i")

    return shard, np.linspace(-3, 3, 2048)


def wave(lib):
    """A stencil, with a halo exchange in each step. Memory bounds it more than arithmetic does."""
    xp, lax = lib.numpy, lib.lax

    def step(_, state):
        previous, u = state
        count = lax.psum(1, "i")
        above = lax.ppermute(u[-1:], "i", [(i, (i + 1) % count) for i in range(count)])
        below = lax.ppermute(u[:1], "i", [(i, (i - 1) % count) for i in range(count)])
        padded = xp.concatenate([above, u, below])
        laplacian = padded[:-2] + padded[2:] + xp.roll(u, 1, 1) + xp.roll(u, -1, 1) - 4 * u
        return u, 2 * u - previous + 0.16 * laplacian

    def shard(u):
        return lax.psum(xp.sum(lax.fori_loop(0, WAVE_STEPS, step, (u, u))[1] ** 2), "i")

    profile = np.exp(-(np.linspace(-5, 5, WAVE_SIDE) ** 2))
    return shard, np.outer(profile, profile)


WORKLOADS = [pendulums, kernel_smoothing, wave]


def best_time(function, x):
    """The shortest of five calls after the first, and a number to compare."""
    times = []
    for _ in range(6):
        start = time.perf_counter()
        result = np.asarray(function(x))
        times.append(time.perf_counter() - start)
    return min(times[1:]), float(result.flat[0])


def workload_times(lib, shards):
    times = {}
    for workload in WORKLOADS:
        shard, x = workload(lib)
        own = x.reshape(lib.process_count(), shards, -1, *x.shape[1:])[lib.process_index()]
        times[workload.__name__] = best_time(lib.pmap(shard, "i"), own)
    return times


def message_time(fg, length, count):
    """For one ppermute of `length` doubles in a compiled loop."""

    def shard(x):
        swap = [(0, 1), (1, 0)]
        return fg.lax.fori_loop(0, count, lambda _, y: fg.lax.ppermute(y, "i", swap), x)

    return best_time(fg.pmap(shard, "i"), np.ones((1, length)))[0] / count


def measure(mode):
    if mode == "jax":
        import jax

        jax.config.update("jax_num_cpu_devices", 2)
        print(json.dumps(workload_times(jax, 2)))
        return
    import funcgrad as fg

    if mode == "ranks":
        fg.distributed.initialize()
    times = workload_times(fg, 2 if mode == "shards" else 1)
    if mode == "ranks":
        times["latency"] = message_time(fg, 1, 1000)
        times["bandwidth"] = 8 * 2**17 / message_time(fg, 2**17, 50)
    if fg.process_index() == 0:
        print(json.dumps(times))


def in_child(launcher, mode, threads):
    settings = {"JAX_ENABLE_X64": 1, "JAX_PLATFORMS": "cpu", "FUNCGRAD_NUM_THREADS": threads}
    settings["MPIEXEC_TIMEOUT"] = LONGEST_JOB
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    command = [*launcher, __file__, "--child", mode]
    output = subprocess.check_output(
        command, env=environment, stdin=subprocess.DEVNULL, timeout=LONGEST_JOB + 5
    )
    return json.loads(output)


def print_estimate(seconds_a_cell, latency, bandwidth):
    """The model of docs/parallel.md."""
    print(f"\nEstimate, not a measurement: the wave on {ESTIMATED_SIDE}^2 cells, a core a rank")
    print(f"{'ranks':>6}{'ms a step':>11}{'speed-up':>10}")
    alone = ESTIMATED_SIDE**2 * seconds_a_cell
    for ranks in (4, 16, 64, 256, 1024):
        message = latency * (1 + math.log2(ranks)) / 2 + 8 * ESTIMATED_SIDE / bandwidth
        step = alone / ranks + 2 * message
        print(f"{ranks:6}{step * 1e3:11.3f}{alone / step:10.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has JAX")
    options = parser.parse_args()
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    alone = in_child([sys.executable], "alone", 1)
    shards = in_child([sys.executable], "shards", 2)
    ranks = in_child([mpiexec, "-n", "2", sys.executable], "ranks", 1)
    peer = in_child([options.peer_python], "jax", 2)
    headings = "1 thread", "2 shards", "2 ranks", "JAX", "1/shards", "1/ranks", "JAX/shards"
    print(f"{'ms, then ratios':18}" + "".join(f"{heading:>11}" for heading in headings))
    for name in alone:
        (one, two, spread, jax), results = zip(
            *(side[name] for side in (alone, shards, ranks, peer)), strict=True
        )
        np.testing.assert_allclose(results, results[0], rtol=1e-9, err_msg=name)
        times = "".join(f"{seconds * 1e3:11.1f}" for seconds in (one, two, spread, jax))
        print(f"{name:18}{times}{one / two:11.2f}{one / spread:11.2f}{jax / two:11.2f}")
    latency, bandwidth = ranks["latency"], ranks["bandwidth"]
    print(f"\nppermute between two ranks: {latency * 1e6:.2f} us, {bandwidth / 1e9:.1f} GB/s")
    print_estimate(alone["wave"][0] / (WAVE_STEPS * WAVE_SIDE**2), latency, bandwidth)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure(sys.argv[2])
    else:
        main()
