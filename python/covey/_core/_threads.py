"""The core of a pool of threads."""

import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures.thread import BrokenThreadPool
from typing import Any

from .. import _chunks, _covey, _this_worker
from .._errors import LOGGER, for_engine, summarize
from .._serialize import _shares
from .._serialize._per_worker import PerWorker
from . import _summary
from ._core import Core


def _pause() -> None:
    """Being bytecode, it lets another thread have the GIL."""


def _unwrap_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
    if type(function) is functools.partial and function.func is _chunks.run_chunk and args:
        args = ([_shares.unwrap(item) for item in args[0]],)
    return _shares.unwrap(function), _shares.unwrap(args), _shares.unwrap(kwargs or {})


class ThreadCore(Core):
    broken_error = BrokenThreadPool
    exit_order = 0  # its tasks may still use a process pool

    def __init__(
        self,
        *,
        is_executor: bool,
        size: float,
        start_thread: Callable[[Callable[[], None], int], threading.Thread],
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
        max_pending: int,
        idle_timeout_ns: int,
    ) -> None:
        self._threads: dict[int, threading.Thread] = {}
        self._launch = start_thread
        self._initializer = initializer
        self._initargs = initargs
        self._initializers_error: BaseException | None = None
        super().__init__(
            is_executor=is_executor,
            processes=False,
            size=size,
            max_pending=max_pending,
            idle_timeout_ns=idle_timeout_ns,
        )

    @property
    def workers(self) -> list[threading.Thread]:
        return list(self._threads.copy().values())

    def _before_start(self) -> int:
        _summary.note_start(self)
        return self.size if self.starts_all_workers else 1

    def _after_start(self, _: int) -> None:
        if not self.is_executor:
            self._register_for_exit()

    def _start_thread(self, number: int) -> None:
        """It is called again after an interruption. The first thread to be listed is the worker."""
        thread = self._launch(functools.partial(self._work, number), number)
        self._threads.setdefault(number, thread)

    def _work(self, number: int) -> None:
        thread = threading.current_thread()
        if self._threads.setdefault(number, thread) is not thread:
            return
        me = _this_worker.Worker(-1, {}, _shares.unwrap)
        begin = functools.partial(self._begin, me)
        kinds = PerWorker, _shares.Shared, functools.partial
        self.serve(begin, me.leave, _pause, _unwrap_call, me.objects, kinds)
        _this_worker.of_thread.worker = None
        self._catch_up()
        if not self.closed:  # it was idle, or the pool has shrunk
            self._threads.pop(number, None)

    def _begin(self, me: _this_worker.Worker, index: int) -> bool:
        """Called once the thread has a slot. Says whether it is ready for tasks."""
        me.index = me.local_index = index
        _this_worker.of_thread.worker = me
        try:
            if self._initializer is not None:
                _shares.unwrap(self._initializer)(*_shares.unwrap(tuple(self._initargs)))
        except BaseException as error:
            LOGGER.critical("Exception in initializer:", exc_info=True)
            if isinstance(error, Exception) and not self.broken:
                self._initializers_error = error
            self.break_pool(for_engine(f"a worker's initializer failed: {summarize(error)}"))
            return False
        return True

    def _initializer_error(self, why_broken: str) -> BaseException | None:
        return self._initializers_error

    def _release(self) -> None:
        self._initializer, self._initargs = None, ()  # they may refer to the pool's owner
        super()._release()

    def _await_workers(self) -> None:
        if threading.current_thread() in self.workers:
            raise RuntimeError("cannot join current thread")
        self.await_end(_covey.NO_WORKERS, None)
        for thread in self.workers:
            thread.join()
        self._catch_up()
