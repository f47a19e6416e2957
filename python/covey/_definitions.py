"""Which functions and classes go to a pool's workers by name, and which by value.

1. What a worker can find by name goes by name, unless it reaches code that the worker lacks.
2. Any other function goes by value. It lends the worker, for one call, the globals that it and its
   helpers in `__main__` name.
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
from collections.abc import Iterable, Iterator
from types import (
    BuiltinMethodType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

from . import _arrays, _by_value, _covey, _globals
from ._by_value import Loans, StandIn, portable
from ._inspection import (
    Survey,
    Variable,
    attributes_of,
    held_by,
    is_definition,
    module_name,
    origin_of,
    reach,
    variables_of,
)
from ._main_module import InheritedNames
from ._pickling import _REPEATABLE, Pickled, _dumps, _dumps_in_band, _reduce_instance, _reducers
from ._signals import is_interruption

# What functions and classes are made of, and pickle refuses. The reducers must see these too.
PART_TYPES: frozenset[type] = frozenset(
    {classmethod, property, GetSetDescriptorType, MappingProxyType, ModuleType, typing.TypeVar}
    | {dataclasses._FIELD_BASE, weakref.WeakSet}  # type: ignore[attr-defined]
)
_HEAP_TYPE = 1 << 9
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # from Python 3.15
# Their functions are methods of one generator, and a copy of that would repeat its numbers.
_GENERATORS = "random", "numpy.random.mtrand"


class Definitions:
    """The rules for one pool. Until note_workers(), the workers have nothing of `__main__`."""

    shares_globals = True  # whether a function that goes by value runs in the worker's own module

    def __init__(self) -> None:
        # The verdicts for python/ext/names.c, which describes them.
        self.main_names: dict[str, Any] = {"__main__": {}, "__mp_main__": {}}
        self.inherited = InheritedNames(forks=False, runs_script=False)
        self._doubtful = {"__main__"}
        self._initializer_assigns: dict[tuple[int, str], bool] = {}  # by each variable it names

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
        module, name = module_name(definition.__module__), definition.__qualname__
        verdicts = self.main_names.get(module, {})
        if (known := verdicts.get(name)) and known[0] is definition and _still_hold(known[1:]):
            return _has_name(definition)
        if module not in self._doubtful or not self._has(definition):
            return self._has(definition)
        conditions = {}
        for variable in reach([definition], self._doubtful.__contains__, self._leads_on):
            namespace, variable_name, value, _ = variable
            if module_name(namespace.get("__name__")) in self._doubtful:
                if self._is_out_of_date(variable):
                    return False
                code = value if callable(value) or issubclass(type(value), ModuleType) else None
                conditions[id(namespace), variable_name] = namespace, variable_name, code
        verdicts[name] = definition, *conditions.values()
        return True

    def _leads_on(self, variable: Variable) -> list[Any]:
        return [] if self._is_left_to_workers(variable) else [variable.value]

    def _is_left_to_workers(self, variable: Variable) -> bool:
        return self._initializer_assigns.get((id(variable.namespace), variable.name), False)

    def _is_out_of_date(self, variable: Variable) -> bool:
        """Whether it is in a reloaded module, or holds code that the worker's variable does not."""
        namespace, name, value, _ = variable
        module = module_name(namespace.get("__name__"))
        if self._is_left_to_workers(variable) or name not in namespace:
            return False
        if module in self.inherited.reloaded or not is_definition(value):
            return module in self.inherited.reloaded
        if module_name(value.__module__) in self.inherited.reloaded:
            return True
        return not self.inherited.includes(module, name, value) and not self._has(value)

    # Rules 2 and 3.

    def _loans(self, function: FunctionType, key: str | None) -> Loans:
        loans: Loans = {}
        if key is None:
            identity = ("__name__", "__package__")
            loans[""] = (
                {n: function.__globals__[n] for n in identity if n in function.__globals__},
                [],
            )
        for variable, is_needed in self._variables_to_lend(function, key):
            namespace, name, value, is_assigned = variable
            is_private = key is None and namespace is function.__globals__
            values, assigned = loans.setdefault(
                "" if is_private else _globals.key_of(namespace) or "", ({}, [])
            )
            assigned += [name] * is_assigned
            if name not in namespace or name in values:
                continue
            is_had = self.inherited.includes(module_name(namespace.get("__name__")), name)
            if origin := origin_of(variable):
                needs_copy = not (is_had or callable(value)) and Survey(value).can_copy
                values[name] = StandIn(_by_value.imported, (*origin, *[value] * needs_copy))
            elif is_private or (is_needed and not is_assigned):
                values[name] = portable(value)
            elif not (is_assigned and is_had) and Survey(value).can_copy:
                values[name] = value
        return loans

    def _variables_to_lend(
        self, function: FunctionType, key: str | None
    ) -> Iterator[tuple[Variable, bool]]:
        """Each comes with whether the call fails if it cannot be pickled."""
        for namespace, name, value, _ in variables_of(function):
            if type(value) is _LAZY_IMPORT:
                namespace[name] = value.resolve()
        own = variables_of(function)
        variables = [(each, each.namespace is function.__globals__) for each in own]
        if key and self.inherited.partial["__main__"]:
            roots = [*held_by(function), *(each.value for each, is_own in variables if is_own)]
            helpers = [helper for root in roots for helper in self._helpers_in(root)]
            variables += [(each, False) for each in reach(helpers, "__main__".__eq__, self._next)]
        for variable, is_own in variables:
            namespace, name, value, _ = variable
            is_in_main = module_name(namespace.get("__name__")) == "__main__"
            if key and self._is_left_to_workers(variable) and not variable.is_assigned:
                continue
            is_had = is_definition(value) and self.inherited.includes("__main__", name, value)
            if is_own or (key and is_in_main and not is_had):
                is_initializers = (id(namespace), name) in self._initializer_assigns and (
                    self.inherited.includes(module_name(namespace.get("__name__")), name)
                )
                yield variable, is_own and not is_initializers
            elif self._is_out_of_date(variable) or _is_submodule(variable):
                yield variable, True

    def _next(self, variable: Variable) -> list[Any]:
        is_in_main = module_name(variable.namespace.get("__name__")) == "__main__"
        is_lent = is_in_main and not self._is_left_to_workers(variable) and not origin_of(variable)
        return self._helpers_in(variable.value) if is_lent else []

    def _helpers_in(self, value: Any) -> list[Any]:
        """A function that goes by value is none, since it brings its own globals."""
        inside = [value] if is_definition(value) else Survey(value).definitions
        return [each for each in inside if type(each) is not FunctionType or self._is_found(each)]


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


