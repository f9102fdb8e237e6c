"""What partitioned programs compute, and which messages they need for it."""

import inspect
import re

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.sparse

import funcgrad as fg
import funcgrad.numpy as fnp
from examples import sharded_inversion, sharded_training
from funcgrad import errors, lax, pde
from funcgrad.diffeq import solve_ivp
from funcgrad.sharding import NamedSharding
from funcgrad.sharding import PartitionSpec as P
from tests.distributed import cases as collectives
from tests.sharding import cases
from tests.support import assert_matches, sample

pytestmark = pytest.mark.filterwarnings("error::funcgrad.errors.GatherWarning")

LINE, GRID = fg.make_mesh((4,), ("x",)), fg.make_mesh((2, 3), ("x", "y"))
X = sample((14, 10))
BANDED = scipy.sparse.diags_array([1.0, -2.0, 3.0], offsets=[-1, 0, 10], shape=(140, 140)).tocsr()


def messages_of(f, *arguments):
    """The kind of each round, indented by its depth in loops."""
    text = fg.jit(f).lower(*arguments).as_text("messages")
    return [re.split(r" (?:of [a-z]+\d*\[|at )", line)[0] for line in text.splitlines()]


# Each runs on NumPy's arrays too. The rounds are those for rows on four shards.
HALO, SUM = "halo exchange", "all-reduce (sum)"
OPERATIONS = {
    "element-wise": (lambda u: np.sin(u) * X + np.arange(10), []),
    "transpose": (lambda u: u.T * 2, []),
    "flattened": (lambda u: (u.ravel() + 1).reshape(u.shape), []),
    "stencil": (lambda u: np.pad(u[2:, 1:] - u[:-2, :-1], ((1, 1), (1, 0))) + u, [HALO]),
    "two stencils in a row": (lambda u: np.roll(np.sin(np.roll(u, 1, 0)) * u, -2, 0), [HALO]),
    "halo wider than a shard": (lambda u: np.roll(u, 6, 0) + u, [HALO]),
    "wrapped": (lambda u: np.pad(u, ((2, 2), (0, 0)), "wrap")[4:] * u, [HALO]),
    "sum along rows": (lambda u: u.sum(1), []),
    "sum across shards": (lambda u: u.sum(0), [SUM]),
    "norm": (lambda u: np.linalg.norm(1e-200 * u) + np.linalg.norm(u), None),
    "extremes": (lambda u: (u.max(0), u.argmin(), (u > 1).any(), u.prod(0)), None),
    "product with a constant": (lambda u: u @ X.T, []),
    "inner product": (lambda u: u.T @ u, [SUM]),
    "fft2": (np.fft.fft2, ["all-to-all"]),
    "fft of a split vector": (lambda u: np.fft.irfft(np.fft.rfft(u.ravel()) * 2), None),
    "running sum across shards": (lambda u: np.cumsum(u, 0), ["all-to-all"]),
    "sorted rows": (np.sort, []),
    "stack of solves": (lambda u: np.linalg.solve(u[:, :9].reshape(14, 3, 3), u[:, :3, None]), []),
    "known indices": (lambda u: u[np.arange(14) * 3 % 14], None),
    "sparse product": (lambda u: BANDED @ u.ravel(), None),
    "two sparse products in a row": (lambda u: BANDED @ (BANDED @ u.ravel()), [HALO]),
    "matrix along the split axis": (lambda u: X @ X.T @ u, ["all-to-all"]),
    "solve along the split axis": (
        lambda u: np.linalg.solve(X @ X.T + np.eye(14), u),
        ["all-to-all"],
    ),
    "running sums of a vector": (lambda u: np.cumsum(u.ravel()[:-3]), None),
    "running maximum of a vector": (lambda u: np.maximum.accumulate(u.ravel()), None),
    "strided": (lambda u: u[::2] + u[::-2], None),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_match_numpy_with_few_messages(name):
    f, rounds = OPERATIONS[name]
    for mesh in (LINE, GRID):
        assert_matches(fg.jit(f)(cases.split(X, mesh)), f(X), 1e-11, 1e-12)
    if rounds is not None:
        assert messages_of(f, cases.split(X, LINE)) == (rounds or ["no messages"])


@pytest.mark.parametrize("name", cases.STENCILS.split())
def test_a_stencil_has_one_round_in_each_step_forwards_and_backwards(name):
    f, point = cases.CASES[name]()
    rounds = messages_of(cases.with_gradient(f), *(cases.split(x, LINE) for x in point))
    inner = [line.strip() for line in rounds if line.startswith(" ") and "all-reduce" not in line]
    assert inner == [HALO, HALO]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["staggered_maxwell_grad", "conjugate_gradients", "spectral_step"])
