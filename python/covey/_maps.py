"""Every map of every pool: its input, its chunks, and the settings for the engine's window."""

import collections
import functools
import itertools
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from . import _chunks, _covey, _progress
from ._core import Core

# A map of at most so many items is submitted by its caller, and needs no place in the order.
_SHORT = 1024

_IMMUTABLE = (tuple, range, frozenset, str, bytes)
_MUTABLE = (list, set, dict, bytearray, collections.deque)
_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_IN_MEMORY = _MUTABLE + _IMMUTABLE + _VIEWS


def is_in_memory(iterable: Iterable[Any]) -> bool:
    """Whether reading an item takes no time. If not, each is submitted as it is read."""
    return type(iterable) in _IN_MEMORY


def snapshot(iterable: Iterable[Any]) -> Iterable[Any]:
    """For a map that is read after its call has returned: the caller may reuse its container."""
    for kind in _MUTABLE + _VIEWS:
        if isinstance(iterable, kind) and type(iterable).__iter__ is kind.__iter__:
            return list(iterable)
    return iterable


def _describe(chunksize: int, may_stop: bool, error: BaseException | None, index: int) -> Any:
    """The exception that a map gives in the place of a task's result.

    Unless it `may_stop`, it is raised by an iterator, which a StopIteration would end.
    """
    if error is None:
        return CancelledError()
    if isinstance(error, StopIteration) and not may_stop:
        cause, error = error, RuntimeError("a task of the map raised StopIteration")
        error.__cause__ = cause
    first = index * chunksize
    where = f"item {first}" if chunksize == 1 else f"the chunk that starts at item {first}"
    notes = vars(error).setdefault("__notes__", [])  # add_note() fails on a frozen class
    if isinstance(notes, list) and not any(str(note).endswith(" of the map") for note in notes):
        notes.append(f"in {where} of the map")
    return error


class Calls:
    """A map's work. With `spread`, each item holds several arguments.

    With `reusable`, a worker uses one copy of the function for many items. Otherwise each task gets
    its own, as from the standard library.

    With `return_exceptions` there are no chunks, since a crash would cost all the items of one.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        items: Iterable[Any],
        *,
        spread: bool = False,
        in_memory: bool,
        chunksize: int = 1,
        reusable: bool = False,
        return_exceptions: bool = False,
    ) -> None:
        if return_exceptions and chunksize > 1:
            chunksize, reusable = 1, True
        self.return_exceptions = return_exceptions
        self.reusable = reusable or isinstance(function, types.FunctionType)
        self.chunksize = chunksize
        self.priority = 0
        self.length = _progress.length_of(items)
        self.in_memory = in_memory
        self.function, self.spread = function, spread
        # Even iter() is left to the reader, since its failure is an outcome of the map.
        self.items: Iterator[Any] = iter(items) if in_memory else itertools.chain(items)
        if chunksize > 1:
            self.function, self.spread = _chunks.for_chunks(function, spread), False
            self.items = _chunks.chunks(self.items, chunksize)

    def new_map(self, submitter: _covey.Submitter, share: int = 0) -> _covey.Map:
        """With a `share` it gathers a list, and a failure gives up the rest of so many tasks."""
        self.priority = submitter.priority
        describe = functools.partial(_describe, self.chunksize, share > 0 or self.return_exceptions)
        return _covey.Map(
            submitter,
            self.function,
            self.items,
            self.spread,
            share,
            describe,
            self.return_exceptions,
        )

    def start(
        self,
        core: Core,
        window: _covey.Map,
        reading: int,
        *,
        as_completed: bool = False,
        gathers: bool = False,
        waits: bool = False,
        buffersize: int | None = None,
        on_complete: Callable[[], object] | None = None,
    ) -> None:
        """Chooses the thread that reads the input: the caller, the pool's feeder, or a new one."""
        is_sure = (self.in_memory or gathers) and not buffersize
        is_short = self.in_memory and self.length is not None and self.length <= _SHORT
        is_queued = is_sure and not self.priority  # the feeder must take maps in the pool's order
        post: Callable[[], object] | None = None
        if reading == _covey.PACED and not waits and not (is_sure and is_short):
            if is_queued:
                post = functools.partial(core.feeder.post, core.feed_next)
            else:  # it may wait for ever, and must hold up no other map
                post = threading.Thread(target=window.feed, name="covey-feeder", daemon=True).start
        kind = _covey.UNSIZED if self.length is None else _covey.SIZED
        window.start(
            core.dumps_function,
            self.reusable,
            reading,
            _covey.IN_MEMORY if self.in_memory else kind,
            as_completed or gathers,
            buffersize or 0,
            post,
            post is not None and is_queued,
            on_complete,
            waits,
        )
