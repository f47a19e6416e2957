"""Which functions and classes go to a pool's workers by name, and which by value.

1. What a worker can find by name goes by name, unless it reaches code that the worker lacks.
2. Any other function goes by value. It lends the worker, for one call, the globals that it and its
   helpers in `__main__` name, and the constants among those helpers' attributes.
3. What the initializer has set or changed, what was imported, what those functions assign, and
   what only a helper names and pickle cannot copy, stays the worker's.
"""

import copyreg
import dataclasses
import functools
import pickle
import sys
import types
import typing
import weakref
from collections.abc import Iterable
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

from . import _by_value, _globals
from ._by_value import Loans, StandIn, portable
from ._inspection import (
    Surveys,
    Variable,
    attributes_of,
    data_of,
    distinct,
    held_by,
    is_constant,
    is_definition,
    module_name,
    origin_of,
    reach,
    variables_of,
)
from ._main_module import InheritedNames

# What functions and classes are made of, and pickle refuses. The reducers must see these too.
PART_TYPES: frozenset[type] = frozenset(
    {classmethod, property, GetSetDescriptorType, MappingProxyType, ModuleType, typing.TypeVar}
    | {CellType, functools.cached_property, functools.partialmethod}
    | {typing.ForwardRef, weakref.WeakKeyDictionary, weakref.WeakSet}
    | {dataclasses._FIELD_BASE}  # type: ignore[attr-defined]
)
_HEAP_TYPE = 1 << 9
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # from Python 3.15
# Their functions are methods of one generator, and a copy of that would repeat its numbers.
_GENERATORS = "random", "numpy.random.mtrand"


