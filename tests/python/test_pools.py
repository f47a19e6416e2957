"""Pool and ThreadPool behave as those of multiprocessing."""

import functools
import gc
import itertools
import multiprocessing
import multiprocessing.pool
import os
import pickle
import queue
import threading
import time
import weakref

import pytest
from support import FORK, POOLS, drain, like_standard, on, story
from tasks import (
    PATIENCE,
    Box,
    WontPickle,
    alive,
    arguments,
    at_gate,
    call,
    echo,
    eventually,
    invert,
    throw,
)

both = like_standard(POOLS, FORK)


@like_standard(POOLS)
def test_every_way_to_submit(make):
    pool = make()
    assert pool.apply(arguments, [1], {"a": 2}) == ((1,), {"a": 2})
    assert pool.apply(func=arguments, args=iter("ab"), kwds={}) == (("a", "b"), {})
    assert pool.map(func=echo, iterable={"a": 1, "b": 2}, chunksize=None) == ["a", "b"]
    assert pool.map(echo, ((n, n) for n in range(2))) == [(0, 0), (1, 1)]
    assert pool.starmap(pow, [[2, 3], (3, 2), range(2, 4)]) == [8, 9, 8]
    assert pool.map_async(echo, "ab").get() == ["a", "b"]
    assert pool.starmap_async(pow, zip([2], [3], strict=True), 5).get() == [8]
    assert list(pool.imap(echo, range(5), 2)) == list(range(5))
    assert sorted(pool.imap_unordered(echo, range(5), 2)) == list(range(5))
    assert pool.map(echo, []) == pool.starmap(echo, []) == list(pool.imap(echo, [])) == []


@both
def test_an_empty_map_takes_the_chunksize_that_is_computed_for_it(make):
    assert make().map(echo, [], 0) == make().starmap_async(echo, [], 0).get() == []


@both
def test_results_are_of_the_standard_classes(make):
    pool = make()
    assert isinstance(pool.apply_async(int), multiprocessing.pool.AsyncResult)
    assert isinstance(pool.map_async(int, "1"), multiprocessing.pool.MapResult)
    assert isinstance(pool.imap(int, "1"), multiprocessing.pool.IMapIterator)
    assert isinstance(pool.imap_unordered(int, "1"), multiprocessing.pool.IMapUnorderedIterator)


@both
def test_a_result_does_not_pass_for_a_future(make):
    job = make().apply_async(int)
    assert not any(hasattr(job, name) for name in ("result", "done", "cancel", "_state"))


@both
def test_a_result_that_refers_to_itself_is_collected(make):
    job = make().apply_async(int)
    job.itself, reference = job, weakref.ref(job)
    job.wait(PATIENCE)
    del job
    eventually(lambda: gc.collect() >= 0 and reference() is None)


@both
@pytest.mark.parametrize("method", ["apply_async", "map_async"])
def test_an_async_result_before_and_after(make, gate, method):
    job = getattr(make(), method)(gate.hold, [7])
    job.label = "any attribute"
    assert (job.ready(), job.wait(0.01)) == (False, None)
    with pytest.raises(multiprocessing.TimeoutError):
        job.get(timeout=0)
    with pytest.raises(ValueError, match="not ready"):
        job.successful()
    gate.open()
    eventually(job.ready)
    assert job.successful()
    assert job.get() is job.get()


@both
def test_a_tasks_own_time_out_is_not_the_pools(make):
    job = make().apply_async(throw, [TimeoutError("quince")])
    with pytest.raises(TimeoutError, match="quince"):
        job.get(PATIENCE)
    assert not job.successful()


@both
def test_a_callback_runs_before_get_returns(make):
    pool, calls = make(), []
    for number in range(200):
        assert pool.apply_async(echo, [number], callback=calls.append).get() == calls.pop()
        assert pool.map_async(echo, [number], callback=calls.append).get() == calls.pop()
        pool.apply_async(invert, [0], error_callback=calls.append).wait()
        assert type(calls.pop()) is ZeroDivisionError


@both
def test_callbacks_share_one_thread_and_end_before_join(make):
    pool, threads = make(4), []
    for number in range(500):
        pool.apply_async(echo, [number], callback=lambda _: threads.append(threading.get_ident()))
    drain(pool)
    assert (len(threads), len(set(threads))) == (500, 1)
    assert threads[0] != threading.get_ident()


@both
def test_a_failed_map_calls_the_error_callback_once(make):
    pool, good, bad = make(), [], []
    job = pool.map_async(invert, [1, 0, 0, 2], 1, good.append, bad.append)
    with pytest.raises(ZeroDivisionError) as caught:
        job.get()
    drain(pool)
    assert (good, bad) == ([], [caught.value])
    assert "return 1 / number" in story(caught.value)


@both
def test_a_callback_can_submit_and_terminate(make):
    pool, over = make(), threading.Event()

    def step(number):
        if number < 20:
            pool.apply_async(echo, [number + 1], callback=step)
        else:
            pool.terminate()
            over.set()

    step(0)
    assert over.wait(PATIENCE)


@on(POOLS, FORK)
def test_a_callback_that_raises_stops_no_result(make):
    pool = make()
    assert pool.apply_async(echo, [0], callback=invert).get(PATIENCE) == 0
    assert pool.apply_async(echo, [1], callback=invert).get(PATIENCE) == 1


@both
@pytest.mark.parametrize("method", ["imap", "imap_unordered"])
def test_imap_reads_in_the_background(make, method):
    source = queue.SimpleQueue()
    results = getattr(make(), method)(echo, iter(lambda: source.get(timeout=PATIENCE), None))
    with pytest.raises(multiprocessing.TimeoutError):
        results.next(timeout=0.01)
    for number in range(5):
        source.put(number)
        assert results.next(PATIENCE) == number
    source.put(None)
    assert list(results) == []


