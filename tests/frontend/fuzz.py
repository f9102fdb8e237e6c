"""Compares random imperative programs with plain Python.

    python -m tests.frontend.fuzz MINUTES --seed N

It fails on any mismatch, and if more than a small share of the programs is refused or chaotic.
"""

import argparse
import copy
import itertools
import linecache
import math
import random
import time
import traceback
from collections import Counter

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.errors import UnsupportedCodeError
from funcgrad.frontend import function as imperative
from funcgrad.frontend import prefixes
from tests.backends.cpu import stress
from tests.frontend.plain import assert_same

LARGEST_UNCHECKED_SHARE = 0.1
LARGEST_UNSCALED_RESULT = 10
# Most formulas are bounded and smooth, so that rounding errors do not grow into other branches.
RULES = {
    "vector": ["a", "b", "c"],
    "row": [
        "{vector}",
        "{vector}",
        "m[{index}]",
        "m[:, {index}]",
        "{vector}[::-1]",
        "m.T[{index}]",
    ],
    "index": ["{counter} % N", "{digit}", "-1", "({counter} + {digit}) % N", "p[{counter} % N]"],
    "digit": list("012345"),
    "real": ["s", "t", "state.x"],
    "element": ["{row}[{index}]", "m[{index}, {index}]", "{real}"],
    "number": [
        *("{element}", "{element}", "0.375", "math.sin({number} + {number})", "0.5 * {number}"),
        *("min({number}, {number})", "({number} if {test} else {number})", "{array}.mean()"),
        *(
            "np.cos({row}[{span}].sum() / N)",
            "np.sin({row}[{mask}].sum() / N)",
            "helper({row}, {number})",
        ),
        "np.tanh({row}[:k % N] @ {row}[:k % N] / N)",
    ],
    "span": ["{index}:", ":{index}", "{index}:{index}", "{index}::2", "{index}::-1", "k:k + 2"],
    "mask": ["{row} > 0.1234", "p > {digit}", "{row} < {number} - 0.0123"],
    "array": [
        *("np.sin({row} + {number})", "(0.5 * {row} - 0.25 * {row})", "{row}.copy()", "{row}[p]"),
        *("np.roll({row}, 1)", "np.where({mask}, {row}, {number})"),
    ],
    "test": [
        *("{number} > 0.1234", "{counter} % 3 == 1", "not {test}", "({test} and {test})"),
        *("({test} or {test})", "-0.4321 < {number} < 0.4321"),
    ],
    "statement": [
        *("{real} = {number}", "{element} = {number}", "{element} = {number}", "k += 1"),
        *("{element} -= 0.25 * {number}", "{vector} = {array}", "{vector} = {row}"),
        *(
            "np.positive({row}, out={row})",
            "{row}[{span}] = {number}",
            "{row}[{span}] *= 0.5",
            "k = {index} % N",
        ),
        *("{row}[{mask}] = {number}", "{row}[{mask}] *= -0.5", "{row}[p] = {array}"),
        *("a, b = b, a", "a, b, c = b, c, a", "{vector} *= 0.75", "np.sin({row}, out={row})"),
        *(
            "b[1:] = b[:-1]",
            "{row}[1:] -= 0.5 * {row}[:-1]",
            "c[:k % N] = c[:k % N][::-1]",
            "np.negative({row}[:k % N][::-1], {row}[:k % N])",
            "log.append({number})",
        ),
        *("np.add.at({row}, p, 0.125)", "state.v, {vector} = {array}, state.v", "{row}.sort()"),
        *(
            "{row}[{own}] = {number}",
            "a[{own}] = 0.5 * a[{own} - 1] + 0.25 * {element}",
            "m[{own}, {own}] = 0.5 * m[{own} - 1, {own}]",
            "m[{own}, {own}] = np.sin(m[{own}, {own}] + {row}[{own}])",
        ),
    ],
}
HEADER = """
def helper(v, x):
    for i in range(4):
        if v[i] > x + 0.0123:
            return v[i]
    return 0.5 * x

def program(a, b, m, p, s, n, state):
    c, t, k, log = np.zeros(N), 0.25, 0, []
"""
# With more elements than fit in registers, other parts of the compiler are at work.
SIZE = 17


