"""A 2-D wave equation split over shards, and the gradient of a misfit in the wave speed.

python examples/split_wave.py
mpiexec -n 4 python examples/split_wave.py --mpi
"""

import argparse

import numpy as np

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
from funcgrad.distributed import halo_exchange

# The time step over the grid spacing.
STEP = 0.4


def problem(rows, columns):
    """A wave speed with a slow lens, and an initial pulse."""
    y, x = np.meshgrid(np.linspace(0, 1, rows), np.linspace(0, 1, columns), indexing="ij")
    speed = 1 - 0.3 * np.exp(-40 * ((x - 0.6) ** 2 + (y - 0.6) ** 2))
    return speed, np.exp(-60 * ((x - 0.4) ** 2 + (y - 0.45) ** 2))


def final_wave(speed, pulse, steps, with_ghost_rows):
    """Leapfrog steps, with the wave held at zero above and below, and periodic sideways."""

    def step(_, state):
        previous, u = state
        padded = with_ghost_rows(u)
        laplacian = padded[:-2] + padded[2:] + fnp.roll(u, 1, 1) + fnp.roll(u, -1, 1) - 4 * u
        return u, 2 * u - previous + (STEP * speed) ** 2 * laplacian

    return lax.fori_loop(0, steps, step, (pulse, pulse))[1]


def whole_misfit(speed, pulse, steps):
    wave = final_wave(speed, pulse, steps, lambda u: fnp.pad(u, ((1, 1), (0, 0))))
    return fnp.sum(wave**2), wave


def shard_misfit(speed, pulse, steps):
    wave = final_wave(speed, pulse, steps, lambda u: halo_exchange(u, "rows"))
    return lax.psum(fnp.sum(wave**2), "rows"), wave


split_misfit = fg.pmap(shard_misfit, "rows", out_axes=(None, 0), static_broadcasted_argnums=2)


def own_shards(field, shards):
    """This rank's part of a field, as `shards` bands of rows."""
    return field.reshape(fg.process_count(), shards, -1, field.shape[1])[fg.process_index()]


def main():
    parser = argparse.ArgumentParser(description="The wave equation, split and whole.")
    parser.add_argument("--mpi", action="store_true", help="span the ranks of mpiexec")
    parser.add_argument("--shards", type=int, default=2, help="in each process")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    if options.mpi:
        fg.distributed.initialize()
    total = options.shards * fg.process_count()
    fields = problem(total * -(-192 // total), 192)

    shards = [own_shards(field, options.shards) for field in fields]
    (misfit, _), gradient = fg.value_and_grad(split_misfit, has_aux=True)(*shards, options.steps)
    expected, _ = fg.grad(whole_misfit, has_aux=True)(*fields, options.steps)
    error = np.max(np.abs(gradient - own_shards(expected, options.shards)))
    print(f"rank {fg.process_index()}: misfit {misfit:.9f}, gradient differs by {error:.1e}")


if __name__ == "__main__":
    main()
