import re
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


def test_the_readmes_first_example(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1], {})
    # The sine is an eigenvector of the step, with the eigenvalue 1 - diffusivity * decay.
    decay = 2 - 2 * np.cos(np.pi / 100)
    assert float(capsys.readouterr().out) == pytest.approx(-1000 * decay * (1 - decay / 4) ** 999)


@pytest.mark.slow
def test_the_demo_recovers_the_conductivity(tmp_path):
    demo = runpy.run_path(ROOT / "examples" / "heat_inverse.py")
    recovered = demo["recover"](demo["measure"](), iterations=15)
    assert demo["relative_error"](recovered) < 0.06 < 0.3 < demo["relative_error"](1.0)
    demo["save_picture"](recovered, tmp_path / "field.png")
    assert (tmp_path / "field.png").read_bytes().startswith(b"\x89PNG")
