"""The pools of multiprocessing."""

import contextvars
import functools
import multiprocessing
import multiprocessing.pool
import threading
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.context import BaseContext
from multiprocessing.pool import CLOSE, INIT, RUN, TERMINATE
from typing import Any

from .. import _covey
from .._core import _factory, _options
from .._core._options import Limits, OnCrash, RetryOn, WithOptions
from .._core._processes import ProcessCore
from .._core._stats import PoolStats
from .._core._threads import ThreadCore
from .._serialize._call_pickler import CallPickler
from ._pool_methods import PoolMethods


class PoolView(PoolMethods, WithOptions):
    """What a Pool's with_options() gives: the same workers, with other options for tasks.

    It has the Pool's apply(), map(), imap() and their kin, and with_options().
    """

    __module__ = "covey"

    def __init__(self, pool: "Pool", limits: Limits) -> None:
        if not pool._core.has_processes:
            _options.refuse_for_threads(limits)
        self._owner = pool
        self._limits = limits
        self._submitter = pool._core.submitter(limits)
        self._latest_turns = pool._latest_turns

    def _check_running(self) -> None:
        self._owner._check_running()

    def _worker_setup(self) -> tuple[object, ...]:
        return self._owner._worker_setup()

    def _view(self, limits: Limits) -> "PoolView":
        return PoolView(self._owner, limits)


def _new_process(factory: Callable[..., Any], context: BaseContext, **arguments: Any) -> Any:
    process = factory(context, **arguments)
    process.name = process.name.replace("Process", "PoolWorker")
    process.daemon = True
    return process


def _start_thread(
    factory: Callable[..., Any], context: contextvars.Context, target: Callable[[], None], _: int
) -> threading.Thread:
    """Starts a worker in the context variables of the pool's maker.

    Tracers copy the starter's context into a new thread. A replacement that starts during a submit
    would otherwise keep the context of that one request.
    """
    thread: threading.Thread = factory(None, target=target)
    thread.daemon = True
    context.copy().run(thread.start)
    return thread


class Pool(PoolMethods, WithOptions, multiprocessing.pool.Pool):  # type: ignore[misc]
    """The standard Pool, except that a worker's death fails its task instead of hanging it.

    Its workers start at once. Leaving a `with` block calls terminate(). The keyword-only options
    are those of ProcessPoolExecutor.

    Args:
        processes: The number of workers. Default: the CPUs that this process may use.
        initializer: Called in each worker, replacements too, before its first task.
        initargs: The initializer's arguments.
        maxtasksperchild: The tasks after which a worker is replaced.
        context: A context of multiprocessing, which chooses how workers start.
    """

    __module__ = "covey"

    _core: ProcessCore | ThreadCore
    _processes: int
    _state = INIT
    Process: Callable[..., Any]
    """Makes the object for each worker. A subclass may replace it, as in the standard Pool."""
    __del__ = _covey.pool_finalizer

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        context: BaseContext | None = None,
        *,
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
        self._configure(processes, initializer, initargs)
        if maxtasksperchild is not None and not (
            isinstance(maxtasksperchild, int) and maxtasksperchild > 0
        ):
            raise ValueError("maxtasksperchild must be a positive int or None")
        self._maxtasksperchild = maxtasksperchild
        self._ctx = context or multiprocessing.get_context()
        limits = _options.default_limits.updated(
            time_limit, retries, memory_limit, grace, retry_on=retry_on, retry_delay=retry_delay
        )
        core = _factory.current().new_core(
            processes == 1,
            is_executor=False,
            size=self._processes,
            start_method=_options.start_method_of("context", self._ctx),
            new_process=functools.partial(_new_process, self.Process, self._ctx),
            initializer=initializer,
            initargs=initargs,
            breaks=_options.breaks_on_crash(on_crash),
            max_pending=_options.bound("max_pending", max_pending),
            idle_timeout_ns=_options.idle_timeout_ns(idle_timeout),
            max_tasks=maxtasksperchild or 0,
            max_memory=_options.max_worker_memory(max_worker_memory),
            init_time_limit_ns=_options.init_time_limit_ns(init_time_limit),
            forward_logging=forward_logging,
            native_threads=_options.optional_count("native_threads", native_threads),
            pickler=CallPickler(),
        )
        self._processes = core.size
        self._start(core, limits)

    def _configure(
        self,
        processes: int | None,
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
    ) -> None:
        self._processes = _options.cpu_count() if processes is None else processes
        if self._processes < 1:
            raise ValueError("Number of processes must be at least 1")
        _options.check_initializer(initializer)
        self._initializer = initializer
        self._initargs = initargs

    def _start(self, core: ProcessCore | ThreadCore, limits: Limits) -> None:
        self._core = core
        self._limits = limits
        self._submitter = core.submitter(limits)
        self._latest_turns = core.turns.latest
        core.close_with(self)
        try:
            core.start()
        except BaseException:
            core.terminate()
            raise
        self._state = RUN

    @property
    def _pool(self) -> list[Any]:
        return self._core.workers if hasattr(self, "_core") else []

    @property
    def _cache(self) -> Mapping[int, Any]:
        return self._core.unfinished()

    def _check_running(self) -> None:
        if self._state != RUN:
            raise ValueError("Pool not running")

    def _worker_setup(self) -> tuple[object, ...]:
        return self._initializer, self._initargs

    def _view(self, limits: Limits) -> PoolView:
        return PoolView(self, limits)

    def start(self, timeout: float | None = None) -> None:
        """Start every worker now, and wait until all are through the initializer.

        It raises the initializer's exception if that fails, and TimeoutError after `timeout`
        seconds, in which case the workers go on starting.
        """
        self._core.start_and_wait(timeout)

    def resize(self, workers: int) -> None:
        """Change the number of workers, killing no task. 0 pauses until a resize or close()."""
        self._processes = self._core.resize(workers) or self._processes

    def stats(self) -> PoolStats:
        """The pool's counts of tasks, and each worker's figures."""
        return self._core.stats()

    def close(self) -> None:
        """Refuse further work. The workers leave when the rest is done."""
        if self._state == RUN:
            self._state = CLOSE
        self._core.close()

    def terminate(self) -> None:
        """Stop the workers now. Unfinished work fails with TaskStopped."""
        self._state = TERMINATE
        self._core.terminate_pool()

    def join(self) -> None:
        """Wait for the workers and the callbacks, after close() or terminate()."""
        if self._state == RUN:
            raise ValueError("Pool is still running")
        self._core.close()  # Ctrl-C may have come between the two steps of close()
        self._core.join()


class ThreadPool(Pool, multiprocessing.pool.ThreadPool):  # type: ignore[misc]
    """The standard ThreadPool: the methods of Pool, on threads.

    The keyword-only options are those of ThreadPoolExecutor.
    """

    __module__ = "covey"

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_pending: int | None = None,
        idle_timeout: float | None = None,
        retries: int | None = None,
        retry_on: RetryOn | None = None,
        retry_delay: float | None = None,
    ) -> None:
        self._configure(processes, initializer, initargs)
        limits = _options.thread_limits(retries, retry_on, retry_delay)
        core = ThreadCore(
            is_executor=False,
            size=self._processes,
            start_thread=functools.partial(_start_thread, self.Process, contextvars.copy_context()),
            initializer=initializer,
            initargs=initargs,
            max_pending=_options.bound("max_pending", max_pending),
            idle_timeout_ns=_options.idle_timeout_ns(idle_timeout),
        )
        self._start(core, limits)
