"""The core that the program on rank 0 submits to. Its back end is the engine's coordinator."""

import multiprocessing
import pickle
import threading
from collections.abc import Callable
from typing import Any

from .. import _covey, _covey_mpi
from .._core import _summary
from .._core._options import Limits
from .._core._processes import ProcessCore
from .._worker._forwarding import Receiver
from ._local import Part


class Logs:
    """Rank 0's end of forward_logging, on a communicator of its own."""

    def __init__(self, receiver: Receiver, comm: int, senders: int) -> None:
        self._receiver = receiver
        self._comm = comm
        self._thread = threading.Thread(
            target=self._run, args=(senders,), name="covey-logging", daemon=True
        )
        self._thread.start()
        self.handler_thread = receiver.start()

    def _run(self, senders: int) -> None:
        while senders:
            batch = pickle.loads(_covey_mpi.receive(self._comm))
            senders -= not batch
            for record in batch:
                self._receiver.sender.queue.put(record)

    def finish(self) -> None:
        self._thread.join()
        _covey_mpi.free(self._comm)
        self._receiver.finish()


class RemoteWorker:
    """Libraries count a pool's processes. A pid would name some other process on this machine."""

    pid = None
    exitcode = None

    def is_alive(self) -> bool:
        return True


class ClusterCore(ProcessCore):
    """It runs from the start. `part` has rank 0's own workers."""

    def __init__(
        self,
        size: int,
        part: Part,
        logs: Logs | None,
        terminate_everywhere: Callable[[], None],
        **options: Any,
    ) -> None:
        super().__init__(
            **options,
            size=min(size, _covey.MOST_WORKERS),
            start_method="spawn",
            new_process=multiprocessing.Process,  # never called
            initializer=None,
            initargs=(),
            forward_logging=False,
            native_threads=0,
        )
        self.size = size
        self.part = part
        self._logs = logs
        self._terminate_everywhere = terminate_everywhere
        if logs:
            self._helpers["logging"] = logs.handler_thread
        _summary.note_start(self)
        self._register_for_exit()
        self._start_reaper()

    @property
    def workers(self) -> list[Any]:
        return [] if self.finished else [RemoteWorker()] * self.size

    def submitter(self, limits: Limits) -> _covey.Submitter:
        if limits.priority:
            raise ValueError("the option priority needs a pool on one machine")
        return super().submitter(limits)

    def _reap_all(self) -> None:
        self.next_event()  # the only one is that rank 0 has left the pool
        self.part.finish()
        if self._logs:
            self._logs.finish()
        super()._reap_all()

    def _send_sigterm(self) -> None:
        if not self.finished:
            self._terminate_everywhere()
