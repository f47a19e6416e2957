"""Whether a task could tell one copy of an object from another.

A map may send its function apart from its items, keep one copy of it in a worker, or run a chunk in
several workers, only where nobody could tell. Anything that is not known here counts as mutable,
which costs some speed or some balance, and never changes an answer.
"""

import copyreg
import dis
import enum
import functools
import sys
import types
from collections.abc import Set
from typing import Any, TypeAlias

from ._definitions import Definitions
from ._inspection import ATOMS, codes_in, held_by, module_name, origin_of, reach
from ._per_worker import PerWorker
from ._shares import Shared

# A cell or a dict, the key in that, and the value that it had.
Binding: TypeAlias = tuple[object, str | None, object]

# By name, so that none of their modules has to be imported.
_IMMUTABLE = {
    "builtins": {"range", "ellipsis", "method_descriptor", "wrapper_descriptor"}
    | {"cython_function_or_method"},
    "datetime": {"date", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "fractions": {"Fraction"},
    "functools": {"_lru_cache_wrapper"},
    "numpy": {"ufunc", "_ArrayFunctionDispatcher"},
    "pathlib": {"PosixPath", "PurePosixPath", "PureWindowsPath"},
    "re": {"Pattern"},
    "uuid": {"UUID"},
    "zoneinfo": {"ZoneInfo"},
}
_HANDLES = Shared, PerWorker  # each is one object in a worker
_CELL_WRITES = {dis.opmap["STORE_DEREF"], dis.opmap["DELETE_DEREF"]}


class Immutability:
    """Judges objects as one pool's workers would get them.

    `bindings` lists the variables that its verdicts depend on, since the program can rebind those.
    `has_met_data` tells of an object, such as a tuple, that `is` could tell from its copy.
    """

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._seen: dict[int, object] = {}
        self.bindings: list[Binding] = []
        self.has_met_data = False

    def holds_for(self, value: Any) -> bool:
        kind = type(value)
        if kind in ATOMS or kind in _HANDLES or id(value) in self._seen:
            return True
        self._seen[id(value)] = value
        if issubclass(kind, (type, types.ModuleType, enum.Enum)):  # each is one in its worker
            return True
        if kind is types.FunctionType:
            return not self._definitions.goes_by_value(value) or self._holds_for_function(value)
        self.has_met_data |= not callable(value)
        parts = self._parts_of(value)
        return parts is not None and all(map(self.holds_for, parts))

    def _parts_of(self, value: Any) -> Any:
        """What an object holds, if it cannot itself be changed by a function that it leads to."""
        kind = type(value)
        if kind in (tuple, frozenset) or (issubclass(kind, tuple) and not kind.__dictoffset__):
            return value
        if kind is functools.partial:
            self.bindings += [(value.keywords, *item) for item in value.keywords.items()]
            return value.func, *value.args, *value.keywords.values()
        if kind is types.MethodType:
            return value.__self__, value.__func__
        if kind is types.BuiltinFunctionType:
            return [value.__self__]
        if _package_of(kind) == "datetime" and kind.__name__ in ("datetime", "time"):
            return [value.tzinfo]
        return () if _is_listed(kind) or _is_numpys(value) else None

    def _holds_for_function(self, function: types.FunctionType) -> bool:
        """One that goes by value takes its closure along, and globals that no import has given."""
        cells = function.__closure__ or ()
        if cells and any(
            _CELL_WRITES & {*code.co_code[::2]} for code in codes_in(function.__code__)
        ):
            return False
        self.bindings += [(cell, None, _contents(cell)) for cell in cells]
        copied = list(held_by(function))
        modules = {"__main__", module_name(function.__globals__.get("__name__"))}
        for variable in reach([function], modules.__contains__):
            if module_name(variable.namespace.get("__name__")) not in modules:
                continue
            if variable.is_assigned:
                return False
            self.bindings.append((variable.namespace, variable.name, variable.value))
            if not origin_of(variable):
                copied.append(variable.value)
        return all(map(self.holds_for, copied))


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_listed(kind: type) -> bool:
    return kind.__name__ in _IMMUTABLE.get(_package_of(kind), ())


def _is_numpys(value: object) -> bool:
    """A record of a structured array is the one scalar that can be written."""
    numpy = sys.modules.get("numpy")
    if numpy is None or _package_of(type(value)) != "numpy":
        return False
    return isinstance(value, numpy.generic | numpy.dtype) and not isinstance(value, numpy.void)


def _runs_code_to_load(kind: type) -> bool:
    """Whether the program has its say in unpickling one, and so might open a file, for one."""
    if _is_listed(kind) or kind in (*_HANDLES, complex) or issubclass(kind, enum.Enum):
        return False
    hooks = (getattr(kind, name, None) for name in ("__setstate__", "__reduce__", "__reduce_ex__"))
    return kind in copyreg.dispatch_table or types.FunctionType in map(type, hooks)


def may_be_cut(definitions: Definitions, kinds: Set[type], pickler: Any, numbers: Set[int]) -> bool:
    """Judges a chunk, all of which is unpickled for each of its pieces.

    It holds instances of `kinds`. Its items share the objects with these `numbers` in the memo.
    """
    if any(map(_runs_code_to_load, kinds)):
        return False
    memo = pickler.memo.copy() if numbers else {}
    shared = (each for number, each in memo.values() if number in numbers)
    return all(map(Immutability(definitions).holds_for, shared))
