"""Pickling calls for other machines, and refusing what would mean nothing there."""

import functools
import pickle
from typing import Any

from .. import _covey, _pickling
from .._pickling import CallPickler, Pickled
from .._shares import Shared

_IN_MEMORY = "it lives in the memory of one machine"
_DESCRIPTOR = "it is a descriptor on one machine"

# By name, so that none of these modules has to be imported.
_LOCAL = {
    "covey._ipc_handle.IpcHandle": _IN_MEMORY,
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


@functools.lru_cache(maxsize=256)
def _bases(kind: type) -> frozenset[str]:
    """Those of its bases that matter here."""
    names = (f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__)
    return frozenset(name for name in names if name in _LOCAL or name == _PROXY)


def _refuse(what: str, why: str) -> None:
    raise pickle.PicklingError(f"{what} cannot go to the workers of other ranks: {why}")


def _check_kind(kind: type) -> None:
    if kind is _covey.View:
        _refuse("a shared_array", f"{_IN_MEMORY}; covey.share() sends a copy to each rank")
    for name in _bases(kind) & _LOCAL.keys():
        _refuse(f"a {kind.__module__.partition('.')[0]} {kind.__name__}", _LOCAL[name])


def check(value: Any) -> None:
    """Raises PicklingError for an object that is tied to this machine."""
    kind: Any = type(value)
    if kind is Shared:
        for inner in value._kinds:
            _check_kind(inner)
    elif kind is _covey.View or _bases(kind):
        _check_kind(kind)
        if isinstance(value._token.address, str):
            _refuse(f"a manager's {kind.__name__}", "that manager listens on a local socket")


class ClusterPickler(CallPickler):
    def dumps(self, value: Any) -> Pickled:
        return _pickling._dumps(self._reduce, value)  # it has to see every instance

    def reduce_instance(self, value: Any, repeatable: bool) -> Any:
        check(value)
        return super().reduce_instance(value, repeatable)

    def _reduce(self, value: Any, repeatable: bool = False, is_initializer: bool = False) -> Any:
        check(value)
        return super()._reduce(value, repeatable, is_initializer)
