"""The decay of the Taylor-Green vortex in 2-D Navier-Stokes flow, against the exact solution.

A uniform stream carries the vortices along. At rest, their advection term would be zero.
"""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

from funcgrad import lax, pde

VISCOSITY, STREAM, END = 0.05, (1.0, 0.5), 10.0


def exact(grid, t):
    x, y = (position - speed * t for position, speed in zip(grid.coordinates, STREAM, strict=True))
    return 2 * np.sin(x) * np.sin(y) * np.exp(-2 * VISCOSITY * t)


def simulate(grid, steps):
    """The vorticity after each step."""
    fourier = pde.Fourier(grid)
    kx, ky = fourier.wavenumbers
    squared = kx**2 + ky**2

    def advection(t, vorticity):
        stream_function = vorticity / np.where(squared == 0, 1, squared)
        u = STREAM[0] + fourier.inverse(1j * ky * stream_function)
        v = STREAM[1] - fourier.inverse(1j * kx * stream_function)
        slope_x, slope_y = (fourier.inverse(1j * k * vorticity) for k in (kx, ky))
        return -fourier.dealias(fourier.forward(u * slope_x + v * slope_y))

    step = pde.etdrk4(-VISCOSITY * squared, advection, END / steps)

    def record(vorticity, t):
        vorticity = step(t, vorticity)
        return vorticity, fourier.inverse(vorticity)

    return lax.scan(record, fourier.forward(exact(grid, 0)), np.arange(steps) * END / steps)[1]


def main(cells=64, steps=500):
    grid = pde.Grid((cells, cells), (0, 2 * np.pi), periodic=True)
    history = simulate(grid, steps)
    error = float(abs(history[-1] - exact(grid, END)).max())
    print(f"Largest error of the vorticity against the exact solution: {error:.1e}")

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    pde.plot(history[-1], grid, ax=left, title=f"Vorticity at t = {END:g}")
    times, every = np.linspace(0, END, steps + 1)[1:], steps // 20
    right.plot(times[::every], grid.integrate(history[::every] ** 2) / 2, "o", label="spectral")
    right.plot(times, 2 * np.pi**2 * np.exp(-4 * VISCOSITY * times), "k", lw=0.7, label="exact")
    right.set(title="Enstrophy", xlabel="t")
    right.legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/taylor_green.png")
    return error


if __name__ == "__main__":
    main()
