"""executors.py LIBRARY WORK RANKS: one measurement of an MPIPoolExecutor, covey's or mpi4py's.

Run it under that library's switch. Rank 0 submits, and each other rank has one worker, but for the
sleeps. The work is repeated until half a second has passed.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

BURST = 5000
LEAST_SECONDS = 0.5
ROWS = 64
SLEEPERS = 32

LIBRARIES: dict[str, tuple[str, dict[str, Any]]] = {
    "covey": ("covey.mpi", {}),
    "mpi4py": ("mpi4py.futures", {}),
    "mpi4py-pkl5": ("mpi4py.futures", {"use_pkl5": True}),
}

# Runs some tasks, and gives their number.
Round = Callable[[], int]


def echo(number: int) -> int:
    return number


def nap(number: int) -> int:
    time.sleep(0.001)
    return number


def row_sum(table: Any, row: int) -> float:
    return float(table[row].sum())


def checked(results: list[Any], expected: list[Any]) -> int:
    if results != expected:
        raise SystemExit("a result is wrong")
    return len(results)


def submits(pool: Executor, function: Callable[[int], int] = echo, count: int = BURST) -> int:
    futures = [pool.submit(function, number) for number in range(count)]
    return checked([future.result() for future in futures], list(range(count)))


def array_round(pool: Executor) -> Round:
    """The array changes for each round, so none profits from the one before."""
    import numpy as np

    table = np.zeros((ROWS, 2**20 // 8))
    table.fill(0)  # it then has its pages

    def run() -> int:
        table[:, 0] += np.arange(1, ROWS + 1)
        futures = [pool.submit(row_sum, table, row) for row in range(ROWS)]
        return checked([future.result() for future in futures], table[:, 0].tolist())

    return run


WORK: dict[str, Callable[[Executor], Round]] = {
    "no-ops": lambda pool: lambda: submits(pool),
    "map": lambda pool: lambda: checked(list(pool.map(echo, range(BURST))), list(range(BURST))),
    "sleeps": lambda pool: lambda: submits(pool, nap),
    "array": array_round,
}


def warm_up(pool: Executor, workers: int, module: str) -> None:
    """Returns once every worker has run a task, and has imported the module."""
    seen: set[int] = set()
    while len(seen) < workers:
        seen.update(pool.map(pid_after_import, [module] * 4 * workers))


def pid_after_import(module: str) -> int:
    importlib.import_module(module)
    time.sleep(0.01)
    return os.getpid()


def main(library: str, work: str, ranks: str) -> None:
    module, options = LIBRARIES[library]
    workers = SLEEPERS if work == "sleeps" else int(ranks) - 1
    with importlib.import_module(module).MPIPoolExecutor(workers, **options) as pool:
        warm_up(pool, workers, "numpy" if work == "array" else "os")
        submits(pool, count=BURST // 10)
        run = WORK[work](pool)
        tasks, start, cpu_before = 0, time.perf_counter(), time.process_time()
        while (wall := time.perf_counter() - start) < LEAST_SECONDS:
            tasks += run()
        cpu = time.process_time() - cpu_before
    print(json.dumps({"rate": tasks / wall, "cpu_us": cpu / tasks * 1e6}))


if __name__ == "__main__":
    main(*sys.argv[1:])
