"""The executors of concurrent.futures."""

import collections
import concurrent.futures
import functools
import importlib
import itertools
import multiprocessing
import os
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from concurrent.futures.thread import BrokenThreadPool
from multiprocessing.context import BaseContext
from multiprocessing.process import BaseProcess
from typing import Any, Literal, NoReturn, ParamSpec, Self, TypeVar, cast

from . import _chunks, _covey, _inputs, _maps, _options, _processes, _progress
from ._core import Core
from ._future import Future, deadline_after, time_left
from ._options import Limits, OnCrash, Priority
from ._pickling import CallPickler
from ._processes import ProcessCore
from ._stats import PoolStats
from ._threads import ThreadCore

P = ParamSpec("P")
T = TypeVar("T")


def _results(
    window: _covey.Map, results: Iterator[Any], bar: _progress.Progress | None, _keep_open: object
) -> Iterator[Any]:
    """A generator, as the standard one is. It cancels the rest when it ends."""
    try:
        yield from results
    finally:
        window.withdraw(False)
        if bar:
            bar.close()


def _outcome_of(future: Any, deadline: float | None, is_chunk: bool) -> Any:
    """Its result, or the exception if that is the task's own."""
    error = future.exception(time_left(deadline))
    is_pools = type(error) in (BrokenProcessPool, BrokenThreadPool)
    if error is None or is_pools or isinstance(error, KeyboardInterrupt):
        return future.result()
    return [error] if is_chunk else error


def _result_of(future: Any, deadline: float | None) -> Any:
    return future.result(time_left(deadline))


def _results_of_futures(
    futures: collections.deque[Any], more: Iterator[Any], take: Callable[[Any], Any]
) -> Iterator[Any]:
    """Keeps no reference to a result that it has yielded, and cancels the rest when it ends."""
    try:
        while futures:
            futures.extend(itertools.islice(more, 1))
            outcome = [take(futures[0])]
            futures.popleft()
            yield outcome.pop()
    finally:
        while futures:
            futures.popleft().cancel()


@functools.cache
def _awaiting() -> Any:
    return importlib.import_module("._awaiting", __package__)


