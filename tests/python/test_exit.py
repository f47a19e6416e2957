"""What becomes of an executor's work when Ctrl-C or a crash ends its with block, or the program."""

import asyncio
import gc
import multiprocessing
import os
import signal

import pytest
from support import EXECUTORS, FORK, POOLS, like_standard, on, result
from tasks import PATIENCE, WontUnpickle, alive, die, eventually, recall, remember, throw

import covey

NOTICE = "covey: finishing 5 tasks; press Ctrl-C again to cancel"

WORK = "jobs = [pool.submit(gate.hold) for _ in range(5)]; gate.arrivals()"

# The interpreter drops a Ctrl-C that comes while it prints a traceback, so the tests wait for this.
ANNOUNCER = """
    import traceback

    def announce_when_in(name):
        def is_there():
            top = sys._current_frames().get(threading.main_thread().ident)  # none as it prints
            return top and any(each.f_code.co_name == name for each, _ in traceback.walk_stack(top))
        announce = lambda: eventually(is_there) and print(name, flush=True)
        threading.Thread(target=announce, daemon=True).start()

    def rest():
        while True:
            time.sleep(0.01)
    """

# Each program, and the functions in which it gets the first Ctrl-C and the second.
PLACES = {
    "in a block": (f"with make(1) as pool:\n    {WORK}; EXPECT; rest()", "rest", "shutdown"),
    "in two": (f"with make(1), make(1) as pool:\n    {WORK}; EXPECT; rest()", "rest", "shutdown"),
    "in the wait of one": (f"with make(1) as pool:\n    {WORK}; EXPECT", "shutdown", "finish"),
    "outside": (f"pool = make(1); {WORK}; EXPECT; rest()", "rest", "finish"),
    "at the exit": (f"pool = make(1); {WORK}; EXPECT", "join", "join"),
}


def interrupted(script, place):
    """Starts the program, and gives it once it has answered a Ctrl-C that spares its workers."""
    source, first, second = PLACES[place]
    expect = f"announce_when_in({first!r}); announce_when_in({second!r})"
    program = script(source.replace("EXPECT", expect), ANNOUNCER)
    eventually(lambda: first in program.out.read_text())
    os.kill(program.pid, signal.SIGINT)
    eventually(lambda: NOTICE in program.err.read_text() and second in program.out.read_text())
    return program


@on(EXECUTORS, ["fork", "spawn"])
@pytest.mark.parametrize("place", PLACES)
def test_one_ctrl_c_finishes_the_work_and_says_so_once(script, gate, place):
    program = interrupted(script, place)
    gate.open()
    assert program.wait() == -signal.SIGINT or place == "at the exit"
    assert (len(gate.pids()), program.err.read_text().count("covey: ")) == (5, 1)


@on(["ProcessPoolExecutor"], ["fork", "spawn"])
@pytest.mark.parametrize("place", PLACES)
def test_a_second_ctrl_c_waits_for_no_task(script, gate, place):
    program = interrupted(script, place)
    os.kill(program.pid, signal.SIGINT)
    program.wait()
    assert (len(gate.pids()), program.err.read_text().count("covey: ")) == (1, 1)


@on(EXECUTORS, FORK)
def test_a_second_ctrl_c_cancels_the_work_of_outer_blocks_too(make, gate, caplog):
    def interrupted_shutdown(wait):
        raise KeyboardInterrupt

    outer, inner = make(1), make(1)
    queued = [[pool.submit(gate.hold) for _ in range(3)][1:] for pool in (outer, inner)]
    gate.arrivals(2)
    with pytest.raises(KeyboardInterrupt), outer, inner:
        inner.shutdown = interrupted_shutdown
        raise KeyboardInterrupt
    del inner.shutdown
    assert not covey.wait(queued[0] + queued[1], PATIENCE).not_done
    assert all(future.cancelled() for future in queued[0] + queued[1])
    assert caplog.messages == [NOTICE.replace("5", "3")]


@on(["ProcessPoolExecutor"], FORK)
def test_the_ctrl_c_that_a_task_has_had_is_no_second_one(make, gate):
    pool = make(1)
    hit = pool.submit(throw, KeyboardInterrupt())
    queued = [pool.submit(gate.hold, number) for number in range(3)]
    pool.shutdown = lambda wait: throw(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt), pool:
        pass
    del pool.shutdown
    open_when_closed(pool, gate)
    with pytest.raises(KeyboardInterrupt), pool:
        hit.result()
    assert list(map(result, queued)) == [0, 1, 2]


