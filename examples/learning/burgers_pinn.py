"""Solve Burgers' equation with a physics-informed network (Raissi and others 2019).

The equation is u_t + u u_x = viscosity u_xx, from u = -sin(pi x), with u = 0 at x = -1 and 1. The
network sees no solution: its loss is the equation's residual at random points.

    python examples/learning/burgers_pinn.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import nn, optim, random

VISCOSITY = 0.02
POINTS = 512
TIMES, PLACES = np.meshgrid(np.linspace(0, 1, 51), np.linspace(-1, 1, 201), indexing="ij")


def solution(network, t, x):
    """This form meets the initial and boundary conditions whatever the network gives."""
    return -fnp.sin(np.pi * x) + t * (1 - x**2) * network(fnp.stack([2 * t - 1, 3 * x], -1))[..., 0]


def residual(network, t, x):
    u_t, u_x = fg.grad(solution, 1), fg.grad(solution, 2)
    point = network, t, x
    return u_t(*point) + solution(*point) * u_x(*point) - VISCOSITY * fg.grad(u_x, 2)(*point)


def loss(network, _, key):
    t, s = random.uniform(key, (2, POINTS))
    x = 2 * s - 1
    # Points crowd towards the shock at x = 0.
    return fnp.mean(fg.vmap(residual, (None, 0, 0))(network, t, x * (1 + 3 * x**2) / 4) ** 2)


def train(steps=8000):
    first, second = random.split(random.key(0))
    network = nn.MLP([2, 32, 32, 32, 1], key=first)
    optimizer = optim.adam(optim.cosine_decay_schedule(1e-2, steps), b2=0.99)
    return nn.fit(
        loss, network, optimizer, np.arange(steps), key=second, epochs=1, batch_size=1
    ).params


def exact(t, x):
    """The Cole-Hopf solution, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    y = np.pi * (x[..., None] - np.sqrt(4 * VISCOSITY * t[..., None]) * nodes)
    density = weights * np.exp(-np.cos(y) / (2 * np.pi * VISCOSITY))
    return -np.sum(np.sin(y) * density, -1) / np.sum(density, -1)


def relative_error(network):
    truth = exact(TIMES, PLACES)
    return np.linalg.norm(solution(network, TIMES, PLACES) - truth) / np.linalg.norm(truth)


def save_picture(network, path):
    figure = Figure((9, 3.2), layout="constrained")
    field, cuts = figure.subplots(1, 2)
    u = np.asarray(solution(network, TIMES, PLACES))
    figure.colorbar(field.pcolormesh(TIMES, PLACES, u, cmap="RdBu_r"), label="u")
    field.set(xlabel="t", ylabel="x", title=f"The network (error {relative_error(network):.2%})")
    for row in (10, 25, 50):
        cuts.plot(PLACES[row], u[row], label=f"t = {TIMES[row, 0]:g}")
        (dots,) = cuts.plot(PLACES[row, ::5], exact(TIMES[row], PLACES[row])[::5], "k.", ms=3)
    dots.set_label("exact")
    cuts.set(xlabel="x", ylabel="u")
    cuts.legend()
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    network = train()
    print(f"Relative error against the exact solution: {relative_error(network):.2%}")
    Path("output").mkdir(exist_ok=True)
    save_picture(network, "output/burgers_pinn.png")
    assert relative_error(network) < 0.01
