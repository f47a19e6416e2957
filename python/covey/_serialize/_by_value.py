"""Taking apart, and putting together, the functions and classes that a worker cannot look up."""

import contextlib
import functools
import gc
import importlib
import io
import marshal
import os
import pickle
import sys
import weakref
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, ForwardRef, NamedTuple

from .. import _covey
from . import _globals
from ._inspection import Namespace, Pickler, attributes_of


class Loans(NamedTuple):
    """What a function that goes by value brings of the owner's state."""

    # By the key of a module: the values of its variables, and the names that the call assigns.
    variables: dict[str, tuple[Namespace, list[str]]]
    constants: list[tuple[Any, str, Any]]  # a helper, the name of its attribute, and the value


_LRU_CACHE = type(functools.cache(int))
_SLOTS = "__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"

# A class or named function comes back from a worker as a token, so that it is the owner's own
# again. The owner may have dropped it by then, so a copy comes with the token.
_tokens: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_by_token: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
received: weakref.WeakKeyDictionary[Any, bytes | None] = weakref.WeakKeyDictionary()
_copies: weakref.WeakKeyDictionary[Any, bytes | None] = weakref.WeakKeyDictionary()
_caches: dict[str, tuple[bytes, Any]] = {}  # in a worker: the last lru_cache of each name


class StandIn:
    """Is pickled as a given reduce tuple."""

    def __init__(self, *reduced: Any, original: object = None) -> None:
        self._reduced, self._original = reduced, original

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


# A pickler's memo keeps these alive, so functions that share a cell or globals in one pickle
# share them in the worker too. Each keeps its original, so that no other object gets its id().
_stand_ins: weakref.WeakValueDictionary[int, StandIn] = weakref.WeakValueDictionary()


def _empty_copy(original: Any) -> StandIn:
    reduced: tuple[Any, ...] = _new_cell, ()
    if isinstance(original, dict):
        reduced = dict, ({n: original[n] for n in ("__name__", "__package__") if n in original},)
    return _stand_ins.setdefault(id(original), StandIn(*reduced, original=original))


def _new_cell() -> CellType:
    return CellType()


@functools.cache
def _cloudpickle() -> Any:
    return importlib.import_module("cloudpickle.cloudpickle")  # slow, and most programs need none


def reduce_part(value: Any) -> Any:
    """For what pickle refuses and code is made of, such as a property or a built-in type."""
    if type(value) is functools.cached_property:  # before Python 3.12 it holds a lock
        return type(value), (value.func,), {"attrname": value.attrname}
    if type(value) is functools.partialmethod:  # from Python 3.14 its __new__() needs arguments
        return object.__new__, (type(value),), vars(value)
    if type(value) is ForwardRef:  # it holds code, and from Python 3.14 all the module's globals
        make = functools.partial(ForwardRef, module=value.__forward_module__)
        return make, (value.__forward_arg__,)
    if type(value) is weakref.WeakKeyDictionary:  # as in a singledispatch function
        return type(value), (), None, None, iter(list(value.items()))
    if issubclass(type(value), type):
        return _cloudpickle()._class_reduce(value)
    if issubclass(type(value), ModuleType) and sys.modules.get(name := value.__name__) is value:
        return importlib.import_module, (name,)
    reduce = _cloudpickle().Pickler._dispatch_table.get(type(value))
    return reduce(value) if reduce else NotImplemented


def portable(value: Any) -> Any:
    """A function's variable may hold what an argument may not, such as sys.stdout."""
    is_method = type(value) is MethodType
    is_bound_by_hand = is_method and getattr(value.__self__, value.__name__, None) != value
    reduced = reduce_part(value) if is_bound_by_hand or not callable(value) else NotImplemented
    return value if reduced is NotImplemented else StandIn(*reduced)


def _token_for(value: Any) -> bytes:
    token = _tokens.get(value) or _tokens.setdefault(value, os.urandom(12))
    _by_token[token] = value
    return token


def _receive(token: bytes | None, make: Callable[..., Any], *args: Any) -> Any:
    value = make(*args)
    received[value] = token
    if token:
        _by_token[token], _tokens[value] = value, token
    return value


def reduce_function(function: FunctionType, key: str | None, loans: Loans) -> tuple[Any, ...]:
    """With no `key` its globals are a private copy, which the loans under "" fill."""
    cells = function.__closure__ or ()
    slots = {name: getattr(function, name) for name in _SLOTS}
    if defaults := function.__defaults__:
        slots["__defaults__"] = tuple(map(portable, defaults))
    if named := function.__kwdefaults__:
        slots["__kwdefaults__"] = {name: portable(value) for name, value in named.items()}
    with contextlib.suppress(NameError):  # from Python 3.14, reading them evaluates them
        slots["__annotations__"] = function.__annotations__
    contents = {i: portable(v) for i, cell in enumerate(cells) for v in gc.get_referents(cell)}
    token = None if cells or not function.__qualname__.isidentifier() else _token_for(function)
    place = key or _empty_copy(function.__globals__)
    args = token, _new_function, marshal.dumps(function.__code__), place, *map(_empty_copy, cells)
    return _receive, args, (slots, vars(function), contents, *loans), None, None, _fill_function


