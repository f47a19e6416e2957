"""The core of a pool of processes: starting, replacing and ending its workers.

The engine watches the workers, decides each task's fate, and says when to start a worker. Two
threads serve it here: the reaper reaps and starts workers, and the service thread
(python/ext/pool/service.c) receives outcomes.
"""

import _signal  # type: ignore[import-not-found]
import multiprocessing
import multiprocessing.resource_tracker
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.process import BaseProcess
from typing import Any

from .. import _covey
from .._errors import LOGGER, TaskStopped, name_of
from .._launch._launcher import Launcher
from .._rlock import RLock
from .._serialize import _descriptors
from .._serialize._call_pickler import CallPickler
from .._worker import _native_threads, _worker
from . import _failures, _options, _startup, _summary
from ._core import Core
from ._options import Limits

# Seconds for a worker to clean up, before it is killed.
_GRACE_AFTER_SIGTERM = 2.0
_GRACE_AFTER_CTRL_C = 1.0

# Starting a process polls all others, and two threads must not read one exit status.
_children_lock = RLock()


_workers: set[BaseProcess] = set()  # of all pools, until they are reaped


def _disown_workers() -> None:
    """At its exit, a forked child would terminate the daemons that it takes for its own."""
    global _children_lock
    _children_lock = RLock()
    multiprocessing.process._children.difference_update(_workers)  # type: ignore[attr-defined]
    _workers.clear()


os.register_at_fork(after_in_child=_disown_workers)


def _is_measuring_coverage() -> bool:
    """Idle workers then leave by themselves. SIGTERM would lose their data, or print tracebacks."""
    measurement = getattr(sys.modules.get("coverage"), "Coverage", None)
    return measurement is not None and measurement.current() is not None


