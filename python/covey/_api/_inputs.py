"""submit_after(): the futures among a call's arguments, which the engine calls its inputs.

The call is submitted with None in the place of each, and the worker puts the results there. A task
of the same process pool is an input as it is, and its result is never decoded here. For any other
future the engine waits on a promise, which a _Link keeps.
"""

import collections
import concurrent.futures
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .. import _covey
from .._core._future import AnyFuture, PoolFuture
from ._wrapped_submit import Send

# For each index that leads to an input: its number, or the places inside that item.
Places: TypeAlias = dict[int, "int | Places"]

_Future = concurrent.futures.Future
_SEQUENCES = (list, tuple)
_MAY_HOLD_FUTURES = (_Future, *_SEQUENCES)
_LONG_SEQUENCE = 16
_DEEPEST = 8  # failures that are passed on inside one another, before the rest waits


def _rebuilt(original: Any, items: list[Any]) -> Any:
    if type(original) is list:
        return items
    return tuple(items) if type(original) is tuple else original._make(items)


def _can_rebuild(value: object) -> bool:
    return type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_make"))


def _filled(sequence: Any, places: Places, results: Sequence[Any]) -> Any:
    items = list(sequence)
    for index, place in places.items():
        items[index] = (
            results[place] if isinstance(place, int) else _filled(items[index], place, results)
        )
    return _rebuilt(sequence, items)


