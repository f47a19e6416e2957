"""Many threads on one pool. On a free-threaded build they run at once."""

import concurrent.futures as cf
import contextlib
import functools
import sys
import threading

import pytest
from support import ALL_KINDS, EXECUTORS, FORK, FREE_THREADED, lazy_map, on, result, run, submit
from tasks import PATIENCE, echo

import covey

THREADS = 8


def together(function):
    """Calls it with each thread's number, in all of them at once, and gives the results."""
    barrier, interval = threading.Barrier(THREADS), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with cf.ThreadPoolExecutor(THREADS) as threads:
            return list(threads.map(lambda _: function(barrier.wait()), range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.skipif(not FREE_THREADED, reason="needs free threading")
def test_importing_covey_leaves_the_gil_off(python):
    assert python("-c", "import sys, covey; print(sys._is_gil_enabled())").output() == ["False"]


@on(ALL_KINDS, ["forkserver"])
def test_threads_submit_and_map_from_the_first_task_on(make):
    pool = make()

    def work(me):
        items = [[me, number] for number in range(500)]
        jobs = [submit(pool, echo, item) for item in items]
        mapped = list(lazy_map(pool)(echo, items))
        return [result(job) for job in jobs] == mapped == items

    assert together(work) == [True] * THREADS
    assert len(pool.stats().workers) <= 2


@on(EXECUTORS, FORK)
def test_readers_cancellers_and_callbacks_race_on_the_same_futures(make):
    pool = make()
    run(pool, int)
    futures, calls = [pool.submit(echo, [number]) for number in range(3000)], []

    def work(me):
        for future in futures[:: 1 if me % 2 else -1]:
            future.add_done_callback(calls.append)
            if me == 0:
                future.cancel()
        waited = (covey if me % 2 else cf).as_completed(futures, PATIENCE)
        return {future: future.cancelled() or id(future.result()) for future in waited}

    first, *others = together(work)
    pool.shutdown()
    assert all(other == first for other in others)
    assert all(f.cancelled() or f.result() == [number] for number, f in enumerate(futures))
    assert len(calls) == THREADS * len(first) == THREADS * len(futures)


@on(EXECUTORS, FORK)
def test_whatever_is_accepted_during_a_shutdown_ends(make):
    for attempt in range(10):
        pool, accepted = make(), []
        run(pool, int)

        def work(me, pool=pool, accepted=accepted, cancel=attempt % 2):
            with contextlib.suppress(RuntimeError):
                for number in range(200):
                    accepted.append(pool.submit(echo, number))
                    if me < 2 and number == 50:
                        pool.shutdown(cancel_futures=cancel)

        together(work)
        assert all(future.done() for future in accepted)


def test_one_thread_wins_the_race_to_end_a_future():
    futures = [covey.Future() for _ in range(2000)]

    def work(me):
        won = []
        for future in futures:
            with contextlib.suppress(cf.InvalidStateError):
                future.set_result(me)
                won.append((future, me))
        return won

    wins = [win for won in together(work) for win in won]
    assert len(wins) == len(futures)
    assert all(future.result() == winner for future, winner in wins)


@on(["Pool", "ThreadPool"], FORK)
@pytest.mark.parametrize("method", ["imap", "imap_unordered"])
def test_threads_share_one_iterator(make, method):
    results = getattr(make(), method)(echo, range(5000))
    shares = together(lambda _: list(results))
    assert sorted(item for share in shares for item in share) == list(range(5000))


@on(ALL_KINDS, FORK)
def test_green_threads_are_refused(make, monkeypatch):
    """As after gevent.monkey.patch_all(), where a pool would hang the program."""
    get_ident = functools.partial(threading.get_ident)
    get_ident.__module__ = "gevent.thread"
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="gevent has replaced"):
        patch.setattr(threading, "get_ident", get_ident)
        run(make(), int)
