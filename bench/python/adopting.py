"""Measures covey under joblib and asyncio, beside what their users have today.

Each run is a new interpreter, and the contenders take turns. A cold figure is the first call after
the imports, with the workers' start; a warm one is the median of the calls that follow.
"""

import argparse
import asyncio
import concurrent.futures
import functools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
import report

WORKERS = int(os.environ.get("WORKERS", "2"))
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


# The work, its peer and unit, and the target for each figure.
JOBS: dict[str, tuple[Callable[[str], dict[str, Any]], str, str, dict[str, float]]] = {
    "GridSearchCV": (
        functools.partial(under_joblib, grid_search),
        "loky",
        "s",
        {"warm": 1, "cold": 1.5},
    ),
    "cross_val_score": (
        functools.partial(under_joblib, cross_validation),
        "loky",
        "s",
        {"warm": 1, "cold": 1.5},
    ),
    "256 MiB array, 64 tasks that each read a block": (
        functools.partial(under_joblib, functools.partial(on_large_array, 64, sum_of_block)),
        "loky",
        "s",
        {"warm": 1.5},
    ),
    "256 MiB array, 8 tasks that each read all": (
        functools.partial(under_joblib, functools.partial(on_large_array, 8, sum_of_all)),
        "loky",
        "s",
        {"warm": 1.5},
    ),
    "256 MiB array, 16 tasks of 25 ms": (
        functools.partial(under_joblib, functools.partial(on_large_array, 16, busy_with_row)),
        "loky",
        "s",
        {"warm": 1.5},
    ),
    "32 results of 8 MiB": (
        functools.partial(under_joblib, large_results),
        "loky",
        "s",
        {"warm": 1.5},
    ),
    "Parallel, 20,000 calls": (
        functools.partial(under_joblib, tiny_calls),
        "loky",
        "s",
        {"warm": 2},
    ),
    "Parallel, 20,000 calls, one delayed()": (
        functools.partial(under_joblib, prepared_calls),
        "loky",
        "s",
        {"warm": 2},
    ),
    "Awaited round trip": (
        lambda contender: asyncio.run(round_trips(contender)),
        "run_in_executor",
        "µs",
        {"warm": 5},
    ),
}


def rows_for(name: str, repeats: int) -> list[report.Row]:
    _, peer, unit, targets = JOBS[name]
    runs: dict[str, list[dict[str, Any]]] = {"covey": [], peer: []}
    if "cold" in targets:
        runs[FORKED] = []
    if name.startswith("Parallel"):
        runs["sequential"] = []  # what joblib itself takes, with no pool at all
    for _ in range(repeats):
        for contender, found in runs.items():
            command = [sys.executable, __file__, "--one", name, contender]
            found.append(json.loads(subprocess.check_output(command)))
    if len({repr(run["answer"]) for found in runs.values() for run in found}) > 1:
        raise SystemExit(f"{name}: the answers differ")
    return [
        {
            "row": f"{name}, {kind}" if len(targets) > 1 else name,
            "unit": unit,
            "higher_is_better": False,
            "target": {"ratio": target, "to": [peer]},
            "results": {who: spread([run[kind] for run in found]) for who, found in runs.items()},
        }
        for kind, target in targets.items()
    ]


def spread(figures: list[float]) -> dict[str, float]:
    return {"median": statistics.median(figures), "low": min(figures), "high": max(figures)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", default=[""], help="parts of the names of rows")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(JOBS[options.one[0]][0](options.one[1])))
        return
    names = [name for name in JOBS if any(part in name for part in options.rows)]
    rows = [row for name in names for row in rows_for(name, options.repeats)]
    print(report.table(rows))
    if options.json:
        options.json.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
