import collections
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.special

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import export, lax
from funcgrad.scipy import special
from tests.export import more_cases, special_cases
from tests.export.cases import CASES, POINT, hidden_exponential, hidden_sine
from tests.support import assert_matches, jacobian_by_differences, sample


def reloaded(f, *args, **options):
    return export.deserialize(export.export(f, **options)(*args).serialize())


def total(f):
    return lambda x: sum(fnp.sum(leaf**2) for leaf in fg.tree.leaves(f(x)))


@pytest.mark.slow
@pytest.mark.parametrize("f", CASES + more_cases.CASES)
def test_a_loaded_function_is_called_mapped_and_differentiated(f):
    loaded = reloaded(f, POINT)
    mapped = fg.vmap(loaded)(np.stack([POINT.T, POINT]))
    assert_matches(fg.tree.map(lambda x: x[1], mapped), f(fnp.asarray(POINT)), 1e-11, 1e-11)
    direction = sample((4, 4))
    slope = jacobian_by_differences(lambda t: total(loaded)(POINT + t * direction), 0.0, 1e-5)
    assert_matches(np.sum(fg.grad(total(loaded))(POINT) * direction), slope, 1e-5)


@pytest.mark.parametrize("name", [*special_cases.NAMES, "ellipj", "lambertw"])
def test_special_functions(name):
    arguments = special_cases.arguments(name, 0.7)
    with fg.disable_jit():
        found = reloaded(getattr(special, name), *arguments)(*arguments)
    assert_matches(found, getattr(scipy.special, name)(*arguments), 1e-12)


@pytest.mark.parametrize("outer", [fg.jacfwd, fg.jacrev])
@pytest.mark.parametrize("inner", [fg.jacfwd, fg.jacrev])
def test_custom_rules_hold_to_second_order(inner, outer):
    loaded = reloaded(reloaded(lambda x: hidden_sine(x) + hidden_exponential(x), 1.0), 1.0)
    assert_matches(outer(inner(loaded))(0.3), np.exp(0.3) - np.sin(0.3))


def test_a_rule_that_was_not_kept_raises():
    with pytest.raises(fg.errors.DifferentiationError, match="derivative_order"):
        fg.grad(fg.grad(fg.grad(reloaded(hidden_sine, 1.0))))(0.3)
    third = fg.grad(fg.grad(fg.grad(reloaded(hidden_sine, 1.0, derivative_order=3))))
    assert_matches(third(0.3), -np.cos(0.3))
    outside = fg.custom_jvp(lambda x: 2 * x)
    outside.defjvps(lambda t, _, x: t * fg.pure_callback(np.cos, x, x))
    assert reloaded(outside, 1.0)(2.0) == 4
    with pytest.raises(fg.errors.DifferentiationError, match="pure_callback"):
        fg.grad(reloaded(outside, 1.0))(2.0)


@pytest.mark.parametrize(
    ("f", "third"),
    [
        (lambda t: fg.scipy.linalg.sqrtm(t * np.eye(3))[0, 0], 3 / 8 * 0.7**-2.5),
        (
            lambda t: fg.grad(fnp.linalg.det)(t * np.diag(np.arange(1.0, 9)))[7, 7],
            5040 * 210 * 0.7**4,
        ),
        (
            lambda t: lax.custom_linear_solve(
                lambda x: t * x, 1.0, lambda _, b: b / t, symmetric=True
            ),
            -6 * 0.7**-4,
        ),
        (lambda t: fnp.linalg.norm(fnp.stack([t, 1.0])), -3 * 0.7 * 1.49**-2.5),
        (fg.grad(fnp.tanh), 8 * np.tanh(0.7) * (2 - 3 * np.tanh(0.7) ** 2) / np.cosh(0.7) ** 2),
    ],
)
def test_built_in_operations_need_no_saved_rule(f, third):
    with fg.disable_jit():
        assert_matches(fg.grad(fg.grad(fg.grad(reloaded(f, 1.0, derivative_order=0))))(0.7), third)


def test_repeated_eigenvalues_split_after_loading():
    def slopes(direction):
        return fg.jvp(fnp.linalg.eigvalsh, (np.eye(2),), (direction,))[1]

    swap = np.eye(2)[::-1]
    assert_matches(reloaded(slopes, swap)(swap), np.array([-1.0, 1.0]))


def test_a_loaded_convolution_does_not_multiply_its_padding():
    x, kernel = np.arange(5.0), np.array([np.nan, 1, 2])
    found = reloaded(lambda x, kernel: fnp.convolve(x, kernel), x, kernel)(x, kernel)
    assert_matches(found, np.convolve(x, kernel))


def test_shards_and_collectives():
    shares = fg.pmap(lambda row: fnp.linalg.solve(np.eye(4) * 2, row / lax.psum(row, "i")), "i")
    assert_matches(reloaded(shares, POINT)(POINT), POINT / POINT.sum(0) / 2)