class State:
    def __init__(self, x, v):
        self.x, self.v = x, v


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        # The variables of the loops around the present statement. All stay below SIZE.
        self.counters = []

    def phrase(self, rule, depth=0):
        if rule == "counter":
            return self.random.choice(["k", "n", *self.counters * 2])
        if rule == "own":
            return self.random.choice(self.counters[-2:] or ["0"])
        text = self.random.choice(RULES[rule][: 2 if depth > 3 else None])
        parts = text.replace("}", "{").split("{")
        parts[1::2] = [self.phrase(name, depth + 1) for name in parts[1::2]]
        return "".join(parts)

    def block(self, depth, size):
        statements = (self.statement(depth) for _ in range(self.random.randint(1, size)))
        return ["    " + line for lines in statements for line in lines]

    def statement(self, depth):
        kind = self.random.random() if depth < 3 else 1
        if kind < 0.25:
            return self.loop(depth)
        if kind < 0.37:
            lines = [f"if {self.phrase('test')}:", *self.block(depth + 1, 2)]
            return lines + ["else:", *self.block(depth + 1, 2)] * self.random.randint(0, 1)
        if kind < 0.45 and self.counters:
            jump = self.random.choice(["break", "continue", "return a, b, c, -t, k, log"])
            return [f"if {self.phrase('test')}:", f"    {jump}"]
        return [self.phrase("statement")]

    def loop(self, depth):
        name = f"i{depth}"
        heads = ["N", "1, N", "1, N", "n", f"{self.phrase('own')}, N", "N - 1, -1, -2", "2"]
        lines = [f"for {name} in range({self.random.choice(heads)}):"]
        if self.random.random() < 0.15:
            test = f"while {name} < 5 and {self.phrase('test')}:"
            lines = [f"{name} = 0", test, f"    {name} += 1"]
        self.counters.append(name)
        lines += self.block(depth + 1, 3)
        self.counters.pop()
        return lines

    def source(self):
        return HEADER + "\n".join([*self.block(0, 5), "    return a, b, c, t, k, log\n"])


def function_from(source, name):
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    variables = {"np": np, "math": math, "N": SIZE, "__name__": "fuzzed"}
    exec(compile(source, name, "exec"), variables)
    return variables["program"]


def arguments(seed):
    rng = np.random.default_rng(seed)
    a, b, v = (rng.uniform(-1, 1, SIZE) for _ in range(3))
    m, picks = rng.uniform(-1, 1, (SIZE, SIZE)), rng.integers(0, SIZE, SIZE)
    b = a if rng.random() < 0.1 else b
    return a, b, m, picks, 0.3, int(rng.integers(0, SIZE)), State(-0.2, v)


def compare_gradient(function, args):
    def results(m):
        a, b, c, t, _, _ = function(*copy.deepcopy(args[:2]), m, *copy.deepcopy(args[3:]))
        return np.vstack([a + 2 * b + 3 * c + t, m])

    # Rounding hides a small step in a huge result from the differences, so that counts relatively.
    scale = np.maximum(1, np.abs(results(args[2].copy())) / LARGEST_UNSCALED_RESULT)

    def loss(m):
        return np.sin(results(m) / scale).sum()

    m, direction = args[2], np.random.default_rng(0).normal(size=args[2].shape)
    low, middle, high = (loss(m + step * direction) for step in (-1e-6, 0, 1e-6))
    # At a kink or a jump, the differences on the two sides disagree.
    if abs(low + high - 2 * middle) < 1e-9:
        slope = np.sum(fg.grad(fg.imperative(loss))(m) * direction)
        np.testing.assert_allclose(slope, (high - low) / 2e-6, rtol=1e-4, atol=1e-5)


def is_chaotic(function, data):
    """Whether plain Python's own result does not survive a change in the last digits."""
    exact, nudged = arguments(data), arguments(data)
    for array in *nudged[:3], nudged[-1].v:
        array *= 1 + 1e-14
    try:
        assert_same([function(*nudged), nudged], [function(*exact), exact], rtol=1e-9)
    except AssertionError:
        return True
    return False


def trial(seed):
    """Returns "passed", "failed", "refused" or "chaotic"."""
    with pytest.MonkeyPatch.context() as patch:
        # A third of the programs take the paths of large ones.
        if seed % 3 == 0:
            stress.split_every_kernel(patch)
            patch.setattr(imperative, "_FIRST_SLICE_ROOM", 2)
            patch.setattr(prefixes, "_SMALLEST_GUESSED", 2)
            patch.setattr(prefixes, "_SMALLEST_BOUND", 2)
            patch.setattr(prefixes, "_SORTED_LENGTHS", (2,))
            patch.setattr(prefixes, "_LEAST_SAVING", 2)
        return outcome_of(seed)


def outcome_of(seed):
    source = Writer(seed).source()
    function = function_from(source, f"<program {seed}>")
    compiled = fg.imperative(function)
    try:
        for data in (seed, 0), (seed, 1):
            if is_chaotic(function, data):
                return "chaotic"
            ours, theirs = arguments(data), arguments(data)
            expected = function(*theirs)
            assert_same([compiled(*ours), ours], [expected, theirs], rtol=1e-8)
        if seed % 4 == 0:
            compare_gradient(function, arguments(seed))
    except UnsupportedCodeError:
        return "refused"
    except Exception:
        print(f"Program {seed}:\n{source[len(HEADER) :]}{traceback.format_exc(-3)}", flush=True)
        return "failed"
    return "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("minutes", type=float)
    parser.add_argument("--seed", type=int, default=0)
    options, outcomes = parser.parse_args(), Counter()
    end = time.monotonic() + 60 * options.minutes
    for seed in itertools.count(options.seed * 1_000_000):
        outcomes[trial(seed)] += 1
        if time.monotonic() > end:
            break
    print(dict(outcomes))
    unchecked = outcomes["refused"] + outcomes["chaotic"]
    return outcomes["failed"] > 0 or unchecked > LARGEST_UNCHECKED_SHARE * outcomes.total()


if __name__ == "__main__":
    raise SystemExit(main())
