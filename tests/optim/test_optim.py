"""Each optimiser against its published update rule, written out in NumPy."""

import numpy as np
import pytest

import funcgrad as fg
from funcgrad import optim
from funcgrad.errors import ArgumentError, ShapeError
from tests.support import assert_matches

RATE, START, STEPS = 0.05, np.array([1.0, -2.0, 0.5]), 6


def gradient(x):
    return x**3 - 0.3


# A rule takes the step number from 1, the point and two statistics, and gives all but the first.
def momentum(t, x, m, v):
    m = 0.9 * m - RATE * gradient(x)
    return x + m, m, v


def nesterov(t, x, m, v):
    """Sutskever and others (2013), where `x` is their look-ahead point."""
    point = x - 0.9 * m
    m = 0.9 * m - RATE * gradient(x)
    return point + m + 0.9 * m, m, v


def adagrad(t, x, m, v):
    v = v + gradient(x) ** 2
    return x - RATE * gradient(x) / np.sqrt(v), m, v


def adadelta(t, x, m, v):
    v = 0.9 * v + 0.1 * gradient(x) ** 2
    step = -np.sqrt(m + 1e-6) / np.sqrt(v + 1e-6) * gradient(x)
    return x + step, 0.9 * m + 0.1 * step**2, v


def rmsprop(t, x, m, v, centered=False):
    m, v = 0.9 * m + 0.1 * gradient(x), 0.9 * v + 0.1 * gradient(x) ** 2
    return x - RATE * gradient(x) / np.sqrt(v - centered * m**2 + 1e-8), m, v


def adam(t, x, m, v, decay=0.0, look_ahead=False):
    g = gradient(x)
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
    mean = m / (1 - 0.9**t)
    if look_ahead:
        mean = 0.9 * m / (1 - 0.9 ** (t + 1)) + 0.1 * g / (1 - 0.9**t)
    return x - RATE * (mean / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + decay * x), m, v


def clipped(t, x, m, v):
    return x - RATE / t * gradient(x) / max(1, np.linalg.norm(gradient(x)) / 6), m, v


RULES = {
    "sgd": (optim.sgd(RATE), lambda t, x, m, v: (x - RATE * gradient(x), m, v)),
    "momentum": (optim.sgd(RATE, 0.9), momentum),
    "nesterov": (optim.sgd(RATE, 0.9, nesterov=True), nesterov),
    "adagrad": (optim.adagrad(RATE, 0.0, 0.0), adagrad),
    "adadelta": (optim.adadelta(), adadelta),
    "rmsprop": (optim.rmsprop(RATE), rmsprop),
    "centered": (optim.rmsprop(RATE, centered=True), lambda *now: rmsprop(*now, centered=True)),
    "adam": (optim.adam(RATE), adam),
    "adamw": (optim.adamw(RATE, weight_decay=0.2), lambda *now: adam(*now, decay=0.2)),
    "nadam": (optim.nadam(RATE), lambda *now: adam(*now, look_ahead=True)),
    "chain": (
        optim.chain(optim.clip_by_global_norm(6), optim.sgd(lambda count: RATE / (count + 1))),
        clipped,
    ),
}


def descend(optimizer, start):
    def step(carry, _):
        params, state = carry
        updates, state = optimizer.update(fg.tree.map(gradient, params), state, params)
        return (optim.apply_updates(params, updates), state), None

    params = {"head": start[0], "tail": (start[1:],)}
    (params, _), _ = fg.lax.scan(step, (params, optimizer.init(params)), length=STEPS)
    return fg.numpy.append(params["head"], params["tail"][0])


@pytest.mark.parametrize("name", RULES)
def test_published_rule(name):
    optimizer, rule = RULES[name]
    now = START, 0, 0
    for t in range(1, STEPS + 1):
        now = rule(t, *now)
    assert_matches(descend(optimizer, START), now[0])
    with fg.disable_jit():
        assert_matches(descend(optimizer, START.astype("float32")), now[0].astype("float32"))


def test_the_learning_rate_has_a_derivative():
    fg.test_util.check_grads(lambda rate: descend(optim.adam(rate), START), (0.05,), 1)


def test_adam_scales_a_complex_gradient_by_its_magnitude():
    optimizer = optim.adam(1.0, eps=0.0)
    assert_matches(optimizer.update(3 + 4j, optimizer.init(0j))[0], -0.6 - 0.8j)


def test_clipping_and_masks():
    huge = {"a": np.float32(3e30), "b": np.float32(4e30)}
    assert_matches(optim.clip_by_global_norm(1).update(huge, ())[0], list(np.float32([0.6, 0.8])))
    assert optim.clip_by_global_norm(1).update(np.zeros(2), ())[0].tolist() == [0, 0]
    assert optim.clip(1).update(START, ())[0].tolist() == [1, -1, 0.5]
    layer = fg.nn.LayerNorm(1).replace(bias=np.ones(1))
    flags = fg.tree.unflatten(fg.tree.structure(layer), [True, False])
    for mask in (flags, lambda params: flags):
        decayed, _ = optim.add_decayed_weights(0.5, mask).update(layer, (), layer)
        assert (decayed.scale.item(), decayed.bias.item()) == (1.5, 1)


@pytest.mark.parametrize(
    ("schedule", "want"),
    [
        (optim.constant_schedule(2), [2, 2, 2, 2, 2]),
        (optim.linear_schedule(1, 3, 2, transition_begin=1), [1, 1, 2, 3, 3]),
        (optim.polynomial_schedule(5, 1, 2, 2), [5, 2, 1, 1, 1]),
        (optim.exponential_decay(16, 2, 0.25, end_value=3), [16, 8, 4, 3, 3]),
        (optim.exponential_decay(16, 2, 0.25, staircase=True), [16, 16, 4, 4, 1]),
        (optim.cosine_decay_schedule(8, 3, alpha=0.5), [8, 7, 5, 4, 4]),
        (optim.warmup_cosine_decay_schedule(0, 4, 2, 4, 2), [0, 2, 4, 3, 2]),
        (optim.piecewise_constant_schedule(1, {1: 2, 3: 5}), [1, 2, 2, 10, 10]),
    ],
)
def test_schedules(schedule, want):
    np.testing.assert_allclose([schedule(count) for count in range(5)], want)
    np.testing.assert_allclose(fg.vmap(schedule)(np.arange(5)), want)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: optim.adam(0.1, b2=1.0), ArgumentError),
        (lambda: optim.sgd(0.1, nesterov=True), ArgumentError),
        (lambda: optim.clip_by_global_norm(-1), ArgumentError),
        (lambda: optim.cosine_decay_schedule(1, 0), ArgumentError),
        (lambda: optim.adamw(0.1).update(START, optim.adamw(0.1).init(START)), ArgumentError),
        (lambda: optim.adam(0.1).update(START, START), ArgumentError),
        (lambda: optim.apply_updates(START, np.ones((2, 3))), ShapeError),
    ],
)
def test_mistakes(mistake, error):
    with pytest.raises(error):
        mistake()
