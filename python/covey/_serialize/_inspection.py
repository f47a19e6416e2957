"""Which global variables a function reaches, where they came from, and what they hold."""

import abc
import ast
import collections
import contextlib
import copyreg
import dis
import functools
import gc
import hashlib
import math
import mmap
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

Namespace: TypeAlias = dict[str, Any]

ATOMS = {type(None), bool, int, float, complex, str, bytes}
_NAME_OPCODES = {
    code for name, code in dis.opmap.items() if "GLOBAL" in name or name == "LOAD_NAME"
}
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_NAMES = {"__module__", "__qualname__"}
_REFUSALS = pickle.PicklingError, AttributeError, RuntimeError, TypeError, ValueError


def attributes_of(value: object) -> Namespace:
    """Unlike vars(), it runs none of the object's code, and so loads no lazy module."""
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return attributes if type(attributes) is dict else {}


def module_name(name: object) -> str:
    return "__main__" if name == "__mp_main__" else str(name)


def is_definition(value: object) -> bool:
    """Whether it is a function, a class, or a decorator's object that has a function's name."""
    if issubclass(kind := type(value), (FunctionType, type)):
        return True
    return callable(value) and kind is not staticmethod and attributes_of(value).keys() >= _NAMES


def is_constant(value: object) -> bool:
    """Whether it is hashed by its value, as a number or a path is, so that any copy will do."""
    hash_method: object = type(value).__hash__
    if type(value) in ATOMS or callable(value) or hash_method in (None, object.__hash__):
        return type(value) in ATOMS
    with contextlib.suppress(Exception):
        return hash(value) != id(value)  # a tensor has a method of its own for that
    return True


def data_of(value: object) -> Namespace:
    """The data attributes of a function or a plain class. Other metaclasses manage their own."""
    if type(value) not in (FunctionType, type, abc.ABCMeta):
        return {}
    return {
        name: each
        for name, each in vars(value).copy().items()
        if not (name.startswith("__") or callable(each) or hasattr(type(each), "__get__"))
    }


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from codes_in(constant)


@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> tuple[dict[str, bool], frozenset[str], list[str]]:
    """Its globals, each with whether it assigns that; all its names; and what it imports."""
    variables: dict[str, bool] = {}
    imports = []
    for inner in codes_in(code):
        if _IMPORT_NAME in inner.co_code[::2]:
            imports += [i.argval for i in dis.get_instructions(inner) if i.opcode == _IMPORT_NAME]
        high_bits = 0
        for opcode, low_bits in zip(inner.co_code[::2], inner.co_code[1::2], strict=True):
            if opcode in _NAME_OPCODES:  # dis.get_instructions() takes twenty times as long
                operation, index = dis.opname[opcode], high_bits | low_bits
                name = inner.co_names[index >> 1 if operation == "LOAD_GLOBAL" else index]
                variables[name] = variables.get(name) or "LOAD" not in operation
            high_bits = (high_bits | low_bits) << 8 if opcode == dis.EXTENDED_ARG else 0
    return (
        variables,
        frozenset(name for inner in codes_in(code) for name in inner.co_names),
        imports,
    )


class Variable(NamedTuple):
    namespace: Namespace
    name: str
    value: Any  # None also if it is not bound
    is_assigned: bool = False

    @property
    def module(self) -> str:
        return module_name(self.namespace.get("__name__"))

    @property
    def key(self) -> tuple[int, str]:
        return id(self.namespace), self.name


def variables_of(function: FunctionType, enters: Callable[[str], bool]) -> list[Variable]:
    """The globals that it names, and then the attributes that it may take from modules.

    Of the modules that it imports in its own body, only those count that it `enters`.
    """
    namespace, (names, attributes, imports) = function.__globals__, _names_in(function.__code__)
    found = [Variable(namespace, name, namespace.get(name), names[name]) for name in names]
    values, seen = [*(each.value for each in found), *held_by(function)], {id(namespace)}
    values += map(sys.modules.get, filter(enters, imports))
    for value in values:
        if issubclass(type(value), ModuleType) and id(module := attributes_of(value)) not in seen:
            seen.add(id(module))
            named = [Variable(module, name, module[name]) for name in attributes if name in module]
            found += named
            values += [each.value for each in named]
    return found


def distinct(variables: Iterable[Variable]) -> list[Variable]:
    """Drops repeats. A variable counts as assigned if any of its repeats does."""
    in_order = sorted(variables, key=lambda each: each.is_assigned)
    return list({each.key: each for each in in_order}.values())


def held_by(value: Any) -> list[Any]:
    """The objects besides globals through which using `value` can lead to other code."""
    kind = type(value)
    if kind is FunctionType:
        cells = gc.get_referents(*value.__closure__ or ())
        defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
        return [*cells, *defaults, *vars(value).values()]
    if issubclass(kind, type):
        return [kind, *value.__bases__, *vars(value).values()]
    if issubclass(kind, (staticmethod, classmethod, functools.partial)):
        return gc.get_referents(value)
    if callable(value) or hasattr(kind, "__get__"):
        return [kind, *(attributes_of(value).values() or gc.get_referents(value))]
    return [kind]