def _still_hold(conditions: Iterable[tuple[dict[str, Any], str, object]]) -> bool:
    return all(
        not callable(namespace.get(name)) if code is None else namespace.get(name) is code
        for namespace, name, code in conditions
    )


def _is_submodule(variable: Variable) -> bool:
    """A worker that has imported a package may not have imported this."""
    name = f"{variable.namespace.get('__name__')}.{variable.name}"
    return variable.value is not None and sys.modules.get(name) is variable.value


class CallPickler(Definitions):
    """Pickles calls for the workers of one pool."""

    def dumps(self, value: Any) -> Pickled:
        return _dumps(self._reduce, value)

    def dumps_initializer(self, function: object, args: Iterable[Any]) -> tuple[bytes, bool]:
        """Also tells whether the pickle may not be reused."""
        kinds: set[type] = set()

        def reduce(each: Any) -> Any:
            kinds.add(type(each))
            return self._reduce(each)

        pickled = _dumps_in_band(reduce, (function, args))
        return pickled, not (kinds - _REPEATABLE).isdisjoint(_reducers)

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

    def reduce_instance(self, value: Any, repeatable: bool) -> Any:
        if repeatable and type(value) in _reducers and type(value) not in _REPEATABLE:
            raise pickle.PicklingError(f"a {type(value).__name__} can be unpickled only once")
        return _reduce_instance(value)

    def _reduce(self, value: Any, repeatable: bool = False) -> Any:
        reduced = NotImplemented
        if callable(value) or type(value) in PART_TYPES or isinstance(value, ModuleType):
            reduced = self.reduce(value)
        return self.reduce_instance(value, repeatable) if reduced is NotImplemented else reduced