def test_values_and_gradients_match_the_whole_program(name):
    cases.check_case(name, fg.make_mesh((3,), ("x",)))


def test_a_convolution_and_the_gradient_of_its_kernel():
    def smoothed(kernel, u):
        return fg.scipy.signal.convolve2d(u, kernel, "same")

    kernel, u = sample((3, 3)), cases.split(X, GRID)
    assert_matches(fg.jit(smoothed)(kernel, u), scipy.signal.convolve2d(X, kernel, "same"))
    gradient = fg.jit(fg.grad(lambda kernel, u: fnp.sum(smoothed(kernel, u) * u)))(kernel, u)
    assert_matches(gradient, scipy.signal.correlate2d(np.pad(X, 1), X, "valid"), 1e-12)


def test_traced_indices_read_and_add_without_a_gather():
    u, places = cases.split(X.ravel(), LINE), np.array([139, 0, 70, 70])
    signed = u.at[70].set(-0.0)
    assert np.signbit(fg.jit(lambda u, i: u[i])(signed, places)[2])
    assert np.signbit(signed[fnp.asarray(places)][2])
    added = fg.jit(lambda u, i: u.at[i].add(1.0))
    assert_matches(added(u, places), X.ravel() + np.bincount(places))
    assert messages_of(added, u, places) == ["no messages"]
    bins = cases.split(np.arange(140) % 5, LINE)
    totals = fg.jit(lambda u, bins: fnp.ones(5).at[bins].add(u))
    assert_matches(totals(u, bins), 1 + X.reshape(-1, 5).sum(0))
    with pytest.raises(IndexError, match="Index 5"):
        totals(u, bins + 1)


def test_the_members_of_an_ensemble_need_no_messages():
    halved = fg.vmap(lambda x: lax.while_loop(lambda x: x > 1, lambda x: x / 2, x))
    starts = cases.split(np.arange(1.0, 8), LINE)
    assert messages_of(halved, starts) == ["no messages"]
    assert fg.jit(halved)(starts).tolist() == [1, 1, 0.75, 1, 0.625, 0.75, 0.875]


def largest_array(f, *arguments):
    """The most elements of any value in the program of the shards."""
    listing = fg.jit(f).lower(*arguments).as_text("simplified")
    return max(np.prod(eval(x), dtype=int) for x in re.findall(r"\w(\[[\d,]+\])", listing))


def test_no_shard_makes_a_whole_array():
    def simulate(key):
        start = fg.random.normal(key, (128, 128)) + fnp.zeros((128, 128)).at[5, 5].set(1.0)
        final = lax.fori_loop(0, 3, lambda _, u: u + fnp.roll(u, 1, 0), start)
        return lax.with_sharding_constraint(final, NamedSharding(LINE, P("x")))

    assert largest_array(simulate, fg.random.key(0)) < 0.27 * 128**2
    a = sample((128, 128))
    rows = cases.split(a, LINE)
    assert largest_array(lambda a: a @ a + a.T, rows) <= 0.25 * 128**2
    assert_matches(fg.jit(lambda a: a @ a + a.T)(rows), a @ a + a.T, 1e-11, 1e-11)


