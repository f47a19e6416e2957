"""Measures covey.Queue and covey.SharedDict beside their peers, between forked processes.

The contenders of a row take turns at giving samples, in rotating order. Each sample has a fresh
queue or dict and fresh processes, which are running before the clock starts. Every item and value
is checked.
"""

import argparse
import contextlib
import dataclasses
import json
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import faster_fifo
from meters import require

import covey

FORK = multiprocessing.get_context("fork")
PATIENCE = 60  # Seconds for one call. faster-fifo has no call that waits for ever.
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


def measure(known: Rows, key: str, rounds: int) -> dict[str, Any]:
    title, work, contenders, target = known[key]
    counts = {name: calibrate(partial(work, new)) for name, new in contenders.items()}
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    order = list(contenders)
    for _ in range(rounds):
        for name in order:
            samples[name].append(work(contenders[name], counts[name]))
        order = order[1:] + order[:1]
    return {
        "row": f"Python: {title}",
        "unit": "per s",
        "higher_is_better": True,
        "target": target,
        "results": {
            name: {"median": statistics.median(rates), "low": min(rates), "high": max(rates)}
            for name, rates in samples.items()
        },
    }


def main(known: Rows, description: str | None) -> None:
    sys.path.append(str(Path(__file__).resolve().parent.parent))
    import report

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rows", nargs="+", choices=list(known), default=list(known))
    parser.add_argument("--rounds", type=int, default=5, help="samples of each (default: 5)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    options = parser.parse_args()
    rows = [measure(known, key, options.rounds) for key in options.rows]
    print(report.table(rows))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main(ROWS, __doc__)
