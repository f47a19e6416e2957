"""Cutting a map's input into batches, submitted together, and chunks, run as one task."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

BATCH = 1024

_CONTAINERS = {list, tuple, range, set, frozenset, dict, str, bytes, collections.deque}


def is_at_hand(iterable: Iterable[Any]) -> bool:
    """Whether reading an item takes no time. If not, each is submitted as it is read."""
    return type(iterable) in _CONTAINERS


def standard_size(length: int, workers: int) -> int:
    """The chunk size that the standard Pool.map() chooses."""
    return max(1, -(-length // (4 * workers)))


def take(items: Iterator[Any], count: int) -> list[Any]:
    return list(itertools.islice(items, count))


def chunks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    return iter(functools.partial(take, iter(items), size), [])


def run_chunk(function: Callable[..., Any], spread: bool, chunk: list[Any]) -> list[Any]:
    if spread:
        return [function(*item) for item in chunk]
    return [function(item) for item in chunk]


def for_chunks(function: Callable[..., Any], spread: bool) -> Callable[[list[Any]], list[Any]]:
    return functools.partial(run_chunk, function, spread)


def flatten(results: Iterable[list[Any]]) -> Iterator[Any]:
    """Keeps no reference to an item that it has yielded."""
    for chunk in results:
        chunk.reverse()
        while chunk:
            yield chunk.pop()
