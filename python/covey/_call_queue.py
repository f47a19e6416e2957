"""A thread that makes calls one at a time, in order."""

import contextlib
import functools
import queue
import threading
import time
from collections.abc import Callable

from ._future import LOGGER

# Seconds after which a call counts as blocked, and that a wait for calls may take in all.
_STALL = 0.05
_PATIENCE = 1.0


class CallQueue:
    """The thread starts on first need. Without one, a call runs where it is posted."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._queue: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._closed = False
        self._busy_since: float | None = None
        self._listeners: set[queue.SimpleQueue[None]] = set()

    def post(self, call: Callable[[], object]) -> None:
        try:
            with self._lock:
                if not self._closed and (self._thread or self._start()):
                    self._queue.put(call)
                    return
        finally:
            self._finish_closing()
        _run(call)

    def poster(self, call: Callable[[], object]) -> Callable[[], None]:
        """A function that posts the call and runs no Python code, so that nothing interrupts it."""
        try:
            with self._lock:
                if not (self._closed or self._thread or self._start()):
                    raise RuntimeError("can't start new thread")
        finally:
            self._finish_closing()
        return functools.partial(self._queue.put, call)

    def close(self) -> None:
        """Lets the thread end after the calls that it has."""
        self._closed = True
        self._finish_closing()

    def _finish_closing(self) -> None:
        """Left to the lock's holder, if any: a signal handler there may wait for the closer."""
        if self._closed and self._lock.acquire(blocking=False):
            try:
                self._queue.put(None)
            finally:
                self._lock.release()

    def wait_unless_blocked(self, is_done: Callable[[], bool]) -> None:
        """Waits for a call's effect, but not behind one that blocks."""
        if self._thread is threading.current_thread():
            return
        wakeup: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._listeners.add(wakeup)
        try:
            began = now = time.monotonic()
            while not is_done() and now - began < _PATIENCE:
                if now - (self._busy_since or now) > _STALL:
                    return
                with contextlib.suppress(queue.Empty):
                    wakeup.get(timeout=_STALL)
                now = time.monotonic()
        finally:
            self._listeners.remove(wakeup)

    def join(self, timeout: float | None = None) -> None:
        if self._closed and self._thread and self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def _start(self) -> bool:
        thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the system has no more threads, or the interpreter is exiting
            return False
        self._thread = thread
        return True

    def _serve(self) -> None:
        try:
            with self._lock:
                if self._thread is not threading.current_thread():
                    return  # its start was interrupted
        finally:
            self._finish_closing()
        while call := self._queue.get():
            self._busy_since = time.monotonic()
            _run(call)
            del call
            self._busy_since = None
            for wakeup in self._listeners.copy():
                wakeup.put(None)


def _run(call: Callable[[], object]) -> None:
    try:
        call()
    except BaseException:
        LOGGER.exception("exception calling callback")
