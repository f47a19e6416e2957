"""The pools of multiprocessing."""

import functools
import multiprocessing
import multiprocessing.pool
import threading
from collections.abc import Callable, Iterable, Mapping, Sized
from multiprocessing.context import BaseContext
from multiprocessing.pool import CLOSE, INIT, RUN, TERMINATE
from typing import Any, TypeVar

from . import _chunks, _covey, _maps, _options, _processes, _progress
from ._options import Limits, OnCrash, Priority
from ._pickling import CallPickler
from ._processes import ProcessCore
from ._results import (
    AsyncResult,
    CallbackResult,
    ErrorCallback,
    IMapIterator,
    IMapUnorderedIterator,
    MapResult,
)
from ._stats import PoolStats
from ._threads import ThreadCore

S = TypeVar("S")
T = TypeVar("T")

_NO_LIMITS = Limits()


class _Submitting:
    """The methods that a pool shares with its views.

    Without a `chunksize`, each item is a task of its own, unless that would make map() or starmap()
    slower than the standard ones. `progress` shows a tqdm bar.
    `buffersize` bounds the tasks that are submitted and not yet yielded.
    With `return_exceptions`, an item that fails gives its exception in the place of a result, and
    each item is a task of its own whatever the `chunksize`.
    """

    _submitter: _covey.Submitter
    _limits: Limits

    def _check_running(self) -> None:
        raise NotImplementedError

    def apply(
        self, func: Callable[..., T], args: Iterable[Any] = (), kwds: Mapping[str, Any] = {}
    ) -> T:
        """Call func(*args, **kwds) in a worker, and wait for its result."""
        return self.apply_async(func, args, kwds).get()

    def apply_async(
        self,
        func: Callable[..., T],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: Callable[[T], object] | None = None,
        error_callback: ErrorCallback = None,
    ) -> AsyncResult[T]:
        """Like apply(), but return at once."""
        self._check_running()
        try:
            args, kwds = tuple(args), {**kwds}
        except TypeError:  # the error is the task's
            func, args, kwds = _apply, (func, args, kwds), {}
        task = self._submitter.submit(func, args, kwds)
        if callback or error_callback:
            return CallbackResult(task, callback, error_callback)
        return task  # type: ignore[no-any-return]

    def map(
        self,
        func: Callable[[S], T],
        iterable: Iterable[S],
        chunksize: int | None = None,
        *,
        progress: bool = False,
        return_exceptions: bool = False,
    ) -> list[T]:
        """The list of func(item) for each item."""
        return self._run(func, iterable, False, chunksize, progress, return_exceptions)

    def starmap(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        *,
        progress: bool = False,
        return_exceptions: bool = False,
    ) -> list[T]:
        """The list of func(*item) for each item."""
        return self._run(func, iterable, True, chunksize, progress, return_exceptions)

    def map_async(
        self,
        func: Callable[[S], T],
        iterable: Iterable[S],
        chunksize: int | None = None,
        callback: Callable[[list[T]], object] | None = None,
        error_callback: ErrorCallback = None,
        *,
        return_exceptions: bool = False,
    ) -> MapResult[T]:
        """Like map(), but return at once."""
        return self._run_async(
            func, iterable, False, chunksize, callback, error_callback, return_exceptions
        )

    def starmap_async(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        callback: Callable[[list[T]], object] | None = None,
        error_callback: ErrorCallback = None,
        *,
        return_exceptions: bool = False,
    ) -> MapResult[T]:
        """Like starmap(), but return at once."""
        return self._run_async(
            func, iterable, True, chunksize, callback, error_callback, return_exceptions
        )

    def _prepare(
        self,
        func: Callable[..., Any],
        items: Iterable[Any],
        spread: bool,
        chunksize: int | None,
        return_exceptions: bool,
    ) -> tuple[MapResult[Any], _maps.Calls]:
        if not isinstance(items, Sized):
            items = list(items)
        length, core = len(items), self._submitter.core
        if length and chunksize is not None:
            _check_chunksize(chunksize)
        size = chunksize if length else 1
        if size is None and self._limits == _NO_LIMITS and not return_exceptions:  # for each item
            size = core.needs_chunks(items, length)
        calls = _maps.Calls(
            func,
            items,
            spread=spread,
            in_memory=_maps.is_in_memory(items),
            chunksize=size or 1,
            reusable=chunksize is None,
            return_exceptions=return_exceptions,
        )
        share = 1 if size else _chunks.standard_size(length, core.size)
        return MapResult(self._submitter, items, calls, share), calls

    def _run(
        self,
        func: Callable[..., Any],
        iterable: Iterable[Any],
        spread: bool,
        chunksize: int | None,
        progress: bool,
        return_exceptions: bool,
    ) -> list[Any]:
        self._check_running()
        result, calls = self._prepare(func, iterable, spread, chunksize, return_exceptions)
        bar = _progress.Progress(result._map, calls.length, calls.chunksize) if progress else None
        try:
            result._start(calls, waits=True)
            return result._get()
        finally:
            del result  # an exception's traceback refers to this frame
            if bar:
                bar.close()

    def _run_async(
        self,
        func: Callable[..., Any],
        iterable: Iterable[Any],
        spread: bool,
        chunksize: int | None,
        callback: Callable[[list[Any]], object] | None,
        error_callback: ErrorCallback,
        return_exceptions: bool,
    ) -> MapResult[Any]:
        self._check_running()
        result, calls = self._prepare(
            func, _maps.snapshot(iterable), spread, chunksize, return_exceptions
        )
        result._start(calls, callback, error_callback)
        return result

    def imap(
        self,
        func: Callable[[S], T],
        iterable: Iterable[S],
        chunksize: int = 1,
        *,
        buffersize: int | None = None,
        progress: bool = False,
        return_exceptions: bool = False,
    ) -> IMapIterator[T]:
        """An iterator over func(item) for each item, which another thread reads."""
        return self._stream(
            func, iterable, chunksize, buffersize, progress, return_exceptions, ordered=True
        )

    def imap_unordered(
        self,
        func: Callable[[S], T],
        iterable: Iterable[S],
        chunksize: int = 1,
        *,
        buffersize: int | None = None,
        progress: bool = False,
        return_exceptions: bool = False,
    ) -> IMapIterator[T]:
        """Like imap(), in the order in which the calls end."""
        return self._stream(
            func, iterable, chunksize, buffersize, progress, return_exceptions, ordered=False
        )

    def _stream(
        self,
        func: Callable[[S], T],
        iterable: Iterable[S],
        chunksize: int,
        buffersize: int | None,
        progress: bool,
        return_exceptions: bool,
        ordered: bool,
    ) -> IMapIterator[T]:
        self._check_running()
        _options.check_buffersize(buffersize)
        _check_chunksize(chunksize)
        items = _maps.snapshot(iterable)
        calls = _maps.Calls(
            func,
            items,
            in_memory=_maps.is_in_memory(items),
            chunksize=chunksize,
            return_exceptions=return_exceptions,
        )
        window = calls.new_map(self._submitter)
        bar = _progress.Progress(window, calls.length, calls.chunksize) if progress else None
        kind = IMapIterator if ordered else IMapUnorderedIterator
        results: Any = kind(window, None, multiprocessing.TimeoutError, bar and bar.close)
        core = self._submitter.core
        try:
            calls.start(core, window, _covey.PACED, as_completed=not ordered, buffersize=buffersize)
        except BaseException:
            if bar:
                bar.close()
            raise
        if calls.chunksize > 1:
            results = _chunks.flatten(results)
        return results  # type: ignore[no-any-return]