def fill(packed: tuple[Any, ...], results: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call's arguments and keywords, from what submit_after() made of them. Workers call it."""
    values, keywords, places = packed
    values = _filled(values, places, results)
    if not keywords:
        return values, {}
    count = len(values) - len(keywords)
    return values[:count], dict(zip(keywords, values[count:], strict=True))


class _Nesting(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        self.cores: collections.deque[Any] = collections.deque()


_nesting = _Nesting()


def _receive_failures(core: Any) -> None:
    """Each may fail further tasks in turn, so a long chain is taken a part at a time."""
    if _nesting.depth == _DEEPEST:
        _nesting.cores.append(core)
        return
    _nesting.depth += 1
    try:
        core._catch_up()
        while _nesting.cores:
            _nesting.cores.popleft()._catch_up()
    finally:
        _nesting.depth -= 1


class _Link:
    """Passes a future's outcome on to a promise, for all the tasks of one pool that wait for it.

    Those tasks and the future keep it alive, and the pool does not.
    """

    __slots__ = (
        "__weakref__",
        "_future",
        "_promise",
        "_submitter",
        "error",
        "failed",
        "handle",
        "result",
    )

    def __init__(self, submitter: _covey.Submitter, future: AnyFuture) -> None:
        self._submitter = submitter
        self._future: AnyFuture | None = future  # until it is passed on; its id is the link's key
        self._promise, self.handle = submitter.new_promise()
        self.result: Any = None
        self.failed = False
        self.error: BaseException | None = None  # the extension reads it; None after a cancel

    def is_for(self, future: AnyFuture) -> bool:
        return self._future is future

    def hear_of_end(self, future: AnyFuture) -> None:
        """It is called again after an interruption."""
        core = self._submitter.core
        if core.foreign:
            return
        if core.has_processes and _is_main_thread() and _has_succeeded(future):
            # There a signal handler's exception could not be told from a failure to pickle.
            core.input_pickling.post(self._pass_on)
        else:
            self._pass_on()

    def _pass_on(self) -> None:
        if (future := self._future) is None:
            return
        if _has_succeeded(future):
            self.result = future._result
            self.error = self._submitter.keep_promise(self._promise, self.result)
            self.failed = self.error is not None
            if self.failed and isinstance(future, PoolFuture):
                future._error_for_dependents = self.error
        else:
            self.error, self.failed = future._exception, True
        if self.failed:
            self._submitter.break_promise(self._promise, self.error is None)
            _receive_failures(self._submitter.core)
        self._submitter.core.links.pop(id(future), None)
        self._future = None


def link_to(submitter: _covey.Submitter, future: AnyFuture) -> _Link:
    """The extension calls it too, for a task that gets its outcome by hand."""
    links: dict[int, weakref.ref[_Link]] = submitter.core.links
    if (known := links.get(id(future))) and (link := known()) and link.is_for(future):
        return link
    link = _Link(submitter, future)
    if isinstance(future, _covey.Task):
        if future._watch(link.hear_of_end):  # no callback, since another may wait for the task
            links[id(future)] = weakref.ref(link)
        else:
            link.hear_of_end(future)
    else:  # it may be collected without ever ending
        future.add_done_callback(functools.partial(submitter.call_to_end, link.hear_of_end))
        links[id(future)] = weakref.ref(link, functools.partial(links.pop, id(future)))
    return link


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _has_succeeded(future: AnyFuture) -> bool:
    """It reads the attribute, since exception() waits for the future's callbacks."""
    return future.done() and not future.cancelled() and future._exception is None


class _Search:
    """Takes the futures out of sequences. It changes none of the caller's."""

    __slots__ = ("_numbers", "_seen", "_submitter", "handles", "inputs", "links")

    def __init__(self, submitter: _covey.Submitter) -> None:
        self._submitter = submitter
        self._numbers: dict[int, int] = {}
        self._seen: dict[int, tuple[Any, Places]] = {}
        self.inputs: list[AnyFuture | _Link] = []
        self.handles: list[object] = []
        self.links: list[_Link] = []

    def _add(self, future: AnyFuture) -> int | None:
        """Its number as an input, or None if its result is at hand."""
        source: AnyFuture | _Link = future
        if (handle := self._submitter.handle_of(future)) is None:
            if _has_succeeded(future):
                return None
            source = link = link_to(self._submitter, future)
            self.links.append(link)
            handle = link.handle
        number = self._numbers[id(future)] = len(self.inputs)
        self.inputs.append(source)
        self.handles.append(handle)
        return number

    def strip(self, sequence: Any) -> tuple[Any, Places]:
        places: Places = {}
        if len(sequence) > _LONG_SEQUENCE and not any(
            issubclass(kind, _MAY_HOLD_FUTURES) for kind in set(map(type, sequence))
        ):
            return sequence, places
        items = list(sequence)
        has_changed = False
        for index, item in enumerate(items):
            if isinstance(item, _Future):
                if (number := self._numbers.get(id(item))) is None:
                    number = self._add(item)
                if number is None:
                    items[index] = item._result
                else:
                    items[index], places[index] = None, number
                has_changed = True
            elif isinstance(item, _SEQUENCES) and _can_rebuild(item):
                if id(item) not in self._seen:
                    self._seen[id(item)] = item, {}  # it may hold itself
                    self._seen[id(item)] = self.strip(item)
                items[index], inner = self._seen[id(item)]
                has_changed |= items[index] is not item
                if inner:
                    places[index] = inner
        return _rebuilt(sequence, items) if has_changed else sequence, places


def _call_in_thread(function: Callable[..., Any], packed: Any, links: Sequence[_Link]) -> Any:
    args, kwargs = fill(packed, [link.result for link in links])
    return function(*args, **kwargs)


def _call_wrapped(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], _inputs: object
) -> Any:
    return function(*args, **kwargs)


def _send_wrapped(submitter: Any, inputs: object, handles: object, *call: Any) -> Any:
    if inputs:  # the extension finds them in the last argument
        call = _call_wrapped, (*call, inputs), {}
    return submitter.submit_after(*call, inputs, handles)


# In a worker process: the results for its present task, if that has gone through a wrapper.
_results_of_task: list[Any] = []


def _call_in_process(function: Callable[..., Any], packed: Any) -> Any:
    args, kwargs = fill(packed, _results_of_task)
    return function(*args, **kwargs)


def _call_with_results(function: Callable[..., Any], args: Any, kwargs: Any, *results: Any) -> Any:
    """A wrapper may hide the call's arguments anywhere, so the results are sent beside them."""
    _results_of_task[:] = results
    try:
        return function(*args, **kwargs)
    finally:
        _results_of_task.clear()


def _send_beside_results(submitter: Any, inputs: Sequence[object], handles: Any, *call: Any) -> Any:
    places = {len(call) + number: number for number in range(len(inputs))}
    packed = (*call, *[None] * len(inputs)), (), places
    return submitter.submit_after(_call_with_results, packed, {}, inputs, handles)


def submit_after(
    submitter: _covey.Submitter,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    through_wrapper: Callable[[Send, Any, Any, Any], Any] | None,
) -> Any:
    """`through_wrapper` is for a standard submit() that is wrapped: see _wrapped_submit.py."""
    search = _Search(submitter)
    values, places = search.strip((*args, *kwargs.values()) if kwargs else args)
    packed: tuple[Any, ...] = values, tuple(kwargs), places
    inputs, handles = tuple(search.inputs), tuple(search.handles)
    on_threads = not submitter.core.has_processes
    if not places:
        args, kwargs = fill(packed, ())
    elif on_threads:
        function, args, kwargs = _call_in_thread, (function, packed, inputs), {}
    elif through_wrapper:
        function, args, kwargs = _call_in_process, (function, packed), {}
    else:
        args, kwargs = packed, {}

    if through_wrapper:
        sender = _send_beside_results if places and not on_threads else _send_wrapped
        send = functools.partial(sender, submitter, inputs, handles)
        future = through_wrapper(send, function, args, kwargs)
    else:
        future = submitter.submit_after(function, args, kwargs, inputs, handles)
    if search.links and any(link.failed for link in search.links):
        _receive_failures(submitter.core)
    return future
