"""The global variables of functions that travel by value, as a worker keeps them.

Such a function gets the globals of the worker's own module, so it shares them with the functions
that travel by name. The owner's values replace the worker's for the length of the call, except
where the initializer has set them.
"""

import functools
import importlib
import marshal
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from ._inspection import Namespace, Uses, fingerprint, functions_in

# A module's name and 0 or, for globals that are no module's (as under cProfile), their id().
NamespaceKey: TypeAlias = tuple[str, int]

_ABSENT = object()

# The extension pops and calls these before it decodes the next call.
undo: list[Callable[[], None]] = []

_namespaces: dict[NamespaceKey, Namespace] = {}
_only_received: set[tuple[int, str]] = set()  # variables of which the worker has no own value
_initialized: set[tuple[int, str]] = set()
_initialized_attributes: dict[str, tuple[Any, list[str]]] = {}  # by qualified name


def _namespace_for(key: NamespaceKey) -> Namespace:
    if key not in _namespaces:
        name, identity = key
        _namespaces[key] = {"__name__": name} if identity else _module_globals(name)
    return _namespaces[key]


def _module_globals(name: str) -> Namespace:
    try:
        module = importlib.import_module(name)
    except ImportError:  # the owner loaded it from a path
        return {"__name__": name}
    if module.__name__ == "__mp_main__":
        # multiprocessing fills this module with a copy of the globals that the script ran in.
        for value in vars(module).values():
            for function in functions_in(value):
                if function.__globals__.get("__name__") == "__mp_main__":
                    return function.__globals__
    return vars(module)


def receive(namespace: Namespace, values: dict[str, Any]) -> None:
    for name, value in values.items():
        variable = id(namespace), name
        own = namespace.get(name, _ABSENT)
        is_sentinel = type(own) is object and type(value) is object and own is not _ABSENT
        if own is value or is_sentinel or variable in _initialized:
            continue
        if own is _ABSENT:
            _only_received.add(variable)
        elif variable not in _only_received:
            undo.append(functools.partial(_restore, namespace, name, value, own))
        namespace[name] = value


def adopt(variables: dict[str, Any]) -> None:
    """Puts these in `__main__`. They, and all that has been received, become the worker's own."""
    _namespace_for(("__main__", 0)).update(variables)
    vars(sys.modules["__main__"]).update(variables)
    _only_received.clear()
    undo.clear()


def _restore(namespace: Namespace, name: str, received: object, own: object) -> None:
    if namespace.get(name, _ABSENT) is received:
        namespace[name] = own


def forget_received(is_gone: Callable[[Any], bool]) -> None:
    """Removes such values from the variables that only calls have set."""
    namespaces = {id(namespace): namespace for namespace in _namespaces.values()}
    for identity, name in _only_received:
        if name in namespaces.get(identity, ()) and is_gone(namespaces[identity][name]):
            del namespaces[identity][name]


def initialized_attributes(holder: Any) -> dict[str, Any]:
    """What the initializer set on this function or class, or on an earlier copy of it."""
    earlier, names = _initialized_attributes.get(holder.__qualname__, (None, []))
    if earlier is None or _module_of(earlier) != _module_of(holder):
        return {}
    return {name: vars(earlier)[name] for name in names if name in vars(earlier)}


def _module_of(holder: Any) -> str:
    return "__main__" if holder.__module__ == "__mp_main__" else str(holder.__module__)


def initialize(function: Callable[..., object], args: Iterable[Any]) -> None:
    """Runs the initializer, and notes what it binds or changes in place."""
    args = tuple(args)
    uses = Uses(function, *args)
    namespaces = [*uses.namespaces.values(), vars(sys.modules["__main__"])]
    variables = [_Watch(each, uses.read.get(id(each), ())) for each in namespaces]
    attributes = [(each, _Watch(vars(each), vars(each))) for each in uses.holders]
    undo.clear()
    function(*args)
    for namespace, watch in zip(namespaces, variables, strict=True):
        _namespaces[namespace.get("__name__", ""), id(namespace)] = namespace
        _initialized.update((id(namespace), name) for name in watch.changed())
    for holder, watch in attributes:
        if names := [name for name in watch.changed() if not name.startswith("__")]:
            _initialized_attributes[holder.__qualname__] = holder, names


class _Watch:
    """Tells which names of a mapping were bound and, of some, which were changed in place."""

    def __init__(self, mapping: Any, inspected: Iterable[str]) -> None:
        self._mapping = mapping
        self._before = dict(mapping)
        self._prints = {name: fingerprint(self._before.get(name)) for name in inspected}

    def changed(self) -> list[str]:
        return [
            name
            for name, value in dict(self._mapping).items()
            if value is not self._before.get(name, _ABSENT)
            or (name in self._prints and fingerprint(value) != self._prints[name])
        ]


def imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def new_function(marshalled: bytes, place: NamespaceKey | Namespace) -> types.FunctionType:
    code = marshal.loads(marshalled)
    namespace = place if isinstance(place, dict) else _namespace_for(place)
    closure = tuple([types.CellType() for _ in code.co_freevars])
    return types.FunctionType(code, namespace, None, None, closure)
