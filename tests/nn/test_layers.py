"""Each layer against its formula in NumPy, and under the transforms."""

import copy
import pickle

import numpy as np
import pytest
from scipy import ndimage, special

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import nn
from funcgrad.errors import ArgumentError, ImmutableArrayError, ShapeError
from tests.support import assert_matches, sample

KEY = fg.random.key(0)


def linear(layer, x):
    return x @ layer.weight + layer.bias


def mlp(model, x):
    return linear(model.layers[1], np.tanh(linear(model.layers[0], x)))


def conv(mode):
    def formula(layer, x):
        result = np.zeros((*x.shape[:-1], len(layer.bias))) + layer.bias
        for i, o in np.ndindex(layer.weight.shape[-2:]):
            result[..., o] += ndimage.correlate(x[..., i], layer.weight[None, ..., i, o], mode=mode)
        return result

    return formula


def conv_transpose(layer, x):
    result = np.zeros((len(x), 2 * x.shape[1] + 1, len(layer.bias)))
    for position, tap in np.ndindex(x.shape[1], 3):
        result[:, 2 * position + tap] += x[:, position] @ layer.weight[2 - tap]
    return result[:, 1:-1] + layer.bias


def gru(layer, x):
    outputs = [np.zeros((len(x), 3))]
    for now in x.swapaxes(0, 1):
        a, b = linear(layer.input, now), linear(layer.hidden, outputs[-1])
        r, z = np.split(special.expit(a + b)[:, :6], 2, 1)
        outputs.append((1 - z) * np.tanh(a[:, 6:] + r * b[:, 6:]) + z * outputs[-1])
    return np.stack(outputs[1:], 1), outputs[-1]


def lstm(layer, x):
    outputs, cell = [np.zeros((len(x), 3))], 0
    for now in x.swapaxes(0, 1):
        i, f, g, o = np.split(linear(layer.input, now) + linear(layer.hidden, outputs[-1]), 4, 1)
        cell = special.expit(f) * cell + special.expit(i) * np.tanh(g)
        outputs.append(special.expit(o) * np.tanh(cell))
    return np.stack(outputs[1:], 1), (outputs[-1], cell)


def fourier(layer, x):
    spectrum = np.fft.rfft2(x, axes=(1, 2))
    mixed = np.zeros((*spectrum.shape[:-1], 3), complex)
    for j, k in np.ndindex(3, 2):
        mixed[:, j - 1, k] = spectrum[:, j - 1, k] @ (
            [1, 1j] @ layer.weight[:, j, k].swapaxes(0, 1)
        )
    return np.fft.irfft2(mixed, x.shape[1:3], (1, 2)) + linear(layer.local, x)


def attention(layer, x):
    def rotated(y):
        turns = np.exp(1j * np.arange(y.shape[1])[:, None, None] * np.array([1, 0.01]))
        return (y[..., :2] + 1j * y[..., 2:]) * turns

    parts = layer.query, layer.key, layer.value
    q, k, v = (linear(part, x).reshape(*x.shape[:2], 2, 4) for part in parts)
    scores = np.einsum("bthf,bshf->bhts", rotated(q), rotated(k).conj()).real / 2
    mixed = np.einsum("bhts,bshf->bthf", special.softmax(scores, -1), v)
    return linear(layer.output, mixed.reshape(x.shape))


def experts(layer, x):
    p = special.softmax(x @ layer.router.weight, -1)
    chosen = p >= np.sort(p)[..., -2:-1]
    gates = p * chosen / np.sum(p * chosen, -1, keepdims=True)
    each = [mlp(fg.tree.map(lambda leaf, e=e: leaf[e], layer.experts), x) for e in range(4)]
    balance = 4 * np.sum(chosen.mean((0, 1)) / 2 * p.mean((0, 1)))
    return np.einsum("bte,ebtf->btf", gates, each), balance


def rms_norm(layer, x):
    return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-5) * layer.scale


def layer_norm(layer, x):
    return rms_norm(layer, x - x.mean(-1, keepdims=True)) + layer.bias


