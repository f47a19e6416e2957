"""What travels between processes by name, what by value, and what out of band."""

import copyreg
import functools
import pickle
import types
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeAlias

from . import _arrays, _covey
from ._class_tokens import has_token, reduce_returned_class
from ._inspection import native_base

Pickled: TypeAlias = tuple[list[Any], list[pickle.PickleBuffer]]

PROTOCOL = 5

_reducers: dict[type, Callable[[Any], Any]] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]

# Any other reducer of multiprocessing may hand over a descriptor, which can be received only once.
_REPEATABLE = {
    functools.partial,
    types.MethodType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
}

# What a call sends by reference, besides the views of shared arrays. A result never does.
references: dict[type, Callable[[Any], Any]] = {
    _covey.Snapshot: lambda snapshot: (_covey.Snapshot, (pickle.PickleBuffer(snapshot),)),
    _covey.View: lambda view: (_covey.View, (view.snapshot,)),
}

_covey.reducer_tables += copyreg.dispatch_table, _reducers, references


class Deferred:
    """Is unpickled as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._reduced = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class _Stream(list[Any]):
    """A file that keeps what is written as it comes, so that large strings are not copied."""

    write = list.append


class _Pickler(pickle.Pickler):
    reducer_override: Callable[[Any], Any]


class Buffers(list[pickle.PickleBuffer]):
    """Those that go out of band: the large ones, and the snapshots that a job must hold."""

    def stays_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        exporter: object = raw.obj
        if raw.nbytes < _arrays.LEAST_OUT_OF_BAND and not isinstance(exporter, _covey.Snapshot):
            return True
        self.append(buffer)
        return False


def _loads(stream: bytes, *buffers: Any) -> Any:
    return pickle.loads(stream, buffers=buffers)


def _dumps(reduce: Callable[[Any], Any], value: Any) -> Pickled:
    stream = _Stream()
    buffers = Buffers()
    pickler = _Pickler(stream, PROTOCOL, buffer_callback=buffers.stays_in_band)
    pickler.reducer_override = reduce
    pickler.dump(value)
    return stream, buffers


def _dumps_in_band(reduce: Callable[[Any], Any], value: Any) -> bytes:
    stream = _Stream()
    pickler = _Pickler(stream, PROTOCOL)
    pickler.reducer_override = reduce
    pickler.dump(value)
    return b"".join(stream)


def _reduce_instance(value: Any, by_reference: bool = True) -> Any:
    kind = type(value)
    if kind in _reducers:
        return _reducers[kind](value)
    if kind in references and by_reference:
        return references[kind](value)
    if _arrays.is_array(kind) and kind not in copyreg.dispatch_table:
        return _arrays.reduce_array(value, by_reference)
    return NotImplemented


def _reduce_outcome(value: Any) -> Any:
    kind = type(value)
    if issubclass(kind, type) and has_token(value):
        return reduce_returned_class(value)
    if issubclass(kind, BaseException) and _is_frozen(kind):
        state = object.__getstate__(value)
        return _new_exception, (kind, value.args), state, None, None, _force_state
    return _reduce_instance(value, by_reference=False)


def _is_frozen(kind: Any) -> bool:
    """Whether it is an exception that pickle would restore through a __setattr__ of its own."""
    return (
        type(kind.__setattr__) is types.FunctionType
        and kind.__reduce__ is BaseException.__reduce__
        and kind.__reduce_ex__ is object.__reduce_ex__
        and kind not in _reducers
        and kind not in copyreg.dispatch_table
    )


def _new_exception(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    error: BaseException = native_base(kind).__new__(kind, *args)
    return error


def _force_state(error: BaseException, state: Any) -> None:
    for attributes in state if type(state) is tuple else [state]:
        for name, value in (attributes or {}).items():
            object.__setattr__(error, name, value)


dumps_result = functools.partial(
    _dumps, functools.partial(_covey.apply_policy, _reduce_outcome, None)
)
dumps_exception = functools.partial(_dumps_in_band, _reduce_outcome)
