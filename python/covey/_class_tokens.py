"""Classes that went to a worker by value, and come back."""

import os
import pickle
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from . import _covey

# A class that went to a worker by value comes back as a token, so that it is the owner's own again.
# The owner may have dropped it by then, so a copy comes with the token.
_classes: weakref.WeakValueDictionary[bytes, type] = weakref.WeakValueDictionary()
_tokens: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_copies: weakref.WeakKeyDictionary[type, bytes | None] = weakref.WeakKeyDictionary()


def token_for(cls: type) -> bytes:
    _covey.names_with_tokens.add(cls.__qualname__)
    token = _tokens.get(cls) or _tokens.setdefault(cls, os.urandom(12))
    _classes[token] = cls
    return token


def forget_tokens(definitions: Iterable[Any]) -> None:
    """In a worker: the owner has these under the same names, so they go back by name."""
    for each in definitions:
        if isinstance(each, type):
            _tokens.pop(each, None)


def has_token(cls: type) -> bool:
    return bool(_tokens) and cls in _tokens


def receive_class(token: bytes, make: Callable[..., type], *args: Any) -> type:
    cls = _classes[token] = make(*args)
    _covey.names_with_tokens.add(cls.__qualname__)
    _tokens[cls] = token
    return cls


def _returned_class(token: bytes, name: str, copy: bytes | None) -> type:
    cls = _classes.get(token)
    if cls is None and copy is None:
        raise pickle.UnpicklingError(f"the class {name} is gone, and the worker could not copy it")
    return cls if cls is not None else pickle.loads(copy or b"")


def _copy_of(cls: type) -> bytes | None:
    if cls not in _copies:
        from ._by_value import dumps_for_owner

        try:
            _copies[cls] = dumps_for_owner(cls)
        except Exception:
            _copies[cls] = None
    return _copies[cls]


def reduce_returned_class(cls: type) -> tuple[Any, ...]:
    return _returned_class, (_tokens[cls], cls.__qualname__, _copy_of(cls))
