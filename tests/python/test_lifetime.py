"""Whole programs: exit, dropped pools, forked children and Ctrl-C."""

import os
import signal

import pytest
from support import (
    ALL_KINDS,
    EXECUTORS,
    FORK,
    POOLS,
    PROCESS_KINDS,
    like_standard,
    on,
)
from tasks import eventually


@like_standard(EXECUTORS)
@pytest.mark.parametrize("ending", ["pass", "del pool", "pool.shutdown(wait=False)"])
def test_an_executor_finishes_its_work_and_callbacks_at_exit(script, ending):
    program = script(f"""
        pool = make(1)
        for number in range(3):
            pool.submit(gate.hold, number).add_done_callback(lambda f: print(f.result()))
        {ending}
        opener = threading.Timer(0.05, gate.open)
        opener.daemon = True
        opener.start()
        """)
    assert program.output() == ["0", "1", "2"]


@on(POOLS)
def test_an_open_pool_does_not_hold_up_the_exit(script):
    program = script("""
        pool = make()
        submit(pool, gate.hold)
        gate.arrivals()
        sys.exit(3)
        """)
    assert (program.wait(), program.err.read_text()) == (3, "")


@on(POOLS, FORK)
def test_a_pool_serves_threads_and_exit_handlers_that_outlast_main(script):
    program = script("""
        import atexit
        pool = make()
        atexit.register(lambda: print(submit(pool, echo, "handler")()))
        def late():
            threading.main_thread().join()
            print(submit(pool, echo, "thread")())
        threading.Thread(target=late).start()
        """)
    assert program.output() == ["thread", "handler"]


@like_standard(EXECUTORS, FORK)
def test_an_executor_refuses_work_from_an_exit_handler(script):
    program = script("""
        import atexit
        pool = make()
        submit(pool, int)()
        @atexit.register
        def late():
            try:
                pool.submit(int)
            except RuntimeError:
                print("refused")
            pool.shutdown()
        """)
    assert program.output() == ["refused"]


@on(ALL_KINDS, FORK)
def test_daemon_threads_may_use_a_pool_during_the_exit(script):
    program = script("""
        import contextlib
        pool = make()
        submit(pool, int)()
        def hammer():
            with contextlib.suppress(Exception):
                while True:
                    submit(pool, echo, [1])()
                    remember(True)
        for _ in range(3):
            threading.Thread(target=hammer, daemon=True).start()
        threading.Thread(target=library.Future().result, daemon=True).start()
        eventually(recall)
        """)
    assert program.wait() == 0


@like_standard(ALL_KINDS)
def test_a_dropped_pool_leaves_no_worker_or_thread(script):
    program = script("""
        import gc
        pool = make()
        submit(pool, int)()
        del pool
        gc.collect()
        eventually(lambda: not multiprocessing.active_children())
        eventually(lambda: len(os.listdir("/proc/self/task")) == 1)
        """)
    assert program.output() == []


@like_standard(EXECUTORS, FORK)
def test_dropping_a_busy_executor_does_not_block(script):
    program = script("""
        future = make().submit(gate.hold, 7)
        gate.open()
        print(future.result())
        """)
    assert program.output() == ["7"]


@like_standard(PROCESS_KINDS)
def test_a_pool_outlives_the_thread_that_started_it(script):
    program = script("""
        def start():
            remember(make(1))
            print(submit(recall(), os.getpid)())
        thread = threading.Thread(target=start)
        thread.start()
        thread.join()
        print(submit(recall(), os.getpid)())
        drain(recall())
        """)
    first, second = program.output()
    assert first == second


@on(ALL_KINDS, FORK)
@pytest.mark.parametrize("ending", ["pass", "del pool; gc.collect()", "pool.__exit__(*[None] * 3)"])
def test_a_forked_child_leaves_its_parents_pool_alone(script, ending):
    program = script(
        f"""
        import gc
        pool = make()
        held = submit(pool, gate.hold, 7)
        gate.arrivals()
        if (child := os.fork()) == 0:
            {ending}
            own = make()
            print(submit(own, echo, "child")())
            drain(own)
            sys.exit()
        status = os.waitpid(child, 0)[1]
        gate.open()
        print(status, held(), submit(pool, echo, 8)())
        drain(pool)
        """,
        flags=["-W", "ignore::DeprecationWarning"],
    )
    assert (program.wait(), program.out.read_text()) == (0, "child\n0 7 8\n")


