"""The executors' own methods behave as the standard ones."""

import concurrent.futures as cf
import gc
import itertools
import os
import sys
import threading
import weakref

import pytest
from support import (
    ALL_KINDS,
    EXECUTORS,
    FORK,
    POOLS,
    lazy_map,
    like_standard,
    on,
    result,
    run,
    submit,
)
from tasks import PATIENCE, Box, alive, arguments, call, echo, eventually, invert, throw

import covey

both = like_standard(EXECUTORS, FORK)
threads = like_standard(["ThreadPoolExecutor"])


@like_standard(ALL_KINDS, FORK)
def test_keyword_arguments_stay_the_tasks(make):
    words = ["fn", "self", "timeout", "time_limit", "retries", "progress", "func", "not a name"]
    keywords = dict.fromkeys(words, 1)
    assert run(make(), arguments, 2, **keywords) == ((2,), keywords)


@like_standard(ALL_KINDS, FORK)
def test_bad_arguments_are_refused(make):
    for workers in (0, -1):
        with pytest.raises(ValueError):
            make(workers)
    with pytest.raises(TypeError):
        make(initializer=3)
    with pytest.raises(TypeError, match="not callable"):
        run(make(), 3)


@like_standard(ALL_KINDS, FORK)
def test_one_worker_runs_tasks_in_the_order_submitted(make, tmp_path):
    pool, log = make(1), tmp_path / "log"
    result([submit(pool, append, log, f"{number} ") for number in range(300)][-1])
    assert log.read_text().split() == [str(number) for number in range(300)]


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


@on(ALL_KINDS, FORK)
def test_no_item_waits_behind_a_slow_one(make, gate):
    results = lazy_map(make(2))(call, [gate.hold] + [gate.sign] * 500)
    gate.arrivals(501)
    gate.open()
    assert list(results) == [None] * 501


@like_standard(ALL_KINDS, ["spawn"])
def test_all_workers_can_run_at_once(make, gate):
    pool = make(4)
    run(pool, echo, 1)
    for _ in range(4):
        submit(pool, gate.hold)
    assert len(gate.arrivals(4)) == 4


@both
def test_nothing_is_accepted_after_shutdown(make):
    pool = make()
    pool.shutdown()
    pool.shutdown()
    with pytest.raises(RuntimeError, match="cannot schedule new futures after shutdown"):
        pool.submit(echo, 1)
    with pytest.raises(RuntimeError, match="cannot schedule new futures after shutdown"):
        pool.map(echo, [1])


@on(EXECUTORS, FORK)
def test_cancel_futures_spares_the_task_that_a_new_worker_was_started_for(make, gate):
    pool, called = make(1), []
    first, second = pool.submit(gate.hold, 7), pool.submit(echo, 1)
    second.add_done_callback(called.append)
    pool.shutdown(wait=False, cancel_futures=True)
    eventually(lambda: called)
    gate.open()
    assert (first.result(PATIENCE), second.cancelled()) == (7, True)


@both
def test_an_exception_in_the_block_still_waits_for_the_work(make, gate):
    with pytest.raises(KeyError), make(1) as pool:
        futures = [pool.submit(gate.hold, number) for number in range(10)]
        gate.open()
        raise KeyError
    assert [future.result(0) for future in futures] == list(range(10))


@both
def test_map_reads_its_input_at_once_and_runs_unread(make, gate):
    items = list(range(3000))
    with make() as pool:
        pool.map(gate.sign, items)
        results = pool.map(echo, items)
        items.clear()
    assert len(gate.pids()) == 3000
    assert list(results) == list(range(3000))


@both
def test_map_starts_work_while_it_reads(make, gate):
    def source():
        for count in range(1, 4):
            yield count
            gate.arrivals(count)

    assert list(make().map(gate.sign, source())) == [None] * 3


@both
def test_map_raises_what_its_input_raises(make):
    with pytest.raises(ZeroDivisionError):
        make().map(echo, map(invert, [1, 0]))
    with pytest.raises(TypeError):
        make().map(echo, 3)


@both
def test_map_of_nothing(make):
    assert list(make().map(echo, [])) == list(make().map(echo)) == []


@both
def test_map_stops_at_its_shortest_input(make):
    assert list(make().map(pow, itertools.count(), [2, 2, 2])) == [0, 1, 4]


@both
def test_a_task_cannot_cut_a_map_short_with_stop_iteration(make):
    with pytest.raises(RuntimeError):
        list(make().map(throw, [StopIteration()]))


@both
@pytest.mark.parametrize("ending", ["close", "drop", "error"])
def test_an_abandoned_map_cancels_the_rest(make, gate, ending):
    pool = make(1)
    results = pool.map(call, [int, {}.popitem if ending == "error" else int] + [gate.hold] * 50)
    assert next(results) == 0
    if ending == "close":
        results.close()
    elif ending == "error":
        with pytest.raises(KeyError):
            next(results)
    else:
        del results
    gate.open()
    pool.shutdown()
    assert len(gate.pids()) <= 3


@both
def test_map_times_out(make, gate):
    with pytest.raises(TimeoutError):
        next(make().map(gate.hold, [1], timeout=0.01))


@both
def test_map_lets_go_of_results(make):
    pool = make()
    results = pool.map(Box, range(10))
    pool.shutdown()
    first = weakref.ref(next(results))
    next(results)
    gc.collect()
    assert first() is None