@on(POOLS, FORK)
def test_imap_takes_an_endless_input(make):
    with make() as pool:
        assert list(itertools.islice(pool.imap(echo, itertools.count()), 9)) == list(range(9))


@both
@pytest.mark.parametrize("method", ["imap", "imap_unordered", "map_async"])
def test_a_dropped_map_still_runs_to_its_end(make, gate, method):
    pool = make()
    getattr(pool, method)(gate.sign, (number for number in range(3000)))
    gc.collect()
    drain(pool)
    assert len(gate.pids()) == 3000


@both
def test_imap_can_be_read_after_join(make):
    pool = make()
    results = pool.imap(echo, iter(range(5000)))
    drain(pool)
    assert list(results) == list(range(5000))


@both
def test_imap_goes_on_after_an_error(make):
    results = make().imap(invert, [1, 0, 2])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert list(results) == [0.5]


@both
def test_imap_gives_the_error_of_its_input_in_its_place(make):
    results = make().imap(echo, map(invert, [1, 2, 0]))
    assert [next(results), next(results)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(results)


@both
def test_imap_unordered_does_not_wait_for_the_first(make, gate):
    assert make().imap_unordered(call, [gate.hold, Box(7)]).next(PATIENCE) == 7


@both
def test_a_closed_pool_refuses_work(make):
    pool = make()
    with pytest.raises(ValueError, match="still running"):
        pool.join()
    assert (pool._state, pool._processes, len(pool._pool)) == ("RUN", 2, 2)
    pool.close()
    assert pool._state == "CLOSE"
    for method in (pool.apply, pool.apply_async, pool.map, pool.starmap, pool.imap):
        with pytest.raises(ValueError, match="Pool not running"):
            method(echo, [1])
    with pytest.raises(ValueError, match="Pool not running"), pool:
        pass
    pool.join()
    pool.join()


@both
def test_a_pool_cannot_be_pickled(make):
    with pytest.raises(NotImplementedError, match="cannot be passed"):
        pickle.dumps(make())


@like_standard(["Pool"])
def test_leaving_the_block_ends_the_workers(make, gate):
    with make() as pool:
        done = pool.apply_async(echo, [1])
        done.wait()
        pool.map_async(gate.hold, range(10), 1)
        pids = gate.arrivals(2)
    assert not any(map(alive, pids))
    assert done.get(0) == 1


@like_standard(["ThreadPool"])
def test_leaving_the_block_does_not_wait_for_a_thread(make, gate):
    with make() as pool:
        job = pool.apply_async(gate.hold)
        gate.arrivals()
    assert not job.ready() or not job.successful()


@both
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_result_keeps_its_pool_alive(make, gate):
    job, results = make.unmanaged().apply_async(gate.hold, [7]), make.unmanaged().imap(echo, "ab")
    gc.collect()
    gate.open()
    assert (job.get(PATIENCE), results.next(PATIENCE), results.next(PATIENCE)) == (7, "a", "b")


@like_standard(["Pool"])
def test_maxtasksperchild_counts_chunks(make):
    pids = make(1, maxtasksperchild=1).map(call, [os.getpid] * 6, chunksize=2)
    assert [len(list(same)) for _, same in itertools.groupby(pids)] == [2, 2, 2]


@like_standard(["Pool"], FORK)
def test_maxtasksperchild_does_not_start_a_worker_for_each_item_of_a_map(make):
    assert len(set(make(2, maxtasksperchild=1).map(call, [os.getpid] * 200))) <= 8


@on(["Pool"], FORK)
def test_no_item_of_a_map_waits_behind_a_slow_one_though_it_needs_pickle(make, gate):
    steps = ["hold"] + ["sign"] * 2000
    job = make(2).map_async(call, [functools.partial(at_gate, gate.path, step) for step in steps])
    gate.arrivals(2001)
    gate.open()
    assert job.get(PATIENCE) == [None] * 2001


@on(["Pool"], FORK)
def test_each_item_of_a_chunk_counts_as_a_task(make):
    pool = make(2)
    items = [range(number) for number in range(8192)]
    assert pool.map(len, items) == list(range(8192))
    assert pool.stats().succeeded == sum(worker.tasks for worker in pool.stats().workers) == 8192


@like_standard(["Pool"], FORK)
def test_a_result_that_cannot_be_pickled_is_a_maybe_encoding_error(make):
    with pytest.raises(multiprocessing.pool.MaybeEncodingError, match="quince"):
        make().apply(WontPickle)


class Counted:
    """Stands for a bound method of an object that is costly to pickle."""

    pickles = 0

    def __init__(self, ballast=bytes(1 << 20)):
        self.ballast = ballast

    def __call__(self, item):
        return item

    def __reduce__(self):
        Counted.pickles += 1
        return Counted, (self.ballast,)


@like_standard(["Pool"], FORK)
def test_map_does_not_pickle_its_function_for_each_item(make):
    Counted.pickles = 0
    assert make().map(Counted(), range(1000)) == list(range(1000))
    assert Counted.pickles <= 20


@like_standard(["Pool"], FORK)
def test_starmap_does_not_pickle_a_shared_argument_for_each_item(make):
    Counted.pickles = 0
    items = zip(itertools.repeat(Counted()), range(1000))
    assert make().starmap(call, items) == list(range(1000))
    assert Counted.pickles <= 100


@both
def test_join_waits_for_the_callback_of_a_map_whose_input_is_slow_to_end(make):
    class Slow(list):
        def __iter__(self):
            yield from super().__iter__()
            time.sleep(0.2)

    pool, lists = make(), []
    pool.map_async(abs, Slow(range(2000)), callback=lists.append)
    drain(pool)
    assert lists == [list(range(2000))]
