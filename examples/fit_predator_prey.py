"""Fit the Lotka-Volterra model to noisy counts, with error bars found in two ways.

The Hessian at the best fit gives a Gaussian estimate of the uncertainty. Hamiltonian Monte Carlo
samples the posterior itself. Both differentiate through the adaptive solver.
"""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import diffeq, lax, random
from funcgrad.scipy.optimize import least_squares

NAMES = ["prey birth", "predation", "predator death", "predator growth"]
TRUTH, GUESS = np.array([1.5, 1.0, 3.0, 1.0]), np.array([1.3, 1.2, 2.7, 0.8])
TIMES, NOISE = np.linspace(0.25, 8, 32), 0.15
LEAPS, LEAP = 4, 0.4


def populations(rates, times=TIMES):
    def change(t, state):
        prey, predators = state
        return [prey * (rates[0] - rates[1] * predators), predators * (rates[3] * prey - rates[2])]

    # With a limit on the steps, a wild proposal gives NaN at once and is rejected.
    options = {"rtol": 1e-6, "atol": 1e-8, "max_steps": 2000}
    return diffeq.solve_ivp(change, (0, 8), [1.0, 1.0], "Tsit5", times, **options).y


def sample(energy, key, count):
    """A chain of Hamiltonian Monte Carlo in four unknowns, for the density exp(-energy)."""
    energy_and_slope = fg.value_and_grad(energy)

    def leap(_, state):
        (position, _, slope), momentum = state
        momentum = momentum - LEAP / 2 * slope
        position = position + LEAP * momentum
        height, slope = energy_and_slope(position)
        return (position, height, slope), momentum - LEAP / 2 * slope

    def transition(here, key):
        push, coin = random.split(key)
        momentum = random.normal(push, (4,))
        there, final = lax.fori_loop(0, LEAPS, leap, (here, momentum))
        gain = there[1] - here[1] + (final @ final - momentum @ momentum) / 2
        accepted = gain < random.exponential(coin)
        here = fg.tree.map(lambda new, old: fnp.where(accepted, new, old), there, here)
        return here, here[0]

    # The first proposal is always accepted, since nothing is as high as this start.
    start = fnp.zeros(4), fnp.inf, fnp.zeros(4)
    return lax.scan(transition, start, random.split(key, count))[1][count // 10 :]


def main(draws=5000):
    noise = NOISE * np.random.default_rng(1).normal(size=(2, len(TIMES)))
    counts = populations(TRUTH) * np.exp(noise)

    def residuals(log_rates):
        return fnp.log(populations(fnp.exp(log_rates)) / counts).ravel() / NOISE

    def energy(log_rates):
        return fnp.sum(residuals(log_rates) ** 2) / 2

    best = least_squares(residuals, np.log(GUESS)).x
    covariance = fnp.linalg.inv(fg.jit(fg.hessian(energy))(best))
    # In these coordinates the posterior is nearly round, so that one length of leap suits all.
    root = fnp.linalg.cholesky(covariance)
    chain = sample(lambda z: energy(best + root @ z), random.key(0), draws)
    fitted, samples = np.exp(best), np.exp(best + chain @ root.T)
    by_hessian, by_sampling = fitted * np.sqrt(np.diag(covariance)), samples.std(axis=0)
    print(f"{'':16}{'true':>8}{'fitted':>8}{'Hessian':>10}{'HMC':>10}")
    for row in zip(NAMES, TRUTH, fitted, by_hessian, by_sampling, strict=True):
        print("{:16}{:8.3f}{:8.3f}  +- {:.3f}  +- {:.3f}".format(*row))
    errors = np.abs((fitted - TRUTH) / by_hessian).max(), np.abs(by_sampling / by_hessian - 1).max()
    print("Largest error: {:.1f} error bars. The bars differ by up to {:.0%}.".format(*errors))

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    dense = np.linspace(0, 8, 200)
    curves = np.array(lax.map(lambda rates: populations(rates, dense), samples[-200:]))
    for i, name in enumerate(["prey", "predators"]):
        left.fill_between(dense, *np.quantile(curves[:, i], [0.025, 0.975], axis=0), alpha=0.5)
        left.plot(TIMES, counts[i], ".", color=f"C{i}", label=name)
    left.set(title="Counts and the 95% band of the fit", xlabel="t", ylim=(0, 9.5))
    left.legend(loc="upper center", ncols=2)
    angles = np.linspace(0, 2 * np.pi, 100)
    ellipse = np.exp(best[:2, None] + 2 * root[:2, :2] @ np.stack([np.cos(angles), np.sin(angles)]))
    right.plot(*samples.T[:2], ".", ms=2, alpha=0.4, label="Monte Carlo")
    right.plot(*ellipse, "k", label="Hessian, 2 sigma")
    right.plot(*TRUTH[:2], "r*", ms=10, label="truth")
    right.set(title="Posterior", xlabel=NAMES[0], ylabel=NAMES[1])
    right.legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/fit_predator_prey.png")
    return errors


if __name__ == "__main__":
    main()
