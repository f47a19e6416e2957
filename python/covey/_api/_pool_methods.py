"""The methods by which a Pool, or a view of one, takes work."""

import multiprocessing
import multiprocessing.pool
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any, TypeVar

from .. import _chunks, _covey
from .._checkpoint._checkpoint import CheckpointOption, checkpoint_of
from .._core import _options
from .._core._callbacks import ErrorCallback, new_iterator
from .._core._options import Limits
from .._core._results import AsyncResult, result_of
from . import _maps, _progress
from ._map_results import (
    IMapIterator,
    IMapUnorderedIterator,
    MapResult,
    RecordedIterator,
    RecordedUnorderedIterator,
)

S = TypeVar("S")
T = TypeVar("T")


class PoolMethods:
    """The methods that a pool shares with its views."""

    _submitter: _covey.Submitter
    _limits: Limits
    _latest_turns: Mapping[int, object]  # empty unless callbacks are due: see _callbacks.py

    def _check_running(self) -> None:
        raise NotImplementedError

    def _worker_setup(self) -> tuple[object, ...]:
        """The initializer and its arguments, on which a checkpoint's results may depend."""
        raise NotImplementedError

    def apply(
        self, func: Callable[..., T], args: Iterable[Any] = (), kwds: Mapping[str, Any] = {}
    ) -> T:
        """Call `func(*args, **kwds)` in a worker, and wait for its result."""
        return self.apply_async(func, args, kwds).get()

    def apply_async(
        self,
        func: Callable[..., T],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: Callable[[T], object] | None = None,
        error_callback: ErrorCallback = None,
    ) -> AsyncResult[T]:
        """Like apply(), but return an AsyncResult at once.

        When the call ends, `callback` gets its result, or `error_callback` its exception.
        """
        self._check_running()
        try:
            args, kwds = tuple(args), {**kwds}
        except TypeError:  # the error is the task's
            func, args, kwds = _apply, (func, args, kwds), {}
        task = self._submitter.submit(func, args, kwds)
        if callback or error_callback or self._latest_turns:
            return result_of(task, callback, error_callback)
        return task  # type: ignore[no-any-return]

    def map(
        self,
        func: Callable[[S], T],
        iterable: Iterable[S],
        chunksize: int | None = None,
        *,
        progress: bool = False,
        return_exceptions: bool = False,
        checkpoint: CheckpointOption = None,
    ) -> list[T]:
        """Return the list of `func(item)` for each item, or raise the earliest item's exception.

        Args:
            chunksize: How many items a worker takes as one task. Without it, each item is a task
                of its own, and items are copied in the same groups as in the standard Pool.
            progress: Show a tqdm bar.
            return_exceptions: Give an item's exception in the place of its result, and go on.
                Each item is then a task of its own, whatever the `chunksize`.
            checkpoint: A path or a Checkpoint. Results are stored in that file, and items whose
                results are there do not run again. Each item is then a task of its own too.
        """
        return self._run(func, iterable, False, chunksize, progress, return_exceptions, checkpoint)

    def starmap(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        *,
        progress: bool = False,
        return_exceptions: bool = False,
        checkpoint: CheckpointOption = None,
    ) -> list[T]:
        """Like map(), but call `func(*item)`."""
        return self._run(func, iterable, True, chunksize, progress, return_exceptions, checkpoint)

    def map_async(
        self,
        func: Callable[[S], T],
        iterable: Iterable[S],
        chunksize: int | None = None,
        callback: Callable[[list[T]], object] | None = None,
        error_callback: ErrorCallback = None,
        *,
        return_exceptions: bool = False,
        checkpoint: CheckpointOption = None,
    ) -> MapResult[T]:
        """Like map(), but return an AsyncResult at once. The callbacks are as in apply_async()."""
        return self._run_async(
            func,
            iterable,
            False,
            chunksize,
            callback,
            error_callback,
            return_exceptions,
            checkpoint,
        )

    def starmap_async(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        callback: Callable[[list[T]], object] | None = None,
        error_callback: ErrorCallback = None,
        *,
        return_exceptions: bool = False,
        checkpoint: CheckpointOption = None,
    ) -> MapResult[T]:
        """Like map_async(), but call `func(*item)`."""
        return self._run_async(
            func, iterable, True, chunksize, callback, error_callback, return_exceptions, checkpoint
        )

    def _prepare(
        self,
        func: Callable[..., Any],
        items: Iterable[Any],
        spread: bool,
        chunksize: int | None,
        return_exceptions: bool,
        checkpoint: CheckpointOption,
        waits: bool,
    ) -> tuple[MapResult[Any], _maps.Calls]:
        if not isinstance(items, Sized):
            items = list(items)
        length, core = len(items), self._submitter.core
        if length and chunksize is not None:
            _check_chunksize(chunksize)
        recorder = _maps.new_recorder(checkpoint_of(checkpoint), func, self._worker_setup)
        span = 1 if chunksize is not None or recorder else _chunks.standard_size(length, core.size)
        # A crash loses the results of its whole chunk, so a map that survives one has no chunks.
        # Nor has one with a memory limit, which is each item's.
        limits = self._limits
        has_chunks = span > 1 and not (return_exceptions or limits.retries or limits.memory_limit)
        if not (has_chunks and waits):
            items = _maps.snapshot(items)
        calls = _maps.Calls(
            func,
            items,
            spread=spread,
            chunksize=chunksize if length and chunksize else 1,
            has_chunks=has_chunks,
            return_exceptions=return_exceptions,
            recorder=recorder,
        )
        return MapResult(self._submitter, items, calls, span), calls

    def _run(
        self,
        func: Callable[..., Any],
        iterable: Iterable[Any],
        spread: bool,
        chunksize: int | None,
        progress: bool,
        return_exceptions: bool,
        checkpoint: CheckpointOption,
    ) -> list[Any]:
        self._check_running()
        result, calls = self._prepare(
            func, iterable, spread, chunksize, return_exceptions, checkpoint, waits=True
        )
        bar = _progress.Progress(result._map, calls.length, calls.chunksize) if progress else None
        try:
            result._start(calls, waits=True)
            return result.get()
        finally:
            del result  # an exception's traceback refers to this frame
            if bar:
                bar.close()

    def _run_async(
        self,
        func: Callable[..., Any],
        iterable: Iterable[Any],
        spread: bool,
        chunksize: int | None,
        callback: Callable[[list[Any]], object] | None,
        error_callback: ErrorCallback,
        return_exceptions: bool,
        checkpoint: CheckpointOption,
    ) -> MapResult[Any]:
        self._check_running()
        result, calls = self._prepare(
            func, iterable, spread, chunksize, return_exceptions, checkpoint, waits=False
        )
        result._start(calls, callback, error_callback)
        return result

    def imap(
        self,
        func: Callable[[S], T],
        iterable: Iterable[S],
        chunksize: int = 1,
        *,
        buffersize: int | None = None,
        progress: bool = False,
        return_exceptions: bool = False,
        checkpoint: CheckpointOption = None,
    ) -> IMapIterator[T]:
        """Like map(), but return an iterator at once. Another thread reads the items.

        `buffersize` is the most tasks that are submitted and not yet yielded, so with it the input
        may be endless.
        """
        return self._stream(
            func,
            iterable,
            chunksize,
            buffersize,
            progress,
            return_exceptions,
            checkpoint,
            ordered=True,
        )

    def imap_unordered(
        self,
        func: Callable[[S], T],
        iterable: Iterable[S],
        chunksize: int = 1,
        *,
        buffersize: int | None = None,
        progress: bool = False,
        return_exceptions: bool = False,
        checkpoint: CheckpointOption = None,
    ) -> IMapIterator[T]:
        """Like imap(), in the order in which the calls end."""
        return self._stream(
            func,
            iterable,
            chunksize,
            buffersize,
            progress,
            return_exceptions,
            checkpoint,
            ordered=False,
        )

    def _stream(
        self,
        func: Callable[[S], T],
        iterable: Iterable[S],
        chunksize: int,
        buffersize: int | None,
        progress: bool,
        return_exceptions: bool,
        checkpoint: CheckpointOption,
        ordered: bool,
    ) -> IMapIterator[T]:
        self._check_running()
        _options.check_buffersize(buffersize)
        _check_chunksize(chunksize)
        recorder = _maps.new_recorder(
            checkpoint_of(checkpoint), func, self._worker_setup, buffersize
        )
        items = _maps.snapshot(iterable)
        calls = _maps.Calls(
            func,
            items,
            chunksize=chunksize,
            return_exceptions=return_exceptions,
            recorder=recorder,
        )
        window = calls.new_map(self._submitter)
        bar = _progress.Progress(window, calls.length, calls.chunksize) if progress else None
        kind: type = IMapIterator if ordered else IMapUnorderedIterator
        if recorder:
            kind = RecordedIterator if ordered else RecordedUnorderedIterator
        results: Any = new_iterator(
            self._submitter, kind, window, None, multiprocessing.TimeoutError, bar and bar.close
        )
        if recorder:
            results.recorder = recorder
        core = self._submitter.core
        try:
            calls.start(core, window, _covey.PACED, as_completed=not ordered, buffersize=buffersize)
        except BaseException:
            if bar:
                bar.close()
            raise
        if calls.chunksize > 1:
            results = _chunks.flatten(results)
        return results  # type: ignore[no-any-return]


def _check_chunksize(chunksize: int) -> None:
    if chunksize < 1:
        raise ValueError(f"Chunksize must be 1+, not {chunksize!r}")


def _apply(func: Callable[..., T], args: Any, kwds: Any) -> T:
    return func(*args, **kwds)
