"""Checking options, and the defaults that depend on the machine or on other options."""

import operator
import os
import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

OnCrash: TypeAlias = Literal["isolate", "break"] | None
Priority: TypeAlias = Literal["low", "normal", "high"]
View = TypeVar("View", covariant=True)

_PRIORITIES = {"low": -1, "normal": 0, "high": 1}
_FOREVER = 2**63 - 1
_MOST_RETRIES = 1000


class Limits(NamedTuple):
    """A task's options, as the engine takes them."""

    time_limit_ns: int = _FOREVER
    retries: int = 0
    memory_limit: int = 0
    grace_ns: int = 0
    priority: int = 0

    def updated(
        self,
        time_limit: float | None = None,
        retries: int | None = None,
        memory_limit: float | None = None,
        grace: float | None = None,
        priority: Priority | None = None,
    ) -> "Limits":
        return Limits(
            self.time_limit_ns if time_limit is None else _nanoseconds("time_limit", time_limit),
            self.retries if retries is None else _integer("retries", retries, 0, _MOST_RETRIES),
            self.memory_limit if memory_limit is None else _bytes("memory_limit", memory_limit),
            self.grace_ns if grace is None else 0 if grace == 0 else _nanoseconds("grace", grace),
            self.priority if priority is None else _priority(priority),
        )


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
        memory_limit: float | None = None,
        grace: float | None = None,
        priority: Priority | None = None,
    ) -> View:
        """A view whose methods submit with these options. math.inf lifts a limit."""
        return self._view(self._limits.updated(time_limit, retries, memory_limit, grace, priority))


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


def _bytes(name: str, size: float) -> int:
    """A size for the engine, to which 0 means no limit."""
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


def pool_size(workers: int, most: int) -> int:
    return _integer("the number of workers", workers, 0, most)


def refuse_for_threads(limits: Limits) -> None:
    if limits != Limits(priority=limits.priority):
        raise TypeError("a thread can be neither killed nor replaced: its one option is priority")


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
