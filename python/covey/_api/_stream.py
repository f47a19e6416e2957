"""The iterator that executor.stream() gives."""

import collections
import functools
import importlib
import os
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeVar

from .. import _covey
from .._core._core import Core
from .._emitting import emit_values
from .._errors import UnpicklingFailed, name_of, summarize

T = TypeVar("T")

# `async for` lets the event loop take a turn after so many values that it has not had to wait for.
_VALUES_PER_TURN = 64


class Stream(_covey.Reader, Generic[T]):
    """The values of a task, for `for` or `async for`. After the last comes its exception, if any.

    Closing it stops the task, and so does dropping it. It is a context manager that closes itself.
    """

    __module__ = "covey"

    _name: str
    _is_awaited = False
    _values_awaited = 0

    if TYPE_CHECKING:

        def __next__(self) -> T: ...

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stream cannot be copied or pickled")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: types.TracebackType | None,
    ) -> None:
        self.close()

    async def aclose(self) -> None:
        """The same as close()."""
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: types.TracebackType | None,
    ) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        """It takes the value after its last await, so that being cancelled loses none."""
        if self._is_awaited:
            raise RuntimeError("another coroutine is already waiting for this stream's next value")
        self._values_awaited += 1
        if self._values_awaited % _VALUES_PER_TURN == 1 or not self._is_ready():
            await self._await_value()
        try:
            return next(self)
        except StopIteration:
            raise StopAsyncIteration from None

    async def _await_value(self) -> None:
        asyncio = importlib.import_module("asyncio")  # it is slow to import
        self._is_awaited = True
        try:
            if self._values_awaited == 1:
                self._listen()
            await asyncio.sleep(0)
            while not self._is_ready():
                await self._await_signal(asyncio.get_running_loop(), asyncio.Event())
        finally:
            self._is_awaited = False

    async def _await_signal(self, loop: Any, arrived: Any) -> None:
        fd = os.eventfd(0)
        try:
            loop.add_reader(fd, arrived.set)
            self._signal_value(fd)
            if not self._is_ready():
                await arrived.wait()
        finally:
            loop.remove_reader(fd)
            os.close(fd)
            self._signal_value(-1)

    # The extension calls these.

    def _raise_outcome(self, task: _covey.FutureTask) -> None:
        try:
            task.result()
        except (StopIteration, StopAsyncIteration) as error:  # it would pass for the stream's end
            raise RuntimeError(f"{self._name} raised {type(error).__name__}") from error
        finally:
            del task  # an exception's traceback refers to this frame

    def _fail_to_read(self, cause: BaseException) -> NoReturn:
        self.close()
        message = f"a value of {self._name} could not be unpickled: {summarize(cause)}"
        raise UnpicklingFailed(message) from cause


def start(
    submitter: _covey.Submitter,
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Stream[Any]:
    core: Core = submitter.core
    outbox: collections.deque[Any] | None = None if core.has_processes else collections.deque()
    stream: Stream[Any] = Stream()
    stream._name = name_of(fn)
    function = functools.partial(emit_values, fn, outbox)
    stream._start(submitter, function, args, kwargs, None if outbox is None else outbox.popleft)
    return stream
