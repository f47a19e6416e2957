"""Time and memory, counted over this process and all that descend from it."""

import contextlib
import os
import re
import resource
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

SAMPLE_SECONDS = 0.15
WATCH_SECONDS = 0.01

bystanders: set[int] = set()  # Descendants that are no part of the pool.


@dataclass
class Sample:
    value: float
    cpu_per_wall: float | None = None
    answer: int | None = None  # A digest of the results, which all contenders must agree on.
    peak_bytes: int | None = None


class GivenUp(BaseException):
    """A contender is too slow to wait for."""


def family() -> list[int]:
    children = psutil.Process().children(recursive=True)
    return [os.getpid(), *(child.pid for child in children if child.pid not in bystanders)]


def cpu_seconds(pids: list[int]) -> float:
    """Reads each process's CPU clock, because /proc counts only in steps of 10 ms."""
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    total = reaped.ru_utime + reaped.ru_stime
    for pid in pids:
        with contextlib.suppress(OSError):
            total += time.clock_gettime(~pid << 3 | 2)  # As clock_getcpuclockid(3) makes it.
    return total


def kibibytes(path: str, field: str) -> int:
    (value,) = re.findall(rf"^{field}:\s+(\d+) kB", Path(path).read_text(), re.MULTILINE)
    return int(value)


def memory_bytes(pids: list[int] | None = None) -> int:
    """Private memory, and all shared memory: a pool may hold some that it has not mapped."""
    private = sum(kibibytes(f"/proc/{pid}/status", "RssAnon") for pid in pids or family())
    return 1024 * (private + kibibytes("/proc/meminfo", "Shmem"))


@contextlib.contextmanager
def metered() -> Iterator[Sample]:
    """Gives the block's wall time as the sample's value."""
    sample, pids = Sample(0), family()
    cpu, start = cpu_seconds(pids), time.perf_counter()
    yield sample
    sample.value = time.perf_counter() - start
    sample.cpu_per_wall = (cpu_seconds(pids) - cpu) / sample.value


@contextlib.contextmanager
def metered_with_memory() -> Iterator[Sample]:
    """Also gives the most memory that the block adds. Another process watches, for its own GIL."""
    command = [sys.executable, __file__, *map(str, family())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as watcher:
        assert watcher.stdout
        bystanders.add(watcher.pid)
        watcher.stdout.readline()
        with metered() as sample:
            yield sample
        sample.peak_bytes = int(watcher.communicate(b"\n")[0])
    bystanders.remove(watcher.pid)


def watch_memory(pids: list[int]) -> None:
    """Prints a line when it has begun, and the greatest rise when it is given one."""
    start = peak = memory_bytes(pids)
    print(flush=True)
    while not select.select([sys.stdin], [], [], WATCH_SECONDS)[0]:
        peak = max(peak, memory_bytes(pids))
    if sys.stdin.readline():
        print(max(peak, memory_bytes(pids)) - start)


def require(right: bool) -> None:
    if not right:
        raise AssertionError("wrong result")


def timed(
    work: Callable[[], Any], check: Callable[[Any], bool], convert: Callable[[float], float]
) -> Sample:
    """Repeats `work` for a sample's length and converts its mean time. Checks are off the clock."""
    seconds, runs = 0.0, 0
    with metered() as whole:
        while seconds < SAMPLE_SECONDS:
            start = time.perf_counter()
            result = work()
            seconds += time.perf_counter() - start
            runs += 1
            require(check(result))
            del result
    return Sample(convert(seconds / runs), whole.cpu_per_wall)


if __name__ == "__main__":
    watch_memory(list(map(int, sys.argv[1:])))
