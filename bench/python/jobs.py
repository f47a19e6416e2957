"""The real jobs: programs as people write them for the standard library, on large data.

Each sample is the whole job on a pool that has started and has never seen the data, so nothing that
a pool keeps from one job to the next can help it.
"""

import dataclasses
import math
import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import job_tasks
from contenders import CONTENDERS, Executor
from meters import GivenUp, metered_with_memory, require
from rows import MIB, OURS, STANDARD, WORKERS, Row, Samples

SHARING = "through share()"


@dataclass
class Job(Row):
    contenders: tuple[str, ...] = (*OURS, "joblib", *STANDARD)
    memory_target: Any = None


def run(
    contender: str,
    work: Callable[[Executor], Sequence[float]],
    expected: Sequence[float],
    library: str = "numpy",
    limit: int = 0,
) -> Samples:
    def give_up(*_: object) -> None:
        raise GivenUp(f"stopped after {limit} s")

    signal.signal(signal.SIGALRM, give_up)
    while True:
        pool = CONTENDERS[contender](WORKERS)
        while len(set(pool.all_at_once(job_tasks.warm_up, [library] * WORKERS))) < WORKERS:
            pass
        with metered_with_memory() as sample:
            signal.alarm(limit)
            results = work(pool)
            signal.alarm(0)
        pool.close()
        require(len(results) == len(expected) and all(map(math.isclose, results, expected)))
        yield sample


def table(mebibytes: int, columns: int = 1024) -> Any:
    random = import_module("numpy.random").default_rng(1)
    return random.random((mebibytes * MIB // 8 // columns, columns))


def submits(contender: str, task: Any, data: Any, library: str = "numpy") -> Samples:
    """The standard pools would take a minute between them."""
    items = [(data, index) for index in range(24)]
    expected, limit = [*map(task, items)], 3 if contender in STANDARD else 0
    return run(contender, lambda pool: pool.all_at_once(task, items), expected, library, limit)


def array_in_map(contender: str) -> Samples:
    """The standard pools send the function with each chunk, so they get one for each worker."""
    task, items = partial(job_tasks.sum_row_of, table(256)), range(64)
    chunks = {"chunksize": len(items) // WORKERS} if contender in STANDARD else {}
    return run(contender, lambda pool: pool.map(task, items, **chunks), [*map(task, items)])


def array_in_submits(contender: str) -> Samples:
    return submits(contender, job_tasks.sum_row, table(256))


def whole_array(contender: str) -> Samples:
    return submits(contender, job_tasks.sum_all, table(256))


def data_frame(contender: str) -> Samples:
    frame = import_module("pandas").DataFrame(table(128, columns=32))
    return submits(contender, job_tasks.sum_column, frame, "pandas")


def polars_frame(contender: str) -> Samples:
    """Eight columns of numbers, and one of strings. The call of share() is on the clock."""
    polars = import_module("polars")
    frame = polars.DataFrame(table(64, columns=8))
    frame = frame.with_columns(text=polars.col("column_0").cast(polars.String))
    task = job_tasks.sum_named_column

    def work(pool: Executor) -> list[float]:
        sent = import_module("covey").share(frame) if contender == SHARING else frame
        return pool.all_at_once(task, [(sent, index) for index in range(24)])

    return run(contender, work, [task((frame, index)) for index in range(24)], "polars")


def large_bytes(contender: str) -> Samples:
    """No contender is stopped, since joblib too copies the bytes for each task."""
    data, task = os.urandom(32 * MIB), job_tasks.byte_at
    items = [(data, index) for index in range(24)]
    return run(contender, lambda pool: pool.all_at_once(task, items), [*map(task, items)])


def stages(contender: str) -> Samples:
    """Only covey's executor has submit_after(). With the others, the owner passes each array on."""
    tasks = [*[job_tasks.add_one] * 8, job_tasks.last_of]

    def chained(pool: Executor) -> list[float]:
        future = pool.pool.submit(job_tasks.fill_64_mib, 0)
        for task in tasks:
            future = pool.pool.submit_after(task, future)
        return [future.result()]

    def passed_on(pool: Executor) -> list[Any]:
        values = [0]
        for task in job_tasks.fill_64_mib, *tasks:
            values = pool.all_at_once(task, values)
        return values

    return run(contender, chained if contender == "covey" else passed_on, [8])


def shared_dict(contender: str) -> Samples:
    """The one job that is changed for covey, by the call of share(), which is on the clock."""
    counts = {f"word {index}": index for index in range(300_000)}

    def work(pool: Executor) -> list[float]:
        sent = import_module("covey").share(counts) if contender in OURS else counts
        return pool.all_at_once(job_tasks.look_up, [(sent, index) for index in range(24)])

    return run(contender, work, range(24))


def linear_algebra(contender: str) -> Samples:
    seeds = range(40)
    expected = [*map(job_tasks.solve, seeds)]
    return run(contender, lambda pool: pool.all_at_once(job_tasks.solve, seeds), expected)


def large_results(contender: str) -> Samples:
    def work(pool: Executor) -> list[float]:
        return [array[-1] for array in pool.all_at_once(job_tasks.fill_32_mib, range(32))]

    return run(contender, work, range(32))


def distinct_arguments(contender: str) -> Samples:
    items = [(part, 0) for part in table(512).reshape(64, -1, 1024)]
    task = job_tasks.sum_all
    return run(contender, lambda pool: pool.all_at_once(task, items), [*map(task, items)])


def job(title: str, samples: Callable[[str], Samples], ratio: float = 0, mebibytes: int = 0) -> Job:
    """The targets are a ratio to joblib, and little more memory than one copy of the data."""
    target = {"ratio": ratio, "to": ["joblib"]} if ratio else None
    memory_target = {"at_most": 1.2 * mebibytes} if mebibytes else None
    return Job(title, "s", False, target, samples, memory_target=memory_target)


JOBS: dict[str, Row] = {
    "array-map": job(
        "256 MiB array in a map, 64 tasks that each read a row", array_in_map, 1.5, 256
    ),
    "array-submit": job(
        "256 MiB array in 24 submits that each read a row", array_in_submits, 1.5, 256
    ),
    "frame": job("128 MiB DataFrame in 24 submits", data_frame, 1.5, 128),
    "whole-array": job("24 tasks that each read all of 256 MiB", whole_array, 1.5, 256),
    "dict": job("dict of 300,000 entries, 24 tasks", shared_dict, 10),
    "algebra": job("NumPy linear algebra", linear_algebra, 1),
    "results": dataclasses.replace(job("32 results of 32 MiB", large_results, 0, 1024), target=10),
    "stages": job("8 stages that pass 64 MiB on", stages, 3),
    "bytes-submit": job("32 MiB of bytes in 24 submits", large_bytes, 2, 32 * (1 + WORKERS)),
    "polars": dataclasses.replace(
        job("100 MiB polars frame in 24 submits", polars_frame),
        target={"ratio": 0.5, "to": [SHARING]},
        contenders=(*OURS, SHARING),
    ),
    "distinct": job("64 distinct arguments of 8 MiB", distinct_arguments),
}
