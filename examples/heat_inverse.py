"""Recover a plate's conductivity from noisy temperature sensors.

The plate is heated at several spots in turn, and a grid of sensors records the temperature. The
gradient of the misfit goes backwards through every time step, and L-BFGS does the rest.

    python examples/heat_inverse.py [PICTURE]
"""

import sys
import time

import matplotlib
import numpy as np
from scipy.optimize import minimize

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax

CELLS = 48
SENSORS = np.s_[2::4, 2::4]
READINGS, STEPS_BETWEEN_READINGS = 10, 40
# In units of the cell size squared. Explicit steps are stable while conductivity * dt < 1/4.
DT = 0.06
LOWEST, HIGHEST = 0.2, 4.0
NOISE = 0.002
SMOOTHING = 10.0
ITERATIONS = 50

y, x = (np.indices((CELLS, CELLS)) + 0.5) / CELLS


def bump(centre_x, centre_y, width):
    return np.exp(-((x - centre_x) ** 2 + (y - centre_y) ** 2) / (2 * width**2))


TRUE_FIELD = np.exp(1.0 * bump(0.32, 0.64, 0.11) - 1.0 * bump(0.68, 0.34, 0.13))
HEATINGS = np.stack([bump(a, b, 0.08) for a in (0.2, 0.5, 0.8) for b in (0.2, 0.5, 0.8)])


def readings(conductivity, start):
    """What the sensors see as du/dt = div(conductivity grad u) runs, with insulated edges."""
    down = (conductivity[1:] + conductivity[:-1]) / 2
    across = (conductivity[:, 1:] + conductivity[:, :-1]) / 2

    def step(_, u):
        flux_down = fnp.pad(down * (u[1:] - u[:-1]), ((1, 1), (0, 0)))
        flux_across = fnp.pad(across * (u[:, 1:] - u[:, :-1]), ((0, 0), (1, 1)))
        return u + DT * (fnp.diff(flux_down, axis=0) + fnp.diff(flux_across, axis=1))

    def until_next_reading(u, _):
        u = lax.fori_loop(0, STEPS_BETWEEN_READINGS, step, u)
        return u, u[SENSORS]

    return lax.scan(until_next_reading, start, length=READINGS)[1]


simulate = fg.vmap(readings, in_axes=(None, 0))


@fg.jit
def loss(log_conductivity, measured):
    misfit = (simulate(fnp.exp(log_conductivity), HEATINGS) - measured) / NOISE
    roughness = sum(fnp.sum(fnp.diff(log_conductivity, axis=axis) ** 2) for axis in (0, 1))
    return fnp.sum(misfit**2) / 2 + SMOOTHING * roughness


def relative_error(field):
    return np.linalg.norm(field - TRUE_FIELD) / np.linalg.norm(TRUE_FIELD)


def recover(measured, iterations=ITERATIONS):
    loss_and_gradient = fg.value_and_grad(loss)
    history = []

    def objective(flat):
        value, gradient = loss_and_gradient(flat.reshape(CELLS, CELLS), measured)
        return float(value), np.array(gradient).ravel()

    def report(intermediate_result):
        history.append(intermediate_result.fun)
        if len(history) % 10 == 0:
            error = relative_error(np.exp(intermediate_result.x).reshape(CELLS, CELLS))
            print(f"iteration {len(history):4}   loss {history[-1]:9.1f}   error {error:6.1%}")

    result = minimize(
        objective,
        np.zeros(CELLS * CELLS),
        method="L-BFGS-B",
        jac=True,
        bounds=[(np.log(LOWEST), np.log(HIGHEST))] * CELLS**2,
        callback=report,
        options={"maxiter": iterations},
    )
    return np.exp(result.x).reshape(CELLS, CELLS)


def save_picture(recovered, path):
    matplotlib.use("agg")
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, 2, figsize=(9, 4), layout="constrained")
    scale = matplotlib.colors.LogNorm(1 / 3, 3)
    titles = "True conductivity", f"Recovered (error {relative_error(recovered):.1%})"
    for panel, field, title in zip(panels, (TRUE_FIELD, recovered), titles, strict=True):
        image = panel.imshow(field, cmap="RdBu_r", norm=scale, origin="lower", extent=(0, 1, 0, 1))
        panel.set(title=title, xlabel="x", ylabel="y")
    panels[1].plot(x[SENSORS].ravel(), y[SENSORS].ravel(), "k.", markersize=2, label="sensors")
    panels[1].legend(loc="upper right")
    bar = figure.colorbar(image, ax=panels, label="conductivity", ticks=[0.4, 0.6, 1, 1.5, 2.5])
    bar.ax.yaxis.set_major_formatter("{x:g}")
    bar.minorticks_off()
    figure.savefig(path, dpi=110)


def measure():
    exact = fg.jit(simulate)(TRUE_FIELD, HEATINGS)
    return exact + NOISE * np.random.default_rng(0).normal(size=exact.shape)


def main(path="heat_inverse.png"):
    begin = time.perf_counter()
    print(f"A uniform plate is {relative_error(1.0):.1%} from the true field.")
    save_picture(recover(measure()), path)
    print(f"Saved {path} after {time.perf_counter() - begin:.1f} s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
