"""A smooth field with known derivatives, and the boundary conditions that it meets."""

import numpy as np

from funcgrad import pde

KINDS = ["dirichlet", "neumann", "robin", "mixed", "periodic"]
BOUNDS = [(0.0, 1.0), (-1.0, 0.5), (0.5, 1.75)]


def wave(coordinates, axis=0, n=0, phase=0.4):
    """The nth derivative along an axis of a product of sines, each with one period in the box."""
    result = 1.0
    for i, (x, (low, high)) in enumerate(zip(coordinates, BOUNDS, strict=False)):
        k, times = 2 * np.pi / (high - low), n * (i == axis)
        result = result * k**times * np.sin(k * x + phase + i + times * np.pi / 2)
    return result


def conductivity(coordinates):
    return 2 + wave(coordinates, phase=1.3)


def exact_diffusion(coordinates):
    return sum(
        conductivity(coordinates) * wave(coordinates, axis, 2)
        + wave(coordinates, axis, 1, phase=1.3) * wave(coordinates, axis, 1)
        for axis in range(len(coordinates))
    )


def condition(kind, axis, end):
    def slope(*x):
        return (2 * end - 1) * wave(x, axis, 1)

    if kind == "mixed":
        kind = ["dirichlet", "neumann"][(axis + end) % 2]
    return {
        "dirichlet": pde.Dirichlet(lambda *x: wave(x)),
        "neumann": pde.Neumann(slope),
        "robin": pde.Robin(2.0, 0.5, lambda *x: 2 * wave(x) + 0.5 * slope(*x)),
        "extrapolate": pde.Extrapolate(),
    }[kind]


def problem(kind, size, ndim):
    """A grid whose axes all differ, and conditions of that kind for `wave`."""
    shape = [size, size + size // 4, size - size // 4][:ndim]
    grid = pde.Grid(shape, BOUNDS[:ndim], periodic=kind == "periodic")
    sides = [] if kind == "periodic" else np.ndindex(ndim, 2)
    return grid, {"xyz"[axis] + "-+"[end]: condition(kind, axis, end) for axis, end in sides}


def observed_order(error, kind, ndim, size):
    """From the largest of `error(grid, bc)` over all cells, as the grid is refined once."""
    coarse, fine = (np.abs(error(*problem(kind, n, ndim))).max() for n in (size, 2 * size))
    return np.log2(coarse / fine)
