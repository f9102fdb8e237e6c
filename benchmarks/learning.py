"""Time a training step of three networks on funcgrad and on JAX, and measure attention's memory.

    python benchmarks/learning.py [NAME ...] [--peer-python PATH] [--rounds N]

A step is the loss, its gradient and an update by Adam. Both libraries run the same code, with their
own `lax.conv_general_dilated`, `lax.reduce_window` and `nn.dot_product_attention`. Ratios are JAX's
time over funcgrad's: above 1, funcgrad is faster. The name "memory" selects only that measurement.
"""

import argparse
import functools
import subprocess
import sys
from pathlib import Path

import numpy as np


def weights(rng, dtype, *shapes):
    return [(rng.normal(size=s) / np.sqrt(np.prod(s[:-1]))).astype(dtype) for s in shapes]


def burgers(lib, rng, dtype):
    """The residual of Burgers' equation at 2,048 points, for four hidden layers of 32."""
    xp = lib.numpy
    matrices = weights(rng, dtype, (2, 32), (32, 32), (32, 32), (32, 32), (32, 1))

    def u(params, t, x):
        h = xp.stack([t, x])
        for matrix, bias in params[:-1]:
            h = xp.tanh(h @ matrix + bias)
        return (h @ params[-1][0] + params[-1][1])[0]

    def residual(params, t, x):
        u_t, u_x = lib.grad(u, 1), lib.grad(u, 2)
        point = params, t, x
        return u_t(*point) + u(*point) * u_x(*point) - 0.01 * lib.grad(u_x, 2)(*point)

    def loss(params, points):
        return xp.mean(lib.vmap(residual, (None, 0, 0))(params, *points) ** 2)

    params = [(matrix, np.full(matrix.shape[1], 0.1, dtype)) for matrix in matrices]
    return loss, params, rng.uniform(-1, 1, (2, 2048)).astype(dtype)


def convolutional(lib, rng, dtype):
    """Two 3 x 3 convolutions with pooling, on 64 images of 28 x 28."""
    xp, lax = lib.numpy, lib.lax
    layout, window = ("NHWC", "HWIO", "NHWC"), (1, 2, 2, 1)

    def loss(params, batch):
        x, labels = batch
        for kernel in params[:2]:
            x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)
            x = lax.reduce_window(lib.nn.relu(x), -np.inf, lax.max, window, window, "VALID")
        return -xp.mean(labels * lib.nn.log_softmax(x.reshape(64, -1) @ params[2]))

    params = weights(rng, dtype, (3, 3, 1, 16), (3, 3, 16, 32), (7 * 7 * 32, 10))
    images = rng.normal(size=(64, 28, 28, 1)).astype(dtype)
    return loss, params, (images, np.eye(10, dtype=dtype)[rng.integers(10, size=64)])


def transformer(lib, rng, dtype):
    """A causal transformer block with 4 heads of 32, on 4 sequences of 512."""
    nn = lib.nn

    def loss(params, x):
        normal = nn.standardize(x)
        heads = [(normal @ matrix).reshape(4, 512, 4, 32) for matrix in params[:3]]
        x = x + nn.dot_product_attention(*heads, is_causal=True).reshape(x.shape) @ params[3]
        return lib.numpy.mean((x + nn.gelu(nn.standardize(x) @ params[4]) @ params[5]) ** 2)

    params = weights(rng, dtype, *[(128, 128)] * 4, (128, 256), (256, 128))
    return loss, params, rng.normal(size=(4, 512, 128)).astype(dtype)


def training_step(model, dtype, lib, rng):
    loss, params, batch = model(lib, rng, dtype)

    def step(params, mean, square, batch):
        value, gradient = lib.value_and_grad(loss)(params, batch)
        mean = lib.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = lib.tree.map(lambda v, g: 0.999 * v + 0.001 * g**2, square, gradient)

        def moved(x, m, v):
            return x - 1e-3 * m / (lib.numpy.sqrt(v) + 1e-8)

        return value, lib.tree.map(moved, params, mean, square), mean, square

    return step, (
        params,
        lib.tree.map(np.zeros_like, params),
        lib.tree.map(np.ones_like, params),
        batch,
    )


WORKLOADS = {
    f"{model.__name__}_{dtype}": (
        dtype[0] + dtype[-2:],
        functools.partial(training_step, model, dtype),
    )
    for model in (burgers, convolutional, transformer)
    for dtype in ("float64", "float32")
}


def megabytes(field):
    """A figure that Linux keeps for this process."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def attention_memory():
    """The peak above the idle process, with the inputs, the compiler and the results counted."""
    import funcgrad as fg

    layer = fg.nn.MultiHeadAttention(128, 4, key=fg.random.key(0), rotary=True)
    idle = megabytes("VmRSS")
    x = np.random.default_rng(0).normal(size=(8192, 128))
    gradient = fg.grad(lambda layer, x: (layer(x, is_causal=True) ** 2).mean(), (0, 1))
    assert np.isfinite(fg.jit(gradient)(layer, x)[1]).all()
    print(
        "Attention over 8,192 positions (4 heads of 32, float64), with its gradient: "
        f"{megabytes('VmHWM') - idle:.0f} MB above the idle {idle:.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help="workloads, f64, f32 or memory (default: all)")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has JAX")
    parser.add_argument("--rounds", default="1")
    options = parser.parse_args()
    if not options.only or "memory" in options.only:
        attention_memory()
    if options.only == ["memory"]:
        return 0
    command = [sys.executable, Path(__file__).with_name("compare.py"), *options.only]
    command += ["--suite", __file__, "--peer-python", options.peer_python]
    return subprocess.run([*command, "--rounds", options.rounds]).returncode


if __name__ == "__main__":
    sys.exit(main())