def _new_function(code: bytes, place: str | Namespace, *cells: CellType) -> FunctionType:
    namespace = _globals.namespace_for(place) if isinstance(place, str) else place
    return FunctionType(marshal.loads(code), namespace, None, None, cells)


def _fill_function(function: Any, state: tuple[Any, ...]) -> None:
    slots, attributes, contents, variables, constants = state
    for name, value in slots.items():
        setattr(function, name, value)
    _fill(function, (lambda _, attributes: vars(function).update(attributes), attributes))
    for index, value in contents.items():
        function.__closure__[index].cell_contents = value
    for key, (values, assigned) in variables.items():
        if key:
            _globals.lend(key, values, assigned)
        else:
            function.__globals__.update(values)
    for constant in constants:
        _globals.lend_constant(*constant)


def reduce_class(cls: type) -> tuple[Any, ...]:
    make, args, state, _, _, set_state = _cloudpickle()._dynamic_class_reduce(cls)
    has_slots = not cls.__dictoffset__ or MemberDescriptorType in map(type, vars(cls).values())
    # NamedTuple refuses __slots__, and a metaclass of another library may add its own.
    is_plain = type(cls).__module__ in ("builtins", "abc", "typing") and not issubclass(cls, tuple)
    if has_slots and is_plain and "__slots__" in vars(cls):
        # cloudpickle's copy would have a __dict__ instead, which the owner's class cannot load.
        args[3]["__slots__"] = vars(cls)["__slots__"]  # the namespace that it is created with
    state[0]["__qualname__"] = cls.__qualname__
    return _receive, (_token_for(cls), make, *args), (set_state, state), None, None, _fill


def _fill(holder: Any, state: tuple[Callable[[Any, Any], object], Any]) -> None:
    """Gives a function or class the owner's attributes, but for those that the initializer set."""
    initialized = _globals.initialized_attributes(holder)
    state[0](holder, state[1])
    for name, value in initialized.items():
        setattr(holder, name, value)
    _covey.names_with_tokens.add(holder.__qualname__)


def reduce_wrapper(value: Any) -> tuple[Any, ...]:
    """For a decorator's object that would pickle as its name."""
    kind = type(value)
    if kind is _LRU_CACHE:
        state = {name: each for name, each in vars(value).items() if name != "cache_parameters"}
        args = value.__qualname__, _token_for(value), value.__wrapped__, value.cache_parameters()
        return _receive_cache, args, state
    try:
        object.__new__(kind)
    except TypeError:
        name = f"{value.__qualname__}, and a {kind.__name__}"
        raise pickle.PicklingError(f"the workers lack {name} travels only by name") from None
    return object.__new__, (kind,), object.__getstate__(value)


def _receive_cache(name: str, token: bytes, function: Any, parameters: Namespace) -> Any:
    """An lru_cache keeps its contents from call to call, as by name, unless it is a local one."""
    if name not in _caches or _caches[name][0] != token or "<locals>" in name:
        _caches[name] = token, _receive(token, functools.lru_cache(**parameters), function)
    return _caches[name][1]


def imported(module: str, name: str, *copy: Any) -> Any:
    """The worker's own `module.name`. If it has none, since the owner put it there, the copy."""
    if not copy:
        return getattr(importlib.import_module(module), name)
    with contextlib.suppress(ImportError):
        if (own := attributes_of(importlib.import_module(module)).get(name)) is not None:
            return own
    return copy[0]


def reduce_received(value: Any, whole: object = None) -> Any:
    """In a worker: sends back a function or class that came by value.

    It goes as its token, unless it has none or is `whole`, the one that _copy_of() is copying.
    """
    is_hashable = type(value) in (FunctionType, _LRU_CACHE) or issubclass(type(value), type)
    if not (is_hashable and received and value in received):
        return NotImplemented
    if (token := received[value]) and value is not whole:
        return _returned, (token, value.__qualname__, _copy_of(value))
    if type(value) is not FunctionType:
        return reduce_wrapper(value) if type(value) is _LRU_CACHE else reduce_class(value)
    namespace, key = value.__globals__, _globals.key_of(value.__globals__)
    private = {name: each for name, each in namespace.items() if name != "__builtins__"}
    return reduce_function(value, key, Loans({} if key else {"": (private, [])}, []))


def _copy_of(whole: Any) -> bytes | None:
    def reduce(value: Any) -> Any:
        reduced = reduce_received(value, whole)
        return reduce_part(value) if reduced is NotImplemented else reduced

    if whole not in _copies:
        _copies[whole], file = None, io.BytesIO()
        pickler = Pickler(file, 5)
        pickler.reducer_override = reduce
        with contextlib.suppress(Exception):
            pickler.dump(whole)
            _copies[whole] = file.getvalue()
    return _copies[whole]


def _returned(token: bytes, name: str, copy: bytes | None) -> Any:
    value = _by_token.get(token)
    if value is None and copy is None:
        raise pickle.UnpicklingError(f"{name} is gone here, and the worker could not copy it")
    return value if value is not None else pickle.loads(copy or b"")


def send_back_by_name(definitions: Iterable[Any]) -> None:
    """In a worker: the owner has these under the same names."""
    for each in definitions:
        with contextlib.suppress(TypeError):
            received.pop(each, None)
