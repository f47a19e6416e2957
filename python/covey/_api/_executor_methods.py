"""The methods by which an executor, or a view of one, takes work."""

import collections
import concurrent.futures
import functools
import importlib
import itertools
import types
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from concurrent.futures.thread import BrokenThreadPool
from typing import Any, ParamSpec, Self, TypeVar, cast

from .. import _chunks, _covey
from .._core import _options
from .._core._core import Core
from .._core._future import Future, deadline_after, time_left
from .._core._options import Limits
from . import _inputs, _maps, _progress
from ._wrapped_submit import StandardSubmit

P = ParamSpec("P")
T = TypeVar("T")


def _results(
    window: _covey.Map, results: Iterator[Any], bar: _progress.Progress | None, _keep_open: object
) -> Iterator[Any]:
    """A generator, as the standard one is. It cancels the rest when it ends."""
    try:
        yield from results
    finally:
        window.withdraw(False)
        if bar:
            bar.close()


def _outcome_of(future: Any, deadline: float | None, is_chunk: bool) -> Any:
    """Its result, or the exception if that is the task's own."""
    error = future.exception(time_left(deadline))
    is_pools = type(error) in (BrokenProcessPool, BrokenThreadPool)
    if error is None or is_pools or isinstance(error, KeyboardInterrupt):
        return future.result()
    return [error] if is_chunk else error


def _result_of(future: Any, deadline: float | None) -> Any:
    return future.result(time_left(deadline))


def _results_of_futures(
    futures: collections.deque[Any], more: Iterator[Any], take: Callable[[Any], Any]
) -> Iterator[Any]:
    """Keeps no reference to a result that it has yielded, and cancels the rest when it ends."""
    try:
        while futures:
            futures.extend(itertools.islice(more, 1))
            outcome = [take(futures[0])]
            futures.popleft()
            yield outcome.pop()
    finally:
        while futures:
            futures.popleft().cancel()


@functools.cache
def _awaiting() -> Any:
    return importlib.import_module("._awaiting", __package__)