@on(ALL_KINDS, FORK)
@pytest.mark.parametrize("size", [1, 7])
def test_buffersize_bounds_the_reading_of_an_endless_input(make, size):
    source = itertools.count()
    results = lazy_map(make())(echo, source, buffersize=size)
    assert list(itertools.islice(results, 20)) == list(range(20))
    assert next(source) <= 20 + size + 1


@on(ALL_KINDS, FORK)
def test_a_bad_buffersize_is_refused(make):
    mapper = lazy_map(make())
    with pytest.raises(ValueError, match="buffersize"):
        mapper(echo, [1], buffersize=0)
    with pytest.raises(TypeError, match="buffersize"):
        mapper(echo, [1], buffersize=2.0)


@on(["ProcessPoolExecutor"])
@pytest.mark.parametrize("method", ["terminate_workers", "kill_workers"])
def test_ending_the_workers_ends_every_future(make, gate, method):
    pool = make()
    futures = [pool.submit(gate.hold) for _ in range(6)]
    pids = gate.arrivals(2)
    getattr(pool, method)()
    assert not covey.wait(futures, PATIENCE).not_done
    assert all(f.cancelled() or isinstance(f.exception(), cf.BrokenExecutor) for f in futures)
    eventually(lambda: not any(map(alive, pids)))
    with pytest.raises(RuntimeError):
        pool.submit(echo, 1)


@like_standard(["ProcessPoolExecutor"])
def test_the_recipe_that_kills_workers_through_processes(make, gate):
    pool = make()
    futures = [pool.submit(gate.hold) for _ in range(2)]
    assert set(gate.arrivals(2)) == set(pool._processes)
    assert pool._max_workers == 2
    for process in list(pool._processes.values()):
        process.kill()
    assert all(isinstance(f.exception(PATIENCE), covey.BrokenProcessPool) for f in futures)


@on(["ProcessPoolExecutor"], ["forkserver", "spawn"])
def test_max_tasks_per_child(make):
    pool = make(1, max_tasks_per_child=2)
    pids = list(pool.map(call, [os.getpid] * 6))
    assert [len(list(same)) for _, same in itertools.groupby(pids)] == [2, 2, 2]


@like_standard(EXECUTORS)
def test_a_failing_initializer_breaks_the_executor(make):
    pool = make(initializer=invert, initargs=(0,))
    with pytest.raises(cf.BrokenExecutor):
        run(pool, echo, 1)
    with pytest.raises(cf.BrokenExecutor):
        pool.submit(echo, 1)


@threads
def test_a_huge_limit_on_threads_costs_nothing(make):
    before = threading.active_count()
    pool = make(100_000)
    assert threading.active_count() <= before
    assert [pool.submit(echo, number).result() for number in range(5)] == list(range(5))
    assert threading.active_count() <= before + 10


@threads
def test_hundreds_of_blocked_threads(make):
    barrier = threading.Barrier(300)
    assert sorted(make(300).map(barrier.wait, [PATIENCE] * 300)) == list(range(300))


@threads
def test_workers_are_named_threads_with_lasting_locals(make):
    local = threading.local()
    pool = make(1, thread_name_prefix="io", initializer=setattr, initargs=(local, "x", 7))
    thread = pool.submit(threading.current_thread).result()
    assert (thread.name, pool.submit(getattr, local, "x").result()) == ("io_0", 7)
    assert thread in threading.enumerate()
    pool.shutdown()
    assert not thread.is_alive()


@like_standard(["ThreadPoolExecutor", "ThreadPool"])
def test_threads_share_objects_and_start_with_no_exception(make):
    pool, lock = make(1), threading.Lock()
    with pytest.raises(ZeroDivisionError):
        run(pool, invert, 0)
    assert run(pool, echo, lock) is lock
    assert run(pool, sys.exc_info) == (None, None, None)


@threads
def test_a_task_never_runs_in_the_thread_that_waits(make):
    pool = make(2)

    def outer():
        return pool.submit(threading.get_ident).result() != threading.get_ident()

    assert pool.submit(outer).result()


@threads
def test_a_task_may_wait_with_a_time_out_for_one_that_is_queued(make, gate):
    pool = make(1)
    outer = pool.submit(lambda: pool.submit(gate.hold).result(0.01))
    assert type(outer.exception(PATIENCE)) is TimeoutError


@threads
def test_a_task_may_shut_its_own_pool_down(make):
    pool = make(1)
    assert pool.submit(pool.shutdown, wait=False).result(PATIENCE) is None


@threads
def test_the_length_of_the_work_queue_can_be_read(make, gate):
    pool = make(1)
    for _ in range(4):
        pool.submit(gate.hold)
    gate.arrivals()
    assert (pool._work_queue.qsize(), len(pool._threads), pool._shutdown) == (3, 1, False)


@like_standard(EXECUTORS + POOLS[:1], FORK)
def test_arguments_are_released_though_the_future_is_kept(make):
    pool, argument = make(1), Box(1)
    reference, job = weakref.ref(argument), submit(pool, Box.get, argument)
    del argument
    run(pool, echo, 1)
    eventually(lambda: (gc.collect(), reference())[1] is None)
    assert result(job) == 1