def _check_chunksize(chunksize: int) -> None:
    if chunksize < 1:
        raise ValueError(f"Chunksize must be 1+, not {chunksize!r}")


def _apply(func: Callable[..., T], args: Any, kwds: Any) -> T:
    return func(*args, **kwds)


class PoolView(_Submitting):
    """A pool with other options for its tasks."""

    __module__ = "covey"

    def __init__(self, pool: "Pool", limits: Limits) -> None:
        if not pool._core.has_processes:
            _options.refuse_for_threads(limits)
        self._owner = pool
        self._limits = limits
        self._submitter = pool._core.submitter(limits)

    def _check_running(self) -> None:
        self._owner._check_running()

    def with_options(
        self,
        *,
        time_limit: float | None = None,
        retries: int | None = None,
        memory_limit: float | None = None,
        grace: float | None = None,
        priority: Priority | None = None,
    ) -> "PoolView":
        return PoolView(
            self._owner, self._limits.updated(time_limit, retries, memory_limit, grace, priority)
        )


def _new_process(factory: Callable[..., Any], context: BaseContext, **arguments: Any) -> Any:
    process = factory(context, **arguments)
    process.name = process.name.replace("Process", "PoolWorker")
    process.daemon = True
    return process


def _new_thread(
    factory: Callable[..., Any], target: Callable[[], None], _: int
) -> threading.Thread:
    thread: threading.Thread = factory(None, target=target)
    thread.daemon = True
    return thread


