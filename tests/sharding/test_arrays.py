"""Meshes, sharded arrays and their files, in one process."""

import pickle

import numpy as np
import pytest
import safetensors.numpy

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import errors, lax
from funcgrad.sharding import Mesh, NamedSharding, SingleDeviceSharding
from funcgrad.sharding import PartitionSpec as P
from tests.support import DTYPES, assert_matches, sample

GRID = fg.make_mesh((3, 2), ("x", "y"))
ROWS, COLUMNS, BLOCKS, COPIES = (
    NamedSharding(GRID, spec) for spec in (P("x", None), P(None, "y"), P("x", "y"), P())
)
X = sample((7, 4))


def test_shards_are_the_parts_that_the_spec_names():
    u = fg.device_put(X, ROWS)
    assert u.sharding == ROWS and u.sharding.spec == P("x") and u.shape == X.shape
    rows = [slice(0, 3), slice(3, 5), slice(5, 7)]
    expected = [((span, slice(None)), replica) for span in rows for replica in (0, 1)]
    assert [(shard.index, shard.replica_id) for shard in u.addressable_shards] == expected
    for shard in u.addressable_shards:
        assert_matches(shard.data, X[shard.index], 0, 0)
    nested = fg.device_put(np.arange(6), NamedSharding(GRID, P(("y", "x"))))
    assert [int(shard.data[0]) for shard in nested.addressable_shards] == [0, 3, 1, 4, 2, 5]
    assert_matches((fg.device_get(u), pickle.loads(pickle.dumps(u))), (X, X), 0, 0)
    assert fnp.ones(2).sharding == SingleDeviceSharding(fg.devices()[0])


def test_a_sharded_array_is_a_copy_of_only_its_parts():
    x = X.copy()
    u = fg.device_put(x, ROWS)
    x[:] = 0
    assert_matches(u, X)
    assert all(shard.data._value.base is None for shard in u.addressable_shards)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1), (1, 0)])
def test_more_shards_than_elements(shape):
    x = sample(shape)
    u = fg.device_put(x, BLOCKS if shape else COPIES)
    assert_matches((u, fg.jit(lambda u: (2 * u, u.sum()))(u)), (x, (2 * x, x.sum())))
    assert sum(s.data.size for s in u.addressable_shards if not s.replica_id) == x.size


def test_a_callback_is_asked_once_for_each_part():
    asked = []
    u = fg.make_array_from_callback(X.shape, COLUMNS, lambda i: asked.append(i) or X[i], "float32")
    assert asked == [(slice(None), slice(0, 2)), (slice(None), slice(2, 4))]
    assert_matches(u, X.astype(np.float32))


def test_trees_move_between_shardings_meshes_and_devices():
    moved = fg.device_put({"a": fg.device_put(X, ROWS), "b": [X, 2.0]}, {"a": COLUMNS, "b": COPIES})
    assert [x.sharding for x in fg.tree.leaves(moved)] == [COLUMNS, COPIES, COPIES]
    assert (moved["b"][1] * np.float32(1)).dtype == np.float32
    other = NamedSharding(fg.make_mesh((4,), ("z",)), P("z"))
    for place in (other, SingleDeviceSharding(fg.devices()[0])):
        assert fg.device_put(moved["a"], place).sharding == place
        assert_matches(fg.device_put(moved["a"], place), X, 0, 0)


def test_operations_outside_jit_keep_arrays_split():
    u = fg.device_put(X, BLOCKS)
    for result in (fnp.sin(u) + X, fnp.roll(u, 1, 0), fnp.zeros_like(u), fg.grad(fnp.sum)(u)):
        assert result.sharding == BLOCKS
    assert u.T.sharding.spec == P("y", "x") and u.sum(0).sharding.spec == P("y")
    assert_matches((u[1:] - u[:-1], float(u.max())), (np.diff(X, axis=0), X.max()))
    energy = lambda u: fnp.sum(lax.fori_loop(0, 2, lambda _, v: fnp.roll(v, 1, 0) * 3, u) ** 2)  # noqa: E731
    for gradient in (fg.grad(energy)(u), fg.grad(fg.jit(energy))(u)):
        assert gradient.sharding == BLOCKS
        assert_matches(gradient, 162 * X)


@fg.imperative
def smoothed(u):
    u = u.copy()
    for _ in range(2):
        u[1:-1] = u[2:] + u[:-2]
    return u


def test_imperative_code_and_lists_keep_arrays_split():
    u = fg.device_put(X, ROWS)
    assert smoothed(u).sharding == ROWS and fnp.array([u, u]).sharding.spec == P(None, "x")
    assert_matches(smoothed(u), smoothed.__wrapped__(X))


def test_a_captured_array_stays_split():
    u = fg.device_put(X, ROWS)
    looped = lax.fori_loop(0, 3, lambda _, total: total + u, np.zeros_like(X))
    for result in (fg.jit(lambda scale: u * scale)(3.0), looped):
        assert result.sharding == ROWS
        assert_matches(result, 3 * X)


