"""The methods by which an executor, or a view of one, takes work."""

import concurrent.futures
import functools
import importlib
import itertools
import operator
import types
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, Self, TypeVar, cast

from .. import _chunks, _covey
from .._checkpoint._checkpoint import CheckpointOption, checkpoint_of
from .._core import _options
from .._core._core import Core
from .._core._future import Future, deadline_after, time_left
from .._core._options import Limits
from . import _inputs, _maps, _progress, _stream
from ._submitted_maps import SubmittedMap
from ._wrapped_submit import StandardSubmit

if TYPE_CHECKING:
    from .._checkpoint._recorder import Recorder

P = ParamSpec("P")
T = TypeVar("T")


class MapOptions(NamedTuple):
    """The keywords of map(), and what tells its kinds apart."""

    timeout: float | None
    chunksize: int
    buffersize: int | None
    progress: bool
    return_exceptions: bool
    checkpoint: CheckpointOption
    unordered: bool = False
    starred: bool = False  # there is one iterable, each item of which holds a call's arguments
    gives_items: bool = False  # it yields (item, result)


class _HeldItems(dict[int, Any]):
    """The items of a map_completed() that have been read and not yet yielded, by index."""

    def hold(self, items: Iterator[Any]) -> Iterator[Any]:
        return map(self.setdefault, itertools.count(), items)

    def pair(self, index: int, result: Any) -> tuple[Any, Any]:
        return self.pop(index), result

    def pair_chunk(self, size: int, index: int, results: list[Any]) -> list[tuple[Any, Any]]:
        return list(map(self.pair, itertools.count(index * size), results))


def _values(
    outcomes: Iterator[tuple[int, Any]],
    chunksize: int,
    recorder: "Recorder | None",
    held: _HeldItems | None,
) -> Iterator[Any]:
    """What a map yields for its tasks' indices and outcomes. It keeps no reference to any."""
    if recorder:
        outcomes = iter(functools.partial(recorder.take, outcomes.__next__, None), None)
    values: Iterator[Any] = map(operator.itemgetter(1), outcomes)
    if held is not None:
        pair = functools.partial(held.pair_chunk, chunksize) if chunksize > 1 else held.pair
        values = itertools.starmap(pair, outcomes)
    return _chunks.flatten(values) if chunksize > 1 else values


def _results(
    work: _covey.Map | SubmittedMap,
    results: Iterator[Any],
    bar: _progress.Progress | None,
    _keep_open: object,
) -> Iterator[Any]:
    """A generator, as the standard one is. It cancels the rest when it ends."""
    try:
        yield from results
    finally:
        work.withdraw(False)
        if bar:
            bar.close()


@functools.cache
def _awaiting() -> Any:
    return importlib.import_module("._awaiting", __package__)


class Executor(concurrent.futures.Executor):
    """The base of covey's executors. A subclass that defines submit() gets these methods."""

    __module__ = "covey"

    _runs_chunks = False
    _limits = Limits()

    async def run(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Submit `fn(*args, **kwargs)` and await its result. Cancelling this stops the task.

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
        checkpoint: CheckpointOption = None,
    ) -> Iterator[T]:
        """Like the built-in map(), with the calls submitted at once.

        It gives an iterator over the results, in the items' order. That raises the first failure
        that it comes to, and cancels the calls that have not started.

        Args:
            fn: Called with one item from each of the iterables.
            timeout: Seconds from this call until the iterator raises TimeoutError instead of
                waiting. It is for all results together.
            chunksize: How many items a worker process takes as one task.
            buffersize: The most tasks that are submitted and not yet yielded. With it, the input
                is read as results are taken, and may be endless.
            progress: Show a tqdm bar.
            return_exceptions: Give an item's exception in the place of its result, and go on.
                Each item is then a task of its own, whatever the `chunksize`.
            checkpoint: A path or a Checkpoint. Results are stored in that file, and items whose
                results are there do not run again. Each item is then a task of its own too.
        """
        options = MapOptions(
            timeout, chunksize, buffersize, progress, return_exceptions, checkpoint
        )
        return self._checked_map(fn, iterables, options)

    def map_completed(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        progress: bool = False,
        return_exceptions: bool = False,
        checkpoint: CheckpointOption = None,
    ) -> Iterator[tuple[Any, T]]:
        """Like map(), but yield `(item, result)` as each call ends.

        With several iterables, the item is the tuple of the call's arguments.
        """
        options = MapOptions(
            timeout, chunksize, buffersize, progress, return_exceptions, checkpoint
        )
        return self._checked_map(fn, iterables, options._replace(unordered=True, gives_items=True))

    def _worker_setup(self) -> tuple[object, ...]:
        """The initializer and its arguments, on which a checkpoint's results may depend."""
        return getattr(self, "_initializer", None), getattr(self, "_initargs", ())

    def _checked_map(
        self, fn: Callable[..., Any], iterables: tuple[Iterable[Any], ...], options: MapOptions
    ) -> Iterator[Any]:
        if self._runs_chunks and options.chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        _options.check_buffersize(options.buffersize)
        checkpoint = checkpoint_of(options.checkpoint)
        recorder = _maps.new_recorder(checkpoint, fn, self._worker_setup, options.buffersize)
        has_chunks = self._runs_chunks and not (options.return_exceptions or recorder)
        if options.chunksize != 1 and not has_chunks:
            options = options._replace(chunksize=1)
        return self._start_map(fn, iterables, options, recorder)

    def _start_map(
        self,
        fn: Callable[..., Any],
        iterables: tuple[Iterable[Any], ...],
        options: MapOptions,
        recorder: "Recorder | None",
    ) -> Iterator[Any]:
        """Goes through submit(), which is the program's own."""
        deadline, chunksize = deadline_after(options.timeout), options.chunksize
        length = _progress.length_of(*iterables) if options.progress else None
        bar = _progress.new_bar(length) if options.progress else None
        tasks: Iterator[Any] = (
            iter(iterables[0]) if len(iterables) == 1 else zip(*iterables, strict=False)
        )
        held = _HeldItems() if options.gives_items else None
        if held is not None:
            tasks = held.hold(tasks)
        if len(iterables) == 1 and not options.starred:
            tasks = zip(tasks)
        if recorder:
            tasks = recorder.read(tasks, spread=True, loads=False)
        if chunksize > 1:
            tasks = _chunks.chunks(tasks, chunksize)
        run_chunk = _chunks.for_chunks(fn, True)

        def submit(task: Any) -> Any:
            if not self._runs_chunks:
                return self.submit(fn, *task)
            # Whoever wraps its submit() expects a list from each task.
            return self.submit(run_chunk, task if chunksize > 1 else [task])

        work = SubmittedMap(
            submit,
            tasks,
            recorder,
            gives_lists=self._runs_chunks and chunksize == 1,
            return_exceptions=options.return_exceptions,
            unordered=options.unordered,
        )
        values = _values(work.start(options.buffersize, deadline), chunksize, recorder, held)
        return _results(work, values if bar is None else _progress.counted(values, bar), None, None)


