"""The executors under asyncio: waiting for room, an outcome or a shutdown while the loop runs.

Loaded on first need, since asyncio is slow to import.
"""

import asyncio
import collections
import concurrent.futures
import contextlib
import functools
import threading
import time
import types
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from .. import _covey
from .._core._core import Core
from .._core._future import Future

T = TypeVar("T")

# For so many seconds, a new task is looked at in each turn of the loop. To be woken by another
# thread takes about as long.
_POLLING = 100e-6


@types.coroutine
def _next_turn() -> Generator[None, None, None]:
    yield


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


def _wake_from_thread(waiter: asyncio.Future[None], *_: object) -> None:
    with contextlib.suppress(RuntimeError):  # the loop is closed
        waiter.get_loop().call_soon_threadsafe(_wake, waiter)


async def _call_elsewhere(post: Callable[[Callable[[], None]], object], call: Callable[[], T]) -> T:
    """Not in the loop's default executor, which may be the very pool that is waited for."""
    waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)
        _wake_from_thread(waiter)

    post(run)
    await waiter
    return outcome.result()


def _start_thread(target: Callable[[], None]) -> None:
    threading.Thread(target=target, name="covey-shutdown", daemon=True).start()


async def _submit_in_turn(core: Core, submit: Callable[[], Any], priority: int) -> Any:
    """A loop's coroutines keep their order, and only the first of them asks the engine for room.

    No thread takes room on a coroutine's behalf: the loop might block in a submit() that needs it.
    """
    loop = asyncio.get_running_loop()
    waiting = core.waiting_coroutines.setdefault((loop, priority), collections.OrderedDict())
    turn = loop.create_future()
    waiting[turn] = None
    try:
        if len(waiting) > 1:
            await turn
        while (future := core.call_with_room(submit, priority)) is NotImplemented:
            await _call_elsewhere(
                core.room_waits[priority].post, functools.partial(core.await_room, priority)
            )
        return future
    finally:
        was_first = next(iter(waiting)) is turn
        del waiting[turn]
        if not waiting:
            del core.waiting_coroutines[loop, priority]
        elif was_first:
            _wake(next(iter(waiting)))


async def _await_end(future: concurrent.futures.Future[Any]) -> None:
    """Always lets the loop take a turn, so that a stream of quick tasks starves nobody."""
    until = time.monotonic() + _POLLING
    await _next_turn()
    while not future.done():
        if time.monotonic() < until:
            await _next_turn()
            continue
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        wake = functools.partial(_wake_from_thread, waiter)
        if not isinstance(future, _covey.Task):
            future.add_done_callback(wake)
        elif not future._watch(wake):
            return
        await waiter


async def run(
    core: Core | None, submit: Callable[[], concurrent.futures.Future[T]], priority: int
) -> T:
    """An executor that is the program's own has no core."""
    future: Any = NotImplemented
    if core is None:
        future = submit()
    elif not core.waiting_coroutines:
        future = core.call_with_room(submit, priority)
    if core is not None and future is NotImplemented:
        future = await _submit_in_turn(core, submit, priority)
    try:
        await _await_end(future)
    except BaseException:
        future.stop() if isinstance(future, Future) else future.cancel()
        raise
    try:
        if future.cancelled():
            raise asyncio.CancelledError
        return future.result()  # type: ignore[no-any-return]
    finally:
        del future  # an exception's traceback refers to this frame


async def close(
    shutdown: Callable[[], object], abort: Callable[[], None], error: BaseException | None
) -> None:
    """As the end of a `with` block, where being cancelled counts as a second Ctrl-C."""
    try:
        if isinstance(error, asyncio.CancelledError):
            await _call_elsewhere(_start_thread, abort)
        await _call_elsewhere(_start_thread, shutdown)
    except asyncio.CancelledError:
        await _call_elsewhere(_start_thread, abort)
        raise
