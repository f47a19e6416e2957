"""The pool that stays from one Parallel to the next, and how its workers start."""

import contextlib
import functools
import multiprocessing
import multiprocessing.resource_tracker
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from joblib.externals.loky.backend.context import LokyContext

from .._executor import ProcessPoolExecutor
from ._batches import Batch, BatchPickler

# Seconds for which a pool may have no task in the middle of a Parallel.
_PAUSE_BETWEEN_TASKS = 0.1


class Settings(NamedTuple):
    workers: int
    idle_timeout: float
    variables: dict[str, str]  # for the environment of a new interpreter
    options: dict[str, Any]


class _Executor(ProcessPoolExecutor):
    _pickler_type = BatchPickler


class KeptPool:
    """Closes when it has been idle, so that its template and memory go with the workers."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.executor = _start_executor(settings.workers, settings.variables, settings.options)
        self._lock = threading.RLock()
        self._idle_timeout = settings.idle_timeout
        self._last_used = time.monotonic()
        self._changed = threading.Event()
        threading.Thread(target=self._close_when_idle, name="covey-idle", daemon=True).start()

    def submit(self, batch: Batch) -> Any:
        """Gives None if the pool has closed."""
        with self._lock:
            if self.executor._core.closed:
                return None
            self.note_use()
            return self.executor.submit(batch)

    def note_use(self) -> None:
        self._last_used = time.monotonic()

    def retire(self) -> None:
        """A Parallel that is under way may still use it."""
        self._idle_timeout = min(self._idle_timeout, _PAUSE_BETWEEN_TASKS)
        self._changed.set()

    def _close_when_idle(self) -> None:
        while not self.executor._core.closed:
            left = self._last_used + self._idle_timeout - time.monotonic()
            if self._changed.wait(min(max(left, _PAUSE_BETWEEN_TASKS), threading.TIMEOUT_MAX)):
                self._changed.clear()
            with self._lock:
                if self.executor._pending_work_items:
                    self.note_use()
                elif time.monotonic() - self._last_used >= self._idle_timeout:
                    self.executor.shutdown(wait=False)


_lock = threading.RLock()
_latest: KeptPool | None = None


def _forget() -> None:
    global _lock, _latest
    _lock, _latest = threading.RLock(), None


os.register_at_fork(after_in_child=_forget)


def pool_for(settings: Settings) -> KeptPool:
    global _latest
    with _lock:
        pool = _latest
        if pool is None or pool.executor._core.closed or not _are_equal(settings, pool.settings):
            if pool is not None:
                pool.retire()
            pool = _latest = KeptPool(settings)
        pool.note_use()
        return pool


def _are_equal(first: object, second: object) -> bool:
    try:
        return first == second
    except (TypeError, ValueError):  # arrays among the initializer's arguments
        return False


def _start_executor(workers: int, variables: dict[str, str], options: dict[str, Any]) -> _Executor:
    context = options.get("mp_context")
    if context is None and _may_fork():
        context = multiprocessing.get_context("fork")
    elif context is None:
        context = LokyContext()  # a new interpreter that does not run the script again
        context.Process = functools.partial(context.Process, env=variables)
    initializer = options.get("initializer")
    if initializer is None or callable(initializer):
        options = {**options, "initializer": functools.partial(_initialize, initializer)}
    executor = _Executor(workers, **{**options, "mp_context": context})
    executor._core.start()  # before joblib reads its input, which may start threads and open files
    return executor


def _may_fork() -> bool:
    """A fork saves each worker its imports, but joblib's users count on having none of its hazards.

    So there must be no thread that a child would miss, such as OpenMP's or CUDA's, and no file,
    pipe or socket that it would share and keep open.
    """
    tracker = multiprocessing.resource_tracker._resource_tracker._fd  # type: ignore[attr-defined]
    descriptors = set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, tracker}
    if threading.active_count() > 1 or len(descriptors) > 1:  # one is the listing's own
        return False
    if _count_threads() > 1:
        _fork_in_vain()
    return _count_threads() == 1


def _count_threads() -> int:
    return len(os.listdir("/proc/self/task"))


def _fork_in_vain() -> None:
    """A library that is ready for forks, as OpenBLAS is, ends its threads at one."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if (pid := os.fork()) == 0:
            os._exit(0)
    with contextlib.suppress(ChildProcessError):  # the program ignores SIGCHLD
        os.waitpid(pid, 0)


def _initialize(initializer: Callable[..., object] | None, *args: Any) -> None:
    """Forked workers would all draw the same random numbers."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if initializer is not None:
        initializer(*args)
