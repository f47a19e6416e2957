"""What a worker runs for joblib: a batch of calls, and the initializer before those."""

import sys
from collections.abc import Callable
from concurrent.futures.process import _RemoteTraceback
from typing import Any

from joblib.externals.loky.backend.reduction import set_loky_pickler

from .._core._future import Future
from .._errors import name_of, summarize
from .._serialize import _shares
from .._worker import _worker
from ._serialization import Pickled
from ._snapshots import BatchSnapshots


class Batch:
    """Has the name of the first function that it calls, for errors and timelines."""

    is_unpicklable = False
    snapshots: BatchSnapshots | None = None

    def __init__(self, calls: Any, pickler_name: str) -> None:
        self._calls = calls
        self._pickler_name = pickler_name
        self.__qualname__ = name_of(calls.items[0][0] if hasattr(calls, "items") else calls)

    def __reduce__(self) -> tuple[Any, ...]:
        self.is_unpicklable = True
        calls = Pickled(self._calls, is_argument=True, snapshots=self.snapshots)
        self.is_unpicklable = False
        return Batch, (calls, self._pickler_name)

    def __call__(self) -> Pickled:
        set_loky_pickler(self._pickler_name)
        try:
            return Pickled(self._calls(), is_argument=False)
        except BaseException as error:
            pickled = Pickled(error, is_argument=False)
            raise _Raised(summarize(error), _worker._format(error), pickled) from None


class _Raised(Exception):
    """Carries a task's exception, whose class the pool's own pickler might not be able to send.

    Its arguments are the exception's last line, its traceback as text, and the exception.
    """

    def __str__(self) -> str:
        return str(self.args[0])


def results_of(future: Future[Any]) -> Any:
    """Gives the list of a batch that has ended, or raises its error."""
    if isinstance(raised := future.exception(), _Raised):
        _, traceback, error = raised.args
        raise error from _RemoteTraceback(traceback)
    return future.result()


class Initializer:
    """The program's initializer with its arguments, or None. A fork does not pickle it."""

    def __init__(self, call: Callable[[], object] | None, reseeds: bool) -> None:
        self._call = call
        self._reseeds = reseeds

    def __reduce__(self) -> tuple[Any, ...]:
        return Initializer, (Pickled(self._call, is_argument=True), self._reseeds)

    def __call__(self) -> None:
        if self._reseeds:
            _reseed()
        if self._call is not None:
            _shares.unwrap(self._call)()


def _reseed() -> None:
    """Workers that have inherited these generators would all draw the same numbers."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
