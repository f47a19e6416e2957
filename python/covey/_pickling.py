"""What travels between processes by name, what by value, and what out of band."""

import copyreg
import functools
import os
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeAlias

from . import _arrays, _covey, _globals
from ._inspection import Uses, attributes_of, exporter_of_method, native_base
from ._main_module import InheritedNames
from ._signals import is_interruption

Pickled: TypeAlias = tuple[list[Any], list[pickle.PickleBuffer]]

PROTOCOL = 5
_HEAP_TYPE = 1 << 9

_reducers: dict[type, Callable[[Any], Any]] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]

# Any other reducer of multiprocessing may hand over a descriptor, which can be received only once.
_REPEATABLE = {
    functools.partial,
    types.MethodType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
}

# What a call sends by reference, besides the views of shared arrays. A result never does.
references: dict[type, Callable[[Any], Any]] = {
    _covey.Snapshot: lambda snapshot: (_covey.Snapshot, (pickle.PickleBuffer(snapshot),)),
    _covey.View: lambda view: (_covey.View, (view.snapshot,)),
}

_covey.reducer_tables += copyreg.dispatch_table, _reducers, references

_METHODS = types.MethodType, types.BuiltinMethodType

# A class that went to a worker by value comes back as a token, so that it is the owner's own again.
# The owner may have dropped it by then, so a copy comes with the token.
_classes: weakref.WeakValueDictionary[bytes, type] = weakref.WeakValueDictionary()
_tokens: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_copies: weakref.WeakKeyDictionary[type, bytes | None] = weakref.WeakKeyDictionary()


def token_for(cls: type) -> bytes:
    _covey.names_with_tokens.add(cls.__qualname__)
    token = _tokens.get(cls) or _tokens.setdefault(cls, os.urandom(12))
    _classes[token] = cls
    return token


def forget_tokens(definitions: Iterable[Any]) -> None:
    """In a worker: the owner has these under the same names, so they go back by name."""
    for each in definitions:
        if isinstance(each, type):
            _tokens.pop(each, None)


def has_token(cls: type) -> bool:
    return cls in _tokens


def receive_class(token: bytes, make: Callable[..., type], *args: Any) -> type:
    cls = _classes[token] = make(*args)
    _covey.names_with_tokens.add(cls.__qualname__)
    _tokens[cls] = token
    return cls


def _returned_class(token: bytes, name: str, copy: bytes | None) -> type:
    cls = _classes.get(token)
    if cls is None and copy is None:
        raise pickle.UnpicklingError(f"the class {name} is gone, and the worker could not copy it")
    return cls if cls is not None else pickle.loads(copy or b"")


def _copy_of(cls: type) -> bytes | None:
    if cls not in _copies:
        from ._by_value import dumps_for_owner

        try:
            _copies[cls] = dumps_for_owner(cls)
        except Exception:
            _copies[cls] = None
    return _copies[cls]


