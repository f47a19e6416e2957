"""Callbacks that are slower than the workers: their order, and the results that wait for them."""

import concurrent.futures
import contextvars
import multiprocessing
import threading
import time

import pytest
from support import FORK, POOLS, PROCESS_KINDS, drain, is_pool, like_standard, on, run
from tasks import PATIENCE, echo, eventually

import covey

MIB = 1 << 20

EARLIER = {
    "apply_async": lambda pool, callback: pool.apply_async(echo, [1], callback=callback),
    "error": lambda pool, callback: pool.apply_async(divmod, [1, 0], error_callback=callback),
    "map_async": lambda pool, callback: pool.map_async(echo, [1, 2], callback=callback),
}
LATER = {
    "apply": lambda pool: pool.apply(echo, [7]),
    "map": lambda pool: pool.map(echo, [7])[0],
    "map_async": lambda pool: pool.map_async(echo, [7]).get(PATIENCE)[0],
    "imap": lambda pool: next(pool.imap(echo, [7])),
    "imap in chunks": lambda pool: next(pool.imap_unordered(echo, [7], 2)),
}


@like_standard(POOLS, FORK)
@pytest.mark.parametrize("earlier", EARLIER)
@pytest.mark.parametrize("later", LATER)
def test_a_call_returns_after_the_callbacks_of_earlier_ones(make, earlier, later):
    pool, calls, has_returned = make(1), [], threading.Event()

    def lagging(_):
        has_returned.wait(0.002)
        calls.append(None)

    for _ in range(20):
        EARLIER[earlier](pool, lagging)
    assert (LATER[later](pool), len(calls)) == (7, 20)


@like_standard(POOLS, FORK)
def test_the_callbacks_of_calls_and_maps_keep_their_order_on_one_worker(make):
    pool, calls = make(1), []
    for number in range(0, 600, 2):
        pool.map_async(echo, [number], callback=calls.extend)
        pool.apply_async(echo, [number + 1], callback=calls.append)
    drain(pool)
    assert calls == list(range(600))


@like_standard(POOLS, FORK)
def test_a_result_is_not_ready_while_an_earlier_callback_runs(make, gate):
    pool = make(1)
    pool.apply_async(int, callback=gate.hold)
    later = pool.apply_async(gate.sign)
    gate.arrivals(2)
    with pytest.raises(multiprocessing.TimeoutError):
        later.get(0.05)
    assert not later.ready()
    gate.open()
    assert later.get(PATIENCE) is None


@like_standard(POOLS, FORK)
@pytest.mark.parametrize("later", LATER)
def test_a_call_does_not_wait_for_an_earlier_one_that_still_runs(make, gate, later):
    pool = make(2)
    pool.apply_async(gate.hold, callback=id)
    assert LATER[later](pool) == 7


@like_standard(POOLS, FORK)
def test_a_call_does_not_wait_for_the_callback_of_a_later_one(make, gate):
    pool = make(1)
    pool.apply_async(int, callback=id)
    plain, items = pool.apply_async(echo, [7]), pool.imap(echo, [8])
    pool.apply_async(int, callback=gate.hold)
    gate.arrivals()
    assert (plain.get(PATIENCE), items.next(PATIENCE)) == (7, 8)


@on(POOLS, FORK)
@pytest.mark.parametrize("later", LATER)
def test_a_callback_may_wait_for_a_call_of_its_own(make, later):
    pool, seen = make(1), []
    pool.apply_async(int, callback=lambda _: seen.append(LATER[later](pool))).get(PATIENCE)
    assert seen == [7]


@like_standard(POOLS, FORK)
def test_terminate_lets_a_callback_that_runs_finish(make, monkeypatch):
    monkeypatch.setattr("covey._core._processes._GRACE_AFTER_SIGTERM", 0)
    began, has_returned, finished = threading.Event(), threading.Event(), []
    with make(1) as pool:
        pool.apply_async(
            int, callback=lambda _: (began.set(), has_returned.wait(0.2), finished.append(True))
        )
        assert began.wait(PATIENCE)
    assert finished == [True]


@like_standard(POOLS, FORK)
def test_no_callback_follows_one_that_terminates_the_pool(make, gate):
    pool, seen, may_end = make(1), [], threading.Event()

    def take_first(outcome):
        seen.append(outcome)
        may_end.wait(PATIENCE)
        pool.terminate()

    for number in range(5):
        pool.apply_async(echo, [number], callback=take_first)
    pool.map_async(echo, [5], callback=seen.append)
    pool.apply_async(gate.sign, error_callback=seen.append)
    gate.arrivals()
    pool.close()
    may_end.set()
    pool.join()
    assert seen == [0]


@on(POOLS, FORK)
def test_a_result_whose_callback_terminate_has_dropped_can_still_be_read(make, gate):
    pool, seen = make(1), []
    pool.apply_async(int, callback=lambda _: (gate.arrivals(), pool.terminate()))
    job = pool.apply_async(echo, [7], callback=seen.append)
    pool.apply_async(gate.sign)
    assert (job.get(PATIENCE), seen) == (7, [])


def submit_with(pool, callback, function, *args):
    if is_pool(pool):
        return pool.apply_async(function, args, callback=callback)
    future = pool.submit(function, *args)
    future.add_done_callback(lambda future: callback(future.result()))
    return future


def blocked_with_a_backlog(pool, gate, first_callback, sizes):
    """Queues 100 results of 2 MiB behind a callback, and waits until the workers have stopped."""
    pool.resize(0)
    submit_with(pool, first_callback, int)
    for _ in range(100):
        submit_with(pool, lambda data: sizes.append(len(data)), bytes, 2 * MIB)
    pool.resize(1)
    gate.arrivals()
    eventually(lambda: pool.stats().succeeded > 16 and not pool.stats().running)