class Pool(_Submitting, multiprocessing.pool.Pool):  # type: ignore[misc]
    """The standard Pool, except that a worker's death fails its task instead of hanging it.

    The keyword-only options are those of ProcessPoolExecutor.
    """

    __module__ = "covey"

    _core: ProcessCore | ThreadCore
    _processes: int
    _state = INIT
    Process: Callable[..., Any]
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
        memory_limit: float | None = None,
        grace: float | None = None,
        on_crash: OnCrash = None,
        max_worker_memory: int | None = None,
        max_pending: int | None = None,
        idle_timeout: float | None = None,
        forward_logging: bool = False,
        native_threads: int | None = None,
    ) -> None:
        self._configure(processes, initializer, initargs)
        if maxtasksperchild is not None and not (
            isinstance(maxtasksperchild, int) and maxtasksperchild > 0
        ):
            raise ValueError("maxtasksperchild must be a positive int or None")
        self._maxtasksperchild = maxtasksperchild
        self._ctx = context or multiprocessing.get_context()
        limits = _options.default_limits.updated(time_limit, retries, memory_limit, grace)
        core = _processes.new_core(
            processes == 1,
            is_executor=False,
            size=self._processes,
            start_method=_options.start_method_of("context", self._ctx),
            new_process=functools.partial(_new_process, self.Process, self._ctx),
            initializer=initializer,
            initargs=initargs,
            breaks=_options.breaks_on_crash(on_crash, initializer, initargs),
            max_pending=_options.bound("max_pending", max_pending),
            idle_timeout_ns=_options.idle_timeout_ns(idle_timeout),
            max_tasks=maxtasksperchild or 0,
            max_memory=_options.bound("max_worker_memory", max_worker_memory),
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
    def _cache(self) -> dict[int, Any]:
        return self._core.unfinished()

    def _check_running(self) -> None:
        if self._state != RUN:
            raise ValueError("Pool not running")

    def with_options(
        self,
        *,
        time_limit: float | None = None,
        retries: int | None = None,
        memory_limit: float | None = None,
        grace: float | None = None,
        priority: Priority | None = None,
    ) -> PoolView:
        """A view whose methods submit with these options. math.inf lifts a limit."""
        return PoolView(
            self, self._limits.updated(time_limit, retries, memory_limit, grace, priority)
        )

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
        self._core.terminate()

    def join(self) -> None:
        """Wait for the workers and the callbacks, after close() or terminate()."""
        if self._state == RUN:
            raise ValueError("Pool is still running")
        self._core.close()  # Ctrl-C may have come between the two steps of close()
        self._core.join()


class ThreadPool(Pool, multiprocessing.pool.ThreadPool):  # type: ignore[misc]
    """The standard ThreadPool.

    max_pending: the most tasks queued or running; submitting waits for room.
    idle_timeout: seconds after which an idle worker leaves. New tasks bring another.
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
    ) -> None:
        self._configure(processes, initializer, initargs)
        core = ThreadCore(
            is_executor=False,
            size=self._processes,
            new_thread=functools.partial(_new_thread, self.Process),
            initializer=initializer,
            initargs=initargs,
            max_pending=_options.bound("max_pending", max_pending),
            idle_timeout_ns=_options.idle_timeout_ns(idle_timeout),
        )
        self._start(core, _NO_LIMITS)
