"""What Pool's asynchronous methods return."""

import collections
import multiprocessing
import multiprocessing.pool
import queue
import threading
from collections.abc import Callable
from typing import Any, Generic, Self, TypeAlias, TypeVar

from ._covey import Task
from ._future import deadline_after, time_left
from ._maps import ListFeed, StreamFeed

T = TypeVar("T")

ErrorCallback: TypeAlias = Callable[[BaseException], object] | None


class AsyncResult(multiprocessing.pool.ApplyResult[T]):
    """The outcome of apply_async(), and the base of that of map_async()."""

    __module__ = "covey"

    def __init__(self, task: Task) -> None:
        self._task = task

    def _await(self, timeout: float | None) -> bool:
        return self._task._wait(timeout)

    def _error(self) -> BaseException | None:
        return self._task.exception()

    def _result(self) -> Any:
        return self._task.result()

    def ready(self) -> bool:
        return self._await(0)

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return self._error() is None

    def wait(self, timeout: float | None = None) -> None:
        self._await(timeout)

    def get(self, timeout: float | None = None) -> T:
        if not self._await(timeout):
            raise multiprocessing.TimeoutError
        return self._result()  # type: ignore[no-any-return]

    def stop(self) -> bool:
        """Withdraw the work, killing any process that runs it.

        Returns whether that came in time; get() then raises TaskStopped.
        """
        return self._task.stop()


class CallbackResult(AsyncResult[T]):
    """Is ready only after its callback has run."""

    def __init__(
        self, task: Task, callback: Callable[[T], object] | None, error_callback: ErrorCallback
    ) -> None:
        super().__init__(task)
        self._set_up(task._core.callbacks.post, callback, error_callback)
        if not task._watch(self._conclude):
            self._conclude()

    def _set_up(
        self,
        post: Callable[[Callable[[], None]], None],
        callback: Callable[[T], object] | None,
        error_callback: ErrorCallback,
    ) -> None:
        self._post = post
        self._callback = callback
        self._error_callback = error_callback
        self._event = threading.Event()

    def _await(self, timeout: float | None) -> bool:
        return self._event.wait(timeout)

    def _conclude(self, _task: object = None) -> None:
        if self._callback if self._error() is None else self._error_callback:
            self._post(self._call_back)
        else:
            self._event.set()

    def _call_back(self) -> None:
        error = self._error()
        try:
            if error is None and self._callback:
                self._callback(self._result())
            elif error is not None and self._error_callback:
                self._error_callback(error)
        finally:
            self._event.set()


class MapResult(CallbackResult[list[T]], multiprocessing.pool.MapResult[T]):
    """The outcome of map_async() and starmap_async()."""

    def __init__(
        self,
        feed: ListFeed,
        callback: Callable[[list[T]], object] | None,
        error_callback: ErrorCallback,
    ) -> None:
        self._feed = feed
        self._value: list[T] = []
        # The standard Pool calls nobody back for an empty map.
        self._set_up(feed.core.callbacks.post, callback if feed.length else None, error_callback)
        core = feed.core
        core.hold(feed, self._start if feed.is_short else lambda: core.feeder.post(self._start))

    @property
    def _number_left(self) -> int:
        """Programs show progress from this and the next, which are private to the standard one."""
        return self._feed.tasks_left()

    @property
    def _chunksize(self) -> int:
        return self._feed.chunksize

    def _start(self) -> None:
        self._feed.feed(then=self._advance)

    def _advance(self, _task: object = None) -> None:
        while task := self._feed.next_unended():
            if task._watch(self._advance):
                return
        if self._feed.error is None:
            self._value = self._feed.results()
        self._conclude()

    def _error(self) -> BaseException | None:
        return self._feed.error

    def _result(self) -> list[T]:
        if self._feed.error is not None:
            raise self._feed.error
        return self._value

    def stop(self) -> bool:
        return self._feed.stop()


class IMapIterator(multiprocessing.pool.IMapIterator, Generic[T]):  # type: ignore[type-arg]
    """The results of imap(). It goes on after one that is an exception."""

    def __init__(self, feed: StreamFeed, bar: Any) -> None:
        self._feed = feed
        self._bar = bar
        self._lock = threading.Lock()
        self._awaited: collections.deque[Task] = collections.deque()  # a wait for them ran out
        self._taken = 0
        self._total: int | None = None

    def __del__(self) -> None:
        if hasattr(self, "_feed"):
            self._feed.abandon()

    def __iter__(self) -> Self:
        return self

    def _next_arrival(self, deadline: float | None) -> Task | BaseException:
        arrivals = self._feed.arrivals
        while True:
            try:
                arrival = arrivals.get(timeout=time_left(deadline))
            except queue.Empty:
                raise multiprocessing.TimeoutError from None
            with self._lock:
                if isinstance(arrival, int):
                    self._total = arrival
                else:
                    self._taken += 1
                is_last = self._taken == self._total
            if is_last:
                arrivals.put(self._taken)  # for the next call, in whichever thread
            if not isinstance(arrival, int):
                return arrival
            if is_last:
                if self._bar is not None:
                    self._bar.close()
                raise StopIteration

    def next(self, timeout: float | None = None) -> T:
        deadline = deadline_after(timeout)
        with self._lock:
            arrival: Task | BaseException | None = (
                self._awaited.popleft() if self._awaited else None
            )
        if arrival is None:
            arrival = self._next_arrival(deadline)
        if isinstance(arrival, BaseException):
            raise arrival
        try:
            if not arrival._wait(time_left(deadline)):
                raise multiprocessing.TimeoutError
        except BaseException:
            self._awaited.appendleft(arrival)
            raise
        self._feed.allow_one_more()
        if self._bar is not None:
            self._bar.update()
        return arrival.result()  # type: ignore[no-any-return]

    __next__ = next


class IMapUnorderedIterator(IMapIterator[T], multiprocessing.pool.IMapUnorderedIterator):  # type: ignore[type-arg]
    """The results of imap_unordered()."""
