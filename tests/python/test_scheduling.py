"""Priorities, resize(), idle_timeout and submit_after()."""

import asyncio
import concurrent.futures
import os
import random
import signal
import threading
from difflib import Match

import numpy as np
import pytest
from support import ALL_KINDS, EXECUTORS, FORK, POOLS, drain, on, result, submit
from tasks import (
    PATIENCE,
    Gate,
    WontPickle,
    WontUnpickle,
    arguments,
    die,
    die_at_first,
    echo,
    eventually,
    invert,
    throw,
)

import covey

SEED = int(os.environ.get("COVEY_TEST_SEED", "1"))
PROCESSES = ["ProcessPoolExecutor"]


def turn(gate, *_):
    gate.sign()
    return len(gate.pids())


def turn_of(pair):
    return turn(*pair)


@on(ALL_KINDS, FORK)
def test_tasks_start_by_priority_and_then_in_order(make, gate, tmp_path):
    pool, turns = make(1), Gate(tmp_path / "turns")
    submit(pool, gate.hold)
    gate.arrivals()
    levels = ["low", "normal", "high"] * 2
    jobs = [submit(pool.with_options(priority=level), turn, turns) for level in levels]
    gate.open()
    assert [result(job) for job in jobs] == [5, 3, 1, 6, 4, 2]


@on(POOLS, FORK)
@pytest.mark.parametrize("max_pending", [None, 4])
def test_high_work_passes_a_long_map_with_large_items(make, gate, tmp_path, max_pending):
    pool, turns = make(1, max_pending=max_pending), Gate(tmp_path / "turns")
    submit(pool, gate.hold)
    gate.arrivals()
    pool.map_async(turn_of, [(turns, bytes([n]) * 60_000) for n in range(256)] * 8, 1)
    high = pool.with_options(priority="high")
    single = submit(high, turn, turns, bytes(1 << 20))
    many = high.map_async(turn_of, [(turns,)] * 3, 1)
    gate.open()
    assert result(single) == 1
    assert many.get(PATIENCE) == [2, 3, 4]


@on(EXECUTORS, FORK)
def test_a_high_coroutine_waits_for_no_room_of_lower_tasks(make, gate):
    pool = make(2, max_pending=1)
    pool.submit(gate.hold)
    urgent = pool.with_options(priority="high").run(echo, 7)
    assert asyncio.run(asyncio.wait_for(urgent, PATIENCE)) == 7


@on(ALL_KINDS, FORK)
def test_bad_values_are_refused(make):
    pool = make(1)
    with pytest.raises(ValueError, match="priority must be"):
        pool.with_options(priority="urgent")
    with pytest.raises(ValueError, match="at least 0"):
        pool.resize(-1)
    with pytest.raises(ValueError, match="at most 4096"):
        pool.resize(5000)
    with pytest.raises(ValueError, match="idle_timeout must be greater than 0"):
        make(1, idle_timeout=0)
    if not make.method:
        with pytest.raises(TypeError, match="its retries need retry_on"):
            pool.with_options(priority="low").with_options(retries=1)


@on(ALL_KINDS)
def test_a_pool_grows_shrinks_and_pauses(make, gate):
    pool = make(1)
    pool.resize(3)
    jobs = [submit(pool, gate.hold, n) for n in range(3)]
    gate.arrivals(3)
    pool.resize(0)
    later = submit(pool, echo, 3)
    gate.open()
    assert [result(job) for job in jobs] == [0, 1, 2]
    eventually(lambda: not pool.stats().workers)
    assert pool.stats().queued == 1
    pool.resize(1)
    assert result(later) == 3
    assert len(pool.stats().workers) == 1


@on(ALL_KINDS, FORK)
def test_a_paused_pool_drains(make):
    pool = make(2)
    pool.resize(0)
    job = submit(pool, echo, 1)
    eventually(lambda: not pool.stats().workers)
    drain(pool)
    assert result(job) == 1


