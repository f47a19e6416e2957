"""The exceptions that covey adds, and how they name a function or another exception."""

import functools
import logging
import pickle
import traceback
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from . import _covey
from ._chunks import run_chunk
from ._emitting import emit_values

LOGGER = logging.getLogger("concurrent.futures")


class WorkerDied(BrokenProcessPool):
    """The process that ran the task died. By default the pool replaces it, and goes on."""

    __module__ = "covey"

    pid: int | None
    """That process's id."""
    signal: int | None
    """The number of the signal that ended it, or None."""
    exitcode: int | None
    """The code that it exited with, or None."""
    function: str | None
    """The name of what it ran."""

    def __init__(
        self,
        *args: object,
        pid: int | None = None,
        signal: int | None = None,
        exitcode: int | None = None,
        function: str | None = None,
    ) -> None:
        super().__init__(*args)
        self.pid = pid
        self.signal = signal
        self.exitcode = exitcode
        self.function = function


class UnpicklingFailed(BrokenProcessPool, pickle.UnpicklingError):
    """A task's call, result or exception could not be unpickled. The pool goes on."""

    __module__ = "covey"


class _LimitExceeded(Exception):
    def __init__(
        self,
        *args: object,
        pid: int | None = None,
        function: str | None = None,
        limit: float | None = None,
    ) -> None:
        super().__init__(*args)
        self.pid = pid
        self.function = function
        self.limit = limit


class TimeLimitExceeded(_LimitExceeded):
    """The task ran past its time limit. A wait that runs out raises TimeoutError instead."""

    __module__ = "covey"

    pid: int | None
    """The id of the process that was killed."""
    function: str | None
    """The name of what it ran."""
    limit: float | None
    """The seconds that the task had."""


class MemoryLimitExceeded(_LimitExceeded):
    """The task's process grew past its memory limit."""

    __module__ = "covey"

    pid: int | None
    """The id of the process that was killed."""
    function: str | None
    """The name of what it ran."""
    limit: float | None
    """The bytes that the task had."""


class TaskStopped(Exception):
    """The task was stopped while it ran or, in a Pool, withdrawn before it started."""

    __module__ = "covey"


class CheckpointError(RuntimeError):
    """A map cannot use its checkpoint. The text names the file and the cause."""

    __module__ = "covey"


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        is_wrapper = function.func is run_chunk or function.func is emit_values
        function = function.args[0] if is_wrapper else function.func
    if describe := getattr(type(function), "_name_in_errors", None):
        return str(describe(function))
    name = getattr(function, "__qualname__", None)
    return name if isinstance(name, str) else type(function).__qualname__


def summarize(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


# From Python 3.15 the first call imports a module, which would fail with no descriptor free.
summarize(Exception())


def for_engine(message: str) -> bytes:
    escaped = message.replace("\0", r"\0").replace(chr(_covey.ATTACHMENT), r"\x1e")
    return escaped.encode(errors="backslashreplace")


def split_attachment(why_broken: str) -> tuple[str, int, str]:
    """A broken pool's message, and the kind and text of its attachment: see embed/processes.h."""
    message, _, attached = why_broken.partition(chr(_covey.ATTACHMENT))
    return message, ord(attached[:1] or "\0"), attached[1:]