class Definitions:
    """The rules for one pool. Until note_workers(), the workers have nothing of `__main__`."""

    shares_globals = True  # whether a function that goes by value runs in the worker's own module

    def __init__(self) -> None:
        # The verdicts for python/ext/codec/names.c, which describes them.
        self.main_names: dict[str, Any] = {"__main__": {}, "__mp_main__": {}}
        self.inherited = InheritedNames(forks=False, runs_script=False)
        self._doubtful = {"__main__"}  # the modules of which workers may lack something
        # For each variable that the initializer names, whether it also assigns that.
        self._initializer_assigns: dict[tuple[int, str], bool] = {}

    def note_workers(self, inherited: InheritedNames) -> None:
        self.inherited = inherited
        self._look_for_reloads()

    def note_initializer(self, function: object, args: Iterable[Any]) -> None:
        for namespace, name, _, is_assigned in _globals.variables_of_initializer(function, args):
            self._initializer_assigns[id(namespace), name] = is_assigned

    def reduce(self, value: Any) -> Any:
        """A reducer_override for calls."""
        kind = type(value)
        if self.goes_by_value(value):
            if kind is FunctionType:
                key = _globals.key_of(value.__globals__) if self.shares_globals else None
                return _by_value.reduce_function(value, key, self._loans(value, key))
            is_class = issubclass(kind, type)
            return (_by_value.reduce_class if is_class else _by_value.reduce_wrapper)(value)
        if kind in (MethodType, BuiltinMethodType):
            module, name = type(value.__self__).__module__, getattr(value, "__name__", "")
            if module in _GENERATORS and vars(sys.modules[module]).get(name) is value:
                return _by_value.imported, (module, name)
        is_unnamed = kind is type and value.__module__ == "builtins" and not _has_name(value)
        is_part = kind in PART_TYPES or issubclass(kind, (staticmethod, ModuleType)) or is_unnamed
        return _by_value.reduce_part(value) if is_part else NotImplemented

    # Rule 1.

    def goes_by_value(self, value: Any) -> bool:
        if "__spec__" in self.main_names and self.main_names["__spec__"] is not _latest_spec():
            self._look_for_reloads()
        kind = type(value)
        if not is_definition(value) or kind in copyreg.dispatch_table or self._is_found(value):
            return False
        if issubclass(kind, type):
            return bool(value.__flags__ & _HEAP_TYPE)
        return kind is FunctionType or (
            module_name(value.__module__) in self._doubtful
            and isinstance(value.__reduce_ex__(pickle.HIGHEST_PROTOCOL), str)
        )

    def _look_for_reloads(self) -> None:
        latest = _latest_spec()
        self._doubtful = self.inherited.find_doubtful_modules()
        verdicts: dict[str, Any] = {module: {} for module in self._doubtful}
        self.main_names.update(verdicts, __mp_main__=verdicts["__main__"], __spec__=latest)

    def _has(self, definition: Any) -> bool:
        """Whether its name leads a worker to the same definition."""
        module, outer = module_name(definition.__module__), definition.__qualname__.split(".")[0]
        outermost = attributes_of(sys.modules.get(module)).get(outer)
        return _has_name(definition) and self.inherited.includes(module, outer, outermost)

    def _is_found(self, definition: Any) -> bool:
        """Whether a worker has it and all the code that it names. A yes is kept as a verdict."""
        module, name = module_name(definition.__module__), definition.__qualname__
        verdicts = self.main_names.get(module, {})
        known, *marks = verdicts.get(name, [None])
        if known is definition and all(_mark_of(ns.get(n)) is mark for ns, n, mark in marks):
            return _has_name(definition)
        if module not in self._doubtful or not self._has(definition):
            return self._has(definition)
        conditions: dict[object, object] = {}
        for variable in reach([definition], self._doubtful.__contains__, self._code_behind):
            if variable.module in self._doubtful:
                if self._is_out_of_date(variable):
                    return False
                conditions[variable.key] = *variable[:2], _mark_of(variable.value)
        verdicts[name] = definition, *conditions.values()
        return True

    def _code_behind(self, variable: Variable) -> list[Any]:
        return [] if self._initializer_assigns.get(variable.key) else [variable.value]

    def _is_out_of_date(self, variable: Variable) -> bool:
        """Whether it is in a reloaded module, or holds code that the workers lack."""
        value, reloaded = variable.value, self.inherited.reloaded
        if self._initializer_assigns.get(variable.key) or variable.name not in variable.namespace:
            return False
        if variable.module in reloaded or not is_definition(value):
            return variable.module in reloaded
        return value.__module__ in reloaded or not (self._is_same(variable) or self._has(value))

    def _is_same(self, variable: Variable) -> bool:
        """Whether it holds a definition, and the same one as in a worker."""
        module, name, value = variable.module, variable.name, variable.value
        return is_definition(value) and self.inherited.includes(module, name, value)

    # Rules 2 and 3.

    def _loans(self, function: FunctionType, key: str | None) -> Loans:
        """With no `key` the function gets private globals, and nothing in them is the worker's."""
        is_doubtful = self._doubtful.__contains__
        for namespace, name, value, _ in (
            variables_of(function, is_doubtful) if _LAZY_IMPORT else ()
        ):
            if type(value) is _LAZY_IMPORT:
                namespace[name] = value.resolve()
        variables, surveys = variables_of(function, is_doubtful), Surveys()
        own = {each.key for each in variables if each.namespace is function.__globals__}
        helpers: dict[int, Any] = {}
        if key and self.inherited.partial["__main__"]:
            variables += self._variables_of_helpers(function, variables, surveys, helpers)
        loans = Loans({}, self._constants_of(helpers.values(), surveys))
        for variable in distinct(variables):
            is_own = variable.key in own
            if not (is_own or self._is_lent_for_others(variable, key is not None)):
                continue
            place = key if is_own else _globals.key_of(variable.namespace)
            values, assigned = loans.variables.setdefault(place or "", ({}, []))
            assigned += [variable.name] * variable.is_assigned
            if variable.name in variable.namespace:
                values.update(self._loan(variable, is_own, place is None, surveys))
        return loans

    def _constants_of(self, helpers: Iterable[Any], surveys: Surveys) -> list[tuple[Any, str, Any]]:
        """Such as `Config.rate`, set under the main guard. A class sent by value brings its own."""
        return [
            (helper, name, value)
            for helper in helpers
            if is_definition(helper) and helper.__module__ in ("__main__", "__mp_main__")
            for name, value in data_of(helper).items()
            if is_constant(value) and surveys.of(value).can_copy and self._is_found(helper)
        ]

    def _variables_of_helpers(
        self,
        function: FunctionType,
        variables: list[Variable],
        surveys: Surveys,
        seen: dict[int, Any],
    ) -> list[Variable]:
        def helpers_in(value: Any) -> list[Any]:
            """It leaves out functions that go by value, since each brings its own globals."""
            inside = [value] if is_definition(value) else surveys.of(value).definitions
            return [f for f in inside if type(f) is not FunctionType or self._is_found(f)]

        def helpers_behind(variable: Variable) -> list[Any]:
            is_near = variable.module == "__main__" or variable.namespace is function.__globals__
            if not is_near or self._initializer_assigns.get(variable.key) or origin_of(variable):
                return []
            return [variable.value] if self._is_same(variable) else helpers_in(variable.value)

        roots = [helper for each in held_by(function) for helper in helpers_in(each)]
        roots += [helper for each in variables for helper in helpers_behind(each)]
        return list(
            reach(roots, "__main__".__eq__, helpers_behind, opens_containers=True, seen=seen)
        )

    def _is_lent_for_others(self, variable: Variable, has_helpers: bool) -> bool:
        """Whether to lend what is not the function's own global, but a helper's or a module's."""
        module, value = variable.module, variable.value
        if has_helpers and module == "__main__":
            return not self._is_same(variable)
        is_doubtful = module in self._doubtful and module != "__main__"
        if is_doubtful and (module in self.inherited.reloaded or self.goes_by_value(value)):
            return True
        # A worker that has imported a package may not have imported its submodule.
        return value is not None and sys.modules.get(f"{module}.{variable.name}") is value

    def _loan(
        self, variable: Variable, is_own: bool, is_private: bool, surveys: Surveys
    ) -> dict[str, Any]:
        """The value to send for a variable, if any."""
        _, name, value, is_assigned = variable
        is_had = self.inherited.includes(variable.module, name)
        if origin := origin_of(variable):
            needs_copy = not (is_had or callable(value)) and surveys.of(value).can_copy
            return {name: StandIn(_by_value.imported, (*origin, *[value] * needs_copy))}
        if is_private:
            return {name: portable(value)}
        if is_assigned:  # the owner's value serves only a worker that has none
            return {name: value} if not is_had and surveys.of(value).can_copy else {}
        if self._initializer_assigns.get(variable.key):
            return {}
        if is_own and not (is_had and variable.key in self._initializer_assigns):
            return {name: portable(value)}
        return {name: value} if surveys.of(value).can_copy else {}


def reduce_result(value: Any) -> Any:
    """A reducer_override for what a worker sends back."""
    return _by_value.reduce_received(value)


def _latest_spec() -> object:
    """An import or a reload moves its module to the end of sys.modules, with a new spec."""
    try:
        last = next(reversed(sys.modules.values()))
    except RuntimeError:  # another thread is importing
        return object()
    return attributes_of(last).get("__spec__") if isinstance(last, ModuleType) else None


def _has_name(definition: Any) -> bool:
    found = sys.modules.get(definition.__module__)
    for part in definition.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is definition


def _mark_of(value: object) -> object:
    """What a verdict remembers of a variable: its code or module, but of data only the type."""
    return value if is_definition(value) or isinstance(value, ModuleType) else type(value)
