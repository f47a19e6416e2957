"""The global variables of functions that travel by value, as a worker keeps them.

Such a function runs in the globals of the worker's own module, and so shares them with functions
that travel by name. The owner's values are lent for one call, and then the worker's come back.
"""

import contextlib
import functools
import gc
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any, TypeAlias

from ._inspection import (
    ATOMS,
    Namespace,
    Variable,
    attributes_of,
    digest,
    distinct,
    has_digest,
    held_by,
    is_constant,
    is_definition,
    module_name,
    reach,
)

_ABSENT = object()

# The extension pops and calls these before it decodes the next call.
undo: list[Callable[[], None]] = []

_namespaces: dict[str, Namespace] = {}

LoanRequest: TypeAlias = tuple[str, Namespace, tuple[str, ...]]  # the arguments of lend()
_recordings: list[list[LoanRequest]] = []  # of the temporary_loans() that are open

# Variables that take no loan, each as the id() of its namespace and its name.
_initialized: set[tuple[int, str]] = set()  # the initializer has set or changed these
_assigned: set[tuple[int, str]] = set()  # the code of the present call assigns these

# For the functions and classes of `__main__`, by qualified name: the attributes that the
# initializer has set or changed, and the object on which it did so.
_initialized_attributes: dict[str, tuple[Any, list[str]]] = {}
_assigned_attributes: set[tuple[Any, str]] = set()  # a call has assigned these while they were lent


def _start_afresh() -> None:
    """A task's own pool inherits the globals as that task sees them, and has no initializer yet."""
    for each in undo, _initialized, _assigned, _initialized_attributes, _assigned_attributes:
        each.clear()
    _recordings.clear()


os.register_at_fork(after_in_child=_start_afresh)


def key_of(namespace: Namespace) -> str | None:
    """The name by which another process knows these globals. None for private ones, as exec()'s."""
    name = str(namespace.get("__name__"))
    if name == "__mp_main__" or attributes_of(sys.modules.get(name)) is namespace:
        return module_name(name)
    key = next((key for key, each in _namespaces.copy().items() if each is namespace), None)
    if key is None and name == "__main__":  # as under cProfile, where the script is no module
        _namespaces[key := f"__main__ {id(namespace)}"] = namespace
    return key


def namespace_for(key: str) -> Namespace:
    if key not in _namespaces:
        try:
            namespace = vars(importlib.import_module(key))
        except ImportError:
            namespace = {"__name__": key.partition(" ")[0]}
        if namespace["__name__"] == "__mp_main__":
            # Under spawn the module holds only a copy of the globals that its functions use.
            found = (
                each.__globals__ for each in members_of(namespace) if type(each) is FunctionType
            )
            namespace = next((n for n in found if n.get("__name__") == "__mp_main__"), namespace)
        _namespaces[key] = namespace
    return _namespaces[key]


def members_of(namespace: Namespace) -> Iterator[Any]:
    """A module's functions and classes, with what they hold: methods, defaults and the like."""
    module, seen = namespace.get("__name__"), set()
    pending = [each for each in list(namespace.values()) if is_definition(each)]
    for each in pending:
        is_foreign = issubclass(type(each), type) and each.__module__ != module
        if id(each) not in seen and not is_foreign and type(each) not in ATOMS:
            seen.add(id(each))
            yield each
            pending += held_by(each)


def lend(key: str, values: Namespace, assigned: Iterable[str]) -> None:
    """Puts the owner's values in a module's globals until the next call.

    A variable that the call's code assigns stays the worker's. It takes the owner's value only if
    it has none yet.
    """
    _record((key, values, assigned := tuple(assigned)))
    _lend(key, values, assigned)


def _record(request: LoanRequest) -> None:
    for recording in _recordings if request[1] or request[2] else ():
        recording.append(request)


