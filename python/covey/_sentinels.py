"""Spending one descriptor, where multiprocessing and the engine would spend three, on each worker.

multiprocessing keeps two pipes for a process: the sentinel that tells the parent of its end, and
one that tells it of the parent's. A pidfd serves for each, and the engine borrows the sentinel.
"""

import multiprocessing
import multiprocessing.util
import os
from typing import Any

from ._covey import open_pidfd


def _put_pidfd_on(descriptor: int, pid: int) -> bool:
    pidfd = open_pidfd(pid)
    if pidfd is not None:
        os.dup2(pidfd, descriptor, inheritable=False)
        os.close(pidfd)
    return pidfd is not None


def economize(popen: Any, runs_only_covey: bool) -> int:
    """Gives a descriptor that is readable once the process has ended, or -1. `popen` keeps it.

    The program's own code in the worker could ask after the parent before `watch_parent` has run.
    """
    if not type(popen).__module__.startswith(("multiprocessing.", "covey.")):
        return -1
    if popen.method == "forkserver":  # its sentinel brings the exit status
        pidfd = open_pidfd(os.getpid())
        if pidfd is None:
            return -1
        os.close(pidfd)
    elif not _put_pidfd_on(popen.sentinel, popen.pid):
        return -1
    kept = tuple(popen.finalizer._args)
    popen.finalizer.cancel()
    popen.finalizer = None  # Process.close() must not take the descriptor from the engine
    close = multiprocessing.util.close_fds  # type: ignore[attr-defined]
    if runs_only_covey:
        close(*(each for each in kept if each != popen.sentinel))
        kept = (popen.sentinel,)
    multiprocessing.util.Finalize(popen, close, kept)
    return int(popen.sentinel)


def watch_parent() -> None:
    """In a worker: keeps `multiprocessing.parent_process()` true, without the pipe."""
    parent: Any = multiprocessing.parent_process()
    if parent is not None and parent.sentinel is not None:
        _put_pidfd_on(parent.sentinel, parent.pid)
