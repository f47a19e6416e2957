"""A job ends, says why, and leaves no process: Job.wait() checks the last."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest
from jobs import MPIEXEC, ON_RANKS

import covey

# The gate never opens, and holds a task for longer than a test waits.
BUSY = """
from covey.mpi import MPIPoolExecutor

def keep_busy(pool):
    for _ in range(9):
        pool.submit(gate.hold)
    gate.arrivals(2)
"""


@pytest.mark.parametrize(
    ("main", "status"),
    [
        ("keep_busy(pool := covey.ProcessPoolExecutor()); 1 / 0", 1),
        ("keep_busy(pool := covey.ProcessPoolExecutor()); sys.exit(7)", 7),
        ("keep_busy(pool := covey.ProcessPoolExecutor()); os._exit(9)", 9),
        ("keep_busy(pool := MPIPoolExecutor(2)); 1 / 0", 1),
    ],
    ids=["raise", "exit", "_exit", "no switch, raise"],
)
def test_the_end_of_the_script_ends_all_ranks(main, status, job):
    program = job(main, BUSY, [sys.executable]) if "MPI" in main else job(main, BUSY)
    assert program.wait() == status
    assert program.err.read_text().count("Traceback") == (status == 1)


def test_a_block_that_fails_waits_for_its_tasks_as_the_standard_one_does(job):
    program = job("""
        try:
            with covey.ProcessPoolExecutor() as pool:
                futures = [pool.submit(abs, -number) for number in range(50)]
                raise KeyError
        except KeyError:
            print(sum(future.result() for future in futures))
        """)
    assert program.output() == ["1225"]


def test_a_script_that_is_not_there_ends_all_ranks(launch):
    program = launch(MPIEXEC, "-n", "2", *ON_RANKS, "absent.py")
    assert program.wait() == 2
    assert program.err.read_text().count("can't open file") == 1


@pytest.mark.parametrize("victim", ["a rank", "the launcher"])
def test_a_signal_ends_the_job(victim, job, gate):
    program = job("with covey.ProcessPoolExecutor() as pool: keep_busy(pool)", BUSY)
    worker = gate.arrivals(3)[0]
    if victim == "a rank":
        os.kill(psutil.Process(worker).ppid(), signal.SIGKILL)
    else:
        os.kill(program.pid, signal.SIGTERM)
    program.wait()


def test_a_rank_that_mpi_has_left_alone_does_not_run_the_script(launch):
    program = launch(MPIEXEC, "-n", "1", "env", "OMPI_COMM_WORLD_SIZE=4", *ON_RANKS, "-c", "1 / 0")
    assert program.wait() == 1
    assert "one of 4 processes, but its MPI sees no other" in program.err.read_text()


def with_odd_rank(launch, *command):
    usual = *ON_RANKS, "--workers-per-rank", "1", "script.py"
    return launch(MPIEXEC, "-n", "2", *usual, ":", "-n", "1", *command, *usual[1:])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (
            "import sys; sys.implementation.name = 'pypy'",
            r"runs pypy 3\.\d+, and rank 0 runs cpython",
        ),
        ("import covey; covey._covey.version = '9.9'", r"has covey 9\.9, and rank 0 has 0\."),
    ],
    ids=["python", "covey"],
)
def test_another_version_names_its_rank(change, complaint, launch, write, host, tmp_path):
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd/sitecustomize.py").write_text(change)
    write("print('it ran')")
    program = with_odd_rank(launch, "env", "PYTHONPATH=odd", sys.executable)
    assert program.wait() == 1
    assert len(re.findall(f"rank 2 on {host} {complaint}", program.err.read_text())) == 1
    assert "it ran" not in program.out.read_text()


def test_a_covey_without_mpi_names_its_rank(launch, write, host, tmp_path):
    without = shutil.ignore_patterns("_covey_mpi*")
    shutil.copytree(Path(covey.__file__).parent, tmp_path / "odd/covey", ignore=without)
    write("pass")
    program = with_odd_rank(launch, "env", "PYTHONPATH=odd", sys.executable)
    assert program.wait() != 0
    assert f"rank 2 on {host} was installed without MPI" in program.err.read_text()


def test_a_missing_module_names_its_rank(launch, write, host, tmp_path):
    (tmp_path / "hiding").mkdir()
    (tmp_path / "hiding/sitecustomize.py").write_text("import sys; sys.modules['colorsys'] = None")
    write(
        f"""
        missing = "rank 2 on {host}.*ModuleNotFoundError.*colorsys"
        with covey.ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
            on_each(pool, 3)
            with raises(Exception, missing):
                while True:
                    list(pool.map(call, [colorsys.rgb_to_hsv] * 9, [0] * 9, [0] * 9, [0] * 9))
        with raises(covey.BrokenProcessPool, missing):
            with multiprocessing.get_context("spawn").Pool() as pool:
                on_each(pool, 3)
        with covey.Pool() as pool:
            print(on_each(pool, 3))
        """,
        "import colorsys",
    )
    program = with_odd_rank(launch, "env", f"PYTHONPATH={tmp_path}/hiding", sys.executable)
    assert program.wait() == 0, program.err.read_text()
    assert program.out.read_text() == "[0, 1, 2]\n"
