"""Sod's shock tube: Euler's equations by WENO5, against the exact solution."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot
from scipy.optimize import brentq

import funcgrad.numpy as fnp
from funcgrad import diffeq, pde

GAMMA, END = 1.4, 0.2
# Density, velocity and pressure on each side of the membrane.
LEFT, RIGHT = np.array([1.0, 0.0, 1.0]), np.array([0.125, 0.0, 0.1])


def primitives(state):
    density, momentum, energy = state
    velocity = momentum / density
    return density, velocity, (GAMMA - 1) * (energy - momentum * velocity / 2)


def flux(state):
    _, momentum, energy = state
    _, velocity, pressure = primitives(state)
    return [momentum, momentum * velocity + pressure, (energy + pressure) * velocity]


def simulate(grid):
    def rate(t, state):
        density, velocity, pressure = primitives(state)
        speed = abs(velocity) + fnp.sqrt(GAMMA * pressure / density)
        return -pde.flux_divergence(flux, state, grid, pde.Extrapolate(), speed=speed)

    density, velocity, pressure = np.where(grid.axes[0] < 0.5, LEFT[:, None], RIGHT[:, None])
    start = np.stack([density, velocity, pressure / (GAMMA - 1)])
    longest = 0.2 * grid.spacing[0]
    solution = diffeq.solve_ivp(rate, (0, END), start, "RK23", t_eval=[END], max_step=longest)
    return np.array(primitives(solution.y[..., -1]))


def exact(x):
    """A rarefaction to the left, then a contact and a shock to the right."""
    sound, ratio = np.sqrt(GAMMA * LEFT[2] / LEFT[0]), (GAMMA - 1) / (GAMMA + 1)

    def expanded(velocity):
        cooling = 1 - (GAMMA - 1) / 2 * velocity / sound
        density = cooling ** (2 / (GAMMA - 1))
        return LEFT[0] * density, velocity, LEFT[2] * density**GAMMA

    def shocked(pressure):
        density = RIGHT[0] * (pressure + ratio * RIGHT[2]) / (RIGHT[2] + ratio * pressure)
        return density, np.sqrt((pressure - RIGHT[2]) * (1 / RIGHT[0] - 1 / density)), pressure

    contact = brentq(lambda velocity: shocked(expanded(velocity)[2])[1] - velocity, 0, 1)
    behind = np.array(shocked(expanded(contact)[2]))
    shock, ray = contact * behind[0] / (behind[0] - RIGHT[0]), (x - 0.5) / END
    fan = expanded(np.clip(2 / (GAMMA + 1) * (sound + ray), 0, contact))
    return np.where(ray < contact, fan, np.where(ray < shock, behind[:, None], RIGHT[:, None]))


def main(cells=400):
    grid = pde.Grid(cells)
    found, expected = simulate(grid), exact(grid.axes[0])
    error = float(grid.integrate(abs(found[0] - expected[0])))
    print(f"Mean error of the density against the exact solution: {error:.1e}")

    figure, panels = pyplot.subplots(1, 3, figsize=(9, 3), layout="constrained")
    for i, title in enumerate(["Density", "Velocity", "Pressure"]):
        pde.plot(found[i], grid, ax=panels[i], title=title, marker=".", ms=3, lw=0, label="WENO5")
        pde.plot(expected[i], grid, ax=panels[i], color="black", lw=0.7, label="exact")
    panels[0].legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/shock_tube.png")
    return error


if __name__ == "__main__":
    main()