def test_jit_takes_shardings_and_follows_those_of_its_arguments():
    def f(power, u, v):
        return {"sum": u**power + v, "same": v}

    shardings = {"sum": COLUMNS, "same": None}
    g = fg.jit(f, static_argnums=0, in_shardings=(None, ROWS), out_shardings=shardings)
    for _ in range(3):
        found = g(2, X, X)
        assert (found["sum"].sharding, found["same"].sharding) == (COLUMNS, ROWS)
        assert_matches(found, f(2, X, X))
    double = fg.jit(lambda u: 2 * u)
    for x in [X] * 3 + [fg.device_put(X, each) for each in (ROWS, COLUMNS, COPIES)]:
        assert double(x).sharding == fnp.asarray(x).sharding
    example = fg.ShapeDtypeStruct(X.shape, X.dtype, sharding=ROWS)
    assert "all-reduce (sum)" in fg.jit(fnp.sum).lower(example).as_text()
    assert_matches(fg.jit(fnp.sum).lower(example).compile()(fg.device_put(X, ROWS)), X.sum())


def test_a_constraint_passes_through_transforms():
    def f(u):
        return lax.with_sharding_constraint(u * u, P(None, "y"))

    u = fg.device_put(X, ROWS)
    assert fg.jit(f)(u).sharding == COLUMNS
    assert_matches(fg.jit(f)(X), X * X)
    with Mesh([fg.devices() * 2] * 3, ("x", "y")):
        assert fg.jit(f)(X).sharding == COLUMNS
        assert fg.vmap(f)(np.stack([X, X])).sharding.spec == P(None, None, "y")
        assert_matches(fg.jvp(f, (X,), (X,))[1], 2 * X * X)
        assert_matches(fg.export.export(f)(X)(X), X * X)


@pytest.mark.parametrize("sharding", [ROWS, COLUMNS, BLOCKS])
def test_random_numbers_do_not_depend_on_the_mesh(sharding):
    def draw(key):
        return fg.random.uniform(key, (13, 40))

    key, sharded = fg.random.key(3), fg.jit(draw, out_shardings=sharding)
    assert sharded.lower(key).as_text("messages") == "no messages"
    assert "[520]" not in sharded.lower(key).as_text("simplified")
    assert_matches(sharded(key), draw(key), 0, 0)


@pytest.mark.parametrize("sharding", [ROWS, BLOCKS])
def test_a_file_loads_in_any_sharding_or_none(sharding, tmp_path):
    arrays = {name: sample((7, 4), name) for name in DTYPES} | {"thin": sample((2, 9))}
    others = {"step": 3, "table": np.arange(3, dtype=np.float16), "scalar": fnp.asarray(1.0)}
    fg.save(path := tmp_path / "state", [fg.device_put(arrays, sharding), others])
    assert_matches(fg.load(path), [arrays, others], 0, 0)
    assert_matches(safetensors.numpy.load_file(path)["0.thin"], arrays["thin"])
    others["scalar"] = fg.device_put(others["scalar"], COPIES)
    for wanted in (ROWS, COLUMNS, COPIES):
        like = {
            k: fg.ShapeDtypeStruct(x.shape, x.dtype, sharding=wanted) for k, x in arrays.items()
        }
        loaded = fg.load(path, [like, others])
        assert all(x.sharding == wanted for x in loaded[0].values())
        assert_matches(loaded, [arrays, others], 0, 0)


def test_damage_to_one_shard_is_noticed(tmp_path):
    fg.save(path := tmp_path / "state", u := fg.device_put(X, ROWS))
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(errors.LoadError, match="fails its checksum"):
        fg.load(path, u)


def on_another_mesh():
    return fg.device_put(X, ROWS) + fg.device_put(X, NamedSharding(fg.make_mesh((2,), "z"), P()))


MISTAKES = {
    "cannot have the names": lambda: fg.make_mesh((2, 2), ("x", "x")),
    "positive integers": lambda: fg.make_mesh((0,), ("x",)),
    "made of devices": lambda: Mesh([0, 1], "x"),
    "not an axis of": lambda: NamedSharding(GRID, P("z")),
    "repeats a name": lambda: P("x", ("y", "x")),
    "Write NamedSharding": lambda: NamedSharding(GRID, ("x", None)),
    "more axes than": lambda: fg.device_put(np.ones(3), BLOCKS),
    "has no mesh": lambda: fg.device_put(X, P("x")),
    "is not a sharding": lambda: lax.with_sharding_constraint(X, "x"),
    "the callback returned": lambda: fg.make_array_from_callback((7, 4), ROWS, lambda _: X),
    "does not match the structure": lambda: fg.jit(fnp.add, in_shardings=(ROWS,))(X, X),
    "Pass its result to fg.device_put": lambda: fnp.arange(6, device=ROWS),
    "different meshes": on_another_mesh,
    "its mesh is on cpu": lambda: fg.jit(fnp.sin, backend="gpu")(fg.device_put(X, ROWS)),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes_are_explained(words):
    with pytest.raises(errors.FuncgradError, match=words):
        MISTAKES[words]()
