"""What travels between processes by name, what by value, and what out of band."""

import copyreg
import functools
import pickle
import sys
import types
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeAlias

from ._main_module import InheritedNames
from ._signals import is_interruption

Pickled: TypeAlias = tuple[list[Any], list[pickle.PickleBuffer]]

PROTOCOL = 5
_LEAST_OUT_OF_BAND = 16 << 10
_HEAP_TYPE = 1 << 9

_reducers: dict[type, Callable[[Any], Any]] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]

# Any other reducer of multiprocessing may hand over a descriptor, which can be received only once.
_REPEATABLE = {
    functools.partial,
    types.MethodType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
}

# A class that went to a worker by value comes back as a token, so that it is the owner's own again.
_sent_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_received_classes: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


def receive_class(token: int, make: Callable[..., type], *args: Any) -> type:
    cls = make(*args)
    _received_classes[cls] = token
    return cls


def _sent_class(token: int) -> type:
    return _sent_classes[token]


class _Stream(list[Any]):
    """A file that keeps what is written as it comes, so that large strings are not copied."""

    write = list.append


class _Pickler(pickle.Pickler):
    reducer_override: Callable[[Any], Any]


def _dumps(reduce: Callable[[Any], Any], value: Any) -> Pickled:
    stream = _Stream()
    buffers: list[pickle.PickleBuffer] = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LEAST_OUT_OF_BAND:
            return True
        buffers.append(buffer)
        return False

    pickler = _Pickler(stream, PROTOCOL, buffer_callback=stays_in_band)
    pickler.reducer_override = reduce
    pickler.dump(value)
    return stream, buffers


def _dumps_in_band(reduce: Callable[[Any], Any], value: Any) -> bytes:
    stream = _Stream()
    pickler = _Pickler(stream, PROTOCOL)
    pickler.reducer_override = reduce
    pickler.dump(value)
    return b"".join(stream)


def _reduce_instance(value: Any) -> Any:
    kind = type(value)
    if kind in _reducers:
        return _reducers[kind](value)
    # Protocol 5 would keep the array read-only.
    if kind.__name__ == "ndarray" and kind.__module__ == "numpy" and not value.flags.writeable:
        return value.copy(order="A").__reduce_ex__(PROTOCOL)
    return NotImplemented


def _reduce_outcome(value: Any) -> Any:
    if issubclass(type(value), type) and _received_classes and value in _received_classes:
        return _sent_class, (_received_classes[value],)
    return _reduce_instance(value)


dumps_result = functools.partial(_dumps, _reduce_outcome)
dumps_exception = functools.partial(_dumps_in_band, _reduce_outcome)


class CallPickler:
    """Pickles calls for the workers of one pool.

    Functions and classes travel by name wherever a worker can find them so, since only then do
    they see the worker's globals.
    """

    def __init__(self) -> None:
        self.main_names: dict[str, Any] = {}  # lets the extension skip the question next time
        self.inherited = InheritedNames(forks=False)
        self._classes: set[type] = set()  # results may refer to them

    def dumps(self, value: Any) -> Pickled:
        return _dumps(self._reduce, value)

    def dumps_in_band(self, value: Any) -> bytes:
        return _dumps_in_band(self._reduce, value)

    def dumps_repeatable(self, value: Any) -> Pickled:
        """Fails for a value that could be unpickled only once."""
        return _dumps(functools.partial(self._reduce, repeatable=True), value)

    def shared_size(self, first: object, second: object) -> int:
        """The bytes that are saved by pickling two values together."""
        if type(first) in (int, float) or type(second) in (int, float):
            return 0
        try:
            return self._size([first]) + self._size([second]) - self._size([first, second])
        except Exception as error:
            if is_interruption(error):
                raise
            return 0  # their tasks will say what is wrong

    def _size(self, value: object) -> int:
        stream, buffers = self.dumps_repeatable(value)
        return sum(memoryview(part).nbytes for part in stream + buffers)

    def token_for(self, cls: type) -> int:
        self._classes.add(cls)
        _sent_classes[id(cls)] = cls
        return id(cls)

    def goes_by_value(self, value: Any) -> bool:
        kind = type(value)
        if kind is not types.FunctionType and not _is_plain_class(value):
            return False
        name = value.__qualname__
        module = sys.modules.get(value.__module__)
        outermost = found = getattr(module, name.partition(".")[0], None)
        for part in name.split(".")[1:]:
            found = getattr(found, part, None)
        if found is not value:
            return True
        if value.__module__ != "__main__":
            return False
        if not self.inherited.includes(name.partition(".")[0], outermost):
            return True
        self.main_names[name] = value
        return False

    def reduce_instance(self, value: Any, repeatable: bool) -> Any:
        if repeatable and type(value) in _reducers and type(value) not in _REPEATABLE:
            raise pickle.PicklingError(f"a {type(value).__name__} can be unpickled only once")
        return _reduce_instance(value)

    def _reduce(self, value: Any, repeatable: bool = False) -> Any:
        if not (repeatable or callable(value)):  # the short way, for each instance in the data
            return _reduce_instance(value)
        if not self.goes_by_value(value):
            return self.reduce_instance(value, repeatable)
        from ._by_value import dumps_by_value

        return pickle.loads, (dumps_by_value(self, value, repeatable),)


def _is_plain_class(value: Any) -> bool:
    """Whether it is a class that Python code made, and has no reducer of its own."""
    kind = type(value)
    return (
        issubclass(kind, type)
        and bool(value.__flags__ & _HEAP_TYPE)
        and kind not in _reducers
        and kind not in copyreg.dispatch_table
    )
