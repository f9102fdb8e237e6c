"""Each public name has a signature and the docstring that its kind needs, and its example runs."""

import ast
import inspect
import subprocess
import sys

import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from docs.generator.public_names import (
    MODULES,
    everything,
    exports,
    is_ours,
    joined,
    members,
    module_of,
)
from tests.manual.completeness import faults
from tests.manual.examples import failures_of
from tests.manual.pages import ROOT
from tests.systems import has_compiler

# These change the whole process.
ALONE = ("compat.install", "distributed.initialize")


def examples():
    """Docstrings with an example, each under the first name that has it."""
    found = {}
    for name, value in everything():
        if is_ours(value) or isinstance(value, property):
            found.setdefault(inspect.getdoc(value) or "", name)
    return {name: text for text, name in found.items() if ">>>" in text}


EXAMPLES = examples()


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in ALONE])
def test_example(name, tmp_path, monkeypatch):
    if ">>> import torch" in EXAMPLES[name]:
        pytest.importorskip("torch")
    if "sparse.amg(" in EXAMPLES[name]:
        pytest.importorskip("pyamg")
    if ").save_library(" in EXAMPLES[name] and not has_compiler("cc"):
        pytest.skip("save_library needs Linux, and a C compiler for this processor")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    if report := failures_of(name, EXAMPLES[name]):
        pytest.fail(report, pytrace=False)


@pytest.mark.parametrize("name", ALONE)
def test_example_in_a_process_of_its_own(name):
    if name.startswith("distributed"):
        pytest.importorskip("mpi4py")
    script = f"""if True:
        from tests.manual.examples import failures_of
        raise SystemExit(failures_of({name!r}, {EXAMPLES[name]!r}) or 0)
    """
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT, timeout=120)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path or "funcgrad")
def test_each_name_has_what_its_kind_needs(path):
    found = {path: faults(path, module_of(path))}
    for name, value in exports(path):
        if is_ours(value):
            found[name] = faults(joined(path, name), value)
            found |= {f"{name}.{key}": faults(key, x, is_member=True) for key, x in members(value)}
    assert {name: each for name, each in found.items() if each} == {}


def test_dir_lists_the_public_names():
    for path in MODULES:
        assert set(module_of(path).__all__) <= set(dir(module_of(path))), path
    assert {"lax", "pde", "scipy"} <= set(dir(fg)) and "backends" not in dir(fg)
    assert {"erf", "linalg"} <= set(dir(fg.lax))


def test_help_shows_the_signature_of_a_callable_object(capsys):
    help(fnp.sin), help(fnp.arctan2), help(fg.scipy.stats.gamma), help(fg.nn.Linear)
    shown = capsys.readouterr().out
    for start in "sin(x, /,", "arctan2(x1, x2, /,", "gamma(a, loc=0,", "Linear(in_features":
        assert start in shown


def test_the_stub_of_an_arrays_methods_has_their_parameters():
    stub = ast.parse((ROOT / "funcgrad/core/array_methods.pyi").read_text("utf-8"))
    classes = {x.name: x.body for x in stub.body if type(x) is ast.ClassDef}
    for name, value in ("ArrayMethods", fnp.ones(2)), ("_Place", fnp.ones(2).at[0]):
        actual = dict(members(value))
        for method in classes[name]:
            if method.decorator_list:
                assert isinstance(actual.pop(method.name), property)
            else:
                declared = {x.arg for x in ast.walk(method.args) if type(x) is ast.arg}
                assert declared == {"self", *inspect.signature(actual.pop(method.name)).parameters}
        attached = [key for key, x in actual.items() if "numpy" in getattr(x, "__module__", "")]
        assert attached == []


def test_a_type_checker_sees_the_parameters_of_what_a_factory_makes():
    """By the factory's annotation, or for a special function by the stub."""
    stub = ast.parse((ROOT / "funcgrad/common/special/__init__.pyi").read_text("utf-8")).body
    declared = {x.name: [y.arg for y in x.args.args] for x in stub if type(x) is ast.FunctionDef}
    imported = {alias.asname for x in stub if type(x) is ast.ImportFrom for alias in x.names}
    for name, function in exports("scipy.special"):
        assert name in imported or declared[name] == list(inspect.signature(function).parameters)
    for name, value in everything():
        if (
            inspect.isfunction(function := inspect.unwrap(value))
            and "special" not in value.__module__
        ):
            factory, is_made, _ = function.__code__.co_qualname.partition(".<locals>")
            if is_made and inspect.isfunction(maker := function.__globals__.get(factory)):
                assert "Callable[..., " not in maker.__annotations__["return"], name
