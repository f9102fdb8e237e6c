"""Sharded arrays in real MPI jobs. `make test-mpi` runs many more programs in them."""

import numpy as np
import pytest

import funcgrad as fg
from tests.distributed.launching import run_python
from tests.sharding import cases
from tests.support import assert_matches, sample

pytestmark = pytest.mark.slow


def run_job(scenario, ranks, folder, *arguments, **options):
    command = "-m", "tests.sharding.rank", scenario, str(folder), *arguments
    return run_python(*command, ranks=ranks, **options)


def assert_finished(job, ranks):
    assert (job.returncode, job.stdout.count("finished")) == (0, ranks), job.stderr


def save_results_of_one_process(names, folder):
    for name in names:
        f, point = cases.CASES[name]()
        fg.save(folder / name, cases.with_gradient(f)(*point))


def test_three_ranks_compute_save_and_notice_disagreements(tmp_path):
    assert_finished(run_job("features", 3, tmp_path), 3)
    x = sample((11, 6))
    assert_matches(fg.load(tmp_path / "state"), {"u": x, "blocks": x + 1j, "step": 3}, 0, 0)


def test_two_ranks_match_one_process(tmp_path):
    save_results_of_one_process(["wave_adjoint"], tmp_path)
    seeds = [f"{family}:{seed}" for family in ("sharded", "halos") for seed in (1, 2, 3)]
    assert_finished(run_job("programs", 2, tmp_path, "wave_adjoint", *seeds), 2)


def test_messages_between_gpus_do_not_pass_through_the_host(tmp_path):
    assert_finished(run_job("one_gpu_each", 2, tmp_path), 2)


def test_a_rank_that_reads_a_whole_array_alone_ends_the_job(tmp_path):
    job = run_job("reading_alone", 2, tmp_path)
    assert job.returncode != 0 and "TIMED OUT" not in job.stdout
    assert "Reading the whole of a split array" in job.stderr


def test_a_rank_killed_while_saving_leaves_the_old_file_whole(tmp_path):
    fg.save(tmp_path / "state", np.arange(3))
    job = run_job("killed_while_saving", 2, tmp_path)
    assert job.returncode != 0 and "TIMED OUT" not in job.stdout
    assert list(tmp_path.glob(".state.*/new")), "The job did not get as far as writing."
    assert_matches(fg.load(tmp_path / "state"), np.arange(3))
