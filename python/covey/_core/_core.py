"""What the cores of process and thread pools share: their errors, their shutdown and their exit."""

import contextlib
import math
import multiprocessing.util
import sys
import threading
import types
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, ClassVar

from .. import _covey
from .._errors import TaskStopped, for_engine, name_of, split_attachment
from . import _exit, _options, _startup, _summary
from ._call_queue import CallQueue
from ._callbacks import Chain
from ._future import PoolFuture
from ._options import Limits
from ._results import PoolResult
from ._stats import PoolStats, stats_of

# The standard Pool's place among the finalizers of multiprocessing: before queues and managers.
_EXIT_PRIORITY = 15


def _check_threads() -> None:
    """A green thread that waited in the engine would stop all others for ever."""
    patcher = str(getattr(threading.get_ident, "__module__", "")).partition(".")[0]
    if patcher in ("gevent", "eventlet"):
        raise RuntimeError(f"covey's pools need real threads, which {patcher} has replaced")


class Core(_covey.Core):
    """A pool's workers and helper threads.

    The public object only refers to this, so that it can be collected while work goes on. With
    `is_executor` the core behaves as in concurrent.futures, and otherwise as multiprocessing.Pool.
    The engine has the life cycle (src/pool/life_cycle.c). A core of this class itself never starts.
    """

    broken_error: ClassVar[type[BrokenExecutor]] = BrokenExecutor
    exit_order: ClassVar[int] = 0

    def __init__(
        self,
        *,
        is_executor: bool,
        processes: bool,
        size: float,
        max_pending: int,
        idle_timeout_ns: int = 0,
        breaks: bool = False,
        max_tasks: int = 0,
        max_memory: int = 0,
        backend: object = None,
    ) -> None:
        _check_threads()
        # Threads start on demand, so a huge size is a common way to say "no limit".
        self.size = math.ceil(size if processes else min(size, _covey.MOST_WORKERS))
        if self.size > _covey.MOST_WORKERS:
            raise ValueError(f"a pool has at most {_covey.MOST_WORKERS} workers, not {size}")
        bounds = max_pending, max_tasks, max_memory, idle_timeout_ns
        super().__init__(processes, self.size, breaks, *bounds, backend)
        self.is_executor = is_executor
        self.has_processes = processes
        self.starts_all_workers = not is_executor  # at its start, and not one by one on demand
        self.links: dict[int, Any] = {}  # by the id of a future: see _inputs.py
        self.turns = Chain()
        self.callbacks = CallQueue("covey-callbacks")
        self.feeder = CallQueue("covey-feeder")
        self.input_pickling = CallQueue("covey-inputs")
        # One for each priority, since a wait for room holds up those behind it.
        self.room_waits = {priority: CallQueue("covey-room") for priority in (-1, 0, 1)}
        self.waiting_coroutines: dict[Any, Any] = {}  # by event loop: see _awaiting.py
        self.has_seemed_broken = False  # a task has ended with a kind of BrokenProcessPool
        self.has_warned_of_ctrl_c = False
        self._size_before_pause = self.size
        self._is_paused = False
        self._terminated = (
            False  # Pool.terminate() came first, so deaths do not count as breaking it
        )
        self._finalizer: multiprocessing.util.Finalize[None] | None = None
        _exit.register(self)
        if is_executor and _exit.has_begun:
            self.shut_down(_covey.DRAIN)

    # ProcessCore and ThreadCore override these.

    @property
    def workers(self) -> list[Any]:
        return []

    def submitter(self, limits: Limits) -> _covey.Submitter:
        return self._new_submitter(limits, None, {}, limits.retry_on, {})

    def _initializer_error(self, why_broken: str) -> BaseException | None:
        """What an initializer has raised, if that is why the pool broke."""
        return None

    def _await_workers(self) -> None:
        pass

    def _catch_up(self) -> None:
        """For a pool with no service thread: receives what a shutdown has ended."""
        self.receive()
        if self.finished:
            self._release()

    def terminate(self) -> None:
        """Abandons all work."""
        self.shut_down(_covey.CANCEL)
        self._catch_up()

    def abort(self) -> None:
        """Abandons all work, after a second Ctrl-C."""
        self.terminate()

    def lend_initializer(self) -> object:
        """Hands the caller the only strong reference to the initializer: see _lendable.py."""
        return None

    def terminate_workers(self) -> None:
        pass

    def kill_workers(self) -> None:
        pass

    def _new_submitter(
        self,
        limits: Limits,
        dumps: _covey.Pickler | None,
        main_names: dict[str, Any],
        retry_on: bytes | tuple[type[Exception], ...],
        recipes: dict[int, Any],
    ) -> _covey.Submitter:
        return _covey.Submitter(
            self,
            self.task_type,
            dumps,
            main_names,
            limits.time_limit_ns,
            limits.retries,
            limits.memory_limit,
            limits.grace_ns,
            limits.priority,
            retry_on or None,
            limits.retried_limits,
            limits.retry_delay_ns,
            recipes,
        )

    def start_and_wait(self, timeout: float | None) -> None:
        """Returns when every worker is ready."""
        if not self.closed:
            self.starts_all_workers = True
            _startup.start_workers(self, timeout)
        if (why := self.broken) and not self._terminated:
            error = self._initializer_error(why)
            raise self._broken_error(why) if error is None else error
        if self.closed:
            raise self._refusal()

    def _broken_error(self, why_broken: str) -> Exception:
        error = self.broken_error(split_attachment(why_broken)[0])
        if (cause := self._initializer_error(why_broken)) is not None:
            error.__cause__ = cause
        return error

    def resize(self, workers: int) -> int:
        """Gives the number as an int. `size` stays the largest that the pool has had."""
        workers = _options.pool_size(workers, _covey.MOST_WORKERS)
        self.set_size(workers)
        self.size = max(self.size, workers)
        self._size_before_pause = workers or self._size_before_pause
        self._is_paused = workers == 0
        return workers

    def resume(self) -> None:
        if self._is_paused:
            with contextlib.suppress(RuntimeError, ValueError):  # closing has resumed it
                self.resize(self._size_before_pause)

    def unended(self) -> int:
        """The number of tasks that are queued or running."""
        return 0 if self.foreign else sum(self.pool_counts()[1:3])

    def unfinished(self) -> Mapping[int, object]:
        """An entry for each call of a Pool until its callback has returned, or for each task."""
        # These first, since a callback may submit more.
        calling_back = [] if self.foreign else self.turns.unfinished_work()
        work: list[object] = [task for task in self.pending_tasks() if not task._done()]
        maps = self.pending_maps()
        if not self.is_executor:
            work = list(dict.fromkeys([*work, *maps, *calling_back]))
        elif maps:  # their items have no objects
            work += [None] * (self.unended() - len(work))
        return types.MappingProxyType(dict(enumerate(work)))

    @property
    def task_type(self) -> type[_covey.Task]:
        return PoolFuture if self.is_executor else PoolResult

    # The extension calls these.

    def _trace_name(self, function: object) -> bytes:
        return for_engine(name_of(function))

    def _refusal(self) -> Exception:
        if self.foreign:
            return RuntimeError("the pool belongs to the process that this one was forked from")
        if self.broken and not self._terminated:
            return self._broken_error(self.broken)
        if not self.is_executor:
            return ValueError("Pool not running")
        after = "interpreter shutdown" if _exit.has_begun else "shutdown"
        return RuntimeError(f"cannot schedule new futures after {after}")

    def _cut_short(self, status: int) -> Exception:
        """The exception for a map whose input was not read to its end."""
        if status == _covey.NO_MEMORY:
            return MemoryError("there is no memory to submit the rest of the map")
        if status not in (_covey.CLOSED, _covey.BROKEN):
            return TaskStopped("the map was stopped")
        if self.is_executor or (self.broken and not self._terminated):
            return self._refusal()
        return TaskStopped("the pool was terminated before the map had submitted every item")

    def _explain(self, *failure: Any) -> BaseException | None:
        error = self._error_for(*failure)
        if isinstance(error, BrokenProcessPool):
            self.has_seemed_broken = True
        return error

    def _error_for(
        self, status: int, detail: Any, function: object, facts: tuple[Any, ...]
    ) -> BaseException | None:
        """The exception for a task that has no result, or None to have it cancelled."""
        if status == _covey.BROKEN and self._terminated:
            return TaskStopped(f"{name_of(function)} was stopped with its pool")
        if status == _covey.BROKEN:
            return self._broken_error(detail)
        if status == _covey.STOPPED:
            return TaskStopped(f"{name_of(function)} was stopped between two attempts")
        if status != _covey.CANCELLED:
            return RuntimeError(f"{name_of(function)}: {detail}")
        if self.is_executor:
            return None
        return TaskStopped(f"{name_of(function)} was stopped before it started")

    def _defer_callbacks(self, future: Any) -> None:
        def call_back() -> None:
            try:
                if future._calling_back:  # an interrupted hand-over is repeated
                    future._submitter.begin_callback(future)
                    future._invoke_callbacks()
            finally:
                future._calling_back = False

        self.callbacks.post(call_back)

    def _await_callbacks(self, future: _covey.FutureTask) -> None:
        if not self.foreign:
            self.callbacks.wait_unless_blocked(lambda: not future._calling_back)

    # Shutting down. A finalizer or a signal handler may call these, in whichever thread.

    def close(self) -> None:
        """Lets the workers leave when all work is done."""
        self.shut_down(_covey.DRAIN)

    def cancel_futures(self) -> None:
        """Cancels queued tasks. As in the standard library, one whose worker is starting runs."""
        self.cancel_waiting()
        self._catch_up()

    def join(self) -> None:
        """Waits for the workers and the callbacks of a pool that is closed.

        It does not wait for what cannot happen before it returns: a start that this thread has
        interrupted, or anything at all once no other thread runs.
        """
        if not (self.foreign or self.starting or sys.is_finalizing()):
            self.prepare_to_wait()
            self._await_workers()
            self.callbacks.join()

    def terminate_pool(self) -> None:
        """Pool.terminate(), after which no callback starts, and none is half done."""
        self.terminate()
        self.turns.is_cut_off = True
        if not (self.foreign or self.receiving or sys.is_finalizing()):
            self.callbacks.await_current_call()

    def _register_for_exit(self) -> None:
        """A child of multiprocessing may run these finalizers before any other exit handler."""
        self._finalizer = self._finalizer or multiprocessing.util.Finalize(
            None, self._at_exit, exitpriority=_EXIT_PRIORITY
        )

    def _at_exit(self) -> None:
        if self.is_executor:
            _exit.finish([self])
        else:
            self.terminate_pool()

    def _release(self) -> None:
        """Called, perhaps more than once, when the last worker has left."""
        for calls in self.callbacks, self.feeder, self.input_pickling, *self.room_waits.values():
            calls.close()
        _summary.note_end(self)
        if self._finalizer:
            self._finalizer.cancel()
        self.advance_cleanup(_covey.RELEASED)

    def stats(self) -> PoolStats:
        return stats_of(self, self.size)
