"""What the maps of a Pool return."""

import functools
import itertools
import multiprocessing
import multiprocessing.pool
import operator
from collections.abc import Callable, Iterable, Sized
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._core._callbacks import ErrorCallback, Turn, earlier_turn
from .._core._future import deadline_after
from .._core._results import AsyncResult
from .._covey import PACED, MapIterator, Submitter

if TYPE_CHECKING:
    from .._checkpoint._recorder import Recorder
    from .._core._core import Core
    from ._maps import Calls

T = TypeVar("T")


class MapResult(AsyncResult[list[T]], multiprocessing.pool.MapResult[T]):
    """The outcome of map_async() and starmap_async(), and the work of map() and starmap()."""

    def __init__(
        self, submitter: Submitter, items: Iterable[Any], calls: "Calls", span: int
    ) -> None:
        self._core: Core = submitter.core
        self._map = calls.new_map(submitter, span)
        self._length = calls.length or 0
        self._chunksize = calls.chunksize
        self._input = items if calls.has_chunks or not calls.in_memory else None
        self._submitter = submitter
        self._recorder = calls.recorder
        self._turn: Turn | None = None
        self._outcome: list[tuple[BaseException | None, list[T]]] = []

    def _start(
        self,
        calls: "Calls",
        callback: Callable[[list[T]], object] | None = None,
        error_callback: ErrorCallback = None,
        waits: bool = False,
    ) -> None:
        on_complete = None
        # The standard Pool calls nothing back for an empty map.
        if self._length and (callback or error_callback or earlier_turn(self._submitter)):
            self._turn = Turn(self._submitter, self._map, self, callback, error_callback)
            on_complete = self._core.callbacks.poster(self._turn.run)
        calls.start(
            self._core, self._map, PACED, gathers=True, waits=waits, on_complete=on_complete
        )
        if self._turn:
            self._turn.hold_later_calls()

    @property
    def _number_left(self) -> int:
        """Programs show progress from this and `_chunksize`, as private as they are."""
        return max(0, -(-self._length // self._chunksize) - self._map.done)

    def _wait(self, timeout: float | None) -> bool:
        return self._turn.wait(timeout) if self._turn else self._map.wait(timeout)

    def _conclude(self) -> tuple[BaseException | None, list[T]]:
        if not self._outcome:
            error, results = self._map.error, self._map.results
            if self._recorder:
                self._recorder.finish()
                error = self._recorder.error or error
            if isinstance(results, dict):  # the lists of chunks, by their first items' indices
                results = functools.reduce(operator.iadd, map(results.get, sorted(results)), [])
            else:
                del results[self._map.done :]
            if self._chunksize > 1 and error is None:
                results = list(itertools.chain.from_iterable(results))
            is_short = error is None and len(results) != self._length
            if is_short and isinstance(self._input, Sized) and len(self._input) != self._length:
                error = RuntimeError("the map's input changed size while it was read")
            self._outcome.append((error, results))
        return self._outcome[0]

    def _error(self) -> BaseException | None:
        return self._conclude()[0]

    def _get(self) -> list[T]:
        error, results = self._conclude()
        if error is None:
            return results
        try:
            raise error
        finally:
            del self, error, results  # the traceback refers to this frame

    def stop(self) -> bool:
        return self._map.withdraw(True)

    def stack(self) -> str:
        """A map is many calls, and has none."""
        return ""


class IMapIterator(MapIterator, multiprocessing.pool.IMapIterator, Generic[T]):  # type: ignore[type-arg]
    """The results of imap() or imap_unordered(). It goes on after an item that has failed."""

    __module__ = "covey"

    def __init__(self, *_: object) -> None:
        pass

    if TYPE_CHECKING:

        def next(self, timeout: float | None = None) -> T: ...
        def __next__(self) -> T: ...  # type: ignore[override]


class IMapUnorderedIterator(IMapIterator[T], multiprocessing.pool.IMapUnorderedIterator):  # type: ignore[type-arg]
    """The results of imap_unordered()."""


class RecordedIterator(IMapIterator[T]):
    """The results of an imap() with a checkpoint. It gives each once that has been stored."""

    recorder: "Recorder"

    def next(self, timeout: float | None = None) -> T:
        outcome = self.recorder.take(
            functools.partial(super().next, timeout), deadline_after(timeout)
        )
        if outcome is None:
            raise multiprocessing.TimeoutError
        return outcome[1]  # type: ignore[no-any-return]

    __next__ = next


class RecordedUnorderedIterator(RecordedIterator[T], IMapUnorderedIterator[T]):
    """Those of an imap_unordered()."""
