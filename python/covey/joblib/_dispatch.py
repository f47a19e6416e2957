"""The unfinished tasks of each Parallel, and the thread that runs their callbacks.

One back end may serve several Parallel objects at once. joblib reads its input in the callbacks,
under a lock, and the input may be slow or use another Parallel. So each has a thread of its own.
"""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from .._call_queue import CallQueue
from .._future import PoolFuture

_lock = threading.RLock()
_by_parallel: dict[Any, tuple[set[PoolFuture[Any]], CallQueue]] = {}


def _forget_all() -> None:
    global _lock
    _lock = threading.RLock()
    _by_parallel.clear()


os.register_at_fork(after_in_child=_forget_all)


def follow(parallel: Any, future: PoolFuture[Any], callback: Callable[[Any], object]) -> None:
    """The callback never runs at once: joblib submits from it, and so could recurse without end."""
    with _lock:
        if parallel not in _by_parallel:
            _by_parallel[parallel] = set(), CallQueue("covey-joblib")
        futures, queue = _by_parallel[parallel]
        futures.add(future)
    conclude = functools.partial(_conclude, parallel, future, callback)
    if not future._watch(lambda _: queue.post(conclude)):
        queue.post(conclude)


def _conclude(parallel: Any, future: PoolFuture[Any], callback: Callable[[Any], object]) -> None:
    try:
        callback(future)
    finally:
        with _lock:
            futures, queue = _by_parallel[parallel]
            futures.remove(future)
            if not futures:
                del _by_parallel[parallel]
                queue.close()


def is_giving_up(parallel: Any) -> bool:
    """joblib does not tell a back end which Parallel it is to abort."""
    return bool(getattr(parallel, "_aborting", False))


def stop_those_given_up() -> None:
    with _lock:
        groups = [
            futures for each, (futures, _) in _by_parallel.copy().items() if is_giving_up(each)
        ]
        unwanted = set().union(*groups)
    for future in unwanted:  # first, or the next would start as one is stopped
        future.cancel()
    for future in unwanted:
        future.stop()
