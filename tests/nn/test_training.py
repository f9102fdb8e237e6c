"""Batches, and the `fit` loop."""

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import nn, optim
from funcgrad.errors import ArgumentError, LoadError, ShapeError
from tests.support import assert_matches, sample

KEY = fg.random.key(0)
X = sample((10, 2))
DATA = X, X @ [2.0, -1.0] + 0.1 * sample(10, seed=1)


def misfit(weights, batch, key):
    return fnp.mean(nn.squared_error(batch[0] @ weights, batch[1]))


def test_batches_from_a_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(10))
    data = {"x": np.load(tmp_path / "x.npy", mmap_mode="r"), "y": -fnp.arange(10)}

    def order(key, **options):
        found = list(nn.batches(data, 4, key, **options))
        assert all((batch["x"] == -batch["y"]).all() for batch in found)
        return [batch["x"].tolist() for batch in found]

    assert order(None) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert sorted(np.concatenate(order(KEY))) == list(range(10))
    assert order(KEY) == order(KEY) != order(fg.random.key(1))
    assert order(KEY, drop_remainder=True) == order(KEY)[:2]
    with pytest.raises(ShapeError, match="one positive length"):
        nn.batches((X, X[1:]), 2)


def test_fit_finds_the_least_squares_solution(capsys):
    result = nn.fit(misfit, np.zeros(2), optim.sgd(0.3), DATA, key=KEY, epochs=150, progress=True)
    assert_matches(result.params, np.linalg.lstsq(*DATA)[0], 1e-8)
    assert (result.status, result.step) == ("finished", 150)
    assert result.losses[0] == pytest.approx(np.mean(DATA[1] ** 2))
    assert "150/150" in capsys.readouterr().err


def test_fit_descends_in_a_complex_parameter():
    result = nn.fit(lambda z, *_: abs(z - 1j) ** 2, 2 + 0j, optim.sgd(0.5), X, key=KEY, epochs=1)
    assert_matches(result.params, 1j)


def test_early_stopping_returns_the_best_epoch():
    # Each step adds 1.
    options = {"key": KEY, "epochs": 99, "validate": lambda x: (x - 3) ** 2, "patience": 2}
    result = nn.fit(lambda x, *_: -x, 0.0, optim.sgd(1.0), X, **options)
    assert (result.status, result.params, result.step) == ("stopped early", 3, 5)
    assert result.validation.tolist() == [4, 1, 0, 1, 4]


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (lambda x, *_: 0 * fnp.log(2.5 - x) - x, "step 3, where the loss is nan"),
        (lambda x, *_: 0 * fnp.sqrt(2 - x) - x, "step 2, where the update is not finite"),
    ],
)
def test_nan_stops_training_and_keeps_the_last_good_state(loss, cause, tmp_path):
    with pytest.warns(RuntimeWarning, match=cause):
        result = nn.fit(
            loss, 0.0, optim.sgd(1.0), X, key=KEY, epochs=9, checkpoint=tmp_path / "run"
        )
    assert (result.status, result.params) == ("not finite", 2)
    assert f"step {result.step}," in cause
    assert fg.load(tmp_path / "run")["params"] == 2


def test_an_overflow_in_the_optimiser_stops_training():
    with pytest.warns(RuntimeWarning, match="step 0, where the update is not finite"):
        nn.fit(lambda x, *_: 1e200 * x, 0.0, optim.adam(0.1), X, key=KEY, epochs=3)


def noisy_run(epochs=4, **options):
    def loss(params, state, batch, key):
        norm, head = params
        x, state = norm(batch[0], state, training=True)
        return fnp.mean(nn.squared_error(head(nn.dropout(x, 0.2, key))[:, 0], batch[1])), state

    params = nn.BatchNorm(2), nn.Linear(2, 1, key=KEY)
    options = {"key": KEY, "batch_size": 3, "drop_remainder": True, "patience": 9} | options
    return nn.fit(
        loss,
        params,
        optim.adam(optim.cosine_decay_schedule(0.1, 12)),
        DATA,
        epochs=epochs,
        state=params[0].initial_state(),
        validate=lambda params, state: fnp.sin(40 * params[1].weight[0, 0]),
        **options,
    )


@pytest.mark.slow
def test_a_resumed_run_ends_with_the_same_bits(tmp_path):
    def interrupt(result):
        if result.step == 9:
            raise KeyboardInterrupt

    path, unbroken = tmp_path / "run", noisy_run()
    with pytest.raises(KeyboardInterrupt):
        noisy_run(checkpoint=path, checkpoint_every=4, callback=interrupt)
    assert len(fg.load(path)["losses"]) == 8
    seen = []
    resumed = noisy_run(checkpoint=path, callback=lambda result: seen.append(result.step))
    assert seen == [9, 12]
    for pair in zip(fg.tree.leaves(resumed), fg.tree.leaves(unbroken), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)
    with pytest.raises(LoadError, match="batch_size=3, but this one has 5"):
        noisy_run(checkpoint=path, batch_size=5)
    with pytest.raises(ArgumentError, match="beyond"):
        noisy_run(checkpoint=path, epochs=1)


def test_fit_does_not_overwrite_another_file(tmp_path):
    fg.save(tmp_path / "model", {"params": X})
    with pytest.raises(LoadError, match="not a checkpoint"):
        noisy_run(checkpoint=tmp_path / "model")


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 0},
        {"patience": 3},
        {"checkpoint_every": 2},
        {"log": "runs"},
        {"optimizer": optim.adam},
    ],
)
def test_bad_options(options):
    usual = {"optimizer": optim.sgd(0.1), "data": DATA, "key": KEY, "epochs": 1}
    with pytest.raises(ArgumentError):
        nn.fit(misfit, np.zeros(2), **usual | options)


def logged(folder):
    """An event file's records are a length, a checksum, an Event and another checksum."""
    (file,) = folder.iterdir()
    data = file.read_bytes()
    while data:
        end = 12 + int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12:end]), data[end + 4 :]
        yield from (((value.tag, event.step), value) for value in event.summary.value)


def test_tensorboard_gets_scalars_histograms_and_images(tmp_path):
    with nn.TensorBoard(tmp_path) as log:
        options = {"key": KEY, "epochs": 2, "log": log, "validate": lambda params: 7}
        nn.fit(lambda p, *_: p["w"].sum(), {"w": np.arange(3.0)}, optim.sgd(1.0), X, **options)
        log.image("field", X, 5)
    values = dict(logged(tmp_path))
    assert [values["loss", 1].simple_value, values["validation", 2].simple_value] == [3, 7]
    assert (values["params/w", 2].histo.num, values["params/w", 2].histo.min) == (3, -2)
    assert (values["field", 5].image.height, values["field", 5].image.width) == (10, 2)
