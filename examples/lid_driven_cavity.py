"""The lid-driven cavity at Reynolds number 100, by Chorin's projection method."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

import funcgrad.numpy as fnp
from funcgrad import lax, pde
from funcgrad.pde import Dirichlet, Neumann

REYNOLDS, END = 100, 25
# The horizontal velocity on the vertical centre line, by height. From table I of Ghia, Ghia and
# Shin, Journal of Computational Physics 48 (1982).
PUBLISHED = {
    0.0547: -0.03717, 0.0625: -0.04192, 0.0703: -0.04775, 0.1016: -0.06434, 0.1719: -0.10150,
    0.2813: -0.15662, 0.4531: -0.21090, 0.5000: -0.20581, 0.6172: -0.13641, 0.7344: 0.00332,
    0.8516: 0.23151, 0.9531: 0.68717, 0.9609: 0.73722, 0.9688: 0.78871, 0.9766: 0.84123,
}  # fmt: skip
# One entry for each component of the velocity. Only the lid moves.
WALLS = [{"x": Dirichlet(0), "y-": Dirichlet(0), "y+": Dirichlet(1)}, Dirichlet(0)]


def simulate(grid):
    dt = min(0.2 * REYNOLDS * grid.spacing[0] ** 2, 1 / REYNOLDS)

    def step(_, v):
        along_x, along_y = pde.gradient(v, grid, WALLS)
        friction = pde.laplacian(v, grid, WALLS) / REYNOLDS
        v = v + dt * (friction - v[0] * along_x - v[1] * along_y)
        source = pde.divergence(v, grid, WALLS) / dt
        pressure = pde.solve_poisson(source, grid, Neumann(0), remove_mean=True).u
        return v - dt * pde.gradient(pressure, grid, Neumann(0))

    return np.array(lax.fori_loop(0, round(END / dt), step, fnp.zeros((2, *grid.shape))))


def main(cells=128):
    grid = pde.Grid((cells, cells))
    (u, v), (x, y) = simulate(grid), grid.axes
    centre = (u[(cells - 1) // 2] + u[cells // 2]) / 2
    heights, expected = np.array(list(PUBLISHED.items())).T
    error = np.abs(np.interp(heights, y, centre) - expected).max()
    print(f"Lowest velocity on the centre line: {centre.min():.4f} (Ghia: {expected.min():.4f})")
    print(f"Largest difference from Ghia's table: {error:.4f}")

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(8, 3.6), layout="constrained")
    pde.plot(np.hypot(u, v), grid, ax=left, title="Speed at Re = 100", cmap="magma")
    left.streamplot(x, y, u.T, v.T, color="white", linewidth=0.5, arrowsize=0.6)
    left.set(xlim=(0, 1), ylim=(0, 1))
    right.plot(centre, y, label=f"{cells} x {cells} cells")
    right.plot(expected, heights, "ko", ms=4, label="Ghia, Ghia and Shin")
    right.set(title="On the centre line", xlabel="horizontal velocity", ylabel="y")
    right.legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/lid_driven_cavity.png")
    return error


if __name__ == "__main__":
    main()
