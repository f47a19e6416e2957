"""A thread that makes calls one at a time, in order."""

import contextlib
import contextvars
import functools
import queue
import threading
import time
from collections.abc import Callable

from .._covey import call_uninterrupted
from .._errors import LOGGER

# Seconds after which a call counts as blocked, and that a wait for calls may take in all.
_STALL = 0.05
_PATIENCE = 1.0


# A call that has been posted. Whoever takes it out of the list makes it.
_Entry = list[Callable[[], object]]


class CallQueue:
    """The thread starts on first need. Without one, a call runs where it is posted.

    It has no lock, so a signal handler that interrupts any method may close and join it.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._context = contextvars.copy_context()  # and not that of whoever first needs the thread
        self._queue: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []  # only the first one serves
        self._closed = False
        self._busy_since: float | None = None
        self._listeners: set[queue.SimpleQueue[None]] = set()

    @property
    def _thread(self) -> threading.Thread | None:
        return self._threads[0] if self._threads else None

    def is_current(self) -> bool:
        return self._thread is threading.current_thread()

    def post(self, call: Callable[[], object]) -> None:
        entry = [call]
        if not self._closed and (self._threads or self._start()):
            self._queue.put(entry)
            if not self._closed:  # or else the thread may have left
                return
        _run(entry)

    def poster(self, call: Callable[[], object]) -> Callable[[], None]:
        """A function that posts the call and runs no Python code, so that nothing interrupts it."""
        if not (self._closed or self._threads or self._start()):
            raise RuntimeError("can't start new thread")
        return functools.partial(self._queue.put, [call])

    def close(self) -> None:
        """Lets the thread end after the calls that it has."""
        self._closed = True
        self._queue.put(None)

    def wait_unless_blocked(self, is_done: Callable[[], bool]) -> None:
        """Waits for a call's effect, but not behind one that blocks."""
        if self.is_current():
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

    def await_current_call(self) -> None:
        """Waits for the call that the thread is making, if any, and for none after it."""
        wakeup: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._listeners.add(wakeup)
        try:
            if self._busy_since is not None and not self.is_current():
                wakeup.get()
        finally:
            self._listeners.remove(wakeup)

    def join(self, timeout: float | None = None) -> None:
        if self._closed and self._thread and not self.is_current():
            self._thread.join(timeout)

    def _start(self) -> bool:
        thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
        try:
            # start() would turn a signal handler's exception into a KeyError.
            call_uninterrupted(self._context.copy().run, thread.start)
        except RuntimeError:  # the system has no more threads, or the interpreter is exiting
            return False
        self._threads.append(thread)
        return True

    def _serve(self) -> None:
        self._threads.append(threading.current_thread())  # its starter may have been interrupted
        if not self.is_current():
            return
        while (entry := self._queue.get()) is not None:
            self._busy_since = time.monotonic()
            _run(entry)
            self._busy_since = None
            for wakeup in self._listeners.copy():
                wakeup.put(None)


def _run(entry: _Entry) -> None:
    try:
        call = entry.pop()
    except IndexError:
        return
    try:
        call()
    except BaseException:
        LOGGER.exception("exception calling callback")