class Executor(concurrent.futures.Executor):
    """The base of executors. A subclass defines submit()."""

    __module__ = "covey"

    _runs_chunks = False
    _limits = Limits()

    async def run(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Submit fn(*args, **kwargs) and await its result. Cancelling this stops the task.

        If the pool is full it waits for room, and the event loop runs on meanwhile.
        """
        return await _awaiting().run(  # type: ignore[no-any-return]
            self._bounding_core(),
            functools.partial(self.submit, fn, *args, **kwargs),
            self._limits.priority,
        )

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: types.TracebackType | None,
    ) -> None:
        await _awaiting().close(self.shutdown, self._abandon_work, exc_val)

    def _bounding_core(self) -> Core | None:
        return None

    def _abandon_work(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        progress: bool = False,
        return_exceptions: bool = False,
    ) -> Iterator[T]:
        """Like the built-in map(), with the calls submitted at once.

        `timeout` is for all results together. With a `chunksize`, worker processes take so many
        items as one task. `buffersize` bounds the tasks that are submitted and not yet yielded.
        `progress` shows a tqdm bar. With `return_exceptions`, an item that fails gives its
        exception in the place of a result, and each is a task of its own whatever the `chunksize`.
        """
        settings = timeout, chunksize, buffersize, progress, return_exceptions
        return self._checked_map(fn, iterables, *settings)

    def _checked_map(
        self,
        fn: Callable[..., Any],
        iterables: tuple[Iterable[Any], ...],
        timeout: float | None,
        chunksize: int,
        buffersize: int | None,
        progress: bool,
        return_exceptions: bool,
        unordered: bool = False,
        starred: bool = False,
    ) -> Iterator[Any]:
        """With `starred` there is one iterable, each item of which holds a call's arguments."""
        if self._runs_chunks and chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        _options.check_buffersize(buffersize)
        chunksize = chunksize if self._runs_chunks else 1
        settings = timeout, chunksize, buffersize, progress, return_exceptions
        return self._start_map(fn, iterables, *settings, unordered, starred)

    def _start_map(
        self,
        fn: Callable[..., Any],
        iterables: tuple[Iterable[Any], ...],
        timeout: float | None,
        chunksize: int,
        buffersize: int | None,
        progress: bool,
        return_exceptions: bool,
        unordered: bool,
        starred: bool,
    ) -> Iterator[Any]:
        """Goes through submit(), which is the program's own. It keeps the order in any case."""
        deadline = deadline_after(timeout)
        bar = _progress.new_bar(_progress.length_of(*iterables)) if progress else None
        items: Iterator[Any] = iter(iterables[0]) if starred else zip(*iterables, strict=False)
        take = functools.partial(_result_of, deadline=deadline)
        if return_exceptions:
            take = functools.partial(_outcome_of, deadline=deadline, is_chunk=self._runs_chunks)
            chunksize = 1
        if self._runs_chunks:  # whoever wraps its submit() expects a list from each task
            fn, items = _chunks.for_chunks(fn, True), zip(_chunks.chunks(items, chunksize))
        more = (self.submit(fn, *item) for item in items)
        futures = collections.deque(itertools.islice(more, buffersize))
        results = _results_of_futures(futures, more, take)
        if self._runs_chunks:
            results = _chunks.flatten(results)
        return results if bar is None else _progress.counted(results, bar)


class _CoreExecutor(Executor):
    """Submits to a core. That is made on first use, so an unused executor survives a fork."""

    _submitter: _covey.Submitter | None = None

    def _open_submitter(self) -> _covey.Submitter:
        raise NotImplementedError

    def _bounding_core(self) -> Core:
        return cast(Core, (self._submitter or self._open_submitter()).core)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Schedule fn(*args, **kwargs), and return its future."""
        return (self._submitter or self._open_submitter()).submit(fn, args, kwargs)  # type: ignore[no-any-return]

    def submit_after(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Like submit(), but the call waits for the futures among its arguments.

        It gets their results in their places, also inside lists and tuples. If one of them fails or
        is cancelled, the call never runs, and its future ends in the same way.
        """
        submitter = self._submitter or self._open_submitter()
        return _inputs.submit_after(submitter, fn, args, kwargs)  # type: ignore[no-any-return]

    def _start_map(
        self,
        fn: Callable[..., Any],
        iterables: tuple[Iterable[Any], ...],
        timeout: float | None,
        chunksize: int,
        buffersize: int | None,
        progress: bool,
        return_exceptions: bool,
        unordered: bool,
        starred: bool,
    ) -> Iterator[Any]:
        settings = timeout, chunksize, buffersize, progress, return_exceptions, unordered
        if getattr(self.submit, "__func__", None) is not _OWN_SUBMIT:
            return super()._start_map(fn, iterables, *settings, starred)
        deadline = deadline_after(timeout)
        length = _progress.length_of(*iterables) if progress else None
        spread = len(iterables) != 1
        items = zip(*iterables, strict=False) if spread else iter(iterables[0])
        first = list(itertools.islice(items, 1))
        if not first:  # an empty map asks nothing of the pool
            return super()._start_map(fn, (), *settings, False)

        finite = [each for each in iterables if type(each) is not itertools.repeat]
        in_memory = all(map(_maps.is_in_memory, finite or iterables))
        items = itertools.chain(iter(first), items)  # that iterator lets go of its list at the end
        del first
        calls = _maps.Calls(
            fn,
            items,
            spread=spread or starred,
            in_memory=in_memory,
            chunksize=chunksize,
            return_exceptions=return_exceptions,
        )
        submitter = self._submitter or self._open_submitter()
        window = calls.new_map(submitter)
        bar = _progress.Progress(window, length, calls.chunksize) if progress else None
        results: Iterator[Any] = _covey.MapIterator(window, time_left(deadline), TimeoutError, None)
        reading = _covey.ON_DEMAND if buffersize else _covey.AT_ONCE
        try:
            calls.start(
                submitter.core, window, reading, as_completed=unordered, buffersize=buffersize
            )
            if (error := window.input_error) is not None:
                raise error
        except BaseException:
            if bar:
                bar.close()
            raise
        if calls.chunksize > 1:
            results = _chunks.flatten(results)
        return _results(window, results, bar, self if buffersize else None)


_OWN_SUBMIT = _CoreExecutor.submit


def _check_trace() -> None:
    """An executor makes its core at its first submit, which is late to learn of a bad file."""
    if "COVEY_TRACE" in os.environ:
        Core(is_executor=False, processes=False, size=1, max_pending=0).terminate()


class _PoolExecutor(_CoreExecutor):
    _max_workers: int

    def _new_core(self) -> Core:
        raise NotImplementedError

    def _open_submitter(self, core: Core | None = None) -> _covey.Submitter:
        core = core or self._new_core()
        submitter = vars(self).setdefault("_submitter", core.submitter(self._limits))
        if submitter.core is core:
            core.close_with(self)
        else:  # another thread was first
            core.close()
        return cast(_covey.Submitter, submitter)

    def _core_to_end(self) -> Core:
        """An unused executor needs no workers or descriptors in order to be closed."""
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
        return bool(self._submitter) and (self._core.broken or False)

    def _abandon_work(self) -> None:
        self._core_to_end().abort()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse further calls. `cancel_futures` cancels those that have not started."""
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
            if isinstance(exc_val, KeyboardInterrupt) or (
                exc_val is not None and self._submitter and self._core.is_abandoned_for(exc_val)
            ):
                self._abandon_work()
            self.shutdown(wait=True)
        except KeyboardInterrupt:
            self._abandon_work()
            raise
        return False

    def resize(self, workers: int) -> None:
        """Change the number of workers, killing no task. 0 pauses until a resize or a shutdown."""
        self._max_workers = cast(Core, self._core).resize(workers) or self._max_workers

    def stats(self) -> PoolStats:
        """The pool's counts of tasks, and each worker's figures."""
        return cast(Core, self._core).stats()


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


class ExecutorView(_CoreExecutor):
    """An executor with other options for its tasks. It has no workers of its own."""

    __module__ = "covey"

    def __init__(self, executor: _PoolExecutor, limits: Limits) -> None:
        if not executor._runs_chunks:
            _options.refuse_for_threads(limits)
        self._executor = executor
        self._limits = limits
        self._max_workers = executor._max_workers
        self._runs_chunks = executor._runs_chunks

    def __enter__(self) -> NoReturn:
        raise TypeError("a view has no workers to wait for: put its executor in the with statement")

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> NoReturn:
        """Raise TypeError. Only the executor can be shut down."""
        raise TypeError("a view has no workers to wait for: shut its executor down")

    def _open_submitter(self) -> _covey.Submitter:
        self._submitter = cast(Core, self._executor._core).submitter(self._limits)
        return self._submitter

    def with_options(
        self,
        *,
        time_limit: float | None = None,
        retries: int | None = None,
        memory_limit: float | None = None,
        grace: float | None = None,
        priority: Priority | None = None,
    ) -> "ExecutorView":
        return ExecutorView(
            self._executor, self._limits.updated(time_limit, retries, memory_limit, grace, priority)
        )


class ProcessPoolExecutor(_PoolExecutor, concurrent.futures.ProcessPoolExecutor):  # type: ignore[misc]
    """The standard ProcessPoolExecutor, except that a worker's death costs only its own task.

    time_limit: seconds from a task's start until it is killed, with TimeLimitExceeded.
    retries: further attempts for a task whose worker dies.
    memory_limit: private bytes of its worker at which a task is killed, with MemoryLimitExceeded.
    grace: seconds between SIGTERM and SIGKILL, for a stop or a time limit. Default: no SIGTERM.
    on_crash: "isolate" fails that task with WorkerDied; "break" fails every task. The default is
        to isolate, unless `initargs` hold a lock or queue of multiprocessing.
    max_worker_memory: private bytes at which a worker is replaced, between two tasks.
    max_pending: the most tasks queued or running; submit() waits for room.
    idle_timeout: seconds after which an idle worker leaves. New tasks bring another.
    forward_logging: hand workers' log records and warnings to this process's handlers and filters.
    native_threads: the threads of each worker's BLAS, OpenMP and the like; 0 leaves them alone.
        The default shares the CPUs out among the workers.
    """

    __module__ = "covey"

    _runs_chunks = True
    _pickler_type = CallPickler
    _max_workers: int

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
        memory_limit: float | None = None,
        grace: float | None = None,
        on_crash: OnCrash = None,
        max_worker_memory: int | None = None,
        max_pending: int | None = None,
        idle_timeout: float | None = None,
        forward_logging: bool = False,
        native_threads: int | None = None,
    ) -> None:
        self._max_workers = _check_workers(
            _options.cpu_count() if max_workers is None else max_workers
        )
        self._is_single = max_workers == 1
        if self._max_workers > _covey.MOST_WORKERS:
            raise ValueError(f"max_workers must be <= {_covey.MOST_WORKERS}")
        if not self._is_single:  # libraries read it before the first submit
            self._max_workers = _processes.spread_size() or self._max_workers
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
        self._limits = _options.default_limits.updated(time_limit, retries, memory_limit, grace)
        self._breaks = _options.breaks_on_crash(on_crash, initializer, initargs)
        self._forward_logging = forward_logging
        self._max_memory = _options.bound("max_worker_memory", max_worker_memory)
        self._native_threads = _options.optional_count("native_threads", native_threads)
        self._max_pending = _options.bound("max_pending", max_pending)
        self._idle_timeout_ns = _options.idle_timeout_ns(idle_timeout)
        _check_trace()

    def _open_submitter(self, core: Core | None = None) -> _covey.Submitter:
        with _processes.opening:
            return self._submitter or super()._open_submitter(core)

    def _make_core(self, **options: Any) -> ProcessCore:
        return _processes.new_core(self._is_single, **options)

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
            forward_logging=self._forward_logging,
            pickler=self._pickler_type(),
            native_threads=self._native_threads,
        )
        self._max_workers = core.size
        return core

    @property
    def _processes(self) -> dict[int, BaseProcess]:  # type: ignore[override]
        return {process.pid: process for process in self._core.workers} if self._submitter else {}

    @property
    def _pending_work_items(self) -> dict[int, Any]:  # type: ignore[override]
        return cast(Core, self._core).unfinished() if self._submitter else {}

    @property
    def _shutdown_thread(self) -> bool:  # type: ignore[override]
        return bool(self._submitter and self._core.closed)

    def with_options(
        self,
        *,
        time_limit: float | None = None,
        retries: int | None = None,
        memory_limit: float | None = None,
        grace: float | None = None,
        priority: Priority | None = None,
    ) -> ExecutorView:
        """A view whose submit() and map() use these options. math.inf lifts a limit."""
        return ExecutorView(
            self, self._limits.updated(time_limit, retries, memory_limit, grace, priority)
        )

    def terminate_workers(self) -> None:
        """Cancel what has not started, and send SIGTERM to every worker. Does not wait."""
        self._core_to_end().terminate_workers()

    def kill_workers(self) -> None:
        """Cancel what has not started, and kill every worker. Does not wait."""
        self._core_to_end().kill_workers()


def _new_thread(prefix: str, target: Callable[[], None], index: int) -> threading.Thread:
    return threading.Thread(target=target, name=f"{prefix}_{index}")


class _QueueGauge:
    """Programs watch the standard executor's queue through its private `_work_queue`."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def qsize(self) -> int:
        return self._core.pool_counts()[1]

    def empty(self) -> bool:
        return self.qsize() == 0


class ThreadPoolExecutor(_PoolExecutor, concurrent.futures.ThreadPoolExecutor):  # type: ignore[misc]
    """The standard ThreadPoolExecutor.

    max_pending: the most tasks queued or running; submit() waits for room.
    idle_timeout: seconds after which an idle worker leaves. New tasks bring another.
    """

    __module__ = "covey"

    _numbers = itertools.count()

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_pending: int | None = None,
        idle_timeout: float | None = None,
    ) -> None:
        self._max_workers = _check_workers(
            min(32, _options.cpu_count() + 4) if max_workers is None else max_workers
        )
        _options.check_initializer(initializer)
        self._thread_name_prefix = thread_name_prefix or f"ThreadPoolExecutor-{next(self._numbers)}"
        self._initializer = initializer  # type: ignore[assignment]
        self._initargs = initargs  # type: ignore[assignment]
        self._max_pending = _options.bound("max_pending", max_pending)
        self._idle_timeout_ns = _options.idle_timeout_ns(idle_timeout)
        _check_trace()

    def _new_core(self) -> ThreadCore:
        _thread_executors.add(_Identity(self, _thread_executors.discard))
        return ThreadCore(
            is_executor=True,
            size=self._max_workers,
            new_thread=functools.partial(_new_thread, str(self._thread_name_prefix)),
            initializer=self._initializer,
            initargs=self._initargs,
            max_pending=self._max_pending,
            idle_timeout_ns=self._idle_timeout_ns,
        )

    def with_options(self, *, priority: Priority | None = None) -> ExecutorView:
        """A view whose tasks have this priority: "low", "normal" or "high"."""
        return ExecutorView(self, self._limits.updated(priority=priority))

    @property
    def _threads(self) -> set[threading.Thread]:  # type: ignore[override]
        return set(self._core.workers) if self._submitter else set()

    @property
    def _shutdown(self) -> bool:  # type: ignore[override]
        return bool(self._submitter and self._core.closed)

    @property
    def _work_queue(self) -> Any:
        return _QueueGauge(self._core)

    @_work_queue.setter
    def _work_queue(self, replacement: Any) -> None:
        """Programs bound the standard executor by giving it a queue.Queue(maxsize)."""
        if getattr(replacement, "maxsize", 0) > 0:
            self._max_pending = replacement.maxsize + self._max_workers


class _Identity(weakref.ref[ThreadPoolExecutor]):
    """A weak reference that asks nothing of its object, whose class may be the program's."""

    __hash__ = object.__hash__


_thread_executors: set[_Identity] = set()


def _renew_thread_executors() -> None:
    """A forked child has none of the threads, and starts its own when it submits."""
    for reference in _thread_executors.copy():
        if (executor := reference()) is not None and not executor._shutdown:
            vars(executor).pop("_submitter", None)


os.register_at_fork(after_in_child=_renew_thread_executors)
