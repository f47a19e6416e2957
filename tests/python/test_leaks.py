"""No path leaks references, memory, descriptors or threads, in the owner or in a worker."""

import contextlib
import gc
import sys
import threading
import weakref

import psutil
import pytest
from support import (
    ALL_KINDS,
    EXECUTORS,
    FORK,
    FREE_THREADED,
    PROCESS_KINDS,
    drain,
    is_pool,
    lazy_map,
    on,
    run,
    submit,
)
from tasks import Box, WontPickle, WontUnpickle, arguments, die, echo, eventually, invert

import covey

ROUNDS = 200


def blocks():
    (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
    gc.collect()
    gc.collect()  # without the GIL, some of what the first has freed is returned only now
    return sys.getallocatedblocks()


def tracked_objects():
    """Free-threaded 3.14 goes on counting a block for each __dict__ that its collector frees."""
    gc.collect()
    return len(gc.get_objects())


def exercise(pool, token):
    """Goes once down each path that a task can take."""
    run(pool, arguments, token, 1.5, 2**70, "text", bytes(999), (1.5, "text"), key=token)
    run(pool, lambda: token)
    for task in [(invert, 0), (id, WontPickle()), (id, WontUnpickle()), (WontUnpickle,)]:
        with contextlib.suppress(Exception):
            run(pool, *task)
    list(pool.map(echo, [token, 1.5, "text"]))
    list(pool.map(echo, [token] * 3, chunksize=2))
    with contextlib.suppress(ZeroDivisionError):
        list(pool.map(invert, [1, 0, 1]))
    submit(pool, echo, token).stop()
    pool.stats()
    if is_pool(pool):
        pool.apply_async(echo, [token], callback=id).wait()
        pool.starmap_async(echo, [[token]], callback=id).wait()
        list(pool.imap_unordered(echo, iter([token] * 3)))
        next(pool.imap(echo, [token] * 3, buffersize=2))
    else:
        futures = [pool.submit(echo, token) for _ in range(3)]
        futures[0].add_done_callback(id)
        covey.wait(futures, return_when=covey.FIRST_COMPLETED)
        next(covey.as_completed(futures))
        next(pool.map(echo, [token] * 3, buffersize=2))


@on(ALL_KINDS, FORK)
def test_tasks_leak_no_references(make):
    pool, token = make(1), Box()
    references = sys.getrefcount(token)

    def growth():
        here = tracked_objects if FREE_THREADED else blocks
        before = here(), run(pool, blocks)
        for _ in range(ROUNDS):
            exercise(pool, token)
        return max(run(pool, blocks) - before[1], here() - before[0])

    def growth_once_its_threads_have_ended():
        """Without the GIL, some blocks are counted until the thread that allocated them ends."""
        threads = set(threading.enumerate())
        before, other = blocks(), make.unmanaged(1)
        for _ in range(ROUNDS):
            exercise(other, token)
        drain(other)
        del other
        eventually(lambda: set(threading.enumerate()) <= threads)  # the feeders are not joined
        return blocks() - before

    measure = growth_once_its_threads_have_ended if FREE_THREADED and not make.method else growth
    # A leak shows in every run; a cache fills once.
    assert any(measure() < ROUNDS // 2 for _ in range(6))
    drain(pool)
    eventually(lambda: blocks() and sys.getrefcount(token) == references)


@on(EXECUTORS, FORK)
def test_a_future_in_a_cycle_is_collected(make):
    with make() as pool:
        future = pool.submit(Box)
        future.result().value = future.itself = future
        future.add_done_callback(future.result())
    reference = weakref.ref(future)
    del future
    gc.collect()
    assert reference() is None


@on(ALL_KINDS, FORK)
@pytest.mark.skipif(FREE_THREADED, reason="an idle thread's objects wait for the collector")
def test_a_dropped_result_is_freed_without_the_collector(make):
    pool = make()
    gc.disable()
    try:
        reference = weakref.ref(run(pool, Box))
        eventually(lambda: reference() is None)
    finally:
        gc.enable()


def test_futures_release_their_class():
    class Mine(covey.Future):
        pass

    before = sys.getrefcount(Mine)
    for _ in range(ROUNDS):
        Mine().set_result(1)
    gc.collect()
    assert sys.getrefcount(Mine) == before


def holdings():
    gc.collect()
    me = psutil.Process()
    segments = sum("memfd:" in mapping.path for mapping in me.memory_maps(grouped=False))
    return me.num_fds(), me.num_threads(), segments, len(me.children())


@on(ALL_KINDS, FORK)
def test_pools_leak_no_descriptors_threads_segments_or_zombies(make):
    def cycle():
        pool = make()
        if make.kind in PROCESS_KINDS:
            with pytest.raises(covey.WorkerDied):
                run(pool, die)
        run(pool, echo, bytes(1 << 20))
        make.close()

    cycle()
    before = holdings()
    for _ in range(10):
        cycle()
    eventually(lambda: all(now <= then for now, then in zip(holdings(), before, strict=True)))


@on(ALL_KINDS, FORK)
@pytest.mark.parametrize("through", ["initializer", "unread map"])
def test_an_object_whose_method_a_pool_has_run_is_collected(make, through):
    owner = Box()
    if through == "initializer":
        pool = owner.pool = make.unmanaged(1, initializer=owner.get)
        run(pool, int)
    else:
        pool = make.unmanaged(1)
        owner.results = lazy_map(pool)(owner, range(3))
    drain(pool)
    reference = weakref.ref(owner)
    del owner, pool
    eventually(lambda: gc.collect() is not None and reference() is None)


@on(ALL_KINDS, FORK)
def test_a_pool_in_a_cycle_leaves_no_core_behind(make):
    pool = make.unmanaged(1)
    pool.itself = pool
    run(pool, int)
    drain(pool)
    reference = weakref.ref(pool._submitter.core)
    del pool
    eventually(lambda: gc.collect() is not None and reference() is None)
