"""The death of a worker costs one task, unless the pool has to break."""

import os
import pickle
import signal
import subprocess

import pytest
from support import FORK, PROCESS_KINDS, lazy_map, on, result, run, story, submit
from tasks import alive, die, die_at_first, die_if_negative, echo, eventually, invert, remember

import covey

every_way = on(PROCESS_KINDS)
forked = on(PROCESS_KINDS, FORK)


@every_way
def test_a_crash_names_its_process_signal_and_function(make):
    pool = make(1, initializer=remember, initargs=[7])
    pid = run(pool, os.getpid)
    with pytest.raises(covey.WorkerDied, match="SIGSEGV") as caught:
        run(pool, die)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, covey.BrokenProcessPool)
        assert (error.pid, error.signal) == (pid, signal.SIGSEGV)
        assert "die" in error.function
        assert error.function in str(error)
    assert run(pool, eval, "__import__('tasks').recall()") == 7


@every_way
@pytest.mark.parametrize("code", [0, 73])
def test_an_exit_gives_its_code(make, code):
    with pytest.raises(covey.WorkerDied) as caught:
        run(make(1), os._exit, code)
    assert (caught.value.exitcode, caught.value.signal) == (code, None)


@every_way
def test_other_tasks_go_on(make, gate):
    pool = make()
    held = [submit(pool, gate.hold, number) for number in range(2)]
    victim = gate.arrivals(2)[0]
    queued = [submit(pool, echo, number) for number in range(50)]
    os.kill(victim, signal.SIGKILL)
    assert [result(job) for job in queued] == list(range(50))
    gate.open()
    with pytest.raises(covey.WorkerDied):
        [result(job) for job in held]
    assert len(gate.pids()) == 2


@forked
def test_a_crash_in_a_map_comes_in_its_place(make):
    results = lazy_map(make())(die_if_negative, [*range(1000), -1, 7])
    assert [next(results) for _ in range(1000)] == list(range(1000))
    with pytest.raises(covey.WorkerDied, match="die_if_negative"):
        next(results)
    assert list(results) == ([7] if make.kind == "Pool" else [])


@on(["Pool"], FORK)
@pytest.mark.parametrize("chunksize", [None, 3])
def test_a_crash_reaches_the_error_callback(make, chunksize):
    errors = []
    job = make().map_async(die_if_negative, [1, -1, 2, 3], chunksize, None, errors.append)
    with pytest.raises(covey.WorkerDied, match="die_if_negative") as caught:
        result(job)
    assert errors == [caught.value]


def leave_a_child_and_die(gate):
    if os.fork() == 0:
        gate.hold()
        os._exit(0)
    die()


@forked
def test_a_death_is_seen_though_a_grandchild_lives(make, gate):
    with pytest.raises(covey.WorkerDied):
        run(make(1), leave_a_child_and_die, gate)


SLOW_MODULE = """
import multiprocessing, time, __main__
from tasks import die

if multiprocessing.parent_process() is None:
    __main__.submit(__main__.pool, die)
    time.sleep(0.5)  # The worker may be replaced now, or once the import is over.

def answer():
    return 7
"""


@forked
def test_a_replacement_can_import_what_its_owner_was_importing(script, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_MODULE)
    program = script("""
        with make(1) as pool:
            import slow
            print(submit(pool, slow.answer)())
        """)
    assert program.output() == ["7"]


@every_way
def test_on_crash_break_fails_everything(make, gate):
    pool = make(on_crash="break")
    held = submit(pool, gate.hold)
    (pid,) = gate.arrivals()
    for job in (submit(pool, die), held):
        with pytest.raises(covey.BrokenProcessPool):
            result(job)
    with pytest.raises(covey.BrokenProcessPool):
        run(pool, echo, 1)
    eventually(lambda: not alive(pid))


@every_way
def test_a_failing_initializer_gives_its_error(make):
    with pytest.raises(covey.BrokenProcessPool) as caught:
        run(make(initializer=invert, initargs=[0]), echo, 1)
    assert "ZeroDivisionError" in story(caught.value)


@forked
def test_an_initializer_that_crashes_does_not_loop(make):
    with pytest.raises(covey.BrokenProcessPool):
        run(make(initializer=die), echo, 1)


@every_way
def test_retries_repeat_a_crash_so_many_times(make, gate):
    pool = make(1, retries=2)
    assert run(pool, die_at_first, gate, 2) == "survived"
    with pytest.raises(covey.WorkerDied):
        run(pool, die_at_first, gate, 99)
    assert (len(gate.pids()), pool.stats().retries) == (6, 4)


@forked
def test_retries_for_one_map_and_never_for_an_exception(make, gate):
    pool = make(1)
    patient = pool.with_options(retries=1)
    assert list(patient.map(lambda n: die_at_first(gate, n), [1, 1])) == ["survived"] * 2
    with pytest.raises(ZeroDivisionError):
        run(patient, invert, 0)
    with pytest.raises(covey.WorkerDied):
        run(pool, die_at_first, gate, 4)
    assert pool.stats().retries == 1


@every_way
def test_a_time_limit_kills_the_task(make, gate):
    pool = make(1, time_limit=0.05)
    with pytest.raises(covey.TimeLimitExceeded) as caught:
        run(pool, gate.hold)
    assert not isinstance(caught.value, TimeoutError)
    eventually(lambda: not any(map(alive, gate.pids())))
    assert run(pool.with_options(time_limit=600), echo, 1) == 1


@forked
def test_a_views_limit_is_its_own_and_counts_from_the_start(make, gate):
    pool = make(2)
    held = submit(pool, gate.hold, 7)
    hasty = pool.with_options(time_limit=0.05)
    with pytest.raises(covey.TimeLimitExceeded):
        list(hasty.map(gate.hold, [1]))
    slow = [submit(hasty, gate.hold) for _ in range(25)]
    behind = submit(pool.with_options(time_limit=1), echo, 1)
    assert result(behind) == 1
    with pytest.raises(covey.TimeLimitExceeded):
        result(slow[-1])
    gate.open()
    assert result(held) == 7


@forked
def test_stop_kills_the_task_and_what_it_started(make, gate):
    pool = make(1)
    job = submit(pool, subprocess.run, ["sh", "-c", 'echo $$ >"$0"; exec sleep 90', gate.path])
    (grandchild,) = gate.arrivals()
    queued, after = submit(pool, gate.sign), submit(pool, echo, 1)
    assert (queued.stop(), job.stop()) == (True, True)
    with pytest.raises(covey.TaskStopped):
        result(job)
    with pytest.raises(covey.TaskStopped if make.kind == "Pool" else covey.CancelledError):
        result(queued)
    assert (result(after), after.stop(), result(after)) == (1, False, 1)
    eventually(lambda: not alive(grandchild))
    assert gate.pids() == [grandchild]


@on(["Pool"], FORK)
def test_stop_ends_a_whole_map(make, gate):
    pool = make()
    job = pool.map_async(gate.hold, range(100))
    gate.arrivals(2)
    assert job.stop()
    with pytest.raises(covey.TaskStopped):
        result(job)
    assert (run(pool, echo, 1), len(gate.pids())) == (1, 2)


@on(["ThreadPoolExecutor"])
def test_stop_cannot_end_a_running_thread(make, gate):
    pool = make(1)
    running, queued = pool.submit(gate.hold, 7), pool.submit(echo, 1)
    gate.arrivals()
    assert (running.stop(), queued.stop(), queued.cancelled()) == (False, True, True)
    gate.open()
    assert running.result() == 7
