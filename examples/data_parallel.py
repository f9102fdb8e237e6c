"""Data-parallel training: each shard has its own examples, and all share one network.

python examples/data_parallel.py
mpiexec -n 4 python examples/data_parallel.py --mpi
"""

import argparse

import numpy as np

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax

EXAMPLES, HIDDEN, RATE = 1536, 32, 0.1


def predict(network, x):
    return fnp.tanh(x @ network["first"] + network["bias"]) @ network["second"]


def loss(network, x, y):
    return fnp.mean((predict(network, x) - y) ** 2)


def train_shard(network, x, y, steps):
    def step(_, network):
        gradient = lax.pmean(fg.grad(loss)(network, x, y), "data")
        return fg.tree.map(lambda weight, slope: weight - RATE * slope, network, gradient)

    network = lax.fori_loop(0, steps, step, network)
    return network, lax.pmean(loss(network, x, y), "data")


train = fg.pmap(train_shard, "data", in_axes=(None, 0, 0, None), out_axes=None)


def main():
    parser = argparse.ArgumentParser(description="Fit a small network to sin(x) cos(y).")
    parser.add_argument("--mpi", action="store_true", help="span the ranks of mpiexec")
    parser.add_argument("--shards", type=int, default=2, help="in each process")
    parser.add_argument("--steps", type=int, default=100, help="between two reports")
    options = parser.parse_args()
    if options.mpi:
        fg.distributed.initialize()

    # Every rank has the same seed, so all start from the same network.
    generator = np.random.default_rng(0)
    network = {
        "first": generator.normal(size=(2, HIDDEN)),
        "bias": generator.normal(size=HIDDEN),
        "second": np.zeros(HIDDEN),
    }
    each = EXAMPLES // (fg.process_count() * options.shards)
    points = generator.uniform(-2, 2, (fg.process_count(), options.shards, each, 2))
    x = points[fg.process_index()]
    y = np.sin(x[..., 0]) * np.cos(x[..., 1])
    for report in range(1, 4):
        network, error = train(network, x, y, options.steps)
        if fg.process_index() == 0:
            print(f"step {report * options.steps}: loss {error:.9f}")


if __name__ == "__main__":
    main()
