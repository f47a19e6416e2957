"""How instances are pickled: what travels out of band or by reference, and whose pickler is used.

python/ext/codec/pickler.c drives the picklers, and asks these rules about objects that need them.
"""

import copyreg
import functools
import io
import multiprocessing.connection
import multiprocessing.queues
import multiprocessing.reduction
import pickle
from collections.abc import Callable
from typing import Any, TypeAlias

from .. import _covey
from . import _arrays, _descriptors, _polars
from ._exceptions import reduce_exception

Reducer: TypeAlias = Callable[[Any], Any]
Dumps: TypeAlias = _covey.Pickler | Callable[[Any], bytes]

PROTOCOL = 5

# What a call sends by reference, besides the views of shared arrays. A result never does.
references: dict[type, Reducer] = {}


class LoadsOnlyOnce(pickle.PicklingError):
    """The value holds a descriptor or the like, and its pickle was to be loaded many times."""


def send_by_reference(kind: type, reducer: Reducer) -> None:
    references[kind] = reducer
    _covey.own_reducers[kind] = None


send_by_reference(_covey.Snapshot, lambda each: (_covey.Snapshot, (pickle.PickleBuffer(each),)))
send_by_reference(_covey.View, lambda view: (_covey.View, (view.snapshot,)))


class Deferred:
    """Is unpickled as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._reduced = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class Buffers(list[pickle.PickleBuffer]):
    """Those that go out of band: the large ones, and the snapshots that a job must hold."""

    def stays_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        exporter: object = raw.obj
        if raw.nbytes < _covey.LEAST_OUT_OF_BAND and not isinstance(exporter, _covey.Snapshot):
            return True
        self.append(buffer)
        return False


class _Pickler(pickle.Pickler):
    reducer_override: Reducer


def primed_pickler(sink: Any, primed: tuple[object, ...]) -> tuple[Any, ...]:
    """For python/ext/codec/pickler.c, which restores the memo after each pickle."""
    template = pickle.Pickler(io.BytesIO())
    template.memo = {id(each): (number, each) for number, each in enumerate(primed)}
    pickler = _Pickler(sink, PROTOCOL, buffer_callback=sink.stays_in_band)
    pickler.reducer_override = sink.reducer_override
    pickler.memo = template.memo
    return sink, pickler, pickler.dump, template.memo


def dumps_with(reduce: Reducer, value: Any, buffers: Buffers | None = None) -> bytes:
    """An ordinary pickle, for pickle.loads(). Large buffers go to `buffers`, if there is that."""
    file = io.BytesIO()
    callback = None if buffers is None else buffers.stays_in_band
    pickler = _Pickler(file, PROTOCOL, buffer_callback=callback)
    pickler.reducer_override = reduce
    pickler.dump(value)
    return file.getvalue()


def hands_over(value: Any) -> bool:
    """Whether a reducer of multiprocessing may make a pickle of it that loads only once."""
    return type(value) in _covey.forking_reducers and not callable(value)


def is_of_torch(value: Any) -> bool:
    """PyTorch's objects have a pickle of their own too, which holds their bytes."""
    reducer = _covey.forking_reducers.get(type(value))
    return str(getattr(reducer, "__module__", "")).startswith("torch.")


def reduce_instance(value: Any, by_reference: bool) -> Any:
    kind = type(value)
    if kind in _covey.forking_reducers:
        reduced = _covey.forking_reducers[kind](value)
        is_storage = kind.__name__ == "UntypedStorage" and is_of_torch(value)
        return _descriptors.lease_storage(value, reduced) if is_storage else reduced
    if kind in references and by_reference:
        return references[kind](value)
    if kind in copyreg.dispatch_table:
        return NotImplemented
    if issubclass(kind, BaseException):
        return reduce_exception(value)
    if _polars.is_table(kind):
        return _polars.reduce_table(value)
    return _arrays.reduce_array(value, by_reference) if _arrays.is_array(kind) else NotImplemented


def _forking_picklers() -> list[Any]:
    """The standard pools use the first two, which are the last as it was at their import."""
    return [
        vars(multiprocessing.queues)["_ForkingPickler"],
        vars(multiprocessing.connection)["_ForkingPickler"],
        multiprocessing.reduction.ForkingPickler,
    ]


def _is_standard(pickler: Any) -> bool:
    is_as_defined = pickler.__bases__ == (pickle.Pickler,) and "reducer_override" not in vars(
        pickler
    )
    modules = {getattr(each, "__module__", "") for each in (pickler, getattr(pickler, "dumps", ""))}
    return is_as_defined and modules == {"multiprocessing.reduction"}


def programs_dumps() -> Callable[[Any], bytes] | None:
    """What the program has given multiprocessing to pickle with, such as dill or cloudpickle."""
    for pickler in _forking_picklers():
        if not _is_standard(pickler):
            return functools.partial(_dumps_by, pickler)
    return None


def _dumps_by(pickler: Any, value: Any) -> bytes:
    if hasattr(pickler, "dumps"):
        stream = bytes(pickler.dumps(value))
    else:
        file = io.BytesIO()
        pickler(file).dump(value)
        stream = file.getvalue()
    return pickle.dumps(Deferred(_programs_loads, stream), PROTOCOL)


def _programs_loads(stream: bytes) -> Any:
    functions = [getattr(pickler, "loads", pickle.loads) for pickler in _forking_picklers()]
    return next((each for each in functions if each is not pickle.loads), pickle.loads)(stream)
