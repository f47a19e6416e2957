"""Bounds, recycling by memory, statistics, progress bars, and the refusal of bad options."""

import concurrent.futures as cf
import dataclasses
import os
import sys
import threading

import psutil
import pytest
from support import (
    ALL_KINDS,
    FORK,
    PROCESS_KINDS,
    THREAD_KINDS,
    drain,
    is_pool,
    on,
    result,
    run,
    submit,
)
from tasks import PATIENCE, die, echo, eventually, invert, remember

import covey

forked = on(PROCESS_KINDS, FORK)
all_kinds = on(ALL_KINDS, FORK)


@forked
@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("time_limit", [0, -1, float("nan"), "1"]),
        ("retries", [-1, 1.5, "1", 10**30]),
        ("on_crash", ["ignore", 1]),
        ("max_worker_memory", [0, -1, "a lot"]),
        ("max_pending", [0, -1, 1.5]),
    ],
)
def test_a_bad_option_is_refused_by_name(make, option, values):
    pool = make()
    for value in values:
        with pytest.raises((TypeError, ValueError), match=option):
            make(**{option: value})
        with pytest.raises((TypeError, ValueError), match=option):
            pool.with_options(**{option: value})


@forked
@pytest.mark.parametrize("limit", [float("inf"), 1e30, 10**6])
def test_a_vast_time_limit_is_no_limit(make, limit):
    assert run(make(time_limit=limit), echo, 1) == 1


@on(THREAD_KINDS)
@pytest.mark.parametrize("option", ["time_limit", "retries", "on_crash", "max_worker_memory"])
def test_threads_refuse_what_they_cannot_honour(make, option):
    with pytest.raises(TypeError, match=option):
        make(**{option: 1})


@all_kinds
def test_max_pending_holds_the_submitter(make, gate):
    pool, jobs = make(1, max_pending=3), []
    run(pool, echo, 1)
    submitter = threading.Thread(
        target=lambda: jobs.extend(submit(pool, gate.hold, number) for number in range(9))
    )
    submitter.start()
    eventually(lambda: len(jobs) == 3)
    submitter.join(0.1)
    assert len(jobs) == 3
    gate.open()
    submitter.join()
    assert [result(job) for job in jobs] == list(range(9))


@all_kinds
def test_a_map_may_be_longer_than_max_pending(make):
    assert list(make(max_pending=2).map(echo, range(500))) == list(range(500))


@on(["ProcessPoolExecutor", "ThreadPoolExecutor"], FORK)
def test_shutdown_releases_a_held_submitter(make, gate):
    pool = make(1, max_pending=1)
    pool.submit(gate.hold)
    with cf.ThreadPoolExecutor() as other:
        held = other.submit(pool.submit, echo, 1)
        eventually(held.running)
        pool.shutdown(wait=False)
        assert type(held.exception(PATIENCE)) is RuntimeError


def swell(size):
    remember(b"x" * size)
    return os.getpid()


@forked
def test_a_worker_that_has_swollen_is_replaced(make):
    pool = make(1, max_worker_memory=psutil.Process().memory_info().rss + (50 << 20))
    lean = run(pool, os.getpid)
    assert run(pool, swell, psutil.Process().memory_info().rss + (100 << 20)) == lean
    eventually(lambda: run(pool, os.getpid) != lean)
    assert (pool.stats().restarts, pool.stats().crashed) == (1, 0)


@all_kinds
def test_stats_count_tasks_and_describe_workers(make, gate):
    pool = make(1)
    submit(pool, invert, 0)
    run(pool, echo, 1)
    for _ in range(3):
        submit(pool, gate.hold)
    (pid,) = gate.arrivals()
    stats = pool.stats()
    assert isinstance(stats, covey.PoolStats)
    counts = (stats.submitted, stats.queued, stats.running, stats.succeeded, stats.failed)
    assert counts == (5, 2, 1, 1, 1)
    (worker,) = stats.workers
    assert isinstance(worker, covey.WorkerStats)
    assert (worker.busy, worker.tasks) == (True, 2)
    assert 0 < worker.cpu_time < PATIENCE
    if make.kind in PROCESS_KINDS:
        assert worker.memory > 0
    assert worker.pid == pid
    assert (worker.tid == pid) == (make.kind in PROCESS_KINDS)
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.queued = 0
    gate.open()
    drain(pool)
    assert (pool.stats().succeeded, pool.stats().running) == (4, 0)


def test_a_view_refuses_a_shutdown_that_would_wait_for_nothing():
    with covey.ProcessPoolExecutor(1) as executor:
        view = executor.with_options(retries=1)
        assert isinstance(view, covey.ExecutorView)
        with pytest.raises(TypeError, match="its executor"), view:
            pass
        with pytest.raises(TypeError, match="its executor"):
            view.shutdown()
        assert view.submit(abs, -1).result() == 1


@all_kinds
def test_stats_of_an_unused_pool(make):
    assert make().stats().submitted == 0


@forked
def test_stats_count_each_kind_of_ending(make, gate):
    pool = make(1)
    stopped, cancelled = submit(pool, gate.hold), submit(pool, echo, 1)
    gate.arrivals()
    cancelled.stop()
    stopped.stop()
    submit(pool, die)
    submit(pool.with_options(time_limit=0.01), gate.hold)
    run(pool, echo, 1)
    stats = pool.stats()
    endings = (stats.succeeded, stats.cancelled, stats.stopped, stats.crashed, stats.overtime)
    assert (stats.submitted, endings, stats.restarts) == (5, (1, 1, 1, 1, 1), 3)


@all_kinds
def test_progress_draws_a_bar_on_each_map(make, capsys):
    pytest.importorskip("tqdm")
    pool = make()
    for name in ["map", "starmap", "imap", "imap_unordered"] if is_pool(pool) else ["map"]:
        items = [[-n] if name == "starmap" else -n for n in range(37)]
        assert sorted(getattr(pool, name)(abs, items, progress=True)) == list(range(37))
        assert "37/37" in capsys.readouterr().err
    assert list(pool.map(abs, range(37), chunksize=5, progress=True)) == list(range(37))
    assert "37/37" in capsys.readouterr().err
    list(pool.map(abs, range(37)))
    assert capsys.readouterr().err == ""


@all_kinds
def test_progress_without_tqdm_fails_before_any_work(make, monkeypatch):
    for module in ("tqdm", "tqdm.auto"):
        monkeypatch.setitem(sys.modules, module, None)
    pool = make()
    with pytest.raises(ImportError, match=r"progress=True needs .* pip install tqdm"):
        pool.map(abs, range(3), progress=True)
    assert pool.stats().submitted == 0


def test_a_start_methods_name_is_no_context():
    advice = r"context must be a context, such as multiprocessing.get_context\('spawn'\)"
    with pytest.raises(TypeError, match=advice):
        covey.ProcessPoolExecutor(mp_context="spawn")
    with pytest.raises(TypeError, match=advice):
        covey.Pool(context="spawn")
