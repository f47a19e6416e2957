"""Maps of items so tiny that they go in runs. tests/c/faults/runs.c has the engine's share."""

import functools
import os
import signal

from support import FORK, PROCESS_KINDS, lazy_map, on, run
from tasks import echo, invert, state, unless

import covey

LENGTH = 40_000
PLACE = 30_001


def note(item):
    state.setdefault("log", []).append(item)


def take_notes():
    return state.pop("log", [])


def boxed(item):
    return range(item) if item % 50 == 0 else item


def append_to(item):
    item.append(0)
    return len(item)


def print_then_die(item):
    if item == PLACE - 1:
        print("before the crash", end="")
    if item == PLACE:
        os.kill(os.getpid(), signal.SIGKILL)


@on(PROCESS_KINDS, FORK)
def test_items_and_results_of_mixed_kinds_keep_their_places(make):
    pool = make()
    kinds = [7, "é€𝄞", (1, 2.5, None), b"x" * 500, [{"a": True}], 2**70, "y" * 600]
    items = [kinds[number // 997 % 7] if number % 13 == 0 else number for number in range(LENGTH)]
    assert list(pool.map(echo, items)) == items
    assert list(pool.map(boxed, range(LENGTH))) == [boxed(item) for item in range(LENGTH)]
    assert pool.stats().succeeded == 2 * LENGTH


@on(PROCESS_KINDS, FORK)
def test_no_two_items_share_an_object(make):
    assert set(lazy_map(make())(append_to, [[]] * LENGTH)) == {1}


@on(PROCESS_KINDS, FORK)
def test_each_failure_is_returned_with_its_index(make):
    items = [number % 4999 for number in range(LENGTH)]
    outcomes = list(make().map(invert, items, return_exceptions=True))
    assert [each.__notes__ for each in outcomes if isinstance(each, ZeroDivisionError)] == [
        [f"in item {index} of the map"] for index in range(0, LENGTH, 4999)
    ]
    assert len(outcomes) == LENGTH


@on(PROCESS_KINDS, ["spawn"])
def test_a_crash_costs_one_item_and_none_of_the_output_before_it(make, capfd):
    outcomes = list(make(1).map(print_then_die, range(LENGTH), return_exceptions=True))
    assert isinstance(outcomes.pop(PLACE), covey.WorkerDied)
    assert outcomes == [None] * (LENGTH - 1)
    assert capfd.readouterr().out == "before the crash"


@on(PROCESS_KINDS, FORK)
def test_one_worker_keeps_the_order_while_runs_are_cut(make):
    pool = make(1)
    for number, _ in enumerate(lazy_map(pool)(note, range(LENGTH))):
        if number % 100 == 0:
            pool.stats()
    assert run(pool, take_notes) == list(range(LENGTH))


@on(PROCESS_KINDS, FORK)
def test_results_before_a_slow_item_arrive(make, gate):
    results = lazy_map(make(1))(functools.partial(unless, PLACE, gate.hold), range(LENGTH))
    assert [next(results) for _ in range(PLACE)] == list(range(PLACE))
    gate.open()
    assert list(results) == [None, *range(PLACE + 1, LENGTH)]


@on(["ProcessPoolExecutor"], FORK)
def test_a_shutdown_cancels_the_rest_of_a_run(make, gate):
    pool = make(1)
    _results = pool.map(functools.partial(unless, PLACE, gate.hold), range(LENGTH))
    gate.arrivals()
    pool.shutdown(wait=False, cancel_futures=True)
    gate.open()
    pool.shutdown()
    assert (pool.stats().succeeded, pool.stats().cancelled) == (PLACE + 1, LENGTH - PLACE - 1)