class Deferred:
    """Is unpickled as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._reduced = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class _Stream(list[Any]):
    """A file that keeps what is written as it comes, so that large strings are not copied."""

    write = list.append


class _Pickler(pickle.Pickler):
    reducer_override: Callable[[Any], Any]


class Buffers(list[pickle.PickleBuffer]):
    """Those that go out of band: the large ones, and the snapshots that a job must hold."""

    def stays_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        exporter: object = raw.obj
        if raw.nbytes < _arrays.LEAST_OUT_OF_BAND and not isinstance(exporter, _covey.Snapshot):
            return True
        self.append(buffer)
        return False


def _loads(stream: bytes, *buffers: Any) -> Any:
    return pickle.loads(stream, buffers=buffers)


def _dumps(reduce: Callable[[Any], Any], value: Any) -> Pickled:
    stream = _Stream()
    buffers = Buffers()
    pickler = _Pickler(stream, PROTOCOL, buffer_callback=buffers.stays_in_band)
    pickler.reducer_override = reduce
    pickler.dump(value)
    return stream, buffers


def _dumps_in_band(reduce: Callable[[Any], Any], value: Any) -> bytes:
    stream = _Stream()
    pickler = _Pickler(stream, PROTOCOL)
    pickler.reducer_override = reduce
    pickler.dump(value)
    return b"".join(stream)


def _reduce_instance(value: Any, by_reference: bool = True) -> Any:
    kind = type(value)
    if kind in _reducers:
        return _reducers[kind](value)
    if kind in references and by_reference:
        return references[kind](value)
    if _arrays.is_array(kind) and kind not in copyreg.dispatch_table:
        return _arrays.reduce_array(value, by_reference)
    return NotImplemented


def _reduce_outcome(value: Any) -> Any:
    kind = type(value)
    if issubclass(kind, type) and _tokens and value in _tokens:
        return _returned_class, (_tokens[value], value.__qualname__, _copy_of(value))
    if issubclass(kind, BaseException) and _is_frozen(kind):
        state = object.__getstate__(value)
        return _new_exception, (kind, value.args), state, None, None, _force_state
    return _reduce_instance(value, by_reference=False)


def _is_frozen(kind: Any) -> bool:
    """Whether it is an exception that pickle would restore through a __setattr__ of its own."""
    return (
        type(kind.__setattr__) is types.FunctionType
        and kind.__reduce__ is BaseException.__reduce__
        and kind.__reduce_ex__ is object.__reduce_ex__
        and kind not in _reducers
        and kind not in copyreg.dispatch_table
    )


def _new_exception(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    error: BaseException = native_base(kind).__new__(kind, *args)
    return error


def _force_state(error: BaseException, state: Any) -> None:
    for attributes in state if type(state) is tuple else [state]:
        for name, value in (attributes or {}).items():
            object.__setattr__(error, name, value)


dumps_result = functools.partial(
    _dumps, functools.partial(_covey.apply_policy, _reduce_outcome, None)
)
dumps_exception = functools.partial(_dumps_in_band, _reduce_outcome)


class CallPickler:
    """Pickles calls for the workers of one pool.

    Functions and classes travel by name wherever a worker can find them so.
    """

    shares_globals = True  # whether a function that goes by value gets the worker's own globals

    def __init__(self) -> None:
        self.main_names: dict[str, Any] = {}  # lets the extension skip the question next time
        self.inherited = InheritedNames(forks=False)
        self.left_to_workers: set[tuple[int, str]] = set()  # by id() of the globals, and name
        self.assigned_by_initializer: set[tuple[int, str]] = set()
        self.initializers_globals: set[int] = set()

    def note_workers(self, inherited: InheritedNames) -> None:
        self.inherited = inherited
        self.main_names.update(dict.fromkeys(inherited.unfinished, True))

    def note_initializer(self, function: object, args: Iterable[Any]) -> None:
        uses = Uses(function, *args) if isinstance(args, tuple | list) else Uses(function)
        self.left_to_workers = uses.left_to_workers()
        self.assigned_by_initializer = uses.assigned
        self.initializers_globals = set(uses.namespaces)

    def dumps(self, value: Any) -> Pickled:
        return _dumps(functools.partial(_covey.apply_policy, self._reduce, self.main_names), value)

    def dumps_initializer(self, function: object, args: Iterable[Any]) -> tuple[bytes, bool]:
        """It takes the globals that it names. Also tells whether the pickle may not be reused."""
        value = function, args
        kinds: set[type] = set()

        def reduce(each: Any) -> Any:
            kinds.add(type(each))
            return self._reduce(each, is_initializer=True)

        if self.goes_by_value(function):
            from ._by_value import dumps_by_value

            # One pickle, since an argument may be one of its globals, and a pipe is passed once.
            return dumps_by_value(self, value, False, True, kinds), not _are_repeatable(kinds)
        return _dumps_in_band(reduce, value), not _are_repeatable(kinds)

    def dumps_repeatable(self, value: Any) -> Pickled:
        """Fails for a value that could be unpickled only once."""
        return _dumps(functools.partial(self._reduce, repeatable=True), value)

    def shared_size(self, first: object, second: object) -> int:
        """The bytes that are saved by pickling two values together, and not by snapshots."""
        if type(first) in (int, float) or type(second) in (int, float):
            return 0
        try:
            return self._size([first]) + self._size([second]) - self._size([first, second])
        except Exception as error:
            if is_interruption(error):
                raise
            return 0  # their tasks will say what is wrong

    def _size(self, value: object) -> int:
        sizes = []

        def reduce(each: Any) -> Any:
            if _arrays.is_array(type(each)) and not each.flags.forc:
                sizes.append(each.nbytes)  # it is made contiguous first
            return self._reduce(each, repeatable=True)

        stream, buffers = _dumps(reduce, value)
        sizes += [memoryview(part).nbytes for part in stream]
        sizes += [n for part in buffers if (n := part.raw().nbytes) < _covey.LEAST_SNAPSHOT]
        return sum(sizes)

    def goes_by_value(self, value: Any) -> bool:
        is_definition = type(value) is types.FunctionType or _is_plain_class(value)
        if not is_definition and not _is_wrapper_in_main(value):
            return False
        name = value.__qualname__
        module = sys.modules.get(value.__module__)
        outermost = found = getattr(module, name.partition(".")[0], None)
        for part in name.split(".")[1:]:
            found = getattr(found, part, None)
        if found is not value:
            return True
        if value.__module__ != "__main__":
            at_fork = self.inherited.unfinished.get(value.__module__)
            return at_fork is not None and at_fork.get(name.partition(".")[0]) is not outermost
        if not self.inherited.includes(name.partition(".")[0], outermost):
            return True
        if name not in self.inherited.unfinished:
            self.main_names[name] = value
        return False

    def reduce_instance(self, value: Any, repeatable: bool) -> Any:
        if repeatable and type(value) in _reducers and type(value) not in _REPEATABLE:
            raise pickle.PicklingError(f"a {type(value).__name__} can be unpickled only once")
        if type(value) in _METHODS and (module := exporter_of_method(value)):
            return _globals.imported, (module, value.__name__)
        return _reduce_instance(value)

    def _reduce(self, value: Any, repeatable: bool = False, is_initializer: bool = False) -> Any:
        if not (repeatable or callable(value)):
            return _reduce_instance(value)
        if not self.goes_by_value(value):
            return self.reduce_instance(value, repeatable)
        from ._by_value import dumps_by_value

        buffers = Buffers()
        stream = dumps_by_value(self, value, repeatable, is_initializer, buffers=buffers)
        return _loads, (stream, *buffers)


def _are_repeatable(kinds: set[type]) -> bool:
    return (kinds - _REPEATABLE).isdisjoint(_reducers)


def _is_plain_class(value: Any) -> bool:
    """Whether it is a class that Python code made, and has no reducer of its own."""
    kind = type(value)
    return (
        issubclass(kind, type)
        and bool(value.__flags__ & _HEAP_TYPE)
        and kind not in _reducers
        and kind not in copyreg.dispatch_table
    )


def _is_wrapper_in_main(value: Any) -> bool:
    """Whether it is a decorator's object, such as lru_cache's, that pickles as its name."""
    kind = type(value)
    if not callable(value) or kind in _METHODS or issubclass(kind, type):
        return False
    attributes = attributes_of(value)
    return (
        attributes.get("__module__") == "__main__"
        and "__qualname__" in attributes
        and kind not in _reducers
        and kind not in copyreg.dispatch_table
        and isinstance(value.__reduce_ex__(PROTOCOL), str)
    )
