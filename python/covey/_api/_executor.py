"""The executors of concurrent.futures."""

import concurrent.futures
import functools
import itertools
import multiprocessing
import os
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.context import BaseContext
from multiprocessing.process import BaseProcess
from typing import Any, Literal, NoReturn, cast

from .. import _covey
from .._core import _exit, _factory, _options
from .._core._core import Core
from .._core._options import Limits, OnCrash, Priority, RetryOn, WithOptions
from .._core._processes import ProcessCore
from .._core._stats import OF_UNUSED_POOL, PoolStats
from .._core._threads import ThreadCore
from .._errors import split_attachment
from .._serialize._call_pickler import CallPickler
from . import _wrapped_submit
from ._executor_methods import CoreExecutor


def _check_trace() -> None:
    """Raises now if COVEY_TRACE names a bad file. The first submit would be late for that."""
    if "COVEY_TRACE" in os.environ:
        Core(is_executor=False, processes=False, size=1, max_pending=0).terminate()


# The standard executors call these to start workers, and covey's do not.
_START_HOOKS = (
    "_adjust_thread_count",
    "_adjust_process_count",
    "_launch_processes",
    "_spawn_process",
    "_start_executor_manager_thread",
)


class _PoolExecutor(CoreExecutor):
    _size: int

    @property
    def _max_workers(self) -> int:
        return self._size

    @_max_workers.setter
    def _max_workers(self, workers: int) -> None:
        if self._submitter and not self._core.closed:
            self.resize(workers)
        else:
            self._size = workers

    def _start_workers(self) -> None:
        """Programs call the standard hooks to have the workers ready before the first task."""
        core = cast(Core, self._core)
        core.starts_all_workers = True
        core.start()

    def _check_hooks(self) -> None:
        for name in _START_HOOKS:
            if getattr(type(self), name, None) not in (None, _PoolExecutor._start_workers):
                message = f"covey starts its own workers, and never calls {name}() of {type(self)}"
                warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _new_core(self) -> Core:
        raise NotImplementedError

    def _open_submitter(self, core: Core | None = None) -> _covey.Submitter:
        core = core or self._new_core()
        submitter = vars(self).setdefault("_submitter", core.submitter(self._limits))
        if submitter.core is core:
            core.close_with(self)
            self._initializer_loan = core.lend_initializer()
        else:  # another thread has made this executor's core meanwhile
            core.close()
        return cast(_covey.Submitter, submitter)

    def _core_to_end(self) -> Core:
        """The core to shut down. An unused executor gets one with no workers or descriptors."""
        if self._submitter is None:
            closed = Core(is_executor=True, processes=False, size=1, max_pending=0)
            closed.close()
            self._open_submitter(closed)
        return cast(Core, self._core)

    @property
    def _core(self) -> Any:
        return (self._submitter or self._open_submitter()).core

    @property
    def _broken(self) -> str | bool:
        why = self._core.broken if self._submitter else None
        return split_attachment(why)[0] if why else False

    def _abandon_work(self) -> None:
        self._core_to_end().abort()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse further calls, and let the workers leave when the rest is done.

        With `wait` it blocks until then. `cancel_futures` cancels the calls that have not started,
        except one for each worker that is still starting.
        """
        core = self._core_to_end()
        if cancel_futures:
            core.cancel_futures()
        else:
            core.close()
        if wait:
            core.join()

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: types.TracebackType | None,
    ) -> Literal[False]:
        try:
            self.shutdown(wait=not self._submitter or _exit.react_to(exc_val, [self._core]))
        except KeyboardInterrupt as interrupt:
            if self._submitter:
                self._core.close()
                _exit.react_to(interrupt, [self._core])
            raise
        return False

    def start(self, timeout: float | None = None) -> None:
        """Start every worker now, and wait until all are through the initializer.

        It raises the initializer's exception if that fails, and TimeoutError after `timeout`
        seconds, in which case the workers go on starting.
        """
        cast(Core, self._core).start_and_wait(timeout)

    def resize(self, workers: int) -> None:
        """Change the number of workers, killing no task. 0 pauses until a resize or a shutdown."""
        self._size = cast(Core, self._core).resize(workers) or self._size

    def stats(self) -> PoolStats:
        """The pool's counts of tasks, and each worker's figures."""
        return cast(Core, self._core).stats() if self._submitter else OF_UNUSED_POOL


def _check_workers(max_workers: int) -> int:
    if max_workers <= 0:
        raise ValueError("max_workers must be greater than 0")
    return max_workers


def _check_max_tasks(max_tasks_per_child: int, start_method: str) -> None:
    if not isinstance(max_tasks_per_child, int):
        raise TypeError("max_tasks_per_child must be an integer")
    if max_tasks_per_child < 1:
        raise ValueError("max_tasks_per_child must be >= 1")
    if start_method == "fork":
        raise ValueError(
            "max_tasks_per_child is incompatible with the 'fork' multiprocessing start method"
        )


class ExecutorView(CoreExecutor, WithOptions):
    """What an executor's with_options() gives: the same workers, with other options for tasks.

    It has the executor's methods that take work. It cannot be shut down, or be in a `with` block.
    """

    __module__ = "covey"

    def __init__(self, executor: _PoolExecutor, limits: Limits) -> None:
        if not executor._runs_chunks:
            _options.refuse_for_threads(limits)
        self._executor = executor
        self._limits = limits
        self._max_workers = executor._max_workers
        self._runs_chunks = executor._runs_chunks
        self._standard_submit = executor._standard_submit

    def __enter__(self) -> NoReturn:
        raise TypeError("a view has no workers to wait for: put its executor in the with statement")

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> NoReturn:
        """Raise TypeError. Only the executor can be shut down."""
        raise TypeError("a view has no workers to wait for: shut its executor down")

    def _open_submitter(self) -> _covey.Submitter:
        self._submitter = cast(Core, self._executor._core).submitter(self._limits)
        return self._submitter

    def _view(self, limits: Limits) -> "ExecutorView":
        return ExecutorView(self._executor, limits)

    def _worker_setup(self) -> tuple[object, ...]:
        return self._executor._worker_setup()


class ProcessPoolExecutor(_PoolExecutor, WithOptions, concurrent.futures.ProcessPoolExecutor):  # type: ignore[misc]
    """The standard ProcessPoolExecutor, except that a worker's death costs only its own task.

    Workers start at the first call, or at start(). Leaving a `with` or `async with` block waits
    for the tasks, and ends the workers.

    Args:
        max_workers: The number of worker processes. Default: the CPUs that this process may use.
        mp_context: A context of multiprocessing, which chooses how workers start.
        initializer: Called in each worker, replacements too, before its first task. If it raises,
            the pool breaks.
        initargs: The initializer's arguments.
        max_tasks_per_child: The tasks after which a worker is replaced. Not with "fork".
        time_limit: Seconds from a task's start until it is killed, with TimeLimitExceeded.
        retries: Further attempts for a task whose worker dies, or that raises one of `retry_on`.
        memory_limit: Private bytes of its worker at which a task is killed, with
            MemoryLimitExceeded. It may be a text such as "500M" or "2G".
        grace: Seconds between SIGTERM and SIGKILL, for a stop or a time limit. Default: no SIGTERM.
        on_crash: "isolate" fails that task with WorkerDied; "break" fails every task. The default
            is to isolate, unless the worker died with a lock of multiprocessing held.
        max_worker_memory: Private bytes at which a worker is replaced, between two tasks. It may
            be a text too.
        max_pending: The most tasks queued or running; submit() waits for room.
        idle_timeout: Seconds after which an idle worker leaves. New tasks bring another.
        forward_logging: Hand workers' log records and warnings to this process's handlers and
            filters.
        native_threads: The threads of each worker's BLAS, OpenMP and the like; 0 leaves them alone.
            The default shares the CPUs out among the workers.
        retry_on: An exception class, or a tuple of those.
        retry_delay: Seconds before the first retry, in which the task holds no worker. They double
            with each retry, and up to half is added at random.
        init_time_limit: Seconds after which an initializer that still runs breaks the pool.
    """

    __module__ = "covey"

    _runs_chunks = True
    _standard_submit = _wrapped_submit.OF_PROCESSES
    _adjust_process_count = _launch_processes = _PoolExecutor._start_workers
    _spawn_process = _start_executor_manager_thread = _PoolExecutor._start_workers

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        time_limit: float | None = None,
        retries: int | None = None,
        memory_limit: float | str | None = None,
        grace: float | None = None,
        on_crash: OnCrash = None,
        max_worker_memory: int | str | None = None,
        max_pending: int | None = None,
        idle_timeout: float | None = None,
        forward_logging: bool = False,
        native_threads: int | None = None,
        retry_on: RetryOn | None = None,
        retry_delay: float | None = None,
        init_time_limit: float | None = None,
    ) -> None:
        self._max_workers = _check_workers(
            _options.cpu_count() if max_workers is None else max_workers
        )
        self._is_single = max_workers == 1
        if self._max_workers > _covey.MOST_WORKERS:
            raise ValueError(f"max_workers must be <= {_covey.MOST_WORKERS}")
        if not self._is_single:  # libraries read it before the first submit
            self._max_workers = _factory.current().imposed_size() or self._max_workers
        if mp_context is None:
            mp_context = multiprocessing.get_context(
                None if max_tasks_per_child is None else "spawn"
            )
        self._start_method = _options.start_method_of("mp_context", mp_context)
        _options.check_initializer(initializer)
        if max_tasks_per_child is not None:
            _check_max_tasks(max_tasks_per_child, self._start_method)
        self._mp_context = mp_context
        self._initializer = initializer  # type: ignore[assignment]
        self._initargs = initargs  # type: ignore[assignment]
        self._max_tasks_per_child = max_tasks_per_child
        self._limits = _options.default_limits.updated(
            time_limit, retries, memory_limit, grace, retry_on=retry_on, retry_delay=retry_delay
        )
        self._breaks = _options.breaks_on_crash(on_crash)
        self._forward_logging = forward_logging
        self._init_time_limit_ns = _options.init_time_limit_ns(init_time_limit)
        self._max_memory = _options.max_worker_memory(max_worker_memory)
        self._native_threads = _options.optional_count("native_threads", native_threads)
        self._max_pending = _options.bound("max_pending", max_pending)
        self._idle_timeout_ns = _options.idle_timeout_ns(idle_timeout)
        self._check_hooks()
        _check_trace()

    def _open_submitter(self, core: Core | None = None) -> _covey.Submitter:
        with _factory.current().lock():
            return self._submitter or super()._open_submitter(core)

    def _make_core(self, **options: Any) -> ProcessCore:
        return _factory.current().new_core(self._is_single, **options)

    def _new_core(self) -> ProcessCore:
        core = self._make_core(
            is_executor=True,
            size=self._max_workers,
            start_method=self._start_method,
            new_process=self._mp_context.Process,  # type: ignore[union-attr]
            initializer=self._initializer,
            initargs=self._initargs,
            breaks=self._breaks,
            max_pending=self._max_pending,
            idle_timeout_ns=self._idle_timeout_ns,
            max_tasks=self._max_tasks_per_child or 0,
            max_memory=self._max_memory,
            init_time_limit_ns=self._init_time_limit_ns,
            forward_logging=self._forward_logging,
            pickler=CallPickler(),
            native_threads=self._native_threads,
        )
        self._size = core.size
        return core

    @property
    def _processes(self) -> Mapping[int, BaseProcess]:  # type: ignore[override]
        workers = self._core.workers if self._submitter else ()
        return types.MappingProxyType({process.pid: process for process in workers})

    @property
    def _pending_work_items(self) -> Mapping[int, Any]:  # type: ignore[override]
        return self._core.unfinished() if self._submitter else types.MappingProxyType({})

    @property
    def _shutdown_thread(self) -> bool:  # type: ignore[override]
        return bool(self._submitter and self._core.closed)

    def _view(self, limits: Limits) -> ExecutorView:
        return ExecutorView(self, limits)

    def terminate_workers(self) -> None:
        """Cancel what has not started, and send SIGTERM to every worker. Does not wait."""
        self._core_to_end().terminate_workers()

    def kill_workers(self) -> None:
        """Cancel what has not started, and kill every worker. Does not wait."""
        self._core_to_end().kill_workers()


def _start_thread(prefix: str, target: Callable[[], None], index: int) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"{prefix}_{index}")
    thread.start()
    return thread


class _QueueGauge:
    """Programs watch the standard executor's queue through its private `_work_queue`."""

    __slots__ = ("_executor",)

    def __init__(self, executor: _PoolExecutor) -> None:
        self._executor = executor

    def qsize(self) -> int:
        return self._executor._core.pool_counts()[1] if self._executor._submitter else 0

    def empty(self) -> bool:
        return self.qsize() == 0


