"""A map's entries: for each item its task or, if that came back at once, its result."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _chunks, _covey
from ._covey import Lane, Task


def submit_batch(
    lane: Lane, function: Callable[..., Any], items: Iterator[Any], size: int, entries: list[Any]
) -> None:
    """Submits `size` items at hand, and more if they are tiny. The last entry is a task."""
    wanted = len(entries) + size
    batch = lane.sprint(function, items, entries)
    batch += _chunks.take(items, max(0, wanted - len(entries) - len(batch)))
    if batch:
        lane.submit_each(function, batch, entries)


def tasks_among(entries: Iterable[Any]) -> list[Task]:
    return [entry for entry in entries if type(entry) is Task]


def results(entries: list[Any]) -> Iterator[Any]:
    """Keeps no reference to a result that it has yielded, and cancels the rest at its end."""
    entries.reverse()
    try:
        while entries:
            if type(entries[-1]) is Task:
                entries[-1]._wait()
                yield entries.pop().result()
            else:
                yield from _covey.pop_results(entries)
    finally:
        for task in tasks_among(reversed(entries)):
            task.cancel()
        entries.clear()
