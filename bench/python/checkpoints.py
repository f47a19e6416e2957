"""The rows of checkpoints. Their files are in the folder for temporary files: see TMPDIR."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from contenders import FORK
from meters import Sample, metered, require
from rows import WORKERS, Row, Samples
from tasks import echo

PLAIN, MEMORY, TENTH = "plain covey", "joblib.Memory", "a tenth of the items"


def one_millisecond(value: int) -> int:
    end = time.thread_time_ns() + 1_000_000
    while time.thread_time_ns() < end:
        pass
    return value


def warm_executor() -> Any:
    executor = import_module("covey").ProcessPoolExecutor(WORKERS, FORK)
    require(list(executor.map(echo, range(100))) == list(range(100)))
    return executor


def mapper(contender: str) -> Callable[[Callable[[int], int], range, str], list[int]]:
    """Gives a map that keeps its results in a folder. Each runs on covey, to compare only that."""
    executor = warm_executor()

    def run(task: Callable[[int], int], items: range, folder: str) -> list[int]:
        if contender == MEMORY:
            task = import_module("joblib").Memory(folder, verbose=0).cache(task)
        checkpoint = f"{folder}/results.db" if contender == "covey" else None
        return list(executor.map(task, items, checkpoint=checkpoint))

    return run


def measure(run: Callable[[str], list[int]], items: range, resumes: bool) -> Sample:
    with tempfile.TemporaryDirectory() as folder:
        if resumes:
            run(folder)
        with metered() as sample:
            results = run(folder)
    require(results == list(items))
    return sample


def first_runs(task: Callable[[int], int], length: int, contender: str) -> Samples:
    items = range(length)
    run = partial(mapper(contender), task, items)
    while True:
        sample = measure(run, items, resumes=False)
        sample.value = length / sample.value
        yield sample


def resumptions(length: int, contender: str) -> Samples:
    items = range(length)
    run = partial(mapper(contender), echo, items)
    while True:
        yield measure(run, items, resumes=True)


def scaling(contender: str) -> Samples:
    length = 100_000 if contender == TENTH else 1_000_000
    for sample in resumptions(length, "covey"):
        sample.value = length / sample.value
        yield sample


CHECKPOINTS = {
    "checkpoint-1ms": Row(
        "a checkpointed map of 1 ms tasks",
        "items/s",
        True,
        0.9,
        partial(first_runs, one_millisecond, 2000),
        ("covey", PLAIN),
    ),
    "checkpoint-tiny": Row(
        "a checkpointed map of no-op tasks",
        "items/s",
        True,
        5,
        partial(first_runs, echo, 2000),
        ("covey", MEMORY),
    ),
    "resume": Row(
        "resuming 100,000 finished items",
        "s",
        False,
        {"at_most": 2},
        partial(resumptions, 100_000),
        ("covey",),
        rounds=3,
    ),
    "resume-million": Row(
        "resuming a million", "items/s", True, 1, scaling, ("covey", TENTH), rounds=1
    ),
}
