"""What stats() returns."""

from dataclasses import dataclass, fields

from .._covey import Core
from .._errors import name_of


@dataclass(frozen=True, kw_only=True)
class WorkerStats:
    """One worker's figures, since it started."""

    __module__ = "covey"

    pid: int
    """Its process id, which for a thread is the program's."""
    tid: int
    """The native id of the thread that runs its tasks."""
    busy: bool
    """Whether it is running a task."""
    tasks: int
    """The tasks that it has finished."""
    cpu_time: float
    """The seconds of CPU time that it has used."""
    memory: int
    """Its private resident bytes; 0 for a thread."""
    index: int = 0
    """What worker_index() gives there."""
    starting: bool = False
    """Whether it has yet to get through its initializer."""
    function: str | None = None
    """The name of what it runs, or None."""
    running_for: float | None = None
    """The seconds for which it has run that task or chunk, or None."""


@dataclass(frozen=True, kw_only=True)
class PoolStats:
    """A pool's counts. While tasks flow they are read one after another, not at one instant."""

    __module__ = "covey"

    workers: tuple[WorkerStats, ...]
    """The workers that exist now."""
    submitted: int
    """The tasks that the pool has accepted: the sum of the next nine."""
    queued: int
    """Waiting for a worker, for other tasks, or for a retry."""
    running: int
    """Running now."""
    succeeded: int
    """Returned a result."""
    failed: int
    """Raised an exception, or could not be sent."""
    cancelled: int
    """Cancelled before they started."""
    stopped: int
    """Stopped after they had started."""
    crashed: int
    """Ended by the death of their worker."""
    overtime: int
    """Ran past their time limit."""
    broken: int
    """Lost when the pool broke."""
    retries: int
    """Attempts that were repeated."""
    restarts: int
    """Workers started in the place of another."""


_COUNTS = [field.name for field in fields(PoolStats)][1:]  # in the order of Core.pool_counts()
OF_UNUSED_POOL = PoolStats(workers=(), **dict.fromkeys(_COUNTS, 0))


def _worker_stats(core: Core, index: int) -> WorkerStats | None:
    pid, tid, busy, tasks, cpu_ns, memory = core.worker_counts(index)
    if not pid:
        return None
    is_starting, _, function, running_ns = core.worker_activity(index)
    is_running = bool(busy) and function is not None
    return WorkerStats(
        pid=pid,
        tid=tid,
        busy=bool(busy),
        tasks=tasks,
        cpu_time=cpu_ns / 1e9,
        memory=memory,
        index=index,
        starting=is_starting,
        function=name_of(function) if is_running else None,
        running_for=running_ns / 1e9 if is_running else None,
    )


def stats_of(core: Core, slots: int) -> PoolStats:
    counts = dict(zip(_COUNTS, core.pool_counts(), strict=True))
    workers = (_worker_stats(core, index) for index in range(slots))
    return PoolStats(workers=tuple(filter(None, workers)), **counts)