FIELD = sample((256, 320))


def rows_of_field():
    return cases.split(FIELD, LINE)


def prolonged(u):
    fine = fnp.zeros(u.shape).at[::2, ::2].set(u[1::2, 1::2])
    return fnp.roll(fine, 1, 0) + fnp.roll(fine, -1, 0)


def test_a_periodic_halo_of_a_strided_update_leaves_out_what_is_between_its_ends():
    fine = np.zeros_like(FIELD)
    fine[::2, ::2] = FIELD[1::2, 1::2]
    assert_matches(fg.jit(prolonged)(rows_of_field()), np.roll(fine, 1, 0) + np.roll(fine, -1, 0))
    assert largest_array(prolonged, rows_of_field()) < 0.3 * FIELD.size


def test_implicit_sweeps_divide_the_lines():
    bands = np.array([[-1.0], [4.0], [-2.0]])

    def swept(u, solve=fg.scipy.linalg.solve_banded):
        for _ in range(2):
            u = solve((1, 1), np.tile(bands, len(u)), u).T
        return u

    expected = swept(X, scipy.linalg.solve_banded)
    assert_matches(fg.jit(swept)(cases.split(X, GRID)), expected, 1e-12, 1e-14)
    assert messages_of(swept, cases.split(X, LINE)) == ["all-to-all"] * 2


def test_the_gradient_of_a_running_sum_of_a_split_vector():
    weights = X.ravel()[::-1]
    slope = fg.jit(fg.grad(lambda u: fnp.cumsum(u) @ weights))(cases.split(X.ravel(), LINE))
    assert_matches(slope, np.cumsum(X)[::-1], 1e-12, 1e-13)


def test_split_indices_divide_the_reads():
    places = np.arange(X.size) * 3 % X.size
    u, split = (cases.split(x, LINE) for x in (X.ravel(), places))
    read = fg.jit(lambda u, i: u.at[i].get(mode="clip"))
    assert_matches(read(u, split), X.ravel()[places])
    assert messages_of(read, u, split) == ["all-gather"]


def test_sums_over_windows_keep_a_step_to_one_round():
    def blurred(u):
        return np.lib.stride_tricks.sliding_window_view(np.pad(u, 1), (3, 3)).sum((2, 3))

    def steps(u):
        return lax.fori_loop(0, 2, lambda _, u: blurred(blurred(u)), u)

    expected = blurred(blurred(blurred(blurred(FIELD))))
    assert_matches(fg.jit(steps)(rows_of_field()), expected, 1e-11, 1e-11)
    assert messages_of(steps, rows_of_field())[1:] == [f"  {HALO}"]


def test_a_sum_that_every_shard_keeps_is_made_by_one():
    def probe(u):
        sums = 2 * u.sum(1)
        return sums, sums[5]

    assert "of float64[14], " in fg.jit(probe).lower(cases.split(X, LINE)).as_text("messages")


def test_the_gradients_of_fields_in_one_vector_stay_where_the_fields_are():
    def slope(u):
        state = fnp.concatenate([u.ravel(), 2 * u.ravel()])
        return state * fg.grad(lambda y: fnp.sum(y[: u.size] * y[u.size :]))(state)

    assert_matches(fg.jit(slope)(rows_of_field()), np.tile(2 * FIELD.ravel() ** 2, 2))
    assert messages_of(lambda u: slope(u)[: u.size], rows_of_field()) == ["no messages"]


def test_the_gradient_of_a_window_across_two_shards_stays_with_the_grid():
    slope = fg.grad(lambda u: fnp.sum(u[96:160] ** 2))
    u = cases.split(FIELD, fg.make_mesh((2,), ("x",)))
    assert_matches(fg.jit(slope)(u), np.pad(2 * FIELD[96:160], ((96, 96), (0, 0))))
    assert messages_of(lambda u: fnp.cumsum(slope(u), 1), u) == ["no messages"]


