"""A private name of the standard pools that covey imitates either works or raises."""

import queue

import pytest
from support import EXECUTORS, FORK, POOLS, like_standard, on, run
from tasks import PATIENCE, eventually

import covey


@like_standard(EXECUTORS, ["spawn"])
def test_raising_max_workers_brings_more_workers(make, gate):
    pool = make(1)
    pool.submit(gate.hold)
    pool._max_workers = 2
    pool.submit(gate.hold)
    assert (len(gate.arrivals(2)), pool._max_workers) == (2, 2)


@on(["ProcessPoolExecutor"], ["fork", "spawn"])
@pytest.mark.parametrize(
    "hook",
    [
        "_adjust_process_count",
        "_launch_processes",
        "_spawn_process",
        "_start_executor_manager_thread",
    ],
)
def test_the_standard_hooks_start_the_workers(make, gate, hook):
    pool = make(2, initializer=gate.sign)
    getattr(pool, hook)()
    getattr(pool, hook)()
    assert set(gate.arrivals(2)) == set(pool._processes)
    assert run(pool, abs, -1) == 1


@on(["ThreadPoolExecutor"])
def test_the_standard_hook_starts_the_threads(make, gate):
    pool = make(2, initializer=gate.sign)
    pool._adjust_thread_count()
    gate.arrivals(2)
    eventually(lambda: len(pool._threads) == 2)


@on(EXECUTORS, FORK)
def test_an_overridden_hook_is_not_ignored_in_silence(make):
    hook = "_adjust_process_count" if make.method else "_adjust_thread_count"
    child = type("Child", (make.cls,), {hook: lambda _: None})
    with pytest.warns(RuntimeWarning, match=f"never calls {hook}"):
        make(cls=type("Grandchild", (child,), {}))


@on(["ThreadPoolExecutor"])
def test_the_work_queue_can_be_neither_replaced_nor_drained(make):
    pool = make()
    assert pool._work_queue.empty()
    with pytest.raises(AttributeError, match="max_pending"):
        pool._work_queue = queue.LifoQueue()
    with pytest.raises(AttributeError, match="get"):
        pool._work_queue.get(block=False)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (("covey", "ThreadPoolExecutor", None), "_threads"),
        (("covey", "ProcessPoolExecutor", "fork"), "_processes"),
        (("covey", "ProcessPoolExecutor", "fork"), "_pending_work_items"),
        (("covey", "Pool", "fork"), "_cache"),
    ],
    indirect=["make"],
)
def test_a_copy_of_the_pools_state_cannot_be_changed(make, name):
    with pytest.raises(AttributeError, match="clear"):
        getattr(make(), name).clear()


@like_standard(POOLS, FORK)
@pytest.mark.parametrize("method", ["apply_async", "map_async", "imap", "imap_unordered"])
def test_the_cache_has_one_entry_for_a_call_until_it_ends(make, gate, method):
    pool = make(1)
    job = getattr(pool, method)(gate.hold, [1] if method == "apply_async" else [1, 2, 3])
    assert len(pool._cache) == 1
    gate.open()
    eventually(lambda: not pool._cache)
    if method == "map_async" and make.library is not covey:
        job.wait(PATIENCE)  # The standard Pool drops a map's entry just before the map is ready.
    assert job.ready() if hasattr(job, "ready") else list(job) == [1, 2, 3]


@like_standard(POOLS, FORK)
@pytest.mark.parametrize("method", ["apply_async", "map_async"])
def test_the_cache_keeps_a_call_until_its_callback_has_returned(make, gate, method):
    pool = make(1)
    getattr(pool, method)(abs, [1], callback=gate.hold)
    gate.arrivals()
    assert len(pool._cache) == 1
    gate.open()
    eventually(lambda: not pool._cache)


@like_standard(["ProcessPoolExecutor"], FORK)
def test_the_items_of_a_map_are_pending_work_items(make, gate):
    pool = make(1)
    pool.submit(gate.hold)
    results = pool.map(abs, range(20))
    assert len(pool._pending_work_items) == 21
    gate.open()
    assert list(results) == list(range(20))
    eventually(lambda: not pool._pending_work_items)
