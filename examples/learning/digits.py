"""Classify handwritten digits, and see what the transforms do with the trained network.

The 1,797 images of 8 x 8 come with scikit-learn (Alpaydin and Kaynak, UCI repository). 400 are held
out of all training.

    python examples/learning/digits.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax, nn, optim, random

KEY = random.key(0)
BATCH, ATTACK, CLIENTS = 64, 0.1, 4


def load():
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = np.float32(digits.images[order, ..., None] / 16), digits.target[order]
    return (images[400:], labels[400:]), (images[:400], labels[:400])


TRAINING, HELD_OUT = load()


class Classifier(nn.Module):
    def __init__(self, width=16):
        keys, options = random.split(KEY, 3), {"dtype": "float32"}
        self.first = nn.Conv(1, width, (3, 3), key=keys[0], **options)
        self.second = nn.Conv(width, 2 * width, (3, 3), key=keys[1], **options)
        self.head = nn.Linear(32 * width, 10, key=keys[2], **options)

    def __call__(self, images, key=None):
        maps = nn.max_pool(nn.relu(self.second(nn.relu(self.first(images)))), (2, 2))
        return self.head(nn.dropout(maps.reshape(*images.shape[:-3], -1), 0.3, key))


def loss(model, batch, key=None):
    return fnp.mean(nn.softmax_cross_entropy_with_integer_labels(model(batch[0], key), batch[1]))


def accuracy(model, images=HELD_OUT[0]):
    return float(np.mean(model(images).argmax(-1) == HELD_OUT[1]))


def train(model, loss, epochs):
    optimizer = optim.adamw(optim.cosine_decay_schedule(1e-2, epochs * len(TRAINING[1]) // BATCH))
    options = {"epochs": epochs, "batch_size": BATCH, "drop_remainder": True}
    return nn.fit(loss, model, optimizer, TRAINING, key=KEY, **options).params


@fg.jit
def attribution(model, image, label):
    """Integrated gradients (Sundararajan and others 2017): each pixel's share of a score."""
    slope = fg.grad(lambda image: model(image)[label])
    fractions = (np.arange(64, dtype="float32") + 0.5) / 64
    return image * fg.vmap(lambda fraction: slope(fraction * image))(fractions).mean(0)


def attacked(model, images, labels):
    """The fast gradient sign method (Goodfellow and others 2015)."""
    slope = fg.grad(lambda images: loss(model, (images, labels)))(images)
    return fnp.clip(images + ATTACK * fnp.sign(slope), 0, 1)


def adversarial_loss(model, batch, key):
    return loss(model, (attacked(lax.stop_gradient(model), *batch), batch[1]), key)


def privately_trained(epochs, limit=1.0, noise=1.0):
    """Clip each example's gradient and add noise to the sum (Abadi and others 2016)."""
    clip = optim.clip_by_global_norm(limit)

    @fg.jit
    def step(model, batch, key):
        each = fg.vmap(lambda example: clip.update(fg.grad(loss)(model, example), ())[0])(batch)
        total, unravel = fg.flatten_util.ravel_pytree(fg.tree.map(lambda g: g.sum(0), each))
        noisy = total + noise * limit * random.normal(key, total.shape, total.dtype)
        return optim.apply_updates(model, unravel(-0.5 * noisy / BATCH))

    model = Classifier()
    for epoch_key in random.split(KEY, epochs):
        order_key, noise_key = random.split(epoch_key)
        for number, batch in enumerate(nn.batches(TRAINING, BATCH, order_key, drop_remainder=True)):
            model = step(model, batch, random.fold_in(noise_key, number))
    return model


def federated(rounds):
    """Clients train on their own images, and share only weights (McMahan and others 2017)."""

    def descend(model, batch):
        return fg.tree.map(lambda w, g: w - 0.2 * g, model, fg.grad(loss)(model, batch)), None

    def one_round(model, batches):
        return lax.pmean(lax.scan(descend, model, batches)[0], "clients")

    shares = [x[: CLIENTS * 320].reshape(CLIENTS, 10, 32, *x.shape[1:]) for x in TRAINING]
    model, average = Classifier(), fg.pmap(one_round, "clients", in_axes=(None, 0), out_axes=None)
    for _ in range(rounds):
        model = average(model, shares)
    return model


def pruned(model, share):
    return fg.tree.map(
        lambda w: w * (abs(w) >= fnp.quantile(abs(w), share)) if w.ndim > 1 else w, model
    )


def quantised(model):
    def through_int8(w):
        unit = abs(w).max() / 127
        return fnp.round(w / unit).astype("int8") * unit

    return fg.tree.map(through_int8, model)


def distilled(teacher, epochs, temperature=4):
    """A network of a quarter the width learns the teacher's odds (Hinton and others 2015)."""

    def imitation(student, batch, _):
        odds = nn.softmax(teacher(batch[0]) / temperature)
        return fnp.mean(nn.kl_divergence(nn.log_softmax(student(batch[0]) / temperature), odds))

    return train(Classifier(width=4), imitation, epochs)


def accuracies(model, epochs):
    robust = train(model, adversarial_loss, epochs)
    return {
        "trained": accuracy(model),
        "under attack": accuracy(model, attacked(model, *HELD_OUT)),
        "adversarial training": accuracy(robust),
        "the same under attack": accuracy(robust, attacked(robust, *HELD_OUT)),
        "clipping and noise": accuracy(privately_trained(epochs)),
        "federated averaging": accuracy(federated(epochs)),
        "half the weights pruned": accuracy(pruned(model, 0.5)),
        "80% pruned": accuracy(pruned(model, 0.8)),
        "int8 weights": accuracy(quantised(model)),
        "distilled": accuracy(distilled(model, epochs)),
    }


def save_picture(model, table, path):
    figure = Figure((9, 3.2), layout="constrained")
    left, right = figure.subfigures(1, 2)
    fooling = attacked(model, *HELD_OUT)
    fooled = np.flatnonzero(model(fooling).argmax(-1) != HELD_OUT[1])[:5]
    images, labels, fooling = (x[fooled] for x in (*HELD_OUT, fooling))
    columns = left.subplots(3, 5, subplot_kw={"xticks": [], "yticks": []}).T
    for panels, image, label, changed in zip(columns, images, labels, fooling, strict=True):
        shares = attribution(model, image, label)
        panels[0].imshow(image, "gray_r")
        panels[1].imshow(shares, "RdBu_r", vmin=-abs(shares).max(), vmax=abs(shares).max())
        panels[2].imshow(changed, "gray_r")
        panels[2].set_xlabel(f"read as {model(changed).argmax()}")
    for panel, name in zip(columns[0], ("image", "attribution", "attacked"), strict=True):
        panel.set_ylabel(name)
    chart = right.subplots()
    chart.bar_label(
        chart.barh(list(table), [100 * x for x in table.values()]), fmt="%.1f", padding=2
    )
    chart.set(xlabel="held-out accuracy (%)", xlim=(0, 115), ylim=(len(table) - 0.4, -0.6))
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    model = train(Classifier(), loss, epochs=20)
    table = accuracies(model, epochs=20)
    for name, value in table.items():
        print(f"{name:26}{value:6.1%}")
    Path("output").mkdir(exist_ok=True)
    save_picture(model, table, "output/digits.png")
    assert table["trained"] >= 0.97
