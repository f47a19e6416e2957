"""Putting covey's classes in the place of the standard ones, in this process and its children."""

import concurrent.futures
import functools
import multiprocessing.pool
import multiprocessing.spawn
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import _options, _summary
from ._executor import ProcessPoolExecutor, ThreadPoolExecutor
from ._inspection import Namespace, attributes_of, codes_in
from ._pickling import Deferred
from ._pool import Pool, ThreadPool

_STANDARD: dict[str, type] = {
    "ProcessPoolExecutor": concurrent.futures.ProcessPoolExecutor,
    "ThreadPoolExecutor": concurrent.futures.ThreadPoolExecutor,
    "Pool": multiprocessing.pool.Pool,
    "ThreadPool": multiprocessing.pool.ThreadPool,
}

CLASSES: dict[str, type] = {
    "ProcessPoolExecutor": ProcessPoolExecutor,
    "ThreadPoolExecutor": ThreadPoolExecutor,
    "Pool": Pool,
    "ThreadPool": ThreadPool,
}

# Parts of the standard pools that covey's neither have nor call.
_MACHINERY = {
    "_WorkItem",
    "_adjust_process_count",
    "_adjust_thread_count",
    "_call_queue",
    "_idle_semaphore",
    "_inqueue",
    "_map_async",
    "_outqueue",
    "_repopulate_pool",
    "_setup_queues",
    "_spawn_process",
    "_start_executor_manager_thread",
    "_taskqueue",
}


class Settings(NamedTuple):
    """All of it can be pickled."""

    classes: dict[str, type]  # by the name of the standard class that each replaces
    task_options: dict[str, Any]  # for the process pools that do not set them
    summary: str | None  # the file in which pools record what they did


def check_option(name: str, value: Any) -> None:
    _options.Limits().updated(**{name: value})


def install(settings: Settings) -> None:
    _options.default_limits = _options.Limits().updated(**settings.task_options)
    _summary.record_in(settings.summary)
    # This subclass of Python 3.14 is made on first use, and needs the standard base.
    getattr(concurrent.futures, "InterpreterPoolExecutor", None)
    substitutes = {id(_STANDARD[name]): cls for name, cls in settings.classes.items()}
    for namespace in _namespaces():
        namespace.update(
            {
                name: substitutes[id(value)]
                for name, value in namespace.copy().items()
                if id(value) in substitutes
            }
        )
    standard_of = {cls: _STANDARD[name] for name, cls in settings.classes.items()}
    for cls in standard_of:
        _watch_subclasses(cls, standard_of)
    _pass_to_children(settings)


def _namespaces() -> Iterator[Namespace]:
    """The standard modules, and whatever a site file or a fork server has imported before."""
    yield from map(attributes_of, sys.modules.copy().values())
    # A fork server runs the script in globals that are no module's.
    for value in vars(sys.modules["__main__"]).copy().values():
        if type(value) is types.FunctionType:
            yield value.__globals__


def _watch_subclasses(base: Any, standard_of: dict[type, type]) -> None:
    """A subclass that works on the standard machinery keeps the standard base."""

    def init_subclass(cls: type, /, **keywords: Any) -> None:
        names = set(vars(cls))
        for member in vars(cls).values():
            if type(member) is types.FunctionType:
                names.update(*(code.co_names for code in codes_in(member.__code__)))
        super(base, cls).__init_subclass__(**keywords)
        # One that calls its base by name would still reach covey's.
        if names & _MACHINERY and not any(each.__name__ in names for each in cls.__bases__):
            cls.__bases__ = tuple(standard_of.get(each, each) for each in cls.__bases__)

    base.__init_subclass__ = classmethod(init_subclass)


def _pass_to_children(settings: Settings) -> None:
    """Under spawn and forkserver, a child unpickles this before it runs the script again."""
    standard = multiprocessing.spawn.get_preparation_data

    @functools.wraps(standard)
    def get_preparation_data(name: str) -> dict[str, Any]:
        return {**standard(name), "covey": Deferred(install, settings)}

    multiprocessing.spawn.get_preparation_data = get_preparation_data