@on(PROCESS_KINDS, FORK)
def test_no_task_starts_while_much_waits_for_a_callback(make, gate):
    pool, sizes = make(1), []
    blocked_with_a_backlog(pool, gate, gate.hold, sizes)
    with pytest.raises(AssertionError, match="never held"):
        eventually(lambda: pool.stats().queued < 20, 2)
    gate.open()
    drain(pool)
    assert sizes == [2 * MIB] * 100


@on(["Pool"], FORK)
@pytest.mark.parametrize(
    ("items", "options"),
    [(1, {}), (16, {}), (128, {"chunksize": 4}), (128, {"return_exceptions": True})],
)
def test_the_results_of_maps_count_as_waiting_too(make, gate, items, options):
    pool, sizes = make(1), []
    pool.resize(0)
    pool.apply_async(int, callback=gate.hold)
    maps = [
        pool.map_async(
            bytes,
            [2 * MIB // items] * items,
            callback=lambda parts: sizes.append(sum(map(len, parts))),
            **options,
        )
        for _ in range(100)
    ]
    pool.resize(1)
    eventually(lambda: maps[8]._number_left == 0)
    with pytest.raises(AssertionError, match="never held"):
        eventually(lambda: maps[60]._number_left == 0, 1)
    gate.open()
    drain(pool)
    assert sizes == [2 * MIB] * 100


class SlowToDecode:
    """Holds whichever thread of the owner unpickles it."""

    def __init__(self, gate):
        self.gate = gate

    def __reduce__(self):
        return self.gate.hold, ()


@on(PROCESS_KINDS, FORK)
def test_results_count_before_the_owner_has_decoded_them(make, gate):
    pool = make(1)
    pool.resize(0)
    submit_with(pool, id, SlowToDecode, gate)
    for _ in range(100):
        submit_with(pool, id, bytes, 2 * MIB)
    began = time.monotonic()
    pool.resize(1)
    gate.arrivals()
    while time.monotonic() - began < 1:  # Then the pool stops waiting for that thread.
        assert pool.stats().queued >= 40 or time.monotonic() - began >= 1
        time.sleep(0.01)
    gate.open()
    drain(pool)


@on(["ProcessPoolExecutor"], FORK)
def test_a_blocked_decoder_does_not_hold_back_a_map_in_another_thread(make, gate):
    pool = make(1)
    pool.resize(0)
    submit_with(pool, id, SlowToDecode, gate)
    pool.resize(1)
    gate.arrivals()
    with concurrent.futures.ThreadPoolExecutor(1) as other:
        sizes = other.submit(lambda: [len(each) for each in pool.map(bytes, [8 * MIB] * 12)])
        try:
            assert sizes.result(PATIENCE) == [8 * MIB] * 12
        finally:
            gate.open()


@on(["ProcessPoolExecutor"], FORK)
def test_a_result_with_no_callback_holds_nothing_back(make, gate):
    pool = make(2)
    pool.resize(0)
    submit_with(pool, id, gate.hold)
    submit_with(pool, gate.hold, int)
    pool.resize(2)
    gate.arrivals(2)
    submit_with(pool, id, bytes, 20 * MIB).result(PATIENCE)
    assert len(run(pool, bytes, 14 * MIB)) == 14 * MIB
    assert run(pool, echo, 7) == 7
    gate.open()


@on(["ProcessPoolExecutor"], FORK)
@pytest.mark.parametrize("module", [covey, concurrent.futures], ids=["covey", "standard"])
@pytest.mark.parametrize("wait", ["wait", "as_completed"])
def test_a_callback_may_wait_for_several_futures(make, gate, module, wait):
    pool, sizes = make(1), []

    def wait_for_a_new_task(_):
        gate.hold()
        future = pool.submit(echo, 7)
        list(getattr(module, wait)([future], PATIENCE))
        sizes.append(future.result(0))

    blocked_with_a_backlog(pool, gate, wait_for_a_new_task, sizes)
    gate.open()
    eventually(lambda: len(sizes) == 101)
    assert sizes[0] == 7


@on(PROCESS_KINDS, FORK)
def test_a_callback_that_waits_for_its_pool_is_not_held_back_by_those_behind_it(make, gate):
    pool, sizes = make(1), []
    blocked_with_a_backlog(
        pool, gate, lambda _: (gate.hold(), sizes.append(run(pool, echo, 7))), sizes
    )
    gate.open()
    eventually(lambda: len(sizes) == 101)
    assert sizes[0] == 7


@on(["ThreadPool"])
def test_late_threads_do_not_start_in_a_callers_context(make, monkeypatch):
    """Tracers hand a thread the context in which it is started."""
    request, start, seen = (
        contextvars.ContextVar("request", default=None),
        threading.Thread.start,
        [],
    )
    pool = make(1)
    monkeypatch.setattr(
        threading.Thread, "start", lambda thread: (seen.append(request.get()), start(thread))
    )

    def handle():
        request.set("first")
        barrier = threading.Barrier(2)
        pool.resize(2)
        pool.map_async(barrier.wait, [PATIENCE] * 2, 1, callback=id).get(PATIENCE)

    contextvars.copy_context().run(handle)
    assert seen == [None, None]


class SlowToUnpickle:
    def __reduce__(self):
        return time.sleep, (0.1,)


@on(["Pool"], FORK)
@pytest.mark.parametrize("later", LATER)
def test_a_call_waits_for_a_map_that_another_thread_is_receiving(make, later):
    pool, called = make(1), []
    for _ in range(4):
        pool.starmap_async(SlowToUnpickle, [()], callback=called.append)
    assert LATER[later](pool) == 7
    assert called == [[None]] * 4
