"""Time the sparse Jacobian of five-point stencils, and the direct solver against SuperLU.

python sparse_jacobian.py [--peer-python PATH]

The peer is SciPy, which funcgrad depends on, so --peer-python is accepted but not needed.
"""

import argparse
import os
import resource
import tempfile
import time

import numpy as np
import scipy.sparse.linalg

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import sparse
from funcgrad.sparse._colouring import colourings_for


def laplacian(u):
    edged = fnp.pad(u, 1)
    return edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2] - 4 * u


def bratu(u):
    return laplacian(u) + 6 * fnp.exp(u) / (len(u) + 1) ** 2


def periodic(u):
    return sum(fnp.roll(u, shift, axis) for shift in (-1, 1) for axis in (0, 1)) - 4 * u - u**3


def seconds(function, *arguments, repeats=1):
    """The least of the times."""
    samples = []
    for _ in range(repeats):
        begin = time.perf_counter()
        function(*arguments)
        samples.append(time.perf_counter() - begin)
    return min(samples)


def field(*shape):
    return np.random.default_rng(0).uniform(size=shape)


def time_jacobians():
    print("function   grid  first call s  colours  Jacobian ms  evaluations  peak MB")
    cases = [(bratu, 300), (periodic, 300), (laplacian, 300), (bratu, 150), (bratu, 600)]
    for function, points in cases:
        u, jacobian = field(points, points), fg.jit(sparse.jacobian(function))
        first = seconds(jacobian, u)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        matrix = jacobian(u)
        np.testing.assert_allclose(
            matrix @ u.ravel(), fg.jvp(function, (u,), (u,))[1].ravel(), atol=1e-12
        )
        colours = sum(len(each.entries) for each in colourings_for(matrix._pattern, True))
        later, plain = (seconds(f, u, repeats=100) for f in (jacobian, fg.jit(function)))
        print(
            f"{function.__name__:10} {points:4} {first:13.2f} {colours:8} {1e3 * later:12.3f} "
            f"{later / plain:12.1f} {peak:8}"
        )


def time_solves():
    print("\nmatrix             factor ms  SuperLU  solve ms  SuperLU")
    factor, solve = fg.jit(sparse.factor), fg.jit(sparse.LU.solve)
    for points, shift in ((64, 0.0), (64, 1j), (300, 0.0)):
        matrix = sparse.jacobian(bratu)(field(points, points)) + shift * sparse.eye(points**2)
        theirs, b = matrix.to_scipy().tocsc(), field(points**2).astype(matrix.dtype)
        factors, superlu = factor(matrix), scipy.sparse.linalg.splu(theirs)
        np.testing.assert_allclose(solve(factors, b), superlu.solve(b), rtol=1e-8)
        times = (
            seconds(factor, matrix, repeats=5),
            seconds(scipy.sparse.linalg.splu, theirs, repeats=5),
            seconds(solve, factors, b, repeats=20),
            seconds(superlu.solve, b, repeats=20),
        )
        label = f"{points} x {points} {matrix.dtype}"
        print(f"{label:18}", *(f"{1e3 * each:8.2f} " for each in times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python")
    parser.parse_args()
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["FUNCGRAD_CACHE_DIR"] = empty_cache
        time_jacobians()
        time_solves()


if __name__ == "__main__":
    main()
