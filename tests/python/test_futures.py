"""Futures, callbacks, wait() and as_completed() behave as the standard ones, and mix with them."""

import concurrent.futures as cf
import gc
import threading
import weakref

import pytest
from support import EXECUTORS, FORK, like_standard, on, story
from tasks import PATIENCE, Box, echo, eventually, invert, throw

import covey

both = like_standard(EXECUTORS, FORK)


class Falsy(Exception):
    def __bool__(self):
        return False


@both
def test_a_future_goes_through_the_standard_states(make, gate):
    future = make(1).submit(gate.hold, 7)
    gate.arrivals()
    assert isinstance(future, cf.Future)
    assert (future.running(), future.done(), future.cancel()) == (True, False, False)
    assert future._state == "RUNNING"
    assert "state=running" in repr(future)
    gate.open()
    assert (future.result(), future.exception()) == (7, None)
    assert (future.running(), future.done(), future.cancelled()) == (False, True, False)
    assert (future._state, future._result, future._exception) == ("FINISHED", 7, None)
    assert "state=finished returned int" in repr(future)


@both
@pytest.mark.parametrize("timeout", [0, -1, 0.01, False])
def test_a_wait_that_runs_out_changes_nothing(make, gate, timeout):
    future = make(1).submit(gate.hold, 7)
    for wait in (future.result, future.exception):
        with pytest.raises(TimeoutError):
            wait(timeout=timeout)
    gate.open()
    assert future.result(threading.TIMEOUT_MAX / 2) == 7


@both
def test_polling_alone_sees_the_end(make):
    future = make().submit(echo, 1)
    eventually(future.done)
    assert future.result(0) == 1


@both
def test_every_reader_gets_the_same_object(make, gate):
    pool = make()
    future, failure, seen = pool.submit(gate.hold, [1]), pool.submit(invert, 0), []
    readers = [threading.Thread(target=lambda: seen.append(future.result())) for _ in range(4)]
    for reader in readers:
        reader.start()
    gate.open()
    for reader in readers:
        reader.join()
    assert [value is future.result() for value in seen] == [True] * 4
    with pytest.raises(ZeroDivisionError) as caught:
        failure.result()
    assert caught.value is failure.exception()


@both
@pytest.mark.parametrize(
    "kind", [SystemExit, KeyboardInterrupt, GeneratorExit, StopIteration, cf.CancelledError]
)
def test_any_exception_is_just_the_outcome(make, kind):
    pool = make(1)
    future = pool.submit(throw, kind("quince"))
    assert (type(future.exception()), future.exception().args) == (kind, ("quince",))
    assert not future.cancelled()
    assert pool.submit(echo, 1).result() == 1


@on(EXECUTORS, FORK)
def test_a_falsy_exception_is_still_raised(make):
    with pytest.raises(Falsy):
        make().submit(throw, Falsy()).result()


@both
def test_a_returned_exception_is_a_result(make):
    assert type(make().submit(echo, KeyError()).result()) is KeyError


@both
def test_the_traceback_shows_the_task(make):
    assert "return 1 / number" in story(make().submit(invert, 0).exception())


@both
def test_a_future_takes_attributes_and_weak_references(make):
    future = make().submit(echo, 1)
    future.url = "here"
    assert vars(future)["url"] == "here"
    assert weakref.WeakKeyDictionary({future: 1})[future] == future.result()


@both
def test_callbacks_run_in_order_though_nobody_waits_or_keeps_the_future(make, gate):
    future, calls = make().submit(gate.hold, 7), []
    for number in range(5):
        future.add_done_callback(lambda f, number=number: calls.append((number, f.result(0))))
    del future
    gc.collect()
    gate.open()
    eventually(lambda: len(calls) == 5)
    assert calls == [(number, 7) for number in range(5)]


@both
def test_a_late_callback_runs_at_once_in_the_caller(make):
    future, calls = make().submit(echo, 1), []
    future.result()
    future.add_done_callback(lambda _: calls.append(threading.get_ident()))
    assert calls == [threading.get_ident()]


@both
def test_shutdown_waits_for_callbacks(make, gate):
    calls = []
    with make() as pool:
        for number in range(200):
            pool.submit(gate.hold, number).add_done_callback(lambda f: calls.append(f.result()))
        gate.open()
    assert sorted(calls) == list(range(200))


@both
def test_a_callback_that_raises_is_logged(make, gate, caplog):
    with make() as pool:
        future = pool.submit(gate.hold)
        future.add_done_callback(lambda _: throw(KeyError("quince")))
        future.add_done_callback(gate.sign)
        gate.open()
    assert len(gate.pids()) == 2
    assert [(r.name, r.exc_info[0]) for r in caplog.records] == [("concurrent.futures", KeyError)]


@both
def test_callbacks_can_submit_and_shut_down(make):
    pool, last = make(), cf.Future()

    def step(future):
        if future.result() < 50:
            pool.submit(echo, future.result() + 1).add_done_callback(step)
        else:
            pool.shutdown(wait=False)
            last.set_result(future.result())

    pool.submit(echo, 0).add_done_callback(step)
    assert last.result(PATIENCE) == 50


