"""Checking options, and the defaults that depend on the machine or on other options."""

import operator
import os
import re
import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from .. import _covey
from .._errors import MemoryLimitExceeded, TimeLimitExceeded

OnCrash: TypeAlias = Literal["isolate", "break"] | None
Priority: TypeAlias = Literal["low", "normal", "high"]
RetryOn: TypeAlias = type[Exception] | tuple[type[Exception], ...]
View = TypeVar("View", covariant=True)

_PRIORITIES = {"low": -1, "normal": 0, "high": 1}
_FOREVER = 2**63 - 1
_MOST_RETRIES = 1000
_SIZE = re.compile(r"(\d+\.?\d*) *(?:([KMGT])(?:i?B)?|B)?", re.IGNORECASE)


class Limits(NamedTuple):
    """A task's options, as the engine takes them."""

    time_limit_ns: int = _FOREVER
    retries: int = 0
    memory_limit: int = 0
    grace_ns: int = 0
    priority: int = 0
    retry_on: tuple[type[Exception], ...] = ()
    retry_delay_ns: int = 0

    def updated(
        self,
        time_limit: float | None = None,
        retries: int | None = None,
        memory_limit: float | str | None = None,
        grace: float | None = None,
        priority: Priority | None = None,
        retry_on: RetryOn | None = None,
        retry_delay: float | None = None,
    ) -> "Limits":
        limits = Limits(
            self.time_limit_ns if time_limit is None else _nanoseconds("time_limit", time_limit),
            self.retries if retries is None else _integer("retries", retries, 0, _MOST_RETRIES),
            self.memory_limit if memory_limit is None else _bytes("memory_limit", memory_limit),
            self.grace_ns if grace is None else _pause_ns("grace", grace),
            self.priority if priority is None else _priority(priority),
            self.retry_on if retry_on is None else _exception_classes(retry_on),
            self.retry_delay_ns if retry_delay is None else _pause_ns("retry_delay", retry_delay),
        )
        if (retry_on or retry_delay) and retries is None and not limits.retries:
            raise ValueError(f"{'retry_on' if retry_on else 'retry_delay'} needs retries too")
        return limits

    @property
    def retried_limits(self) -> int:
        """The engine's bits for the limits whose exceptions `retry_on` covers."""
        bits = {
            TimeLimitExceeded: _covey.RETRY_OVERTIME,
            MemoryLimitExceeded: _covey.RETRY_MEMORY_LIMIT,
        }
        return sum(bit for error, bit in bits.items() if issubclass(error, self.retry_on))


# The limits of a process pool that sets none. The flags of python -m covey change them.
default_limits = Limits()


class _MakesViews(Protocol[View]):
    _limits: Limits

    def _view(self, limits: Limits) -> View: ...


class WithOptions:
    # Not Generic: `class Mine(Generic[T], Pool)` would then have no consistent order of bases.
    def with_options(
        self: _MakesViews[View],
        *,
        time_limit: float | None = None,
        retries: int | None = None,
        memory_limit: float | str | None = None,
        grace: float | None = None,
        priority: Priority | None = None,
        retry_on: RetryOn | None = None,
        retry_delay: float | None = None,
    ) -> View:
        """Return a view whose methods submit to the same workers, with these options.

        A `priority` is "low", "normal" or "high". The others are as for a ProcessPoolExecutor, and
        one that is left out stays as it was. `math.inf` lifts a limit.
        """
        options = time_limit, retries, memory_limit, grace, priority, retry_on, retry_delay
        return self._view(self._limits.updated(*options))


def _exception_classes(retry_on: RetryOn) -> tuple[type[Exception], ...]:
    classes = tuple(retry_on) if isinstance(retry_on, tuple | list) else (retry_on,)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in classes):
        raise TypeError(
            f"retry_on must be a subclass of Exception or a tuple of those, not {retry_on!r}"
        )
    return classes


def _priority(name: Priority) -> int:
    if not isinstance(name, str) or name not in _PRIORITIES:
        raise ValueError(f"priority must be 'low', 'normal' or 'high', not {name!r}")
    return _PRIORITIES[name]


