"""Carrying the variables of the program's own modules to the ranks, as a fork would.

A worker imports a module as usual, when it first needs it, and then compares its variables with the
owner's. Where they differ it takes the owner's. One that differs and could not be copied is
deleted, so that a task that uses it fails with its name.
"""

import contextlib
import functools
import os
import pickle
import site
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from .._serialize import _by_value, _globals
from .._serialize._inspection import (
    Digest,
    Variable,
    attributes_of,
    data_of,
    digest,
    has_digest,
    is_definition,
    origin_of,
)

# The name of a class or function, or "" for the module itself; and the name of a variable of that.
Key: TypeAlias = tuple[str, str]
Pickled: TypeAlias = tuple[bytes, list[Any]]


class ModuleState(NamedTuple):
    """A module's variables in the owner."""

    digests: dict[Key, Digest | None]  # None for a value that is tied to the owner's machine
    imported: dict[str, tuple[str, str]]  # the module and name that each came from
    stream: bytes  # the pickle of a dict of those that can be copied
    buffers: list[Any]


def collect(dumps: Callable[[Any], Pickled]) -> dict[str, ModuleState]:
    """The program's own modules are the source files that no installer has put in place."""
    is_installed = functools.cache(_holds_installed_packages)
    own_package = str(attributes_of(sys.modules["__main__"]).get("__package__")).partition(".")[0]
    states = {}
    for name, module in sys.modules.copy().items():
        spec, package = attributes_of(module).get("__spec__"), name.partition(".")[0]
        is_source = isinstance(getattr(spec, "loader", None), SourceFileLoader)
        if not (spec and is_source and spec.name == name):
            continue
        if package == "covey" or package in sys.stdlib_module_names:
            continue
        depth = name.count(".") + (spec.submodule_search_locations is not None)
        root = os.path.normpath(os.path.join(os.path.dirname(spec.origin), *[os.pardir] * depth))
        if package == own_package or not is_installed(root):
            states[name] = _state_of(module, dumps)
    return states


def _holds_installed_packages(folder: str) -> bool:
    if folder == os.path.abspath(sys.path[0]):  # the script's
        return False
    return folder in site.getsitepackages() or any(Path(folder).glob("*.dist-info"))


def _variables_of(module: ModuleType) -> dict[Key, Any]:
    """Its globals other than its own definitions, and the data in those."""
    variables = {}
    for name, value in vars(module).copy().items():
        is_own = is_definition(value) and value.__module__ == module.__name__
        if not is_own or value.__qualname__ != name:
            variables["", name] = value
        else:
            variables.update({(name, key): each for key, each in data_of(value).items()})
    return {
        key: value
        for key, value in variables.items()
        if not key[1].startswith("__") and not isinstance(value, ModuleType)
    }


def _state_of(module: ModuleType, dumps: Callable[[Any], Pickled]) -> ModuleState:
    values, imported = _variables_of(module), {}
    for (holder, name), value in values.copy().items():
        if not holder and (origin := origin_of(Variable(vars(module), name, value))):
            imported[name] = origin
            del values[holder, name]
    digests: dict[Key, Digest | None] = {key: digest(value) for key, value in values.items()}
    with contextlib.suppress(Exception):
        return ModuleState(digests, imported, *dumps(values))
    for key, value in values.copy().items():
        try:
            dumps(value)
        except Exception as error:
            del values[key]
            if isinstance(error, pickle.PicklingError):  # refused: a worker's own would not do
                digests[key] = None
    return ModuleState(digests, imported, *dumps(values))


def _apply(state: ModuleState, module: ModuleType) -> None:
    for name, origin in state.imported.items():
        with contextlib.suppress(ImportError, AttributeError):
            setattr(module, name, _by_value.imported(*origin))
    own = _variables_of(module)
    changed = [k for k, old in state.digests.items() if k not in own or not has_digest(own[k], old)]
    if not changed:
        return
    loans_of_the_call = len(_globals.undo)
    values = pickle.loads(state.stream, buffers=state.buffers)
    # All globals are replaced, so that two that held one object still do.
    _globals.lend(module.__name__, {k[1]: value for k, value in values.items() if not k[0]}, ())
    _globals.keep_loans(since=loans_of_the_call)
    for key in changed:
        holder = getattr(module, key[0], None) if key[0] else module
        if key in values and holder is not None:
            setattr(holder, key[1], values[key])
        elif key in own:
            delattr(holder, key[1])


class Importer:
    """A worker's finder, for sys.meta_path.

    It waits for the outermost import of an own module to end, since a variable may hold something
    from a module that is importing this one.
    """

    def __init__(self, states: dict[str, ModuleState]) -> None:
        self._states = states
        self._depth = 0
        self._loaded: list[ModuleType] = []

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._states:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and isinstance(spec.loader, SourceFileLoader):
            execute = functools.partial(self._execute, spec.loader.exec_module)
            spec.loader.exec_module = execute  # type: ignore[method-assign]
        return spec

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        self._depth += 1
        try:
            execute(module)
            self._loaded.append(module)
            while self._loaded and self._depth == 1:  # applying a state may import more
                loaded = self._loaded.pop(0)
                if state := self._states.pop(loaded.__name__, None):
                    _apply(state, loaded)
        finally:
            self._depth -= 1
