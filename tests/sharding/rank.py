"""What each rank of a test job runs: python -m tests.sharding.rank SCENARIO FOLDER [ARGUMENTS]."""

import os
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
from funcgrad.errors import DistributedError
from funcgrad.sharding import NamedSharding
from funcgrad.sharding import PartitionSpec as P
from funcgrad.storage import slabs
from tests.backends.gpu.emulator import library as emulated
from tests.fuzz.worker import outcome_of
from tests.sharding import cases
from tests.support import assert_matches, sample

X = sample((11, 6))


def line(count=None, **options):
    return fg.make_mesh((count or fg.process_count(),), ("x",), **options)


def programs(folder, *names):
    """The folder has the results of one process. A random program is named as FAMILY:SEED."""
    for name in names:
        name, _, variant = name.partition(":")
        if variant.isdigit():
            outcome = outcome_of(name, int(variant), "cpu")
            assert not outcome.is_fault, outcome.details
            continue
        mesh = fg.make_mesh((2, fg.process_count() // 2), ("x", "y")) if variant else line()
        cases.check_case(name, mesh, fg.load(folder / name))


def features(folder):
    fg.config.check_passes = True
    u = cases.split(X, line())
    (shard,) = u.addressable_shards
    assert_matches(shard.data, np.array_split(X, fg.process_count())[fg.process_index()])
    if fg.process_index() == 0:
        # None of this may wait for the other ranks.
        assert "split by" in repr(u) and "all-reduce" in fg.jit(fnp.sum).lower(u).as_text()
        assert (2 * u).sharding == u.sharding
    gapped = u.at[9, 2].set(np.nan)
    found = gapped.max(0), u.min(), u.prod(0), u[3], u[::-1], fnp.linalg.norm(u), (u > 0).sum()
    expected = np.asarray(gapped).max(0), X.min(), X.prod(0), X[3], X[::-1], np.linalg.norm(X)
    assert_matches(found, (*expected, (X > 0).sum()))
    # Several shards on each rank, and sums among only some of the ranks.
    grid = fg.make_mesh((2, fg.process_count()), ("x", "y"))
    blocks = cases.split(X, grid)
    sums = fg.jit(lambda x: (x.sum(0), x.sum(1), fnp.roll(x, (5, 1), (0, 1)), x.T @ x))(blocks)
    assert_matches(sums, (X.sum(0), X.sum(1), np.roll(X, (5, 1), (0, 1)), X.T @ X))
    overlapped()
    overlapped_with_a_boundary()
    overlapped_in_place()
    ring = [(i, (i + 1) % fg.process_count()) for i in range(fg.process_count())]
    passed = fg.shard_map(lambda x: lax.ppermute(x, "x", ring), line(), P(None, "x"), P(None, "x"))
    assert_matches(passed(np.tile(X, 2)), np.roll(np.tile(X, 2), 12 // fg.process_count(), 1))
    fg.save(folder / "state", {"u": u, "blocks": blocks + 1j, "step": 3})
    like = {"u": blocks, "blocks": u + 1j, "step": 0}
    assert_matches(fg.load(folder / "state", like), {"u": X, "blocks": X + 1j, "step": 3})
    disagreements(u)


def overlapped():
    """Large enough for the inner rows to be computed between the start of a halo and its end."""

    def step(u):
        return np.roll(u, 1, 0) + np.roll(u, -2, 0) * np.roll(u, 1, -1)

    for shape in [(70 * fg.process_count(), 80), (5000 * fg.process_count(),)]:
        u = cases.split(x := sample(shape), line())
        assert_matches(fg.jit(step)(u), step(x), 0, 0)
        listing = fg.jit(step).lower(u).as_text("loops")
        during = listing[listing.index("MPI_Isend") : listing.index("MPI_Waitall")]
        assert f"kernel i0 < {shape[0] // fg.process_count() - 3}" in during


def overlapped_with_a_boundary():
    """The boundary's column needs the halo, and is computed before the kernel that is cut."""

    def step(u):
        u = np.roll(u, 1, 0) + np.roll(u, -1, 0) * u - np.roll(u, 1, 1) + np.roll(u, -1, 1)
        return u.at[:, 0].set(u[:, 1])

    u = cases.split(x := sample((70 * fg.process_count(), 80)), line())
    expected = np.roll(x, 1, 0) + np.roll(x, -1, 0) * x - np.roll(x, 1, 1) + np.roll(x, -1, 1)
    assert_matches(fg.jit(step)(u), expected[:, [1, *range(1, 80)]], 0, 0)
    listing = fg.jit(step).lower(u).as_text("loops")
    assert "kernel i0 < 68" in listing[listing.index("MPI_Isend") : listing.index("MPI_Waitall")]


def overlapped_in_place():
    """The older field of a leapfrog step is overwritten, unless its edge is being sent too."""

    def leapfrog(old, u):
        return u, np.roll(u, 1, 0) - old / 2 + np.roll(u, -1, 0) * u

    def with_both_sent(old, u):
        return u + np.roll(old, 1, 0), leapfrog(old, u)[1] / 4

    start = [sample((70 * fg.process_count(), 80), seed=seed) / 9 for seed in (0, 1)]
    fields = [cases.split(x, line()) for x in start]
    for step, count in (leapfrog, 1), (with_both_sent, 0):
        f = fg.jit(lambda *x, step=step: lax.fori_loop(0, 3, lambda _, y: step(*y), x))
        assert_matches(f(*fields), step(*step(*step(*start))), 0, 0)
        listing = f.lower(*fields).as_text("loops")
        during = listing[listing.index("MPI_Isend") : listing.index("MPI_Waitall")]
        assert "kernel i0 < 68" in during and during.count("move ") == count, listing


def disagreements(u):
    """Each is an error on all ranks, after which they can go on."""
    rank, total = fg.process_index(), fg.jit(lambda u, scale: (u * scale).sum())
    mistakes = [
        lambda: cases.split(np.ones(8 + rank), line()),
        lambda: cases.split(X, line(fg.process_count() * (1 + rank))),
        lambda: fg.device_put(X, NamedSharding(line(), P(None, "x") if rank else P("x"))),
        lambda: u.sum() if rank else u.max(),
    ]
    for mistake in mistakes:
        with pytest.raises(DistributedError, match="running something else"):
            mistake()
    copies = NamedSharding(line(), P())
    for mistake in (
        lambda: cases.split(X + rank, line()),
        lambda: total(u, float(rank)),
        lambda: fg.make_array_from_callback(X.shape, copies, lambda index: X[index] + rank),
    ):
        with pytest.raises(DistributedError, match="different numbers"):
            mistake()
    with pytest.raises(IndexError, match="Index 11"):
        fg.jit(lambda i: fnp.asarray(X)[i])(cases.split(np.arange(12), line()))
    # Only the first rank has a use for this index, and the others wait for its sum.
    with pytest.raises(IndexError, match="Index 6"):
        fg.jit(lambda u, i: u[0][i] + u.sum())(u, 6)
    assert_matches(total(u, 2.0), 2 * X.sum())


def one_gpu_each(folder):
    if not os.environ.get("FUNCGRAD_TEST_GPU"):
        sys.modules.update(emulated.modules())
    warnings.simplefilter("error", RuntimeWarning)
    mesh = line(backend="gpu")
    u = cases.split(X, mesh)
    assert u.addressable_shards[0].data.device == fg.devices("gpu")[fg.process_index()]
    step = fg.jit(lambda u: (fnp.roll(u, 1, 0) * u, u.sum(), u.max()))
    found = step(u)
    assert_matches(found, (np.roll(X, 1, 0) * X, X.sum(), X.max()))
    if not os.environ.get("FUNCGRAD_TEST_GPU"):
        emulated.COUNTS.clear()
        step(u)
        assert emulated.COUNTS["cuda.nccl.NcclCommunicator.send"] == 1
        assert emulated.COUNTS["cuda.nccl.NcclCommunicator.allReduce"] == 2
        assert not emulated.COUNTS["ndarray.get"], "Something was copied to the host."


def reading_alone(folder):
    u = cases.split(X, line())
    if fg.process_index() == 0:
        fg.device_get(u)


def killed_while_saving(folder):
    write = slabs._write_at

    def dying(path, parts):
        if fg.process_index() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        write(path, parts)

    slabs._write_at = dying
    fg.save(folder / "state", cases.split(X, line()))


if __name__ == "__main__":
    fg.distributed.initialize()
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
    print("finished")
