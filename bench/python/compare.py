"""Measures covey's Python pools beside their peers, on the same work with $WORKERS workers, or two.

In each row every contender has a process group of its own, with a warm pool. They take turns at
giving samples, in rotating order, and are stopped in between, so that one that polls, spins or
hangs costs the others nothing. Every result is checked.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import harness
import report
from checkpoints import CHECKPOINTS
from jobs import JOBS, Job
from maps import MAPS
from rows import ROWS, Row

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


def check_answers(entrants: dict[str, Entrant]) -> None:
    """Where a row has a serial run, that gives the right answer."""
    if "serial" in entrants and entrants["serial"].samples:
        right = entrants["serial"].samples[0]["answer"]
        for entrant in entrants.values():
            if any(sample["answer"] != right for sample in entrant.samples):
                entrant.failure = "wrong result"


def measure(key: str, row: Row, rounds: int | None) -> list[report.Row]:
    entrants = {name: Entrant(key, name) for name in row.contenders}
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
    samples = {name: entrant.failure or entrant.samples for name, entrant in entrants.items()}
    results = harness.summarize(samples, lambda one: one["value"], lambda one: one["cpu_per_wall"])
    found = [harness.row(row.title, row.unit, row.higher_is_better, row.target, results)]
    if isinstance(row, Job):
        peaks = harness.summarize(samples, lambda one: one["peak_bytes"] / (1 << 20))
        found.append(harness.row("… its peak memory", "MiB", False, row.memory_target, peaks))
    return found


if __name__ == "__main__":
    parts = {"python": ROWS, "jobs": JOBS, "maps": MAPS, "checkpoints": CHECKPOINTS}
    harness.main(
        __doc__,
        {
            part: {key: partial(measure, key, row) for key, row in rows.items()}
            for part, rows in parts.items()
        },
    )
