"""Which global variables a function uses, and where they come from. It runs no code of theirs."""

import ast
import collections
import dis
import functools
import itertools
import os
import sys
import types
import zlib
from collections.abc import Iterator
from typing import Any, TypeAlias

Namespace: TypeAlias = dict[str, Any]

# How much of a large value is compared.
_MOST_OBJECTS = 1000
_MOST_BYTES = 1 << 20

_IMMUTABLE_TYPE = 1 << 8
_STORE_GLOBAL = dis.opmap["STORE_GLOBAL"]
_SEQUENCES: tuple[Any, ...] = list, tuple, set, frozenset, collections.deque
_TRANSPARENT = {object, dict, types.SimpleNamespace, *_SEQUENCES}
_DEFINITIONS = type, types.FunctionType, types.ModuleType
LRU_CACHE = type(functools.cache(int))


def is_library(namespace: Namespace) -> bool:
    """Whether these are the globals of the standard library or of an installed package."""
    name = str(namespace.get("__name__"))
    if name in ("__main__", "__mp_main__"):
        return False
    path = str(namespace.get("__file__"))
    return "-packages/" in path or name.partition(".")[0] in sys.stdlib_module_names


def native_base(kind: type) -> type:
    """The nearest base class that is written in C."""
    return next(
        base
        for base in kind.__mro__
        if base.__flags__ & _IMMUTABLE_TYPE
        or type(vars(base).get("__new__")) is types.BuiltinFunctionType
    )


def attributes_of(value: object) -> dict[str, Any]:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except Exception:
        return {}
    return attributes if type(attributes) is dict else {}


def functions_in(value: Any, depth: int = 4) -> Iterator[types.FunctionType]:
    """The functions that a call of `value`, or of its methods, starts with."""
    kind = type(value)
    parts: list[Any] = []
    if kind is types.FunctionType:
        yield value
        parts = [vars(value).get("__wrapped__")]
    elif kind in (types.MethodType, staticmethod, classmethod):
        parts = [value.__func__]
    elif kind is functools.partial:
        parts = [value.func, *value.args, *value.keywords.values()]
    elif issubclass(kind, type):
        parts = [part for base in value.__mro__[:-1] for part in vars(base).values()]
    elif callable(value) and (kind is LRU_CACHE or native_base(kind) is object):
        parts = [kind, *filter(callable, attributes_of(value).values())]
    for part in parts if depth else ():
        yield from functions_in(part, depth - 1)


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from codes_in(constant)


class Uses:
    """The globals that some callables name, and those that the functions they name do in turn.

    It enters no library but that of the first function. Namespaces are keyed by their id().
    """

    def __init__(self, *roots: object) -> None:
        self.namespaces: dict[int, Namespace] = {}
        self.read: dict[int, set[str]] = collections.defaultdict(set)
        self.assigned: set[tuple[int, str]] = set()
        self.holders: list[Any] = []  # the functions and classes among the values
        self._package: str | None = None
        self._pending = list(reversed(roots))
        seen: dict[int, object] = {}
        while self._pending:
            value = self._pending.pop()
            if id(value) not in seen:
                seen[id(value)] = value
                self._visit(value)

    def _visit(self, value: Any) -> None:
        if type(value) is types.FunctionType:
            self._package = self._package or _package_of(value.__globals__)
            if self._enters(value.__globals__):
                self.holders.append(value)
                self._scan(value)
            self._pending += filter(callable, _cell_values(value))
        elif issubclass(type(value), type):
            module = sys.modules.get(value.__module__)
            if self._package and module and not self._enters(vars(module)):
                return
            self.holders.append(value)
        elif not callable(value):
            self._pending.append(type(value))
        self._pending += functions_in(value)

    def _enters(self, namespace: Namespace) -> bool:
        return _package_of(namespace) == self._package or not is_library(namespace)

    def _scan(self, function: types.FunctionType) -> None:
        namespace = function.__globals__
        for code in codes_in(function.__code__):
            self._read(namespace, code.co_names)
            if _STORE_GLOBAL in code.co_code[::2]:
                self.assigned.update(
                    (id(namespace), instruction.argval)
                    for instruction in dis.get_instructions(code)
                    if instruction.opcode == _STORE_GLOBAL
                )

    def _read(self, namespace: Namespace, names: tuple[str, ...], depth: int = 3) -> None:
        self.namespaces[id(namespace)] = namespace
        for name in namespace.keys() & names:
            value = namespace[name]
            if type(value) is not types.ModuleType:
                self.read[id(namespace)].add(name)
                self._pending.append(value)
            elif depth and self._enters(vars(value)):
                self._read(vars(value), names, depth - 1)

    def left_to_workers(self) -> set[tuple[int, str]]:
        """Of an initializer: the variables that it assigns, or may change without a trace."""
        return self.assigned | {
            (identity, name)
            for identity, names in self.read.items()
            for name in names
            if has_hidden_state(self.namespaces[identity].get(name))
        }


