"""The core of a pool of processes: starting, replacing and ending its workers.

The engine watches the workers and decides each task's fate. Two threads serve it here: the reaper
replaces workers, and the keeper (python/ext/keeper.c) settles tasks.
"""

import contextlib
import multiprocessing
import multiprocessing.resource_tracker
import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.process import BaseProcess
from typing import Any

from . import _chunks, _covey, _failures, _imports, _worker
from ._core import Core
from ._errors import TaskStopped, TimeLimitExceeded, for_engine, name_of, summarize
from ._main_module import InheritedNames
from ._options import Limits
from ._pickling import CallPickler

# Seconds for a worker to clean up, before it is killed.
_GRACE_AFTER_SIGTERM = 2.0
_GRACE_AFTER_CTRL_C = 1.0

# Bytes that cost more to send with each item than a task does.
_MUCH_IN_COMMON = 2048
# Items for each worker from which a pickle for each adds up to a delay that anybody notices.
_VERY_MANY = 4096

# Starting a process polls all others, and two threads must not read one exit status.
_children_lock = threading.RLock()


_workers: weakref.WeakSet[BaseProcess] = weakref.WeakSet()


def _disown_workers() -> None:
    """At its exit, a forked child would terminate the daemons that it takes for its own."""
    global _children_lock
    _children_lock = threading.RLock()
    multiprocessing.process._children.difference_update(_workers)  # type: ignore[attr-defined]
    _workers.clear()


os.register_at_fork(after_in_child=_disown_workers)


@contextlib.contextmanager
def _allowed_children() -> Iterator[None]:
    """A daemon may have no children, lest they be orphaned. These follow their owner."""
    config = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    with _children_lock:
        is_daemon = config.pop("daemon", False)
        try:
            yield
        finally:
            if is_daemon:
                config["daemon"] = True


@contextlib.contextmanager
def _ctrl_c_deferred(start_method: str) -> Iterator[set[signal.Signals]]:
    """Keeps Ctrl-C from a worker until it is ready. Gives the signals for it to unblock."""
    if start_method == "spawn":
        multiprocessing.resource_tracker.ensure_running()  # it would unblock the signal
    # A fork server would pass the mask on to every process that it ever starts.
    wanted = {signal.SIGINT} if start_method in ("fork", "spawn") else set()
    added = wanted - signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    try:
        yield added
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, added)


