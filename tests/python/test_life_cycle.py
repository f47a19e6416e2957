"""Every call, and Ctrl-C, has a defined effect in each state of a pool's life."""

import contextlib
import gc
import itertools
import multiprocessing
import os
import sys
import threading

import pytest
from support import (
    ALL_KINDS,
    EXECUTORS,
    FORK,
    HERE,
    drain,
    is_pool,
    lazy_map,
    on,
    result,
    run,
    submit,
)
from tasks import PATIENCE, echo, eventually

import covey

SEED = int(os.environ.get("COVEY_TEST_SEED", "1"))


@on(ALL_KINDS, ["fork", "spawn"])
def test_random_calls_signals_and_refusals_in_every_state(make, python):
    print("COVEY_TEST_SEED:", SEED)
    pools = 4 if make.method == "spawn" else 25
    arguments = map(str, [HERE / "stateful.py", make.kind, make.method, SEED, pools])
    program = python("-W", "ignore::DeprecationWarning", *arguments)
    assert program.wait(2 * PATIENCE) == 0, program.out.read_text() + program.err.read_text()
    assert {"running", "refusing"} <= set(program.out.read_text().split())


@on(ALL_KINDS, FORK)
def test_a_pool_survives_ctrl_c_at_each_step_of_a_start(make, python):
    print("COVEY_TEST_SEED:", SEED)
    arguments = map(str, [HERE / "stateful.py", make.kind, make.method, SEED, "starts"])
    program = python("-W", "ignore::DeprecationWarning", *arguments)
    assert program.wait(4 * PATIENCE) == 0, program.out.read_text()[-999:] + program.err.read_text()
    assert {"running", "interrupted"} <= set(program.out.read_text().split())


@contextlib.contextmanager
def at_step(step, action):
    """Acts as a signal handler would, where the nth function first starts. Gives whether it has."""
    started, acted = set(), []

    def profile(frame, event, _):
        is_ours = frame.f_globals["__name__"].startswith("covey.")
        if event == "call" and os.getpid() == owner and is_ours:
            started.add((frame.f_code, frame.f_back.f_code))
            if len(started) > step and not acted:
                acted.append(True)
                action()

    owner = os.getpid()
    sys.setprofile(profile)
    try:
        yield acted
    finally:
        sys.setprofile(None)


def press_ctrl_c():
    raise KeyboardInterrupt


@on(EXECUTORS, FORK)
@pytest.mark.parametrize("event", ["ctrl-c", "handler", "thread"])
def test_the_first_submit_can_meet_anything_at_any_step(make, event):
    for step in itertools.count():
        pool, jobs = make(), []
        closer = threading.Thread(target=pool.shutdown, kwargs={"cancel_futures": True})
        actions = {
            "ctrl-c": press_ctrl_c,
            "handler": pool.shutdown,
            "thread": lambda closer=closer: (closer.start(), closer.join(0.005)),
        }
        refusal = KeyboardInterrupt if event == "ctrl-c" else RuntimeError
        with contextlib.suppress(refusal), at_step(step, actions[event]) as acted:
            jobs.append(pool.submit(echo, 7))
        if event == "ctrl-c":
            assert run(pool, echo, 8) == 8
        pool.shutdown()
        assert [job.cancelled() or result(job) for job in jobs] in ([], [7], [True]), step
        assert pool.stats().submitted == len(jobs) + (event == "ctrl-c"), step
        eventually(lambda: not multiprocessing.active_children())
        if not acted:
            break
    assert step > 5


@on(EXECUTORS, ["spawn"])
def test_a_script_may_end_while_another_thread_makes_the_first_submit(script):
    program = script("""
        import contextlib
        def use():
            with contextlib.suppress(RuntimeError):
                pool.submit(int)
        def meanwhile(frame, event, _):
            if frame.f_code.co_name == "_before_start":
                starting.set()
                time.sleep(0.1)
        pool, starting = make(), threading.Event()
        threading.setprofile(meanwhile)
        threading.Thread(target=use, daemon=True).start()
        starting.wait()
        """)
    assert program.output() == []


@on(ALL_KINDS, FORK)
def test_no_python_code_that_could_swallow_ctrl_c_runs_when_a_pool_or_map_is_dropped(make):
    pool, functions = make.unmanaged(), []
    run(pool, int)
    results = lazy_map(pool)(echo, itertools.count(), buffersize=2)
    gc.collect()
    pool.close() if is_pool(pool) else None  # pytest shows the warning about an open one in Python
    sys.setprofile(lambda frame, event, _: event == "call" and functions.append(frame.f_code))
    try:
        del results, pool
    finally:
        sys.setprofile(None)
    # An executor's map is a generator, which runs as it closes, like the standard one.
    assert {code.co_name for code in functions} <= {"_results"}
    of_the_process = {
        "covey-descriptors"
    }  # it is no pool's, and an earlier test may have started it
    eventually(
        lambda: (
            {each.name for each in threading.enumerate() if each.name.startswith("covey")}
            <= of_the_process
        )
    )


@on(["Pool", "ThreadPool"], FORK)
def test_terminate_ends_a_map_whose_input_blocks(make):
    pool, blocked = make(), threading.Event()
    results = pool.imap(echo, itertools.chain([7], iter(blocked.wait, True)))
    later = submit(pool, echo, 8)
    assert results.next(PATIENCE) == 7
    pool.terminate()
    pool.join()
    with pytest.raises(covey.TaskStopped):
        results.next(PATIENCE)
    assert later.ready()
    blocked.set()
    drain(pool)
