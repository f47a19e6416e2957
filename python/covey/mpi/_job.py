"""The ranks of a communicator, from their handshake to their end. Rank 0 opens pools on them.

Rank 0 broadcasts each order, and the others serve:

    OPEN        all start their workers, agree that they could, and join the engine's pool
    TERMINATE   all send SIGTERM to a pool's workers
    END         after the last pool has finished

On rank 0 one thread gives the orders, so no signal handler can cut one short. Any other failure in
the middle of one would leave ranks waiting, so it aborts the job.
"""

import atexit
import contextlib
import copy
import functools
import itertools
import json
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from .. import _covey, _covey_mpi
from .._core._call_queue import CallQueue
from .._core._core import Core
from .._errors import summarize
from .._rlock import RLock
from .._serialize._call_pickler import CallPickler
from .._worker._forwarding import Receiver
from . import _launch, _placement, _refusals, _setup
from ._cluster_core import ClusterCore, Logs
from ._local import Part, Settings
from ._placement import Rank

_OPEN, _TERMINATE, _END = range(3)
_FOR_EACH_RANK = (
    "is_executor",
    "breaks",
    "idle_timeout_ns",
    "max_tasks",
    "max_memory",
    "init_time_limit_ns",
)


class Mismatch(RuntimeError):
    """The ranks cannot work together. All of them raise it."""

    def __init__(self, message: str, is_root: bool) -> None:
        super().__init__(message)
        self.is_root = is_root


@contextlib.contextmanager
def _aborting_on_error(rank: Rank) -> Iterator[None]:
    try:
        yield
    except BaseException:
        try:
            print(f"covey: {rank.name} cannot go on:\n{traceback.format_exc()}", file=sys.stderr)
            sys.stderr.flush()
        finally:
            _covey_mpi.abort()


def _find_mismatch(descriptions: list[list[Any]]) -> str:
    _, _, own_python, own_covey, *_ = descriptions[0]
    for number, host, python, covey, *_ in descriptions:
        if python != own_python:
            return f"rank {number} on {host} runs {python}, and rank 0 runs {own_python}"
        if covey != own_covey:
            return f"rank {number} on {host} has covey {covey}, and rank 0 has {own_covey}"
    return ""


