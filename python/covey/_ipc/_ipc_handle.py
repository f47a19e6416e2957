"""How a queue or a dict in shared memory reaches another process."""

import os
from collections.abc import Callable
from multiprocessing import context, reduction
from typing import Any, Generic, TypeVar

from .._covey import RawDict, RawQueue

Raw = TypeVar("Raw", RawQueue, RawDict)
Locator = tuple[int, int, bytes, int]  # pid, descriptor, the private part, id


class IpcHandle(Generic[Raw]):
    """A handle on shared memory, whose pickle is another handle on the same."""

    _raw: Raw
    _origin: Locator  # the first handle, which tends to outlive the others

    def _hold(self, raw: Raw) -> None:
        self._raw = raw
        self._origin = raw.locate()

    def __getstate__(self) -> tuple[Any, ...]:
        attributes = self.__dict__.copy()
        locator = attributes.pop("_raw").locate()
        # A process that is being started gets a descriptor, so its parent may let go at once.
        starting = context.get_spawning_popen() is not None
        passed = reduction.DupFd(locator[1]) if starting else None
        return type(self._raw), locator, passed, attributes

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        kind, locator, passed, attributes = state
        self.__dict__.update(attributes)
        self._raw = self._adopt(kind, locator, passed) if passed else self._find(kind, locator)

    def _adopt(self, kind: Callable[[int, Locator], Raw], locator: Locator, passed: Any) -> Raw:
        descriptor = passed.detach()
        try:
            return kind(0, (os.getpid(), descriptor, locator[2], locator[3]))
        finally:
            os.close(descriptor)

    def _find(self, kind: Callable[[int, Locator], Raw], locator: Locator) -> Raw:
        try:
            return kind(0, locator)
        except OSError:
            pass
        try:
            return kind(0, self._origin)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"the {type(self).__name__} is out of reach: the process that made it or the one"
                " that sent it must keep a reference until it has arrived"
            ) from None
