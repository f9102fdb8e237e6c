"""Finite elements on triangles, and a design optimised through the solve.

A square plate is heated evenly and cooled at its edge: -div(k grad T) = 1. Where should a fixed
amount of conductor go, to keep the mean temperature lowest? The best design makes the slope of T
the same everywhere, so T is a pyramid, and its mean is 1/36.
"""

from pathlib import Path

import numpy as np
from matplotlib import pyplot
from scipy.spatial import Delaunay

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import sparse

BEST = 1 / 36


def make_mesh(divisions):
    """Points, triangles, and which points are inside. Those are jostled off their lattice."""
    points = np.indices((divisions + 1,) * 2).reshape(2, -1).T / divisions
    inside = np.all((points > 0) & (points < 1), axis=1)
    points[inside] += np.random.default_rng(0).uniform(-0.2, 0.2, (inside.sum(), 2)) / divisions
    return points, Delaunay(points).simplices, inside


def element(corners):
    """The area of a linear triangle, and its stiffness matrix for a conductivity of 1."""
    affine = fnp.column_stack([fnp.ones(3), corners])
    area, slopes = abs(fnp.linalg.det(affine)) / 2, fnp.linalg.inv(affine)[1:]
    return area, area * slopes.T @ slopes


def main(divisions=64, iterations=60):
    points, triangles, inside = make_mesh(divisions)
    areas, stiffness = fg.vmap(element)(points[triangles])
    # Each point's share of the area, which is also the heat that it receives.
    shares = fnp.zeros(len(points)).at[triangles].add(areas[:, None] / 3)
    rows, columns = triangles[:, :, None], triangles[:, None, :]

    def mean_temperature(conductivity):
        entries = conductivity[triangles].mean(axis=1)[:, None, None] * stiffness
        matrix = sparse.CSR.from_triplets(rows, columns, entries * (inside[rows] & inside[columns]))
        # The equation of a point on the edge is T = 0.
        temperature = sparse.solve(matrix + sparse.diags(1.0 * ~inside), shares * inside)
        return shares @ temperature, temperature

    @fg.jit
    def improve(conductivity):
        """The optimality criteria method: conductor moves to where it does the most good."""
        slope, temperature = fg.grad(mean_temperature, has_aux=True)(conductivity)
        moved = conductivity * (1e-9 + abs(slope) / shares) ** 0.4
        return moved / (shares @ moved), temperature

    design, means = np.ones(len(points)), []
    for _ in range(iterations):
        design, temperature = improve(design)
        means.append(float(shares @ temperature))
    error = abs(means[-1] / BEST - 1)
    print(f"Mean temperature: {means[0]:.5f} when uniform, {means[-1]:.5f} when optimised")
    print(f"Error against the exact optimum of 1/36: {error:.2%}")

    figure, panels = pyplot.subplots(1, 3, figsize=(10, 3), layout="constrained")
    fields = {"Optimised conductivity": design, "Temperature": temperature}
    for panel, (title, field) in zip(panels, fields.items(), strict=False):
        figure.colorbar(panel.tripcolor(*points.T, triangles, np.array(field), cmap="inferno"))
        panel.set(title=title, aspect="equal", xlim=(0, 1), ylim=(0, 1))
    panels[2].plot(means, label=f"{len(triangles)} triangles")
    panels[2].axhline(BEST, color="black", lw=0.7, label="exact optimum")
    panels[2].set(title="Mean temperature", xlabel="iteration")
    panels[2].legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/finite_elements.png")
    return error


if __name__ == "__main__":
    main()
