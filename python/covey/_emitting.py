"""What a worker runs for executor.stream()."""

import collections
import contextlib
import importlib
import types
from collections.abc import AsyncIterable, Callable, Iterable
from typing import Any

from . import _covey


async def _emit_awaited(values: AsyncIterable[Any], outbox: object) -> None:
    """One asyncio task makes all values, or a time-out around a `yield` would never fire."""
    iterator = aiter(values)
    try:
        async for value in iterator:
            if not _covey.emit_all(iter([value]), outbox):
                break
    finally:
        if isinstance(iterator, types.AsyncGeneratorType):
            await iterator.aclose()


def emit_values(
    function: Callable[..., Any],
    outbox: collections.deque[Any] | None,
    /,
    *args: Any,
    **kwargs: Any,
) -> None:
    values = function(*args, **kwargs)
    if isinstance(values, AsyncIterable) and not isinstance(values, Iterable):
        with importlib.import_module("asyncio").Runner() as runner:
            # Runner.run() would turn Ctrl-C into a cancel, which cannot end a wait for the reader.
            runner.get_loop().run_until_complete(_emit_awaited(values, outbox))
        return
    iterator = iter(values)
    is_generator = isinstance(iterator, types.GeneratorType)
    with contextlib.closing(iterator) if is_generator else contextlib.nullcontext():
        _covey.emit_all(iterator, outbox)
