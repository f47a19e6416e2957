"""The worker that the calling code runs in: its index, and the objects of per_worker() it has."""

import functools
import inspect
import os
import threading
import traceback
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from ._errors import LOGGER, name_of
from ._rlock import RLock


class Recipe(NamedTuple):
    """How to build a worker's object."""

    factory: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _Built(NamedTuple):
    is_wanted: Callable[[], object]  # whether its handle is still there
    generator: Generator[Any, None, None] | None  # the factory, if it has yielded the object
    name: str
    lend_globals: Callable[[], None] | None  # what every call that uses the object needs first
    value: Any  # only with that; otherwise the object is in `objects`


def _is_generator_function(factory: Any) -> bool:
    """Also behind a partial or a decorator, and for an object that is called."""
    while isinstance(factory, functools.partial):
        factory = factory.func
    candidates = inspect.unwrap(factory), type(factory).__call__
    return any(map(inspect.isgeneratorfunction, candidates))


def _call_factory(recipe: Recipe) -> tuple[Any, Generator[Any, None, None] | None]:
    made = recipe.factory(*recipe.args, **recipe.kwargs)
    if not (isinstance(made, Generator) and _is_generator_function(recipe.factory)):
        return made, None
    for value in made:
        return value, made
    raise RuntimeError(f"the factory {name_of(recipe.factory)} did not yield")


def is_factory_error(error: BaseException) -> bool:
    """Such an error is the task's own, though it comes while the task's call is unpickled."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code is _call_factory.__code__ for frame, _ in frames)


def _clean_up(built: _Built) -> None:
    if built.generator is None:
        return
    try:
        if built.lend_globals:
            built.lend_globals()
        for _ in built.generator:
            built.generator.close()
            raise RuntimeError("a factory must yield only once")
    except Exception:
        LOGGER.exception("Exception in the clean-up of the factory %s:", built.name)


class Worker:
    """One worker process or thread. Objects are known by the tokens of their handles."""

    def __init__(
        self, index: int, objects: dict[int, Any], unwrap: Callable[[Any], Any] = lambda each: each
    ) -> None:
        self.index = self.local_index = index
        self.objects = objects  # the extension looks here first
        self.unwrap = unwrap  # puts objects in the place of the handles in what was not pickled
        self.off_the_clock: Callable[[str, Callable[[], Any]], Any] | None = None
        self.lock = RLock()  # for the threads that the tasks of a process start
        self._built: dict[int, _Built] = {}

    def find(self, token: int) -> Any:
        """Raises KeyError if the object has yet to be built."""
        built = self._built.get(token)
        if built is None or built.lend_globals is None:
            return self.objects[token]
        built.lend_globals()
        return built.value

    def build(
        self,
        token: int,
        recipe: Recipe,
        is_wanted: Callable[[], object],
        lend_globals: Callable[[], None] | None = None,
    ) -> Any:
        """The caller holds the lock. Old objects go first, since they may fill a device."""

        def make() -> tuple[Any, Generator[Any, None, None] | None]:
            self.drop_unwanted()
            return _call_factory(recipe)

        name, off_the_clock = name_of(recipe.factory), self.off_the_clock
        self.off_the_clock = None  # for a factory that uses another handle
        try:
            value, generator = off_the_clock(name, make) if off_the_clock else make()
        finally:
            self.off_the_clock = off_the_clock
        kept = value if lend_globals else None
        self._built[token] = _Built(is_wanted, generator, name, lend_globals, kept)
        if not lend_globals:
            self.objects[token] = value
        return value

    def drop_unwanted(self) -> bool:
        """Ends the objects whose handles and tasks have gone, and says whether there were any."""
        unwanted = [token for token, built in self._built.copy().items() if not built.is_wanted()]
        self._drop(unwanted)
        return bool(unwanted)

    def leave(self) -> None:
        self._drop(list(self._built))

    def _drop(self, tokens: list[int]) -> None:
        """The newest goes first, since it may use an older one."""
        for token in reversed(tokens):
            self.objects.pop(token, None)
            if built := self._built.pop(token, None):
                _clean_up(built)


class _OfThread(threading.local):
    worker: Worker | None = None


of_thread = _OfThread()
of_process: Worker | None = None


def _forget_parent() -> None:
    """A forked child is not its parent's worker. The objects stay, so that none is finalized."""
    global of_process
    for worker in filter(None, (of_process, of_thread.worker)):
        _of_ancestors.append((worker, worker.objects.copy()))
        worker.objects.clear()
    of_process = of_thread.worker = None


_of_ancestors: list[object] = []
os.register_at_fork(after_in_child=_forget_parent)


def current() -> Worker | None:
    return of_thread.worker or of_process


def worker_index(local: bool = False) -> int:
    """The number of the worker that calls it, from 0, in a task, an initializer or a factory.

    No other worker of the pool has it meanwhile, and a replacement has its predecessor's. With
    `local`, the workers of an MPI pool are counted from 0 on each machine. Outside a worker it
    raises RuntimeError.
    """
    if (worker := current()) is None:
        raise RuntimeError("worker_index() was called outside a worker of a covey pool")
    return worker.local_index if local else worker.index


worker_index.__module__ = "covey"
