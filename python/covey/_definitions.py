"""Which functions and classes go to a pool's workers by name, and which by value."""

import copyreg
import dataclasses
import functools
import pickle
import sys
import types
import typing
import weakref
from collections.abc import Iterable
from typing import Any

from . import _arrays, _covey, _globals
from ._class_tokens import has_token, reduce_returned_class
from ._inspection import Uses, attributes_of, exporter_of_method
from ._main_module import InheritedNames
from ._pickling import (
    _REPEATABLE,
    PROTOCOL,
    Buffers,
    Pickled,
    _dumps,
    _dumps_in_band,
    _loads,
    _reduce_instance,
    _reducers,
)
from ._signals import is_interruption

_HEAP_TYPE = 1 << 9
_METHODS = types.MethodType, types.BuiltinMethodType

# What functions and classes are made of, and pickle refuses. The reducers must see these too.
PART_TYPES: frozenset[type] = frozenset(
    {
        classmethod,
        property,
        dataclasses._FIELD_BASE,  # type: ignore[attr-defined]
        types.GetSetDescriptorType,
        types.MappingProxyType,
        types.ModuleType,
        typing.TypeVar,
        weakref.WeakSet,
    }
)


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

    def reduce(self, value: Any) -> Any:
        """A reducer_override for calls."""
        return self._reduce(value)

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


def reduce_result(value: Any) -> Any:
    """A reducer_override for what a worker sends back."""
    if issubclass(type(value), type) and has_token(value):
        return reduce_returned_class(value)
    return NotImplemented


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
