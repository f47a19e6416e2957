"""The calls of Parallel that are under way: each one's pool, tasks and thread for callbacks.

One back end may serve several Parallel objects at once. joblib reads its input in the callbacks,
under a lock, and the input may be slow or use another Parallel. So each has a thread of its own.
"""

import os
from collections.abc import Callable
from typing import Any, cast

from .._core._call_queue import CallQueue
from .._core._future import PoolFuture
from .._rlock import RLock
from ._batches import Batch
from ._snapshots import BatchSnapshots, LargeArguments
from ._workers import Pool, Settings


class _Call:
    """Lasts while a Parallel has a batch whose callback has not returned, and keeps its pool."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.batches = 0  # those of the futures, and any that is being submitted
        self.futures: set[PoolFuture[Any]] = set()
        self.callbacks = CallQueue("covey-joblib")
        self.large_arguments = LargeArguments()


_lock = RLock()  # guards the next three, and the fields of each _Call
_calls: dict[Any, _Call] = {}  # by Parallel
_open_pools: set[Pool] = set()
_latest: Pool | None = None  # it stays open for the next call


def _forget_all() -> None:
    global _lock, _latest
    _lock, _latest = RLock(), None
    _calls.clear()
    _open_pools.clear()


os.register_at_fork(after_in_child=_forget_all)


def pool_for(settings: Settings) -> Pool:
    """The latest pool if it will do. It is not changed under a Parallel that is using it."""
    global _latest
    with _lock:
        pool = _latest
        if pool and (pool.serves(settings) or (not _is_in_use(pool) and pool.try_adapt(settings))):
            return pool
        _latest = None
        _close_unused()
        _latest = pool = Pool(settings)
        _open_pools.add(pool)
        return pool


def _close_unused() -> None:
    for pool in _open_pools - {_latest, *(call.pool for call in _calls.copy().values())}:
        _open_pools.discard(pool)
        pool.executor.shutdown(wait=False)


def _is_in_use(pool: Pool) -> bool:
    """A Parallel may have returned just before its last callback does."""
    return any(call.pool is pool and each._running for each, call in _calls.copy().items())


def submit(
    parallel: Any, settings: Settings, batch: Batch, callback: Callable[[Any], object]
) -> PoolFuture[Any]:
    """The callback never runs at once: joblib submits from it, and so could recurse without end."""
    with _lock:
        call = _calls.get(parallel) or _Call(pool_for(settings))
        if not call.pool.serves(settings):  # it has broken
            call.pool = pool_for(settings)
        call.batches += 1
        _calls[parallel] = call
    executor = call.pool.executor
    snapshots = BatchSnapshots(executor._core, call.large_arguments, settings.max_nbytes)
    batch.snapshots = snapshots
    try:
        future = cast(PoolFuture[Any], executor.submit(batch))
    except BaseException:
        _end_batch(parallel, call, None)
        raise
    with _lock:
        call.futures.add(future)
    if is_giving_up(parallel):  # abort() may have come too early for this one
        future.stop()

    def conclude() -> None:
        if future not in call.futures:  # a watcher that was interrupted is called again
            return
        snapshots.release()  # the callback lets the program see the end, and change the arguments
        try:
            callback(future)
        finally:
            _end_batch(parallel, call, future)

    if not future._watch(lambda _: call.callbacks.post(conclude)):
        call.callbacks.post(conclude)
    return future


def _end_batch(parallel: Any, call: _Call, future: Any) -> None:
    with _lock:
        call.futures.discard(future)
        call.batches -= 1
        if call.batches == 0:
            if _calls.get(parallel) is call:
                del _calls[parallel]
            call.callbacks.close()
            _close_unused()


def is_giving_up(parallel: Any) -> bool:
    """joblib does not tell a back end which Parallel it is to abort."""
    return bool(parallel._aborting)


def abort() -> None:
    """Stops the tasks of each Parallel that is giving up. Others go on, in the pools they have.

    The next call gets new workers, as from loky. A user who mends a module or sys.path after an
    error would otherwise meet the same error again.
    """
    global _latest
    with _lock:
        _latest = None
        aborted = [_calls.pop(each) for each in _calls.copy() if is_giving_up(each)]
        unwanted = [future for call in aborted for future in call.futures]
    for future in unwanted:  # first, or the next would start as one is stopped
        future.cancel()
    for future in unwanted:
        future.stop()
    with _lock:
        _close_unused()
