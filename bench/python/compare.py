"""Measures covey's Python pools beside their peers, on the same work with $WORKERS workers, or two.

In each row every contender has a process group of its own, with a warm pool. They take turns at
giving samples, in rotating order, and are stopped in between, so that one that polls, spins or
hangs costs the others nothing. Every result is checked.
"""

import argparse
import contextlib
import json
import os
import select
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from contenders import CONTENDERS
from jobs import JOBS, Job
from maps import MAPS
from rows import ROWS

HERE = Path(__file__).resolve().parent
PATIENCE = 30  # Seconds for one sample.
ENOUGH = 2  # Seconds of samples after which a contender in a real job gives no more.


class Entrant:
    """One contender in one row."""

    def __init__(self, row: str, contender: str) -> None:
        self.command = [sys.executable, str(HERE / "sampler.py"), row, contender]
        self.environment = {**os.environ, **({} if row in JOBS else {"OPENBLAS_NUM_THREADS": "1"})}
        self.process: subprocess.Popen[bytes] | None = None
        self.samples: list[dict[str, Any]] = []
        self.failure = ""

    @property
    def seconds(self) -> float:
        return float(sum(sample["value"] for sample in self.samples))

    def take_turn(self) -> None:
        if self.failure:
            return
        self.process = self.process or subprocess.Popen(
            self.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            process_group=0,
            env=self.environment,
        )
        assert self.process.stdin and self.process.stdout
        self.signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(b"\n")
        if not select.select([self.process.stdout], [], [], PATIENCE)[0]:
            self.failure = f"no answer in {PATIENCE} s"
        elif line := self.process.stdout.readline():
            answer = json.loads(line)
            self.failure = answer.get("failed", "")
            self.samples += [] if self.failure else [answer]
        else:
            self.failure = "failed"
        self.signal(signal.SIGSTOP)

    def signal(self, number: int) -> None:
        """The group's leader is reaped last of all, so its id is never another's."""
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        if self.process:
            self.process.communicate()

    def memory_summary(self, unit: int) -> dict[str, Any]:
        if self.failure:
            return {"failed": self.failure}
        peaks = [sample["peak_bytes"] / unit for sample in self.samples]
        return {"median": statistics.median(peaks), "low": min(peaks), "high": max(peaks)}

    def summary(self) -> dict[str, Any]:
        if self.failure:
            return {"failed": self.failure}
        values = [sample["value"] for sample in self.samples]
        cpu = [sample["cpu_per_wall"] for sample in self.samples]
        return {
            "median": statistics.median(values),
            "low": min(values),
            "high": max(values),
            "cpu_per_wall": None if None in cpu else statistics.median(cpu),
        }


def check_answers(entrants: dict[str, Entrant]) -> None:
    """Where a row has a serial run, that gives the right answer."""
    if "serial" in entrants and entrants["serial"].samples:
        right = entrants["serial"].samples[0]["answer"]
        for entrant in entrants.values():
            if any(sample["answer"] != right for sample in entrant.samples):
                entrant.failure = "wrong result"


def measure(key: str, chosen: list[str], rounds: int | None) -> list[dict[str, Any]]:
    row = (ROWS | MAPS | JOBS)[key]
    names = [name for name in row.contenders if not chosen or name in (*chosen, "serial")]
    entrants = {name: Entrant(key, name) for name in names}
    order = list(entrants.values())
    try:
        for _ in range(rounds or row.rounds):
            for entrant in order:
                if entrant.seconds < ENOUGH or not isinstance(row, Job):
                    entrant.take_turn()
            order = order[1:] + order[:1]
    finally:
        for entrant in order:
            entrant.close()
    check_answers(entrants)
    found = {
        "row": f"{'Job' if isinstance(row, Job) else 'Python'}: {row.title}",
        "unit": row.unit,
        "higher_is_better": row.higher_is_better,
        "target": row.target,
        "results": {name: entrant.summary() for name, entrant in entrants.items()},
    }
    if not isinstance(row, Job):
        return [found]
    memory = {
        "row": "… its peak memory",
        "unit": "MiB",
        "higher_is_better": False,
        "target": row.memory_target,
        "results": {name: entrant.memory_summary(1 << 20) for name, entrant in entrants.items()},
    }
    return [found, memory]


def main() -> int:
    sys.path.append(str(HERE.parent))
    import report

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", action="store_true", help="the real jobs, not the other rows")
    parser.add_argument("--maps", action="store_true", help="the kinds of item, likewise")
    for flag, known in (("--rows", [*ROWS, *MAPS, *JOBS]), ("--contenders", list(CONTENDERS))):
        names = f"any of: {', '.join(known)}"
        parser.add_argument(flag, nargs="+", choices=known, metavar="X", help=names)
    parser.add_argument("--rounds", type=int, help="samples of each (default: up to 5, by row)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the entrants are closed.

    rows = []
    for key in options.rows or (JOBS if options.jobs else MAPS if options.maps else ROWS):
        start = time.monotonic()
        rows += measure(key, options.contenders or [], options.rounds)
        print(f"{key}: {time.monotonic() - start:.1f} s", file=sys.stderr)
    print(report.table(rows))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1) + "\n")
    return any(
        "failed" in result
        for row in rows
        for name, result in row["results"].items()
        if report.ours(name)
    )


if __name__ == "__main__":
    sys.exit(main())
