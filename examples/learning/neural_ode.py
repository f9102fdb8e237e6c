"""Learn the missing term of a differential equation from noisy measurements.

A pendulum obeys angle'' = -sin(angle) - drag(angle'). A network stands in for the unknown drag, and
the gradient of the misfit goes through the adaptive solver. Only angles are measured.

    python examples/learning/neural_ode.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import diffeq, nn, optim, random

TIMES = np.linspace(0, 8, 41)
STARTS = np.array([[2.5, 0.0], [-2.5, 0.0], [0.0, 1.8], [0.0, -1.8], [1.0, 0.0], [-0.5, 0.5]])
SPEEDS = np.linspace(-1.5, 1.5, 61)
NOISE = 0.02


def true_drag(speed):
    return 0.05 * speed + 0.25 * speed * abs(speed)


def learned_drag(network):
    return lambda speed: 0.1 * network(speed[..., None])[..., 0]


def angles(drag):
    def pendulum(t, y):
        return [y[1], -fnp.sin(y[0]) - drag(y[1])]

    def swing(start):
        return diffeq.solve_ivp(pendulum, (0, TIMES[-1]), start, "Tsit5", TIMES, rtol=1e-5).y[0]

    return fg.vmap(swing)(STARTS)


def measure():
    return angles(true_drag) + NOISE * random.normal(random.key(0), (len(STARTS), len(TIMES)))


def train(measured, steps=1000):
    def loss(network, *_):
        return fnp.mean(nn.huber_loss(angles(learned_drag(network)), measured, delta=0.1))

    first, second = random.split(random.key(1))
    optimizer = optim.chain(
        optim.clip_by_global_norm(0.1), optim.adam(optim.cosine_decay_schedule(0.05, steps))
    )
    network = nn.MLP([1, 16, 1], key=first)
    return nn.fit(loss, network, optimizer, measured, key=second, epochs=steps).params


def relative_error(network):
    error = learned_drag(network)(SPEEDS) - true_drag(SPEEDS)
    return np.linalg.norm(error) / np.linalg.norm(true_drag(SPEEDS))


def save_picture(network, measured, path):
    figure = Figure((9, 3.2), layout="constrained")
    motion, law = figure.subplots(1, 2)
    motion.plot(TIMES, angles(learned_drag(network)).T)
    motion.plot(TIMES, measured.T, "k.", ms=2)
    motion.set(xlabel="time", ylabel="angle", title="Measurements and the fitted equation")
    law.plot(SPEEDS, learned_drag(network)(SPEEDS), label="learned")
    law.plot(SPEEDS, true_drag(SPEEDS), "k--", label="true")
    law.set(xlabel="speed", ylabel="drag", title=f"The drag (error {relative_error(network):.1%})")
    law.legend()
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    measured = measure()
    network = train(measured)
    print(f"Relative error of the learned drag: {relative_error(network):.1%}")
    Path("output").mkdir(exist_ok=True)
    save_picture(network, measured, "output/neural_ode.png")
    assert relative_error(network) < 0.05