class Executor(concurrent.futures.Executor):
    """The base of executors. A subclass defines submit()."""

    __module__ = "covey"

    _runs_chunks = False
    _limits = Limits()

    async def run(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Submit fn(*args, **kwargs) and await its result. Cancelling this stops the task.

        If the pool is full it waits for room, and the event loop runs on meanwhile.
        """
        return await _awaiting().run(  # type: ignore[no-any-return]
            self._bounding_core(),
            functools.partial(self.submit, fn, *args, **kwargs),
            self._limits.priority,
        )

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: types.TracebackType | None,
    ) -> None:
        leave = functools.partial(self.__exit__, exc_type, exc_val, exc_tb)
        await _awaiting().close(leave, self._abandon_work, exc_val)

    def _bounding_core(self) -> Core | None:
        return None

    def _abandon_work(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        progress: bool = False,
        return_exceptions: bool = False,
    ) -> Iterator[T]:
        """Like the built-in map(), with the calls submitted at once.

        `timeout` is for all results together. With a `chunksize`, worker processes take so many
        items as one task. `buffersize` bounds the tasks that are submitted and not yet yielded.
        `progress` shows a tqdm bar. With `return_exceptions`, an item that fails gives its
        exception in the place of a result, and each is a task of its own whatever the `chunksize`.
        """
        settings = timeout, chunksize, buffersize, progress, return_exceptions
        return self._checked_map(fn, iterables, *settings)

    def _checked_map(
        self,
        fn: Callable[..., Any],
        iterables: tuple[Iterable[Any], ...],
        timeout: float | None,
        chunksize: int,
        buffersize: int | None,
        progress: bool,
        return_exceptions: bool,
        unordered: bool = False,
        starred: bool = False,
    ) -> Iterator[Any]:
        """With `starred` there is one iterable, each item of which holds a call's arguments."""
        if self._runs_chunks and chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        _options.check_buffersize(buffersize)
        chunksize = chunksize if self._runs_chunks else 1
        settings = timeout, chunksize, buffersize, progress, return_exceptions
        return self._start_map(fn, iterables, *settings, unordered, starred)

    def _start_map(
        self,
        fn: Callable[..., Any],
        iterables: tuple[Iterable[Any], ...],
        timeout: float | None,
        chunksize: int,
        buffersize: int | None,
        progress: bool,
        return_exceptions: bool,
        unordered: bool,
        starred: bool,
    ) -> Iterator[Any]:
        """Goes through submit(), which is the program's own. It keeps the order in any case."""
        deadline = deadline_after(timeout)
        bar = _progress.new_bar(_progress.length_of(*iterables)) if progress else None
        items: Iterator[Any] = iter(iterables[0]) if starred else zip(*iterables, strict=False)
        take = functools.partial(_result_of, deadline=deadline)
        if return_exceptions:
            take = functools.partial(_outcome_of, deadline=deadline, is_chunk=self._runs_chunks)
            chunksize = 1
        if self._runs_chunks:  # whoever wraps its submit() expects a list from each task
            fn, items = _chunks.for_chunks(fn, True), zip(_chunks.chunks(items, chunksize))
        more = (self.submit(fn, *item) for item in items)
        futures = collections.deque(itertools.islice(more, buffersize))
        results = _results_of_futures(futures, more, take)
        if self._runs_chunks:
            results = _chunks.flatten(results)
        return results if bar is None else _progress.counted(results, bar)


class CoreExecutor(Executor):
    """Submits to a core. That is made on first use, so an unused executor survives a fork."""

    _submitter: _covey.Submitter | None = None
    _standard_submit: StandardSubmit

    def _open_submitter(self) -> _covey.Submitter:
        raise NotImplementedError

    def _bounding_core(self) -> Core:
        return cast(Core, (self._submitter or self._open_submitter()).core)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Schedule fn(*args, **kwargs), and return its future."""
        submitter, standard = self._submitter or self._open_submitter(), self._standard_submit
        if standard.owner.submit is standard.original:
            return submitter.submit(fn, args, kwargs)  # type: ignore[no-any-return]
        return standard.call(self, submitter.submit, fn, args, kwargs)  # type: ignore[no-any-return]

    def submit_after(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Like submit(), but the call waits for the futures among its arguments.

        It gets their results in their places, also inside lists and tuples. If one of them fails or
        is cancelled, the call never runs, and its future ends in the same way.
        """
        submitter, standard = self._submitter or self._open_submitter(), self._standard_submit
        wrapper = functools.partial(standard.call, self) if standard.is_wrapped() else None
        return _inputs.submit_after(submitter, fn, args, kwargs, wrapper)  # type: ignore[no-any-return]

    def _start_map(
        self,
        fn: Callable[..., Any],
        iterables: tuple[Iterable[Any], ...],
        timeout: float | None,
        chunksize: int,
        buffersize: int | None,
        progress: bool,
        return_exceptions: bool,
        unordered: bool,
        starred: bool,
    ) -> Iterator[Any]:
        settings = timeout, chunksize, buffersize, progress, return_exceptions, unordered
        submit = self.submit  # a tracer's proxy passes for the method in all but its type
        is_own = type(submit) is types.MethodType and submit.__func__ is _OWN_SUBMIT
        if not is_own or self._standard_submit.is_wrapped():
            return super()._start_map(fn, iterables, *settings, starred)
        deadline = deadline_after(timeout)
        length = _progress.length_of(*iterables) if progress else None
        spread = len(iterables) != 1
        items = zip(*iterables, strict=False) if spread else iter(iterables[0])
        first = list(itertools.islice(items, 1))
        if not first:  # an empty map asks nothing of the pool
            return super()._start_map(fn, (), *settings, False)

        items = itertools.chain(iter(first), items)  # that iterator lets go of its list at the end
        del first
        calls = _maps.Calls(
            fn,
            items,
            sources=iterables,
            spread=spread or starred,
            chunksize=chunksize,
            return_exceptions=return_exceptions,
        )
        submitter = self._submitter or self._open_submitter()
        window = calls.new_map(submitter)
        bar = _progress.Progress(window, length, calls.chunksize) if progress else None
        results: Iterator[Any] = _covey.MapIterator(window, time_left(deadline), TimeoutError, None)
        reading = _covey.ON_DEMAND if buffersize else _covey.AT_ONCE
        try:
            calls.start(
                submitter.core, window, reading, as_completed=unordered, buffersize=buffersize
            )
            if (error := window.input_error) is not None:
                raise error
        except BaseException:
            if bar:
                bar.close()
            raise
        if calls.chunksize > 1:
            results = _chunks.flatten(results)
        return _results(window, results, bar, self if buffersize else None)


_OWN_SUBMIT = CoreExecutor.submit
