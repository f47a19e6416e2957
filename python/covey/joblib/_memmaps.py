"""Sending a numpy.memmap, or any view of one, as a place in its file."""

import mmap
import os
import pickle
import sys
from typing import Any


def reduce_memmap(value: Any, is_argument: bool) -> tuple[Any, ...] | None:
    """None for an array that has to be copied. In mode "c", one may differ from its file."""
    whole = value
    while whole is not None and type(base := getattr(whole, "base", None)) is not mmap.mmap:
        whole = base
    if (
        not isinstance(whole, sys.modules["numpy"].memmap)
        or whole.mode in ("c", None)
        or not value.size
    ):
        return None
    is_writable = value.flags.writeable
    if not (whole.filename and os.path.exists(whole.filename)):
        if is_writable and is_argument:
            raise pickle.PicklingError(
                "workers cannot write to a memmap whose file has no name: "
                "give it one, or use covey.shared_array()"
            )
        return None
    file = os.fspath(whole.filename), "r+" if is_writable else "r", whole.offset, whole.nbytes
    view = value.shape, value.dtype, _address(value) - _address(whole), value.strides
    return _map_again, (type(value), *file, *view)


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _map_again(
    kind: type,
    filename: str,
    mode: Any,
    start: int,
    size: int,
    shape: tuple[int, ...],
    dtype: Any,
    offset: int,
    strides: tuple[int, ...],
) -> Any:
    numpy = sys.modules["numpy"]
    whole = numpy.memmap(filename, "u1", mode, start, (size,))
    view = numpy.ndarray.__new__(kind, shape, dtype, whole, offset, strides)
    if kind is numpy.memmap:
        view.__array_finalize__(whole)  # for its filename, and for flush()
    return view
