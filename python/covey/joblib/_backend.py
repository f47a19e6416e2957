"""joblib's interface for a back end."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import joblib
from joblib.parallel import (
    AutoBatchingMixin,
    FallbackToBackend,
    ParallelBackendBase,
    SequentialBackend,
)

from .._future import Future
from .._options import Limits
from .._signals import is_interruption
from . import _dispatch, _sklearn, _workers
from ._batches import Batch

# joblib gives every back end these. They are about its own pools, and the files that those share.
_NOT_OPTIONS = {"context", "max_nbytes", "mmap_mode", "prefer", "require", "temp_folder", "verbose"}

_IDLE_TIMEOUT = 300


class CoveyBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Runs joblib's calls in worker processes that stay from one Parallel to the next.

    Its keyword arguments, which parallel_config() and Parallel pass on, are those of
    ProcessPoolExecutor. The pool closes after `idle_timeout` seconds without a task.
    """

    __module__ = "covey.joblib"

    supports_retrieve_callback = True
    supports_inner_max_num_threads = True

    # In seconds. A task costs little here, and short batches end more evenly.
    MIN_IDEAL_BATCH_DURATION = 0.02
    MAX_IDEAL_BATCH_DURATION = 0.2

    _pool: _workers.KeptPool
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
        idle = _IDLE_TIMEOUT if idle is None else float(idle)
        options.setdefault("native_threads", self.inner_max_num_threads)
        variables = self._prepare_worker_env(n_jobs)
        self._pool = _workers.pool_for(_workers.Settings(n_jobs, idle, variables, options))
        self.parallel = parallel
        return n_jobs

    def start_call(self) -> None:
        self._batches = self._pool.executor._limits == Limits()  # limits are meant for each call

    def compute_batch_size(self) -> int:
        return int(super().compute_batch_size()) if self._batches else 1

    def submit(self, func: Any, callback: Callable[[Any], object] | None = None) -> Future[Any]:
        if _sklearn.has_fit(func):
            self._batches = False  # so that a crash costs one fit
        parallel = getattr(callback, "parallel", self.parallel)
        return self._submit(func, parallel, callback or (lambda _: None))

    def _submit(self, calls: Any, parallel: Any, callback: Callable[[Any], object]) -> Future[Any]:
        try:
            if (future := self._pool.submit(batch := Batch(calls))) is None:  # idle, or broken
                self._pool = _workers.pool_for(self._pool.settings)
                future = self._pool.executor.submit(batch)
        except Exception as error:  # raised in a callback, it would leave Parallel waiting for ever
            if is_interruption(error):
                raise
            (future := Future()).set_exception(error)
            callback(future)
            return future
        if _sklearn.has_fit(calls):
            callback = functools.partial(self._conclude_fit, calls, parallel, callback)
        _dispatch.follow(parallel, future, callback)
        return future  # type: ignore[no-any-return]

    def _conclude_fit(
        self, calls: Any, parallel: Any, callback: Callable[[Any], object], future: Future[Any]
    ) -> None:
        is_wanted = not (future.cancelled() or _dispatch.is_giving_up(parallel))
        if is_wanted and (failed_fit := _sklearn.as_failed_fit(calls, future.exception())):
            self._submit(failed_fit, parallel, callback)
        else:
            callback(future)

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Ends the tasks of the Parallel that gives up. The pool goes on, and so do others'."""
        _dispatch.stop_those_given_up()

    def stop_call(self) -> None:
        self._pool.note_use()

    def terminate(self) -> None:
        self.reset_batch_stats()
