"""Each layer imports only those before it, and the package starts without its heavy parts."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import funcgrad as fg

ROOT = Path(fg.__file__).parent
# Whatever is not listed is the public API, which comes last.
LAYERS = ["core", "loopir", "primitives", "transforms", "compiler", "backends"]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    allowed = {f"funcgrad.{name}" for name in LAYERS[: LAYERS.index(layer) + 1]}
    for path in (ROOT / layer).rglob("*.py"):
        found = {".".join(name.split(".")[:2]) for name in imported_names(path)}
        assert {name for name in found if name.startswith("funcgrad")} <= allowed, path


def test_nothing_imports_jax():
    for path in ROOT.rglob("*.py"):
        assert not [name for name in imported_names(path) if name.startswith("jax")], path


def test_submodules_load_on_first_use():
    script = """if True:
        import sys, funcgrad as fg
        assert not {"scipy", "numba", "cupy"} & set(sys.modules)
        fg.config.update("jax_enable_x64", True)
        fg.numpy.linalg.solve, fg.numpy.fft.rfft, fg.lax.linalg.tridiagonal_solve, fg.random.key
        fg.scipy.special.erf, fg.tree.map, fg.tree_util.Partial, fg.test_util.check_grads
        fg.ops.segment_sum, fg.errors.ShapeError, fg.typing.ArrayLike
    """
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT.parent, timeout=120)
