"""The fuzzer can fail: each family catches a fault of its kind, and the command says so."""

import re

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
from funcgrad.backends.cpu import evaluator
from funcgrad.backends.cpu.tiling.wavefront import Wavefront
from funcgrad.core.tracer import Tracer
from funcgrad.partitioner import blocks
from tests.fuzz import test_fuzz
from tests.fuzz.__main__ import report
from tests.fuzz.families import FAMILIES, family_of, library
from tests.fuzz.worker import Outcome, outcome_of

pytestmark = pytest.mark.slow


def compiled_results_drift(jit):
    return lambda f, **options: jit(
        lambda *args: fg.tree.map(lambda x: x + x / 1000 if x.dtype.kind == "f" else x, f(*args)),
        **options,
    )


def empty_sums_are_one(total):
    return lambda x, *args, **options: total(x, *args, **options) + (x.size == 0)


def replay_is_one_bit_out(value_and_grad):
    return lambda f, argnums: (
        lambda x, z, steps: (
            f(x, z, steps),
            value_and_grad(f, argnums)(x, z * (1 + 2**-52), steps)[1],
        )
    )


def division_is_by_reciprocal(divide):
    return lambda x, y: x * divide(fnp.ones_like(x), y)


def successor_is_taken_to_be_larger(less_equal):
    return lambda x, y: x < y + 1 if x.dtype == getattr(y, "dtype", None) else less_equal(x, y)


def count_of_steps_wraps(fori_loop):
    return lambda lower, upper, body, start, **options: fori_loop(
        lower, lower + fnp.clip(fnp.subtract(upper, lower), 0, 9), body, start, **options
    )


def empty_loops_take_a_step(fori_loop):
    return lambda lower, upper, body, start, **options: fori_loop(
        lower, fnp.maximum(upper, lower + 1), body, start
    )


def squares_are_loaded_backwards(load):
    return lambda *arguments: load(*arguments)[::-1]


def tiles_do_not_lean(tiles):
    return lambda front, task, histories: front.seeds(task)


def sums_are_taken_in_turn(total):
    def in_turn(x, axis=None):
        if axis != 0:
            return total(x, axis)
        return lax.scan(lambda partial, row: (partial + row, None), fnp.zeros_like(x[0]), x)[0]

    return in_turn


def tiles_are_joined_backwards(join):
    return lambda parts, shares, axis: fnp.concatenate(parts[::-1], axis)


@pytest.mark.parametrize(
    ("family", "owner", "name", "fault"),
    [
        ("library", fg, "jit", compiled_results_drift),
        ("empty", Tracer, "sum", empty_sums_are_one),
        ("replay", fg, "value_and_grad", replay_is_one_bit_out),
        ("bits", Tracer, "__truediv__", division_is_by_reciprocal),
        ("integers", Tracer, "__le__", successor_is_taken_to_be_larger),
        ("bounds", lax, "fori_loop", count_of_steps_wraps),
        ("sweeps", lax, "fori_loop", empty_loops_take_a_step),
        ("grids", evaluator, "load_square", squares_are_loaded_backwards),
        ("stencils", Wavefront, "_tiles", tiles_do_not_lean),
        ("float32", Tracer, "sum", sums_are_taken_in_turn),
        ("sharded", blocks, "_interleaved", tiles_are_joined_backwards),
        ("halos", blocks, "_interleaved", tiles_are_joined_backwards),
    ],
)
def test_a_planted_fault_is_caught_by_its_numbers(family, owner, name, fault, monkeypatch):
    monkeypatch.setattr(owner, name, fault(getattr(owner, name)))
    outcomes = ((seed, outcome_of(family, seed, "cpu")) for seed in range(100))
    seed, outcome = next(pair for pair in outcomes if pair[1].is_fault)
    assert re.search("Arrays are not equal|Not equal to tolerance", outcome.details)
    monkeypatch.undo()
    assert outcome_of(family, seed, "cpu").verdict == "passed"


def test_a_fault_cannot_hide_among_inconclusive_seeds(monkeypatch):
    monkeypatch.setattr(library, "in_python", lambda f: lambda *point: [np.array(np.nan)])
    with pytest.raises(AssertionError, match="values not finite"):
        test_fuzz.check_seeds("library", range(3))


@pytest.mark.parametrize(
    ("verdicts", "status"),
    [
        (["passed"] * 9 + ["inconclusive: ill-conditioned"], 0),
        (["passed"] * 7 + ["inconclusive: ill-conditioned"] * 3, 1),
        (["inconclusive: out of memory"], 1),
        (["passed", "failed"], 1),
        (["passed", "crashed or hung"], 1),
    ],
)
def test_the_exit_status_judges_each_family_alone(verdicts, status):
    sound = dict.fromkeys(range(100, 1000), Outcome("passed"))
    assert report({"bits": sound, "library": dict(enumerate(map(Outcome, verdicts)))}) == status


def test_any_run_of_seeds_takes_every_family():
    assert set(map(family_of, range(7000, 7003 + len(FAMILIES)))) == set(FAMILIES)