def noise(key):
    return fg.random.normal(key, FIELD.shape)


def smoothed_noise(key):
    return lax.fori_loop(0, 2, lambda _, u: u + fnp.roll(u, 1, 0), noise(key))


MADE_INSIDE = {
    "centred": lambda key: (x := noise(key)) - x.mean(),
    "filtered": lambda key: fnp.fft.irfft2(fnp.fft.rfft2(noise(key)) / fnp.arange(1, 162)),
    "scaled after a loop": lambda key: (x := smoothed_noise(key)) / x.max(),
    "in a branch": lambda key: lax.cond(fg.random.bernoulli(key), noise, smoothed_noise, key),
    "gamma": lambda key: fg.random.gamma(key, 2.0, FIELD.shape),
    "poisson": lambda key: fg.random.poisson(key, 4.0, FIELD.shape),
    "choice": lambda key: fg.random.choice(key, np.array([-1, 1]), FIELD.shape),
}


@pytest.mark.parametrize("name", MADE_INSIDE)
def test_no_shard_makes_all_of_a_random_field(name):
    make, key = MADE_INSIDE[name], fg.random.key(0)
    in_parts = fg.jit(make, out_shardings=NamedSharding(LINE, P("x")))
    assert largest_array(in_parts, key) < 0.55 * FIELD.size
    assert_matches(in_parts(key), make(key), 1e-12, 1e-13)


def test_a_carry_that_meets_no_split_one_is_split_too():
    def carried(dye):
        def step(_, fields):
            return fields[0] + fields[1], fnp.roll(fields[1], 1, 0) + 1

        return lax.fori_loop(0, 3, step, (dye, fnp.zeros(dye.shape)))[0]

    assert_matches(fg.jit(carried)(rows_of_field()), FIELD + 1 + 2)
    assert largest_array(carried, rows_of_field()) < 0.3 * FIELD.size


@pytest.mark.slow
def test_multigrid_gives_no_warning_for_its_coarsest_level():
    grid = pde.Grid((12, 8), [(0, 1), (0, 1)])

    @fg.jit
    def level(k):
        return pde.solve_poisson(0.0, grid, pde.Dirichlet(2.0), coefficient=k).u

    k = cases.split(1 + X[:12, :8] ** 2, fg.make_mesh((2,), ("x",)))
    assert_matches(level(k), np.full(grid.shape, 2.0), 1e-7)


def test_an_operation_without_a_rule_is_gathered_with_one_warning():
    def f(u):
        return fnp.sort(u) + fnp.cumsum(u)

    x, compiled = X.ravel(), fg.jit(f)
    with pytest.warns(errors.GatherWarning, match=r"float64\[140\]") as caught:
        for _ in range(2):
            assert_matches(compiled(cases.split(x, LINE)), np.sort(x) + np.cumsum(x))
    assert [(w.filename, w.lineno) for w in caught] == [
        (__file__, inspect.getsourcelines(f)[1] + 1)
    ]
    whole = fg.jit(lambda u: f(lax.with_sharding_constraint(u, P())))
    assert messages_of(whole, cases.split(x, LINE)) == ["all-gather"]


def test_a_branch_warns_of_its_gather_once_it_is_taken():
    def f(u, sorts):
        return lax.cond(sorts, fnp.sort, fnp.negative, u)

    x, compiled = X.ravel(), fg.jit(f)
    assert_matches(compiled(cases.split(x, LINE), False), -x)
    with pytest.warns(errors.GatherWarning, match=r"float64\[140\]") as caught:
        for _ in range(2):
            assert_matches(compiled(cases.split(x, LINE), True), np.sort(x))
    assert [(w.filename, w.lineno) for w in caught] == [
        (__file__, inspect.getsourcelines(f)[1] + 1)
    ]


