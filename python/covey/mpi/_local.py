"""One rank's part in a pool: an ordinary core, whose jobs come from the rank's agent."""

import contextlib
import copy
import multiprocessing
import pickle
import queue
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _covey_mpi
from .._native_threads import Limit
from .._pickling import CallPickler
from .._processes import ProcessCore
from .._queue import Queue, ShutDown
from . import _setup

if TYPE_CHECKING:
    from .._forwarding import Sender

_MOST_RECORDS = 1000  # in a message, and waiting for one


class Settings(NamedTuple):
    """A pool, as rank 0 describes it to all."""

    workers: list[int]  # by rank, as is the next
    cpus: list[int]
    options: dict[str, Any]  # for each rank's core
    native_threads: int | None
    log_sender: "Sender | None"  # with no queue
    setup: _setup.Setup


class _RankCore(ProcessCore):
    """Its end is the coordinator's to order, also when the interpreter exits."""

    runs_script = False

    def __init__(self, size: int, setup: _setup.WorkerSetup, options: dict[str, Any]) -> None:
        super().__init__(
            **{**options, "is_executor": False},
            size=size,
            start_method="spawn",
            new_process=multiprocessing.get_context("spawn").Process,
            initializer=None,
            initargs=(),
            max_pending=0,
            forward_logging=False,
            native_threads=0,
            pickler=CallPickler(),
        )
        self.is_executor = options["is_executor"]  # its workers report errors as that kind does
        self._initializer = setup

    def _before_start(self) -> int:
        self._open_launcher()
        return self.size

    def _register_for_exit(self) -> None:
        pass


class Part:
    """It has no workers until start(), and lends their pool until finish()."""

    def __init__(self) -> None:
        self.lent: object | None = None
        self._core: _RankCore | None = None
        self._snapshot: object = None
        self._records: Queue[tuple[Any, ...]] | None = None
        self._relay: threading.Thread | None = None

    def start(self, number: int, place: str, settings: Settings) -> None:
        size, chosen = settings.workers[number], settings.native_threads
        if size == 0:
            return
        share = max(1, settings.cpus[number] // size)
        limit = None if chosen == 0 else Limit(chosen or share, bool(chosen))
        if sender := copy.copy(settings.log_sender):
            self._records = sender.queue = Queue(_MOST_RECORDS)
        self._snapshot = snapshot = _setup.snapshot_of(settings.setup)
        setup = _setup.WorkerSetup(place, bytes(snapshot), limit, sender)
        self._core = _RankCore(size, setup, settings.options)
        self.lent = self._core.lend()

    def send_logs(self, comm: int) -> None:
        """Rank 0 gets lists of records, and at last an empty one."""
        if self._records is not None:
            self._relay = threading.Thread(
                target=_relay, args=(self._records, comm), name="covey-logging", daemon=True
            )
            self._relay.start()

    def terminate_workers(self) -> None:
        core = self._core
        for process in core.workers if core else ():
            process.terminate()

    def finish(self) -> None:
        self.lent = None
        if self._core:
            self._core.kill_workers()  # it has some left only if the pool never opened
            self._core.join()
        if self._records is not None:
            self._records.shutdown()
        if self._relay:
            self._relay.join()
        self._core = self._snapshot = self._records = None


def _relay(records: Queue[tuple[Any, ...]], comm: int) -> None:
    while True:
        batch = []
        with contextlib.suppress(ShutDown, queue.Empty):
            batch.append(records.get())
            while len(batch) < _MOST_RECORDS:
                batch.append(records.get_nowait())
        _covey_mpi.send(comm, pickle.dumps(batch))
        if not batch:
            return
