"""Where a task died, overran or is now; limits on memory; the grace; the timeline; other tools."""

import collections
import itertools
import json
import math
import os
import pickle
import signal
import time

import coverage
import faulty
import pytest
from support import ALL_KINDS, FORK, PROCESS_KINDS, drain, lazy_map, on, result, run, submit
from tasks import PATIENCE, die, echo, eventually, invert

import covey

MIB = 2**20


def failure(kind, job):
    with pytest.raises(kind) as caught:
        result(job)
    return caught.value


def functions_in(stack):
    return [line.rpartition(" in ")[2] for line in str(stack).splitlines() if line[:7] == "  File "]


@on(PROCESS_KINDS)
def test_a_crash_has_the_workers_stack_as_its_cause(make):
    pool = make(1)
    for _ in "the first worker", "its replacement":
        cause = failure(covey.WorkerDied, submit(pool, faulty.décode_row)).__cause__
        assert functions_in(cause) == ["décode_row", "read_nowhere", "string_at"]
        assert "    return ctypes.string_at(0)\n" in str(cause)


@on(PROCESS_KINDS, FORK)
def test_a_crash_shows_the_thread_that_crashed_and_a_kill_shows_none(make, gate):
    pool = make(1)
    cause = failure(covey.WorkerDied, submit(pool, faulty.crash_in_a_thread)).__cause__
    assert functions_in(cause)[-3:] == ["décode_row", "read_nowhere", "string_at"]
    job = submit(pool, faulty.wait_in, gate)
    (pid,) = gate.arrivals()
    assert eventually(job.stack)
    os.kill(pid, signal.SIGKILL)
    assert failure(covey.WorkerDied, job).__cause__ is None


@on(PROCESS_KINDS)
def test_a_time_limit_shows_a_task_that_holds_the_gil(make):
    pool = make(1).with_options(time_limit=0.2)

    def overrun():
        """On a loaded machine a worker may not get to run in the time that it has for its stack."""
        error = failure(covey.TimeLimitExceeded, submit(pool, faulty.backtrack))
        return functions_in(error.__cause__) == ["backtrack", "fullmatch"] and error

    error = pickle.loads(pickle.dumps(eventually(overrun)))
    assert (error.function, error.limit) == ("backtrack", 0.2)
    assert error.pid not in (None, os.getpid())


@on(ALL_KINDS)
def test_a_running_task_shows_its_stack_and_is_not_harmed(make, gate):
    pool = make(1)
    job, queued = submit(pool, faulty.wait_in, gate), submit(pool, echo, 1)
    gate.arrivals()
    for _ in range(20):
        assert functions_in(eventually(job.stack))[:2] == ["wait_in", "hold"]
    assert queued.stack() == ""
    gate.open()
    assert (result(job), job.stack()) == ("unharmed", "")
    assert covey.Future().stack() == ""


@on(PROCESS_KINDS, FORK)
def test_a_stack_needs_no_gil_and_a_builtin_has_one_too(make, gate):
    pool = make(2)
    busy, asleep = submit(pool, faulty.backtrack, gate), submit(pool, time.sleep, 1000)
    gate.arrivals()
    eventually(lambda: functions_in(busy.stack()) == ["backtrack", "fullmatch"])
    assert functions_in(eventually(asleep.stack)) == ["_serve"]
    assert busy.stop()
    assert asleep.stop()


@on(PROCESS_KINDS, FORK)
def test_a_crash_still_prints_where_faulthandler_was_asked_for(script):
    main = "import faulty; submit(make(1), faulty.décode_row)()"
    program = script(main, flags=["-X", "faulthandler"])
    assert program.wait() == 1
    printed, _, raised = program.err.read_text().partition("Stack of worker")
    assert "Fatal Python error: Segmentation fault" in printed
    assert "in read_nowhere" in printed
    assert "in read_nowhere" in raised


@on(PROCESS_KINDS)
def test_a_task_is_killed_at_its_memory_limit_and_never_retried(make, gate):
    owners = b"x" * 150 * MIB
    pool = make(1, memory_limit=100 * MIB, retries=2)
    error = failure(covey.MemoryLimitExceeded, submit(pool, faulty.grow, 200, gate))
    assert (error.function, error.limit) == ("grow", 100 * MIB)
    assert "memory limit of 100 MiB" in str(error)
    assert functions_in(error.__cause__)[:1] in (["grow"], [])
    stats = pool.stats()
    assert (stats.submitted, stats.failed, stats.retries) == (1, 1, 0)
    assert run(pool, time.sleep, 0.05) is None
    gate.open()
    assert run(pool.with_options(memory_limit=math.inf), faulty.grow, 200, gate) == 200
    del owners


@on(PROCESS_KINDS, FORK)
def test_a_grace_lets_a_task_and_its_programs_clean_up(make, gate, tmp_path):
    pool = make(1, grace=10 * PATIENCE)
    job = submit(pool, faulty.clean_up, gate, tmp_path / "mark")
    gate.arrivals()
    assert job.stop()
    failure(covey.TaskStopped, job)
    assert (tmp_path / "mark").read_text() == "clean"

    job = submit(pool, faulty.run_a_program_that_cleans_up, tmp_path)
    eventually((tmp_path / "ready").exists)
    assert job.stop()
    failure(covey.TaskStopped, job)
    assert (tmp_path / "done").exists()


