"""The callbacks of a Pool, and the order in which they and its results reach the program.

The standard Pool has one thread that takes each result and runs its callback. So when a call
returns, the callbacks of all that ended before it have run. Here any thread may receive a result.
To keep that order, the calls whose callbacks have yet to run form a chain. A later call takes its
turn in the callback thread, which first runs the callbacks of the earlier calls that have ended.
So that nothing hangs, it does not wait behind a callback that has been running for `_PATIENCE`.
"""

import contextlib
import functools
import queue
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias

from .._covey import Map, Submitter, Task
from .._errors import LOGGER
from .._rlock import RLock
from ._future import deadline_after, time_left

ErrorCallback: TypeAlias = Callable[[BaseException], object] | None

_PATIENCE = 2.0  # seconds
_LOOK_INTERVAL = 0.1


class _Result(Protocol):
    def _error(self) -> BaseException | None: ...
    def _get(self) -> Any: ...


class Chain:
    """A pool's turns that have callbacks. Only calls of one priority start in order."""

    def __init__(self) -> None:
        self.latest: dict[int, Turn] = {}  # by priority; empty while no callbacks are in use
        self.is_cut_off = False  # the pool has been terminated, and no further callback starts
        self.running_since: float | None = None  # when the running callback began
        self._lock = RLock()

    @property
    def is_blocked(self) -> bool:
        since = self.running_since
        return since is not None and time.monotonic() - since > _PATIENCE

    def append(self, turn: "Turn", priority: int) -> None:
        with self._lock:
            while (latest := self.latest.setdefault(priority, turn)) is not turn:
                turn.earlier = latest
                if self.latest[priority] is latest:  # or else a signal handler has appended one
                    self.latest[priority] = turn

    def latest_unfinished(self, priority: int) -> "Turn | None":
        with self._lock:
            turn = latest = self.latest.get(priority)
            while turn and turn.is_over:
                turn = turn.earlier
            if latest and not turn and self.latest[priority] is latest:
                del self.latest[priority]
            return turn

    def unfinished_work(self) -> list[Task | Map]:
        """The calls whose callbacks have yet to return."""
        with self._lock:  # or a callback could add a turn and end its own, both unseen
            turns = (turn for last in self.latest.copy().values() for turn in _unfinished(last))
            return [work for turn in turns if (work := turn._work)]