def _lend(key: str, values: Namespace, assigned: Iterable[str]) -> None:
    namespace, copies = namespace_for(key), {}
    for name in assigned:
        _assigned.add((id(namespace), name))
        undo.append(_assigned.clear)
        for step in undo[::-1]:  # it may be lent already, for a function that only reads it
            if type(step) is _Loan and step.namespace is namespace and step.name == name:
                undo.remove(step)
                step()
        if name in values:
            namespace.setdefault(name, values[name])
    for name, value in values.items():
        variable, own = (id(namespace), name), namespace.get(name, _ABSENT)
        if own is not value and variable not in _initialized and variable not in _assigned:
            undo.append(_Loan(namespace, name, value, own))
            namespace[name] = value
            if own is not _ABSENT and type(own) not in ATOMS and not is_definition(own):
                copies[id(own)] = value
    if copies:
        _replace_aliases(namespace, copies)


class _Loan:
    """Calling it puts the worker's value back, unless the task has assigned the variable."""

    def __init__(self, namespace: Namespace, name: str, lent: object, own: object) -> None:
        self.namespace, self.name, self._lent, self._own = namespace, name, lent, own

    def __call__(self) -> None:
        if self.namespace.get(self.name, _ABSENT) is self._lent:
            self.namespace[self.name] = self._own
            if self._own is _ABSENT:
                del self.namespace[self.name]


@contextlib.contextmanager
def temporary_loans() -> Iterator[list[LoanRequest]]:
    """Lists the loans that are made in the block, and ends them with it."""
    earlier = undo.copy()
    _recordings.append([])
    try:
        yield _recordings[-1]
    finally:
        del _recordings[-1:]  # a child that was forked in the block has none
        for step in undo[::-1]:
            if type(step) is _Loan and step not in earlier:
                undo.remove(step)
                step()


def lend_again(requests: list[LoanRequest]) -> None:
    """Repeats earlier loans, but leaves alone a variable that the present call has been lent."""
    lent = {(id(step.namespace), step.name) for step in undo if type(step) is _Loan}
    for request in requests:
        _record(request)
        key, values, assigned = request
        place = id(namespace_for(key))
        _lend(key, {n: v for n, v in values.items() if (place, n) not in lent}, assigned)


def lend_constant(holder: Any, name: str, value: object) -> None:
    """Sets an attribute of a function or class until the next call.

    It stays the worker's if the initializer or an earlier call has set it, or if it has come to
    hold something other than a constant, such as a model.
    """
    own = vars(holder).get(name, _ABSENT)
    if (holder, name) in _assigned_attributes or not (own is _ABSENT or is_constant(own)):
        return
    if name in initialized_attributes(holder):
        return
    if own is not value and has_digest(own, digest(value)):
        value = own  # the program may compare it with `is`

    def put_back() -> None:
        if vars(holder).get(name, _ABSENT) is not value:
            _assigned_attributes.add((holder, name))
        elif own is _ABSENT:
            delattr(holder, name)
        elif own is not value:
            setattr(holder, name, own)

    undo.append(put_back)
    if own is not value:
        setattr(holder, name, value)


def _replace_aliases(namespace: Namespace, copies: dict[int, Any]) -> None:
    """Lends `copies`, by the id() of what they replace, to defaults and class attributes too.

    Otherwise `def f(x=MISSING)` would no longer find that `x is MISSING`.
    """

    def replace(holder: Any, name: str, own: Any, new: Any) -> None:
        undo.append(functools.partial(setattr, holder, name, own))
        setattr(holder, name, new)

    for each in members_of(namespace):
        if type(each) is FunctionType:
            if copies.keys() & map(id, own := each.__defaults__ or ()):
                replace(each, "__defaults__", own, tuple(copies.get(id(v), v) for v in own))
            if copies.keys() & map(id, (named := each.__kwdefaults__ or {}).values()):
                new = {name: copies.get(id(value), value) for name, value in named.items()}
                replace(each, "__kwdefaults__", named, new)
        elif type(each) is type:
            for name, value in list(vars(each).items()):
                if id(value) in copies:
                    replace(each, name, value, copies[id(value)])


