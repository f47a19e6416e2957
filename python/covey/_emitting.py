"""What a worker runs for executor.stream()."""

import collections
import contextlib
import importlib
import types
from collections.abc import AsyncIterable, Callable, Generator, Iterable
from typing import Any

from . import _covey


def _driven(values: AsyncIterable[Any]) -> Generator[Any, None, None]:
    """The event loop runs only while a value is being made. Its end closes the generator."""
    iterator, end = aiter(values), object()

    async def step() -> Any:
        return await anext(iterator, end)

    with importlib.import_module("asyncio").Runner() as runner:
        while (value := runner.run(step())) is not end:
            yield value


def emit_values(
    function: Callable[..., Any],
    outbox: collections.deque[Any] | None,
    /,
    *args: Any,
    **kwargs: Any,
) -> None:
    values = function(*args, **kwargs)
    if isinstance(values, AsyncIterable) and not isinstance(values, Iterable):
        values = _driven(values)
    iterator = iter(values)
    is_generator = isinstance(iterator, types.GeneratorType)
    with contextlib.closing(iterator) if is_generator else contextlib.nullcontext():
        _covey.emit_all(iterator, outbox)
