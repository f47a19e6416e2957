"""What a function or a class consists of, and whether it is the program's own."""

import enum
import functools
import os
import sys
import types
from typing import Any

from .._serialize._inspection import attributes_of, is_definition, module_name

_IMMUTABLE_TYPE = 1 << 8  # in a class's __flags__
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_TABLES_OF_DEFAULTS = {
    "__pydantic_fields__",
    "__private_attributes__",
}  # pydantic has them only here


def _file_of_package(module: str) -> str:
    package = sys.modules.get(module.partition(".")[0])
    spec = attributes_of(package).get("__spec__")
    folders = getattr(spec, "submodule_search_locations", None) or ()
    return str(attributes_of(package).get("__file__") or next(iter(folders), ""))


def is_installed(module: object) -> bool:
    """Whether a package manager has put it there."""
    name = module_name(module)
    return name != "__main__" and not _PACKAGE_FOLDERS.isdisjoint(
        _file_of_package(name).split(os.sep)
    )


def is_programs(module: object) -> bool:
    """Whether the module is neither Python's, nor covey's, nor an installed package's."""
    name = module_name(module)
    package, file = name.partition(".")[0], _file_of_package(name)
    is_standard = package in sys.stdlib_module_names and (
        not file or file.startswith(_STANDARD_LIBRARY) or file.endswith(".so")
    )
    return isinstance(module, str | None) and not (
        is_standard or package == "covey" or is_installed(name)
    )


def _is_written_in_c(value: object) -> bool:
    return isinstance(value, type) and bool(value.__flags__ & _IMMUTABLE_TYPE)


def name_of(value: Any) -> str | None:
    """The name under which a function or class can be imported, if it has one."""
    if not is_definition(value) or isinstance(value, functools.partial):
        return None
    module, qualname = module_name(value.__module__), str(value.__qualname__)
    found = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, part, None)
    return f"{module}.{qualname}" if found is value or _is_written_in_c(value) else None


def _parts_of_code(code: types.CodeType) -> tuple[Any, ...]:
    """All but its file and lines, so that comments and the order of definitions do not count."""
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return "code", counts, names, code.co_code, code.co_exceptiontable, code.co_consts


def _is_bookkeeping(owner: Any, name: str, value: object) -> bool:
    """Python and libraries keep caches, line numbers and texts with addresses under such names."""
    if callable(value) or isinstance(value, classmethod):
        return name.startswith("__annotate")
    if isinstance(owner, enum.EnumType) and name.startswith("_") and name.endswith("_"):
        return name != "_member_map_"
    is_special = name.startswith("__") and name.endswith("__")
    return name == "_abc_impl" or (is_special and name not in _TABLES_OF_DEFAULTS)


def members_of(owner: Any) -> dict[str, Any]:
    """Sorted, so that the order of definitions does not count."""
    members = sorted(vars(owner).copy().items(), key=lambda member: str(member[0]))
    return {name: each for name, each in members if not _is_bookkeeping(owner, str(name), each)}


def parts_of(value: Any) -> tuple[Any, ...] | None:
    """The content of a function, a class or one of their parts. None for any other value."""
    kind = type(value)
    if kind is types.FunctionType:
        module = module_name(value.__globals__.get("__name__"))
        bound = value.__defaults__, value.__kwdefaults__, value.__closure__, members_of(value)
        return "function", module, value.__code__, *bound
    if issubclass(kind, type):
        name = f"{module_name(value.__module__)}.{value.__qualname__}"
        return "class", name, kind, value.__bases__, members_of(value)
    if kind is types.CodeType:
        return _parts_of_code(value)
    if kind is types.CellType:
        try:
            return "cell", value.cell_contents
        except ValueError:
            return ("cell",)
    if kind is types.MethodType:
        return "method", value.__func__, value.__self__
    if kind is functools.partial:
        return "partial", value.func, value.args, value.keywords
    if kind is staticmethod or kind is classmethod:
        return kind.__name__, value.__func__
    if kind is property:
        return "property", value.fget, value.fset, value.fdel
    return None


def content_of_named(definition: Any) -> tuple[Any, ...] | None:
    """What must stay the same under a definition's name. Of a library's, that is only its code."""
    if _is_written_in_c(definition):
        return None
    is_function = type(definition) is types.FunctionType
    if is_programs(definition.__module__) or (
        is_function and is_programs(definition.__globals__.get("__name__"))
    ):
        if is_function or isinstance(definition, type):
            return parts_of(definition)
        # A decorator's object. A library's may hold caches and compiled code.
        members = members_of(definition) if is_programs(type(definition).__module__) else None
        return type(definition), attributes_of(definition).get("__wrapped__"), members
    return (definition.__code__,) if is_function else None
