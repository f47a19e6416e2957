"""Cutting a map's input into chunks, each of which runs as one task."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_LOOKED_AT = 32
_SCALARS = int, float, bool, type(None)


def standard_size(length: int, workers: int) -> int:
    """The chunk size that the standard Pool.map() chooses."""
    return max(1, -(-length // (4 * workers)))


def likely_pair(items: Iterable[Any]) -> list[Any]:
    """The first item, and the next that is or holds one of its objects; or else the second."""
    first, *others = itertools.islice(items, _LOOKED_AT)
    wanted = _objects_of(first)
    return [first, next((item for item in others if wanted & _objects_of(item)), others[0])]


def _objects_of(item: Any) -> set[int]:
    parts = item[:_LOOKED_AT] if type(item) in (tuple, list) else ()
    return {id(each) for each in (item, *parts) if type(each) not in _SCALARS}


def chunks(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    """As in the standard library, an error of the input takes the place of its whole chunk."""
    while chunk := list(itertools.islice(items, size)):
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