class ProcessCore(Core):
    broken_error = BrokenProcessPool
    exit_order = 1
    runs_script = True  # under the start methods that do

    def __init__(
        self,
        *,
        is_executor: bool,
        size: float,
        start_method: str,
        new_process: Callable[..., BaseProcess],
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
        breaks: bool | None,
        max_pending: int,
        idle_timeout_ns: int,
        max_tasks: int,
        max_memory: int,
        init_time_limit_ns: int,
        forward_logging: bool,
        native_threads: int | None,
        pickler: CallPickler,
        backend: object = None,
    ) -> None:
        self._start_method = start_method
        self._new_process = new_process
        self.pickler = pickler
        self._initializer: Callable[[], None] | None = (
            None
            if initializer is None
            else _worker.Initializer(initializer, initargs, self.pickler)
        )
        self._counts_locks = breaks is None
        self._forward_logging = forward_logging
        self._launcher: Launcher | None = None
        self.recycles = max_tasks > 0
        self._helpers: dict[str, threading.Thread] = {}
        self._signal_sent: signal.Signals | None = None
        super().__init__(
            is_executor=is_executor,
            processes=True,
            size=size,
            max_pending=max_pending,
            idle_timeout_ns=idle_timeout_ns,
            breaks=bool(breaks),
            max_tasks=max_tasks,
            max_memory=max_memory,
            backend=backend,
        )
        self._init_time_limit_ns = init_time_limit_ns
        if backend is None:
            self.limit_initializers(init_time_limit_ns)
        # It may import a module, and CPython can leave an interrupted import's lock held.
        self._native_threads = _covey.call_uninterrupted(
            lambda forks: _native_threads.limit_for(native_threads, self.size, forks),
            start_method == "fork",
        )
        self._by_slot: list[BaseProcess | None] = [None] * self.size  # the extension fills it in

    @property
    def workers(self) -> list[BaseProcess]:
        return [process for process in self._by_slot.copy() if process is not None]

    def submitter(self, limits: Limits) -> _covey.Submitter:
        pickler = self.pickler
        retry_on = b"\n".join(_worker.names_of_classes(limits.retry_on))
        recipes = pickler.recipes if pickler.is_local else {}  # a rank needs a copy of each
        return self._new_submitter(limits, pickler.dumps(), pickler.main_names, retry_on, recipes)

    def _initializer_error(self, why_broken: str) -> BaseException | None:
        return _startup.initializer_error(why_broken, self._init_time_limit_ns, self.is_executor)

    def lend_initializer(self) -> object:
        initializer = self._initializer
        return initializer.call.lend() if isinstance(initializer, _worker.Initializer) else None

    def resize(self, workers: int) -> int:
        missing = _options.pool_size(workers, _covey.MOST_WORKERS) - len(self._by_slot)
        self._by_slot.extend([None] * missing)
        return super().resize(workers)

    # Starting workers. python/ext/pool/start.c calls these, and deals with their failures.

    def _before_start(self) -> int:
        """Forking is safest before there are threads, so then all workers start at once."""
        _summary.note_start(self)
        self._open_launcher()
        if self.is_executor and self._initializer:
            self.keep_state()
        return self.size if self._start_method == "fork" or self.starts_all_workers else 1

    def _open_launcher(self) -> None:
        if self._launcher:  # from a start that failed
            self._launcher.close()
        self._launcher = Launcher(
            self._start_method,
            self._new_process,
            self.pickler,
            self._forward_logging,
            self.runs_script,
            self._native_threads,
        )

    def _start_if_wanted(self) -> None:
        with _children_lock:
            self.start_process()

    def _start_process(self, params: tuple[Any, ...]) -> tuple[int | None, int, BaseProcess]:
        """A signal handler can raise at any call, and on entering any function written in Python.

        So each change is made inside the `try`, and undone without such a function.
        """
        launcher = self._launcher
        assert launcher
        if self._start_method == "spawn":
            multiprocessing.resource_tracker.ensure_running()  # it would unblock SIGINT
        mask = _signal.pthread_sigmask(signal.SIG_BLOCK, ())
        # Ctrl-C is kept from a worker until it is ready. But a fork server would pass the mask on
        # to every process that it ever starts.
        blocked = {signal.SIGINT} - mask if self._start_method in ("fork", "spawn") else set()
        fds, depot = _worker.Descriptors(params[3]), _descriptors.depot_of(self)
        args = params[:3], fds, depot, self._initializer, self.is_executor
        config = multiprocessing.current_process()._config  # type: ignore[attr-defined]
        with _children_lock:
            is_daemon = config.get("daemon")
            try:
                # A daemon may have no children, lest they be orphaned. These follow their owner.
                config.pop("daemon", None)
                _signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
                process, sentinel = launcher.start(
                    (*args, blocked, self._counts_locks, self._init_time_limit_ns)
                )
            finally:
                if is_daemon:
                    config["daemon"] = True
                _signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _workers.add(process)
        return getattr(process, "pid", None), sentinel, process

    def _recover_start(self, params: tuple[Any, ...]) -> tuple[int | None, int, BaseProcess] | None:
        """After an exception in the above. Ctrl-C mostly comes when the process has started."""
        process = self._launcher.started_for(params[:3]) if self._launcher else None
        if process is None:
            return None
        _workers.add(process)
        return process.pid, -1, process

    def _undo_start(self, started: tuple[int | None, int, BaseProcess]) -> None:
        """The engine cannot watch this process, which may have no pid."""
        assert self._launcher
        process = started[2]
        process.terminate()
        self._launcher.reap(process)
        _workers.discard(process)

    def _after_start(self, _: int) -> None:
        """It is called again after an interruption. The first thread to be listed is the reaper."""
        assert self._launcher
        self._register_for_exit()
        if log_thread := self._launcher.end_first_starts():
            self._helpers["logging"] = log_thread
        self._start_reaper()

    def _start_reaper(self) -> None:
        thread = threading.Thread(target=self._run_reaper, name="covey-reaper", daemon=True)
        thread.start()
        self._helpers.setdefault("reaper", thread)

    def _after_failed_start(self, _: int) -> None:
        """The pool is broken, and has no reaper."""
        self._reap_all()
        self._release()

    # The reaper.

    def _run_reaper(self) -> None:
        thread = threading.current_thread()
        if self._helpers.setdefault("reaper", thread) is not thread:
            return
        service = threading.Thread(target=self.serve, name="covey-service", daemon=True)
        self._helpers["service"] = service
        try:
            service.start()
        except RuntimeError:
            self.break_pool(b"the pool is broken: the system refused it a thread")
        self._reap_all()
        if service.is_alive():
            service.join()
        self.receive()
        self._release()

    def _reap_all(self) -> None:
        while (index := self.next_event()) is not None:
            if index >= 0:
                self._reap(index)
            else:
                self._start_if_wanted()
        self.await_end(_covey.NO_WORKERS, None)
        self.advance_cleanup(_covey.REAPED)

    def _reap(self, index: int) -> None:
        process, self._by_slot[index] = self._by_slot[index], None
        pid = code = None
        if process is not None and self._launcher:
            with _children_lock:
                pid, code = self._launcher.reap(process)
            _workers.discard(process)
        if self._launcher:
            self._launcher.forget(index)
        signal_and_code = (0, -1) if code is None else (max(0, -code), max(-1, code))
        idle_death = self.reaped(index, *signal_and_code)
        if idle_death and pid and not self._signal_sent:
            LOGGER.warning("A pool's worker, process %d, %s while it was idle", pid, idle_death)

    def _serve_leases(self) -> None:
        """The service thread calls it."""
        _descriptors.start_serving()

    def _release(self) -> None:
        _descriptors.drop_deposits(self)
        self._initializer = None
        self.pickler.recipes.clear()
        if self._launcher:
            self._launcher.close()
        super()._release()

    def _error_for(
        self, status: int, detail: Any, function: object, facts: tuple[Any, ...]
    ) -> BaseException | None:
        if isinstance(detail, tuple):
            return _failures.remote_error(function, _worker.Report(*detail), self.is_executor)
        if isinstance(detail, BaseException):
            return _failures.unreadable_result(function, detail)
        attempt = _failures.Attempt(*facts)
        if status == _covey.OVERTIME or (status == _covey.FAILED and attempt.signal):
            error = _failures.limit_exceeded(function, detail, attempt, status)
            return _failures.with_stack(error, attempt.pid, attempt.stack_dump, self.is_executor)
        if status not in (_covey.CRASHED, _covey.STOPPED):
            return super()._error_for(status, detail, function, facts)
        if status == _covey.STOPPED and self.is_executor and self._signal_sent:
            # The standard executor calls the victims of kill_workers() broken.
            detail = (
                f"worker {attempt.pid} was killed by SIGKILL (signal 9) when the pool was stopped"
            )
            return _failures.worker_died(function, detail, attempt._replace(signal=9))
        if status == _covey.STOPPED or (
            not self.is_executor and attempt.signal == self._signal_sent
        ):
            return TaskStopped(f"{name_of(function)} was stopped while it ran")
        error = _failures.worker_died(function, detail, attempt)
        return _failures.with_stack(error, attempt.pid, attempt.stack_dump, self.is_executor)

    # Ending workers.

    def _catch_up(self) -> None:
        if self.finished and "reaper" not in self._helpers:  # in this order: a start lists it
            self._release()

    def _await_workers(self) -> None:
        if self._await_cleanup(None) and (reaper := self._helpers.get("reaper")):
            reaper.join()

    def _await_cleanup(self, timeout: float | None) -> bool:
        """Waits for as much of the pool's end as does not itself wait for this thread."""
        if self.starting or threading.current_thread() in self._helpers.copy().values():
            return False
        if not self.await_end(_covey.NO_WORKERS, timeout):
            return False
        self._catch_up()
        if self.receiving:
            self.await_end(_covey.REAPED, timeout)
            return False
        return self.await_end(_covey.RELEASED, timeout)

    def terminate_workers(self) -> None:
        if self.foreign:
            return
        self._signal_sent = signal.SIGTERM
        self._terminated |= not (self.is_executor or self.broken)
        self.shut_down(_covey.CANCEL)
        self._send_sigterm()

    def _send_sigterm(self) -> None:
        spared = self._idle_pids() if _is_measuring_coverage() else set()
        for process in self.workers:
            if process.pid not in spared:
                process.terminate()

    def _idle_pids(self) -> set[int]:
        return {worker.pid for worker in self.stats().workers if not worker.busy}

    def kill_workers(self) -> None:
        self._signal_sent = self._signal_sent or signal.SIGKILL
        self.shut_down(_covey.STOP)

    def _kill_after(self, grace: float) -> None:
        if self.foreign or sys.is_finalizing():
            return
        try:
            self._await_cleanup(grace)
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
