"""Pickling an exception so that it keeps its type and text, whatever its constructor takes.

Pickle makes an exception by calling its class with `args`. A class whose constructor takes anything
else then fails to load, or formats its message twice. So a constructor that is written in Python is
not run again: the exception is made by its built-in base, and given the original's attributes.
"""

import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any

# The failed object of an AttributeError may be anything, and pickle leaves it out too.
_LEFT_OUT = {(AttributeError, "obj"), (BaseException, "__suppress_context__")}
_WRITTEN = (OSError, "characters_written")  # the one field that is no member
_ARGS = vars(BaseException)["args"]  # a subclass may use the name for something else


def reduce_exception(
    error: BaseException, keeps: Callable[[str, object], bool] = lambda name, value: True
) -> Any:
    """A reducer_override. Attributes for which `keeps` gives False arrive as None."""
    kind = type(error)
    if not _needs_reducer(error):
        return NotImplemented
    group = error if isinstance(error, BaseExceptionGroup) else None
    args = _ARGS.__get__(error)
    arguments = (group.message, group.exceptions) if group is not None else args
    members = {name: value for name, value in _members(error) if keeps(name, value)}
    attributes = {
        name: value if keeps(name, value) else None for name, value in vars(error).items()
    }
    return _new, (kind, arguments), (args, members, attributes), None, None, _restore


def _definer(kind: type, name: str) -> int:
    """The position, in the class's order of look-up, of the class that defines a method."""
    return next(index for index, base in enumerate(kind.__mro__) if name in vars(base))


def _is_in_python(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name), types.FunctionType)


def _needs_reducer(error: BaseException) -> bool:
    """Whether it has no reducer of its own, or one that knows only a base's constructor."""
    kind = type(error)
    reducer = min(_definer(kind, "__reduce__"), _definer(kind, "__reduce_ex__"))
    has_own_reducer = _is_in_python(kind, "__reduce__") or _is_in_python(kind, "__reduce_ex__")
    if not has_own_reducer and kind.__mro__[reducer].__module__ == "builtins":
        return True
    constructors = [name for name in ("__new__", "__init__") if _is_in_python(kind, name)]
    is_newer = any(_definer(kind, name) < reducer for name in constructors)
    return is_newer and error.__reduce_ex__(5)[0] is kind


def _members(error: BaseException) -> Iterator[tuple[str, Any]]:
    """Its slots, and the fields of its built-in bases. Those read as None while they are unset."""
    for base in type(error).__mro__:
        for name, member in vars(base).items():
            is_field = type(member) is types.MemberDescriptorType or (base, name) == _WRITTEN
            if is_field and (base, name) not in _LEFT_OUT:
                with contextlib.suppress(AttributeError):
                    value = member.__get__(error)
                    if value is not None or base.__module__ != "builtins":
                        yield name, value


def _new(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    base: Any = kind
    while not isinstance(vars(base).get("__new__"), types.BuiltinFunctionType):
        base = base.__base__
    error: BaseException = base.__new__(kind, *arguments)
    if base.__module__ != "builtins":  # an extension's exception may have more than its fields
        with contextlib.suppress(TypeError, ValueError):  # the subclass may never have called it
            base.__init__(error, *arguments)
    return error


def _restore(error: Any, state: tuple[tuple[Any, ...], dict[str, Any], dict[str, Any]]) -> None:
    """It passes over a __setattr__ of the class's own, which may refuse."""
    args, members, attributes = state
    _ARGS.__set__(error, args)
    for name, value in members.items():
        with contextlib.suppress(AttributeError):  # those of a group are read-only
            object.__setattr__(error, name, value)
    if attributes and _is_in_python(type(error), "__setstate__"):
        error.__setstate__(attributes)
    else:
        vars(error).update(attributes)
