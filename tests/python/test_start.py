"""start(), init_time_limit, and what stats() says that each worker is doing."""

import time

import pytest
from support import ALL_KINDS, EXECUTORS, FORK, PROCESS_KINDS, drain, on, result, story, submit
from tasks import PATIENCE, WontUnpickle, at_gate, echo, eventually, throw

import covey

all_kinds = on(ALL_KINDS, FORK)


@on(EXECUTORS)
def test_start_returns_when_every_worker_is_ready(make, gate):
    pool = make(2, initializer=gate.hold)
    with pytest.raises(TimeoutError, match="not ready"):
        pool.start(0.01)
    gate.arrivals(2)
    assert [(each.index, each.starting) for each in pool.stats().workers] == [(0, True), (1, True)]
    gate.open()
    pool.start(PATIENCE)
    assert [each.starting for each in pool.stats().workers] == [False, False]
    drain(pool)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.start()


@all_kinds
def test_start_brings_back_workers_that_have_left(make, gate):
    pool = make(2, initializer=gate.sign, idle_timeout=0.01)
    pool.start(PATIENCE)
    eventually(lambda: not pool.stats().workers)
    before = len(gate.pids())
    pool.start(PATIENCE)
    assert len(gate.pids()) > before


def slow_to_clean_up(gate):
    yield
    gate.hold()


@on(EXECUTORS, FORK)
def test_a_worker_that_is_leaving_is_not_ready(make, gate):
    pool, handle = make(1, idle_timeout=0.01), covey.per_worker(slow_to_clean_up, gate)
    result(submit(pool, echo, handle))
    gate.arrivals(1)
    with pytest.raises(TimeoutError, match="not ready"):
        pool.start(0.01)
    gate.open()
    pool.start(PATIENCE)


@all_kinds
def test_start_raises_the_initializers_own_error(make):
    pool = make(2, initializer=throw, initargs=(KeyError("quince"),))
    for _ in range(2):
        with pytest.raises(KeyError, match="quince") as caught:
            pool.start(PATIENCE)
        assert "in throw" in story(caught.value)
    with pytest.raises(covey.BrokenExecutor, match=r"failed: KeyError: 'quince'$") as caught:
        submit(pool, echo, 1)
    assert isinstance(caught.value.__cause__, KeyError)


def throw_what_will_not_load():
    raise KeyError("medlar", WontUnpickle())


@on(["ProcessPoolExecutor"], FORK)
def test_an_error_that_cannot_travel_is_still_described(make):
    with pytest.raises(covey.BrokenProcessPool, match=r"initializer raised KeyError.*medlar"):
        make(1, initializer=throw_what_will_not_load).start(PATIENCE)
    with pytest.raises(covey.BrokenProcessPool, match="ValueError: 0, 1, 2"):
        make(1, initializer=throw, initargs=(ValueError(str([*range(9999)])[1:]),)).start(PATIENCE)


def wait_for_a_device():
    time.sleep(3600)


@on(PROCESS_KINDS, FORK)
def test_a_hung_initializer_is_ended_with_its_stack(make):
    for limit in 0.2, 0.5, 1, 2, 4:  # On a busy machine it may not have got as far as to hang.
        pool = make(1, initializer=wait_for_a_device, init_time_limit=limit)
        with pytest.raises(covey.TimeLimitExceeded, match=f"time limit of {limit} s$") as caught:
            pool.start(PATIENCE)
        if "in wait_for_a_device" in story(caught.value):
            break
    assert "time.sleep(3600)" in story(caught.value)
    assert (caught.value.function, caught.value.limit) == ("initializer", limit)
    with pytest.raises(covey.BrokenProcessPool, match="initializer ran past"):
        submit(pool, echo, 1)
    drain(pool)


@all_kinds
def test_stats_name_what_each_worker_runs_and_for_how_long(make, gate):
    pool, began = make(2), time.monotonic()
    pool.start(PATIENCE)
    assert {(each.function, each.running_for) for each in pool.stats().workers} == {(None, None)}
    job = submit(pool, gate.hold)
    gate.arrivals(1)
    first = max(each.running_for or 0 for each in pool.stats().workers)
    if hasattr(pool, "starmap_async"):
        items = pool.starmap_async(at_gate, [(gate.path, "hold")])
    else:
        items = pool.map(at_gate, [gate.path], ["hold"])
    gate.arrivals(2)
    running = {each.function: each.running_for for each in pool.stats().workers}
    assert running.keys() == {"Gate.hold", "at_gate"}
    assert 0 < first < running["Gate.hold"] < time.monotonic() - began
    gate.open()
    result(job)
    assert (items.get() if hasattr(items, "get") else list(items)) == [None]


@on(["ProcessPoolExecutor"], FORK)
def test_sizes_may_be_texts(make):
    pool = make(1, memory_limit="1.5G", max_worker_memory="2 GiB")
    with pytest.raises(covey.MemoryLimitExceeded) as caught:
        pool.with_options(memory_limit="1k").submit(time.sleep, PATIENCE).result()
    assert caught.value.limit == 1024
    with pytest.raises(ValueError, match="memory_limit: 'much' is no size"):
        make(memory_limit="much")
