"""Deaths between tasks, replacements that never get ready, and kills that are cut short."""

import os
import signal
import sys
import time

import psutil
import pytest
from support import FORK, PROCESS_KINDS, drain, on, result, run, submit
from tasks import alive, die, echo, eventually, recall, remember

import covey

EXECUTOR = ["ProcessPoolExecutor"]


def kill_an_idle_worker(pool):
    """Returns once its replacement has started."""
    pid, restarts = run(pool, os.getpid), pool.stats().restarts
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: pool.stats().restarts > restarts)
    return pid


@on(EXECUTOR)
def test_the_next_task_hears_that_the_only_workers_state_is_lost(make):
    pool = make(1, initializer=remember, initargs=["initial"])
    run(pool, remember, "changed")
    pid = kill_an_idle_worker(pool)
    first, second = submit(pool, recall), submit(pool, recall)
    with pytest.raises(covey.WorkerDied, match=r"recall: .*SIGKILL.* state") as caught:
        result(first)
    assert (caught.value.pid, caught.value.signal) == (pid, signal.SIGKILL)
    assert result(second) == "initial"
    assert pool.stats().crashed == 1


@on(EXECUTOR, FORK)
def test_it_does_so_too_if_it_was_queued_before_the_death_was_known(make):
    pool = make(1, initializer=remember, initargs=["initial"])
    worker = psutil.Process(run(pool, os.getpid))
    worker.suspend()
    eventually(lambda: worker.status() == psutil.STATUS_STOPPED)
    outcomes = pool.map(echo, range(3), return_exceptions=True)
    worker.kill()
    assert isinstance(next(outcomes), covey.WorkerDied)
    assert list(outcomes) == [1, 2]


@on(EXECUTOR, FORK)
def test_a_death_that_a_task_has_heard_of_costs_no_other(make, caplog):
    pool = make(1, initializer=remember, initargs=["initial"])
    with pytest.raises(covey.WorkerDied):
        run(pool, die)
    assert run(pool, recall) == "initial"
    drain(pool)
    assert caplog.messages == []


@on(PROCESS_KINDS, FORK)
@pytest.mark.parametrize("workers, initializer", [(1, None), (2, int)])
def test_any_other_idle_death_is_logged_and_costs_no_task(make, caplog, workers, initializer):
    pool = make(workers, initializer=initializer)
    pid = kill_an_idle_worker(pool)
    assert run(pool, echo, 1) == 1
    (message,) = caplog.messages
    assert f"{pid}, was killed by SIGKILL" in message


@on(["Pool"])
def test_workers_that_are_asked_to_leave_are_not_logged(make, caplog):
    pool = make(maxtasksperchild=1)
    assert pool.map(echo, range(4), 1) == [0, 1, 2, 3]
    pool.terminate()
    pool.join()
    assert caplog.messages == []


def wait_unless_among_the_first(gate, count):
    if len(gate.pids()) >= count:
        gate.hold()
    gate.sign()


@on(PROCESS_KINDS, FORK)
def test_a_replacement_that_waits_in_its_initializer_does_not_hold_up_the_end(make, gate):
    pool = make(2, initializer=wait_unless_among_the_first, initargs=[gate, 2])
    run(pool, echo, 1)
    gate.arrivals(2)
    with pytest.raises(covey.WorkerDied):
        run(pool, die)
    replacement = gate.arrivals(3)[2]
    assert run(pool, echo, 1) == 1
    drain(pool)
    assert not alive(replacement)
    assert pool.stats().restarts == 1


@on(EXECUTOR, ["spawn"])
def test_a_pool_breaks_if_such_a_replacement_is_its_only_worker(make, gate):
    pool = make(2, initializer=wait_unless_among_the_first, initargs=[gate, 1])
    with pytest.raises(covey.WorkerDied):
        run(pool, die)
    with pytest.raises(covey.BrokenProcessPool, match="do not get through the initializer"):
        submit(pool, echo, 1).result(120)


@on(EXECUTOR, ["forkserver"])
def test_no_exit_code_is_made_up_when_the_fork_server_has_died(script):
    main = """
        import psutil, signal
        with make(1) as pool:
            print(pool.submit(os._exit, 255).exception().exitcode)
            server = psutil.Process(pool.submit(os.getppid).result())
            held = pool.submit(gate.hold)
            (worker,) = gate.arrivals()
            server.terminate()
            eventually(lambda: not alive(server.pid))
            os.kill(worker, signal.SIGTERM)
            print(held.exception().exitcode)
    """
    assert script(main).output() == ["255", "None"]


@on(EXECUTOR)
@pytest.mark.parametrize("grace", [0, 60])
def test_an_owner_that_dies_in_the_middle_of_a_kill_leaves_no_stopped_worker(script, gate, grace):
    """The worker is stopped while its programs are looked for, which its children prolong."""
    definitions = """
        def start_children_and_hold():
            import subprocess
            children = [subprocess.Popen(["sleep", "600"]) for _ in range(20)]
            gate.hold(children)
    """
    main = f"""
        pool = make(1, grace={grace})
        held = pool.submit(start_children_and_hold)
        eventually(lambda: os.path.exists("stop"))
        held.stop()
        gate.hold()
    """
    program = script(main, definitions)
    (worker,) = gate.arrivals()
    stat = os.open(f"/proc/{worker}/stat", os.O_RDONLY)
    try:
        (program.out.parent / "stop").touch()
        while os.pread(stat, 200, 0).rpartition(b")")[2].split()[0] in b"RSD":
            pass
    except ProcessLookupError:  # the kill was quicker
        pass
    finally:
        os.kill(program.pid, signal.SIGKILL)
        os.close(stat)
    eventually(lambda: not alive(worker))


def swell_after_sigterm(gate):
    def swell(*_):
        remember(b"x" * (200 << 20))
        gate.hold()

    signal.signal(signal.SIGTERM, swell)
    gate.hold()


@on(EXECUTOR, ["spawn"])
def test_the_memory_limit_ends_a_grace(make, gate):
    job = submit(make(1, memory_limit=100 << 20, grace=600), swell_after_sigterm, gate)
    gate.arrivals()
    job.stop()
    with pytest.raises(covey.TaskStopped):
        result(job)


def leave_on_sigterm(gate):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    gate.sign()
    while True:
        time.sleep(0.01)


@on(EXECUTOR, FORK)
def test_a_workers_signal_does_not_reach_the_owners_event_loop(make, gate):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    before = signal.set_wakeup_fd(writer)
    try:
        job = submit(make(1, grace=600), leave_on_sigterm, gate)
        gate.arrivals()
        job.stop()
        with pytest.raises(covey.TaskStopped):
            result(job)
        with pytest.raises(BlockingIOError):
            os.read(reader, 1)
    finally:
        signal.set_wakeup_fd(before)
        os.close(reader)
        os.close(writer)


@on(EXECUTOR, FORK)
def test_a_progress_bar_needs_no_lock_that_a_killed_worker_can_hold(script):
    definitions = """
        def die_while_writing(number):
            import tqdm
            with tqdm.tqdm.get_lock():
                return die_if_negative(number)
    """
    main = """
        sys.stderr = open(os.devnull, "w")
        with make(1) as pool:
            results = pool.map(die_while_writing, [1, -1, 2], progress=True, return_exceptions=True)
            print(*(type(outcome).__name__ for outcome in results))
    """
    assert script(main, definitions).output() == ["int WorkerDied int"]
