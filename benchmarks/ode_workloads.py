"""An ensemble, a gradient, first calls and a large stiff system, against Diffrax and SciPy.

    python ode_workloads.py [WORKLOAD ...] [--peer-python PATH]

Each side runs in a process of its own with an empty compile cache. funcgrad uses its default
method, Diffrax Tsit5, and SciPy BDF with the sparsity pattern. The results must agree.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

TOLERANCES = dict(rtol=1e-6, atol=1e-8)
SIDE = 64


class Funcgrad:
    def __init__(self):
        import funcgrad
        from funcgrad.diffeq import solve_ivp

        self.transforms, self.numpy, self.solve_ivp = funcgrad, funcgrad.numpy, solve_ivp

    def states(self, fun, y0, times, args=()):
        return self.solve_ivp(fun, (0, times[-1]), y0, t_eval=times, args=args, **TOLERANCES).y


class Diffrax:
    def __init__(self):
        import diffrax
        import jax

        jax.config.update("jax_enable_x64", True)
        self.transforms, self.numpy, self.diffrax = jax, jax.numpy, diffrax

    def states(self, fun, y0, times, args=()):
        diffrax = self.diffrax
        term = diffrax.ODETerm(lambda t, y, args: self.numpy.stack(fun(t, y, *args)))
        options = dict(
            saveat=diffrax.SaveAt(ts=times), stepsize_controller=diffrax.PIDController(**TOLERANCES)
        )
        solution = diffrax.diffeqsolve(
            term, diffrax.Tsit5(), 0, times[-1], None, y0, args, **options
        )
        return solution.ys.T


def lorenz(t, y, rho):
    return [10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]


def lotka_volterra(t, y, p):
    return [p[0] * y[0] - p[1] * y[0] * y[1], -p[2] * y[1] + p[3] * y[0] * y[1]]


def ensemble(library):
    def end(rho):
        return library.states(lorenz, np.array([1.0, 0, 0]), np.array([1.0]), (rho,))

    solve, rhos = library.transforms.jit(library.transforms.vmap(end)), np.linspace(0, 28, 10_000)
    return lambda: solve(rhos)


def misfit(library, transform):
    times = np.linspace(0, 10, 51)
    data = np.stack([3 + 2 * np.sin(2 * times), 1.5 + np.cos(2 * times)])

    def loss(p):
        return ((library.states(lotka_volterra, np.ones(2), times, (p,)) - data) ** 2).sum()

    function = library.transforms.jit(transform(loss))
    return lambda: function(np.array([1.5, 1.0, 3.0, 1.0]))


def solve(library):
    return misfit(library, lambda loss: loss)


def gradient(library):
    return misfit(library, library.transforms.grad)


def brusselator(library):
    def diffusion(u):
        return (
            0.1 * SIDE**2 * (sum(np.roll(u, k, axis) for k in (1, -1) for axis in (0, 1)) - 4 * u)
        )

    def fun(t, y):
        u, v = y.reshape(2, SIDE, SIDE)
        change = 1 + u**2 * v - 4.4 * u + diffusion(u), 3.4 * u - u**2 * v + diffusion(v)
        return np.stack(change).reshape(-1)

    x, y = np.meshgrid(*[np.arange(SIDE) / SIDE] * 2)
    y0 = np.stack([22 * (y * (1 - y)) ** 1.5, 27 * (x * (1 - x)) ** 1.5]).reshape(-1)
    arguments, options = (fun, (0, 11.5), y0), dict(t_eval=[11.5], **TOLERANCES)
    if library is not None:
        return lambda: library.solve_ivp(*arguments, **options).y

    from scipy import integrate, sparse

    ring = sparse.diags([1.0] * 5, [1 - SIDE, -1, 0, 1, SIDE - 1], shape=(SIDE, SIDE))
    within = sparse.kron(np.eye(2), sparse.kronsum(ring, ring))
    pattern = within + sparse.kron(np.ones((2, 2)), sparse.eye(SIDE**2))
    return lambda: integrate.solve_ivp(*arguments, "BDF", jac_sparsity=pattern, **options).y


WORKLOADS = {each.__name__: each for each in (solve, gradient, ensemble, brusselator)}


def measure(name, side):
    is_scipy = side == "peer" and name == "brusselator"
    call = WORKLOADS[name](None if is_scipy else Diffrax() if side == "peer" else Funcgrad())
    samples = []
    while len(samples) < 2 or sum(samples[1:]) < 1:
        begin = time.perf_counter()
        result = np.asarray(call())
        samples.append(time.perf_counter() - begin)
    print(json.dumps([samples[0], statistics.median(samples[1:]), result.tolist()]))


def run_child(python, name, side):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"FUNCGRAD_CACHE_DIR": cache}
        command = [python, __file__, "--child", name, side]
        done = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"any of {list(WORKLOADS)} (default: all)")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with the peers")
    options = parser.parse_args()

    print(f"{'':12}{'run, ms':>30}{'first call, s':>30}")
    print(f"{'':12}" + f"{'funcgrad':>11}{'peer':>11}{'speed-up':>9}" * 2)
    for name in options.only or WORKLOADS:
        ours = run_child(sys.executable, name, "funcgrad")
        theirs = run_child(options.peer_python, name, "peer")
        np.testing.assert_allclose(ours[2], theirs[2], rtol=2e-3, atol=1e-4)
        pairs = (1e3 * ours[1], 1e3 * theirs[1]), (ours[0], theirs[0])
        print(
            f"{name:12}" + "".join(f"{a:11.3f}{b:11.3f}{b / a:9.1f}" for a, b in pairs), flush=True
        )


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
