"""Pickling the functions and classes that workers cannot import. Loaded on first need."""

import io
import types
from typing import Any

import cloudpickle

from ._pickling import PROTOCOL, CallPickler, receive_class


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Still sends by name whatever a lambda uses that the workers have."""

    def __init__(self, file: io.BytesIO, policy: CallPickler, repeatable: bool) -> None:
        super().__init__(file, PROTOCOL)
        self._policy = policy
        self._repeatable = repeatable

    def reducer_override(self, value: Any) -> Any:
        is_class = issubclass(type(value), type)
        if self._policy.goes_by_value(value):
            reduced = super().reducer_override(value)
            if not is_class or reduced is NotImplemented:
                return reduced
            make, args, *rest = reduced
            return receive_class, (self._policy.token_for(value), make, *args), *rest
        if is_class and value.__module__ != "__main__":
            return super().reducer_override(value)  # it knows the built-in types without a name
        if type(value) is types.MethodType:
            return NotImplemented  # the function may not be an attribute of the object
        return self._policy.reduce_instance(value, self._repeatable)


def dumps_by_value(policy: CallPickler, value: Any, repeatable: bool) -> bytes:
    file = io.BytesIO()
    _Pickler(file, policy, repeatable).dump(value)
    return file.getvalue()
