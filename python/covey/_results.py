"""What Pool's asynchronous methods return."""

import functools
import multiprocessing
import multiprocessing.pool
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from . import _stacks
from ._covey import Task

if TYPE_CHECKING:
    pass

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


class Callback:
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
        self._callback = Callback(callback, error_callback)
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
