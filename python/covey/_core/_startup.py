"""Waiting for a pool's workers to be ready, and the exception of an initializer that has failed."""

import time
from typing import Any

from .. import _covey
from .._errors import TimeLimitExceeded, split_attachment
from .._worker import _worker
from . import _failures
from ._future import deadline_after, time_left

# Seconds between two looks at a worker that starts. Readiness is no event, least of all on MPI.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.0002, 0.01

_IS_STARTING, _IS_LEAVING = 0, 1  # in the tuple of Core.worker_activity()


def start_workers(core: Any, timeout: float | None) -> None:
    """Returns once every slot has had a worker that was ready, or the pool is closed or broken."""
    deadline = deadline_after(timeout)
    # A leaving worker's slot takes no new worker until the clean-up is over.
    _wait_while(core, _IS_LEAVING, deadline, timeout)
    core.start_all()
    _wait_while(core, _IS_STARTING, deadline, timeout)


def await_initializers(core: Any) -> None:
    """Waits for the workers that are starting now, and starts no others."""
    _wait_while(core, _IS_STARTING, None, None)


def _wait_while(core: Any, state: int, deadline: float | None, timeout: float | None) -> None:
    pause = _FIRST_PAUSE
    for index in range(core.size):
        while core.worker_activity(index)[state] and not core.closed:
            left = time_left(deadline)
            if left is not None and left <= 0:
                raise TimeoutError(f"worker {index} was not ready within {timeout} s")
            time.sleep(min(pause, left or pause))
            pause = min(2 * pause, _LONGEST_PAUSE)


def initializer_error(why_broken: str, limit_ns: int, is_executor: bool) -> BaseException | None:
    """What a worker process's initializer has raised, if that is why the pool broke."""
    message, kind, attachment = split_attachment(why_broken)
    if kind == _covey.STACK_ATTACHMENT:
        pid, _, dump = attachment.partition("\n")
        error = TimeLimitExceeded(
            message, pid=int(pid), function="initializer", limit=limit_ns / 1e9
        )
        return _failures.with_stack(error, int(pid), dump.encode(errors="replace"), is_executor)
    if report := _worker.attached_report(kind, attachment):
        return _failures.remote_error(initializer, report, is_executor)
    return None


def initializer() -> None:
    """It only lends its name to the error for an exception that will not unpickle."""