@on(EXECUTORS, FORK)
def test_cancelling_spares_nothing_that_is_paused_or_waits(make):
    pool = make(2)
    waiting = pool.submit_after(echo, concurrent.futures.Future())
    pool.resize(0)
    queued = pool.submit(echo, 1)
    pool.shutdown(cancel_futures=True)
    assert waiting.cancelled()
    assert queued.cancelled()


@on(ALL_KINDS, FORK)
def test_idle_workers_leave_and_come_back(make, gate):
    pool = make(2, idle_timeout=0.02)
    assert result(submit(pool, echo, 1)) == 1
    eventually(lambda: not pool.stats().workers)
    jobs = [submit(pool, gate.hold, n) for n in range(2)]
    gate.arrivals(2)
    gate.open()
    assert [result(job) for job in jobs] == [0, 1]


@on(EXECUTORS)
def test_futures_are_replaced_wherever_they_come_from(make):
    pool, other = make(1), make(1)
    by_hand, done = concurrent.futures.Future(), pool.submit(echo, "done")
    done.result()
    own, foreign = pool.submit_after(echo, by_hand), other.submit_after(echo, [by_hand] * 20)
    nested = [own, (1, [foreign]), Match(done, own, 0)]
    future = pool.submit_after(arguments, own, nested, fn=by_hand, plain=[2])
    assert pool.submit(echo, 5).result(PATIENCE) == 5
    by_hand.set_result(7)
    args, kwargs = future.result(PATIENCE)
    assert args == (7, [7, (1, [[7] * 20]), Match("done", 7, 0)])
    assert args[1][2].a == "done"
    assert kwargs == {"fn": 7, "plain": [2]}
    assert nested[0] is own


@on(["ThreadPoolExecutor"])
def test_submit_passes_a_future_as_it_is(make):
    future = concurrent.futures.Future()
    assert make().submit(echo, future).result(PATIENCE) is future


@on(EXECUTORS, FORK)
@pytest.mark.parametrize("cancels", [False, True])
def test_a_cause_goes_down_a_long_chain(make, cancels):
    pool, start, heard = make(1), concurrent.futures.Future(), threading.Event()
    last = first = pool.submit_after(invert, start)
    for _ in range(3000):
        last = pool.submit_after(echo, last)
    last.add_done_callback(lambda _: heard.set())
    assert first.cancel() if cancels else start.set_result(0) is None
    assert heard.wait(PATIENCE)
    late = pool.submit_after(echo, last)
    if cancels:
        assert last.cancelled()
        assert late.cancelled()
    else:
        assert isinstance(first.exception(), ZeroDivisionError)
        assert last.exception() is late.exception(PATIENCE) is first.exception()


@on(PROCESSES, FORK)
def test_what_cannot_travel_fails_with_its_cause(make):
    pool, by_hand = make(1), concurrent.futures.Future()
    unsent = pool.submit_after(echo, by_hand)
    by_hand.set_result(WontPickle())
    unreadable = pool.submit_after(WontUnpickle)
    for future in unsent, pool.submit_after(echo, unreadable), unreadable:
        assert "quince" in str(future.exception(PATIENCE))
    assert "quince" in str(pool.submit_after(echo, pool.submit(echo, WontPickle())).exception())
    with pytest.raises(covey.WorkerDied):
        pool.submit_after(echo, pool.submit(die)).result(PATIENCE)


class Signs:
    """Signs the gate wherever it is unpickled."""

    def __init__(self, gate):
        self.gate = gate

    def __reduce__(self):
        return turn, (self.gate,)


@on(PROCESSES, FORK)
def test_the_owner_unpickles_only_what_is_asked_for(make, gate):
    pool = make(1)
    first = pool.submit_after(Signs, gate)
    covey.wait([first])
    assert pool.submit_after(echo, first).result(PATIENCE) == 1
    assert os.getpid() not in gate.pids()
    assert first.result() == first.result() == 2
    assert gate.pids()[1] == os.getpid()


