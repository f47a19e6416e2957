"""Measures covey under joblib and asyncio, beside what their users have today.

Each run is a new interpreter, and the contenders take turns. A cold figure is the first call after
the imports, with the workers' start; a warm one is the median of the calls that follow.
"""

import asyncio
import concurrent.futures
import functools
import json
import multiprocessing
import operator
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import harness
import report
from harness import WORKERS

WARM_CALLS = 3
ROUND_TRIPS = 2000
FORKED = "covey, forked"


def grid_search() -> Callable[[], object]:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    data, labels = load_digits(return_X_y=True)
    search = GridSearchCV(SVC(), {"C": [1, 10], "gamma": [0.0001, 0.001]}, refit=False)
    return lambda: search.fit(data, labels).cv_results_["mean_test_score"].tolist()


def cross_validation() -> Callable[[], object]:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import cross_val_score
    from sklearn.svm import SVC

    data, labels = load_digits(return_X_y=True)
    return lambda: cross_val_score(SVC(gamma=0.001), data, labels, cv=10).tolist()


def tiny_calls() -> Callable[[], object]:
    from joblib import Parallel, delayed

    return lambda: sum(Parallel()(delayed(abs)(-number) for number in range(20_000)))


def prepared_calls() -> Callable[[], object]:
    """joblib's delayed() takes most of the time above, in the caller and under any back end."""
    from joblib import Parallel, delayed

    call = delayed(abs)
    return lambda: sum(Parallel()(call(-number) for number in range(20_000)))


def on_large_array(tasks: int, task: Callable[[Any, int], float]) -> Callable[[], object]:
    import numpy
    from joblib import Parallel, delayed

    table = numpy.random.default_rng(0).random((4096, 8192))  # 256 MiB
    return lambda: Parallel()(delayed(task)(table, index) for index in range(tasks))


def sum_of_block(table: Any, index: int) -> float:
    return float(table[64 * index : 64 * (index + 1)].sum())


def sum_of_all(table: Any, index: int) -> float:
    return float(table.sum()) + index


def busy_with_row(table: Any, index: int) -> float:
    """Long enough for joblib to make a batch of each call."""
    end = time.process_time() + 0.025
    while time.process_time() < end:
        pass
    return float(table[index].sum())


def large_results() -> Callable[[], object]:
    import numpy
    from joblib import Parallel, delayed

    def work() -> list[float]:
        arrays = Parallel()(delayed(numpy.full)(1 << 20, float(value)) for value in range(32))
        return [float(array[-1]) for array in arrays]

    return work


def under_joblib(prepare: Callable[[], Callable[[], object]], contender: str) -> dict[str, Any]:
    import joblib

    work, seconds = prepare(), []
    start = time.perf_counter()
    options = {}
    if contender.startswith("covey"):
        import covey.joblib  # noqa: F401
    if contender == FORKED:
        contender, options = "covey", {"mp_context": multiprocessing.get_context("fork")}
    with joblib.parallel_config(backend=contender, n_jobs=WORKERS, **options):
        for _ in range(1 + WARM_CALLS):
            answer = work()
            seconds.append(time.perf_counter() - start)
            start = time.perf_counter()
    return {"cold": seconds[0], "warm": statistics.median(seconds[1:]), "answer": answer}


async def round_trips(contender: str) -> dict[str, Any]:
    import covey

    pool: Any
    if contender == "covey":
        run = (pool := covey.ProcessPoolExecutor(WORKERS)).run
    else:
        pool = concurrent.futures.ProcessPoolExecutor(WORKERS)
        run = functools.partial(asyncio.get_running_loop().run_in_executor, pool)
    with pool:
        for _ in range(2):
            start = time.perf_counter()
            answer = sum([await run(abs, number) for number in range(ROUND_TRIPS)])
    return {"warm": (time.perf_counter() - start) / ROUND_TRIPS * 1e6, "answer": answer}


class Job(NamedTuple):
    title: str
    run: Callable[[str], dict[str, Any]]
    targets: dict[str, float]  # for the warm figure, and perhaps the cold one
    others: tuple[str, ...] = ()
    peer: str = "loky"
    unit: str = "s"


def joblib_job(
    title: str, prepare: Callable[[], Callable[[], object]], *others: str, **targets: float
) -> Job:
    return Job(title, functools.partial(under_joblib, prepare), targets, others)


def array_job(title: str, tasks: int, task: Callable[[Any, int], float]) -> Job:
    prepare = functools.partial(on_large_array, tasks, task)
    return joblib_job(f"256 MiB array, {tasks} tasks {title}", prepare, warm=1.5)


# "sequential" is what joblib itself takes, with no pool at all.
JOBS = {
    "search": joblib_job("GridSearchCV", grid_search, FORKED, warm=1, cold=1.5),
    "validation": joblib_job("cross_val_score", cross_validation, FORKED, warm=1, cold=1.5),
    "blocks": array_job("that each read a block", 64, sum_of_block),
    "whole": array_job("that each read all", 8, sum_of_all),
    "slow": array_job("of 25 ms", 16, busy_with_row),
    "results": joblib_job("32 results of 8 MiB", large_results, warm=1.5),
    "calls": joblib_job("Parallel, 20,000 calls", tiny_calls, "sequential", warm=2),
    "prepared": joblib_job("the same with one delayed()", prepared_calls, "sequential", warm=2),
    "await": Job(
        "awaited round trip",
        lambda contender: asyncio.run(round_trips(contender)),
        {"warm": 5},
        peer="run_in_executor",
        unit="µs",
    ),
}


def measure(key: str, rounds: int | None) -> list[report.Row]:
    job, answers = JOBS[key], set()

    def sample(contender: str) -> Any:
        run = json.loads(harness.output_of(sys.executable, __file__, "--one", key, contender))
        answers.add(repr(run["answer"]))
        return run

    samples = harness.take_turns(["covey", job.peer, *job.others], sample, rounds or 3)
    if len(answers) > 1:
        raise AssertionError("the answers differ")
    return [
        harness.row(
            f"{job.title}, {kind}" if len(job.targets) > 1 else job.title,
            job.unit,
            False,
            {"ratio": target, "to": [job.peer]},
            harness.summarize(samples, operator.itemgetter(kind)),
        )
        for kind, target in job.targets.items()
    ]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(JOBS[sys.argv[2]].run(sys.argv[3])))
    else:
        harness.main(__doc__, {"adopting": {key: functools.partial(measure, key) for key in JOBS}})