class Job:
    """Every rank of `comm` makes one. Rank 0 then opens pools and closes it; the others serve."""

    def __init__(self, comm: int, root: int = 0, workers_per_rank: int | None = None) -> None:
        self._comm, number, self._size = _covey_mpi.duplicate(comm, root)
        self._rank = _placement.this_rank(number)
        self.is_root = number == 0
        descriptions = sorted(self._gather(self._rank))
        if mismatch := self._announce(_find_mismatch(descriptions) if self.is_root else ""):
            _covey_mpi.free(self._comm)
            raise Mismatch(mismatch, self.is_root)
        self._cpus = _placement.share_cpus([Rank(*each) for each in descriptions])
        self._hosts: list[str] = [Rank(*each).host for each in descriptions]
        self._shares = [workers_per_rank] * self._size if workers_per_rank else self._cpus
        self._environment = dict(os.environ)
        self._folder = os.getcwd()
        self._root = root
        self._pid = os.getpid()
        self._is_closed = self._has_ended = False
        self._cores: weakref.WeakSet[ClusterCore] = weakref.WeakSet()  # the orders' thread's
        self._workers_so_far = 0
        self._numbers = itertools.count()
        self._opening = RLock()
        self._orders = CallQueue("covey-mpi")
        if self.is_root:
            self._call(int)  # a thread cannot be started when the interpreter exits
            atexit.register(self.close)
            threading._register_atexit(self._abandon_after_error)  # type: ignore[attr-defined]

    def _gather(self, value: Any) -> list[Any]:
        """Rank 0 gets all the values, its own first. JSON is the same in every Python."""
        text = json.dumps(value).encode()
        if not self.is_root:
            _covey_mpi.send(self._comm, text)
            return []
        others = (_covey_mpi.receive(self._comm) for _ in range(1, self._size))
        return [json.loads(each) for each in (text, *others)]

    def _announce(self, text: str) -> str:
        """All get rank 0's text."""
        given = [text.encode(errors="backslashreplace")] if self.is_root else []
        return _covey_mpi.broadcast(self._comm, *given).decode()

    def _start_part(self, settings: Settings) -> tuple[Part, str]:
        """Also gives the failure of any rank, after which no part has workers."""
        part, failure = Part(), ""
        try:
            part.start(self._rank.number, self._rank.name, settings)
        except Exception as error:
            failure = f"{self._rank.name} could not start its workers: {summarize(error)}"
        if failure := self._announce(next(filter(None, self._gather(failure)), "")):
            part.finish()
        return part, failure

    def _connect_logs(self, part: Part) -> int:
        comm = _covey_mpi.duplicate(self._comm, 0)[0]
        part.send_logs(comm)
        return comm

    # The other ranks.

    def serve(self) -> None:
        """Returns when rank 0 has closed the job."""
        parts: dict[int, tuple[Part, threading.Thread]] = {}
        with _aborting_on_error(self._rank):
            while self._obey(parts, *pickle.loads(_covey_mpi.broadcast(self._comm))):
                parts = {number: each for number, each in parts.items() if each[1].is_alive()}
            for _, thread in parts.values():
                thread.join()
            _covey_mpi.free(self._comm)

    def _obey(
        self, parts: dict[int, tuple[Part, threading.Thread]], kind: int, number: int, settings: Any
    ) -> bool:
        if kind == _TERMINATE and number in parts:
            parts[number][0].terminate_workers()
        if kind == _OPEN:
            part, failure = self._start_part(settings)
            if not failure:
                logs = self._connect_logs(part) if settings.log_sender else None
                args = _covey_mpi.join(self._comm, part.lent), part, logs
                thread = threading.Thread(target=self._serve_pool, args=args, name="covey-agent")
                thread.start()
                parts[number] = part, thread
        return kind != _END

    def _serve_pool(self, rank: object, part: Part, logs: int | None) -> None:
        with _aborting_on_error(self._rank):
            _covey_mpi.serve(rank)
            part.finish()
            if logs is not None:
                _covey_mpi.free(logs)

    # Rank 0.

    @property
    def is_open(self) -> bool:
        return not self._is_closed and os.getpid() == self._pid

    def lock(self) -> contextlib.AbstractContextManager[Any]:
        """Keeps two threads from each starting workers on all ranks for one executor.

        A forked child opens no pool here, and its copy of the lock may be held for ever.
        """
        return self._opening if self.is_open else contextlib.nullcontext()

    def check_serves(self, comm: Any, root: int) -> None:
        """For a request that comes when the other ranks are serving already."""
        if root != self._root or (comm is not None and comm.Get_size() != self._size):
            raise ValueError(
                f"{self._size} ranks serve rank {self._root} already, so comm and root must match"
            )

    def workers_for(self, total: int | None) -> list[int]:
        if total is not None and total > _covey.MOST_WORKERS * self._size:
            raise ValueError(
                f"a rank has at most {_covey.MOST_WORKERS} workers, so {total} are too many"
            )
        return self._shares if total is None else _placement.deal(total, self._shares)

    def _call(self, function: Callable[[], Any]) -> Any:
        """Waits for a call in the orders' thread."""
        results: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def call() -> None:
            with _aborting_on_error(self._rank):
                results.put(function())

        self._orders.post(call)
        return results.get()

    def _order(self, kind: int, number: int = 0, settings: Settings | None = None) -> Any:
        """Gives the settings as the other ranks get them."""
        message = pickle.dumps((kind, number, settings), protocol=5)
        return pickle.loads(_covey_mpi.broadcast(self._comm, message))[2]

    def new_core(self, total: int | None, request: _setup.Request, **options: Any) -> ClusterCore:
        """`options` are those of a ProcessCore."""
        if not self.is_open:
            raise RuntimeError("the ranks have ended, or belong to this process's parent")
        # What fails any pool, such as a bad trace file, must do so before the ranks are involved.
        Core(is_executor=False, processes=False, size=1, max_pending=0).terminate()
        pickler = _refusals.ClusterPickler()
        setup = _setup.make(request, self._environment, self._folder, pickler)
        receiver = Receiver() if options["forward_logging"] else None
        sender: Any = copy.copy(receiver.sender) if receiver else None
        if sender:
            sender.queue = None
        shared = {name: options[name] for name in _FOR_EACH_RANK}
        trace = os.environ.get("COVEY_TRACE", "")
        workers = self.workers_for(total)
        settings = Settings(
            workers=workers,
            cpus=self._cpus,
            hosts=self._hosts,
            first_identity=self._workers_so_far + 1,
            options=shared,
            native_threads=options["native_threads"],
            log_sender=sender,
            trace=trace and os.path.abspath(trace),
            setup=setup,
        )
        self._workers_so_far += sum(workers)
        core: ClusterCore | str = self._call(
            functools.partial(self._open, settings, receiver, pickler, options["max_pending"])
        )
        if isinstance(core, str):
            raise RuntimeError(core)
        return core

    def _open(
        self, settings: Settings, receiver: Receiver | None, pickler: CallPickler, max_pending: int
    ) -> ClusterCore | str:
        if self._is_closed:
            return "the ranks have ended"
        number = next(self._numbers)
        part, failure = self._start_part(self._order(_OPEN, number, settings))
        if failure:
            return failure
        senders = sum(map(bool, settings.workers))
        logs = Logs(receiver, self._connect_logs(part), senders) if receiver else None
        core = ClusterCore(
            sum(settings.workers),
            part,
            logs,
            functools.partial(self._orders.post, functools.partial(self._terminate, number, part)),
            backend=_covey_mpi.coordinate(self._comm, part.lent),
            pickler=pickler,
            max_pending=max_pending,
            **settings.options,
        )
        self._cores.add(core)
        return core

    def _terminate(self, number: int, part: Part) -> None:
        with _aborting_on_error(self._rank):
            if not self._has_ended:
                self._order(_TERMINATE, number)
                part.terminate_workers()

    def abandon(self) -> None:
        """Stops the work of every pool."""
        for core in self._call(lambda: list(self._cores)) if self.is_open else ():
            core.kill_workers()

    def _abandon_after_error(self) -> None:
        if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
            self.abandon()

    def close(self) -> None:
        """Ends the pools as the interpreter's exit would, and lets the other ranks go."""
        if not self.is_open:
            return
        self._is_closed = True
        atexit.unregister(self.close)
        with _aborting_on_error(self._rank):
            cores = self._call(lambda: list(self._cores))
        try:
            for core in cores:
                core._at_exit()
        finally:
            with _aborting_on_error(self._rank):  # the other ranks must not be left waiting
                for core in cores:
                    core.kill_workers()
                    core.join()
                self._call(self._end)
            self._orders.close()

    def _end(self) -> None:
        self._order(_END)
        _covey_mpi.free(self._comm)
        self._has_ended = True


