"""Full-waveform inversion: a medium's wave speed, from the echoes that reach a ring of receivers.

The gradient runs backwards through every time step, but keeps only a few checkpoints of the wave.
The data come from the same solver, with no noise.
"""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax, pde
from funcgrad.scipy.optimize import minimize

FREQUENCY, END, FASTEST = 3.0, 2.8, 1.4
RING, RECEIVERS, CHECKPOINTS = 0.75, 48, 32


def bump(grid, centre_x, centre_y, width):
    x, y = grid.coordinates
    return np.exp(-((x - centre_x) ** 2 + (y - centre_y) ** 2) / (2 * width**2))


def true_speed(grid):
    x, y = grid.coordinates
    crescent = np.exp(-(((np.hypot(x, y) - 0.38) / 0.1) ** 2)) / (1 + np.exp(15 * (y + 0.05)))
    return 1 + 0.15 * (bump(grid, -0.22, 0.25, 0.09) + bump(grid, 0.22, 0.25, 0.09) - crescent)


def on_ring(count):
    angles = 2 * np.pi * np.arange(count) / count
    return RING * np.stack([np.cos(angles), np.sin(angles)])


def record(speed, source, grid):
    """What the receivers hear of one shot, as u_tt + damping u_t = speed**2 laplacian(u) + f."""
    dt = 0.6 * grid.spacing[0] / FASTEST
    phase = np.pi * (FREQUENCY * np.arange(0, END, dt) - 1)
    wavelet = (1 - 2 * phase**2) * np.exp(-(phase**2))
    # A sponge beyond the ring absorbs the waves that leave.
    damping = 400 * np.maximum(np.hypot(*grid.coordinates) - RING, 0) ** 2
    receivers = tuple(((on_ring(RECEIVERS) + 1) / grid.spacing[0]).astype(int))

    def step(state, push):
        u, rate = state
        force = speed**2 * pde.laplacian(u, grid, pde.Dirichlet(0)) + push * source
        rate = (rate + dt * force) / (1 + dt * damping)
        return (u + dt * rate, rate), u[receivers]

    at_rest = fnp.zeros(grid.shape), fnp.zeros(grid.shape)
    return lax.scan(step, at_rest, wavelet, checkpoint=CHECKPOINTS)[1]


def main(cells=96, shots=8, iterations=40):
    grid = pde.Grid((cells, cells), (-1, 1))
    sources = np.stack([bump(grid, x, y, 0.04) for x, y in on_ring(shots).T])
    inside = np.hypot(*grid.coordinates) < 0.85 * RING
    truth = true_speed(grid)

    def survey(speed):
        return fg.vmap(lambda source: record(speed, source, grid))(sources)

    def speed_of(unknowns):
        # Bounded, so that no trial makes the time step unstable.
        return 1 + (FASTEST - 1) * inside * fnp.tanh(unknowns.reshape(grid.shape))

    def misfit(unknowns):
        return cells**2 * fnp.sum((survey(speed_of(unknowns)) - heard) ** 2) / fnp.sum(heard**2)

    heard = survey(truth)
    fit = minimize(misfit, np.zeros(cells**2), method="L-BFGS-B", options={"maxiter": iterations})
    found = speed_of(fit.x)
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth - 1)
    print(f"Error of the speed, relative to the true anomaly: {error:.1%}")

    figure, panels = pyplot.subplots(1, 3, figsize=(10, 2.8), layout="constrained")
    scale = {"cmap": "RdBu_r", "vmin": 0.85, "vmax": 1.15}
    pde.plot(truth, grid, ax=panels[0], title="True wave speed", **scale)
    panels[0].plot(*on_ring(RECEIVERS), "k.", ms=3)
    panels[0].plot(*on_ring(shots), "*", color="orange", ms=9)
    echoes = heard[0] - survey(np.ones(grid.shape))[0]
    panels[1].imshow(echoes, cmap="gray", aspect="auto", extent=(0, RECEIVERS, END, 0))
    panels[1].set(title="Echoes of one shot", xlabel="receiver", ylabel="t")
    pde.plot(found, grid, ax=panels[2], title=f"Recovered (error {error:.1%})", **scale)
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/waveform_inversion.png")
    return error


if __name__ == "__main__":
    main()
