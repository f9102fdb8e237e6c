"""Programs of other kinds than those in ``workloads.py``, to show that the gains are general.

python compare.py --suite more_workloads.py
"""

import numpy as np

WORKLOADS = {}


def workload(group):
    def register(build):
        WORKLOADS[build.__name__] = (group, build)
        return build

    return register


@workload("grids")
def diffusion_3d_float32(lib, rng):
    def step(_, u):
        inner = u[1:-1, 1:-1, 1:-1]
        around = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
        around += u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
        return u.at[1:-1, 1:-1, 1:-1].set(inner + 0.1 * (around - 6 * inner))

    return lambda u: lib.lax.fori_loop(0, 50, step, u), (rng.random((70, 70, 70), np.float32),)


@workload("grids")
def staggered_maxwell_grad(lib, rng):
    xp = lib.numpy

    def energy_at_probe(inverse_permittivity, e):
        def step(_, fields):
            e, hx, hy = fields
            hx = hx - 0.5 * (e[:, 1:] - e[:, :-1])
            hy = hy + 0.5 * (e[1:] - e[:-1])
            curl = hy[1:, 1:-1] - hy[:-1, 1:-1] - hx[1:-1, 1:] + hx[1:-1, :-1]
            return e.at[1:-1, 1:-1].add(0.5 * inverse_permittivity * curl), hx, hy

        start = e, xp.zeros((100, 99)), xp.zeros((99, 100))
        return xp.sum(lib.lax.fori_loop(0, 200, step, start)[0][40:60] ** 2)

    args = rng.uniform(0.5, 1, (98, 98)), rng.normal(size=(100, 100))
    return lib.value_and_grad(energy_at_probe), args


@workload("grids")
def lattice_boltzmann(lib, rng):
    xp = lib.numpy
    moves = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])
    weights = np.array([1, 4, 1, 4, 16, 4, 1, 4, 1]) / 36

    def step(_, f):
        density = f.sum(axis=-1, keepdims=True)
        velocity = f @ moves.astype(float) / density
        along = 3 * velocity @ moves.T.astype(float)
        speed = 1.5 * xp.sum(velocity**2, axis=-1, keepdims=True)
        f = f + 1.2 * (density * weights * (1 + along + along**2 / 2 - speed) - f)
        return xp.stack([xp.roll(f[..., k], tuple(moves[k]), (0, 1)) for k in range(9)], axis=-1)

    start = weights * (1 + 0.05 * rng.random((128, 128, 9)))
    return lambda f: lib.lax.fori_loop(0, 50, step, f), (start,)


@workload("grids")
def ising_checkerboard(lib, rng):
    xp = lib.numpy
    colour = np.indices((256, 256)).sum(0) % 2

    def sweep(spins, inputs):
        turn, chance = inputs
        field = sum(xp.roll(spins, shift, axis) for shift in (-1, 1) for axis in (0, 1))
        flips = (colour == turn % 2) & (chance < xp.exp(-0.88 * (spins * field).astype(float)))
        spins = xp.where(flips, -spins, spins)
        return spins, spins.sum(dtype=int)

    args = rng.choice(np.array([-1, 1], np.int8), (256, 256)), rng.random((40, 256, 256))
    return lambda spins, chances: lib.lax.scan(sweep, spins, (xp.arange(40), chances)), args


@workload("grids")
def ginzburg_landau_complex(lib, rng):
    xp = lib.numpy

    def step(_, a):
        around = xp.roll(a, 1, 0) + xp.roll(a, -1, 0) + xp.roll(a, 1, 1) + xp.roll(a, -1, 1)
        return a + 0.05 * (a + (1 + 0.5j) * (around - 4 * a) - (1 - 1.5j) * xp.abs(a) ** 2 * a)

    start = 0.1 * (rng.normal(size=(160, 160)) + 1j * rng.normal(size=(160, 160)))
    return lambda a: lib.lax.fori_loop(0, 100, step, a), (start,)


