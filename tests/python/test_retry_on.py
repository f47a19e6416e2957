"""retry_on and retry_delay."""

import functools
import time

import pytest
from support import (
    ALL_KINDS,
    EXECUTORS,
    FORK,
    THREAD_KINDS,
    drain,
    lazy_map,
    on,
    result,
    run,
    submit,
)
from tasks import PATIENCE, die_at_first, echo
from worker_tasks import Flaky, fail_at_first, hang_at_first

import covey

all_kinds = on(ALL_KINDS, FORK)
processes = on(["ProcessPoolExecutor"], FORK)


@all_kinds
def test_only_chosen_errors_are_retried_and_the_last_attempt_counts(make, tmp_path):
    pool = make(2, retries=2, retry_on=(ConnectionError, KeyError))
    assert run(pool, fail_at_first, tmp_path / "recovers", 2) == 3
    with pytest.raises(Flaky, match="attempt 3"):
        run(pool, fail_at_first, tmp_path / "runs out", 3)
    with pytest.raises(ValueError, match="attempt 1"):
        run(pool, fail_at_first, tmp_path / "other", 1, ValueError)
    with pytest.raises(Flaky, match="attempt 1"):
        run(pool.with_options(retries=0), fail_at_first, tmp_path / "view", 1)
    stats = pool.stats()
    assert (stats.submitted, stats.retries, stats.failed) == (4, 4, 3)


def square_unless_new(pair):
    folder, number = pair
    if number % 100 == 7:
        fail_at_first(f"{folder}/{number}", 1)
    return number * number


@all_kinds
def test_a_map_retries_each_item_by_itself(make, tmp_path):
    pool = make(2)
    view = pool.with_options(retries=1, retry_on=Flaky, retry_delay=0.001)
    for name, apply in ("eager", view.map), ("lazy", lazy_map(view)):
        (tmp_path / name).mkdir()
        items = [(str(tmp_path / name), number) for number in range(1000)]
        assert list(apply(square_unless_new, items)) == [n * n for n in range(1000)]
    assert pool.stats().retries == 20


@on(EXECUTORS, FORK)
def test_the_delay_doubles_and_shutdown_waits_for_it(make, tmp_path):
    pool, began = make(1, retries=3, retry_on=Flaky, retry_delay=0.01), time.monotonic()
    future, heard = pool.submit(fail_at_first, tmp_path / "log", 3), []
    future.add_done_callback(heard.append)
    drain(pool)
    assert time.monotonic() - began >= 0.01 + 0.02 + 0.04
    assert (future.result(0), heard) == (4, [future])


def submit_delayed(pool, path):
    """Gives a task whose first attempt has ended, and whose second is an hour away."""
    view = pool.with_options(retries=1, retry_on=Flaky, retry_delay=3600)
    job = submit(view, fail_at_first, path, 1)
    assert run(pool, echo, "behind it") == "behind it"
    return job


@all_kinds
def test_a_delayed_task_holds_no_worker_and_can_be_stopped(make, tmp_path):
    pool = make(1)
    job = submit_delayed(pool, tmp_path / "log")
    assert job.stop()
    with pytest.raises(covey.TaskStopped):
        result(job)


@on(EXECUTORS, FORK)
def test_cancel_futures_does_not_wait_for_a_delay(make, tmp_path):
    pool = make(1)
    future = submit_delayed(pool, tmp_path / "log")
    assert (future.running(), future.cancel()) == (True, False)
    pool.shutdown(cancel_futures=True)
    assert isinstance(future.exception(0), covey.TaskStopped)


@on(EXECUTORS, FORK)
@pytest.mark.parametrize("wraps_submit", [False, True])
def test_a_map_that_has_raised_gives_up_its_other_retries(make, tmp_path, wraps_submit):
    pool = make(1, retries=1, retry_on=Flaky, retry_delay=3600)
    if wraps_submit:
        pool.submit = functools.partial(pool.submit)
    paths = [tmp_path / str(number) for number in range(4)]
    results = pool.map(fail_at_first, paths, [1] * 4, [ValueError, Flaky, Flaky, Flaky])
    run(pool, echo, "behind them")
    with pytest.raises(ValueError, match="attempt 1"):
        next(results)
    drain(pool)
    assert (pool.stats().stopped, pool.stats().retries) == (3, 0)


@on(EXECUTORS, FORK)
def test_a_retry_finds_a_worker_after_all_have_left(make, tmp_path):
    pool = make(1, idle_timeout=0.005, retries=1, retry_on=Flaky, retry_delay=0.05)
    assert run(pool, fail_at_first, tmp_path / "log", 1) == 2


@on(EXECUTORS, FORK)
def test_a_dependent_waits_for_the_attempt_that_succeeds(make, tmp_path):
    pool = make(1, retries=1, retry_on=Flaky, retry_delay=0.001)
    first = pool.submit(fail_at_first, tmp_path / "first", 1)
    second = pool.submit_after(fail_at_first, tmp_path / "second", pool.submit(echo, 1))
    assert pool.submit_after(sum, [first, second]).result(PATIENCE) == 4


@processes
def test_a_crash_is_retried_after_the_delay(make, gate):
    assert run(make(1, retries=1, retry_delay=0.001), die_at_first, gate, 1) == "survived"


@processes
def test_a_time_limit_is_retried_if_its_exception_is_chosen(make, gate):
    pool = make(1, time_limit=0.3, retries=20, retry_on=covey.TimeLimitExceeded)
    assert run(pool, hang_at_first, gate.path) == "in time"


@on(["ProcessPoolExecutor"], ["spawn"])
def test_a_class_of_the_script_is_known_in_the_worker(script):
    main = """
        with make(1, retries=1, retry_on=Busy) as pool:
            print(pool.submit(fail_at_first, gate.path, 1, Busy).result())
    """
    definitions = """
        from worker_tasks import fail_at_first
        class Busy(Exception): pass
    """
    assert script(main, definitions).output() == ["2"]


@on([*THREAD_KINDS, "Pool"], FORK)
def test_options_that_could_do_nothing_are_refused(make):
    for options, cause in (
        ({"retry_on": OSError}, "retry_on needs retries"),
        ({"retry_delay": 1}, "retry_delay needs retries"),
        ({"retries": 1, "retry_on": OSError("an instance")}, "retry_on must be"),
        ({"retries": 1, "retry_on": KeyboardInterrupt}, "retry_on must be"),
        ({"retries": 1, "retry_on": OSError, "retry_delay": -1}, "retry_delay must be"),
    ):
        with pytest.raises((TypeError, ValueError), match=cause):
            make(**options)
