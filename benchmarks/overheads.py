"""Time small operations outside jit, against JAX; and two threads against one.

python overheads.py [--peer-python PATH]
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np


def seconds_per_call(function, calls):
    samples = []
    for _ in range(9):
        begin = time.perf_counter()
        for _ in range(calls):
            result = function()
        result.block_until_ready()
        samples.append((time.perf_counter() - begin) / calls)
    return statistics.median(samples)


def eager_times(library):
    lib = importlib.import_module(library)
    xp = importlib.import_module(f"{library}.numpy")
    x, y = xp.linspace(1.0, 2.0, 8), xp.ones(8)

    def twenty_operations(x):
        for _ in range(4):
            x = xp.sin(x) * y + xp.exp(-x)
        return x.sum()

    gradient = lib.grad(twenty_operations)
    return {
        "x * y": seconds_per_call(lambda: x * y, 2000),
        "x + 1.0": seconds_per_call(lambda: x + 1.0, 2000),
        "sin(x)": seconds_per_call(lambda: xp.sin(x), 2000),
        "x.sum()": seconds_per_call(x.sum, 2000),
        "x[1:]": seconds_per_call(lambda: x[1:], 500),
        "grad of 20 operations": seconds_per_call(lambda: gradient(x), 30),
    }


def thread_times():
    import funcgrad as fg
    import funcgrad.numpy as fnp

    x = fnp.asarray(np.random.default_rng(0).normal(size=3000))
    pairs = fg.jit(lambda x: fnp.sum(fnp.cos(x[:, None] * x) * fnp.exp(x[:, None] - x), axis=1))
    times = {1: [], 2: []}
    for count in (1, 2) * 7:
        fg.config.update("num_threads", count)
        times[count].append(seconds_per_call(lambda: pairs(x), 5))
    return [statistics.median(samples) for samples in times.values()]


def in_child(python, library):
    environment = os.environ | {"JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu"}
    command = [python, __file__, "--child", library]
    return json.loads(subprocess.check_output(command, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has JAX")
    options = parser.parse_args()
    ours, theirs = in_child(sys.executable, "funcgrad"), in_child(options.peer_python, "jax")
    print(f"{'':24}{'us':>9}{'JAX':>9}{'ratio':>8}")
    for name, seconds in ours.items():
        print(
            f"{name:24}{seconds * 1e6:9.1f}{theirs[name] * 1e6:9.1f}{theirs[name] / seconds:8.2f}"
        )
    one, two = thread_times()
    print(f"one thread {one * 1e3:.1f} ms, two threads {two * 1e3:.1f} ms, ratio {one / two:.2f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(eager_times(sys.argv[2])))
    else:
        main()
