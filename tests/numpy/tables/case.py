"""How the tables describe a call, and the data that they share."""

import dataclasses
from collections.abc import Callable

import numpy as np

import funcgrad as fg


@dataclasses.dataclass(frozen=True)
class Case:
    """`function(xp, *args, **kwargs)` uses `name` from a namespace. Its ndarrays are traced."""

    name: str
    function: Callable
    args: tuple = ()
    kwargs: dict = dataclasses.field(default_factory=dict)
    reference: Callable | None = None
    traceable: bool = True
    smooth: bool = True

    def gives(self, expected):
        """For a call that NumPy lacks: its result, or a function of the ndarrays that gives it."""
        reference = expected if callable(expected) else lambda *arrays: expected
        return dataclasses.replace(self, reference=reference)

    def untraceable(self):
        """The result's shape depends on values."""
        return dataclasses.replace(self, traceable=False)

    def rough(self):
        """Finite differences mean nothing here: there is a tie, a jump or a NaN."""
        return dataclasses.replace(self, smooth=False)

    @property
    def arrays(self):
        leaves = fg.tree.leaves((self.args, self.kwargs))
        return [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]

    def run(self, xp, *arrays):
        """Make the call with others in place of its ndarrays."""
        remaining = iter(arrays)
        args, kwargs = fg.tree.map(
            lambda leaf: next(remaining) if isinstance(leaf, np.ndarray) else leaf,
            (self.args, self.kwargs),
        )
        return self.function(xp, *args, **kwargs)

    def expected(self, *arrays):
        with np.errstate(all="ignore"):
            return self.reference(*arrays) if self.reference else self.run(np, *arrays)


class _Calls:
    """`call.sum(x, axis=0)` is the case for that call."""

    def __getattr__(self, name):
        def function(xp, /, *args, **kwargs):
            return getattr(xp, name)(*args, **kwargs)

        return lambda *args, **kwargs: Case(name, function, args, kwargs)


call = _Calls()


def using(name, function, *args):
    return Case(name, function, args)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float64)


_random = np.random.default_rng(7)
NAN, INF = np.nan, np.inf

NUMBER = np.array(0.7)
VECTOR = _random.normal(size=7)
SHORT = _random.normal(size=4)
TRIPLE = _random.normal(size=3)
LONG = _random.normal(size=70)
MATRIX = _random.normal(size=(3, 4))
TALL = _random.normal(size=(4, 2))
SQUARE = _random.normal(size=(4, 4))
CUBE = _random.normal(size=(2, 3, 4))
POSITIVE = _random.uniform(0.5, 2, size=(3, 4))
RISING = np.cumsum(_random.uniform(0.3, 1, size=7)) - 2
SINGLE = MATRIX.astype(np.float32)
COMPLEX = MATRIX + 1j * _random.normal(size=(3, 4))
WAVE = VECTOR + 1j * _random.normal(size=7)
INTEGERS = np.array([[3, -1, 4, 1], [-5, 9, 2, 6], [5, 3, 0, -8]])
BYTES = (INTEGERS * 14).astype(np.int8)
REPEATED = ints(3, 1, 4, 1, 5, 0, 3, 3, 2)
MASK = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool)
GAPS = np.where(MASK, MATRIX, NAN)
ALL_MISSING = np.array([[1.5, NAN, -2.0], [NAN, NAN, NAN]])
SPECIAL = floats(2.5, NAN, -INF, 0.0, INF, -1.0, NAN, 2.5)
EMPTY = np.zeros(0)
NO_ROWS = np.zeros((0, 3))