@pytest.mark.slow
def test_the_default_solver_gathers_only_once_it_has_turned_stiff():
    @fg.jit
    def final(u, end):
        slope = lambda t, u: np.roll(u, 1) - 2 * u + np.roll(u, -1)  # noqa: E731
        return solve_ivp(slope, (0, end), u, rtol=1e-6, atol=1e-9).y[:, -1]

    def exact(end):
        rates = 2 * np.cos(2 * np.pi * np.arange(X.size) / X.size) - 2
        return np.fft.ifft(np.exp(end * rates) * np.fft.fft(X.ravel())).real

    u = cases.split(X.ravel(), fg.make_mesh((2,), ("x",)))
    assert_matches(final(u, 1.0), exact(1.0), 0, 1e-5)
    with pytest.warns(errors.GatherWarning, match="factorisation"):
        assert_matches(final(u, 1e4), exact(1e4), 0, 1e-5)


def test_numpy_warns_when_it_gathers_a_large_array():
    x = sample((100, 100))
    u = cases.split(x, LINE)
    for f in (np.sin, np.sum, np.add.reduce, np.fft.fft2, lambda u: np.stack([x, u])):
        with pytest.warns(errors.GatherWarning, match="NumPy's own") as caught:
            found = f(u)
        assert [w.filename for w in caught] == [__file__]
        assert type(found) is type(f(x)) and np.array_equal(found, f(x))
    assert (np.shape(u), np.size(u, 0), np.iscomplexobj(u)) == ((100, 100), 100, False)
    assert (x * u).sharding == u.sharding and np.array_equal(np.asarray(u), x)
    masked = np.add(np.ma.masked_less(X, 0), cases.split(X, LINE))
    assert np.array_equal(masked.mask, X < 0)


def test_a_print_is_made_once(capsys):
    fg.jit(lambda u: fg.debug.print("{}", (u > 0).sum()))(cases.split(X, GRID))
    assert capsys.readouterr().out == f"{(X > 0).sum()}\n"


@pytest.mark.parametrize("name", [name for name in collectives.CASES if name != "nested"])
def test_collectives_under_shard_map(name):
    case, x = collectives.CASES[name], sample(collectives.SHAPE)
    mesh = fg.make_mesh((collectives.SHARDS,), ("i",))
    mapped = fg.shard_map(lambda block: case.shard(block[0])[None], mesh, P("i"), P("i"))
    assert_matches(mapped(x), case.whole(x))


def test_shard_map_over_two_axes_with_its_gradient():
    @fg.shard_map(mesh=GRID, in_specs=(P("x", "y"), P("y", None)), out_specs=P("x", None))
    def product(a, b):
        assert (a.shape, b.shape) == ((7, 3), (3, 5))
        return lax.psum(a @ b, "y")

    a, b = X[:, :9], sample((9, 5))
    assert_matches(product(a, b), a @ b)
    assert product.lower(a, b).as_text("messages").count("\n") == 0
    assert_matches(fg.grad(lambda b: fnp.sum(product(a, b) ** 2))(b), 2 * a.T @ a @ b, 1e-12)
    places = fg.shard_map(lambda: lax.axis_index(("x", "y"))[None], GRID, (), P(("y", "x")))
    assert places().tolist() == [0, 3, 1, 4, 2, 5]


