"""Spending one descriptor, where multiprocessing and the engine would spend three, on each worker.

multiprocessing keeps two pipes for a process: the sentinel that tells the parent of its end, and
one that tells it of the parent's. A pidfd serves for each, and the engine borrows the sentinel.
"""

import functools
import multiprocessing
import multiprocessing.util
import os
import select
from typing import Any

from .._covey import open_pidfd


def _move(source: int, target: int) -> None:
    os.dup2(source, target, inheritable=False)
    os.close(source)


@functools.cache
def _noticing_lost_status(standard: Any) -> type:
    """When a fork server has died, multiprocessing makes up the exit code 255 for its children."""

    class Popen(standard):  # type: ignore[misc]
        status_is_lost = False

        def poll(self, flag: int = os.WNOHANG) -> Any:
            if self.returncode is None:
                pipe = select.poll()
                pipe.register(self.sentinel, select.POLLIN)
                if not (events := pipe.poll(0 if flag == os.WNOHANG else None)):
                    return None
                self.status_is_lost = not events[0][1] & select.POLLIN
            return super().poll(flag)

    return Popen


def economize(popen: Any, runs_only_covey: bool) -> int:
    """Gives a descriptor that is readable once the process has ended, or -1. `popen` keeps it.

    The program's own code in the worker could ask after the parent before `watch_parent` has run.
    """
    if not type(popen).__module__.startswith(("multiprocessing.", "covey.")):
        return -1
    if type(popen).__module__ == "multiprocessing.popen_forkserver":
        popen.__class__ = _noticing_lost_status(popen.__class__)
    # A fork server's pipe brings the exit status. Any other, a task's children could keep open.
    is_reliable = popen.method == "forkserver"
    if not is_reliable and (pidfd := open_pidfd(popen.pid)) is not None:
        _move(pidfd, popen.sentinel)
        is_reliable = True
    kept = tuple(popen.finalizer._args)
    popen.finalizer.cancel()
    popen.finalizer = None  # Process.close() must not take the descriptor from the engine
    close = multiprocessing.util.close_fds  # type: ignore[attr-defined]
    if runs_only_covey:
        close(*(each for each in kept if each != popen.sentinel))
        kept = (popen.sentinel,)
    multiprocessing.util.Finalize(popen, close, kept)
    return int(popen.sentinel) if is_reliable else -1


def watch_parent() -> None:
    """In a worker: keeps `multiprocessing.parent_process()` true, without the pipe.

    A worker ends with its owner, so without pidfds a descriptor that is never readable serves.
    """
    parent: Any = multiprocessing.parent_process()
    if parent is not None and parent.sentinel is not None:
        pidfd = open_pidfd(parent.pid)
        _move(os.eventfd(0) if pidfd is None else pidfd, parent.sentinel)
