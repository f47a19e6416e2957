"""The rows of the table. Each is a generator that makes a warm pool and yields samples for ever."""

import os
import subprocess
import sys
import sysconfig
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import meters
from contenders import CONTENDERS, Executor
from meters import Sample, metered, require, timed
from tasks import SPIN_NS, echo, echo_with, parse, read_byte, spin

Samples = Iterator[Sample]

WORKERS = int(os.environ.get("WORKERS", "2"))
MIB = 1 << 20
OURS = ("covey", "covey.Pool")
OUR_MAPS = (*OURS, "covey.Pool.imap")
STANDARD = ("ProcessPoolExecutor", "multiprocessing.Pool")
EVERYONE = (*OURS, *STANDARD, "loky", "pebble", "mpire")


@dataclass
class Row:
    title: str
    unit: str
    higher_is_better: bool
    target: Any  # As report.py describes it.
    samples: Callable[[str], Samples]
    contenders: tuple[str, ...] = EVERYONE
    rounds: int = 5


def warm_pool(contender: str, workers: int = WORKERS) -> Executor:
    pool = CONTENDERS[contender](workers)
    items = list(range(100 * workers // WORKERS))
    require(pool.all_at_once(echo, items) == items)
    return pool


def no_op_tasks(contender: str, workers: int = WORKERS) -> Samples:
    pool, items = warm_pool(contender, workers), list(range(2000))
    while True:
        yield timed(partial(pool.all_at_once, echo, items), items.__eq__, lambda s: len(items) / s)


def per_worker_cost(contender: str) -> Samples:
    """The same tasks on the same pool, with a handle and with None in its place."""
    import covey

    pool, items = warm_pool(contender), list(range(2000))
    submit, model = pool.pool.submit, covey.per_worker(dict)

    def seconds(first: object) -> float:
        def work() -> list[int]:
            return pool.collect([submit(echo_with, first, item) for item in items])

        return timed(work, items.__eq__, float).value

    seconds(model)
    while True:
        yield Sample(seconds(model) / seconds(None))


def round_trip(contender: str) -> Samples:
    pool, items = warm_pool(contender), list(range(100))
    work = partial(pool.one_at_a_time, echo, items)
    while True:
        yield timed(work, items.__eq__, lambda seconds: 1e6 * seconds / len(items))


def busy_round_trip(contender: str) -> Samples:
    spin_while_parent_lives = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"
    for cpu in os.sched_getaffinity(0):
        hog = subprocess.Popen([sys.executable, "-S", "-c", spin_while_parent_lives])
        os.sched_setaffinity(hog.pid, {cpu})
        meters.bystanders.add(hog.pid)
    yield from round_trip(contender)


def map_items(contender: str, length: int = 200_000) -> Samples:
    """Warms up with a map, since mpire's map fails on a pool that has served apply_async."""
    pool, items = CONTENDERS[contender](WORKERS), list(range(length))
    pool.map(echo, items[:1000], chunksize=100)

    def sample(**chunks: int) -> Sample:
        work = partial(pool.map, echo, items, **chunks)
        return timed(work, items.__eq__, lambda seconds: len(items) / seconds)

    chunks = {}
    if contender not in OUR_MAPS:
        sizes = (length // 50, length // 8, length // 2)
        chunks["chunksize"] = max(sizes, key=lambda size: sample(chunksize=size).value)
    while True:
        yield sample(**chunks)


def echo_payload(contender: str, payload: Any, same: Callable[[Any], bool]) -> Samples:
    """Counts the bytes of both directions."""
    pool, size = warm_pool(contender), memoryview(payload).nbytes
    pool.all_at_once(echo, [payload] * WORKERS)
    work = partial(pool.one_at_a_time, echo, [payload])
    while True:
        yield timed(work, lambda results: same(results[0]), lambda seconds: 2e-9 * size / seconds)


def echo_bytes(contender: str) -> Samples:
    payload = os.urandom(MIB)
    return echo_payload(contender, payload, lambda result: result == payload)


def echo_array(contender: str) -> Samples:
    import numpy as np

    payload = np.arange(64 * MIB // 8, dtype=np.float64)
    return echo_payload(contender, payload, partial(np.array_equal, payload))


def efficiency(contender: str) -> Samples:
    pool, items = warm_pool(contender), list(range(2000))
    ideal = 1e-9 * SPIN_NS * len(items) / WORKERS
    while True:
        yield timed(partial(pool.all_at_once, spin, items), items.__eq__, lambda s: 100 * ideal / s)


def life_cycle(contender: str) -> Samples:
    def work() -> list[int]:
        pool = CONTENDERS[contender](WORKERS)
        results = pool.one_at_a_time(echo, [1])
        pool.close()
        return results

    work()
    while True:
        yield timed(work, [1].__eq__, lambda seconds: 1e3 * seconds)


def submitting_threads(contender: str) -> Samples:
    pool = warm_pool(contender)
    shares = [list(range(first, 4000, 8)) for first in range(8)]

    def work() -> list[list[int]]:
        results: list[list[int]] = [[] for _ in shares]

        def submit(index: int) -> None:
            results[index] = pool.all_at_once(echo, shares[index])

        threads = [threading.Thread(target=submit, args=(i,)) for i in range(len(shares))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return results

    while True:
        yield timed(work, shares.__eq__, lambda seconds: sum(map(len, shares)) / seconds)


def growth(contender: str, *, as_completed: bool) -> Samples:
    """The time for a task among a million pending ones, over that among 100,000."""
    import covey

    gate, opener = os.pipe()
    pool = warm_pool(contender)

    def seconds_each(count: int) -> float:
        pool.submit_each(read_byte, [gate] * WORKERS)
        start = time.perf_counter()
        futures = pool.submit_each(echo, range(count))
        os.write(opener, bytes(WORKERS))
        results = [f.result() for f in (covey.as_completed(futures) if as_completed else futures)]
        seconds = time.perf_counter() - start
        require(sorted(results) == list(range(count)))
        return seconds / count

    while True:
        with metered() as whole:
            few, many = seconds_each(100_000), seconds_each(1_000_000)
        yield Sample(many / few, whole.cpu_per_wall)


def pending_size(contender: str) -> Samples:
    """Earlier futures stay pending, so that no sample reuses the memory of another."""
    gate, _ = os.pipe()
    pool = warm_pool(contender)
    pending = pool.submit_each(read_byte, [gate] * WORKERS)
    items = [0] * 50_000
    while True:
        before = meters.memory_bytes()
        pending.append(pool.submit_each(echo, items))
        yield Sample((meters.memory_bytes() - before) / len(items))


def idle(contender: str) -> Samples:
    pool = warm_pool(contender)
    while True:
        require(pool.one_at_a_time(echo, [1]) == [1])
        time.sleep(0.1)
        with metered() as whole:
            time.sleep(1)
        yield Sample(round(100 * (whole.cpu_per_wall or 0), 1))


def burst(contender: str) -> Samples:
    """What is still held three seconds after the last result is dropped."""
    pool, payload = warm_pool(contender), os.urandom(16 * MIB)
    before = meters.memory_bytes()
    while True:
        require(pool.all_at_once(echo, [payload] * 64) == [payload] * 64)
        time.sleep(3)
        yield Sample(max(0, meters.memory_bytes() - before) / MIB)


def parse_library(contender: str) -> Samples:
    library = Path(sysconfig.get_path("stdlib"))
    left_out = {"site-packages", "test", "tests", "idle_test"}
    modules = sorted(library.rglob("*.py"))
    paths = [str(p) for p in modules if left_out.isdisjoint(p.relative_to(library).parts)]
    paths = paths[::2]
    pool = CONTENDERS[contender](WORKERS)
    chunks = {} if contender in OURS else {"chunksize": 8}
    pool.map(parse, paths[:16], **chunks)
    while True:
        with metered() as whole:
            results = pool.map(parse, paths, **chunks)
        yield Sample(whole.value, whole.cpu_per_wall, zlib.crc32(repr(results).encode()))


THREADS = ("covey threads", "ThreadPoolExecutor")
THREAD_SAFE = tuple(name for name in EVERYONE if name != "mpire")
GROWING = ("covey", "covey threads")


ROWS = {
    "noop": Row("no-op tasks", "tasks/s", True, 15, no_op_tasks),
    "trip": Row("round trip", "µs", False, 20, round_trip),
    "busy": Row("round trip, every core busy", "µs", False, 1, busy_round_trip),
    "map": Row(
        "map over 200,000 ints",
        "items/s",
        True,
        {"ratio": 1.5, "to": ["multiprocessing.Pool"]},
        map_items,
        tuple(dict.fromkeys(OUR_MAPS + EVERYONE)),
        rounds=7,
    ),
    "bytes": Row("echo of 1 MiB of bytes", "GB/s", True, 10, echo_bytes),
    "array": Row("echo of a 64 MiB array", "GB/s", True, 8, echo_array),
    "efficiency": Row("efficiency on 100 µs tasks", "%", True, {"at_least": 90}, efficiency),
    "start": Row("start, first result, shut down", "ms", False, 1, life_cycle, rounds=11),
    "threads": Row("no-op tasks on threads", "tasks/s", True, 5, no_op_tasks, THREADS),
    "per_worker": Row(
        "a task with a per_worker argument, over a plain one",
        "times",
        False,
        {"at_most": 1.3},
        per_worker_cost,
        GROWING,
        rounds=7,
    ),
    "growth": Row(
        "time per task, 1M pending over 100k",
        "times",
        False,
        {"at_most": 1.5},
        partial(growth, as_completed=False),
        GROWING,
        rounds=3,
    ),
    "completed": Row(
        "the same in as_completed",
        "times",
        False,
        {"at_most": 1.5},
        partial(growth, as_completed=True),
        GROWING,
        rounds=3,
    ),
    "pending": Row(
        "a pending future", "bytes", False, {"at_most": 400}, pending_size, OURS + STANDARD, 3
    ),
    "submitters": Row(
        "8 submitting threads", "tasks/s", True, 1, submitting_threads, THREAD_SAFE, 3
    ),
    "workers": Row("64 workers", "tasks/s", True, 1, partial(no_op_tasks, workers=64), rounds=3),
    "idle": Row(
        "an idle pool",
        "% of a CPU",
        False,
        {"at_most": 0.1},
        idle,
        (*OURS, *STANDARD, "loky", "pebble by default", "mpire"),
        rounds=1,
    ),
    "burst": Row(
        "held after a 1 GiB burst", "MiB", False, None, burst, ("covey", "multiprocessing.Pool"), 1
    ),
    "parse": Row(
        "ast.parse over half of the standard library",
        "s",
        False,
        1,
        parse_library,
        (*EVERYONE, "serial"),
        rounds=7,
    ),
}