def _package_of(namespace: Namespace) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def _cell_values(function: types.FunctionType) -> list[Any]:
    empty = types.CellType()
    return [cell.cell_contents for cell in function.__closure__ or () if cell != empty]


def is_constant(value: object) -> bool:
    """Whether it is hashed by its contents, as numbers, strings and dates are."""
    return value is None or type(value).__hash__ not in (None, object.__hash__)


def has_hidden_state(value: object) -> bool:
    """As a random generator, a connection or a lock has."""
    kind = type(value)
    if is_constant(value) or issubclass(kind, (dict, *_SEQUENCES, *_DEFINITIONS)):
        return False
    if callable(value) and (kind is functools.partial or hasattr(kind, "__get__")):
        return False  # a kind of function
    return native_base(kind) not in _TRANSPARENT and _checksum(value) is None


def _checksum(value: Any) -> int | None:
    try:
        with memoryview(value) as view:
            if not view.c_contiguous or not view.nbytes:
                return view.nbytes
            return zlib.crc32(view.cast("B")[:_MOST_BYTES], view.nbytes)
    except (TypeError, ValueError, BufferError):
        return None


def fingerprint(value: object) -> list[Any]:
    """It changes when the value is changed in place. Of a large one, it covers the start."""
    objects: list[Any] = [value]
    marks: list[Any] = []
    for each in objects:
        kind = type(each)
        room = max(0, _MOST_OBJECTS - len(objects))
        if kind in (int, float, str, bytes):
            marks.append(each)
        elif issubclass(kind, _DEFINITIONS):
            marks.append(id(each))
        elif issubclass(kind, dict):
            marks.append(dict.__len__(each))
            items = itertools.chain.from_iterable(dict.items(each))
            objects += itertools.islice(items, room)
        elif base := next((base for base in _SEQUENCES if issubclass(kind, base)), None):
            marks.append(base.__len__(each))
            objects += itertools.islice(base.__iter__(each), room)
        else:
            marks.append((id(each), _checksum(each)))
            objects += [attributes_of(each), *_slot_values(each)][:room]
    return marks


def _slot_values(value: object) -> Iterator[Any]:
    for base in type(value).__mro__:
        for slot in vars(base).values() if "__slots__" in vars(base) else ():
            if type(slot) is types.MemberDescriptorType:
                try:
                    yield slot.__get__(value)
                except AttributeError:
                    yield None


def exporter_of_method(method: Any) -> str | None:
    """The library that exports this bound method as a function, as `random` does `random`."""
    name = type(method.__self__).__module__
    namespace = attributes_of(sys.modules.get(name))
    is_exported = namespace.get(getattr(method, "__name__", "")) is method
    return name if is_exported and is_library(namespace) else None


def origin_of(namespace: Namespace, name: str) -> tuple[str, str] | None:
    """The module and name that a global variable was imported from, if it still has that value."""
    imports = _imports_in(namespace.get("__file__"))
    if imports is not None and name not in imports and "*" not in imports:
        return None
    value = namespace.get(name)
    original = imports.get(name, name) if imports else name
    may_be_renamed = imports is None and has_hidden_state(value)
    # A module takes its place in sys.modules after those that it imports.
    for module_name, other, in_library in _loaded_modules(len(sys.modules)):
        if other is namespace:
            break
        if other.get(original) is value:
            return module_name, original
        if may_be_renamed and not in_library:
            for other_name, each in other.copy().items():
                if each is value and not other_name.startswith("_"):
                    return module_name, other_name
    return None


@functools.lru_cache(maxsize=1)
def _loaded_modules(_count: int) -> list[tuple[str, Namespace, bool]]:
    return [
        (name, attributes_of(module), is_library(attributes_of(module)))
        for name, module in sys.modules.copy().items()
        if name not in ("__main__", "__mp_main__")
    ]


@functools.lru_cache(maxsize=64)
def _imports_in(path: str | None) -> dict[str, str] | None:
    """The original of each name that `from ... import` binds. None if there is no source."""
    if path is None or not os.path.isfile(path):  # a pipe would seem empty, or block
        return None
    try:
        with open(path, "rb") as file:
            tree = ast.parse(file.read())
    except (OSError, SyntaxError, ValueError):
        return None
    return {
        alias.asname or alias.name: alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