@on(ALL_KINDS, FORK)
def test_a_forked_child_that_uses_its_parents_pool_never_hangs(script, make):
    program = script(
        """
        pool = make()
        done, held = submit(pool, echo, 1), submit(pool, gate.hold)
        done()
        if os.fork() == 0:
            print(done())
            for attempt in (lambda: submit(pool, int)(), held):
                try:
                    print(attempt(), flush=True)
                except (RuntimeError, ValueError):
                    print("refused", flush=True)
            os._exit(0)
        os.wait()
        gate.open()
        drain(pool)
        """,
        flags=["-W", "ignore::DeprecationWarning"],
    )
    fresh_threads = make.kind == "ThreadPoolExecutor"
    assert program.output() == ["1", "0" if fresh_threads else "refused", "refused"]


@on(EXECUTORS, FORK)
def test_an_unused_executor_serves_the_child_that_inherits_it(script):
    """As when a server makes one on import, and then forks."""
    program = script("""
        pool = make()
        if os.fork() == 0:
            print(submit(pool, echo, "child")())
            sys.exit()
        os.wait()
        print(submit(pool, echo, "parent")())
        """)
    assert program.output() == ["child", "parent"]


@on(ALL_KINDS, FORK)
def test_a_process_of_multiprocessing_may_end_with_a_pool_open(script):
    program = script("""
        def child():
            remember(make())
            print(submit(recall(), echo, 7)())
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        print(process.exitcode)
        """)
    assert program.output() == ["7", "0"]


@like_standard(PROCESS_KINDS, FORK)
def test_pools_end_in_any_order(script):
    program = script(
        """
        pools = []
        for number in range(3):
            pools.append(make())
            submit(pools[-1], int)()
        for pool in pools:
            print(submit(pool, echo, 7)())
            drain(pool)
        """,
        flags=["-W", "ignore::DeprecationWarning"],
    )
    assert program.output() == ["7"] * 3


@on(PROCESS_KINDS)
def test_workers_end_with_an_owner_that_is_killed(script, gate):
    program = script("submit(make(), gate.hold)()")
    gate.arrivals()
    os.kill(program.pid, signal.SIGKILL)
    assert program.wait() == -signal.SIGKILL


def interrupt(program):
    eventually(lambda: "ready" in program.out.read_text())
    program.ctrl_c()


def assert_one_traceback(program):
    assert program.wait() == -signal.SIGINT
    complaint = program.err.read_text()
    assert complaint.count("Traceback") == complaint.count("KeyboardInterrupt") == 1, complaint


BUSY = "jobs = [submit(pool, gate.hold) for _ in range(8)]; gate.arrivals(2)"
IDLE = "submit(pool, int)()"
SETTLED = f"{BUSY}; gate.open(); [job() for job in jobs]"


def at_rest(make):
    """A fork server's child takes Ctrl-C as usual until covey's code runs in it."""
    return SETTLED if make.method == "forkserver" else IDLE


@on(PROCESS_KINDS)
@pytest.mark.parametrize("block", ["with make() as pool:", "if pool := make():"], ids=["in", "out"])
@pytest.mark.parametrize("work", [BUSY, IDLE], ids=["busy", "idle"])
def test_one_ctrl_c_ends_the_program_with_one_traceback(script, make, block, work):
    if work == IDLE:
        work = at_rest(make)
    elif make.kind in EXECUTORS:  # it would go on to any that were queued
        work = work.replace("range(8)", "range(2)")
    program = script(f"""
        {block}
            {work}
            print("ready", flush=True)
            while True:
                time.sleep(0.01)
        """)
    interrupt(program)
    assert_one_traceback(program)


@on(["ThreadPool"])
@pytest.mark.parametrize("block", ["with make() as pool:", "if pool := make():"], ids=["in", "out"])
def test_one_ctrl_c_drops_the_queue_of_a_thread_pool(script, block):
    program = script(f"""
        {block}
            jobs = [submit(pool, time.sleep, 0.05) for _ in range(9000)]
            print("ready", flush=True)
            jobs[-1]()
        """)
    interrupt(program)
    assert_one_traceback(program)


BLOCKING = {
    "ProcessPoolExecutor": [
        "pool.submit(gate.hold).result()",
        "pool.submit(gate.hold).exception(600)",
        "library.wait([pool.submit(gate.hold)])",
        "next(library.as_completed([pool.submit(gate.hold)]))",
        "list(pool.map(gate.hold, [1]))",
        "pool.map(abs, itertools.count())",
        "library.Future().result()",
        "pool.submit(gate.hold), pool.shutdown()",
    ],
    "Pool": [
        "pool.apply(gate.hold)",
        "pool.apply_async(gate.hold).wait()",
        "pool.map(gate.hold, [1])",
        "next(pool.imap(gate.hold, [1]))",
        "next(pool.imap_unordered(gate.hold, [1]))",
        "pool.apply_async(gate.hold), pool.close(), pool.join()",
    ],
}
BLOCKING["ThreadPoolExecutor"] = BLOCKING["ProcessPoolExecutor"]
BLOCKING["ThreadPool"] = BLOCKING["Pool"]


