"""Pickling calls for other machines, and refusing what would mean nothing there."""

import pickle
from typing import Any

from .. import _covey
from .._serialize._call_pickler import CallPickler
from .._serialize._shares import Shared

_IN_MEMORY = "it lives in the memory of one machine"
_DESCRIPTOR = "it is a descriptor on one machine"

# By name, so that none of these modules has to be imported.
_LOCAL = {
    "covey._ipc._ipc_handle.IpcHandle": _IN_MEMORY,
    "multiprocessing.heap.Arena": _IN_MEMORY,
    "multiprocessing.queues.Queue": _IN_MEMORY,
    "multiprocessing.queues.SimpleQueue": _IN_MEMORY,
    "multiprocessing.shared_memory.ShareableList": _IN_MEMORY,
    "multiprocessing.shared_memory.SharedMemory": _IN_MEMORY,
    "multiprocessing.sharedctypes.SynchronizedBase": _IN_MEMORY,
    "multiprocessing.synchronize.Condition": _IN_MEMORY,
    "multiprocessing.synchronize.Event": _IN_MEMORY,
    "multiprocessing.synchronize.Barrier": _IN_MEMORY,
    "multiprocessing.synchronize.SemLock": _IN_MEMORY,
    "multiprocessing.connection.Connection": _DESCRIPTOR,
    "socket.socket": _DESCRIPTOR,
}
_PROXY = "multiprocessing.managers.BaseProxy"
_NAMES = {name.rpartition(".")[2] for name in (*_LOCAL, _PROXY)}


def _bases(kind: type) -> list[str]:
    """The full names of those that may matter here. A cache would keep the program's classes."""
    return [
        f"{base.__module__}.{base.__name__}" for base in kind.__mro__ if base.__name__ in _NAMES
    ]


def _refuse(what: str, why: str) -> None:
    raise pickle.PicklingError(f"{what} cannot go to the workers of other ranks: {why}")


def _check_kind(kind: type) -> None:
    if kind is _covey.View:
        _refuse("a shared_array", f"{_IN_MEMORY}; covey.share() sends a copy to each rank")
    if getattr(_covey.forking_reducers.get(kind), "__name__", "") == "reduce_ctype":
        _refuse("a multiprocessing RawValue or RawArray", _IN_MEMORY)
    for name in _LOCAL.keys() & _bases(kind):
        _refuse(f"a {kind.__module__.partition('.')[0]} {kind.__name__}", _LOCAL[name])


def check(value: Any) -> None:
    """Raises PicklingError for an object that is tied to this machine."""
    kind: Any = type(value)
    if kind is Shared:
        for inner in value._kinds:
            _check_kind(inner)
    elif (bases := _bases(kind)) or kind is _covey.View or kind in _covey.forking_reducers:
        _check_kind(kind)
        if _PROXY in bases and isinstance(value._token.address, str):
            _refuse(f"a manager's {kind.__name__}", "that manager listens on a local socket")


class ClusterPickler(CallPickler):
    sees_all = True
    is_local = False

    def reduce_any(self, value: Any) -> Any:
        check(value)
        return super().reduce_any(value)
