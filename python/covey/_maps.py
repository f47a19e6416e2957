"""Feeding Pool's maps to the workers, a bounded way ahead of them."""

import collections
import itertools
import queue
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from . import _chunks, _covey, _entries, _progress
from ._core import Core
from ._covey import Lane, Task
from ._errors import TaskStopped
from ._signals import is_interruption

_BATCHES_AHEAD = 2
_SHORTEST_PAUSE = 0.001
_LONGEST_PAUSE = 0.05


class Feed:
    """A map's items on their way to a pool, which stays open for them."""

    def __init__(
        self,
        lane: Lane,
        function: Callable[..., Any],
        iterable: Iterable[Any],
        spread: bool,
        chunksize: int,
        reusable: bool,
    ) -> None:
        self.core: Core = lane.core
        self.thread: int | None = None
        self.chunked = chunksize > 1
        self.batch_size = max(_chunks.BATCH, 16 * self.core.size)
        self.is_short = (_chunks.is_at_hand(iterable) and isinstance(iterable, Sized)) and len(
            iterable
        ) <= self.batch_size
        self._items = _lazily(iterable, chunksize if self.chunked else None)
        self._markers: collections.deque[Task] = collections.deque()
        self._unmarked = 0

        # Where the caller sets the tasks, each gets a function of its own, as it always has.
        reusable = reusable or isinstance(function, types.FunctionType)
        if self.chunked:
            function, spread = _chunks.for_chunks(function, spread), False
        self._function = function
        self._lane: Lane = self.core.map_lane(lane, function, spread, reusable)

    def hurry(self) -> None:
        pass

    def _let_go(self) -> None:
        self.core.release(self)  # first, since what is dropped next may wait for the pool's end
        del self._lane, self._function, self._items

    def _submit(self, how: Callable[..., None], *items: Any) -> None:
        try:
            return how(self._lane, self._function, *items)
        except ValueError:
            if not self.core.closed:
                raise
        raise TaskStopped("the pool was terminated before the map had submitted every item")

    def _await_room(
        self, count: int, last: Task, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """Waits for an earlier batch, unless a slow task in it would leave workers idle."""
        if self.is_short:
            return  # this is the caller's thread, and there are no more items
        self._unmarked += count
        if self._unmarked >= self.batch_size:
            self._unmarked = 0
            self._markers.append(last)
        pause = _SHORTEST_PAUSE
        marker = self._markers.popleft() if len(self._markers) > _BATCHES_AHEAD else None
        while (marker and self.core.pending > self.batch_size) or self.core.backlog:
            if (marker or last)._wait(pause):
                if not marker:
                    break
                marker = None
            meanwhile()
            pause = min(2 * pause, _LONGEST_PAUSE)


def _lazily(iterable: Iterable[Any], chunksize: int | None) -> Iterator[Any]:
    """Even iter() is left to the feeder, since its failure is an outcome of the map."""
    items = iter(iterable) if _chunks.is_at_hand(iterable) else itertools.chain(iterable)
    return items if chunksize is None else _chunks.chunks(items, chunksize)


class ListFeed(Feed):
    """The work of map() and starmap(). One thread at a time drives it; any may stop it."""

    def __init__(
        self,
        lane: Lane,
        function: Callable[..., Any],
        iterable: Iterable[Any],
        spread: bool,
        chunksize: int | None,
        progress: bool,
        may_chunk: bool,
    ) -> None:
        items = iterable if isinstance(iterable, Sized) else list(iterable)
        self.length = len(items)
        if self.length == 0:
            chunksize = 1
        elif chunksize is not None and chunksize < 1:
            raise ValueError(f"Chunksize must be 1+, not {chunksize!r}")
        share = 1 if chunksize else _chunks.standard_size(self.length, lane.core.size)
        reusable = chunksize is None
        if chunksize is None and may_chunk:
            chunksize = lane.core.needs_chunks(items, self.length)
        super().__init__(lane, function, items, spread, chunksize or 1, reusable)
        self.error: BaseException | None = None
        self._feed_error: Exception | None = None  # it ranks after every entry's
        self.chunksize = chunksize or 1
        self._bar = _progress.new_bar(self.length) if progress else None
        self._results: list[Any] = []
        self._entries: list[Any] = []  # submitted and not gathered
        self._stragglers: list[Task] = []  # still running, after a failure next to them
        self._position = 0  # of the first of `_entries`, among all
        self._taken = 0
        self._may_sprint = _chunks.is_at_hand(items) and not self.chunked
        self._fed = False
        self._stopped = False

        # The standard Pool gives a chunk up at its first failure, and so does this.
        self._share = share if chunksize is None else 1

    def feed(self, then: Callable[[], None] = lambda: None) -> None:
        """The pool stays open until `then` has returned too."""
        self.thread = threading.get_ident()
        try:
            self._submit_all()
            then()
        finally:
            self._let_go()

    def _submit_all(self) -> None:
        try:
            while not self._stopped and (count := self._submit_batch()):
                self._await_room(count, self._entries[-1], self._gather)
                self._gather()
            if self._stopped:
                self._stop_tasks()
                raise TaskStopped("the map was stopped")
        except Exception as error:
            if is_interruption(error):
                raise
            self._feed_error = error
        finally:
            self._fed = True

    def _submit_batch(self) -> int:
        if self._taken < self._position:
            collections.deque(itertools.islice(self._items, self._position - self._taken), 0)
            self._taken = self._position
        size = max(1, self.batch_size // self.chunksize)
        before = len(self._entries)
        if self._may_sprint and 0 < self._taken < self.length:
            self._submit(_entries.submit_batch, self._items, size, self._entries)
        elif batch := _chunks.take(self._items, size):
            self._submit(Lane.submit_each, batch, self._entries)
        count = len(self._entries) - before
        self._taken += count
        return count

    def _fail(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error

    def _gather(self) -> None:
        entries = self._entries
        index = 0
        while (index := _covey.gather(entries, index, self._results)) < len(entries):
            if not entries[index].done():
                break
            if (error := entries[index].exception()) is not None:
                self._fail(error)
                end = index + self._share - (self._position + index) % self._share
                tasks = _entries.tasks_among(entries[index:end])
                self._stragglers += [task for task in tasks if not (task.cancel() or task.done())]
                index = end
        del entries[:index]
        self._position += index
        if self._bar is not None:
            self._bar.update(min(self._position * self.chunksize, self.length) - self._bar.n)

    def next_unended(self) -> Task | None:
        """After feed(): a task to wait for, or None when the map is over."""
        self._gather()
        while self._stragglers and self._stragglers[-1].done():
            self._stragglers.pop()
        if self._entries:
            return self._entries[0]  # type: ignore[no-any-return]
        if self._stragglers:
            return self._stragglers[-1]
        if self._feed_error is not None:
            self._fail(self._feed_error)
            self._feed_error = None
        return None

    def tasks_left(self) -> int:
        return max(0, -(-self.length // self.chunksize) - self._position)

    def results(self) -> list[Any]:
        return list(itertools.chain.from_iterable(self._results)) if self.chunked else self._results

    def run(self) -> list[Any]:
        try:
            self.core.hold(self, self.feed)
            if self._entries:
                self._entries[-1]._wait(_SHORTEST_PAUSE)  # one wake-up for many small tasks
            while task := self.next_unended():
                task._wait()
        finally:
            for task in _entries.tasks_among(self._entries):
                task.cancel()
            if self._bar is not None:
                self._bar.close()
        if self.error is None:
            return self.results()
        try:
            raise self.error
        finally:
            self.error = None  # its traceback refers to this frame

    def _stop_tasks(self) -> bool:
        """The last go first, or they would start in the place of those that are stopped."""
        tasks = _entries.tasks_among(self._stragglers + self._entries)
        stopped = [task.stop() for task in reversed(tasks)]
        return any(stopped)

    def stop(self) -> bool:
        self._stopped = True
        was_feeding = not self._fed
        return self._stop_tasks() or was_feeding


class StreamFeed(Feed):
    """The work of imap() and imap_unordered().

    It puts each task in `arrivals`, at once or when it ends; a failure of the feed itself goes
    there too, and at last the number of all these.
    """

    _ONE_MORE, _ALL, _NO_MORE = range(3)

    def __init__(
        self,
        lane: Lane,
        function: Callable[..., Any],
        iterable: Iterable[Any],
        chunksize: int,
        buffersize: int | None,
        ordered: bool,
    ) -> None:
        if chunksize < 1:
            raise ValueError(f"Chunksize must be 1+, not {chunksize!r}")
        super().__init__(lane, function, iterable, False, chunksize, False)
        self.arrivals: queue.SimpleQueue[Task | BaseException | int] = queue.SimpleQueue()
        self._ordered = ordered
        self._step = self.batch_size if _chunks.is_at_hand(iterable) and not self.chunked else 1
        self._credit = buffersize
        self._permits: queue.SimpleQueue[int] = queue.SimpleQueue()

    def allow_one_more(self) -> None:
        if self._credit is not None:
            self._permits.put(self._ONE_MORE)

    def hurry(self) -> None:
        self._permits.put(self._ALL)

    def abandon(self) -> None:
        self._permits.put(self._NO_MORE)

    def _next_batch(self) -> list[Any]:
        while self._credit == 0 or (self._credit and not self._permits.empty()):
            permit = self._permits.get()
            if permit == self._NO_MORE:
                return []
            self._credit = self._credit + 1 if permit == self._ONE_MORE else None
        if self._credit is None:
            return _chunks.take(self._items, self._step)
        batch = _chunks.take(self._items, min(self._step, self._credit))
        self._credit -= len(batch)
        return batch

    def start(self) -> None:
        self.core.hold(self, self._start)

    def _start(self) -> None:
        if self._credit is not None:  # it waits for its consumer, and must hold up no other map
            threading.Thread(target=self._feed, name="covey-feeder", daemon=True).start()
        elif self.is_short:
            self._feed()
        else:
            self.core.feeder.post(self._feed)

    def _feed(self) -> None:
        put = self.arrivals.put
        count = 0
        self.thread = threading.get_ident()
        try:
            while batch := self._next_batch():
                tasks: list[Task] = []
                try:
                    self._submit(Lane.submit_each, batch, tasks)
                finally:
                    del batch
                    for task in tasks:
                        if self._ordered or not task._watch(put):
                            put(task)
                        count += 1
                self._await_room(len(tasks), tasks[-1])
        except BaseException as error:
            put(error)
            count += 1
            if not isinstance(error, Exception) or is_interruption(error):
                raise
        finally:
            put(count)
            self._let_go()
