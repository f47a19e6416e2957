"""Pickling as loky does, with large buffers and covey's shared objects left for the pool to send.

None of covey's rules for functions apply here, and none of multiprocessing's reducers: PyTorch's
would let a task write to its caller's tensor.
"""

import copyreg
import functools
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any

from joblib.externals.loky.backend import reduction

from .. import _covey
from .._serialize import _arrays, _pickling
from ._memmaps import reduce_memmap
from ._snapshots import BatchSnapshots


class Pickled:
    """Pickles a value at once. Whichever pickler then carries this, it is unpickled as the value.

    Only in an argument do shared arrays and the handles of share() go by reference.
    """

    def __init__(
        self, value: Any, *, is_argument: bool, snapshots: BatchSnapshots | None = None
    ) -> None:
        self._buffers = _pickling.Buffers()
        self._references: list[object] = []
        file = io.BytesIO()
        # cloudpickle's, unless set_loky_pickler() has chosen another. loky's own subclass of it
        # cannot leave buffers out of band.
        kind = reduction.get_loky_pickler().__base__
        pickler = kind.__new__(kind)
        pickler.dispatch_table = self._reducers(kind, is_argument, snapshots)  # for __init__
        pickler.__init__(file, _pickling.PROTOCOL, buffer_callback=self._buffers.stays_in_band)
        pickler.dump(value)
        self._stream = file.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (self._stream, tuple(self._buffers), self._references)

    def _reducers(
        self, pickler_type: Any, is_argument: bool, snapshots: BatchSnapshots | None
    ) -> dict[type, Callable[[Any], Any]]:
        reducers: dict[type, Callable[[Any], Any]] = {}
        if ndarray := getattr(sys.modules.get("numpy"), "ndarray", None):
            reduce_array = functools.partial(_reduce_array, is_argument, snapshots)
            reducers = dict.fromkeys(_with_subclasses(ndarray), reduce_array)
        reducers.update(copyreg.dispatch_table)
        reducers.update(getattr(pickler_type, "_dispatch_table", {}))
        reducers.update(reduction._dispatch_table)
        if is_argument:
            reducers.update(dict.fromkeys(_pickling.references, self._reduce_reference))
        return reducers

    def _reduce_reference(self, value: Any) -> Any:
        self._references.append(value)
        return _pickling.references[type(value)](value)


def _load(stream: bytes, buffers: tuple[Any, ...], _references: list[object]) -> Any:
    """The references come along so that the pool's pickler sees them: on MPI it refuses some."""
    return pickle.loads(stream, buffers=buffers)


def _with_subclasses(kind: type[object]) -> Iterator[type]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


def _reduce_to_snapshot(array: Any, core: _covey.Core) -> tuple[Any, ...] | None:
    """None if the pool gives no snapshot of the array's bytes."""
    pickled = Pickled(array, is_argument=False)
    snapshots = [core.cached_snapshot(buffer.raw()) for buffer in pickled._buffers]
    return None if None in snapshots else (_load_from_snapshots, (pickled._stream, snapshots))


def _load_from_snapshots(stream: bytes, snapshots: list[_covey.Snapshot]) -> Any:
    return pickle.loads(stream, buffers=[snapshot.private_view() for snapshot in snapshots])


def _reduce_array(is_argument: bool, snapshots: BatchSnapshots | None, array: Any) -> Any:
    numpy = sys.modules["numpy"]
    if type(array) in (numpy.ndarray, numpy.memmap):
        if in_file := reduce_memmap(array, is_argument):
            return in_file
        if snapshots and (in_snapshot := snapshots.reduce(array, _reduce_to_snapshot)):
            return in_snapshot
        if not (array.dtype.isnative or array.dtype.hasobject):
            # loky keeps the byte order, which reduce_array() would make native.
            return numpy.ndarray.view, (array.view(array.dtype.newbyteorder("=")), array.dtype)
    reduced = _arrays.reduce_array(array, is_argument)
    return array.__reduce_ex__(_pickling.PROTOCOL) if reduced is NotImplemented else reduced
