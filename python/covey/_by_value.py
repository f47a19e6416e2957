"""Pickling the functions and classes that workers cannot import. Loaded on first need."""

import contextlib
import functools
import io
import marshal
import os
import pickle
import sys
import types
import weakref
from typing import Any

import cloudpickle

from . import _globals, _inspection
from ._class_tokens import has_token, receive_class, token_for
from ._definitions import CallPickler
from ._inspection import Namespace
from ._pickling import PROTOCOL, Buffers, Deferred
from ._signals import is_interruption

_cache_tokens: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_caches: dict[str, tuple[bytes, Any]] = {}  # in a worker: the last lru_cache of each name


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Takes functions and classes apart as cloudpickle does, and gives them other globals."""

    def __init__(self, file: io.BytesIO, buffers: Buffers | None = None) -> None:
        super().__init__(file, PROTOCOL, None if buffers is None else buffers.stays_in_band)

    def place_globals(self, function: types.FunctionType, named: Namespace) -> tuple[Any, Any]:
        """Gives the key of its globals, or None for a private copy, and what to put in."""
        raise NotImplementedError

    def take_apart(self, definition: Any) -> Any:
        return super().reducer_override(definition)

    def reduce_by_value(self, value: Any) -> Any:
        kind = type(value)
        if kind is not types.FunctionType and not issubclass(kind, type):
            return _reduce_wrapper(value)
        reduced = self.take_apart(value)
        if reduced is NotImplemented or len(reduced) == 2:
            return reduced
        make, args, state, _, _, set_state = reduced
        if kind is not types.FunctionType:
            args = token_for(value), make, *args
            return receive_class, args, (set_state, state), None, None, _set_state
        key, values = self.place_globals(value, state[1]["__globals__"])
        state[1]["__globals__"] = {}
        args = marshal.dumps(value.__code__), key or args[1]  # marshal keeps the file's name
        state = set_state, state, values, key is not None
        return _globals.new_function, args, state, None, None, _set_function_state


class _PicklerForWorker(_Pickler):
    """Still sends by name whatever a lambda uses that the workers have."""

    def __init__(
        self,
        file: io.BytesIO,
        policy: CallPickler,
        repeatable: bool,
        is_initializer: bool,
        buffers: Buffers | None = None,
    ) -> None:
        super().__init__(file, buffers)
        self._policy = policy
        self._repeatable = repeatable
        self._is_initializer = is_initializer
        self.kinds: set[type] = set()
        self._finds_imports = True

    def reducer_override(self, value: Any) -> Any:
        self.kinds.add(type(value))
        if self._policy.goes_by_value(value):
            return self.reduce_by_value(value)
        if issubclass(type(value), type) and value.__module__ != "__main__":
            # cloudpickle knows the built-in types that have no name.
            return cloudpickle.Pickler.reducer_override(self, value)
        if type(value) is types.MethodType and not _inspection.exporter_of_method(value):
            return NotImplemented  # the function may not be an attribute of the object
        return self._policy.reduce_instance(value, self._repeatable)

    def take_apart(self, definition: Any) -> Any:
        if definition.__module__ not in self._policy.inherited.unfinished:
            return super().take_apart(definition)
        # cloudpickle would find it by name, as the workers cannot.
        if type(definition) is types.FunctionType:
            return self._dynamic_function_reduce(definition)
        return cloudpickle.cloudpickle._dynamic_class_reduce(definition)

    def place_globals(self, function: types.FunctionType, named: Namespace) -> tuple[Any, Any]:
        namespace = function.__globals__
        key = self._key_of(namespace) if self._policy.shares_globals else None
        if key is None or not any(c.co_names for c in _inspection.codes_in(function.__code__)):
            return None, named
        values = {
            name: self._imported(namespace, name, value) or value
            for name, value in named.items()
            if not self._is_left_out((id(namespace), name), value)
        }
        if namespace.get("__package__"):  # for relative imports
            values["__package__"] = namespace["__package__"]
        return key, values

    def _is_left_out(self, variable: tuple[int, str], value: Any) -> bool:
        if not self._is_initializer:
            return variable in self._policy.left_to_workers
        is_replaced = variable in self._policy.assigned_by_initializer
        return is_replaced and _inspection.has_hidden_state(value)

    def _key_of(self, namespace: Namespace) -> _globals.NamespaceKey | None:
        """A library's functions keep private globals, so that copies never replace its own."""
        name = _module_name(namespace)
        is_initialized = id(namespace) in self._policy.initializers_globals
        if _is_of_module(namespace):
            return (name, 0) if is_initialized or not _inspection.is_library(namespace) else None
        return (name, id(namespace)) if is_initialized or name == "__main__" else None

    def _imported(self, namespace: Namespace, name: str, value: Any) -> Deferred | None:
        """An object that was imported stands for the worker's own."""
        kind = type(value)
        is_definition = issubclass(kind, (type, types.FunctionType, types.ModuleType))
        is_data = not callable(value) and _inspection.is_constant(value)
        if is_definition or is_data or not self._finds_imports:
            return None
        origin = _inspection.origin_of(namespace, name)
        if origin is None:
            return None
        is_library = _inspection.is_library(_inspection.attributes_of(sys.modules.get(origin[0])))
        needs_copy = not (is_library and callable(value))
        copy = self._try_copy(value) if needs_copy else None
        return Deferred(_import_or_load, *origin, kind.__name__, copy)

    def _try_copy(self, value: Any) -> bytes | None:
        file = io.BytesIO()
        pickler = _PicklerForWorker(file, self._policy, repeatable=True, is_initializer=False)
        pickler._finds_imports = False  # they may lead back to this value
        try:
            pickler.dump(value)
        except Exception as error:
            if is_interruption(error):
                raise
            return None
        return file.getvalue()


