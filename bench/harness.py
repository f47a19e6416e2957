"""What all parts of the benchmark share: the command line, taking turns, and the file of results.

report.py describes a row. A part's file is {"machine": "...", "rows": {"key": [row, ...]}}, since
one measurement may give several rows, such as a time and its peak memory.
"""

import argparse
import json
import math
import os
import platform
import re
import signal
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import report
from report import Row

T = TypeVar("T")

# Takes the number of rounds that the user asked for, if any.
Measurement = Callable[[int | None], list[Row]]
# For each contender, its samples or why it has none.
Samples = dict[str, list[T] | str]

RESULTS = Path(__file__).resolve().parents[1] / "build/bench"
WORKERS = int(os.environ.get("WORKERS", "2"))
SAMPLE_LIMIT = 40  # seconds
MEASUREMENT_LIMIT = 150


class Overdue(BaseException):
    """A measurement has passed its limit. Not an Exception, which would fail only one contender."""


def program(folder: str, name: str = "") -> str:
    """The path of a C program that bench/run has built."""
    return str(RESULTS / "bench" / folder / f"bench_{name or folder}")


def output_of(*command: object, **options: Any) -> str:
    """A command that takes too long gets SIGTERM first, so that mpiexec can end its ranks."""
    limited = ["timeout", "--foreground", "--kill-after=5", SAMPLE_LIMIT, *command]
    return str(subprocess.check_output([*map(str, limited)], text=True, **options))


def take_turns(
    contenders: Iterable[str], sample: Callable[[str], T], rounds: int, enough: float = math.inf
) -> Samples[T]:
    """Samples in rotating order. A contender stops when it fails, or has taken `enough` seconds."""
    order = list(contenders)
    samples: Samples[T] = {name: [] for name in order}
    spent = dict.fromkeys(order, 0.0)
    for _ in range(rounds):
        for name in order:
            if isinstance(found := samples[name], str) or spent[name] >= enough:
                continue
            start = time.monotonic()
            try:
                found.append(sample(name))
            except Exception:
                traceback.print_exc()
                samples[name] = "failed"
            spent[name] += time.monotonic() - start
        order = order[1:] + order[:1]
    return samples


def summarize(
    samples: Samples[T],
    figure: Callable[[Any], float] = float,
    cpu_per_wall: Callable[[T], float | None] = lambda _: None,
) -> dict[str, Any]:
    """A row's results."""

    def summary(found: list[T]) -> dict[str, float | None]:
        figures = [*map(figure, found)]
        loads = [load for load in map(cpu_per_wall, found) if load is not None]
        return {
            "median": statistics.median(figures),
            "low": min(figures),
            "high": max(figures),
            "cpu_per_wall": statistics.median(loads) if loads else None,
        }

    return {
        name: {"failed": found} if isinstance(found, str) else summary(found)
        for name, found in samples.items()
    }


def row(title: str, unit: str, higher_is_better: bool, target: object, results: object) -> Row:
    return {
        "row": title,
        "unit": unit,
        "higher_is_better": higher_is_better,
        "target": target,
        "results": results,
    }


def machine() -> str:
    cpus = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.+)", cpus, re.MULTILINE)
    kind = "a virtual machine" if " hypervisor" in cpus else "a machine"
    compiler = os.environ.get("CC", "cc").split()
    macros = output_of(*compiler, "-dM", "-E", "-x", "c", os.devnull)
    family = "clang" if "__clang__" in macros else "gcc"
    return (
        f"{kind} with {len(os.sched_getaffinity(0))} CPUs "
        f"({model[1] if model else platform.machine()}), "
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, "
        f"Linux {'.'.join(platform.release().split('.')[:2])}, "
        f"{family} {output_of(*compiler, '-dumpversion').strip()} and "
        f"Python {platform.python_version()}, with {WORKERS} workers in each pool"
    )


def attempt(key: str, measurement: Measurement, rounds: int | None, limit: int) -> list[Row]:
    def give_up(*_: object) -> None:
        raise Overdue(f"{key} took over {limit} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(limit)
    try:
        return measurement(rounds)
    except (Exception, Overdue):
        traceback.print_exc()
        return [row(key, "none", False, None, {"covey": {"failed": "failed"}})]
    finally:
        signal.alarm(0)


def has_failed(rows: list[Row]) -> bool:
    """A peer that fails could have been the best. Only stopping a slow one is intended."""
    reasons = (result.get("failed") for row in rows for result in row["results"].values())
    return any(reason and not reason.startswith("stopped after") for reason in reasons)


def main(
    description: str | None,
    parts: Mapping[str, Mapping[str, Measurement]],
    limit: int = MEASUREMENT_LIMIT,
) -> NoReturn:
    """Saves after each measurement, so that a crash or a hang loses only that one."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", nargs="+", help="measure only these, and keep the file's others")
    parser.add_argument("--rounds", type=int, help="a trial, whose file goes in the folder trial")
    options = parser.parse_args()
    known = parts[options.part]
    if unknown := set(options.rows or ()) - set(known):
        parser.error(f"there is no row {', '.join(unknown)}; choose from {' '.join(known)}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the contenders are closed

    path = RESULTS / ("trial" if options.rounds else "") / f"{options.part}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = json.loads(path.read_bytes())["rows"] if options.rows and path.exists() else {}
    keys, where = options.rows or list(known), machine()
    for key in keys:
        start = time.monotonic()
        rows[key] = attempt(key, known[key], options.rounds, limit)
        outcome = ", FAILED" if has_failed(rows[key]) else ""
        print(f"{options.part} {key}: {time.monotonic() - start:.1f} s{outcome}", file=sys.stderr)
        in_order = {name: rows[name] for name in known if name in rows}
        path.write_text(json.dumps({"machine": where, "rows": in_order}, indent=1) + "\n")
    measured = [row for key in keys for row in rows[key]]
    print(report.table(measured), flush=True)
    sys.exit(has_failed(measured))
