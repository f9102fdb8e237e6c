"""Indexing and `.at`, against NumPy's indexing and assignment."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad.test_util import check_grads
from tests.support import assert_matches, sample

X = sample((3, 4, 5))
ROWS = np.array([True, False, True])
INDICES = [
    (),
    -1,
    np.s_[1, :, 2],
    np.s_[::-1, None, 1:3, ..., None],
    np.s_[5:, -50::-1],
    np.s_[[2, 0, 2]],
    np.s_[:, [[0], [3]], [1, -1, 1]],
    np.s_[[0, 1], 1::2, [4, 4]],
    np.s_[1, None, [0, 2], ::-2],
    np.s_[:, 1, ..., [0, 3]],
    np.s_[:, []],
    np.s_[ROWS, 1:],
    np.s_[..., X[0] > 0],
    np.s_[ROWS, :, [1, 2]],
    np.s_[np.uint8(1), np.array([3], np.int16)],
    np.s_[True, 1],
    np.s_[:, False],
]
UPDATES = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "min": np.minimum,
    "max": np.maximum,
}


def updated(x, index, method, values):
    result = x.copy()
    if method == "set":
        result[index] = values
    else:
        UPDATES[method].at(result, index, values)
    return result


def traced_items(index):
    """A function of the index's integers and integer arrays that rebuilds it, and those."""
    items = index if isinstance(index, tuple) else (index,)
    places = [k for k, item in enumerate(items) if np.asarray(item).dtype.kind in "iu"]

    def rebuild(values):
        given = dict(zip(places, values, strict=True))
        return tuple(given.get(k, item) for k, item in enumerate(items))

    return rebuild, [items[k] for k in places]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_reads_and_updates(run, index):
    x, values = 1 + abs(X), 1 + abs(sample(X[index].shape, seed=1)) / 4
    rebuild, items = traced_items(index)
    methods = ["set", *UPDATES]

    def everything(x, values, *items):
        place = x.at[rebuild(items)]
        return x[index], place.get(), [getattr(place, method)(values) for method in methods]

    want = x[index], x[index], [updated(x, index, method, values) for method in methods]
    assert_matches(run(everything, x, values, *items), want)


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_derivatives_of_updates(index):
    def everything(x, values):
        return [x[index], *(getattr(x.at[index], m)(values) for m in ("set", *UPDATES))]

    values = 1 + abs(sample(X[index].shape, seed=1)) / 4
    check_grads(everything, (fnp.asarray(1 + abs(X) / 4), values), order=1)


ITEMS = st.one_of(
    st.integers(-3, 2),
    st.slices(4),
    st.sampled_from([None, Ellipsis, True, ROWS, X[0] > 0, [1, -2], [[0], [2]], [2]]),
)


@settings(max_examples=500)
@given(st.lists(ITEMS, max_size=4).map(tuple))
def test_any_index_means_what_it_does_in_numpy(index):
    try:
        want = X[index]
    except IndexError:
        with pytest.raises(IndexError):
            fnp.asarray(X)[index]
        return
    assert_matches(fnp.asarray(X)[index], want)
    for values in (sample(want.shape, seed=1), sample(want.shape[-1:], seed=1), 2.0):
        assert_matches(fnp.asarray(X).at[index].set(values), updated(X, index, "set", values))


def test_a_traced_mask_takes_values_that_do_not_vary_along_it(run):
    def f(x):
        return (
            x.at[x > 0].set(0),
            x.at[x[:, :, 0] > 0].add(fnp.arange(5)),
            x.at[1, x[0, :, 0] > 0, 2:].multiply(x[0, 0, 0]),
        )

    want = (
        updated(X, X > 0, "set", 0),
        updated(X, X[:, :, 0] > 0, "add", np.arange(5)),
        updated(X, np.s_[1, X[0, :, 0] > 0, 2:], "multiply", X[0, 0, 0]),
    )
    assert_matches(run(f, X), want)


@pytest.mark.parametrize(
    ("options", "read", "written"),
    [
        ({"mode": "clip"}, [10, 12, 11, 12], [11, 12, 14]),
        ({"mode": "wrap"}, [11, 12, 11, 10], [11, 13, 13]),
        ({"mode": "drop"}, [np.nan, 12, 11, np.nan], [10, 12, 13]),
        (
            {"mode": "fill", "wrap_negative_indices": False},
            [np.nan, np.nan, 11, np.nan],
            [10, 12, 12],
        ),
    ],
)
def test_modes_for_indices_out_of_range(run, options, read, written):
    def f(x, i):
        return x.at[i].get(**options), x.at[i].add(1, **options), x.at[3].get(**options)

    got = run(f, [10.0, 11.0, 12.0], [-5, -1, 1, 3])
    assert_matches(got, [np.array(values, float) for values in (read, written, read[3])])


def test_fill_values(run):
    def f(x, i):
        return x.at[i].get(mode="fill"), x.at[i].get(fill_value=7)

    assert_matches(run(f, np.int8([1, 2]), [1, 2]), [np.int8([2, -128]), np.int8([2, 7])])


@pytest.mark.parametrize("index", [3, -4, [0, 3], np.uint64(2**64 - 1)])
def test_an_index_out_of_range_raises(run, index):
    for f in (lambda x, i: x[i], lambda x, i: x.at[i].set(0.0), lambda x, i: x[index]):
        with pytest.raises(IndexError, match="out of range for axis 0 with size 3"):
            run(f, np.ones(3), index)


def test_apply_repeats_for_repeated_indices(run):
    got = run(lambda x, i: x.at[i].apply(lambda v: 2 * v + 1), [1.0, 2.0, 3.0], [0, 2, 0, 0])
    assert_matches(got, np.array([15.0, 2.0, 7.0]))


def test_second_derivatives_of_repeated_products_at_zeros(run):
    def f(u, i):
        return fnp.sum(fnp.array([2.0, 3.0]).at[i].multiply(u))

    # 2 u0 u2 u3 + 3 u1
    want = 2 * np.array([[0, 0, 5, 0], [0, 0, 0, 0], [5, 0, 0, 0], [0, 0, 0, 0.0]])
    assert_matches(run(fg.hessian(f), [0.0, 0.0, 0.0, 5.0], [0, 1, 0, 0]), want)


def test_an_update_never_loses_part_of_a_value_silently():
    counts = fnp.zeros(2, int)
    assert_matches(counts.at[0].set(2.0), np.array([2, 0]))
    with pytest.warns(UserWarning, match="loses part"):
        assert_matches(counts.at[0].set(2.5), np.array([2, 0]))
    with pytest.raises(TypeError, match="loses part"):
        fnp.zeros(2).at[0].add(1j)
    with pytest.raises(OverflowError):
        fnp.zeros(2, "int8").at[0].set(300)


@pytest.mark.parametrize(
    ("method", "value", "in_element", "in_value"),
    [("max", 1.0, 1, 0), ("max", 2.0, 0.5, 0.5), ("max", 3.0, 0, 1), ("min", 1.0, 0, 1)],
)
def test_the_gradient_of_bounding_one_element(method, value, in_element, in_value):
    def f(x, value, i):
        return getattr(x.at[i], method)(value).sum()

    gradient = fg.grad(f, (0, 1))
    for run in gradient, fg.jit(gradient):
        in_x, found = run(np.array([np.nan, 2.0, 5.0]), value, np.array(1))
        assert (in_x.tolist(), found) == ([1, in_element, 1], in_value)
