"""A queue between processes, in shared memory."""

import contextlib
import operator
import sys
from multiprocessing.reduction import ForkingPickler
from queue import Empty, Full
from typing import Any, Generic, TypeVar

from .._covey import RawQueue, decode, encode
from ._ipc_handle import IpcHandle

T = TypeVar("T")

if sys.version_info >= (3, 13):
    from queue import ShutDown as ShutDown
else:

    class ShutDown(Exception):
        """The queue has been shut down. From Python 3.13, this is `queue.ShutDown`."""

        __module__ = "covey"


def _dumps(value: object) -> Any:
    return ForkingPickler.dumps(value)


class Queue(IpcHandle[RawQueue], Generic[T]):
    """`multiprocessing.Queue` with no feeder thread, which survives a killed peer.

    An item is pickled and in the queue by the time that `put` returns. One that a killed consumer
    had already taken is lost. With a `maxsize` of zero or less, the queue has no bound.
    """

    __module__ = "covey"

    def __init__(self, maxsize: int = 0) -> None:
        self._maxsize = max(operator.index(maxsize), 0)
        self._closed = False
        self._hold(RawQueue(self._maxsize))

    def __getstate__(self) -> tuple[Any, ...]:
        if self._closed:
            raise self._refusal()
        return super().__getstate__()

    def _refusal(self) -> ValueError:
        return ValueError(f"Queue {self!r} is closed")

    def put(self, obj: T, block: bool = True, timeout: float | None = None) -> None:
        """Add an item, or raise `queue.Full`. One that cannot be pickled raises here."""
        if self._closed:
            raise self._refusal()
        data = encode(obj, _dumps)
        try:
            if not self._raw.put(data, timeout if block else 0):
                raise Full
        except EOFError:
            raise ShutDown from None

    def get(self, block: bool = True, timeout: float | None = None) -> T:
        """Take the oldest item, or raise `queue.Empty`."""
        if self._closed:
            raise self._refusal()
        try:
            data = self._raw.get(timeout if block else 0)
        except EOFError:
            raise ShutDown from None
        if data is None:
            raise Empty
        item: T = decode(data)
        return item

    def put_nowait(self, obj: T) -> None:
        """Add an item if there is room, or raise `queue.Full`."""
        self.put(obj, False)

    def get_nowait(self) -> T:
        """Take the oldest item if there is one, or raise `queue.Empty`."""
        return self.get(False)

    def qsize(self) -> int:
        """The number of items at this moment."""
        return self._raw.size()

    def empty(self) -> bool:
        """Whether there is no item at this moment."""
        return self._raw.size() == 0

    def full(self) -> bool:
        """Whether there is no room at this moment."""
        return 0 < self._maxsize <= self._raw.size()

    def shutdown(self, immediate: bool = False) -> None:
        """End the queue for every process, as `queue.Queue.shutdown` does for threads.

        `put` raises `ShutDown` from now on, and `get` once the queue is empty, also where they are
        waiting. With `immediate`, the items that are left are dropped.
        """
        self._raw.shutdown()
        with contextlib.suppress(EOFError):
            while immediate:
                self._raw.get(None)

    def close(self) -> None:
        """Refuse further calls of `put` and `get` on this object. Other processes go on."""
        self._closed = True

    def join_thread(self) -> None:
        """Do nothing: there is no feeder thread to wait for."""

    def cancel_join_thread(self) -> None:
        """Do nothing: a process that has put items can always exit at once."""
