"""Solve the 2-D Bratu problem by Newton's method, and differentiate the solution.

    -laplacian(u) = strength * exp(u) on the unit square, with u = 0 on its edge.

There is no Jacobian code: its pattern is found from `residual`. The derivative in `strength` is
implicit, so it costs one more linear solve.

    python examples/bratu.py [POINTS]
"""

import sys

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad.scipy.optimize import root

STRENGTH = 6.0


def residual(u, strength):
    spacing, edged = 1 / (len(u) + 1), fnp.pad(u, 1)
    neighbours = edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2]
    return neighbours - 4 * u + spacing**2 * strength * fnp.exp(u)


def peak(strength, points):
    result = root(residual, fnp.zeros((points, points)), args=(strength,), method="sparse")
    return result.x.max(), result


def main(points=300):
    solve = fg.jit(fg.value_and_grad(peak, has_aux=True), static_argnums=1)
    (height, result), slope = solve(STRENGTH, points)
    print(f"{points} x {points} unknowns, {result.nit} Newton steps: {result.message}")
    print(f"largest residual    {abs(result.fun).max():.1e}")
    print(f"peak                {height:.6f}")

    step = 1e-4
    behind, ahead = (solve(STRENGTH + change, points)[0][0] for change in (-step, step))
    difference = (ahead - behind) / (2 * step)
    print(f"d peak / d strength {slope:.6f} (by differences {difference:.6f})")
    return height, slope, difference


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
