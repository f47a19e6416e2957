"""A thread that runs errands one at a time, in order."""

import queue
import threading
from collections.abc import Callable

from ._future import LOGGER


class Errands:
    """The thread starts on first need. Once there can be none, an errand runs where it is posted."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._queue: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._closed = False

    def post(self, errand: Callable[[], object]) -> None:
        with self._lock:
            if not self._closed and (self._thread or self._start()):
                self._queue.put(errand)
                return
        _run(errand)

    def close(self) -> None:
        """Lets the thread end after the errands that it has."""
        with self._lock:
            self._closed = True
            self._queue.put(None)

    def join(self, timeout: float | None = None) -> None:
        if self._thread and self._thread is not threading.current_thread():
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
        while errand := self._queue.get():
            _run(errand)
            del errand


def _run(errand: Callable[[], object]) -> None:
    try:
        errand()
    except BaseException:
        LOGGER.exception("exception calling callback")
