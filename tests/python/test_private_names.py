"""A private name of the standard pools that covey imitates either works or raises."""

import queue

import pytest
from support import EXECUTORS, FORK, like_standard, on, run
from tasks import eventually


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
