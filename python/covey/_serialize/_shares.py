"""Objects that are pickled once, and unpickled once in each process that is given them."""

import contextlib
import contextvars
import functools
import gc
import operator
import os
import pickle
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _covey
from .._rlock import RLock
from . import _large_bytes, _pickling
from ._call_pickler import CallPickler
from ._per_worker import PerWorker, resolve

# How far into a call that is not pickled its handles are looked for.
_MOST_DEPTH = 5
_MOST_ITEMS = 64


class Shared:
    """What covey.share() returns. A task that is given one receives the object instead."""

    __slots__ = ("__weakref__", "_kinds", "_name", "_parts", "_snapshot")

    def __init__(self, value: Any) -> None:
        pickler = _SharePickler()
        self._name = type(value).__qualname__
        self._snapshot = _covey.snapshot(value, pickler.dumps_repeatable())
        self._parts = tuple(pickler.parts)
        self._kinds = pickler.kinds  # a pool on MPI refuses some
        handles.add(self._snapshot.serial)
        weakref.finalize(self, _forget, self._snapshot.serial).atexit = False

    def __repr__(self) -> str:
        return f"<covey.share() of a {self._name}, {self._snapshot.size} bytes>"

    def __copy__(self) -> "Shared":
        return self

    def __deepcopy__(self, memo: object) -> "Shared":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """For any pickler but that of covey's calls, it stands for a copy of the object."""
        return _same, (_load(self._snapshot, tuple(map(unwrap, self._parts)))[0],)


def share(obj: Any) -> Any:
    """Pickles an object now, for any number of tasks of any pools.

    A task that gets the handle as an argument receives the object. Each worker unpickles it once,
    so its tasks all see one copy. The memory goes when the handle and its tasks have gone.
    """
    return obj if type(obj) is Shared else Shared(obj)


def _same(value: Any) -> Any:
    return value


class _SharePickler(CallPickler):
    """Leaves out the parts that only a pool knows how to send. They go with each call instead."""

    shares_globals = False
    sees_all = True
    is_local = False

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[Any] = []
        self.kinds: set[type] = set()

    def _is_part(self, value: Any) -> bool:
        if type(value) is Shared:
            return True
        is_class = issubclass(type(value), type)
        return super().goes_by_value(value) and (is_class or "<" not in value.__qualname__)

    def goes_by_value(self, value: Any) -> bool:
        return super().goes_by_value(value) and not self._is_part(value)

    def reduce_instance(self, value: Any) -> Any:
        if type(value) is PerWorker:
            raise pickle.PicklingError(f"share() cannot hold {value!r}: pass that beside it")
        if not self._is_part(value):
            self.kinds.add(type(value))
            return super().reduce_instance(value)
        self.parts.append(value)
        return _part, (len(self.parts) - 1,)


_parts: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("parts")


def _part(index: int) -> Any:
    return _parts.get()[index]


def _load(snapshot: _covey.Snapshot, parts: tuple[Any, ...]) -> tuple[Any, _covey.View]:
    token = _parts.set(parts)
    try:
        return _covey.load_snapshot(snapshot)
    finally:
        _parts.reset(token)


class _Loaded(NamedTuple):
    value: Any
    snapshot: _covey.Snapshot
    view: weakref.ref[_covey.View]  # arrays in the value keep it alive


# Both by the snapshot's serial. A call that is not pickled is searched only if there are handles.
handles = _covey.share_handles
_loaded: dict[int, _Loaded] = {}
_loading = RLock()


def _start_afresh() -> None:
    global _loading
    _loading = RLock()
    _loaded.clear()


os.register_at_fork(after_in_child=_start_afresh)


def _receive(snapshot: _covey.Snapshot, parts: tuple[Any, ...]) -> Any:
    if (found := _loaded.get(snapshot.serial)) is None:
        with _loading:
            if (found := _loaded.get(snapshot.serial)) is None:
                value, view = _load(snapshot, parts)
                found = _loaded[snapshot.serial] = _Loaded(value, snapshot, weakref.ref(view))
    return found.value


_pickling.send_by_reference(Shared, lambda handle: (_receive, (handle._snapshot, handle._parts)))


def _forget(serial: int) -> None:
    handles.discard(serial)
    _loaded.pop(serial, None)


def forget_released() -> None:
    """Drops a worker's copies of the objects whose handles and tasks have gone."""
    _large_bytes.forget_released()
    # An idle worker allocates nothing, so the collector would never come to an object with cycles.
    if any(reference() is not None for reference in _drop_released()):
        gc.collect()


def _drop_released() -> list[Callable[[], object]]:
    """Gives weak references to what should now be gone."""
    released = [each for each in _loaded.copy().values() if not each.snapshot.is_live()]
    references: list[Callable[[], object]] = [each.view for each in released]
    for each in released:
        del _loaded[each.snapshot.serial]
        with contextlib.suppress(TypeError):
            references.append(weakref.ref(each.value))
    return references


def unwrap(value: Any, depth: int = _MOST_DEPTH) -> Any:
    """For a call that is not pickled: the value with objects for its handles, or else itself."""
    kind = type(value)
    if kind is Shared:
        return _receive(value._snapshot, tuple(map(unwrap, value._parts)))
    if kind is PerWorker:
        return resolve(value)
    if not handles or depth == 0:
        return value
    if kind is functools.partial:
        parts = value.func, value.args, value.keywords
        function, args, keywords = found = [unwrap(part, depth - 1) for part in parts]
        is_same = all(map(operator.is_, found, parts))
        return value if is_same else functools.partial(function, *args, **keywords)
    if kind not in (tuple, list, dict) or len(value) > _MOST_ITEMS:
        return value
    before = dict(value) if kind is dict else dict(enumerate(value))
    after = {key: unwrap(item, depth - 1) for key, item in before.items()}
    if all(after[key] is item for key, item in before.items()):
        return value
    return after if kind is dict else kind(after.values())
