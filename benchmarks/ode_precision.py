"""Draws the work-precision plot of docs/diffeq.md.

    python ode_precision.py [--count] [--output FILE]

The work is the time of a compiled solve, or with --count the evaluations of the right-hand side.
The error is the largest relative one at the end, against the published state.
"""

import argparse
import timeit
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from ode import PROBLEMS, as_list, right_hand_side

import funcgrad as fg
from funcgrad.diffeq import solve_ivp

STIFF = ["Rosenbrock23", "Rodas5P", "Radau", "BDF", "KenCarp4"]
PANELS = {
    "ARENSTORF": ["RK45", "Tsit5", "Vern7", "DOP853", "Vern9"],
    "HIRES": STIFF,
    "VDPOL": STIFF,
}
PICTURE = Path(__file__).resolve().parents[1] / "docs" / "pictures" / "work-precision.png"


def curve(problem, method, counts):
    fun, y0 = right_hand_side(problem, "t, state", as_list), np.array(problem["y0"], float)
    expected = np.array(problem["published"]["y_end"], float)
    scale = np.where(expected == 0, 1, abs(expected))

    def end(y0, rtol):
        atol = rtol * min(scale.min(), 1)
        result = solve_ivp(fun, problem["t_span"], y0, method, rtol=rtol, atol=atol)
        return result.y[:, -1], result.nfev

    # "auto" chooses by the tolerance, so it has to know it.
    solve = fg.jit(end, static_argnums=1 if method == "auto" else None)
    for rtol in (
        np.logspace(-3, -11, 5).tolist() if problem["stiff"] else [1e-6, 1e-8, 1e-10, 1e-12]
    ):
        y, work = solve(y0, rtol)
        if not counts:
            work = 1e3 * min(timeit.repeat(lambda r=rtol: solve(y0, r), number=1, repeat=10))
        yield float(np.max(abs(y - expected) / scale)), float(work)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", action="store_true", help="plot evaluations, not time")
    parser.add_argument("--output", type=Path, default=PICTURE)
    options = parser.parse_args()

    figure, axes = plt.subplots(1, len(PANELS), figsize=(11, 3.6), layout="constrained")
    for axis, (name, methods) in zip(axes, PANELS.items(), strict=True):
        for method in [*methods, "auto"]:
            points = np.array(list(curve(PROBLEMS[name], method, options.count)))
            axis.loglog(*points.T, "k--o" if method == "auto" else "-o", markersize=3, label=method)
        kind = "stiff" if PROBLEMS[name]["stiff"] else "not stiff"
        axis.set(title=f"{name} ({kind})", xlabel="relative error at the end")
        axis.invert_xaxis()
        axis.legend(fontsize=8)
    axes[0].set_ylabel("evaluations" if options.count else "milliseconds")
    options.output.parent.mkdir(exist_ok=True)
    figure.savefig(options.output, dpi=90)


if __name__ == "__main__":
    main()