@workload("tables")
def edit_distance(lib, rng):
    xp, lax = lib.numpy, lib.lax

    def distance(a, b):
        def row(i, table):
            def cell(j, table):
                gap = xp.minimum(table[i - 1, j], table[i, j - 1]) + 1
                swap = table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
                return table.at[i, j].set(xp.minimum(gap, swap))

            return lax.fori_loop(1, len(b) + 1, cell, table)

        border = xp.arange(len(a) + 1)[:, None] + xp.arange(len(b) + 1)
        return lax.fori_loop(1, len(a) + 1, row, border)[-1, -1]

    return distance, (rng.integers(0, 4, 500), rng.integers(0, 4, 500))


@workload("tables")
def masked_forward_substitution(lib, rng):
    xp = lib.numpy

    def solve(matrix, b):
        def step(j, x):
            known = xp.sum(xp.where(xp.arange(len(b)) < j, matrix[j] * x, 0))
            return x.at[j].set((b[j] - known) / matrix[j, j])

        return lib.lax.fori_loop(0, len(b), step, xp.zeros_like(b))

    return solve, (rng.random((1500, 1500)) + 1500 * np.eye(1500), rng.normal(size=1500))


@workload("tables")
def hidden_markov_grad(lib, rng):
    xp = lib.numpy

    def log_likelihood(moves, emissions, symbols):
        def step(belief, symbol):
            joint = (belief @ moves) * emissions[symbol]
            return joint / joint.sum(), xp.log(joint.sum())

        return lib.lax.scan(step, xp.ones(24) / 24, symbols)[1].sum()

    args = rng.random((24, 24)) / 12, rng.random((10, 24)), rng.integers(0, 10, 5000)
    return lib.value_and_grad(log_likelihood, argnums=(0, 1)), args


@workload("particles")
def gravity_float32(lib, rng):
    xp = lib.numpy

    def step(_, state):
        x, v = state
        apart = x[None] - x[:, None]
        pull = (xp.sum(apart**2, axis=-1) + 0.1) ** -1.5
        v = v + 1e-4 * xp.sum(apart * pull[..., None], axis=1)
        return x + 0.01 * v, v

    args = tuple(rng.normal(size=(2, 500, 3)).astype(np.float32))
    return lambda x, v: lib.lax.fori_loop(0, 10, step, (x, v)), args


@workload("particles")
def pendulum_ensemble_grad(lib, rng):
    xp = lib.numpy

    def final_angle(damping, angle):
        def step(_, state):
            speed = state[1] - 0.01 * (xp.sin(state[0]) + damping * state[1])
            return xp.array([state[0] + 0.01 * speed, speed])

        return lib.lax.fori_loop(0, 300, step, xp.array([angle, 0.0]))[0]

    return lib.vmap(lib.grad(final_angle)), (rng.random(2000), rng.uniform(-3, 3, 2000))


@workload("particles")
def particle_in_cell(lib, rng):
    xp = lib.numpy

    def step(_, state):
        x, v = state
        cell = xp.floor(x).astype(int)
        share, following = x - cell, (cell + 1) % 256
        charge = xp.zeros(256).at[cell].add(1 - share).at[following].add(share)
        field = xp.cumsum(charge / charge.mean() - 1)
        v = v + 0.1 * ((1 - share) * field[cell] + share * field[following])
        return (x + 0.1 * v) % 256, v

    args = rng.uniform(0, 256, 100_000), rng.normal(size=100_000)
    return lambda x, v: lib.lax.fori_loop(0, 10, step, (x, v)), args


@workload("products")
def dense_network_float32(lib, rng):
    xp = lib.numpy

    def loss(layers, x):
        for w in layers:
            x = xp.tanh(x @ w)
        return xp.mean(x**2)

    layers = [(rng.normal(size=(256, 256)) / 16).astype(np.float32) for _ in range(3)]
    return lib.value_and_grad(loss), (layers, rng.normal(size=(512, 256)).astype(np.float32))


@workload("products")
def power_iteration(lib, rng):
    def run(matrix, x):
        def step(_, x):
            y = matrix.T @ (matrix @ x)
            return y / lib.numpy.linalg.norm(y)

        return lib.lax.fori_loop(0, 50, step, x)

    return run, (rng.random((700, 700)), rng.random(700))
