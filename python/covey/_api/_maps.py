"""Every map of every pool: its input, its chunks, and the settings for the engine's window."""

import collections
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

from .. import _chunks, _covey
from .._checkpoint._checkpoint import Checkpoint
from .._core._core import Core
from .._core._startup import await_initializers
from .._serialize._immutability import Immutability, may_be_cut
from .._serialize._inspection import ATOMS
from . import _progress

if TYPE_CHECKING:
    from .._checkpoint._recorder import Recorder

# A map of at most so many items is submitted by its caller, and needs no place in the order.
_SHORT = 1024

_IMMUTABLE = (tuple, range, frozenset, str, bytes)
_MUTABLE = (list, set, dict, bytearray, collections.deque)
_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_IN_MEMORY = _MUTABLE + _IMMUTABLE + _VIEWS


def _is_array(iterable: Any) -> bool:
    return (
        type(iterable) is getattr(sys.modules.get("numpy"), "ndarray", None) and iterable.ndim > 0
    )


def _is_small_range(items: Any) -> bool:
    """Whether a worker can work its items out in 64 bits."""
    return (
        type(items) is range and max(abs(items.start), abs(items.stop), abs(items.step)) < 1 << 61
    )


def is_in_memory(iterable: Iterable[Any]) -> bool:
    """Whether reading an item takes no time, and runs none of the program's code."""
    return type(iterable) in _IN_MEMORY or _is_array(iterable)


def _has_only_atoms(iterable: Any, are_tuples: bool) -> bool:
    """Whether no item can be, or hold, a part of the map's function other than an atom."""
    if _is_array(iterable):
        return not iterable.dtype.hasobject
    if type(iterable) not in _IN_MEMORY:
        return False
    if are_tuples and {*map(type, iterable)} == {tuple}:
        iterable = itertools.chain.from_iterable(iterable)
    return type(iterable) is range or {*map(type, iterable)} <= ATOMS


def snapshot(iterable: Iterable[Any]) -> Iterable[Any]:
    """For a map that is read after its call has returned: the caller may reuse its container."""
    for kind in _MUTABLE + _VIEWS:
        if isinstance(iterable, kind) and type(iterable).__iter__ is kind.__iter__:
            return list(iterable)
    return iterable


def _describe(
    chunksize: int,
    may_stop: bool,
    recorder: "Recorder | None",
    error: BaseException | None,
    index: int,
    is_chunks: bool,
) -> Any:
    """The exception that a map gives in the place of a task's result.

    Unless it `may_stop`, it is raised by an iterator, which a StopIteration would end.
    """
    if error is None:
        return CancelledError()
    if recorder:
        recorder.note_failure(index)
    if isinstance(error, StopIteration) and not may_stop:
        cause, error = error, RuntimeError("a task of the map raised StopIteration")
        error.__cause__ = cause
    first = index * chunksize
    is_chunks |= chunksize > 1
    where = f"the chunk that starts at item {first}" if is_chunks else f"item {first}"
    notes = vars(error).setdefault("__notes__", [])  # add_note() fails on a frozen class
    if isinstance(notes, list) and not any(str(note).endswith(" of the map") for note in notes):
        notes.append(f"in {where} of the map")
    return error


def new_recorder(
    checkpoint: Checkpoint | None,
    function: Callable[..., Any],
    worker_setup: Callable[[], object],
    buffersize: int | None = None,
) -> "Recorder | None":
    if checkpoint is None:
        return None
    from .._checkpoint._recorder import Recorder  # most programs need not load SQLite

    return Recorder(checkpoint, function, worker_setup(), is_throttled=bool(buffersize))


