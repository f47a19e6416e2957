"""What stats() returns."""

from dataclasses import dataclass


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