class _PicklerForOwner(_Pickler):
    """Sends a class back. The owner has the globals of its methods."""

    def reducer_override(self, value: Any) -> Any:
        if issubclass(type(value), type):
            is_own = has_token(value) or "<locals>" in value.__qualname__
            if not is_own and value.__module__ == "__main__":
                return NotImplemented
        elif type(value) is not types.FunctionType:
            return NotImplemented
        return self.reduce_by_value(value)

    def place_globals(self, function: types.FunctionType, named: Namespace) -> tuple[Any, Any]:
        if not _is_of_module(function.__globals__):
            return None, named
        return (_module_name(function.__globals__), 0), {}


def _module_name(namespace: Namespace) -> str:
    name = str(namespace.get("__name__", ""))
    return "__main__" if name == "__mp_main__" else name


def _is_of_module(namespace: Namespace) -> bool:
    name = namespace.get("__name__", "")
    return name == "__mp_main__" or _inspection.attributes_of(sys.modules.get(name)) is namespace


def _import_or_load(module: str, name: str, type_name: str, copy: bytes | None) -> Any:
    """The copy serves when the owner's module got the object only after it was imported."""
    with contextlib.suppress(ImportError, AttributeError):
        own = _globals.imported(module, name)
        if type(own).__name__ == type_name:
            return own
    if copy is None:
        raise pickle.UnpicklingError(
            f"{module}.{name} is no {type_name} in the worker, and the owner's cannot be pickled"
        )
    return pickle.loads(copy)


def _reduce_wrapper(value: Any) -> tuple[Any, ...]:
    kind = type(value)
    if kind is _inspection.LRU_CACHE:
        state = {name: each for name, each in vars(value).items() if name != "cache_parameters"}
        token = _cache_tokens.setdefault(value, os.urandom(12))
        args = value.__qualname__, token, value.__wrapped__, value.cache_parameters()
        return _receive_cache, args, state
    if _inspection.native_base(kind) is not object:
        raise pickle.PicklingError(
            f"the workers lack {value.__qualname__}, and a {kind.__name__} travels only by name"
        )
    return _new_instance, (kind,), object.__getstate__(value)


def _receive_cache(name: str, token: bytes, function: Any, parameters: dict[str, Any]) -> Any:
    """It lasts from call to call, as one that goes by name does, unless it has a closure."""
    if name not in _caches or _caches[name][0] != token or "<locals>" in name:
        _caches[name] = token, functools.lru_cache(**parameters)(function)
    return _caches[name][1]


def _new_instance(kind: type) -> object:
    return object.__new__(kind)


def _set_state(holder: Any, state: tuple[Any, ...]) -> None:
    set_state, contents = state
    initialized = _globals.initialized_attributes(holder)
    set_state(holder, contents)
    for name, value in initialized.items():
        setattr(holder, name, value)


def _set_function_state(function: types.FunctionType, state: tuple[Any, ...]) -> None:
    set_state, contents, values, is_shared = state
    namespace = function.__globals__
    builtins = namespace.get("__builtins__")
    _set_state(function, (set_state, contents))
    if builtins is not None:
        namespace["__builtins__"] = builtins  # cloudpickle has put its own there
    if is_shared:
        _globals.receive(namespace, values)
    else:
        namespace.update(values)


def dumps_by_value(
    policy: CallPickler,
    value: Any,
    repeatable: bool,
    is_initializer: bool,
    kinds: set[type] | None = None,
    buffers: Buffers | None = None,
) -> bytes:
    """Adds the classes of the objects that it meets to `kinds`, and large buffers to `buffers`."""
    file = io.BytesIO()
    pickler = _PicklerForWorker(file, policy, repeatable, is_initializer, buffers)
    pickler.dump(value)
    if kinds is not None:
        kinds |= pickler.kinds
    return file.getvalue()


def dumps_for_owner(cls: type) -> bytes:
    file = io.BytesIO()
    _PicklerForOwner(file).dump(cls)
    return file.getvalue()