def spoil(array, *_):
    before = array.sum()
    array[:] = 0
    return before


@on(PROCESSES, FORK)
def test_each_user_of_a_large_result_has_its_own(make):
    pool, later = make(1), concurrent.futures.Future()
    array = pool.submit_after(np.ones, 1 << 18)
    sums = [pool.submit_after(spoil, array, later) for _ in range(3)]
    assert spoil(array.result(PATIENCE)) == 1 << 18
    later.set_result(None)
    assert [future.result(PATIENCE) for future in sums] == [1 << 18] * 3


@on(EXECUTORS)
def test_random_graphs_give_the_serial_answer(make, tmp_path):
    def node(salt, gate, inputs):  # by value, or each new worker would import this file
        if gate:
            die_at_first(gate, 1)
        return hash((salt, *inputs))

    print("COVEY_TEST_SEED:", SEED)
    rng, pool = random.Random(SEED), make(2)
    views = [pool.with_options(priority=level) for level in ("low", "normal", "high")]
    if make.method:
        views = [view.with_options(retries=1) for view in views]
    futures, inputs_of, faults, open_promises = [], [], {}, []
    for index in range(200):
        recent = range(max(0, index - 15), index)
        inputs = rng.sample(recent, min(index, rng.choice([0, 0, 1, 2, 3])))
        view, draw = rng.choice(views), rng.randrange(150)
        if draw < 3:
            future, inputs = concurrent.futures.Future(), []
            open_promises.append((future, hash((index,))))
        elif draw == 3:
            future, inputs, faults[index] = view.submit(throw, KeyError(index)), [], KeyError
        elif draw == 4 and make.method:
            future, inputs, faults[index] = view.submit(die, signal.SIGKILL), [], covey.WorkerDied
        else:
            dies = Gate(tmp_path / str(index)) if draw == 5 and make.method else None
            future = view.submit_after(node, index, dies, [futures[n] for n in inputs])
            if draw in (6, 7) and future.cancel():
                faults[index] = concurrent.futures.CancelledError
            elif draw in (8, 9, 10):
                pool.resize(rng.randrange(4))
        futures.append(future)
        inputs_of.append(inputs)
    for future, value in open_promises:
        future.set_result(value)
    pool.shutdown()

    values, causes = [], []
    for index, (future, inputs) in enumerate(zip(futures, inputs_of, strict=True)):
        values.append(node(index, None, [values[n] for n in inputs]))
        causes.append({faults[index]} if index in faults else set())
        for n in inputs:
            causes[index] |= causes[n]
        if causes[index]:
            with pytest.raises(tuple(causes[index])):
                future.result(0)
        else:
            assert future.result(0) == values[index]


@on(PROCESSES, FORK)
def test_a_dependent_can_be_watched_with_its_failed_inputs_condition_held(make, gate):
    """The standard wait() takes each future's condition, and keeps it while it takes the next."""
    pool = make(1)
    failing = pool.submit_after(throw, pool.submit(gate.hold, KeyError(1)))
    dependent = pool.submit_after(echo, failing)
    with failing._condition:
        gate.open()
        eventually(lambda: pool.stats().failed == 2)
        with dependent._condition:
            pass
    assert not concurrent.futures.wait([failing, dependent], PATIENCE).not_done
    assert dependent.exception() is failing.exception()


class HeldWhenUnpickled:
    def __init__(self, gate):
        self.gate = gate

    def __reduce__(self):
        return self.gate.hold, ("value",)


@on(PROCESSES, FORK)
def test_threads_that_ask_for_one_kept_result_unpickle_it_once(make, gate):
    future = make(1).submit_after(HeldWhenUnpickled, gate)
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        asked = [threads.submit(future.result) for _ in range(2)]
        gate.arrivals()
        concurrent.futures.wait(asked, 0.1)
        gate.open()
    assert [each.result() for each in asked] == ["value", "value"]
    assert len(gate.pids()) == 1
