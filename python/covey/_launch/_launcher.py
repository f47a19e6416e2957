"""Starting one pool's worker processes, and reaping them."""

import contextlib
import threading
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from .._covey import call_uninterrupted
from .._serialize import _imports
from .._serialize._call_pickler import CallPickler
from .._serialize._main_module import InheritedNames
from .._worker import _sentinels, _worker
from .._worker._native_threads import Limit
from . import _template
from ._preparation import Preparation

RUN_THE_SCRIPT_AGAIN = "spawn", "forkserver"


class Launcher:
    """Made just before the first worker. One thread uses it at a time."""

    def __init__(
        self,
        start_method: str,
        new_process: Callable[..., BaseProcess],
        pickler: CallPickler,
        forward_logging: bool,
        runs_script: bool,
        native_threads: Limit | None,
    ) -> None:
        is_fresh = start_method in RUN_THE_SCRIPT_AGAIN
        pickler.note_workers(InheritedNames(start_method == "fork", is_fresh and runs_script))
        self._new_process = new_process
        self._start_method = start_method
        self._native_threads = native_threads
        self._preparation = (
            Preparation(start_method, runs_script, native_threads) if is_fresh else None
        )
        self._template: _template.Template | None = None
        self._enclosing_imports = _imports.under_way()
        self._has_started = False
        self._latest: dict[int, tuple[object, BaseProcess]] = {}  # by slot, until it is reaped
        self._popens: dict[BaseProcess, Any] = {}  # until it is reaped, whatever the program closes
        self._receiver = None
        if forward_logging:
            from .._worker._forwarding import Receiver

            self._receiver = Receiver()

    def start(self, args: tuple[Any, ...]) -> tuple[BaseProcess, int]:
        """Gives the process, and a descriptor that is readable once it has ended, or -1.

        `args` are the first of `_worker.work`. The descriptor lasts until `reap`.
        """
        try:
            if self._start_method == "fork":
                return call_uninterrupted(self._start, args)
            return self._start(args)
        except BaseException:
            if self._template and not self._has_started and not self._popens:
                self._template.close()
                self._template = None
            raise

    def _start(self, args: tuple[Any, ...]) -> tuple[BaseProcess, int]:
        sender = self._receiver.sender if self._receiver else None
        process: Any = self._new_process(
            target=_worker.work,
            args=(*args, self._start_method, self._native_threads, self._enclosing_imports, sender),
        )
        slot = args[0][0]
        self._latest[slot] = args[0], process
        run = getattr(type(process), "run", None)  # A context may make any kind of object.
        runs_only_covey = run is BaseProcess.run and process._target is _worker.work
        if self._preparation:
            self._preparation.start(process, slot)
        elif not self._has_started:
            if self._start_method == "fork" and not self._template and _template.is_forked(process):
                self._template = _template.Template(process)
            process.start()
        elif not (self._template and self._template.start(process)):
            process.start()
        popen = self._popens[process] = getattr(process, "_popen", None)
        return process, _sentinels.economize(popen, runs_only_covey)

    def started_for(self, reservation: tuple[int, ...]) -> BaseProcess | None:
        """The process of a start() that was interrupted, if it had started by then."""
        its_reservation, process = self._latest.get(reservation[0], (None, None))
        return process if its_reservation == reservation and process and process.pid else None

    def forget(self, slot: int) -> None:
        self._latest.pop(slot, None)

    def end_first_starts(self) -> threading.Thread | None:
        """Later forks come from the template. Starts and gives the thread for logs, if any."""
        self._has_started = True
        return self._receiver.start() if self._receiver else None

    def reap(self, process: BaseProcess) -> tuple[int | None, int | None]:
        """Gives the pid and the exit code of a process that has ended. Either may be unknown."""
        popen = self._popens.pop(process, None) or getattr(process, "_popen", None)
        with contextlib.suppress(ValueError):  # the program has closed it
            process.join()
        if not popen:
            return None, None
        return popen.pid, None if getattr(popen, "status_is_lost", False) else popen.returncode

    def close(self) -> None:
        """After the last worker has been reaped."""
        if self._template:
            self._template.close()
        if self._receiver:
            self._receiver.finish()
