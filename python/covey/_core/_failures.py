"""Turning what the engine or a worker says about a failed task into an exception."""

import concurrent.futures.process
import multiprocessing.pool
import pickle
import time
from typing import NamedTuple

from .. import _covey
from .._errors import (
    MemoryLimitExceeded,
    TimeLimitExceeded,
    UnpicklingFailed,
    WorkerDied,
    name_of,
    summarize,
)
from .._serialize._signals import is_interruption
from .._worker import _stacks
from .._worker._worker import Report


class Attempt(NamedTuple):
    """What the engine knows of a task's last attempt."""

    pid: int
    signal: int
    exit_code: int
    time_limit_ns: int
    memory_limit: int
    stack_dump: bytes


def worker_died(function: object, detail: str, attempt: Attempt) -> WorkerDied:
    name = name_of(function)
    return WorkerDied(
        f"{name}: {detail}",
        pid=attempt.pid or None,
        signal=attempt.signal or None,
        exitcode=attempt.exit_code if attempt.exit_code >= 0 else None,
        function=name,
    )


def limit_exceeded(function: object, detail: str, attempt: Attempt, status: int) -> Exception:
    name, pid = name_of(function), attempt.pid or None
    if status == _covey.OVERTIME:
        seconds = attempt.time_limit_ns / 1e9
        return TimeLimitExceeded(f"{name}: {detail}", pid=pid, function=name, limit=seconds)
    limit = attempt.memory_limit
    return MemoryLimitExceeded(f"{name}: {detail}", pid=pid, function=name, limit=limit)


def with_stack(error: Exception, pid: int, stack_dump: bytes, is_executor: bool) -> Exception:
    if stack := _stacks.of_dump(stack_dump):
        title = f"Stack of worker {pid} (most recent call last):"
        _set_remote_cause(error, f'\n"""\n{title}\n{stack}"""', is_executor)
    return error


def unreadable_result(function: object, cause: BaseException) -> UnpicklingFailed:
    error = UnpicklingFailed(
        f"the result of {name_of(function)} could not be unpickled: {summarize(cause)}"
    )
    error.__cause__ = cause
    return error


def remote_error(function: object, report: Report, is_executor: bool) -> BaseException:
    error = _rebuild(function, report)
    _set_remote_cause(error, report.traceback, is_executor)
    return error


def _set_remote_cause(error: BaseException, text: str, is_executor: bool) -> None:
    cause: BaseException
    if is_executor:
        cause = concurrent.futures.process._RemoteTraceback(text)  # type: ignore[arg-type]
    else:
        cause = multiprocessing.pool.RemoteTraceback(text)  # type: ignore[attr-defined]
    # As `raise ... from` does, this passes over a class's own __setattr__, which may refuse.
    vars(BaseException)["__cause__"].__set__(error, cause)


def _rebuild(function: object, report: Report) -> BaseException:
    if report.pickled is None:
        return UnpicklingFailed(
            f"the worker could not unpickle the call of {name_of(function)}: {report.summary}"
        )
    began = time.monotonic()
    try:
        error = pickle.loads(report.pickled)
    except BaseException as failure:
        if is_interruption(failure, time.monotonic() - began, pickle.loads, report.pickled):
            raise
        cause = summarize(failure)
    else:
        if isinstance(error, BaseException):
            return error
        cause = f"it became a {type(error).__name__}"
    return UnpicklingFailed(
        f"{name_of(function)} raised {report.summary}, which could not be unpickled: {cause}"
    )
