import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import extend
from tests.support import assert_matches, sample


def element(index, x):
    return extend.select(x[index] > 0, extend.apply("log1p", x[index]), 0)


RULES = dict(
    result=lambda x: x,
    numpy=lambda x: np.log1p(np.maximum(x, 0)),
    element=element,
    jvp=lambda xs, ts: fnp.where(xs[0] > 0, ts[0] / (1 + xs[0]), 0),
)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_primitive_works_under_the_transforms(run, dtype):
    ramp, x = extend.primitive("ramp", **RULES), sample((30,), dtype)
    assert_matches(run(ramp, x.reshape(5, 6)), np.log1p(np.maximum(x, 0)).reshape(5, 6))
    assert_matches(run(fg.vmap(fg.grad(fg.grad(ramp))), x), np.where(x > 0, -((1 + x) ** -2), 0))


def test_a_linear_primitive_of_two_complex_operands(run):
    shifted_sum = extend.primitive(
        "shifted_sum",
        result=lambda x, y: x,
        numpy=lambda x, y: x + np.append(y[1:], 0),
        element=lambda index, x, y: x[index] + y[index[0] + 1],
        transpose=lambda c: (c, fnp.pad(c[:-1], (1, 0))),
    )
    z = sample(20, "complex128")
    assert_matches(run(shifted_sum, z, z), z + np.eye(20, k=1) @ z)
    jacobian = fg.jacrev(lambda y: shifted_sum(z, y), holomorphic=True)
    assert_matches(run(jacobian, z), np.eye(20, k=1, dtype=complex))


def test_a_primitive_defined_again_does_not_get_the_old_code():
    for factor in (2, 3):
        rules = {**RULES, "element": lambda index, x, factor=factor: x[index] * factor}
        assert fg.jit(extend.primitive("scale", **rules))(1.0) == factor


@pytest.mark.parametrize(
    ("change", "transform", "message"),
    [
        ({"numpy": lambda x: x[:1]}, lambda f: f, "numpy of ramp"),
        ({"element": lambda index, x: x[index] > 0}, fg.jit, "element of ramp"),
        ({"element": lambda index, x: x[0, 0]}, fg.jit, "needs 1 indices"),
        ({"element": lambda index, x: extend.apply("sinc", x[index])}, fg.jit, "one of"),
        ({"jvp": lambda xs, ts: ts[0][0]}, fg.jacfwd, "jvp of ramp"),
        ({"jvp": None}, fg.jacfwd, "no derivative"),
    ],
)
def test_a_bad_rule_raises(change, transform, message):
    with pytest.raises(fg.errors.FuncgradError, match=message):
        transform(extend.primitive("ramp", **RULES | change))(np.ones(3))
