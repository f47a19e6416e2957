"""How NumPy arrays travel, and arrays that all processes write. NumPy is never imported for it."""

import math
import operator
import pickle
import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex

from .. import _covey

# Before Python 3.14 the standard pools use protocol 4, under which NumPy delivers every array in
# native byte order, and in C order unless it is in Fortran order.
_KEEPS_LAYOUT = pickle.DEFAULT_PROTOCOL >= 5
_PLAIN_KINDS = "biufcmMSUV"


def shared_array(shape: SupportsIndex | Iterable[SupportsIndex], dtype: Any = float) -> Any:
    """A NumPy array of zeros that this process and the workers of its pools all read and write.

    It and its views reach a task by reference. Its memory goes when the last of them does.
    """
    import numpy

    kind = numpy.dtype(dtype)
    if not _holds_only_bytes(kind):
        raise TypeError(f"an array of {kind} holds pointers, which other processes cannot follow")
    kind = numpy.empty(0, kind).dtype if kind.itemsize == 0 else kind
    lengths = _lengths(shape)
    size = math.prod(lengths) * kind.itemsize
    return numpy.ndarray(lengths, kind, _covey.View(_covey.zeros(min(size, sys.maxsize))))


def _lengths(shape: Any) -> tuple[int, ...]:
    try:
        lengths: tuple[int, ...] = (operator.index(shape),)
    except TypeError:
        lengths = tuple(map(operator.index, shape))
    if any(length < 0 for length in lengths):
        raise ValueError(f"negative dimensions are not allowed: {shape!r}")
    return lengths


def _holds_only_bytes(dtype: Any) -> bool:
    return dtype.kind in _PLAIN_KINDS and not dtype.hasobject


def is_array(kind: type) -> bool:
    ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
    return ndarray is not None and issubclass(kind, ndarray)


def reduce_array(array: Any, by_reference: bool) -> Any:
    """Has it arrive as from the standard pools, but writable, and a large one out of band."""
    cls, ndarray = type(array), sys.modules["numpy"].ndarray
    if cls is not ndarray and not pickles_as_base(cls, ndarray):
        return NotImplemented
    if by_reference and _covey.has_views() and array.size:
        found = _covey.view_at(array.__array_interface__["data"][0])
        if found:
            place = found[0], found[1], array.strides
            return _view, (cls, array.shape, array.dtype, *place, array.flags.writeable)
    if array.nbytes >= _covey.LEAST_OUT_OF_BAND and _holds_only_bytes(array.dtype):
        if not (_KEEPS_LAYOUT and cls is ndarray and _has_unusual_layout(array)):
            return _reduce_large(cls, ndarray.view(array, ndarray))
    elif not _KEEPS_LAYOUT:
        return array.__reduce__()
    if not array.flags.writeable and cls is ndarray and _is_dense(array):
        array = array.copy(order="K")
    return array.__reduce_ex__(5)


def pickles_as_base(cls: Any, ndarray: Any) -> bool:
    """As memmap, matrix and recarray do."""
    names = "__reduce__", "__reduce_ex__", "__setstate__"
    return all(getattr(cls, name) is getattr(ndarray, name) for name in names)


def _is_dense(array: Any) -> bool:
    """Whether it would be contiguous with its axes in another order."""
    axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    return bool(array.transpose(axes).flags.c_contiguous)


def _has_unusual_layout(array: Any) -> bool:
    """Whether it is for NumPy to say how the array arrives under protocol 5."""
    return (not array.flags.forc or _is_swapped(array.dtype)) and _is_dense(array)


def _is_swapped(dtype: Any) -> bool:
    return dtype.byteorder != "|" and not dtype.isnative


def _reduce_large(cls: type, array: Any) -> tuple[Any, ...]:
    order = "F" if array.flags.fnc else "C"
    dtype = array.dtype.newbyteorder("=") if _is_swapped(array.dtype) else array.dtype
    memory = array.astype(dtype, order, copy=False).reshape(-1, order=order).view("u1")
    if not memory.flags.writeable:
        memory = sys.modules["numpy"].asarray(_Writable(memory))
    return _array, (cls, array.shape, dtype, pickle.PickleBuffer(memory), order)


class _Writable:
    """Pickle would deliver a read-only buffer read-only. Nothing writes through this."""

    def __init__(self, memory: Any) -> None:
        self._memory = memory
        interface = memory.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def _array(cls: type, shape: tuple[int, ...], dtype: Any, memory: Any, order: str) -> Any:
    return sys.modules["numpy"].ndarray.__new__(cls, shape, dtype, memory, order=order)


def _view(
    cls: type,
    shape: tuple[int, ...],
    dtype: Any,
    memory: _covey.View,
    offset: int,
    strides: tuple[int, ...],
    is_writable: bool,
) -> Any:
    array = sys.modules["numpy"].ndarray.__new__(cls, shape, dtype, memory, offset, strides)
    array.flags.writeable = is_writable
    return array
