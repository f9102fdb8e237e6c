"""Train a Fourier neural operator to advance Burgers' equation (Li and others 2021).

`funcgrad.pde` solves the equation from random initial states. The operator learns the whole advance
on 64 points, and is then tested on new states, on that grid and on one four times as fine.

    python examples/learning/fourier_operator.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import funcgrad.numpy as fnp
from funcgrad import lax, nn, optim, pde, random

VISCOSITY, DURATION, TIME_STEPS = 0.1, 1.0, 100
FINE, COARSE = 256, np.s_[..., ::4]
WIDTH, MODES = 16, 16


def solved_pairs(key, count):
    """Random smooth states on the fine grid, and what they become."""
    fourier = pde.Fourier(pde.Grid(FINE, (0, 2 * np.pi), periodic=True))
    (k,) = fourier.wavenumbers

    def advection(t, spectrum):
        return -0.5j * k * fourier.dealias(fourier.forward(fourier.inverse(spectrum) ** 2))

    step = pde.etdrk4(-VISCOSITY * k**2, advection, DURATION / TIME_STEPS)
    start = fourier.forward(random.normal(key, (count, FINE))) * (k > 0) * 9 * np.exp(-(k**2) / 8)
    end = lax.fori_loop(0, TIME_STEPS, lambda _, spectrum: step(0.0, spectrum), start)
    return fourier.inverse(start), fourier.inverse(end)


class Operator(nn.Module):
    def __init__(self, key):
        first, last, *others = random.split(key, 5)
        self.lift = nn.Linear(1, WIDTH, key=first)
        self.layers = [nn.FourierLayer(WIDTH, WIDTH, (MODES,), key=own) for own in others]
        self.project = nn.Linear(WIDTH, 1, key=last)

    def __call__(self, u):
        features = self.lift(u[..., None])
        for layer in self.layers:
            features = nn.gelu(layer(features))
        return self.project(features)[..., 0]


def relative_error(operator, start, end):
    return fnp.mean(fnp.linalg.norm(operator(start) - end, axis=-1) / fnp.linalg.norm(end, axis=-1))


def train(examples=512, epochs=60):
    keys = random.split(random.key(0), 3)
    data = [fields[COARSE] for fields in solved_pairs(keys[0], examples)]
    optimizer = optim.adam(optim.cosine_decay_schedule(5e-3, epochs * examples // 16))

    def loss(operator, batch, _):
        return relative_error(operator, *batch)

    return nn.fit(
        loss, Operator(keys[1]), optimizer, data, key=keys[2], epochs=epochs, batch_size=16
    ).params


def held_out():
    return solved_pairs(random.key(1), 32)


def errors(operator, start, end):
    """On the grid of the training, and on the fine one."""
    return relative_error(operator, start[COARSE], end[COARSE]), relative_error(
        operator, start, end
    )


def save_picture(operator, start, end, path):
    figure, x = Figure((9, 2.8), layout="constrained"), np.arange(FINE) * 2 * np.pi / FINE
    for panel, before, after in zip(figure.subplots(1, 3, sharey=True), start, end, strict=False):
        panel.plot(x, before, color="0.7", label="initial")
        panel.plot(x, operator(before), label="operator")
        panel.plot(x[::6], after[::6], "k.", ms=3, label="solver")
        panel.set(xlabel="x")
    figure.axes[0].set(ylabel="u")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    operator, pairs = train(), held_out()
    coarse, fine = errors(operator, *pairs)
    print(f"Relative error on new states: {coarse:.2%} on 64 points, {fine:.2%} on {FINE}")
    Path("output").mkdir(exist_ok=True)
    save_picture(operator, *pairs, "output/fourier_operator.png")
    assert max(coarse, fine) < 0.03
