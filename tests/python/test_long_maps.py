"""Maps that are longer than their window."""

import functools
import gc
import itertools
import signal
import threading
import weakref

import pytest
from support import FORK, PROCESS_KINDS, drain, is_pool, on, run
from tasks import Box, arguments, at_gate, call, die_if_negative, echo, eventually, invert, unless

import covey

LENGTH = 30_000
# In the first batch, at the edges of a batch and of the window, deep inside, and at the very end.
PLACES = [5, 1024, 2047, 2048, 2176, 20_001, LENGTH - 1]


def numbers(place=None, value=None):
    return [value if number == place else number for number in range(1, LENGTH + 1)]


def hold_ignoring_sigterm(gate):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    gate.hold()


@on(PROCESS_KINDS)
def test_results_come_in_order(make):
    pool = make()
    for length in (1024, 1025, 2048, 2049, 2176, LENGTH):
        assert list(pool.map(echo, range(length))) == list(range(length))
    texts = ["é" * (number % 300) for number in range(LENGTH)]
    assert list(pool.map(echo, texts)) == texts


@on(PROCESS_KINDS, FORK)
def test_items_may_be_several_arguments(make):
    pool = make()
    if is_pool(pool):
        pairs = [[n, -n] if n % 7000 == 0 else (n, -n) for n in range(LENGTH)]
        results = pool.starmap(arguments, pairs)
    else:
        results = list(pool.map(arguments, range(LENGTH), range(0, -2 * LENGTH, -1)))
    assert results == [((n, -n), {}) for n in range(LENGTH)]


@on(PROCESS_KINDS, FORK)
@pytest.mark.parametrize("odd", [range(3), bytes(100_000)], ids=["pickled", "large"])
def test_an_odd_item_or_result_keeps_its_place(make, odd):
    pool = make()
    for place in PLACES[::2]:
        expected = numbers(place, odd)
        assert list(pool.map(echo, expected)) == expected
        gives_odd = functools.partial(unless, place, Box(odd))
        assert list(pool.map(gives_odd, numbers())) == expected


@on(PROCESS_KINDS, FORK)
@pytest.mark.parametrize("place", PLACES)
def test_a_failure_is_raised_in_its_place(make, place):
    pool = make()
    for function, value, error in (
        (invert, 0, ZeroDivisionError),
        (die_if_negative, -1, covey.WorkerDied),
    ):
        results = []
        with pytest.raises(error):
            results.extend(pool.map(function, numbers(place, value)))
        assert len(results) == (0 if is_pool(pool) else place - 1)
    assert pool.stats().crashed == 1
    assert list(pool.map(echo, numbers())) == numbers()


@on(PROCESS_KINDS, FORK)
def test_a_time_limit_holds_for_each_item(make, gate):
    view = make().with_options(time_limit=0.5)
    with pytest.raises(covey.TimeLimitExceeded):
        list(view.map(functools.partial(unless, 20_001, gate.hold), numbers()))


@on(PROCESS_KINDS, FORK)
def test_a_slow_item_holds_up_no_other(make, gate):
    pool = make()
    start = pool.map_async if is_pool(pool) else pool.map
    hold = functools.partial(at_gate, gate.path, "hold")
    results = start(functools.partial(unless, 10_001, hold), numbers())
    eventually(lambda: pool.stats().succeeded == LENGTH - 1)
    gate.open()
    assert list(results.get() if is_pool(pool) else results) == numbers(10_001, None)


@on(["ProcessPoolExecutor"], FORK)
def test_the_rest_is_cancelled_when_the_results_are_dropped(make, gate):
    pool = make(1)
    results = pool.map(functools.partial(unless, 10_001, gate.hold), numbers())
    assert next(results) == 1
    gate.arrivals()
    results.close()
    stats = pool.stats()
    assert (stats.succeeded, stats.running, stats.cancelled) == (10_000, 1, LENGTH - 10_001)


