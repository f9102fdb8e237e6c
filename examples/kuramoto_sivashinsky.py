"""Chaos in u_t = -u u_x - u_xx - u_xxxx, and its largest Lyapunov exponent by `jvp`."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax, pde

LENGTH, STEPS_PER_UNIT_TIME, TRANSIENT = 100, 4, 200
# The fit of Edson, Bunder, Mattner and Roberts (2019) to their exponents for many lengths.
PUBLISHED = 0.093 - 0.94 * (1 - 0.39) / LENGTH

grid = pde.Grid(256, (0, LENGTH), periodic=True)
fourier = pde.Fourier(grid)
(k,) = fourier.wavenumbers


def nonlinear(t, spectrum):
    return -0.5j * k * fourier.dealias(fourier.forward(fourier.inverse(spectrum) ** 2))


def advance(u):
    """One unit of time later."""
    step = pde.etdrk4(k**2 - k**4, nonlinear, 1 / STEPS_PER_UNIT_TIME)
    spectrum = lax.fori_loop(0, STEPS_PER_UNIT_TIME, lambda _, v: step(0.0, v), fourier.forward(u))
    return fourier.inverse(spectrum)


def stretch(state, _):
    """Carries a perturbation along, and records how much it grew."""
    u, perturbation = fg.jvp(advance, state[:1], state[1:])
    growth = fnp.linalg.norm(perturbation)
    return (u, perturbation / growth), (u, fnp.log(growth))


def main(duration=20_000):
    noise = 0.1 * np.random.default_rng(0).normal(size=(2, *grid.shape))
    start = tuple(noise - noise.mean(axis=1, keepdims=True))
    _, (history, rates) = lax.scan(stretch, start, length=TRANSIENT + duration)
    times = np.arange(1, duration + 1)
    estimates = np.cumsum(rates[TRANSIENT:]) / times
    error = abs(estimates[-1] - PUBLISHED)
    print(f"Largest Lyapunov exponent: {estimates[-1]:.4f}, {error:.4f} from {PUBLISHED:.4f}")

    figure, (left, right) = pyplot.subplots(
        1, 2, figsize=(9, 3.2), width_ratios=(2, 1), layout="constrained"
    )
    space_time = pde.Grid((300, *grid.shape), [(0, 300), (0, LENGTH)])
    pde.plot(history[:300], space_time, ax=left, aspect="auto", interpolation="bicubic")
    left.set(title="Kuramoto-Sivashinsky", xlabel="t", ylabel="x")
    right.semilogx(times[20:], estimates[20:], label="by jvp")
    right.axhline(PUBLISHED, color="black", lw=0.7, label="Edson et al.")
    right.set(title="Largest Lyapunov exponent", xlabel="averaging time")
    right.legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/kuramoto_sivashinsky.png")
    return error


if __name__ == "__main__":
    main()