@on(EXECUTORS, FORK)
def test_ctrl_c_with_no_work_left_logs_nothing(make, caplog):
    with pytest.raises(KeyboardInterrupt), make() as pool:
        pool.submit(int).result()
        raise KeyboardInterrupt
    assert caplog.messages == []


def open_when_closed(pool, gate):
    shutdown = pool.shutdown
    pool.shutdown = lambda *args, **options: (gate.open(), shutdown(*args, **options))


class Retry(Exception):
    pass


@on(["ProcessPoolExecutor"], FORK)
@pytest.mark.parametrize("fault", [die, WontUnpickle])
@pytest.mark.parametrize("way", ["plain", "translated", "grouped", "async"])
def test_a_broken_pool_error_that_leaves_the_block_cancels_the_rest(make, gate, fault, way):
    pool, futures = make(1), []
    open_when_closed(pool, gate)

    def work():
        first = pool.submit(fault)
        futures.extend(pool.submit(gate.hold, number) for number in range(4))
        gate.arrivals()
        try:
            first.result()
        except covey.BrokenProcessPool as error:
            if way == "translated":
                raise Retry from error
            if way != "grouped":
                raise
        raise ExceptionGroup("of all failures", [KeyError(), first.exception()])

    async def work_in_a_coroutine():
        async with pool:
            work()

    with pytest.raises((covey.BrokenProcessPool, Retry, ExceptionGroup)):
        if way == "async":
            asyncio.run(work_in_a_coroutine())
        with pool:
            work()
    assert [future.cancelled() or future.result() for future in futures] == [0, True, True, True]


@like_standard(EXECUTORS, FORK)
def test_another_pools_crash_cancels_nothing(make, gate):
    pool = make(1)
    open_when_closed(pool, gate)
    with pytest.raises(covey.WorkerDied), pool:
        futures = [pool.submit(gate.hold, number) for number in range(4)]
        raise covey.WorkerDied
    assert [future.result(0) for future in futures] == [0, 1, 2, 3]


@on(["ProcessPoolExecutor"], FORK)
def test_a_crash_that_ends_the_program_cancels_the_rest(script, gate):
    program = script("""
        pool = make(1)
        first, *rest = pool.submit(die), *[pool.submit(gate.hold) for _ in range(4)]
        for future in rest[1:]:  # On MPI they are not all cancelled at one moment.
            future.add_done_callback(lambda _: all(f.done() for f in rest[1:]) and gate.open())
        gate.arrivals()
        first.result()
        """)
    assert (program.wait(), len(gate.pids())) == (1, 1)


@on(EXECUTORS + POOLS, FORK)
def test_the_exit_resumes_a_paused_pool_that_another_waits_for(script):
    program = script("""
        paused, threads = make(1), library.ThreadPoolExecutor(1)
        submit(paused, int)()
        paused.resize(0)
        get = submit(paused, echo, 7)
        threads.submit(lambda: print(get()))
        """)
    assert program.output() == ["7"]


class Service:
    def __init__(self, make):
        self.pool = make.unmanaged(1, initializer=self.prepare)

    def __getstate__(self):
        return {}

    def prepare(self):
        remember("prepared")


@like_standard(["ProcessPoolExecutor"])
def test_an_initializer_that_refers_to_its_executor_does_not_keep_it(make):
    pid = Service(make).pool.submit(os.getpid).result(PATIENCE)
    eventually(lambda: gc.collect() >= 0 and not alive(pid))
    eventually(lambda: not multiprocessing.active_children())


@on(["ProcessPoolExecutor"])
def test_a_collected_executor_still_initializes_a_replacement(make, gate):
    pool = Service(make).pool
    futures, core = [pool.submit(each) for each in (gate.hold, die, recall)], pool._core
    del pool
    eventually(lambda: gc.collect() >= 0 and core.closed)
    gate.open()
    assert result(futures[-1]) == "prepared"
    core.join()


@on(EXECUTORS, FORK)
def test_reading_an_unused_executor_leaves_it_usable_after_a_fork(script):
    program = script("""
        pool = make(1)
        stats = pool.stats()
        print(stats.workers, stats.submitted, stats.restarts, flush=True)
        if os.fork() == 0:
            print(pool.submit(echo, 7).result())
            sys.exit()
        os.wait()
        """)
    assert program.output() == ["() 0 0", "7"]
