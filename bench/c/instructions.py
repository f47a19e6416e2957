"""Counts the instructions that a no-op task takes, in all threads and processes, under callgrind.

Each figure is the difference between a long run and a short one, which leaves out the pool's start
and end. The kernel's instructions are not counted. Callgrind takes about half a minute to start and
end 256 processes, and there are six such runs.
"""

import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import harness
import report

# A map starts with up to this many items for each worker, before it takes any result.
READ_AHEAD = 512

# Tasks submitted at once, or 0 for a map; tasks in the short run; how many more in the long.
PATTERNS = {
    "bursts": (10_000, 10_000, 50_000),
    "singly": (1, 1, 5_000),
    "map": (0, 10_000, 100_000),
}


def instructions(*command: object) -> int:
    with tempfile.TemporaryDirectory() as folder:
        callgrind = ["valgrind", "--tool=callgrind", "--max-threads=5000", "--fair-sched=yes"]
        files = [f"--callgrind-out-file={folder}/%p.out", f"--log-file={folder}/%p.log"]
        subprocess.run([*callgrind, *files, *map(str, command)], check=True)
        profiles = "".join(path.read_text() for path in Path(folder).glob("*.out"))
    return sum(map(int, re.findall(r"^totals: (\d+)", profiles, re.MULTILINE)))


def measure(kind: str, pattern: str, _rounds: int | None) -> list[report.Row]:
    program = harness.program("c", "instructions")
    at_once, few, more = PATTERNS[pattern]
    counts: harness.Samples[float] = {}
    for workers in 2, 32, 256:
        start = few if at_once else few + READ_AHEAD * workers
        short, long = (
            instructions(program, kind, workers, tasks, at_once) for tasks in (start, start + more)
        )
        counts[f"covey, {workers} workers"] = [(long - short) / more]
    results = harness.summarize(counts)
    return [harness.row(f"{kind}, {pattern}", "instructions a task", False, None, results)]


if __name__ == "__main__":
    rows = {
        f"{kind}-{pattern}": partial(measure, kind, pattern)
        for kind in ("threads", "processes")
        for pattern in PATTERNS
    }
    harness.main(__doc__, {"instructions": rows}, limit=0)
