"""Turning what the engine or a worker says about a failed task into an exception."""

import concurrent.futures.process
import multiprocessing.pool
import pickle

from ._errors import UnpicklingFailed, WorkerDied, name_of, summarize
from ._signals import is_interruption
from ._worker import Report


def worker_died(function: object, detail: str, pid: int, signal: int, exit_code: int) -> WorkerDied:
    name = name_of(function)
    return WorkerDied(
        f"{name}: {detail}",
        pid=pid or None,
        signal=signal or None,
        exitcode=exit_code if exit_code >= 0 else None,
        function=name,
    )


def unreadable_result(function: object, cause: BaseException) -> UnpicklingFailed:
    error = UnpicklingFailed(
        f"the result of {name_of(function)} could not be unpickled: {summarize(cause)}"
    )
    error.__cause__ = cause
    return error


def remote_error(function: object, report: Report, is_executor: bool) -> BaseException:
    error = _rebuild(function, report)
    cause: BaseException
    if is_executor:
        cause = concurrent.futures.process._RemoteTraceback(report.traceback)  # type: ignore[arg-type]
    else:
        cause = multiprocessing.pool.RemoteTraceback(report.traceback)  # type: ignore[attr-defined]
    # As `raise ... from` does, this passes over a class's own __setattr__, which may refuse.
    vars(BaseException)["__cause__"].__set__(error, cause)
    return error


def _rebuild(function: object, report: Report) -> BaseException:
    if report.pickled is None:
        return UnpicklingFailed(
            f"the worker could not unpickle the call of {name_of(function)}: {report.summary}"
        )
    try:
        error = pickle.loads(report.pickled)
    except (Exception, SystemExit) as failure:
        if is_interruption(failure):
            raise
        cause = summarize(failure)
    else:
        if isinstance(error, BaseException):
            return error
        cause = f"it became a {type(error).__name__}"
    return UnpicklingFailed(
        f"{name_of(function)} raised {report.summary}, which could not be unpickled: {cause}"
    )
