import pytest

import funcgrad as fg
from funcgrad import lax


def reverse_rules(x):
    for k in (1.0, 2.0, 3.0):
        scale = fg.custom_vjp(lambda y: k * y)  # noqa: B023
        scale.defvjp(lambda y: (scale(y), None), lambda _, g: (k * g,))  # noqa: B023
        x = scale(x)
    return x


def forward_rules_in_loops(x):
    for k in (1.0, 2.0, 3.0):
        scale = fg.custom_jvp(lambda y: k * y)  # noqa: B023
        scale.defjvp(lambda ys, ts: (scale(*ys), k * ts[0]))  # noqa: B023
        x = lax.fori_loop(0, 1, lambda _, y: scale(y), x)  # noqa: B023
    return x


@pytest.mark.parametrize("f", [reverse_rules, forward_rules_in_loops])
@pytest.mark.parametrize("transform", [lambda f: f, fg.jit])
def test_rules_made_in_a_python_loop_keep_their_own_values(f, transform):
    assert fg.value_and_grad(transform(f))(1.0) == (6, 6)


def test_a_rule_may_count_its_calls():
    count = 0

    def backward(_, cotangent):
        nonlocal count
        count += 1
        return (cotangent,)

    identity = fg.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), backward)
    assert fg.grad(lambda x: identity(identity(x)))(1.0) == 1
    assert count == 2
