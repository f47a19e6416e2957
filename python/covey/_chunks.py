"""Cutting a map's input into chunks, each of which runs as one task."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ._signals import is_interruption


def standard_size(length: int, workers: int) -> int:
    """The chunk size that the standard Pool.map() chooses."""
    return max(1, -(-length // (4 * workers)))


def chunks(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    """If the input fails, the items before the failure still make a chunk."""
    while True:
        chunk: list[Any] = []
        try:
            chunk.extend(itertools.islice(items, size))
        except Exception as error:
            if chunk and not is_interruption(error):
                yield chunk
            raise
        if not chunk:
            return
        yield chunk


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
