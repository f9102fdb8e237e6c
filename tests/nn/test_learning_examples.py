"""The examples, with shorter training, and the code in the manual."""

import runpy
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def example(name):
    return runpy.run_path(ROOT / "examples" / "learning" / f"{name}.py")


@pytest.fixture
def picture(tmp_path):
    yield tmp_path / "picture.png"
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


def test_the_network_approaches_the_solution_of_burgers_equation(picture):
    script = example("burgers_pinn")
    network = script["train"](steps=1000)
    assert script["relative_error"](network) < 0.1
    script["save_picture"](network, picture)


def test_the_neural_ode_finds_the_drag(picture):
    script = example("neural_ode")
    measured = script["measure"]()
    network = script["train"](measured, steps=200)
    assert script["relative_error"](network) < 0.2
    script["save_picture"](network, measured, picture)


def test_the_operator_works_on_a_finer_grid(picture):
    script = example("fourier_operator")
    operator, pairs = script["train"](examples=128, epochs=25), script["held_out"]()
    assert max(script["errors"](operator, *pairs)) < 0.15
    script["save_picture"](operator, *pairs, picture)


def test_digits(picture):
    script = example("digits")
    model = script["train"](script["Classifier"](), script["loss"], epochs=8)
    table = script["accuracies"](model, epochs=3)
    assert min(table["trained"], table["int8 weights"]) >= 0.97
    assert table["under attack"] < min(table["trained"], table["the same under attack"])
    assert min(table.values()) > 0.4
    # Integrated gradients add up to the change of the score from a blank image.
    image, label = (x[0] for x in script["HELD_OUT"])
    change = model(image)[label] - model(np.zeros_like(image))[label]
    assert script["attribution"](model, image, label).sum() == pytest.approx(change, 0.02)
    script["save_picture"](model, table, picture)