class ProcessCore(Core):
    broken_error = BrokenProcessPool
    exit_order = 1

    def __init__(
        self,
        *,
        is_executor: bool,
        size: float,
        start_method: str,
        new_process: Callable[..., BaseProcess],
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
        breaks: bool,
        max_pending: int,
        max_tasks: int,
        max_memory: int,
    ) -> None:
        self._start_method = start_method
        self._new_process = new_process
        self._pickler = CallPickler()
        self._initializer = (
            None
            if initializer is None
            else _worker.Initializer(initializer, initargs, self._pickler)
        )
        self._imports = _imports.Imports()
        self._recycles = max_tasks > 0
        self._places: dict[int, BaseProcess] = {}
        self._reaper: threading.Thread | None = None
        self._keeper: threading.Thread | None = None
        self._deserted = threading.Event()  # the last worker has left
        self._finished = threading.Event()
        self._signal_sent: signal.Signals | None = None
        super().__init__(
            is_executor=is_executor,
            processes=True,
            size=size,
            max_pending=max_pending,
            breaks=breaks,
            max_tasks=max_tasks,
            max_memory=max_memory,
        )

    @property
    def workers(self) -> list[BaseProcess]:
        return list(self._places.copy().values())

    def lane(self, limits: Limits) -> _covey.Lane:
        pickler = self._pickler
        return _covey.Lane(self, self.task_type, pickler.dumps, pickler.main_names, *limits)

    def map_lane(
        self, lane: _covey.Lane, function: Callable[..., Any], spread: bool, reusable: bool
    ) -> _covey.Lane:
        return lane.for_map(function, spread, reusable, self._pickler.dumps_repeatable)

    def needs_chunks(self, items: Iterable[Any], length: int) -> int | None:
        standard = _chunks.standard_size(length, self.size)
        if standard == 1:
            return None
        samples = _chunks.take(iter(items), 2) if _chunks.is_at_hand(items) else []
        if self._recycles or (samples and self._pickler.shared_size(*samples) > _MUCH_IN_COMMON):
            return standard
        if length < _VERY_MANY * self.size or (samples and all(map(_covey.is_plain, samples))):
            return None
        return standard // 16

    # Starting workers.

    def start_all(self) -> None:
        self._grow(self.size)

    def _grow(self, wanted: int) -> None:
        with self._lock:
            if self._reaper:
                self._start_workers(wanted - len(self._places))
            elif not self.closed:
                self._start_pool(wanted)
            self.started = len(self._places)

    def _start_pool(self, wanted: int) -> None:
        """Forking is safest before there are threads, so then all workers start at once."""
        forks = self._start_method == "fork"
        self._pickler.inherited = InheritedNames(forks)
        self._imports = _imports.Imports()
        self._keeper = keeper = threading.Thread(target=self.keep, name="covey-keeper", daemon=True)
        reaper = threading.Thread(
            target=self._reap, args=[keeper], name="covey-reaper", daemon=True
        )
        self._start_workers(self.size if forks else wanted)
        try:
            self._register_for_exit()
            self.supervise()
            keeper.start()
            reaper.start()
            self._reaper = reaper
        except BaseException as error:
            if reaper in threading.enumerate():  # Ctrl-C came while it was starting
                self._reaper = reaper
            else:
                self._give_up(error)
                self._reap(keeper)
            raise

    def _start_workers(self, count: int) -> None:
        """Starts all of them, as far as the engine wants any, or none."""
        started: dict[int, BaseProcess | None] = {}
        try:
            while len(started) < count and (ticket := self.reserve()):
                index = ticket[0]
                started[index] = None
                with _ctrl_c_deferred(self._start_method) as blocked, _allowed_children():
                    args = ticket[:3], _worker.Descriptors(ticket[3]), self._initializer
                    process = self._new_process(
                        target=_worker.work,
                        args=(*args, self.is_executor, blocked, self._imports.enclosing),
                    )
                    process.start()
                    started[index] = process
        except BaseException:
            self._discard(started)
            raise
        for index, worker in started.items():
            assert worker and worker.pid
            self._places[index] = worker
            _workers.add(worker)
            self.adopt(index, worker.pid)

    def _discard(self, started: dict[int, BaseProcess | None]) -> None:
        processes = [process for process in started.values() if process]
        for process in processes:
            process.terminate()
        for process in processes:
            process.join()
        for index in started:
            self.adopt(index, 0)

    def _give_up(self, error: BaseException) -> None:
        self.break_pool(for_engine(f"no worker could be started: {summarize(error)}"))

    # The reaper.

    def _reap(self, keeper: threading.Thread) -> None:
        while (index := self.next_ended()) is not None:
            self._replace(index)
        self.await_engine()
        self._deserted.set()
        if keeper.is_alive():
            keeper.join()
        self._initializer = None
        self.free_engine()
        self._retire()
        self._finished.set()

    def _replace(self, index: int) -> None:
        with self._lock:
            process = self._places.pop(index)
            with _children_lock:
                process.join()
                code = process.exitcode
            if code is None:
                self.reaped(index, 0, -1)
            else:
                self.reaped(index, max(0, -code), max(-1, code))
        if self._start_method == "fork" and (self.pending or not self.closed):
            self._imports.wait()
        with self._lock:
            try:
                self._start_workers(1)
            except Exception as error:
                if not self._places:
                    self._give_up(error)
            self.started = len(self._places)

    def _explain(
        self, status: int, detail: Any, function: object, pid: int, signal: int, exit_code: int
    ) -> BaseException | None:
        if isinstance(detail, tuple):
            return _failures.remote_error(function, _worker.Report(*detail), self.is_executor)
        if isinstance(detail, BaseException):
            return _failures.unreadable_result(function, detail)
        if status == _covey.OVERTIME:
            return TimeLimitExceeded(f"{name_of(function)}: {detail}")
        if status not in (_covey.CRASHED, _covey.STOPPED):
            return super()._explain(status, detail, function, pid, signal, exit_code)
        if status == _covey.STOPPED and self.is_executor and self._signal_sent:
            # The standard executor calls the victims of kill_workers() broken.
            detail = f"worker {pid} was killed by SIGKILL (signal 9) when the pool was stopped"
            return _failures.worker_died(function, detail, pid, 9, -1)
        if status == _covey.STOPPED or (not self.is_executor and signal == self._signal_sent):
            return TaskStopped(f"{name_of(function)} was stopped while it ran")
        return _failures.worker_died(function, detail, pid, signal, exit_code)

    # Ending workers.

    def _await_workers(self) -> None:
        with self._lock:
            reaper = self._reaper
            if not reaper:
                self._initializer = None
                self.free_engine()
        if reaper and self._await_end(None):
            reaper.join()

    def _await_end(self, timeout: float | None) -> bool:
        """Waits for as much of the pool's end as does not itself wait for this thread."""
        is_helper = threading.current_thread() in (self._keeper, self._reaper)
        if is_helper or self._lock._is_owned():  # type: ignore[attr-defined]
            return False
        if self.settling:
            self._deserted.wait(timeout)
            return False
        return self._finished.wait(timeout)

    def terminate_workers(self) -> None:
        if self.foreign:
            return
        self._signal_sent = signal.SIGTERM
        self._terminated |= not (self.is_executor or self.broken)
        self.shut_down(_covey.CANCEL)
        with self._lock:
            for process in self.workers:
                process.terminate()

    def kill_workers(self) -> None:
        self._signal_sent = self._signal_sent or signal.SIGKILL
        self.shut_down(_covey.STOP)

    def _kill_after(self, grace: float) -> None:
        if self.foreign or not self._reaper:
            return
        try:
            self._await_end(grace)
        finally:
            self.shut_down(_covey.STOP)
        self._await_workers()
        self.callbacks.join(grace)

    def terminate(self) -> None:
        self.terminate_workers()
        self._kill_after(_GRACE_AFTER_SIGTERM)

    def abort(self) -> None:
        self.shut_down(_covey.CANCEL)
        self._kill_after(_GRACE_AFTER_CTRL_C)