@like_standard(["ThreadPoolExecutor"])
def test_a_thread_pool_callback_may_wait_for_the_callback_of_another_future(make, gate):
    barrier, met = threading.Barrier(2), []
    with make(2) as pool:
        for _ in range(2):
            pool.submit(gate.hold).add_done_callback(lambda _: met.append(barrier.wait(PATIENCE)))
        gate.arrivals(2)
        gate.open()
    assert sorted(met) == [0, 1]


@both
def test_cancel_runs_the_callbacks_before_it_returns(make, gate):
    pool, calls = make(1), []
    last = [pool.submit(gate.hold) for _ in range(8)][-1]
    last.add_done_callback(calls.append)
    assert last.cancel()
    assert calls == [last]
    assert (last.cancel(), last.cancelled(), last.done()) == (True, True, True)
    with pytest.raises(cf.CancelledError):
        last.exception()


@on(EXECUTORS)
def test_whatever_has_not_started_can_be_cancelled(make, gate):
    pool = make(1)
    first = pool.submit(gate.hold)
    gate.arrivals()
    assert all(future.cancel() for future in [pool.submit(gate.sign) for _ in range(20_000)])
    gate.open()
    pool.shutdown()
    assert (first.result(), len(gate.pids())) == (None, 1)


@on(EXECUTORS, FORK)
@pytest.mark.parametrize("by_shutdown", [False, True])
def test_every_waiter_hears_of_a_cancellation(make, gate, by_shutdown):
    pool = make(1)
    pool.submit(gate.hold)
    gate.arrivals()
    future = pool.submit(echo, 1)
    with cf.ThreadPoolExecutor(5) as waiters:
        direct = waiters.submit(future.result, PATIENCE)
        waits = [waiters.submit(m.wait, [future], PATIENCE) for m in (cf, covey)]
        loops = [waiters.submit(list, m.as_completed([future], PATIENCE)) for m in (cf, covey)]
        eventually(lambda: all(waiter.running() for waiter in [direct, *waits, *loops]))
        pool.shutdown(wait=False, cancel_futures=True) if by_shutdown else future.cancel()
    assert type(direct.exception()) is cf.CancelledError
    assert [wait.result().done for wait in waits] == [{future}] * 2
    assert [loop.result() for loop in loops] == [[future]] * 2


@both
@pytest.mark.parametrize("module", [cf, covey])
def test_waiting_for_futures_of_mixed_origin(make, gate, module):
    pool = make()
    held, failed = pool.submit(gate.hold), pool.submit(invert, 0)
    plain, manual = cf.Future(), covey.Future()
    futures = [held, failed, plain, manual, held]
    waited = module.wait(iter(futures), PATIENCE, cf.FIRST_EXCEPTION)
    assert (waited.done, waited.not_done) == ({failed}, {held, plain, manual})

    ended = module.as_completed(futures, PATIENCE)
    assert next(ended) is failed
    for future in (plain, manual):
        threading.Thread(target=future.set_result, args=(1,)).start()
        assert next(ended) is future
    gate.open()
    assert list(ended) == [held]
    assert module.wait(dict.fromkeys(futures)) == (set(futures), set())


@both
def test_as_completed_counts_what_is_unfinished_at_its_time_out(make, gate):
    pool = make()
    futures = [pool.submit(gate.hold), pool.submit(echo, 1)]
    futures[1].result()
    ended = make.library.as_completed(futures, 0.01)
    assert next(ended) is futures[1]
    with pytest.raises(TimeoutError, match=r"1 \(of 2\) futures unfinished"):
        next(ended)


@both
def test_a_sliding_window_of_first_completed(make):
    pool, window, seen = make(), set(), []
    for number in range(500):
        window.add(pool.submit(echo, number))
        if len(window) == 8:
            done, window = make.library.wait(window, return_when=cf.FIRST_COMPLETED)
            assert done
            seen += [future.result(0) for future in done]
    seen += [future.result(0) for future in make.library.as_completed(window)]
    assert sorted(seen) == list(range(500))


@both
def test_as_completed_lets_go_of_what_it_has_yielded(make):
    pool = make()
    ended = make.library.as_completed([pool.submit(Box) for _ in range(10)])
    results = [weakref.ref(next(ended).result()) for _ in range(9)]
    pool.shutdown()
    gc.collect()
    assert [reference() for reference in results] == [None] * 9


@both
def test_a_finished_future_cannot_be_set(make):
    future = make().submit(echo, 1)
    future.result()
    with pytest.raises(cf.InvalidStateError):
        future.set_result(2)
    with pytest.raises(cf.InvalidStateError):
        future.set_exception(KeyError())
    assert future.result() == 1


@on(EXECUTORS, FORK)
@pytest.mark.skipif(not hasattr(cf.Future, "_get_snapshot"), reason="needs Python 3.15")
def test_the_snapshot_that_asyncio_takes(make, gate):
    pool = make(1)
    good, bad, held = pool.submit(echo, 1), pool.submit(invert, 0), pool.submit(gate.hold)
    cancelled = pool.submit(echo, 1)
    cancelled.cancel()
    covey.wait([good, bad])
    assert good._get_snapshot() == (True, False, 1, None)
    assert bad._get_snapshot() == (True, False, None, bad.exception())
    assert held._get_snapshot() == (False, False, None, None)
    assert cancelled._get_snapshot() == (True, True, None, None)
