"""An executor's map that goes through the program's own submit(), with a future for each task."""

import collections
import concurrent.futures
import functools
import itertools
import queue
import types
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from concurrent.futures.thread import BrokenThreadPool
from typing import TYPE_CHECKING, Any

from .. import _covey
from .._core._future import time_left

if TYPE_CHECKING:
    from .._checkpoint._recorder import Recorder


class SubmittedMap:
    """Has `submit` make a future for each of `tasks`, except for a cell with a stored result.

    If `gives_lists`, each task's result is a list, whose one item is the outcome.
    """

    def __init__(
        self,
        submit: Callable[[Any], Any],
        tasks: Iterator[Any],
        recorder: "Recorder | None",
        *,
        gives_lists: bool,
        return_exceptions: bool,
        unordered: bool,
    ) -> None:
        self.is_unwanted = False
        self._submit, self._tasks, self._recorder = submit, enumerate(tasks), recorder
        self._gives_lists, self._return_exceptions = gives_lists, return_exceptions
        # By index, until they are taken.
        self._futures: collections.OrderedDict[int, Any] = collections.OrderedDict()
        self._ended: queue.SimpleQueue[int] | None = queue.SimpleQueue() if unordered else None
        self._unfinished: set[int | None] = {None}  # for the recorder; None stands for the input

    def start(self, buffersize: int | None, deadline: float | None) -> Iterator[tuple[int, Any]]:
        """Gives the index of each task with its outcome."""
        outcomes = self._outcomes(deadline)
        try:
            if self._recorder:
                self._recorder.start(self)
                weakref.finalize(outcomes, self._abandon).atexit = False
            self._read(buffersize)
        except BaseException:
            self._abandon()
            raise
        return outcomes

    def _read(self, most: int | None) -> None:
        count = 0
        for index, task in itertools.islice(self._tasks, most):
            if self.is_unwanted:  # the recorder has failed
                break
            count += 1
            if self._recorder and type(task) is types.CellType:
                future: Any = concurrent.futures.Future()
                future.set_result([task.cell_contents] if self._gives_lists else task.cell_contents)
            else:
                future = self._submit(task)
            self._futures[index] = future
            if self._recorder or self._ended:
                self._unfinished.add(index)
                future.add_done_callback(functools.partial(self._note_end, index))
        if count != most:
            self._finish(None)

    def _note_end(self, index: int, future: Any) -> None:
        self._log(index, future)
        if self._ended:
            self._ended.put(index)
        self._finish(index)

    def _log(self, index: int, future: Any) -> None:
        if self._recorder and not future.cancelled() and future.exception() is None:
            self._recorder.log.append((index, self._result_of(future)))

    def _finish(self, index: int | None) -> None:
        self._unfinished.discard(index)
        if self._recorder and not self._unfinished:
            self._recorder.finish()

    def _result_of(self, future: Any) -> Any:
        return future.result()[0] if self._gives_lists else future.result()

    def _take(self, deadline: float | None) -> tuple[int, Any]:
        try:
            index = self._ended.get(True, time_left(deadline)) if self._ended else None
        except queue.Empty:
            raise TimeoutError from None
        index = next(iter(self._futures)) if index is None else index
        future = self._futures[index]
        try:
            if self._return_exceptions and _is_tasks_own(future.exception(time_left(deadline))):
                if self._recorder:
                    self._recorder.note_failure(index)
                return index, self._futures.pop(index).exception()
            future.result(time_left(deadline))
            self._log(index, future)  # its callback may be yet to run
            return index, self._result_of(self._futures.pop(index))
        finally:
            del future  # an exception's traceback refers to this frame

    def _outcomes(self, deadline: float | None) -> Iterator[tuple[int, Any]]:
        """Keeps no reference to a result that it has yielded, and cancels the rest when it ends."""
        try:
            while self._futures:
                self._read(1)
                yield self._take(deadline)
        finally:
            self.withdraw(False)
            self._futures.clear()

    def _abandon(self) -> None:
        self.is_unwanted = True
        self._tasks = enumerate(())
        self._finish(None)

    # A recorder calls these.

    def receive(self) -> None:
        """Futures need no help to end."""

    def withdraw(self, _stop: bool, /) -> None:
        self._abandon()
        for future in list(self._futures.values()):
            if not future.cancel() and isinstance(future, _covey.Task):
                future._give_up_retries()


def _is_tasks_own(error: BaseException | None) -> bool:
    is_pools = type(error) in (BrokenProcessPool, BrokenThreadPool)
    return not (error is None or is_pools or isinstance(error, KeyboardInterrupt))
