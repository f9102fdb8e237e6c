"""tanh(x A) B, with A sharded by columns and B by rows, which takes a single collective.

python examples/sharded_product.py
mpiexec -n 4 python examples/sharded_product.py --mpi
"""

import argparse

import numpy as np

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax

BATCH, WIDTH, HIDDEN_IN_A_SHARD = 64, 96, 48


def shard_product(x, columns, rows):
    return lax.psum(fnp.tanh(x @ columns) @ rows, "model")


product = fg.pmap(shard_product, "model", in_axes=(None, 1, 0), out_axes=None)


def main():
    parser = argparse.ArgumentParser(description="Two sharded layers, beside NumPy.")
    parser.add_argument("--mpi", action="store_true", help="span the ranks of mpiexec")
    parser.add_argument("--shards", type=int, default=2, help="in each process")
    options = parser.parse_args()
    if options.mpi:
        fg.distributed.initialize()

    generator = np.random.default_rng(0)
    hidden = fg.process_count(), options.shards, HIDDEN_IN_A_SHARD
    x = generator.normal(size=(BATCH, WIDTH)) / np.sqrt(WIDTH)
    a, b = generator.normal(size=(WIDTH, *hidden)), generator.normal(size=(*hidden, WIDTH))
    columns, rows = a[:, fg.process_index()], b[fg.process_index()]
    y, pull_back = fg.vjp(lambda x: product(x, columns, rows), x)
    (gradient,) = pull_back(fnp.ones_like(y))

    a, b = a.reshape(WIDTH, -1), b.reshape(-1, WIDTH)
    activation = np.tanh(x @ a)
    expected = activation @ b, ((1 - activation**2) * b.sum(1)) @ a.T
    errors = [np.max(np.abs(p - q)) for p, q in zip((y, gradient), expected, strict=True)]
    print(f"rank {fg.process_index()}: product off by {errors[0]:.1e}, gradient by {errors[1]:.1e}")


if __name__ == "__main__":
    main()