class Turn:
    """One call's turn in the callback thread. The call is ready only when that is over."""

    __slots__ = (
        "_due",
        "_followers",
        "_has_callbacks",
        "_submitter",
        "_waiters",
        "_work",
        "earlier",
        "is_over",
    )

    def __init__(
        self,
        submitter: Submitter,
        work: Task | Map,
        result: _Result,
        callback: Callable[[Any], object] | None,
        error_callback: ErrorCallback,
    ) -> None:
        self._submitter = submitter
        self._work: Task | Map | None = work
        self._due = [(result, callback, error_callback)]  # whoever takes it out calls back
        self._has_callbacks = bool(callback or error_callback)
        self._waiters: list[queue.SimpleQueue[None]] = []
        self._followers: tuple[Turn, ...] = ()  # later turns that its run() resumes
        self.is_over = False
        self.earlier = earlier_turn(submitter)

    def hold_later_calls(self) -> None:
        """For when its work has been accepted, and `post` or `run` is certain to be called."""
        if self._has_callbacks:
            self._submitter.core.turns.append(self, self._submitter.priority)

    def post(self, task: Task) -> None:
        """A watcher of the task. The hop to the callback thread is spared if it has no use."""
        for _, callback, error_callback in self._due.copy():
            is_due = callback if task._error() is None else error_callback
            if is_due or any(map(Turn._has_ended, _unfinished(self.earlier))):
                task._await_callback()
                self._submitter.core.callbacks.post(self.run)
            else:
                self._end()

    def run(self) -> None:
        if not self.is_over:
            for turn in reversed(list(_unfinished(self.earlier))):
                if turn._has_outcome():
                    turn._call_back()
                elif isinstance(turn._work, Map) and turn._work.has_ended:
                    # Another thread is receiving the map's results, and will then post its turn.
                    turn._followers += (self,)
                    return
            self._call_back()
        followers, self._followers = self._followers, ()
        for follower in followers:
            follower.run()

    def wait(self, timeout: float | None, *, for_later_call: bool = False) -> bool:
        if self.is_over:
            return True
        work = self._work
        if work and not self._has_callbacks and self._submitter.core.callbacks.is_current():
            return work._wait(timeout) if isinstance(work, Task) else work.wait(timeout)
        wakeup: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._waiters.append(wakeup)
        deadline, chain = deadline_after(timeout), self._submitter.core.turns
        try:
            while not (self.is_over or (for_later_call and chain.is_blocked)):
                if not self._has_callbacks and chain.is_blocked and self._has_outcome():
                    self._end()
                    break
                if (left := time_left(deadline)) == 0:
                    break
                if for_later_call or not self._has_callbacks:
                    left = min(left or _LOOK_INTERVAL, _LOOK_INTERVAL)
                with contextlib.suppress(queue.Empty):
                    wakeup.get(not self.is_over, left)
        finally:
            self._waiters.remove(wakeup)
        return self.is_over

    def _has_ended(self) -> bool:
        work = self._work
        return work.has_ended if isinstance(work, Map) else work is None or work._has_ended()

    def _has_outcome(self) -> bool:
        """It receives the results of a map, which is no work for a watcher."""
        work = self._work
        if isinstance(work, Map):
            work.receive()
            return work.complete
        return self._has_ended()

    def _call_back(self) -> None:
        try:
            result, callback, error_callback = self._due.pop()
        except IndexError:
            return
        chain: Chain = self._submitter.core.turns
        try:
            chain.running_since = time.monotonic()
            self._submitter.begin_callback(self._work)
            if chain.is_cut_off:
                return
            error = result._error()
            if error is None and callback:
                callback(result._get())
            elif error is not None and error_callback:
                error_callback(error)
        except BaseException:
            LOGGER.exception("exception calling callback")
        finally:
            chain.running_since = None
            self._end()

    def _end(self) -> None:
        self._due.clear()
        self._work = None
        self.is_over = True
        for wakeup in self._waiters.copy():
            wakeup.put(None)


def _unfinished(turn: Turn | None) -> Iterator[Turn]:
    """The turns from this one back that are not over. It unlinks the others."""
    while turn:
        while (earlier := turn.earlier) and earlier.is_over:
            turn.earlier = earlier.earlier
        if not turn.is_over:
            yield turn
        turn = earlier


def earlier_turn(submitter: Submitter) -> Turn | None:
    """The latest call whose callback a call that is made now may have to wait for."""
    chain: Chain = submitter.core.turns
    return chain.latest_unfinished(submitter.priority) if chain.latest else None


class _AfterCallbacks:
    """Makes an iterator of imap() give each item after the callbacks of the earlier calls."""

    _earlier: Turn | None

    def next(self, timeout: float | None = None) -> Any:
        deadline = deadline_after(timeout)
        try:
            item = super().next(timeout)  # type: ignore[misc]
        except Exception:
            self._await_callbacks(deadline)
            raise
        self._await_callbacks(deadline)
        return item

    __next__ = next

    def _await_callbacks(self, deadline: float | None) -> None:
        for turn in _unfinished(self._earlier):
            if turn._has_ended() and not turn._submitter.core.callbacks.is_current():
                turn.wait(time_left(deadline), for_later_call=True)


@functools.cache
def _after_callbacks(kind: type) -> type:
    return type(kind.__name__, (_AfterCallbacks, kind), {"__module__": kind.__module__})


def new_iterator(submitter: Submitter, kind: type, *arguments: Any) -> Iterator[Any]:
    """Makes the iterator of an imap(), which is kind(*arguments)."""
    earlier = earlier_turn(submitter)
    iterator: Any = (_after_callbacks(kind) if earlier else kind)(*arguments)
    if earlier:
        iterator._earlier = earlier
    return iterator  # type: ignore[no-any-return]