# The layer, its arguments and options, the shape of an input, and the formula.
LAYERS = {
    "linear": (nn.Linear, (3, 2), {}, (2, 4, 3), linear),
    "mlp": (nn.MLP, ([3, 5, 2],), {}, (4, 3), mlp),
    "conv": (nn.Conv, (2, 5, (3, 3)), {}, (2, 4, 5, 2), conv("constant")),
    "circular": (
        nn.Conv,
        (1, 2, (3, 1, 3)),
        {"padding": "CIRCULAR"},
        (2, 4, 2, 3, 1),
        conv("wrap"),
    ),
    "transposed": (
        nn.ConvTranspose,
        (2, 3, (3,)),
        {"stride": 2, "padding": 1},
        (2, 4, 2),
        conv_transpose,
    ),
    "gru": (nn.GRU, (2, 3), {}, (2, 5, 2), gru),
    "lstm": (nn.LSTM, (2, 3), {}, (2, 5, 2), lstm),
    "fourier": (nn.FourierLayer, (2, 3, (2, 2)), {}, (2, 6, 5, 2), fourier),
    "attention": (nn.MultiHeadAttention, (8, 2), {"rotary": True}, (2, 5, 8), attention),
    "experts": (nn.MixtureOfExperts, (3, 5, 4), {"activation": fnp.tanh}, (2, 11, 3), experts),
    "rms norm": (lambda key, **options: nn.RMSNorm(5, **options), (), {}, (2, 5), rms_norm),
    "layer norm": (lambda key, **options: nn.LayerNorm(5, **options), (), {}, (2, 5), layer_norm),
}


def made(name, dtype="float64"):
    """The layer with random parameters, an input, and the formula."""
    make, arguments, options, shape, formula = LAYERS[name]
    layer, seeds = make(*arguments, key=KEY, dtype=dtype, **options), iter(range(1, 99))
    layer = fg.tree.map(lambda leaf: sample(leaf.shape, leaf.dtype, next(seeds)) / 2, layer)
    return layer, sample(shape, dtype), formula


@pytest.mark.parametrize("name", LAYERS)
def test_layer_follows_its_formula(name):
    layer, x, formula = made(name, "float32")
    with fg.disable_jit():
        assert_matches(layer(x), fg.tree.map(np.float32, formula(layer, x)))
        with pytest.raises(ShapeError, match="takes the shape"):
            layer(np.ones((*x.shape[:-1], 7)))


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_compiled_gradient_for_each_example(name):
    layer, x, formula = made(name)

    def total(layer, example):
        return fnp.sum(fnp.sin(fg.tree.leaves(layer(example))[0]))

    def expected(step):
        result = fg.tree.leaves(formula(fg.tree.map(lambda w: w + step * np.cos(w), layer), x))[0]
        return np.sin(result).reshape(len(x), -1).sum(1)

    values, gradients = fg.jit(fg.vmap(fg.value_and_grad(total), (None, 0)))(layer, x)
    pairs = zip(fg.tree.leaves(gradients), fg.tree.leaves(layer), strict=True)
    slopes = sum((g * np.cos(w)).reshape(len(x), -1).sum(1) for g, w in pairs)
    assert_matches(values, expected(0), 1e-12, 1e-12)
    assert_matches(slopes, (expected(1e-6) - expected(-1e-6)) / 2e-6, 1e-6, 1e-6)


def test_every_token_may_choose_the_same_experts():
    layer, x, formula = made("experts")
    x = x[:1, :1] + 1e-3 * x
    assert_matches(layer(x), formula(layer, x))


def test_a_recurrence_continues_from_its_state():
    layer, x, formula = made("lstm")
    outputs, state = formula(layer, x)
    with fg.disable_jit():
        assert_matches(layer(x[:, 2:], layer(x[:, :2])[1]), (outputs[:, 2:], state))
        assert_matches(layer.step(layer(x[:, :-1])[1], x[:, -1]), (state, outputs[:, -1]))
        assert_matches(layer(x[:, ::-1], reverse=True), (outputs[:, ::-1], state))


