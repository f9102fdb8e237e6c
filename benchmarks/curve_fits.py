"""10,000 small curve fits: `vmap` of funcgrad's curve_fit against a loop over SciPy's.

python benchmarks/curve_fits.py [--peer-python PYTHON] [--fits N]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

TIMES = np.linspace(0, 4, 50)
START = (1.0, 1.0, 0.0)


def decay(t, amplitude, rate, offset):
    return amplitude * np.exp(-rate * t) + offset


def measurements(count):
    generator = np.random.default_rng(0)
    truth = generator.uniform([1, 0.5, -1], [4, 2, 1], (count, 3))
    return decay(TIMES, *truth.T[..., None]) + 0.05 * generator.standard_normal((count, TIMES.size))


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def save_scipy_fits(count, path):
    from scipy.optimize import curve_fit

    data = measurements(count)
    curve_fit(decay, TIMES, data[0], START)
    seconds, fits = timed(lambda: [curve_fit(decay, TIMES, y, START) for y in data])
    parameters, covariances = zip(*fits, strict=True)
    np.savez(path, seconds=seconds, parameters=parameters, covariances=covariances)


def scipy_fits(python, count):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fits.npz"
        subprocess.run([python, __file__, "--fits", str(count), "--save-scipy", path], check=True)
        with np.load(path) as saved:
            return float(saved["seconds"]), saved["parameters"], saved["covariances"]


def compare(python, count):
    import funcgrad as fg
    from funcgrad.scipy.optimize import curve_fit

    fit_all = fg.jit(fg.vmap(lambda y: curve_fit(decay, TIMES, y, START)))
    data = measurements(count)
    first, (parameters, covariances) = timed(fit_all, data)
    ours = min(timed(fit_all, data)[0] for _ in range(7))
    theirs, expected, expected_covariances = scipy_fits(python, count)
    np.testing.assert_allclose(parameters, expected, atol=1e-4)
    np.testing.assert_allclose(covariances, expected_covariances, rtol=1e-2, atol=1e-7)
    print(f"{count} fits of 3 parameters to {TIMES.size} points, with covariances; results agree")
    print(f"{'SciPy loop':<32}{theirs * 1e3:10.1f} ms")
    print(f"{'funcgrad jit(vmap)':<32}{ours * 1e3:10.1f} ms {theirs / ours:8.1f} x")
    print(f"{'  first call, with compiling':<32}{first * 1e3:10.1f} ms {theirs / first:8.1f} x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has SciPy")
    parser.add_argument("--fits", type=int, default=10_000)
    parser.add_argument("--save-scipy", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.save_scipy:
        save_scipy_fits(options.fits, options.save_scipy)
    else:
        compare(options.peer_python, options.fits)
