"""What stats() returns."""

from dataclasses import dataclass, fields

from .._covey import Core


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
    """In seconds."""
    memory: int
    """Its private resident bytes; 0 for a thread."""


@dataclass(frozen=True, kw_only=True)
class PoolStats:
    """A pool's counts. While tasks flow they are read one after another, not at one instant."""

    __module__ = "covey"

    workers: tuple[WorkerStats, ...]
    """Those that exist now."""
    submitted: int
    """The sum of the next nine."""
    queued: int
    running: int
    succeeded: int
    failed: int
    """Raised an exception, or could not be sent."""
    cancelled: int
    stopped: int
    crashed: int
    overtime: int
    broken: int
    retries: int
    """Attempts that were repeated after a crash."""
    restarts: int
    """Workers started in the place of another."""


_COUNTS = [field.name for field in fields(PoolStats)][1:]  # in the order of Core.pool_counts()
OF_UNUSED_POOL = PoolStats(workers=(), **dict.fromkeys(_COUNTS, 0))


def stats_of(core: Core, slots: int) -> PoolStats:
    counts = dict(zip(_COUNTS, core.pool_counts(), strict=True))
    workers = tuple(
        WorkerStats(
            pid=pid, tid=tid, busy=bool(busy), tasks=tasks, cpu_time=cpu_ns / 1e9, memory=memory
        )
        for pid, tid, busy, tasks, cpu_ns, memory in map(core.worker_counts, range(slots))
        if pid
    )
    return PoolStats(workers=workers, **counts)
