"""Measures graphs of tasks: see bench/README.md for the rows and the method."""

import concurrent.futures
import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from typing import Any

import dask.multiprocessing
import harness
import numpy as np
from harness import WORKERS
from report import Row

import covey

STEPS = 1000
ARRAY_BYTES = 64_000_000

# Takes the rounds of arithmetic in each task. Gives the seconds that it took, and the answer.
Stencil = Callable[[int], tuple[float, int]]


def row(title: str, unit: str, target: object, figures: harness.Samples[float]) -> Row:
    return harness.row(title, unit, False, target, harness.summarize(figures))


def metg(stencil: Stencil, serial: Stencil, round_seconds: float) -> float:
    """The time for each task, in µs and with its overhead, at which the efficiency is a half.

    The work starts well below the cost of an empty task, and grows until it gets there.
    """
    rounds = first = max(1, int(stencil(0)[0] / STEPS / round_seconds / 2))
    below = None
    while rounds < 200 * first:
        seconds, answer = stencil(rounds)
        assert answer == serial(rounds)[1], "a wrong answer"
        task_us, efficiency = seconds / STEPS * 1e6, rounds * round_seconds * STEPS / seconds
        if efficiency < 0.5:
            below = task_us, efficiency
            rounds = int(rounds * 1.5) + 1
        elif below is None:
            rounds //= 2
        else:
            return below[0] + (task_us - below[0]) * (0.5 - below[1]) / (efficiency - below[1])
    raise RuntimeError(f"No task is long enough: {WORKERS} workers need so many idle CPUs.")


def in_c(name: str, rounds: int, steps: int = STEPS, repeats: int = 7) -> Any:
    command = harness.program("graph"), name, WORKERS, steps, rounds, repeats
    *seconds, answer = harness.output_of(*command).split()
    return statistics.median(map(float, seconds)), int(answer)


def c_rows(turns: int | None) -> list[Row]:
    serial = functools.cache(functools.partial(in_c, "serial", repeats=1))
    round_seconds = in_c("serial", 5000)[0] / (5000 * STEPS * WORKERS)
    found = harness.take_turns(
        ("covey threads", "covey processes", "OpenMP", "oneTBB"),
        lambda name: metg(functools.partial(in_c, name), serial, round_seconds),
        turns or 5,
    )
    processes = {"covey processes": found.pop("covey processes")}
    peers = {name: found[name] for name in ("OpenMP", "oneTBB")}
    return [
        row("C: METG, threads", "µs", 1, found),
        row("C: METG, processes", "µs", 0.2, processes | peers),
    ]


def cell(column: int, rounds: int, *inputs: int) -> int:
    value = (column + 1 + sum(inputs)) % 251
    for _ in range(rounds):
        value ^= 85
    return value


def build(add: Callable[..., Any], rounds: int, steps: int) -> list[Any]:
    """The stencil's last row. `add` takes a task's function and arguments."""
    cells: list[Any] = []
    for _ in range(steps):
        cells = [add(cell, i, rounds, *cells[max(0, i - 1) : i + 2]) for i in range(WORKERS)]
    return cells


def serially(rounds: int, steps: int = STEPS) -> int:
    return int(build(lambda function, *args: function(*args), rounds, steps)[0])


def on_covey(pool: covey.ProcessPoolExecutor, rounds: int, steps: int = STEPS) -> int:
    answers = [future.result() for future in build(pool.submit_after, rounds, steps)]
    return int(answers[0])


def on_dask(pool: concurrent.futures.Executor, rounds: int, steps: int = STEPS) -> int:
    graph: dict[str, Any] = {}

    def add(*task: Any) -> str:
        graph[key := f"cell-{len(graph)}"] = task
        return key

    keys = build(add, rounds, steps)
    answers = dask.multiprocessing.get(graph, keys, pool=pool, chunksize=1, optimize_graph=False)
    return int(answers[0])


def timed(run: Callable[..., Any], *args: Any, repeats: int = 1) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        answer = run(*args)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), answer


def python_rows(turns: int | None) -> list[Row]:
    def serial(rounds: int) -> tuple[float, int]:
        return 0, serially(rounds % 2)  # two rounds undo each other

    round_seconds = timed(cell, 0, 1_000_000, repeats=7)[0] / 1_000_000
    with covey.ProcessPoolExecutor(WORKERS) as ours:
        on_covey(ours, 0)
        stencil = functools.partial(timed, on_covey, ours, repeats=5)
        found = {"covey": [metg(stencil, serial, round_seconds) for _ in range(turns or 3)]}
    with concurrent.futures.ProcessPoolExecutor(WORKERS) as theirs:
        on_dask(theirs, 0, 10)
        found["dask"] = [metg(functools.partial(timed, on_dask, theirs), serial, round_seconds)]
    return [row("Python: METG, processes", "µs", 20, found)]


def load(value: float) -> Any:
    return np.full(ARRAY_BYTES // 8, value)


def scale(array: Any) -> Any:
    return array * 2


def total(array: Any) -> float:
    return float(array.sum())


def chained(pool: covey.ProcessPoolExecutor, value: float) -> Any:
    return pool.submit_after(total, pool.submit_after(scale, pool.submit(load, value))).result()


def by_hand(pool: concurrent.futures.Executor, value: float) -> Any:
    return pool.submit(
        total, pool.submit(scale, pool.submit(load, value).result()).result()
    ).result()


def pipeline_rows(turns: int | None) -> list[Row]:
    found: dict[str, list[float]] = {}
    for name, kind, run, repeats in (
        ("covey submit_after", covey.ProcessPoolExecutor, chained, 9),
        ("submit and result", covey.ProcessPoolExecutor, by_hand, 9),
        ("the same on concurrent.futures", concurrent.futures.ProcessPoolExecutor, by_hand, 3),
    ):
        with kind(WORKERS) as pool:
            run(pool, 0.5)
            for value in range(1, (turns or repeats) + 1):
                seconds, answer = timed(run, pool, float(value))
                assert answer == 2 * value * (ARRAY_BYTES // 8), "a wrong answer"
                found.setdefault(name, []).append(seconds * 1e3)
    return [row("Python: three stages that pass 64 MB", "ms", 3, found)]


def growth_rows(turns: int | None) -> list[Row]:
    def growth(seconds_for: Callable[[int], float]) -> float:
        return seconds_for(1_000_000 // WORKERS) / seconds_for(100_000 // WORKERS) / 10

    def c_seconds(name: str, steps: int) -> float:
        return float(in_c(name, 0, steps, 1)[0])

    found = {
        f"{name} in C": [growth(functools.partial(c_seconds, name)) for _ in range(turns or 2)]
        for name in ("covey threads", "covey processes")
    }
    with covey.ProcessPoolExecutor(WORKERS) as pool:
        found["covey in Python"] = [growth(lambda steps: timed(on_covey, pool, 0, steps)[0])]
    return [row("Time a task, a graph of 1M over 100,000", "x", {"at_most": 1.5}, found)]


ROWS = {"c": c_rows, "python": python_rows, "pipeline": pipeline_rows, "growth": growth_rows}


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    harness.main(__doc__, {"graph": ROWS})