def _check_positive(name: str, value: float, unit: str) -> None:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number of {unit}, not {value!r}")
    if not value > 0:
        raise ValueError(f"{name} must be greater than 0, not {value!r}")


def _nanoseconds(name: str, seconds: float) -> int:
    _check_positive(name, seconds, "seconds")
    return _FOREVER if seconds >= _FOREVER // 10**9 else max(1, int(float(seconds) * 1e9))


def _pause_ns(name: str, seconds: float) -> int:
    return 0 if seconds == 0 else _nanoseconds(name, seconds)


def _parse_size(name: str, text: str) -> float:
    if not (match := _SIZE.fullmatch(text)):
        raise ValueError(f"{name}: {text!r} is no size such as 500M or 2G")
    return float(match[1]) * float(1024 ** " KMGT".index((match[2] or " ").upper()))


def _bytes(name: str, size: float | str) -> int:
    """A size for the engine, to which 0 means no limit."""
    size = _parse_size(name, size) if isinstance(size, str) else size
    _check_positive(name, size, "bytes")
    return 0 if size >= _FOREVER else max(1, int(size))


def _integer(name: str, value: int, least: int, most: int = _FOREVER) -> int:
    try:
        value = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if value > most:
        raise ValueError(f"{name} must be at most {most}, not {value}")
    return value


def idle_timeout_ns(idle_timeout: float | None) -> int:
    return 0 if idle_timeout is None else _nanoseconds("idle_timeout", idle_timeout)


def init_time_limit_ns(seconds: float | None) -> int:
    return _FOREVER if seconds is None else _nanoseconds("init_time_limit", seconds)


def max_worker_memory(size: int | str | None) -> int:
    name = "max_worker_memory"
    return _bytes(name, size) if isinstance(size, str) else bound(name, size)


def pool_size(workers: int, most: int) -> int:
    return _integer("the number of workers", workers, 0, most)


def refuse_for_threads(limits: Limits) -> None:
    if (limits.time_limit_ns, limits.memory_limit, limits.grace_ns) != (_FOREVER, 0, 0):
        raise TypeError("a thread cannot be killed, so it has no time_limit, memory_limit or grace")
    if limits.retries and not limits.retry_on:
        raise TypeError("a thread has no crash to survive, so its retries need retry_on")


def thread_limits(
    retries: int | None, retry_on: RetryOn | None, retry_delay: float | None
) -> Limits:
    limits = Limits().updated(retries=retries, retry_on=retry_on, retry_delay=retry_delay)
    refuse_for_threads(limits)
    return limits


def bound(name: str, value: int | None) -> int:
    """A positive integer, or the engine's 0 for None."""
    return 0 if value is None else _integer(name, value, 1)


def optional_count(name: str, value: int | None) -> int | None:
    return None if value is None else _integer(name, value, 0, 2**31 - 1)


def check_buffersize(buffersize: int | None) -> None:
    if buffersize is not None and not isinstance(buffersize, int):
        raise TypeError("buffersize must be an integer or None")
    if buffersize is not None and buffersize < 1:
        raise ValueError("buffersize must be None or > 0")


def check_initializer(initializer: Callable[..., object] | None) -> None:
    if initializer is not None and not callable(initializer):
        raise TypeError("initializer must be a callable")


def start_method_of(name: str, context: Any) -> str:
    if not hasattr(context, "get_start_method"):
        example = context if isinstance(context, str) else "spawn"
        raise TypeError(
            f"{name} must be a context, such as multiprocessing.get_context({example!r}),"
            f" not {context!r}"
        )
    return str(context.get_start_method(allow_none=False))


def cpu_count() -> int:
    if sys.version_info >= (3, 13):
        return os.process_cpu_count() or 1
    else:
        return len(os.sched_getaffinity(0))


def breaks_on_crash(on_crash: OnCrash) -> bool | None:
    """Whether a crash breaks the pool. None: only if the worker holds a lock (see _locks.py)."""
    if on_crash not in (None, "isolate", "break"):
        raise ValueError(f"on_crash must be 'isolate', 'break' or None, not {on_crash!r}")
    return None if on_crash is None else on_crash == "break"