class Calls:
    """A map's work. With `spread`, each item holds several arguments.

    The items come from `sources`, if those are not `items` itself. A `chunksize` makes one task of
    so many. With `return_exceptions` or a `recorder` it is ignored, since a crash would cost all.

    With `has_chunks`, the items go in chunks of the standard Pool's size, and are still tasks.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        items: Iterable[Any],
        *,
        sources: tuple[Iterable[Any], ...] = (),
        spread: bool = False,
        chunksize: int = 1,
        has_chunks: bool = False,
        return_exceptions: bool = False,
        recorder: "Recorder | None" = None,
    ) -> None:
        self.function, self.spread = function, spread
        self.return_exceptions = return_exceptions
        self.recorder = recorder
        self.chunksize = 1 if return_exceptions or recorder else chunksize
        self.has_chunks = has_chunks
        self.length = _progress.length_of(items)
        self._priority = 0
        self._sources = sources or (items,)
        self._holds_tuples = spread and len(self._sources) == 1
        finite = [each for each in self._sources if type(each) is not itertools.repeat]
        self.in_memory = all(map(is_in_memory, finite or self._sources))
        self._items: Any = items
        if not (has_chunks and (type(items) in (list, tuple) or _is_small_range(items))):
            # Even iter() is left to the reader, since its failure is an outcome of the map.
            self._items = iter(items) if self.in_memory else itertools.chain(items)
        if self.chunksize > 1:
            self.function, self.spread = _chunks.for_chunks(function, spread), False
            self._items = _chunks.chunks(self._items, chunksize)

    def new_map(
        self, submitter: _covey.Submitter, span: int = 0, is_indexed: bool = False
    ) -> _covey.Map:
        """With a `span` it gathers a list, and a failure gives up the rest of so many tasks.

        If it `is_indexed` or has a recorder, its iterator gives each value with its task's index.
        """
        self._priority = submitter.priority
        tasks = -(-(self.length or 0) // self.chunksize) if span else 0
        items, recorder, close_log = self._items, self.recorder, None
        if recorder:
            items = recorder.read(items, self.spread, loads=span > 0)
            close_log = functools.partial(
                _covey.call_uninterrupted, type(recorder).finish, recorder
            )
        return _covey.Map(
            submitter,
            self.function,
            items,
            functools.partial(
                _describe, self.chunksize, span > 0 or self.return_exceptions, recorder
            ),
            spread=self.spread,
            returns_exceptions=self.return_exceptions,
            span=span,
            results={} if self.has_chunks else [None] * tasks,
            is_indexed=is_indexed or recorder is not None,
            log=recorder.log if recorder else None,
            close_log=close_log,
        )

    def _plan(self, core: Any, is_all_there: bool) -> tuple[Any, ...]:
        """What the map may save where no task could tell.

        That is the pickler that sends the function once for all items, or None; whether one copy of
        it may serve many items; the variables that must be left alone for that copy to stay
        current; and the judge of whether a chunk may be cut, or None.
        """
        pickler = core.pickler
        if pickler.programs_dumps:
            return None, False, (), None
        immutability = Immutability(pickler)
        is_immutable = immutability.holds_for(self.function)
        is_apart = (is_immutable and not immutability.has_met_data) or (
            is_all_there and all(_has_only_atoms(s, self._holds_tuples) for s in self._sources)
        )
        bindings = tuple(immutability.bindings) if is_apart and not is_all_there else ()
        # Each piece would count as a task of a worker that is replaced after so many.
        may_cut = is_immutable and (is_all_there or is_apart) and not core.recycles
        judge = functools.partial(may_be_cut, pickler) if may_cut else None
        return pickler.dumps_repeatable() if is_apart else None, is_immutable, bindings, judge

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
        is_short = self.length is not None and self.length <= _SHORT and not self.has_chunks
        is_queued = is_sure and not self._priority  # the feeder must take maps in the pool's order
        own_thread = functools.partial(_start_feeder, window)
        post: Callable[[], object] | None = None
        if reading == _covey.PACED and not (is_sure and self.in_memory and (waits or is_short)):
            # One that may wait for ever must hold up no other map.
            post = functools.partial(core.feeder.post, core.feed_next) if is_queued else own_thread
        kind = _covey.UNSIZED if self.length is None else _covey.SIZED
        try:
            if self.recorder:
                core.start()  # it may fork, which is safer before the recorder has a thread
                if self.recorder.reads_globals and not core.has_processes:
                    await_initializers(core)  # they may be setting those just now
                self.recorder.start(window)
            window.start(
                plan=functools.partial(self._plan, core, self.in_memory and not buffersize),
                reading=reading,
                input=_covey.IN_MEMORY if self.in_memory else kind,
                as_completed=as_completed or gathers,
                buffersize=buffersize or 0,
                post=post,
                is_queued=is_queued,
                on_complete=on_complete,
                resume=own_thread if waits else None,
            )
        finally:
            if self.recorder and not window.is_started:  # or else the window's end does it
                self.recorder.finish()


def _start_feeder(window: _covey.Map) -> None:
    threading.Thread(target=window.feed, name="covey-feeder", daemon=True).start()
