"""One rank's part in a pool: an ordinary core, whose jobs come from the rank's agent."""

import contextlib
import copy
import functools
import itertools
import multiprocessing
import os
import pickle
import queue
import signal
import threading
from collections.abc import Iterator
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from .. import _covey_mpi
from .._core._processes import ProcessCore
from .._ipc._queue import Queue, ShutDown
from .._serialize._call_pickler import CallPickler
from .._worker._native_threads import Limit
from . import _setup

if TYPE_CHECKING:
    from .._worker._forwarding import Sender

_MOST_RECORDS = 1000  # in a message, and waiting for one


class Settings(NamedTuple):
    """A pool, as rank 0 describes it to all."""

    workers: list[int]  # by rank, as are the next two
    cpus: list[int]
    hosts: list[str]
    first_identity: int
    options: dict[str, Any]  # for each rank's core
    native_threads: int | None
    log_sender: "Sender | None"  # with no queue
    trace: str  # the path in COVEY_TRACE, or nothing
    setup: _setup.Setup


def _identities(settings: Settings, number: int) -> Iterator[int]:
    """Programs seed generators and pick devices by these, so no two in a pool are the same."""
    first = settings.first_identity + sum(settings.workers[:number])
    for start in itertools.count(first, sum(settings.workers)):
        yield from range(start, start + settings.workers[number])


def _first_indexes(settings: Settings, number: int) -> tuple[int, int]:
    """Those of a rank's first worker: in the pool, and on its machine."""
    earlier = list(zip(settings.workers[:number], settings.hosts, strict=False))
    on_this_host = (count for count, host in earlier if host == settings.hosts[number])
    return sum(count for count, _ in earlier), sum(on_this_host)


def _new_process(is_executor: bool, identities: Iterator[int], **options: Any) -> BaseProcess:
    """As the standard pools would name and mark it."""
    process: Any = multiprocessing.get_context("spawn").Process(**options, daemon=not is_executor)
    process._identity = (identity := next(identities),)
    process.name = f"Spawn{'Process' if is_executor else 'PoolWorker'}-{identity}"
    return cast(BaseProcess, process)


class _RankCore(ProcessCore):
    """Its end is the coordinator's to order, also when the interpreter exits."""

    runs_script = False

    def __init__(self, number: int, setup: _setup.WorkerSetup, settings: Settings) -> None:
        options, identities = settings.options, _identities(settings, number)
        super().__init__(
            **{**options, "is_executor": False},
            size=settings.workers[number],
            start_method="spawn",
            new_process=functools.partial(_new_process, options["is_executor"], identities),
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
        if number != 0:
            os.environ["COVEY_TRACE"] = settings.trace
        self._snapshot = snapshot = _setup.snapshot_of(settings.setup)
        first_indexes = _first_indexes(settings, number)
        setup = _setup.WorkerSetup(place, first_indexes, bytes(snapshot), limit, sender)
        self._core = _RankCore(number, setup, settings)
        self.lent = self._core.lend()

    def send_logs(self, comm: int) -> None:
        """Rank 0 gets lists of records, and at last an empty one."""
        if self._records is not None:
            self._relay = threading.Thread(
                target=_relay, args=(self._records, comm), name="covey-logging", daemon=True
            )
            self._relay.start()

    def terminate_workers(self) -> None:
        if core := self._core:
            core._signal_sent = signal.SIGTERM  # so that their deaths are not logged
            core._send_sigterm()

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