class ThreadPoolExecutor(_PoolExecutor, concurrent.futures.ThreadPoolExecutor):  # type: ignore[misc]
    """The standard ThreadPoolExecutor, with covey's additions that need no process.

    Args:
        max_workers: The most threads. Default: the CPUs plus 4, and at most 32.
        thread_name_prefix: What the threads' names start with.
        initializer: Called in each thread before its first task. If it raises, the pool breaks.
        initargs: The initializer's arguments.
        max_pending: The most tasks queued or running; submit() waits for room.
        idle_timeout: Seconds after which an idle worker leaves. New tasks bring another.
        retries: Further attempts for a task that raises one of `retry_on`, which it needs.
        retry_on: An exception class, or a tuple of those.
        retry_delay: Seconds before the first retry, as for a ProcessPoolExecutor.
    """

    __module__ = "covey"

    _numbers = itertools.count()
    _standard_submit = _wrapped_submit.OF_THREADS
    _adjust_thread_count = _PoolExecutor._start_workers

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_pending: int | None = None,
        idle_timeout: float | None = None,
        retries: int | None = None,
        retry_on: RetryOn | None = None,
        retry_delay: float | None = None,
    ) -> None:
        self._max_workers = _check_workers(
            min(32, _options.cpu_count() + 4) if max_workers is None else max_workers
        )
        _options.check_initializer(initializer)
        self._limits = _options.thread_limits(retries, retry_on, retry_delay)
        self._thread_name_prefix = thread_name_prefix or f"ThreadPoolExecutor-{next(self._numbers)}"
        self._initializer = initializer  # type: ignore[assignment]
        self._initargs = initargs  # type: ignore[assignment]
        self._max_pending = _options.bound("max_pending", max_pending)
        self._idle_timeout_ns = _options.idle_timeout_ns(idle_timeout)
        self._check_hooks()
        _check_trace()

    def _new_core(self) -> ThreadCore:
        _thread_executors.add(_Identity(self, _thread_executors.discard))
        return ThreadCore(
            is_executor=True,
            size=self._max_workers,
            start_thread=functools.partial(_start_thread, str(self._thread_name_prefix)),
            initializer=self._initializer,
            initargs=self._initargs,
            max_pending=self._max_pending,
            idle_timeout_ns=self._idle_timeout_ns,
        )

    def with_options(
        self,
        *,
        priority: Priority | None = None,
        retries: int | None = None,
        retry_on: RetryOn | None = None,
        retry_delay: float | None = None,
    ) -> ExecutorView:
        """A view whose tasks have these options. A priority is "low", "normal" or "high"."""
        limits = self._limits.updated(
            priority=priority, retries=retries, retry_on=retry_on, retry_delay=retry_delay
        )
        return ExecutorView(self, limits)

    @property
    def _threads(self) -> frozenset[threading.Thread]:  # type: ignore[override]
        return frozenset(self._core.workers if self._submitter else ())

    @property
    def _shutdown(self) -> bool:  # type: ignore[override]
        return bool(self._submitter and self._core.closed)

    @property
    def _work_queue(self) -> Any:
        return _QueueGauge(self)

    @_work_queue.setter
    def _work_queue(self, _replacement: object) -> None:
        raise AttributeError("covey's queue cannot be replaced: use max_pending or priorities")


class _Identity(weakref.ref[ThreadPoolExecutor]):
    """A weak reference hashed by identity, since a program's subclass may be unhashable."""

    __hash__ = object.__hash__


_thread_executors: set[_Identity] = set()


def _renew_thread_executors() -> None:
    """A forked child has none of the threads, and starts its own when it submits."""
    for reference in _thread_executors.copy():
        if (executor := reference()) is not None and not executor._shutdown:
            vars(executor).pop("_submitter", None)


os.register_at_fork(after_in_child=_renew_thread_executors)
