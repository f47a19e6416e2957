"""In a worker: counting the multiprocessing locks that it takes or holds.

A process that dies with such a lock leaves it locked, and all who want it wait for ever. The count
is in the worker's channel, and the engine breaks the pool if the worker dies while it is not zero.

Only shared locks are counted: those that the worker has inherited or unpickled, and a manager's.
multiprocessing has no hook for any of this, so its classes are wrapped, in the worker alone.
"""

import functools
import multiprocessing.util
import os
import sys
from collections.abc import Callable
from multiprocessing import synchronize
from typing import Any

from .._covey import CountedLock, count_locks

# The managers' locks that this process holds. A lock may have many proxies, one after another.
_held_in_managers: list[tuple[object, str]] = []
os.register_at_fork(after_in_child=_held_in_managers.clear)


def count_shared(was_forked: bool) -> None:
    """Any lock that a fresh interpreter has at this point is its own."""
    _wrap_own_classes()
    if not was_forked:
        return
    # These have bound their lock's methods already.
    for module, name in ("synchronize", "Condition"), ("sharedctypes", "SynchronizedBase"):
        if holder := getattr(sys.modules.get(f"multiprocessing.{module}"), name, None):
            holder.acquire, holder.release = _of_its_lock("acquire"), _of_its_lock("release")
    for inherited in list(multiprocessing.util._afterfork_registry.values()):  # type: ignore[attr-defined]
        if isinstance(inherited, synchronize.SemLock):
            _count(inherited)
    _wrap_proxies_once_imported()


def _of_its_lock(method: str) -> property:
    return property(lambda self: getattr(self._lock, method), lambda self, bound: None)


def _count(lock: Any) -> None:
    if type(lock._semlock) is not CountedLock:
        lock._semlock = CountedLock(lock._semlock, isinstance(lock, synchronize.Semaphore))
        lock._make_methods()


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Has `wrapper` called with the standard function, and then that one's arguments."""
    standard = getattr(owner, name)

    @functools.wraps(standard)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(standard, *args, **kwargs)

    setattr(owner, name, wrapped)


@functools.cache  # a worker may be a fork of another pool's worker
def _wrap_own_classes() -> None:
    _wrap(synchronize.SemLock, "__setstate__", _unpickle_lock)
    _wrap(synchronize.Condition, "wait", _wait_for_condition)
    _wrap(multiprocessing.util, "register_after_fork", _register)


def _unpickle_lock(standard: Callable[..., None], lock: Any, state: object) -> None:
    standard(lock, state)
    _count(lock)


def _wait_for_condition(
    standard: Callable[..., bool], condition: Any, timeout: float | None = None
) -> bool:
    """The wait releases the lock, but notify() would wait for a dead sleeper to wake."""
    is_shared = type(condition._lock._semlock) is CountedLock
    try:
        count_locks(is_shared)
        return standard(condition, timeout)
    finally:
        count_locks(-is_shared)


def _register(standard: Callable[..., None], obj: object, func: object) -> None:
    """Every proxy is registered as it is made."""
    standard(obj, func)
    _wrap_proxies_once_imported()


def _wrap_proxies_once_imported() -> None:
    """Importing the module would slow the start of every worker."""
    proxy_type = getattr(sys.modules.get("multiprocessing.managers"), "AcquirerProxy", None)
    if proxy_type and "_callmethod" not in vars(proxy_type):
        _wrap(proxy_type, "_callmethod", _call_manager)


def _call_manager(
    standard: Callable[..., Any], proxy: Any, methodname: str, *args: Any, **kwargs: Any
) -> Any:
    lock = proxy._token.address, proxy._token.id
    if methodname == "acquire" and proxy._manager is None:  # else the manager is this process's
        acquired = False
        try:
            count_locks(1)
            acquired = standard(proxy, methodname, *args, **kwargs)
        finally:
            if acquired:
                _held_in_managers.append(lock)
            else:
                count_locks(-1)
        return acquired
    result = standard(proxy, methodname, *args, **kwargs)
    if methodname == "release" and lock in _held_in_managers:
        _held_in_managers.remove(lock)
        count_locks(-1)
    return result
