"""What Pool's asynchronous methods return."""

import multiprocessing
import multiprocessing.pool
from collections.abc import Callable
from typing import Any, TypeVar

from .._covey import Task
from .._worker import _stacks
from ._callbacks import ErrorCallback, Turn, earlier_turn

T = TypeVar("T")


class AsyncResult(multiprocessing.pool.ApplyResult[T]):
    """What a Pool's apply_async(), map_async() and starmap_async() return."""

    __module__ = "covey"

    def _wait(self, timeout: float | None) -> bool:
        raise NotImplementedError

    def _error(self) -> BaseException | None:
        raise NotImplementedError

    def _get(self) -> T:
        raise NotImplementedError

    def ready(self) -> bool:
        """Whether the work has ended, in whichever way."""
        return self._wait(0)

    def successful(self) -> bool:
        """Whether the work has ended with a result. Raises ValueError if it has not ended."""
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return self._error() is None

    def wait(self, timeout: float | None = None) -> None:
        """Wait until the work has ended, or `timeout` seconds have passed."""
        self._wait(timeout)

    def get(self, timeout: float | None = None) -> T:
        """Wait for the work, and return its result or raise its exception.

        After `timeout` seconds it raises multiprocessing.TimeoutError, and the work goes on.
        """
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


class _ResultInTurn(AsyncResult[T]):
    def __init__(
        self, task: Task, callback: Callable[[T], object] | None, error_callback: ErrorCallback
    ) -> None:
        self._task = task
        self._turn = Turn(task._submitter, task, task, callback, error_callback)
        if not task._watch_for_callback(self._turn.post):
            self._turn.post(task)
        self._turn.hold_later_calls()

    def _wait(self, timeout: float | None) -> bool:
        return self._turn.wait(timeout)

    def _error(self) -> BaseException | None:
        return self._task._error()

    def _get(self) -> Any:
        return self._task._get()

    def stop(self) -> bool:
        return self._task.stop()

    def stack(self) -> str:
        return _stacks.of_task(self._task)


def result_of(
    task: Any, callback: Callable[[T], object] | None, error_callback: ErrorCallback
) -> AsyncResult[T]:
    """The task itself, unless it has callbacks or must wait for those of earlier calls."""
    if callback or error_callback or earlier_turn(task._submitter):
        return _ResultInTurn(task, callback, error_callback)
    return task  # type: ignore[no-any-return]
