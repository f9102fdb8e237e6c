"""Every case and some random programs, on 2, 3 and 4 ranks: `make test-mpi` or `test-openmpi`."""

import pytest

from tests.sharding import cases
from tests.sharding.test_ranks import assert_finished, run_job, save_results_of_one_process

FAMILIES, SEEDS = ("sharded", "halos"), 20


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    save_results_of_one_process(cases.CASES, folder := tmp_path_factory.mktemp("results"))
    return folder


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_ranks_match_one_process(ranks, results):
    in_blocks = ["heat_2d:blocks", "spectral_step:blocks"] * (ranks == 4)
    seeds = [f"{family}:{SEEDS * ranks + n}" for family in FAMILIES for n in range(SEEDS)]
    job = run_job("programs", ranks, results, *cases.CASES, *in_blocks, *seeds, seconds=900)
    assert_finished(job, ranks)