@on(["Pool"], FORK)
@pytest.mark.parametrize("how", ["stop", "terminate"])
def test_a_map_can_be_ended_at_full_speed(make, how):
    pool = make()
    job = pool.map_async(echo, range(10**9))
    eventually(lambda: pool.stats().succeeded > LENGTH)
    job.stop() if how == "stop" else pool.terminate()
    with pytest.raises(covey.TaskStopped):
        job.get()
    eventually(lambda: pool.stats().queued + pool.stats().running == 0)


@on(["ProcessPoolExecutor"], FORK)
@pytest.mark.parametrize("cancel", [False, True])
def test_a_shutdown_ends_a_map_that_is_being_submitted(make, cancel):
    pool = make()

    def shut_down():
        eventually(lambda: pool.stats().succeeded > LENGTH)
        pool.shutdown(cancel_futures=cancel)

    run(pool, int)
    thread = threading.Thread(target=shut_down)
    thread.start()
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.map(echo, range(10**9))
    thread.join()
    stats = pool.stats()
    assert stats.submitted == stats.succeeded + stats.cancelled
    assert cancel or stats.cancelled == 0


@on(["Pool"], FORK)
@pytest.mark.parametrize("method", ["map", "imap"])
@pytest.mark.parametrize("place", PLACES)
def test_a_map_that_breaks_its_pool_raises_the_cause(make, method, place):
    pool = make(1, on_crash="break")
    with pytest.raises(covey.WorkerDied):
        list(getattr(pool, method)(die_if_negative, numbers(place, -1) * 10))


@on(["Pool"], FORK)
def test_ctrl_c_in_the_middle_of_a_batch_drops_no_item(make):
    class Interrupting(int):
        def __reduce__(self):
            if threading.current_thread() is threading.main_thread():
                raise KeyboardInterrupt
            return int, ()

    pool = make(1)
    with pytest.raises(KeyboardInterrupt):
        pool.map(echo, numbers(700, Interrupting()), chunksize=1)
    pool.close()
    pool.join()
    assert pool.stats().succeeded == LENGTH


@on(["Pool"], FORK)
def test_terminate_stops_a_map_though_deaths_break_the_pool(make, gate):
    pool = make(on_crash="break")
    deaf = pool.apply_async(hold_ignoring_sigterm, [gate])
    job = pool.map_async(gate.hold, range(10**9))
    gate.arrivals(2)
    pool.terminate()
    for result in (deaf, job):
        with pytest.raises(covey.TaskStopped):
            result.get()


@on(PROCESS_KINDS, FORK)
def test_threads_may_map_at_once(make):
    pool = make()
    inputs = [range(first, first + LENGTH) for first in range(4)]
    with covey.ThreadPoolExecutor(4) as callers:
        outputs = callers.map(lambda items: list(pool.map(echo, items)), inputs)
        assert list(outputs) == [list(items) for items in inputs]


@on(["Pool", "ThreadPool"], FORK)
def test_threads_may_share_one_iterator(make):
    results = make().imap(echo, range(LENGTH))

    def take(count):
        return list(itertools.islice(results, count))

    with covey.ThreadPoolExecutor(4) as takers:
        shares = list(takers.map(take, [1, 7, 992] * (LENGTH // 1000)))
    assert all(share == sorted(share) for share in shares)
    assert sorted(itertools.chain(*shares)) == list(range(LENGTH))
    assert list(results) == []


def test_a_failure_does_not_keep_the_results_after_it():
    boxes = [Box() for _ in range(3)]
    references = [weakref.ref(box) for box in boxes]
    with covey.ThreadPoolExecutor(1) as pool:
        results = pool.map(call, [int, functools.partial(invert, 0), *[boxes.pop] * 3])
    with pytest.raises(ZeroDivisionError) as caught:
        list(results)
    assert caught.tb is not None
    assert [reference() for reference in references] == [None] * 3


@on(PROCESS_KINDS, FORK)
def test_nothing_keeps_the_function(make):
    pool, function = make(), functools.partial(call, abs)
    assert sum(itertools.islice(pool.map(function, range(LENGTH)), 4)) == 6
    reference = weakref.ref(function)
    del function
    drain(pool)
    gc.collect()
    assert reference() is None
