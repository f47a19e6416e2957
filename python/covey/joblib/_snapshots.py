"""Reading a large array once for all the batches of a call.

joblib submits batches one at a time, so the pool would compare the array with its snapshot for
each, which can take longer than the batch. But an argument must not change until its task ends.
So while one unfinished batch has an array, the next can use the same snapshot unread. loky goes
further: it reads an array of over `max_nbytes` once, however long the call takes.
"""

import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

from .. import _covey


class _Argument:
    def __init__(self, array: Any) -> None:
        self.array = array  # so that no other array can get its address
        self.reduced: tuple[Any, ...] | None = None  # it holds the snapshot


# The large arrays of one call's unfinished batches, by their place in memory.
LargeArguments: TypeAlias = weakref.WeakValueDictionary[tuple[Any, ...], _Argument]


class BatchSnapshots:
    """Keeps one batch's large arrays among those of its call, until release()."""

    def __init__(self, core: _covey.Core, of_call: LargeArguments, max_nbytes: float) -> None:
        self._core = core
        self._of_call = of_call
        self._max_nbytes = max_nbytes
        self._held: list[_Argument] = []
        # A snapshot costs more than one copy. An array that comes with the first batch is likely to
        # come with all, and one that first comes later is likely to be that batch's own.
        self._is_first = not of_call

    def reduce(
        self, array: Any, to_snapshot: Callable[[Any, _covey.Core], tuple[Any, ...] | None]
    ) -> tuple[Any, ...] | None:
        """None for an array that is to be sent as usual."""
        if array.nbytes <= self._max_nbytes or array.dtype.hasobject:
            return None
        address = array.__array_interface__["data"][0]
        if _covey.view_at(address):  # a shared array
            return None
        new = _Argument(array)
        argument = self._of_call.setdefault((address, array.shape, array.strides, array.dtype), new)
        self._held.append(argument)
        if argument.reduced is None and (self._is_first or argument is not new):
            argument.reduced = to_snapshot(array, self._core)
        return argument.reduced

    def release(self) -> None:
        self._held.clear()
