"""What Pool's asynchronous methods return."""

import functools
import itertools
import multiprocessing
import multiprocessing.pool
import threading
from collections.abc import Callable, Iterable, Sized
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from . import _stacks
from ._covey import PACED, MapIterator, Submitter, Task

if TYPE_CHECKING:
    from ._core import Core
    from ._maps import Calls

T = TypeVar("T")

ErrorCallback: TypeAlias = Callable[[BaseException], object] | None


class AsyncResult(multiprocessing.pool.ApplyResult[T]):
    """The outcome of apply_async(), and the base of that of map_async()."""

    __module__ = "covey"

    def _wait(self, timeout: float | None) -> bool:
        raise NotImplementedError

    def _error(self) -> BaseException | None:
        raise NotImplementedError

    def _get(self) -> T:
        raise NotImplementedError

    def ready(self) -> bool:
        return self._wait(0)

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return self._error() is None

    def wait(self, timeout: float | None = None) -> None:
        self._wait(timeout)

    def get(self, timeout: float | None = None) -> T:
        if not self._wait(timeout):
            raise multiprocessing.TimeoutError
        return self._get()

    def stop(self) -> bool:
        """Withdraw the work, killing any process that runs it.

        Returns whether that came in time; get() then raises TaskStopped.
        """
        raise NotImplementedError

    def stack(self) -> str:
        """Where the call is now, as the lines of a traceback. Empty unless it is running."""
        raise NotImplementedError


class PoolResult(Task, AsyncResult[T]):
    """One that is its task, as a pool's future is."""

    __module__ = "covey"

    def stack(self) -> str:
        return _stacks.of_task(self)


PoolResult.__name__ = PoolResult.__qualname__ = "AsyncResult"  # for repr()


class _Callback:
    """A result that has callbacks is ready only after the one that is due has run."""

    def __init__(self, callback: Callable[[Any], object] | None, on_error: ErrorCallback) -> None:
        self._callback = callback
        self._on_error = on_error
        self.done = threading.Event()

    def is_due(self, result: AsyncResult[Any]) -> bool:
        return bool(self._callback if result._error() is None else self._on_error)

    def run(self, result: AsyncResult[Any]) -> None:
        try:
            error = result._error()
            if error is None and self._callback:
                self._callback(result._get())
            elif error is not None and self._on_error:
                self._on_error(error)
        finally:
            self.done.set()


class CallbackResult(AsyncResult[T]):
    def __init__(
        self, task: Task, callback: Callable[[T], object] | None, error_callback: ErrorCallback
    ) -> None:
        self._task = task
        self._callback = _Callback(callback, error_callback)
        if not task._watch(self._conclude):
            self._conclude(task)

    def _wait(self, timeout: float | None) -> bool:
        return self._callback.done.wait(timeout)

    def _error(self) -> BaseException | None:
        return self._task._error()

    def _get(self) -> Any:
        return self._task._get()

    def stop(self) -> bool:
        return self._task.stop()

    def stack(self) -> str:
        return _stacks.of_task(self._task)

    def _conclude(self, task: Task) -> None:
        if self._callback.is_due(self):
            task._core.callbacks.post(functools.partial(self._callback.run, self))
        else:
            self._callback.done.set()


class MapResult(AsyncResult[list[T]], multiprocessing.pool.MapResult[T]):
    """The outcome of map_async() and starmap_async(), and the work of map() and starmap()."""

    def __init__(
        self, submitter: Submitter, items: Iterable[Any], calls: "Calls", share: int
    ) -> None:
        self._core: Core = submitter.core
        self._map = calls.new_map(submitter, share)
        self._length = calls.length or 0
        self._chunksize = calls.chunksize
        self._input = None if calls.in_memory else items
        self._callback: _Callback | None = None
        self._outcome: list[tuple[BaseException | None, list[T]]] = []

    def _start(
        self,
        calls: "Calls",
        callback: Callable[[list[T]], object] | None = None,
        error_callback: ErrorCallback = None,
        waits: bool = False,
    ) -> None:
        on_complete = None
        if self._length and (callback or error_callback):  # the standard Pool's rule
            self._callback = _Callback(callback, error_callback)
            on_complete = self._core.callbacks.poster(functools.partial(self._callback.run, self))
        calls.start(
            self._core, self._map, PACED, gathers=True, waits=waits, on_complete=on_complete
        )

    @property
    def _number_left(self) -> int:
        """Programs show progress from this and `_chunksize`, as private as they are."""
        return max(0, -(-self._length // self._chunksize) - self._map.done)

    def _wait(self, timeout: float | None) -> bool:
        return self._callback.done.wait(timeout) if self._callback else self._map.wait(timeout)

    def _conclude(self) -> tuple[BaseException | None, list[T]]:
        if not self._outcome:
            error, results = self._map.error, self._map.results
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
    """The results of imap(). It goes on after one that is an exception."""

    __module__ = "covey"

    def __init__(self, *_: object) -> None:
        pass

    if TYPE_CHECKING:

        def next(self, timeout: float | None = None) -> T: ...
        def __next__(self) -> T: ...  # type: ignore[override]


class IMapUnorderedIterator(IMapIterator[T], multiprocessing.pool.IMapUnorderedIterator):  # type: ignore[type-arg]
    """The results of imap_unordered()."""