_current: Job | None = None  # the latest of which this rank is the root
_has_served = False


def current() -> Job | None:
    """The job whose other ranks are serving this one, if there is one."""
    return _current if _current and not _current._has_ended else None


def of_communicator(comm: Any, root: int, workers_per_rank: int | None = None) -> Job:
    """For a communicator of mpi4py, or None for all ranks."""
    global _current
    everybody, size = _covey_mpi.initialize()
    _launch.check_size(size)
    job = Job(everybody if comm is None else comm.py2f(), root, workers_per_rank)
    if job.is_root:
        _current = job
    return job


def world(workers_per_rank: int | None = None) -> Job:
    """The current job, or else one of all ranks. The others then serve, and exit."""
    if job := current():
        return job
    if threading.current_thread() is not threading.main_thread():
        raise RuntimeError(
            "the other ranks stop at the first MPIPoolExecutor, so the main thread must make it;"
            " or use python -m covey --mpi"
        )
    if _has_served:  # the script has caught the first SystemExit
        sys.exit(0)
    job = of_communicator(None, 0, workers_per_rank)
    if not job.is_root:
        _serve_and_exit(job)
    _covey_mpi.before_finalize(job.close)
    return job


def _serve_and_exit(job: Job) -> NoReturn:
    """What Ctrl-C means is for rank 0 to say."""
    global _has_served
    _has_served = True
    signal.signal(signal.SIGINT, lambda *_: None)  # workers would inherit SIG_IGN
    job.serve()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Python removes handlers before MPI ends
    sys.exit(0)
