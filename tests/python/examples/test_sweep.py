"""examples/python/sweep.py, whose whole job is killed at random moments until it finishes."""

import fcntl
import os
import random
import runpy
import sys
import time
from contextlib import suppress

import pytest
from jobs import MPIEXEC, ON_RANKS, Job
from support import METHODS, ROOT
from tasks import alive, eventually

SWEEP = ROOT / "examples/python/sweep.py"
TRIALS = 40
SEED = int(os.environ.get("COVEY_TEST_SEED", "2027"))

COMMANDS = {
    "ranks": [MPIEXEC, "-n", "3", *ON_RANKS, "--workers-per-rank", "1", SWEEP],
    **{method: [sys.executable, SWEEP, "--start-method", method] for method in METHODS},
}


@pytest.fixture(scope="module")
def right_lines():
    sweep = runpy.run_path(str(SWEEP))
    simulate = sweep["mean_outbreak"]
    return {f"{each}: {simulate(each, TRIALS):.1f} infected" for each in sweep["SCENARIOS"]}


def results_of(job):
    return {line for line in job.out.read_text().splitlines() if line.endswith(" infected")}


def await_results(job, count):
    eventually(lambda: not alive(job.pid) or len(results_of(job)) >= count)


def await_unlocking(path):
    """A killed rank keeps its lock for as long as one of its threads waits for the disk."""
    with suppress(FileNotFoundError), open(path, "r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)


@pytest.mark.parametrize("where", COMMANDS)
def test_it_finishes_with_the_right_results_however_often_it_is_killed(
    where, right_lines, tmp_path
):
    print("seed", SEED)
    chance = random.Random(f"{SEED} {where}")
    command = [*COMMANDS[where], "--trials", str(TRIALS)]
    total, given = len(right_lines), set()

    # The first kill comes as the job starts, and each other one after it has got further.
    for count in [0, *sorted(chance.sample(range(1, total * 3 // 4), 3))]:
        job = Job(tmp_path, *command)
        try:
            await_results(job, count)
            time.sleep(chance.uniform(0, 0.02 if count else 0.3))
        finally:
            job.close()  # SIGKILL to the launcher, the ranks and the workers
        await_unlocking(tmp_path / "sweep.db")
        print("killed after", len(results_of(job)), "results")
        assert len(results_of(job)) >= count, job.err.read_text()
        given |= results_of(job)

    job = Job(tmp_path, *command)
    try:
        assert job.wait() == 0, job.err.read_text()
    finally:
        job.close()
    *lines, summary = job.out.read_text().splitlines()
    assert sorted(lines) == sorted(right_lines)
    assert given <= right_lines
    assert int(summary.split()[1]) <= total - len(given), "it ran a finished scenario again"