def test_batch_norm():
    layer, x = nn.BatchNorm(3, axis_name="batch"), sample((6, 2, 3)) * 3 + 1
    mean, variance = x.mean((0, 1)), x.var((0, 1))
    want = (
        (x - mean) / np.sqrt(variance + 1e-5),
        {"mean": 0.1 * mean, "variance": 0.9 + 0.1 * variance},
    )

    def train(layer, x):
        return layer(x, layer.initial_state(), training=True)

    assert_matches(train(layer.replace(axis_name=None), x), want)
    got, states = fg.vmap(train, (None, 0), axis_name="batch")(layer, x)
    assert_matches((got, fg.tree.map(lambda leaf: leaf[0], states)), want)
    state = {"mean": mean, "variance": variance}
    assert_matches(layer(x[0, 0], state, training=False), (want[0][0, 0], state))


def test_embedding_and_dropout(run):
    table = nn.Embedding(4, 3, key=KEY)
    assert_matches(run(table, [[3, 0]]), np.asarray(table.weight)[[[3, 0]], :])
    with pytest.raises(IndexError):
        run(table, [-1])
    dropped = np.asarray(run(lambda x: nn.dropout(x, 0.75, KEY), np.ones(4000)))
    assert set(dropped) == {0, 4}
    assert dropped.mean() == pytest.approx(1, abs=0.1)
    assert [nn.dropout(1.0, 0.5, None), nn.dropout(1.0, 1, KEY)] == [1, 0]


class Model(nn.Module):
    def __init__(self, key, gain=2.0):
        self.body = nn.Sequential(nn.Linear(2, 3, key=key), nn.relu, np.sum)
        self.shift = np.ones(())
        self.gain, self.sizes = gain, [2, 3]

    def __call__(self, x):
        return self.gain * self.body(x) + self.shift


def test_a_module_is_a_pytree_of_its_arrays(tmp_path):
    model, x = Model(KEY), np.array([1.0, -2.0])
    names = [fg.tree_util.keystr(path) for path, _ in fg.tree.leaves_with_path(model)]
    assert names == [".body.layers[0].weight", ".body.layers[0].bias", ".shift"]
    assert fg.tree.structure(fg.tree.map(lambda _: 0, model)) == fg.tree.structure(Model(KEY))
    call, hidden = fg.jit(lambda model: model(x)), np.maximum(x @ model.body.layers[0].weight, 0)
    for gain in (2.0, 3.0):
        assert_matches(call(model.replace(gain=gain)), gain * np.sum(hidden) + 1)
    fg.save(tmp_path / "model", model)
    like = fg.eval_shape(Model, fg.random.key(1))
    for twin in (
        fg.load(tmp_path / "model", like),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert twin(x) == model(x)
    with pytest.raises(ImmutableArrayError, match="replace"):
        model.gain = 1.0


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: nn.Linear(0, 2, key=KEY), ArgumentError),
        (lambda: nn.MLP(3, key=KEY), ArgumentError),
        (lambda: nn.Conv(1, 1, 3, key=KEY), ArgumentError),
        (lambda: nn.Conv(3, 4, (3,), groups=2, key=KEY), ShapeError),
        (lambda: nn.Conv(1, 1, (3,), padding="VALID", key=KEY)(np.ones((2, 1))), ShapeError),
        (lambda: nn.max_pool(np.ones((8, 8, 1)), 2), ArgumentError),
        (lambda: nn.FourierLayer(1, 1, (4,), key=KEY)(np.ones((6, 1))), ShapeError),
        (lambda: nn.MultiHeadAttention(6, 2, rotary=True, key=KEY), ShapeError),
        (lambda: nn.MixtureOfExperts(2, 2, 2, top_k=3, key=KEY), ArgumentError),
        (lambda: nn.BatchNorm(2)(np.ones(2), {}, training=True), ShapeError),
        (lambda: nn.dropout(1.0, 1.5, KEY), ArgumentError),
        (lambda: Model(KEY, gain={1}), ArgumentError),
        (lambda: Model(KEY).replace(gian=1), ArgumentError),
    ],
)
def test_mistakes(mistake, error):
    with pytest.raises(error):
        mistake()
