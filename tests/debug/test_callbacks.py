import gc
import weakref

import numpy as np
import pytest
import scipy.special

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
from tests.support import DTYPES, assert_matches, sample

SCALAR = fg.ShapeDtypeStruct((), float)


@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (7, 5)])
def test_a_callback_passes_every_dtype_both_ways(run, shape):
    arrays = [sample(shape, dtype) for dtype in DTYPES]

    def f(*xs):
        xs = [x.T for x in xs]
        return fg.pure_callback(lambda *ys: [np.flip(y) for y in ys], xs, *xs)

    assert_matches(run(f, *arrays), [np.flip(x.T) for x in arrays])


def test_a_callback_takes_trees_and_other_objects_and_owns_its_arrays(run):
    def spoil(pair, name):
        pair["x"] += 1
        return {name: pair["x"] * pair["y"]}

    def f(x):
        return fg.pure_callback(spoil, {"z": x}, {"x": x, "y": 2}, name="z"), x

    x = sample(20)
    assert_matches(run(f, x), ({"z": 2 * (x + 1)}, x))


@pytest.mark.parametrize(
    ("method", "shapes"),
    [
        (None, [((3,), (3,))] * 8),
        ("expand_dims", [((2, 4, 3), (1, 1, 3))]),
        ("broadcast_all", [((2, 4, 3), (2, 4, 3))]),
    ],
)
def test_vmap_methods(run, method, shapes):
    seen, x, y = [], sample((2, 4, 3)), sample(3)

    def add(x, y):
        seen.append((x.shape, y.shape))
        return x + y

    mapped = fg.vmap(fg.vmap(lambda x: fg.pure_callback(add, x, x, y, vmap_method=method)))
    assert_matches(run(mapped, x), x + y)
    assert seen == shapes


def test_a_callback_gets_its_derivative_from_a_rule(run):
    @fg.custom_jvp
    def bessel(x):
        return fg.pure_callback(scipy.special.j0, x, x)

    bessel.defjvps(lambda t, _, x: -t * fg.pure_callback(scipy.special.j1, x, x))
    x = sample(4)
    assert_matches(run(fg.vmap(fg.grad(bessel)), x), -scipy.special.j1(x))
    with pytest.raises(fg.errors.DifferentiationError, match="custom_jvp"):
        fg.grad(fg.grad(bessel))(1.0)


def test_programs_that_differ_only_in_their_callbacks_do_not_mix_them_up():
    functions = [
        fg.jit(lambda x, k=k: fg.pure_callback(lambda x: x + k, SCALAR, x)) for k in range(3)
    ]
    for _ in range(4):
        gc.collect()
        assert [f(1.0) for f in functions] == [1, 2, 3]


def test_a_callback_is_freed_with_its_function():
    def identity(x):
        return x

    alive = weakref.ref(identity)
    assert fg.jit(lambda x, f=identity: fg.pure_callback(f, SCALAR, x))(1.0) == 1
    del identity
    # One pass frees the program, and the next what its handle held.
    gc.collect()
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt, SystemExit])
def test_an_exception_stops_the_loop_and_reaches_the_caller(error):
    seen = []

    def step(i):
        seen.append(int(i))
        if i == 2:
            raise error("from the callback")
        return 1.0

    f = fg.jit(lambda x: lax.fori_loop(0, 9, lambda i, x: x + fg.pure_callback(step, x, i), x))
    for _ in range(4):
        with pytest.raises(error, match="from the callback"):
            f(0.0)
    assert seen == [0, 1, 2] * 4


def test_callbacks_on_worker_threads_may_raise_and_call_compiled_code():
    inner = fg.jit(lambda x: fnp.sum(fnp.arange(100_000.0) * x))

    def host(x):
        if x < 0:
            raise LookupError("negative")
        return inner(x)

    f = fg.jit(lambda xs: lax.map(lambda x: fg.pure_callback(host, x, x), xs))
    assert_matches(f(np.arange(200.0)), np.arange(200.0) * np.arange(100_000.0).sum())
    with pytest.raises(LookupError, match="negative"):
        f(np.arange(200.0) - 150)


@pytest.mark.parametrize(
    ("result", "declared", "error"),
    [
        (np.zeros(2), SCALAR, fg.errors.ShapeError),
        (1j, SCALAR, fg.errors.DTypeError),
        (None, SCALAR, fg.errors.DTypeError),
        (0.5, fg.ShapeDtypeStruct((), int), fg.errors.DTypeError),
        (0.5, (SCALAR, SCALAR), fg.errors.ArgumentError),
        (0.5, np.float64, fg.errors.ArgumentError),
    ],
)
def test_a_result_that_is_not_as_declared_raises(run, result, declared, error):
    with pytest.raises(error, match="result_shape_dtypes"):
        run(lambda x: fg.pure_callback(lambda _: result, declared, x), 1.0)


def test_print_formats_values(run, capsys):
    def f(x):
        fg.debug.print("{} {x} {x:.2f} {:.1e} {} {n:d}", "a", x[0], {"k": x[1]}, x=x, n=3)
        return x

    run(f, np.array([1.0, 2.5]))
    assert capsys.readouterr().out == "a [1.  2.5] [1.00 2.50] 1.0e+00 {'k': 2.5} 3\n"


@pytest.mark.parametrize("arguments", [("{} {}", 1), ("x", 1), ("{y}",), (1.0,), ("{",)])
def test_a_bad_format_raises_while_tracing(arguments):
    with pytest.raises(fg.errors.ArgumentError, match="format"):
        fg.eval_shape(lambda: fg.debug.print(*arguments))


def test_a_check_raises_for_the_first_example_that_fails(run):
    def root(x):
        fg.debug.check(x >= 0, "x is {}", x)
        return fnp.sqrt(x)

    assert_matches(run(fg.vmap(fg.grad(root)), np.array([1.0, 4.0])), np.array([0.5, 0.25]))
    with pytest.raises(fg.errors.CheckError, match=r"x is -2.0\n.*\n *fg.debug.check"):
        run(fg.vmap(fg.grad(root)), np.array([1.0, -2.0, -3.0]))
    guarded = fg.vmap(lambda x: lax.cond(x > 0, root, fnp.abs, x))
    assert_matches(run(guarded, np.array([4.0, -3.0])), np.array([2.0, 3.0]))