def keep_loans(since: int = 0) -> None:
    """What has been lent since `undo` had that length becomes the worker's own."""
    undo[since:] = [_assigned.clear]


def variables_of_initializer(function: object, args: Iterable[Any]) -> list[Variable]:
    """The variables that an initializer may use.

    The search goes through any function outside the standard library, and through the classes,
    objects and containers of `__main__` and of the initializer's package.
    """
    inner = getattr(function, "func", function)  # of a partial
    packages = {"__main__", module_name(getattr(inner, "__module__", None)).partition(".")[0]}

    def followed(*values: Any) -> Iterator[Any]:
        for value in values:
            module = module_name((value if is_definition(value) else type(value)).__module__)
            is_call = type(value) in (FunctionType, MethodType, functools.partial)
            if is_call or module.partition(".")[0] in packages:
                yield value

    def enters(module: str) -> bool:
        return module.partition(".")[0] not in sys.stdlib_module_names

    def leads_to(variable: Variable) -> Iterator[Any]:
        is_own = variable.module.partition(".")[0] in packages
        return followed(*_contents_of(variable.value) if is_own else [variable.value])

    roots = [function, *followed(*args if isinstance(args, tuple | list) else ())]
    return distinct(reach(roots, enters, leads_to))


def _contents_of(value: object) -> Iterator[Any]:
    """The value, or if it is a built-in container, all the objects in it that could hold code."""
    pending, seen = [value], set()
    for each in pending:
        if type(each) not in (dict, list, set, tuple):
            yield each
        elif id(each) not in seen:
            seen.add(id(each))
            pending += filter(gc.is_tracked, gc.get_referents(each))


def initialize(function: Callable[..., object], args: Iterable[Any]) -> None:
    """Runs the initializer, and notes which variables it binds or changes in place."""
    keep_loans()
    args = tuple(args)
    reached = variables_of_initializer(function, args)
    main = namespace_for("__main__")
    namespaces = {id(each.namespace): each.namespace for each in reached}
    namespaces = {identity: each for identity, each in namespaces.items() if key_of(each)}
    namespaces[id(main)] = main
    bound_to = getattr(function, "__self__", None)
    named_holders = _definitions_of_main([bound_to, *(each.value for each in reached)])
    holders = [*_definitions_of_main(members_of(main)), *named_holders]
    mappings = [*namespaces.values(), *map(vars, holders)]
    before = [dict(each) for each in mappings]
    named = [each.value for each in reached if not each.is_assigned]
    named += [bound_to, *(value for each in named_holders for value in vars(each).values())]
    watched = {id(v): v for v in named if type(v) not in ATOMS and not is_definition(v)}
    digests = {identity: digest(value) for identity, value in watched.items()}

    function(*args)

    # A bare object() counts as changed: the initializer may have stored that sentinel somewhere,
    # and a copy lent by the owner would not match it.
    changed = {i for i, v in watched.items() if type(v) is object or not has_digest(v, digests[i])}
    names = [
        [n for n, v in dict(now).items() if v is not old.get(n, _ABSENT) or id(v) in changed]
        for now, old in zip(mappings, before, strict=True)
    ]
    _initialized.update((i, n) for i, some in zip(namespaces, names, strict=False) for n in some)
    for holder, some in zip(holders, names[len(namespaces) :], strict=True):
        if some:
            _initialized_attributes[holder.__qualname__] = holder, some


def _definitions_of_main(values: Iterable[Any]) -> list[Any]:
    return [v for v in values if is_definition(v) and module_name(v.__module__) == "__main__"]


def initialized_attributes(definition: Any) -> Namespace:
    """What the initializer set on a function or class, or on an earlier copy of it."""
    if module_name(definition.__module__) != "__main__":
        return {}
    holder, names = _initialized_attributes.get(definition.__qualname__, (None, []))
    return {n: vars(holder)[n] for n in names if n in vars(holder) and not n.startswith("__")}
