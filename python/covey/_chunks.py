"""Chunks of the size that a map's caller has given, each of which runs as one task."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def standard_size(length: int, workers: int) -> int:
    """The chunk size that the standard Pool.map() chooses."""
    return max(1, -(-length // (4 * workers)))


def chunks(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    """As in the standard library, an error of the input takes the place of its whole chunk.

    It is no generator, since Ctrl-C would end one, and an interrupted map goes on.
    """
    slices = map(itertools.islice, itertools.repeat(items), itertools.repeat(size))
    return itertools.takewhile(bool, map(list, slices))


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
