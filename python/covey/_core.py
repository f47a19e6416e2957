"""What the cores of process and thread pools share: their face, their shutdown and their exit."""

import dataclasses
import math
import multiprocessing.util
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor
from typing import Any, ClassVar, Protocol

from . import _covey
from ._errands import Errands
from ._errors import TaskStopped, name_of
from ._future import PoolFuture
from ._options import Limits
from ._signals import is_interruption
from ._stats import PoolStats, WorkerStats

# The standard Pool's place among the finalizers of multiprocessing: before queues and managers.
_EXIT_PRIORITY = 15


class Hold(Protocol):
    """A map that is still submitting. It keeps a closed pool from draining."""

    thread: int | None  # the one that is submitting

    def hurry(self) -> None:
        """Stop waiting for the consumer: somebody is waiting for the pool to end."""


def _check_threads() -> None:
    """A green thread that waited in the engine would stop all others for ever."""
    patcher = str(getattr(threading.get_ident, "__module__", "")).partition(".")[0]
    if patcher in ("gevent", "eventlet"):
        raise RuntimeError(f"covey's pools need real threads, which {patcher} has replaced")


class Core(_covey.Core):
    """A pool's workers and helper threads.

    The public object only refers to this, so that it can be collected while work goes on. With
    `is_executor` the core behaves as in concurrent.futures, and otherwise as multiprocessing.Pool.
    """

    broken_error: ClassVar[type[BrokenExecutor]]
    exit_order: ClassVar[int]

    def __init__(
        self,
        *,
        is_executor: bool,
        processes: bool,
        size: float,
        max_pending: int,
        breaks: bool = False,
        max_tasks: int = 0,
        max_memory: int = 0,
    ) -> None:
        _check_threads()
        # Threads start on demand, so a huge size is a common way to say "no limit".
        self.size = math.ceil(size if processes else min(size, _covey.MOST_WORKERS))
        if self.size > _covey.MOST_WORKERS:
            raise ValueError(f"a pool has at most {_covey.MOST_WORKERS} workers, not {size}")
        super().__init__(processes, self.size, breaks, max_pending, max_tasks, max_memory)
        self.is_executor = is_executor
        self.callbacks = Errands("covey-callbacks")
        self.feeder = Errands("covey-feeder")
        self._lock = threading.RLock()  # guards the starting of workers
        self._holds: set[Hold] = set()
        self._closing = False
        self._terminated = False  # a Pool that was whole: the deaths that follow are no fault
        self._shut = threading.Event()
        self._finalizer: multiprocessing.util.Finalize[None] | None = None
        if is_executor:
            _executors.add(self)
            if _exiting:
                self.shut_down(_covey.DRAIN)

    # What the two kinds of core define.

    def _grow(self, wanted: int) -> None:
        """Starts workers until there are so many."""
        raise NotImplementedError

    def _await_workers(self) -> None:
        raise NotImplementedError

    def terminate(self) -> None:
        """Abandons all work, as Pool.terminate() does."""
        raise NotImplementedError

    def abort(self) -> None:
        """Abandons all work, after Ctrl-C."""
        raise NotImplementedError

    def lane(self, limits: Limits) -> _covey.Lane:
        raise NotImplementedError

    def map_lane(
        self, lane: _covey.Lane, function: Callable[..., Any], spread: bool, reusable: bool
    ) -> _covey.Lane:
        return lane.for_map(function, spread, reusable, None)

    def needs_chunks(self, items: Iterable[Any], length: int) -> int | None:
        """A chunk size, for a Pool.map() that would be slower than the standard one without."""
        return None

    def unfinished(self) -> dict[int, _covey.Task]:
        return dict(enumerate(task for task in self.live_tasks() if not task.done()))

    @property
    def task_type(self) -> type[_covey.Task]:
        return PoolFuture if self.is_executor else _covey.Task

    # What the extension asks for.

    _is_interruption = staticmethod(is_interruption)

    def _refusal(self) -> Exception:
        if self.foreign:
            return RuntimeError("the pool belongs to the process that this one was forked from")
        if self.broken and not self._terminated:
            return self.broken_error(self.broken)
        if not self.is_executor:
            return ValueError("Pool not running")
        after = "interpreter shutdown" if _exiting else "shutdown"
        return RuntimeError(f"cannot schedule new futures after {after}")

    def _explain(
        self, status: int, detail: Any, function: object, pid: int, signal: int, exit_code: int
    ) -> BaseException | None:
        """The exception for a task that has no result, or None to have it cancelled."""
        if status == _covey.BROKEN and self._terminated:
            return TaskStopped(f"{name_of(function)} was stopped with its pool")
        if status == _covey.BROKEN:
            return self.broken_error(detail)
        if status != _covey.CANCELLED:
            return RuntimeError(f"{name_of(function)}: {detail}")
        if self.is_executor:
            return None
        return TaskStopped(f"{name_of(function)} was stopped before it started")

    def _defer_callbacks(self, future: Any) -> None:
        def call_back() -> None:
            try:
                if future._calling_back:  # an interrupted hand-over is repeated
                    future._invoke_callbacks()
            finally:
                future._calling_back = False

        self.callbacks.post(call_back)

    def _await_callbacks(self, future: _covey.Task) -> None:
        if not self.foreign:
            self.callbacks.wait_while_brisk(lambda: not future._calling_back)

    # Shutting down. A finalizer or a signal handler may call these, in whichever thread.

    def hold(self, hold: Hold, start: Callable[[], None]) -> None:
        """Keeps the pool open until release(), unless `start` fails, as by Ctrl-C."""
        try:
            self._holds.add(hold)
            if self._closing:
                raise self._refusal()
            start()
        except BaseException:
            self.release(hold)
            raise

    def release(self, hold: Hold) -> None:
        self._holds.discard(hold)
        if self._closing:
            self.close()

    def close(self) -> None:
        """Lets the workers leave when all work is done."""
        self._closing = True
        if not self._holds:
            self.shut_down(_covey.DRAIN)

    def shut_down(self, how: int, /) -> None:
        if not self.foreign:
            super().shut_down(how)
            self._hurry()
            self._shut.set()

    def cancel_futures(self) -> None:
        """As in the standard library, a task does not lose its turn because its worker is new."""
        self.cancel_waiting()
        self.shut_down(_covey.DRAIN)

    def _hurry(self) -> None:
        for hold in self._holds.copy():
            hold.hurry()

    def join(self) -> None:
        """Waits for the workers and the callbacks of a pool that is closed."""
        if self.foreign or sys.is_finalizing():  # no other thread runs any more
            return
        if not self.closed and threading.get_ident() in [h.thread for h in self._holds.copy()]:
            raise RuntimeError("cannot wait for a pool in the middle of submitting a map to it")
        self._hurry()
        self._shut.wait()
        self._await_workers()
        self.callbacks.join()

    def close_with(self, owner: object) -> None:
        """Has the pool closed when its public object is collected."""
        weakref.finalize(owner, self.close).atexit = False

    def _register_for_exit(self) -> None:
        """A child of multiprocessing may run these finalizers before any other exit handler."""
        self._finalizer = multiprocessing.util.Finalize(
            None, self._at_exit, exitpriority=_EXIT_PRIORITY
        )

    def _at_exit(self) -> None:
        if self.is_executor:
            _finish([self])
        else:
            self.terminate()

    def _retire(self) -> None:
        """Called when the last worker has left."""
        self.callbacks.close()
        self.feeder.close()
        if self._finalizer:
            self._finalizer.cancel()

    def stats(self) -> PoolStats:
        counts = self.pool_counts()
        places = map(self.worker_counts, range(self.size))
        workers = tuple(
            WorkerStats(
                pid=pid, tid=tid, busy=bool(busy), tasks=tasks, cpu_time=cpu_ns / 1e9, memory=memory
            )
            for pid, tid, busy, tasks, cpu_ns, memory in places
            if pid
        )
        names = [field.name for field in dataclasses.fields(PoolStats)][1:]
        return PoolStats(workers=workers, **dict(zip(names, counts, strict=True)))


_executors: weakref.WeakSet[Core] = weakref.WeakSet()
_exiting = False


def _finish(cores: list[Core]) -> None:
    """Waits for the executors' work, unless Ctrl-C is what ends the program."""
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    try:
        if not isinstance(uncaught, KeyboardInterrupt):
            for core in cores:
                core.close()
                core.join()
    finally:
        for core in cores:
            core.shut_down(_covey.CANCEL)
        for core in cores:
            core.abort()


def _finish_executors() -> None:
    global _exiting
    _exiting = True
    _finish(sorted(_executors, key=lambda core: core.exit_order))


# As in concurrent.futures: atexit would be too late, since threads are joined before it.
threading._register_atexit(_finish_executors)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_executors.clear)
