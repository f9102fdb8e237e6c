import pytest

import funcgrad as fg

GROWING = [
    lambda n: n**30,
    lambda n: 7 ** (3 * n),
    lambda n: n << 62,
    lambda n: -n * 10**18,
    lambda n: n**10 * n**9,
]


@pytest.mark.parametrize("f", GROWING)
def test_a_traced_integer_is_right_or_raises(f):
    assert int(fg.jit(f)(1)) == f(1)
    with pytest.raises(OverflowError, match="outgrew 64 bits"):
        fg.jit(f)(10)
