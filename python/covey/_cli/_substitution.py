"""Putting covey's classes in the place of the standard ones, in this process and its children."""

import abc
import concurrent.futures
import functools
import gc
import multiprocessing.pool
import multiprocessing.spawn
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import _own_imports
from .._api._executor import ProcessPoolExecutor, ThreadPoolExecutor
from .._api._pool import Pool, ThreadPool
from .._core import _options, _summary
from .._serialize._inspection import Namespace, attributes_of, codes_in
from .._serialize._pickling import Deferred

_StandardPool = multiprocessing.pool.Pool


class _SubstitutePool(Pool, metaclass=abc.ABCMeta):
    """covey's Pool, as it must be to stand beside the standard ThreadPool.

    That derives from the standard Pool and calls `Pool.__init__` by name, and libraries such as
    dask recognise it with `isinstance(pool, Pool)`.
    """

    __module__, __qualname__ = "covey", "Pool"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        base: Any = Pool if isinstance(self, Pool) else _StandardPool
        base.__init__(self, *args, **kwargs)

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        return issubclass(other, _StandardPool) if cls is _SubstitutePool else NotImplemented


_SubstitutePool.__name__, _SubstitutePool.__doc__ = Pool.__name__, Pool.__doc__
functools.update_wrapper(_SubstitutePool.__init__, Pool.__init__)

# Each standard class, and its substitute.
_PROCESS_POOLS: dict[type, type] = {
    concurrent.futures.ProcessPoolExecutor: ProcessPoolExecutor,
    _StandardPool: _SubstitutePool,
}
_ALL_POOLS: dict[type, type] = {
    concurrent.futures.ProcessPoolExecutor: ProcessPoolExecutor,
    concurrent.futures.ThreadPoolExecutor: ThreadPoolExecutor,
    _StandardPool: Pool,
    multiprocessing.pool.ThreadPool: ThreadPool,
}

# Parts of the standard pools that covey's lack, never call, or let a program only read.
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
    "_work_queue",
}


# For a child that is about to import covey. multiprocessing then gives it the program's own path.
_DEMOTE_WORKING_FOLDER = "import sys; sys.path.sort(key=lambda folder: folder == '')"


class Settings(NamedTuple):
    """All of it can be pickled."""

    threads: bool  # whether thread pools are replaced too
    task_options: dict[str, Any]  # for the process pools that do not set them
    summary: str | None  # the file in which pools record what they did


def check_option(name: str, value: Any) -> None:
    _options.Limits().updated(**{name: value})


def install(settings: Settings) -> None:
    _options.default_limits = _options.Limits().updated(**settings.task_options)
    _summary.record_in(settings.summary)
    # This subclass of Python 3.14 is made on first use, and needs the standard base.
    getattr(concurrent.futures, "InterpreterPoolExecutor", None)
    classes = _ALL_POOLS if settings.threads else _PROCESS_POOLS
    vars(sys.modules["covey"])["Pool"] = classes[_StandardPool]  # where pickle looks for it
    substitutes = {id(standard): substitute for standard, substitute in classes.items()}
    for namespace in _namespaces():
        namespace.update(
            {
                name: substitutes[id(value)]
                for name, value in namespace.copy().items()
                if id(value) in substitutes
            }
        )
    standard_of = {substitute: standard for standard, substitute in classes.items()}
    for cls in standard_of:
        _watch_subclasses(cls, standard_of)
    _pass_to_children(settings)


def _namespaces() -> Iterator[Namespace]:
    """The standard modules, and whatever a site file or a fork server has imported before."""
    yield from (
        attributes_of(each) for name, each in sys.modules.copy().items() if name != __name__
    )
    # A fork server runs the script in globals that are no module's.
    for value in vars(sys.modules["__main__"]).copy().values():
        if type(value) is types.FunctionType:
            yield value.__globals__


def _watch_subclasses(base: Any, standard_of: dict[type, type]) -> None:
    """A subclass that works on the standard machinery keeps the standard base."""

    def init_subclass(cls: type, /, **keywords: Any) -> None:
        super(base, cls).__init_subclass__(**keywords)
        inherited = {each for substitute in standard_of for each in substitute.__mro__}
        own_classes = [each for each in cls.__mro__ if each not in inherited]
        names = {name for each in own_classes for name in _names_in(each)}
        # One that calls its base by name would still reach covey's.
        names_its_base = any(each.__name__ in names for each in standard_of.keys() & cls.__mro__)
        if names & _MACHINERY and not names_its_base:
            for each in own_classes:
                if standard_of.keys() & each.__bases__:
                    _refuse_if_in_use(each, cls)
                    each.__bases__ = tuple(standard_of.get(old, old) for old in each.__bases__)

    base.__init_subclass__ = classmethod(init_subclass)


def _names_in(cls: type) -> Iterator[str]:
    """Those that the class defines, and those that its methods use."""
    for name, member in vars(cls).items():
        yield name
        if type(member) is types.FunctionType:
            for code in codes_in(member.__code__):
                yield from code.co_names


def _refuse_if_in_use(ancestor: type, cls: type) -> None:
    """A pool that is running cannot change its engine."""
    if ancestor is cls:
        return
    gc.collect()
    if any(ancestor in type(each).__mro__ for each in gc.get_objects()):
        raise TypeError(
            f"python -m covey: {cls.__name__} needs the private parts of the standard pool, but "
            f"a pool of its base {ancestor.__name__} already runs on covey; define it earlier"
        )


def _pass_to_children(settings: Settings) -> None:
    """Under spawn and forkserver, a child unpickles this before it runs the script again."""
    standard = multiprocessing.spawn.get_preparation_data

    @functools.wraps(standard)
    def get_preparation_data(name: str) -> dict[str, Any]:
        data = standard(name)
        data["covey"] = [
            Deferred(exec, _DEMOTE_WORKING_FOLDER, {}),
            Deferred(install, settings),
            *(Deferred(_own_imports.forget_shadowed, folder) for folder in data["sys_path"][:1]),
        ]
        return data

    multiprocessing.spawn.get_preparation_data = get_preparation_data