def reach(
    roots: Iterable[Any],
    enters: Callable[[str], bool],
    leads_to: Callable[[Variable], Iterable[Any]] = lambda variable: [variable.value],
    opens_containers: bool = False,
    seen: dict[int, Any] | None = None,
) -> Iterator[Variable]:
    """The variables named by the roots, and by their helpers in the modules that it `enters`.

    `leads_to` gives the objects to visit for a variable. `seen` collects all that are visited.
    """
    pending, seen = list(roots), {} if seen is None else seen
    while pending:
        value = pending.pop()
        if type(value) in ATOMS or id(value) in seen:
            continue
        seen[id(value)] = value
        if type(value) in (dict, list, set, tuple):
            pending += gc.get_referents(value) if opens_containers else ()
        elif not issubclass(type(value), type) or enters(module_name(value.__module__)):
            pending += held_by(value)
        if type(value) is FunctionType and enters(module_name(value.__globals__.get("__name__"))):
            for variable in variables_of(value, enters):
                yield variable
                pending += leads_to(variable)


def is_over_shared_mapping(value: Any) -> bool:
    """Whether it is an array through which a forked worker could write to its owner."""
    numpy = sys.modules.get("numpy")
    if not (numpy and issubclass(type(value), numpy.ndarray)) or getattr(value, "mode", "") == "c":
        return False
    while isinstance(value, numpy.ndarray | memoryview):
        value = value.obj if isinstance(value, memoryview) else value.base
    return isinstance(value, mmap.mmap) or hasattr(value, "_wrapper")  # or a RawArray


class Survey:
    """A trial pickle, which finds the functions and classes in a value and whether it can be sent.

    It is never loaded, so it puts a name in the place of code and of what cannot be copied.
    """

    def __init__(self, value: object, write: Callable[[Any], object] = id) -> None:
        self.definitions: list[Any] = []
        self.can_copy = True
        if type(value) in ATOMS and write is id:
            return

        def write_out_of_band(buffer: pickle.PickleBuffer) -> None:
            write(buffer.raw())

        file = SimpleNamespace(write=write)
        pickler = Pickler(file, 5, buffer_callback=write_out_of_band)
        pickler.reducer_override = self._reduce
        try:
            pickler.dump(value)
        except _REFUSALS:
            self.can_copy = False
            write(os.urandom(16))  # the rest is unread, so its digest must match no other

    def _reduce(self, value: Any) -> Any:
        kind = type(value)
        if value is str or kind in copyreg.dispatch_table:
            return NotImplemented
        if is_definition(value):
            self.definitions.append(value)
            is_closure = kind is FunctionType and "<" in value.__qualname__
            contents = (value.__code__.co_firstlineno, held_by(value)) if is_closure else None
            return str, (f"{value.__module__}.{value.__qualname__}",), contents
        if issubclass(kind, ModuleType) or kind.__module__ in (
            "covey._serialize._shares",
            "covey._covey",
        ):
            return str, (kind.__name__,)  # it goes by reference
        self.can_copy &= not is_over_shared_mapping(value)
        try:
            return value.__reduce_ex__(5)
        except _REFUSALS:
            self.can_copy = False
            return str, (kind.__name__,)


class Surveys(dict[int, Survey]):
    """A cache by id(), so it must not outlive the objects that it is asked about."""

    def of(self, value: object) -> Survey:
        return self.get(id(value)) or self.setdefault(id(value), Survey(value))


class Pickler(pickle.Pickler):
    reducer_override: Callable[[Any], Any]


class Digest(NamedTuple):
    size: int
    sha256: bytes


def digest(value: object, longest: float = math.inf) -> Digest:
    """Of the value's whole pickle. If that fails or passes `longest`, it equals no other digest."""
    size, sha256 = 0, hashlib.sha256()

    def write(data: Any) -> None:
        nonlocal size
        size += len(data)
        if size > longest:
            raise OverflowError
        sha256.update(data)

    try:
        Survey(value, write)
    except Exception:
        return Digest(size, os.urandom(32))
    return Digest(size, sha256.digest())


def has_digest(value: object, expected: Digest | None) -> bool:
    """It stops reading a value that has grown, as one does that an initializer fills."""
    return expected is not None and digest(value, expected.size) == expected


@functools.lru_cache(maxsize=64)
def parse(path: str | None) -> ast.Module | None:
    if path is not None and os.path.isfile(path):  # a pipe would seem empty, or block
        with contextlib.suppress(OSError, SyntaxError, ValueError), open(path, "rb") as file:
            return ast.parse(file.read())
    return None


def origin_of(variable: Variable) -> tuple[str, str] | None:
    """The module and name from which its object was imported, unless any copy will do."""
    namespace, name, value, _ = variable
    if is_constant(value) or is_definition(value) or isinstance(value, ModuleType):
        return None
    imports = _imports_in(namespace.get("__file__"), namespace.get("__package__"))
    if imports is None:
        candidates = _public_names_of(id(value), len(sys.modules))
    else:
        candidates = [*imports.get(name, ()), *((each, name) for each, _ in imports.get("*", ()))]
    for module, original in candidates:
        other = attributes_of(sys.modules.get(module))
        if other is not namespace and other.get(original) is value:
            return module, original
    return None


@functools.lru_cache(maxsize=64)
def _imports_in(path: str | None, package: str | None) -> dict[str, list[tuple[str, str]]] | None:
    """What `from ... import` binds each name to. None if there is no source."""
    if (tree := parse(path)) is None:
        return None
    imports = collections.defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    imports[alias.asname or alias.name].append((module, alias.name))
    return imports


@functools.lru_cache(maxsize=1024)
def _public_names_of(identity: int, _module_count: int) -> list[tuple[str, str]]:
    """Where there is no source to show the imports, an object that a module exports counts."""
    return [
        (module, name)
        for module, other in sys.modules.copy().items()
        if module_name(module) != "__main__"
        for name, value in attributes_of(other).copy().items()
        if id(value) == identity and not name.startswith("_")
    ]
