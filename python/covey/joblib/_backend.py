"""joblib's interface for a back end."""

import math
import numbers
import pickle
import threading
import weakref
from collections.abc import Callable
from typing import Any

import joblib
from joblib.externals.loky.backend.reduction import get_loky_pickler_name
from joblib.parallel import (
    AutoBatchingMixin,
    FallbackToBackend,
    ParallelBackendBase,
    SequentialBackend,
)

from .._core._future import Future
from .._core._options import Limits
from .._errors import summarize
from . import _dispatch, _sklearn
from ._batches import Batch, results_of
from ._workers import Settings

# joblib gives every back end these. They are about its own pools, and the files that those share.
_NOT_OPTIONS = {"context", "max_nbytes", "mmap_mode", "prefer", "require", "temp_folder", "verbose"}

# In seconds. The first is loky's. With less than the second, workers would leave between batches.
_DEFAULT_IDLE_TIMEOUT = 300
_LEAST_IDLE_TIMEOUT = 0.1

_settings: weakref.WeakKeyDictionary[Any, Settings] = weakref.WeakKeyDictionary()  # by Parallel


class CoveyBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Runs joblib's calls in worker processes that stay from one Parallel to the next.

    Its keyword arguments, which parallel_config() and Parallel pass on, are those of
    ProcessPoolExecutor. A worker leaves after `idle_timeout` seconds without a task.
    """

    __module__ = "covey.joblib"

    supports_retrieve_callback = True
    supports_inner_max_num_threads = True

    # In seconds. A task costs little here, and short batches end more evenly.
    MIN_IDEAL_BATCH_DURATION = 0.02
    MAX_IDEAL_BATCH_DURATION = 0.2

    _has_limits = False
    _batches = True

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is None:
            return 1
        return n_jobs if n_jobs > 0 else max(1, int(joblib.cpu_count()) + 1 + n_jobs)

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **given: Any) -> int:
        n_jobs = self.effective_n_jobs(n_jobs)
        if n_jobs == 1:
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        given = {**self.backend_kwargs, **given}
        options = {name: value for name, value in given.items() if name not in _NOT_OPTIONS}
        idle = options.pop("idle_timeout", options.pop("idle_worker_timeout", None))  # loky's name
        if idle is not None and not (isinstance(idle, numbers.Real) and float(idle) >= 0):
            raise ValueError(f"idle_timeout must be a number of seconds, not {idle!r}")
        idle = _DEFAULT_IDLE_TIMEOUT if idle is None else float(idle)
        options["idle_timeout"] = max(idle, _LEAST_IDLE_TIMEOUT)
        options.setdefault("native_threads", self.inner_max_num_threads)
        max_nbytes = math.inf if given.get("max_nbytes") is None else given["max_nbytes"]
        settings = Settings(n_jobs, max_nbytes, self._prepare_worker_env(n_jobs), options)
        self._has_limits = _dispatch.pool_for(settings).executor._limits != Limits()
        _settings[parallel] = settings
        self.parallel = parallel
        return n_jobs

    def start_call(self) -> None:
        self._batches = not self._has_limits  # limits are meant for each call

    def compute_batch_size(self) -> int:
        return int(super().compute_batch_size()) if self._batches else 1

    def submit(self, func: Any, callback: Callable[[Any], object] | None = None) -> Future[Any]:
        if _sklearn.has_fit(func):
            self._batches = False  # so that a crash costs one fit
        parallel = getattr(callback, "parallel", self.parallel)
        return self._submit(func, parallel, callback or (lambda _: None))

    def _submit(self, calls: Any, parallel: Any, callback: Callable[[Any], object]) -> Future[Any]:
        batch = Batch(calls, get_loky_pickler_name())

        def conclude(future: Future[Any]) -> None:
            error = None if future.cancelled() else future.exception()
            if error is None or _dispatch.is_giving_up(parallel):
                callback(future)
            elif batch.is_unpicklable:
                callback(_failed(_as_pickling_error(error)))
            elif failed_fit := _sklearn.as_failed_fit(calls, error):
                self._submit(failed_fit, parallel, callback)
            else:
                callback(future)

        try:
            return _dispatch.submit(parallel, _settings[parallel], batch, conclude)
        except Exception as error:
            if threading.current_thread() is threading.main_thread():
                raise  # it may be a signal handler's
            # Raised in a callback, it would leave Parallel waiting for ever.
            callback(future := _failed(error))
            return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return results_of(out)

    def abort_everything(self, ensure_ready: bool = True) -> None:
        _dispatch.abort()

    def terminate(self) -> None:
        self.reset_batch_stats()


def _failed(error: BaseException) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def _as_pickling_error(cause: BaseException) -> pickle.PicklingError:
    """loky raises this class, whatever the pickler has raised."""
    message = f"cannot pickle the task to send it to a worker: {summarize(cause)}"
    error = pickle.PicklingError(message)
    error.__cause__ = cause
    return error