class CoreExecutor(Executor):
    """Submits to a core. That is made on first use, so an unused executor survives a fork."""

    _submitter: _covey.Submitter | None = None
    _standard_submit: StandardSubmit

    def _open_submitter(self) -> _covey.Submitter:
        raise NotImplementedError

    def _bounding_core(self) -> Core:
        return cast(Core, (self._submitter or self._open_submitter()).core)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Schedule `fn(*args, **kwargs)`, and return its future."""
        submitter, standard = self._submitter or self._open_submitter(), self._standard_submit
        if standard.owner.submit is standard.original:
            return submitter.submit(fn, args, kwargs)  # type: ignore[no-any-return]
        return standard.call(self, submitter.submit, fn, args, kwargs)  # type: ignore[no-any-return]

    def stream(
        self, fn: Callable[P, Iterable[T] | AsyncIterable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> _stream.Stream[T]:
        """Run a generator function as one task, and iterate over its values as they are made.

        The task waits while 1,024 values, or 8 MiB, are unread. If it fails or its worker dies, the
        values that it had yielded come first, and then the exception. Closing the stream stops it.
        """
        return _stream.start(self._submitter or self._open_submitter(), fn, args, kwargs)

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
        options: MapOptions,
        recorder: "Recorder | None",
    ) -> Iterator[Any]:
        submit = self.submit  # a tracer's proxy passes for the method in all but its type
        is_own = type(submit) is types.MethodType and submit.__func__ is _OWN_SUBMIT
        if not is_own or self._standard_submit.is_wrapped():
            return super()._start_map(fn, iterables, options, recorder)
        deadline, buffersize = deadline_after(options.timeout), options.buffersize
        length = _progress.length_of(*iterables) if options.progress else None
        spread = len(iterables) != 1
        items = zip(*iterables, strict=False) if spread else iter(iterables[0])
        first = list(itertools.islice(items, 1))
        if not first:  # an empty map asks nothing of the pool
            return super()._start_map(fn, (), options, None)

        items = itertools.chain(map(first.pop, [0]), items)  # so that nothing keeps the first
        held = _HeldItems() if options.gives_items else None
        if held is not None:
            items = held.hold(items)
        calls = _maps.Calls(
            fn,
            items,
            sources=iterables,
            spread=spread or options.starred,
            chunksize=options.chunksize,
            return_exceptions=options.return_exceptions,
            recorder=recorder,
        )
        submitter = self._submitter or self._open_submitter()
        window = calls.new_map(submitter, is_indexed=options.gives_items)
        bar = _progress.Progress(window, length, calls.chunksize) if options.progress else None
        results: Iterator[Any] = _covey.MapIterator(window, time_left(deadline), TimeoutError, None)
        reading = _covey.ON_DEMAND if buffersize else _covey.AT_ONCE
        try:
            calls.start(
                submitter.core,
                window,
                reading,
                as_completed=options.unordered,
                buffersize=buffersize,
            )
            if (error := window.input_error) is not None:
                raise error
        except BaseException:
            del results  # nobody wants its outcomes, though the traceback refers to this frame
            if bar:
                bar.close()
            raise
        if recorder or held is not None:
            results = _values(results, calls.chunksize, recorder, held)
        elif calls.chunksize > 1:
            results = _chunks.flatten(results)
        return _results(window, results, bar, self if buffersize else None)


_OWN_SUBMIT = CoreExecutor.submit
