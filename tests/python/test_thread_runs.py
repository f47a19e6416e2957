"""Maps on threads whose items are so tiny that they go in runs."""

import gc
import threading
import weakref

import pytest

import covey

LENGTH = 40_000
PLACE = 30_001
PATIENCE = 60


class Thing:
    pass


@pytest.mark.parametrize("workers", [1, 5])
@pytest.mark.parametrize("source", [list, iter])
def test_each_item_is_itself_and_is_counted(workers, source):
    items = [Thing() for _ in range(LENGTH)]
    with covey.ThreadPool(workers) as pool:
        assert pool.map(lambda item: item, source(items)) == items
        assert list(pool.imap(lambda item: item, source(items))) == items
        assert pool.starmap(max, source([[1, 2], (4, 3)] * LENGTH)) == [2, 4] * LENGTH
        assert pool.stats().succeeded == 4 * LENGTH


def test_one_worker_keeps_the_order_past_failures():
    log = []

    def invert(item):
        log.append(item)
        return 1 / (item % 4999)

    with covey.ThreadPool(1) as pool:
        outcomes = pool.map(invert, range(LENGTH), return_exceptions=True)
    assert log == list(range(LENGTH))
    assert [each.__notes__ for each in outcomes if isinstance(each, ZeroDivisionError)] == [
        [f"in item {index} of the map"] for index in range(0, LENGTH, 4999)
    ]


def test_neighbours_that_wait_for_each_other_all_get_a_worker():
    barrier = threading.Barrier(4, timeout=PATIENCE)

    def meet(item):
        return barrier.wait() if PLACE <= item < PLACE + 4 else None

    with covey.ThreadPoolExecutor(4) as pool:
        assert sorted(list(pool.map(meet, range(LENGTH)))[PLACE : PLACE + 4]) == [0, 1, 2, 3]


def test_the_results_before_a_blocked_item_arrive():
    released = threading.Event()

    def block_at_place(item):
        assert item != PLACE or released.wait(PATIENCE)
        return item

    with covey.ThreadPool(1) as pool:
        results = pool.imap(block_at_place, range(LENGTH))
        assert [results.next(PATIENCE) for _ in range(PLACE)] == list(range(PLACE))
        assert pool.stats().succeeded == PLACE
        released.set()
        assert list(results) == list(range(PLACE, LENGTH))


def test_an_item_that_stops_its_map_is_the_last_to_start():
    log = []
    is_submitted = threading.Event()

    def stop_at_place(item):
        log.append(item)
        if item == PLACE:
            assert is_submitted.wait(PATIENCE)
            result.stop()

    with covey.ThreadPool(1) as pool:
        result = pool.map_async(stop_at_place, range(LENGTH))
        is_submitted.set()
        result.wait(PATIENCE)
        assert not result.successful()
    assert log == list(range(PLACE + 1))


def test_an_urgent_task_starts_after_the_present_item():
    log = []

    def submit_at_place(item):
        log.append(item)
        if item == PLACE:
            urgent.submit(log.append, "urgent")

    with covey.ThreadPoolExecutor(1) as pool:
        urgent = pool.with_options(priority="high")
        list(pool.map(submit_at_place, range(LENGTH)))
    assert log.index("urgent") == PLACE + 1


def test_items_and_results_are_let_go():
    alive = weakref.WeakSet()

    def make(_=None):
        thing = Thing()
        alive.add(thing)
        return thing

    with covey.ThreadPool(1) as pool:
        assert len(pool.map(make, [make() for _ in range(LENGTH)])) == LENGTH
    gc.collect()  # without the GIL, it frees what has been dropped by another thread than its maker
    assert not alive


def test_a_failure_in_a_chunk_names_its_item_and_gives_up_the_rest():
    with covey.ThreadPool(1) as pool:
        with pytest.raises(ZeroDivisionError) as caught:
            pool.map(lambda item: 1 / (item - PLACE), range(LENGTH))
        stats = pool.stats()
    assert caught.value.__notes__ == [f"in item {PLACE} of the map"]
    assert (stats.succeeded, stats.failed, stats.cancelled) == (PLACE, 1, LENGTH - PLACE - 1)


def test_the_rest_of_a_chunk_goes_to_other_workers():
    barrier = threading.Barrier(4, timeout=PATIENCE)

    def meet(item):
        if PLACE <= item < PLACE + 4:
            barrier.wait()
        return item

    with covey.ThreadPool(4) as pool:
        assert pool.map(meet, range(LENGTH)) == list(range(LENGTH))
