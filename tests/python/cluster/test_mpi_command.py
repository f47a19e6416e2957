"""python -m covey --mpi, on scripts that know nothing of it."""

import json
import os
import re
import sys

import pytest
from jobs import MPIEXEC, ON_RANKS
from support import ROOT, code_blocks


def test_each_pool_spreads_over_all_ranks_under_each_start_method(job):
    program = job(
        """
        print("the script runs on rank", rank())
        SCALE = 10
        os.environ["FRUIT"] = "quince"
        for method in "fork", "forkserver", "spawn":
            context = multiprocessing.get_context(method)
            with context.Pool(2) as pool:
                print(method, on_each(pool, 3), pool.map(scaled, [2]), pool.apply(Point, [7]).x)
        with concurrent.futures.ProcessPoolExecutor(2) as pool:
            assert pool._max_workers == 3
            with concurrent.futures.ThreadPoolExecutor(4) as threads:  # they open one pool
                threads.map(pool.submit, [int] * 4)
            print(on_each(pool, 3, os.getenv, "FRUIT"), pool.submit(lambda: SCALE).result())
            print(on_each(pool, 3, lambda: multiprocessing.current_process()._identity))
        with multiprocessing.Pool(1) as pool:
            print(pool.map(count, range(500)) == list(range(1, 501)))
            print(pool.apply(lambda: multiprocessing.current_process().name))
        """,
        """
        SCALE = 1
        seen = []

        class Point:
            def __init__(self, x):
                self.x = x

        def scaled(number):
            return SCALE * number

        def count(number):
            seen.append(number)
            return len(seen)
        """,
    )
    assert program.output() == [
        "the script runs on rank 0",
        "fork [0, 1, 2] [20] 7",
        "forkserver [0, 1, 2] [2] 7",
        "spawn [0, 1, 2] [2] 7",
        "['quince', 'quince', 'quince'] 10",
        "[(10,), (11,), (12,)]",
        "True",
        "SpawnPoolWorker-13",
    ]


@pytest.mark.parametrize("layout", ["one rank", "more ranks than CPUs", "a rank on each CPU"])
def test_the_job_has_one_worker_for_each_cpu(layout, launch, write):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("it needs two CPUs")
    both = f"{cpus[0]},{cpus[1]}"
    bindings = {"one rank": [both], "more ranks than CPUs": [both] * 3}.get(layout, cpus)
    write("""
        with covey.Pool(64) as pool:
            print(len(pool.stats().workers), on_each(pool, 2, os.getenv, "OMP_NUM_THREADS"))
        """)
    command = []
    for binding in bindings:
        command += [":", "-n", "1", "taskset", "-c", str(binding), *ON_RANKS, "script.py"]
    assert launch(MPIEXEC, *command[1:]).output() == ["2 ['1', '1']"]


def test_a_piped_program_takes_the_flags(launch, tmp_path):
    (tmp_path / "source").write_text(
        "import multiprocessing, time\n"
        "def nap(seconds): time.sleep(seconds)\n"
        "with multiprocessing.Pool() as pool:\n"
        "    try: pool.apply(nap, [600])\n"
        "    except Exception as error: print(type(error).__name__)\n"
        "    pool.map(abs, range(5))\n"
    )
    flags = "--time-limit", "2", "--summary", "--trace", "trace.json"
    with (tmp_path / "source").open() as source:
        program = launch(MPIEXEC, "-n", "2", *ON_RANKS, *flags, "-", stdin=source)
    assert program.wait() == 0
    assert program.out.read_text() == "TimeLimitExceeded\n"
    summary = r"covey: 6 tasks in 1 pool; 1 failure \(1 over the time limit\)[^\n]*\n"
    assert re.fullmatch(summary, program.err.read_text())
    events = json.loads((tmp_path / "trace.json").read_text())
    events = events["traceEvents"] if isinstance(events, dict) else events
    attempts = [(each["name"], each["args"]["outcome"]) for each in events if "dur" in each]
    assert sorted(attempts) == [("abs", "succeeded")] * 5 + [("nap", "overtime")]


def test_joblib_runs_on_the_ranks_and_keeps_a_memmap_in_its_file(job):
    program = job("""
        import covey.joblib, joblib, numpy
        ranks = numpy.memmap("ranks", int, "w+", shape=3)

        def note(ranks):
            ranks[rank()] = rank() + 1

        with joblib.parallel_config(backend="covey", n_jobs=3):
            joblib.Parallel()(joblib.delayed(meet)(gate.path, 3, note, ranks) for _ in range(3))
        print(ranks)
        """)
    assert program.output() == ["[1 2 3]"]


@pytest.mark.parametrize("block", code_blocks(ROOT / "docs/python/cluster.md"), ids=lambda _: "")
def test_a_block_of_the_manual_runs(block, launch, tmp_path):
    (tmp_path / "example.py").write_text(block)
    python = [sys.executable] if "covey.mpi" in block else ON_RANKS
    assert launch(MPIEXEC, "-n", "3", *python, "example.py").output()
