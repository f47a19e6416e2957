"""python -m covey --summary: each pool, in whichever process, appends a line to one file."""

import atexit
import contextlib
import json
import multiprocessing.util
import os
import sys
import time
from collections import Counter
from typing import Any

from .._covey import open_memfd

_FAILURES = {
    "failed": "raised",
    "crashed": "crashed",
    "overtime": "over the time limit",
    "broken": "lost with their pool",
}

_path: str | None = None
_open: dict[Any, float] = {}  # the cores that have started and not been recorded, and when
os.register_at_fork(after_in_child=_open.clear)


def begin() -> str:
    """Has the summary printed when this process exits. Gives the file's path for all processes."""
    descriptor = open_memfd("covey-summary")
    atexit.register(_print, os.getpid(), path := f"/proc/{os.getpid()}/fd/{descriptor}")
    return path


def record_in(path: str | None) -> None:
    global _path
    _path = path


def note_start(core: Any) -> None:
    if _path:
        _open.setdefault(core, time.monotonic())


def note_end(core: Any) -> None:
    if _path and (started := _open.pop(core, None)) is not None:
        stats = core.stats()
        busy_ns, sent = core.totals()
        names = "submitted", "cancelled", "stopped", "retries", *_FAILURES
        line = {name: getattr(stats, name) for name in names}
        line.update(pools=1, sent=sent, busy=busy_ns / 1e9)
        line.update(capacity=(time.monotonic() - started) * core.size)
        with contextlib.suppress(OSError), open(_path, "a") as file:  # the program may have ended
            file.write(json.dumps(line) + "\n")


def _print(pid: int, path: str) -> None:
    if os.getpid() != pid:
        return
    # Pools that are still open end in this handler, which would otherwise run after this one.
    multiprocessing.util._exit_function()  # type: ignore[attr-defined]
    for core in _open.copy():
        note_end(core)
    totals: Counter[str] = Counter()
    with open(path) as file:
        for line in file:
            totals.update(json.loads(line))
    multiprocessing.util._flush_std_streams()  # type: ignore[attr-defined]
    print(_describe(totals), file=sys.__stderr__)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _describe(totals: Counter[str]) -> str:
    if not totals["pools"]:
        return "covey: 0 tasks; the program used no pool of covey's"
    causes = ", ".join(
        f"{totals[name]:,} {text}" for name, text in _FAILURES.items() if totals[name]
    )
    failures = _count(sum(totals[name] for name in _FAILURES), "failure")
    parts = [
        f"{_count(totals['submitted'], 'task')} in {_count(totals['pools'], 'pool')}",
        f"{failures} ({causes})" if causes else failures,
    ]
    if withdrawn := totals["cancelled"] + totals["stopped"]:
        parts.append(f"{withdrawn:,} cancelled or stopped")
    if totals["retries"]:
        parts.append(_count(totals["retries"], "repeated attempt"))
    parts.append(f"workers {min(1, totals['busy'] / totals['capacity']):.0%} busy")
    parts.append(f"{_count(totals['sent'], 'byte')} sent")
    return "covey: " + "; ".join(parts)
