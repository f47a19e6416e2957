"""Futures, and waiting for many of them."""

import concurrent.futures
import queue
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, FIRST_EXCEPTION, InvalidStateError
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, DoneAndNotDoneFutures
from typing import Any, Self, TypeAlias, TypeVar

from .._covey import FutureTask
from .._errors import LOGGER
from .._worker import _stacks

T = TypeVar("T")
AnyFuture: TypeAlias = concurrent.futures.Future[Any]


class Future(concurrent.futures.Future[T]):
    """The outcome of a call. One that is made by hand works as the standard one does."""

    __module__ = "covey"

    def stop(self) -> bool:
        """Cancel the call or, if it runs in a worker process, kill that process.

        Returns whether the future ends in one of those ways: cancelled, or with TaskStopped.
        """
        return self.cancel()

    def stack(self) -> str:
        """Where the call is now, as the lines of a traceback. Empty unless it is running."""
        return _stacks.of_task(self) if isinstance(self, FutureTask) else ""


class PoolFuture(FutureTask, Future[T]):
    """A future that a pool makes and ends."""

    _error_for_dependents: BaseException | None = None  # why its result could not be passed on

    def add_done_callback(self, fn: Callable[[Self], object]) -> None:
        if self._add_callback(fn):
            return
        try:
            fn(self)
        except Exception:
            LOGGER.exception("exception calling callback for %r", self)

    def set_result(self, result: T) -> None:
        self._end_by_hand(False, result)

    def set_exception(self, exception: BaseException | None) -> None:
        self._end_by_hand(exception is not None, exception)

    def _end_by_hand(self, failed: bool, value: object) -> None:
        if not self._set_outcome(failed, value):
            raise InvalidStateError(f"{self._state}: {self!r}")

    def set_running_or_notify_cancel(self) -> bool:
        if self.cancelled():
            return False
        raise RuntimeError("only its pool can start this future")


PoolFuture.__name__ = "Future"  # for repr()


def deadline_after(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def time_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(0.0, deadline - time.monotonic())


def _has_ended(future: AnyFuture) -> bool:
    if isinstance(future, FutureTask):
        return future._wait(0)
    return future._state in (CANCELLED_AND_NOTIFIED, FINISHED)


def _has_raised(future: AnyFuture) -> bool:
    return not future.cancelled() and future.exception() is not None


class _Arrivals:
    """Futures of any origin, in the order in which they end. To standard ones it is a waiter."""

    def __init__(self) -> None:
        self.pending: set[AnyFuture] = set()
        self._queue: queue.SimpleQueue[AnyFuture] = queue.SimpleQueue()
        self.add_result = self.add_exception = self.add_cancelled = self._queue.put

    def expect(self, future: AnyFuture) -> bool:
        """Returns False if the future has ended already."""
        if isinstance(future, FutureTask):
            if not (expected := future._watch(self.add_result)):
                future._wait()  # for its callbacks
        else:
            with future._condition:
                if expected := not _has_ended(future):
                    future._waiters.append(self)  # type: ignore[arg-type]
        if expected:
            self.pending.add(future)
        return expected

    def take(self, deadline: float | None) -> AnyFuture:
        """Raises queue.Empty at the deadline."""
        future = self._queue.get(timeout=time_left(deadline))
        self.pending.remove(future)
        if isinstance(future, FutureTask):
            future._wait()  # for its callbacks
        else:
            self._forget(future)
        return future

    def close(self) -> None:
        for future in self.pending:
            self._forget(future)

    def _forget(self, future: AnyFuture) -> None:
        if isinstance(future, FutureTask):
            future._unwatch(self.add_result)
        else:
            with future._condition:
                future._waiters.remove(self)  # type: ignore[arg-type]


def as_completed(
    fs: Iterable[concurrent.futures.Future[T]], timeout: float | None = None
) -> Iterator[concurrent.futures.Future[T]]:
    """Yield each future as it ends. Raises TimeoutError if that takes longer than `timeout`."""
    deadline = deadline_after(timeout)
    arrivals = _Arrivals()
    try:
        ended = [future for future in set(fs) if not arrivals.expect(future)]
        del fs  # nothing here may keep a future alive after it is yielded
        total = len(ended) + len(arrivals.pending)
        while ended:
            yield ended.pop()
        while arrivals.pending:
            try:
                ended.append(arrivals.take(deadline))
            except queue.Empty:
                message = f"{len(arrivals.pending)} (of {total}) futures unfinished"
                raise TimeoutError(message) from None
            yield ended.pop()
    finally:
        arrivals.close()


def _await_first(
    futures: set[AnyFuture], suffices: Callable[[AnyFuture], bool], deadline: float | None
) -> None:
    arrivals = _Arrivals()
    try:
        if any(not arrivals.expect(future) and suffices(future) for future in futures):
            return
        while arrivals.pending and not suffices(arrivals.take(deadline)):
            pass
    except queue.Empty:
        pass
    finally:
        arrivals.close()


_SUFFICES: dict[str, Callable[[AnyFuture], bool]] = {
    FIRST_COMPLETED: lambda _: True,
    FIRST_EXCEPTION: _has_raised,
    ALL_COMPLETED: lambda _: False,
}


def wait(
    fs: Iterable[concurrent.futures.Future[T]],
    timeout: float | None = None,
    return_when: str = ALL_COMPLETED,
) -> "DoneAndNotDoneFutures[T]":
    """Wait for all of the futures, the first to end, or the first to raise.

    Returns two sets, `done` and `not_done`, also when `timeout` seconds have passed. The futures
    may be covey's or the standard library's.
    """
    deadline = deadline_after(timeout)
    futures = list(fs)
    if return_when == ALL_COMPLETED:
        # A thread that waits for a task directly collects its result without the service thread.
        all(
            future._wait(time_left(deadline))
            for future in futures
            if isinstance(future, FutureTask)
        )
    done = set(filter(_has_ended, futures))
    not_done = set(futures) - done
    if not_done:
        if return_when not in _SUFFICES:
            raise ValueError(f"Invalid return condition: {return_when!r}")
        if time_left(deadline) != 0 and not any(map(_SUFFICES[return_when], done)):
            _await_first(not_done, _SUFFICES[return_when], deadline)
            done.update(filter(_has_ended, not_done))
            not_done -= done
    return DoneAndNotDoneFutures(done, not_done)