def test_a_gradient_inside_shard_map_counts_a_shared_loss_once():
    x, w = X[:, :9], sample((9,))
    slope, curvature = 2 * x.T @ x @ w, 2 * x.T @ x

    @fg.jit
    def own(w, x):
        return fnp.sum(lax.psum(x @ w, "y") ** 2)

    def loss(w, x):
        return lax.psum(own(w, x), "x")

    def inside(f, out=P("y"), **options):  # noqa: B008
        return fg.shard_map(f, GRID, (P("y"), P("x", "y")), out, **options)(w, x)

    def descent(w, x):
        return lax.fori_loop(0, 2, lambda _, w: w - fg.grad(loss)(w, x), w)

    def squared_slope(w, x):
        return lax.psum(fnp.sum(fg.grad(loss)(w, x) ** 2), "y")

    def by_parts(w, x):
        return lax.psum(fg.grad(loss)(lax.pcast(w, "x", to="varying"), x), "x")

    def scaled(w, x):
        return fg.vmap(lambda k: fg.grad(loss)(w, k * x))(fnp.arange(1.0, 3)).sum(0)

    both = inside(fg.grad(loss, (0, 1)), (P("y"), P("x", "y")))
    assert_matches(both, (slope, 2 * np.outer(x @ w, w)), 1e-11)
    assert_matches(inside(lambda w, x: lax.psum(fg.grad(own)(w, x), "x")), slope, 1e-11)
    assert_matches(inside(descent), w - slope - curvature @ (w - slope), 1e-11)
    assert_matches(inside(fg.grad(squared_slope)), 2 * curvature @ slope, 1e-11)
    assert_matches((inside(by_parts), inside(scaled)), (slope, 5 * slope), 1e-11)
    assert_matches(inside(fg.jacrev(loss)), slope, 1e-11)

    def mixed(w, x):
        pull_back = fg.vjp(lambda w: (loss(w, x), own(w, x)), w)[1]
        return lax.psum(pull_back((1.0, 2.0))[0], "x")

    assert_matches(inside(mixed), 3 * slope, 1e-11)
    as_pmap = inside(lambda w, x: lax.psum(fg.grad(loss)(w, x), "x"), check_vma=False)
    assert_matches(as_pmap, GRID.size * slope, 1e-11)


@pytest.mark.parametrize(
    ("words", "specs"),
    [
        ("cannot split an axis", (P("y"), P("y"))),
        ("differs along it", (P("x"), P())),
        ("in_specs holds", ("x", P("x"))),
        ("not an axis of", (P("x"), P("z"))),
    ],
)
def test_mistakes_with_shard_map_are_explained(words, specs):
    with pytest.raises(errors.FuncgradError, match=words):
        fg.shard_map(fnp.sin, GRID, *specs)(X)


def test_shard_map_takes_the_entered_mesh_and_explains_its_calls():
    with LINE:
        totals = fg.shard_map(lambda x: x.sum()[None], in_specs=P("x"), out_specs=P("x"))
    assert totals(np.arange(8)).tolist() == [1, 5, 9, 13]
    with pytest.raises(errors.ArgumentError, match="given x by name"):
        totals(x=np.arange(8))
    with pytest.raises(errors.ShapeError, match=r"Return x\[None\]"):
        fg.shard_map(fnp.sum, LINE, P("x"), P("x"))(np.arange(8))


def test_a_callback_says_why_it_gathers():
    with pytest.warns(errors.GatherWarning, match="A callback or a print is given whole arrays"):
        found = fg.jit(lambda u: fg.pure_callback(np.sin, u, u))(cases.split(X, LINE))
    assert_matches(found, np.sin(X))


@pytest.mark.slow
def test_the_inversion_finds_the_lens():
    first, last = sharded_inversion.invert(fg.make_mesh((2,), ("x",)), side=32, iterations=40)
    assert last < 0.5 * first


@pytest.mark.slow
def test_the_pipeline_is_the_plain_network_and_learns():
    mesh = fg.make_mesh((2, 2, 2), sharded_training.AXES)
    network, x, y = sharded_training.problem(mesh)
    h, weights = np.asarray(x), fg.device_get(network)
    for up, down in zip(weights["up"], weights["down"], strict=True):
        h = h + np.tanh(h @ up) @ down
    losses = sharded_training.train(mesh, steps=40)
    assert losses[0] == pytest.approx(np.mean((h - np.asarray(y)) ** 2), rel=1e-12)
    assert losses[-1] < 0.3 * losses[0]
