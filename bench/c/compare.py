"""Runs the C programs of bench/c and bench/loops, in a new process for each sample."""

from functools import partial
from typing import NamedTuple

import harness
import report


class Row(NamedTuple):
    title: str
    unit: str
    higher_is_better: bool
    target: object  # as report.py reads it
    rounds: int = 7
    measures: str | None = None  # the program's row, if that has another name
    contenders: tuple[str, ...] = ()  # default: all that can take part, but for covey.hpp


def beside_c(kind: str, *peers: str) -> Row:
    """A task may cost a fifth more through covey.hpp than through the C API."""
    target = {"ratio": 0.83, "to": [f"covey {kind}"]}
    contenders = (f"covey.hpp {kind}", f"covey {kind}", *peers)
    return Row(f"no-op tasks from C++, on {kind}", "tasks/s", True, target, 7, "no-ops", contenders)


NEAR_SHARED_MEMORY = {"ratio": 0.7, "to": ["shared memory"]}

ROWS = {
    "no-ops": Row("no-op tasks", "tasks/s", True, {"ratio": 2, "to": ["libuv"]}),
    "cpp-threads": beside_c("threads", "oneTBB"),
    "cpp-processes": beside_c("processes"),
    "map": Row("map of no-op items", "items/s", True, {"ratio": 3, "to": ["libuv"]}),
    "round-trip": Row("round trip", "µs", False, "5x libuv and GLib; ahead of oneTBB"),
    "busy": Row(
        "round trip, every core busy", "µs", False, {"ratio": 0.5, "to": ["fork and pipes"]}, 11
    ),
    "efficiency": Row("efficiency on 10 µs tasks", "%", True, {"at_least": 85}, 5),
    "echo": Row("echo of 64 MiB", "GB/s", True, 0.5, 5),
    "64k": Row("64 KiB there and back, four in flight", "trips/s", True, NEAR_SHARED_MEMORY),
    "64k-memory": Row("… its peak memory", "MiB", False, None, 3),
    "windows": Row(
        "64 KiB, slowest of 2 to 64 in flight",
        "trips/s",
        True,
        NEAR_SHARED_MEMORY,
        3,
        contenders=("covey processes", "shared memory"),
    ),
    "1m": Row("1 MiB there and back, four in flight", "trips/s", True, NEAR_SHARED_MEMORY, 5),
    "1m-memory": Row("… its peak memory", "MiB", False, None, 3),
    "image": Row("scaling a 256 MiB image in place", "ms of CPU", False, 0.83, 5),
    "image-memory": Row("… its peak memory", "MiB", False, None, 1),
    "for": Row("loop over 1M items", "ms", False, "threads: within 10% of OpenMP"),
    "short-for": Row("loop over 1,000 square roots", "µs", False, "threads: 0.9x OpenMP", 5),
    "fib": Row("fib(30), a task a call", "ms", False, {"ratio": 1, "to": ["oneTBB"]}, 5),
    "zlib": Row("zlib over 2,000 system headers", "ms", False, None, 3),
    "submitters": Row("no-op tasks, 8 submitting threads", "tasks/s", True, "no collapse", 3),
    "workers": Row("no-op tasks, 64 workers", "tasks/s", True, "no collapse", 3),
    "growth": Row("time a task, 1M pending over 100,000", "x", False, {"at_most": 1.5}, 3),
    "growth-set": Row("the same, as completed", "x", False, {"at_most": 1.5}, 3),
    "footprint": Row("memory of a pending future", "bytes", False, {"at_most": 200}, 1),
    "idle": Row("CPU use when idle", "%", False, "none", 1),
    "leftover": Row("memory kept after a 1 GiB burst", "MiB", False, "returned", 1),
}


def through_join(ratio: float) -> dict[str, object]:
    return {"ratio": ratio, "of": ["covey"]}


LOOPS = {
    "slow-start": Row("loop whose first items are slow", "ms", False, 1, 5),
    "short-loop": Row("loop over 1,000 square roots", "µs", False, 0.9, 5),
    "long-loop": Row("loop over 1M square roots", "ms", False, 0.9, 5),
    "short-sum": Row("sum of 1,000 square roots", "µs", False, 0.9, 5),
    "long-sum": Row("sum of 1M square roots", "ms", False, 0.9, 5),
    "nested": Row("loop over 64 sums", "ms", False, 0.9, 5),
    "tree": Row("lopsided tree of 20 µs leaves", "ms", False, 1, 5),
    "quicksort": Row("quicksort of 500,000 keys", "ms", False, 1, 5),
    "queens": Row("12 queens", "ms", False, through_join(2), 5),
    "calls": Row("tree of a million empty calls", "ms", False, through_join(3), 5),
    "wavefront": Row("wavefront of 2 µs cells", "ms", False, 1, 5),
    "busy-8": Row("8 workers on random trees, time busy", "%", True, {"at_least": 90}, 3),
    "busy-32": Row("32 workers on random trees, time busy", "%", True, {"at_least": 90}, 3),
}


def measure(part: str, key: str, row: Row, rounds: int | None) -> list[report.Row]:
    program = harness.program(part)
    pairs = [line.split("\t") for line in harness.output_of(program).splitlines()]
    usual = [who for name, who in pairs if name == key and not who.startswith("covey.hpp")]
    if not (contenders := row.contenders or usual):
        raise LookupError(f"{program} has no row {key}")

    def sample(contender: str) -> tuple[float, float | None]:
        figure, load = harness.output_of(program, row.measures or key, contender).split()
        return float(figure), float(load) or None

    samples = harness.take_turns(contenders, sample, rounds or row.rounds)
    results = harness.summarize(samples, lambda pair: pair[0], lambda pair: pair[1])
    return [harness.row(row.title, row.unit, row.higher_is_better, row.target, results)]


if __name__ == "__main__":
    harness.main(
        __doc__,
        {
            part: {key: partial(measure, part, key, row) for key, row in rows.items()}
            for part, rows in (("c", ROWS), ("loops", LOOPS))
        },
    )