@on(PROCESS_KINDS, FORK)
def test_a_grace_ends_in_a_kill_and_there_is_none_by_default(make, gate, tmp_path):
    pool = make(1)
    job = submit(pool, faulty.clean_up, gate, tmp_path / "mark")
    gate.arrivals()
    job.stop()
    failure(covey.TaskStopped, job)
    assert not (tmp_path / "mark").exists()

    job = submit(pool.with_options(grace=0.3), faulty.ignore_sigterm, gate)
    gate.arrivals(2)
    began = time.monotonic()
    job.stop()
    failure(covey.TaskStopped, job)
    assert time.monotonic() - began >= 0.3


@on(["ProcessPoolExecutor"], FORK)
def test_kill_workers_cuts_a_grace_short(make, gate):
    pool = make(1, grace=10 * PATIENCE)
    job = submit(pool, faulty.ignore_sigterm, gate)
    gate.arrivals()
    job.stop()
    pool.kill_workers()
    assert isinstance(job.exception(PATIENCE), covey.TaskStopped | covey.WorkerDied)


@on(PROCESS_KINDS, FORK)
@pytest.mark.parametrize("name", ["memory_limit", "grace"])
def test_a_bad_limit_is_refused(make, name):
    for value, kind in (-1, ValueError), (math.nan, ValueError), (b"1G", TypeError):
        with pytest.raises(kind, match=name):
            make(1, **{name: value})


def attempts_in(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]


@on(ALL_KINDS, FORK)
def test_a_trace_has_each_task_on_its_workers_row(make, tmp_path, monkeypatch):
    monkeypatch.setenv("COVEY_TRACE", str(tmp_path / "trace.json"))

    def oddly_named():
        pass

    oddly_named.__qualname__ = '"%s\\n\n\U0001f426'
    pool = make(2)
    assert list(lazy_map(pool)(echo, range(2000))) == list(range(2000))
    failure(ZeroDivisionError, submit(pool, invert, 0))
    run(pool, time.sleep, 0.05)
    run(pool, oddly_named)
    workers = {worker.tid for worker in pool.stats().workers}
    drain(pool)

    events = attempts_in(tmp_path / "trace.json")
    assert collections.Counter((event["name"], event["args"]["outcome"]) for event in events) == {
        ("echo", "succeeded"): 2000,
        ("invert", "failed"): 1,
        ("sleep", "succeeded"): 1,
        (oddly_named.__qualname__, "succeeded"): 1,
    }
    assert {event["tid"] for event in events} <= workers
    assert next(event["dur"] for event in events if event["name"] == "sleep") >= 50_000
    events.sort(key=lambda event: (event["tid"], event["ts"]))
    for one, later in itertools.pairwise(events):
        assert one["tid"] != later["tid"] or one["ts"] + one["dur"] <= later["ts"] + 0.0005


@on(PROCESS_KINDS, FORK)
def test_a_trace_has_each_attempt(make, gate, tmp_path, monkeypatch):
    monkeypatch.setenv("COVEY_TRACE", str(tmp_path / "trace.json"))
    pool = make(1, retries=1, memory_limit=100 * MIB)
    failure(covey.WorkerDied, submit(pool, die))
    failure(covey.MemoryLimitExceeded, submit(pool, faulty.grow, 200, gate))
    failure(covey.TimeLimitExceeded, submit(pool.with_options(time_limit=0.01), time.sleep, 99))
    drain(pool)
    assert [
        (event["name"], event["args"]["attempt"], event["args"]["outcome"])
        for event in attempts_in(tmp_path / "trace.json")
    ] == [
        ("die", 1, "crashed"),
        ("die", 2, "crashed"),
        ("grow", 1, "memory_limit"),
        ("sleep", 1, "overtime"),
    ]


@on(["ProcessPoolExecutor"], ["fork", "spawn"])
def test_a_run_starts_its_trace_anew_and_its_workers_pools_add_to_it(script, tmp_path, monkeypatch):
    monkeypatch.setenv("COVEY_TRACE", "trace.json")
    nested = "def nest():\n    with library.ThreadPoolExecutor() as pool: pool.submit(abs, 1)"
    for _ in range(2):
        script("for _ in range(2): submit(make(1), nest)()", nested).output()
        names = sorted(event["name"] for event in attempts_in(tmp_path / "trace.json"))
        assert names == ["abs", "abs", "nest", "nest"]


@on(ALL_KINDS, FORK)
def test_a_trace_that_cannot_be_written_fails_the_making_of_the_pool(make, monkeypatch):
    monkeypatch.setenv("COVEY_TRACE", "/nowhere/trace.json")
    with pytest.raises(OSError, match=r"/nowhere/trace\.json.*No such file"):
        make(1)


@on(PROCESS_KINDS, ["fork", "spawn"])
@pytest.mark.parametrize("sigterm", ["true", "false"])
def test_coverage_sees_what_workers_run_and_prints_nothing(script, tmp_path, sigterm):
    settings = f"[run]\nconcurrency = multiprocessing\nsigterm = {sigterm}\n"
    (tmp_path / ".coveragerc").write_text(settings)
    main = "with make(1) as pool: submit(pool, work)()"  # it warns of any worker that runs no task
    work = "def work():\n    return 'only in a worker'"
    assert script(main, work, flags=["-m", "coverage", "run"]).output() == []
    path = tmp_path / "script.py"
    line = path.read_text().splitlines().index("    return 'only in a worker'") + 1
    measured = set()
    for file in tmp_path.glob(".coverage.*"):
        data = coverage.CoverageData(file)
        data.read()
        measured.update(data.lines(str(path)) or ())
        data.close()
    assert line in measured
