"""Eigenstates of -u'' + V u = E u, and a potential designed to have the primes as its energies."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import pde

PRIMES = np.array([2.0, 3, 5, 7, 11, 13, 17, 19, 23, 29])
FREQUENCY = 1.5


def main(cells=256, iterations=20):
    grid = pde.Grid(cells, (-8, 8), periodic=True)
    (x,) = grid.axes
    kinetic = -pde.Fourier(grid).laplacian(np.eye(cells))

    def eigenstates(potential):
        energies, states = fnp.linalg.eigh(kinetic + fnp.diag(potential))
        return energies[: len(PRIMES)], states.T[: len(PRIMES)]

    def energies(potential):
        return fnp.linalg.eigvalsh(kinetic + fnp.diag(potential))[: len(PRIMES)]

    @fg.jit
    def improve(potential):
        """Newton's step, shortened if it is large: the least change that puts every level right."""
        slopes = fg.jacrev(energies)(potential)
        change = slopes.T @ fnp.linalg.solve(slopes @ slopes.T, PRIMES - energies(potential))
        return potential + change / fnp.maximum(1, abs(change).max() / 2)

    oscillator = designed = (FREQUENCY * x) ** 2
    for _ in range(iterations):
        designed = improve(designed)
    known = float(abs(energies(oscillator) - FREQUENCY * (2 * np.arange(len(PRIMES)) + 1)).max())
    missed = float(abs(energies(designed) - PRIMES).max())
    print(f"Largest error of the oscillator's energies against the exact ones: {known:.1e}")
    print(f"Largest error of the designed energies against the primes: {missed:.1e}")

    figure, panels = pyplot.subplots(1, 2, figsize=(8, 4), layout="constrained")
    wells = {"Harmonic oscillator": oscillator, "Designed for the primes": designed}
    for panel, (title, potential) in zip(panels, wells.items(), strict=True):
        pde.plot(potential, grid, ax=panel, title=title, color="black")
        levels, states = eigenstates(potential)
        for level, state in zip(levels.tolist(), states, strict=True):
            panel.fill_between(x, level, level + 0.9 * state / abs(state).max(), alpha=0.7)
        panel.set(xlim=(-5, 5), ylim=(-6, 32), yticks=np.round(levels, 1), ylabel="energy")
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/schrodinger.png")
    return max(known, missed)


if __name__ == "__main__":
    main()
