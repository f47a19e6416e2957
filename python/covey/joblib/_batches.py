"""How joblib's batches and their results travel.

Its users count on more than the standard pools give: whatever `__main__` defines goes by value with
its current globals, a result may hold a lambda, an array keeps its byte order, and one in a mapped
file stays in that file.
"""

import functools
import mmap
import os
import pickle
import sys
from typing import Any

from .. import _definitions, _pickling
from .._errors import name_of, summarize
from .._main_module import InheritedNames
from .._signals import is_interruption


class Batch:
    """Has the name of the first function that it calls, for errors and timelines."""

    def __init__(self, calls: Any) -> None:
        self._calls = calls
        self.__qualname__ = name_of(calls.items[0][0] if hasattr(calls, "items") else calls)

    def __call__(self) -> "_Results":
        return _Results(self._calls())


class BatchPickler(_definitions.CallPickler):
    def note_workers(self, inherited: InheritedNames) -> None:
        without_main = InheritedNames(forks=False, runs_script=False)
        without_main.unfinished = inherited.unfinished
        super().note_workers(without_main)

    def dumps(self, value: Any) -> _pickling.Pickled:
        try:
            return super().dumps(value)
        except Exception as error:
            if is_interruption(error):
                raise
            message = f"cannot pickle the task to send it to a worker: {summarize(error)}"
            raise pickle.PicklingError(message) from error

    def reduce_instance(self, value: Any, repeatable: bool) -> Any:
        return _reduce_array(value, True) or super().reduce_instance(value, repeatable)

    def _reduce(self, value: Any, repeatable: bool = False, is_initializer: bool = False) -> Any:
        return _reduce_array(value, True) or super()._reduce(value, repeatable, is_initializer)


class _Results:
    """Is unpickled as what it holds."""

    def __init__(self, results: Any) -> None:
        self._results = results

    def __reduce__(self) -> tuple[Any, ...]:
        stream, buffers = _pickling._dumps(_reduce_result, self._results)
        return _pickling._loads, (b"".join(stream), *buffers)


@functools.cache
def _policy() -> BatchPickler:
    policy = BatchPickler()
    policy.note_workers(policy.inherited)
    return policy


def _reduce_result(value: Any) -> Any:
    reduced = _reduce_array(value, False) or _pickling._reduce_outcome(value)
    if reduced is NotImplemented and callable(value) and _policy().goes_by_value(value):
        from .._by_value import dumps_for_owner

        return pickle.loads, (dumps_for_owner(value),)
    return reduced


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _reduce_array(value: Any, is_argument: bool) -> tuple[Any, ...] | None:
    kind, numpy = type(value), sys.modules.get("numpy")
    if numpy is None or (kind is not numpy.ndarray and kind is not numpy.memmap):
        return None
    reduced = _reduce_mapped(value, is_argument)
    if reduced is None and not value.dtype.isnative and not value.dtype.hasobject:
        return numpy.ndarray.view, (value.view(value.dtype.newbyteorder("=")), value.dtype)
    return reduced


def _reduce_mapped(value: Any, is_argument: bool) -> tuple[Any, ...] | None:
    """For a numpy.memmap or any view of one. In mode "c" it may differ from its file."""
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