def test_a_rule_that_is_not_the_derivative_is_kept():
    clipped = fg.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (fnp.clip(g, -1, 1),))
    assert fg.grad(reloaded(lambda x: clipped(x) ** 2, 1.0))(3.0) == 1


def test_containers_keywords_and_scalars():
    def f(pair, *, scale):
        return {"sum": [pair[0] * scale, None], "again": (pair[1], 2)}

    spec = fg.ShapeDtypeStruct((), np.float32)
    exported = pickle.loads(pickle.dumps(export.export(f)((spec, True), scale=spec)))
    found = exported.call((np.float32(2), False), scale=3)
    assert fg.tree.structure(found) == fg.tree.structure(f((1, 1), scale=1))
    assert_matches(found, {"sum": [np.float32(6)], "again": (False, 2)})


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((np.ones(3), 1), fg.errors.ShapeError),
        ((np.ones(2, np.float32), 1), fg.errors.DTypeError),
        ((np.ones(2), 1.5), fg.errors.DTypeError),
        ((np.ones(2),), fg.errors.ArgumentError),
        ((np.ones(2), 2), IndexError),
    ],
)
def test_a_bad_call_raises(arguments, error):
    with pytest.raises(error):
        reloaded(lambda x, i: x[i], np.ones(2), 0)(*arguments)


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: fg.pure_callback(np.sin, x, x), "pure_callback"),
        (lambda x: lax.map(lambda y: fg.debug.print("{}", y), x), "debug_callback"),
        (lambda x: collections.namedtuple("Pair", "a b")(x, x), "container"),
        (lambda x: {1: x}, "container"),
    ],
)
def test_what_a_file_cannot_hold_is_refused(f, cause):
    with pytest.raises(fg.errors.ExportError, match=cause):
        export.export(f)(POINT).serialize()


def test_any_container_is_called_but_not_saved(tmp_path):
    pair = collections.namedtuple("Pair", "matrix scales")
    given = pair(np.diag([3.0, 1.0]), {0: 2.0})
    exported = export.export(lambda x: fnp.linalg.eigh(x.matrix * x.scales[0]))(given)
    assert exported(given).eigenvalues.tolist() == [2, 6]
    assert fg.grad(lambda x: exported(x).eigenvalues.sum())(given).scales == {0: 4}
    for saving in (lambda: exported.save(tmp_path / "f.fgx"), lambda: pickle.dumps(exported)):
        with pytest.raises(fg.errors.ExportError, match="container"):
            saving()
    assert not list(tmp_path.iterdir())


def test_a_static_argument_is_refused():
    with pytest.raises(fg.errors.ExportError, match="static"):
        export.export(fg.jit(lambda x, n: x[:n], static_argnums=1))(POINT, 2)


def positive(x):
    fg.debug.check(x > 0, "{:.1f} is {{not}} positive", x)
    return x


@pytest.mark.parametrize(
    "unused",
    [
        positive,
        lambda x: lax.map(positive, x + np.arange(3.0)),
        lambda x: fg.vmap(positive)(x + np.arange(3.0)),
        lambda x: lax.cond(x < 1, positive, lambda x: x, x),
        lambda x: lax.while_loop(lambda y: y < 9, lambda y: y + positive(x), 0.0),
    ],
)
def test_a_check_is_kept_where_no_result_needs_it(unused):
    loaded = reloaded(lambda x: (unused(x), x**2)[1], 1.0)
    assert fg.value_and_grad(loaded)(3.0) == (9, 6)
    with pytest.raises(fg.errors.CheckError, match=r"\? is {not} positive"):
        loaded(-1.0)


@pytest.mark.slow
def test_another_process_loads_it_without_the_source(tmp_path):
    export.export(hidden_sine)(1.0).save(tmp_path / "f.fgx")
    script = "import sys, funcgrad as fg; print(fg.grad(fg.export.load(sys.argv[1]))(0.0))"
    command = [sys.executable, "-c", script, tmp_path / "f.fgx"]
    root = os.path.dirname(os.path.dirname(fg.__file__))
    assert subprocess.check_output(command, cwd=root, timeout=120) == b"1.0\n"


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "f.fgx"
    export.export(fnp.cos)(1.0).save(path)

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*f\.fgx"):
        export.export(fnp.sin)(1.0).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert export.load(path)(0.0) == 1


def test_a_convolutional_layer_and_its_gradient():
    image = np.cos(np.arange(98.0) ** 2).reshape(1, 7, 7, 2)

    def pooled(weights):
        layouts = "NHWC", "HWIO", "NHWC"
        y = fg.lax.conv_general_dilated(image, weights, (1, 1), "SAME", None, (1, 2), layouts)
        return fnp.sum(fg.nn.max_pool(fg.nn.relu(y), (3, 3), (2, 2)) ** 2)

    weights, both = np.sin(np.arange(36.0) ** 2).reshape(3, 2, 2, 3), fg.value_and_grad(pooled)
    assert_matches(fg.value_and_grad(export.export(pooled)(weights))(weights), both(weights))
    assert_matches(export.export(both)(weights)(weights), both(weights))
