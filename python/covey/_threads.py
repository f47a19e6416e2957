"""The core of a pool of threads."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures.thread import BrokenThreadPool
from typing import Any

from . import _covey
from ._core import Core
from ._errors import for_engine, summarize
from ._future import LOGGER
from ._options import Limits


def _pause() -> None:
    """Being bytecode, it lets another thread have the GIL."""


class ThreadCore(Core):
    broken_error = BrokenThreadPool
    exit_order = 0  # its tasks may still use a process pool

    def __init__(
        self,
        *,
        is_executor: bool,
        size: float,
        new_thread: Callable[[Callable[[], None], int], threading.Thread],
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
        max_pending: int,
    ) -> None:
        self.workers: list[threading.Thread] = []
        self._new_thread = new_thread
        self._initializer = initializer
        self._initargs = initargs
        self._left = 0
        super().__init__(
            is_executor=is_executor, processes=False, size=size, max_pending=max_pending
        )

    def lane(self, limits: Limits) -> _covey.Lane:
        return _covey.Lane(self, self.task_type, None, {}, 0, 0)

    def start_all(self) -> None:
        self._register_for_exit()
        try:
            self._grow(self.size)
        except BaseException:
            self.terminate()
            self._retire()
            raise

    def _grow(self, wanted: int) -> None:
        with self._lock:
            while len(self.workers) < wanted:
                thread = self._new_thread(self._work, len(self.workers))
                thread.start()
                self.workers.append(thread)
                self.started = len(self.workers)

    def _work(self) -> None:
        try:
            if self._initializer is not None:
                self._initializer(*self._initargs)
        except BaseException as error:
            LOGGER.critical("Exception in initializer:", exc_info=True)
            self.break_pool(for_engine(f"a worker's initializer failed: {summarize(error)}"))
            self._cancel_queue()
        else:
            self.serve(_pause)
        with self._lock:
            self._left += 1
            if self._left == len(self.workers):
                self._retire()

    def _retire(self) -> None:
        super()._retire()
        self._initializer, self._initargs = None, ()  # they may refer to the pool's owner

    def _cancel_queue(self) -> None:
        """Nobody else settles the tasks that no worker will take."""
        for task in self.live_tasks():
            task.cancel()

    def shut_down(self, how: int, /) -> None:
        super().shut_down(how)
        if how != _covey.DRAIN and not self.foreign:
            self._cancel_queue()

    def cancel_futures(self) -> None:
        super().cancel_futures()
        if not self.foreign:
            for task in self.live_tasks():
                task.done()  # settles one that was cancelled

    def _await_workers(self) -> None:
        if threading.current_thread() in self.workers:
            raise RuntimeError("cannot join current thread")
        self.await_engine()
        with self._lock:
            threads = self.workers.copy()
        for thread in threads:
            thread.join()

    def terminate(self) -> None:
        self.shut_down(_covey.CANCEL)

    abort = terminate
