"""A drop-in for concurrent.futures and multiprocessing.Pool that survives its workers."""

from . import _own_imports

_own_imports.demote_working_folder()

with _own_imports.Eagerly():
    from concurrent.futures import (
        ALL_COMPLETED,
        FIRST_COMPLETED,
        FIRST_EXCEPTION,
        BrokenExecutor,
        CancelledError,
        InvalidStateError,
        TimeoutError,
    )
    from concurrent.futures.process import BrokenProcessPool
    from concurrent.futures.thread import BrokenThreadPool
    from multiprocessing.pool import MaybeEncodingError  # type: ignore[attr-defined]

    from ._api._executor import ExecutorView, ProcessPoolExecutor, ThreadPoolExecutor
    from ._api._executor_methods import Executor
    from ._api._map_results import IMapIterator
    from ._api._pool import Pool, PoolView, ThreadPool
    from ._api._stream import Stream
    from ._checkpoint._checkpoint import Checkpoint
    from ._core._future import Future, as_completed, wait
    from ._core._results import AsyncResult
    from ._core._stats import PoolStats, WorkerStats
    from ._covey import version as __version__
    from ._errors import (
        CheckpointError,
        MemoryLimitExceeded,
        TaskStopped,
        TimeLimitExceeded,
        UnpicklingFailed,
        WorkerDied,
    )
    from ._ipc._queue import Queue, ShutDown
    from ._ipc._shared_dict import SharedDict
    from ._serialize._arrays import shared_array
    from ._serialize._per_worker import per_worker
    from ._serialize._shares import share
    from ._this_worker import worker_index

__all__ = [
    "ALL_COMPLETED",
    "FIRST_COMPLETED",
    "FIRST_EXCEPTION",
    "AsyncResult",
    "BrokenExecutor",
    "BrokenProcessPool",
    "BrokenThreadPool",
    "CancelledError",
    "Checkpoint",
    "CheckpointError",
    "Executor",
    "ExecutorView",
    "Future",
    "IMapIterator",
    "InvalidStateError",
    "MaybeEncodingError",
    "MemoryLimitExceeded",
    "Pool",
    "PoolStats",
    "PoolView",
    "ProcessPoolExecutor",
    "Queue",
    "SharedDict",
    "ShutDown",
    "Stream",
    "TaskStopped",
    "ThreadPool",
    "ThreadPoolExecutor",
    "TimeLimitExceeded",
    "TimeoutError",
    "UnpicklingFailed",
    "WorkerDied",
    "WorkerStats",
    "__version__",
    "as_completed",
    "per_worker",
    "share",
    "shared_array",
    "wait",
    "worker_index",
]
