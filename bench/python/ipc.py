"""Measures covey.Queue and covey.SharedDict beside their peers, between forked processes.

The contenders of a row take turns at giving samples, in rotating order. Each sample has a fresh
queue or dict and fresh processes, which are running before the clock starts. Every item and value
is checked.
"""

import contextlib
import dataclasses
import multiprocessing
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import faster_fifo
import harness
import report
from meters import require

import covey

FORK = multiprocessing.get_context("fork")
PATIENCE = 20  # Seconds for one call. faster-fifo has no call that waits for ever.
SAMPLE_SECONDS = 0.15


@dataclasses.dataclass
class Reading:
    sensor: str
    number: int
    value: float


ITEMS: dict[str, Callable[[int], Any]] = {
    "tuple": lambda i: (i, "sensor", 0.5),
    "object": lambda i: Reading("sensor", i, 0.5),
    "block": lambda i, block=bytes(range(256)) * 4096: (i, block),  # type: ignore[misc]
}

Job = Callable[[], None]


def run_together(jobs: list[Job]) -> float:
    """Runs each job in a process, and gives the time from their common start to the last end."""
    barrier = FORK.Barrier(len(jobs))
    times = FORK.RawArray("d", 2 * len(jobs))

    def run(index: int) -> None:
        barrier.wait()
        times[2 * index] = time.monotonic()
        jobs[index]()
        times[2 * index + 1] = time.monotonic()

    processes = [FORK.Process(target=run, args=(i,), daemon=True) for i in range(len(jobs))]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        require(process.exitcode == 0)
    return float(max(times) - min(times))


def stream(kind: str, pairs: int, bound: int, new_queue: Callable[[int], Any], count: int) -> float:
    """Items a second from `pairs` producers to as many consumers."""
    items, make, sums = new_queue(bound), ITEMS[kind], FORK.RawArray("q", pairs)

    def produce() -> None:
        for i in range(count):
            items.put(make(i), timeout=PATIENCE)

    def consume(index: int) -> None:
        total = 0
        for i in range(count):
            item = items.get(timeout=PATIENCE)
            number = i if pairs == 1 else item[0]
            require(item == make(number))
            total += number
        sums[index] = total

    seconds = run_together([produce] * pairs + [partial(consume, i) for i in range(pairs)])
    require(sum(sums) == pairs * sum(range(count)))
    return pairs * count / seconds


def bounce(new_queue: Callable[[int], Any], count: int) -> float:
    """Round trips a second through two queues."""
    there, back = new_queue(1), new_queue(1)

    def ask() -> None:
        for i in range(count):
            there.put(i, timeout=PATIENCE)
            require(back.get(timeout=PATIENCE) == i + 1)

    def answer() -> None:
        for _ in range(count):
            back.put(there.get(timeout=PATIENCE) + 1, timeout=PATIENCE)

    return count / run_together([ask, answer])


@contextlib.contextmanager
def managed_dict() -> Iterator[Any]:
    with FORK.Manager() as manager:
        yield manager.dict()


def fill(kind: str, workers: int, new_dict: Callable[[], Any], count: int) -> float:
    """Calls a second, as each worker sets keys of its own and then reads them."""
    make = ITEMS[kind]

    def work(table: Any, worker: int) -> None:
        for i in range(count):
            table[f"{worker}-{i}"] = make(i)
        for i in range(count):
            require(table[f"{worker}-{i}"] == make(i))

    with new_dict() as table:
        seconds = run_together([partial(work, table, worker) for worker in range(workers)])
        require(len(table) == workers * count)
    return 2 * workers * count / seconds


def new_fifo(bound: int) -> Any:
    """Its bound is in bytes, so it gets room for as many of the largest items."""
    return faster_fifo.Queue(max_size_bytes=(bound or 16) * 1_100_000, maxsize=bound or 10**9)


QUEUES = {"covey.Queue": covey.Queue, "multiprocessing.Queue": FORK.Queue, "faster-fifo": new_fifo}
DICTS = {
    "covey.SharedDict": lambda: contextlib.nullcontext(covey.SharedDict()),
    "Manager().dict()": managed_dict,
}
FIVE = {"ratio": 5, "to": ["multiprocessing.Queue"]}

Rows = dict[str, tuple[str, Callable[[Any, int], float], dict[str, Any], Any]]

ROWS: Rows = {
    "tuples": ("queue of small tuples", partial(stream, "tuple", 1, 0), QUEUES, FIVE),
    "objects": ("queue of dataclass objects", partial(stream, "object", 1, 0), QUEUES, FIVE),
    "blocks": ("queue of 8, 1 MiB items", partial(stream, "block", 1, 8), QUEUES, FIVE),
    "crowd": (
        "queue of 40, 3 producers, 3 consumers",
        partial(stream, "tuple", 3, 40),
        QUEUES,
        FIVE,
    ),
    "round-trip": ("round trips through two queues", bounce, QUEUES, FIVE),
    "dict": ("dict of small tuples, 1 process", partial(fill, "tuple", 1), DICTS, 10),
    "dict-objects": ("dict of dataclass objects, 1 process", partial(fill, "object", 1), DICTS, 10),
    "dict-shared": ("dict of small tuples, 2 processes", partial(fill, "tuple", 2), DICTS, 10),
}


def calibrate(sample: Callable[[int], float]) -> int:
    """A count for which a sample takes about SAMPLE_SECONDS. Finding it is the warm-up."""
    count = 32
    while True:
        start = time.monotonic()
        sample(count)
        if time.monotonic() - start > SAMPLE_SECONDS / 2:
            return 2 * count
        count *= 3


def measure(known: Rows, key: str, rounds: int | None) -> list[report.Row]:
    title, work, contenders, target = known[key]
    counts: dict[str, int] = {}

    def sample(name: str) -> float:
        if name not in counts:
            counts[name] = calibrate(partial(work, contenders[name]))
        return work(contenders[name], counts[name])

    results = harness.summarize(harness.take_turns(contenders, sample, rounds or 5))
    return [harness.row(title, "per s", True, target, results)]


def main(part: str, known: Rows, description: str | None) -> None:
    harness.main(description, {part: {key: partial(measure, known, key) for key in known}})


if __name__ == "__main__":
    main("ipc", ROWS, __doc__)