@on(ALL_KINDS, FORK)
def test_every_blocking_call_releases_the_gil_and_can_be_interrupted(script, make):
    """The signal comes from a thread, which cannot run while the call holds the GIL."""
    calls = [*BLOCKING[make.kind], "[submit(bounded, gate.hold) for _ in range(2)]"]
    program = script(
        f"""
        import itertools, signal
        signal.signal(signal.SIGUSR1, lambda *_: throw(InterruptedError()))
        pool, bounded = make(1), make(1, max_pending=1)
        submit(pool, int)(), submit(bounded, int)()
        for line in {calls!r}:
            try:
                threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGUSR1]).start()
                eval(line)
            except InterruptedError:
                print(line, flush=True)
        gate.open()
        """,
        flags=["-W", "ignore::DeprecationWarning"],
    )
    assert program.output() == calls


@on(PROCESS_KINDS)
def test_a_program_that_catches_ctrl_c_keeps_its_pool(script, make):
    program = script(f"""
        with make() as pool:
            {at_rest(make)}
            try:
                print("ready", flush=True)
                while True:
                    time.sleep(0.01)
            except KeyboardInterrupt:
                print(submit(pool, echo, 7)())
        """)
    interrupt(program)
    assert program.output() == ["ready", "7"]


@on(PROCESS_KINDS, FORK)
def test_ctrl_c_just_before_a_workers_first_task_breaks_nothing(script):
    program = script("""
        from covey._worker import _worker

        def interrupted(usual=_worker.result_dumps, **options):
            _worker.result_dumps = usual
            os.write(1, b"interrupted\\n")
            raise KeyboardInterrupt

        _worker.result_dumps = interrupted
        with make(1) as pool:
            print(submit(pool, echo, 7)())
        """)
    assert program.output() == ["interrupted", "7"]


@on(PROCESS_KINDS)
def test_ctrl_c_between_two_tasks_fails_neither(script):
    program = script(
        """
        with make(1) as pool:
            jobs = [submit(pool, gate.hold, 5), submit(pool, Parting), submit(pool, echo, 7)]
            gate.open()
            print([job() for job in jobs])
        """,
        """
        import _thread
        class Parting:
            "A result that gives its worker Ctrl-C once it has been sent."
            __del__ = staticmethod(_thread.interrupt_main)
            def __reduce__(self):
                return int, (6,)
        """,
    )
    assert program.output() == ["[5, 6, 7]"]


@like_standard(["ProcessPoolExecutor"], FORK)
def test_a_running_task_sees_ctrl_c_and_can_tidy_up(script, gate):
    program = script(
        """
        pool = make(1)
        future = pool.submit(tidy)
        signal.signal(signal.SIGINT, lambda *_: None)
        gate.arrivals()
        print("ready", flush=True)
        print(future.result())
        """,
        """
        import signal
        def tidy():
            try:
                gate.hold()
            except KeyboardInterrupt:
                return "tidied"
        """,
    )
    interrupt(program)
    assert program.output() == ["ready", "tidied"]


@like_standard(PROCESS_KINDS, FORK)
def test_workers_told_to_ignore_ctrl_c_finish_their_work(script, gate):
    program = script("""
        import signal
        pool = make(initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN))
        jobs = [submit(pool, gate.hold, number) for number in range(4)]
        gate.arrivals(2)
        try:
            print("ready", flush=True)
            while True:
                time.sleep(0.01)
        except KeyboardInterrupt:
            gate.open()
            drain(pool)
        print([job() for job in jobs])
        """)
    interrupt(program)
    assert program.output() == ["ready", "[0, 1, 2, 3]"]


@on(["ProcessPoolExecutor"], FORK)
def test_a_pool_that_ends_in_the_middle_of_its_start_still_reaps_its_workers(script):
    main = """
        import contextlib, threading
        from covey._core._processes import ProcessCore

        start_process, start_reaper = ProcessCore._start_process, ProcessCore._start_reaper

        def start_and_close(core, params):
            started = start_process(core, params)
            closer.start()
            eventually(lambda: core.closed)
            return started

        def start_reaper_late(core):
            closer.join(0.5)
            start_reaper(core)

        ProcessCore._start_process, ProcessCore._start_reaper = start_and_close, start_reaper_late
        pool = make(1)
        closer = threading.Thread(target=pool.shutdown, kwargs={"cancel_futures": True})
        with contextlib.suppress(RuntimeError):
            pool.submit(int)
        closer.join()
        print(multiprocessing.active_children())
    """
    assert script(main).output() == ["[]"]
