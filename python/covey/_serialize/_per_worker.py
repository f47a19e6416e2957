"""The handles of per_worker(), and how they reach a worker process.

A handle's recipe is pickled once for each pool, into a snapshot that lasts as long as the handle.
A call carries only the handle's token and that snapshot's locator. A worker reads the recipe if it
has no object for the token, and drops the object once the snapshot has been released.
"""

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _covey, _this_worker
from .._errors import name_of
from .._this_worker import Recipe, Worker
from . import _globals


class PerWorker:
    """What covey.per_worker() returns. A task that is given one receives the object instead.

    Where a task meets the handle itself, as in a global, calls and public attributes go to the
    object.
    """

    __slots__ = ("__weakref__", "_recipe", "_token")

    def __init__(self, recipe: Recipe, token: int) -> None:
        self._recipe = recipe
        self._token = token
        _covey.share_handles.add(key := ("per_worker", id(self)))
        weakref.finalize(self, _covey.share_handles.discard, key).atexit = False

    def _name_in_errors(self) -> str:
        return f"per_worker({name_of(self._recipe.factory)})"

    def __repr__(self) -> str:
        return f"<covey.{self._name_in_errors()}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return resolve(self)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or _this_worker.current() is None:
            raise AttributeError(f"a handle of per_worker() has no attribute {name!r} here")
        return getattr(resolve(self), name)

    def __copy__(self) -> "PerWorker":
        return self

    def __deepcopy__(self, memo: object) -> "PerWorker":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """For any pickler but that of covey's calls, the recipe goes along."""
        return _receive_with_recipe, (self._token, *self._recipe)


def per_worker(factory: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A handle for an object that each worker builds for itself, with `factory(*args, **kwargs)`.

    A task that has the handle in its call, or as its function, gets that object instead. A worker
    builds it at first use, outside the task's time limit, and its replacement does so again. An
    error of the factory fails that task. A factory that is a generator yields the object, and the
    rest of it runs when the worker leaves in good order, or the handle has gone.
    """
    if not callable(factory):
        raise TypeError(f"the factory of per_worker() must be callable, not {factory!r}")
    return PerWorker(Recipe(factory, args, kwargs), int.from_bytes(os.urandom(8)) >> 1)


def resolve(handle: PerWorker) -> Any:
    """The calling worker's object, for a handle that has not been pickled."""
    if (worker := _this_worker.current()) is None:
        raise RuntimeError(f"{handle!r} has an object only in a worker of a covey pool")
    token = handle._token
    with worker.lock:
        with contextlib.suppress(KeyError):
            return worker.find(token)
        # The object goes with the handle, even if this worker is idle by then.
        is_wanted = weakref.ref(handle, functools.partial(worker.objects.pop, token))
        return worker.build(token, _unwrapped(worker, handle._recipe), is_wanted)


def _unwrapped(worker: Worker, recipe: Recipe) -> Recipe:
    return Recipe(*map(worker.unwrap, recipe))


def _receive_with_recipe(token: int, *parts: Any) -> Any:
    """Nothing would tell the worker of the handle's end, so it keeps the object until it leaves."""
    if (worker := _this_worker.current()) is None:
        return PerWorker(Recipe(*parts), token)
    with worker.lock:
        with contextlib.suppress(KeyError):
            return worker.find(token)
        return worker.build(token, Recipe(*parts), lambda: True)


class SentRecipe(NamedTuple):
    """A handle's recipe as one pool has pickled it."""

    reference: bytes  # the token and the locator, for python/ext/codec/per_worker.c
    snapshot: _covey.Snapshot
    handle: weakref.ref[PerWorker]  # its callback removes this entry


def reduce_for_pool(
    handle: PerWorker, sent: dict[int, SentRecipe], dumps: Callable[[], _covey.Pickler]
) -> tuple[Any, ...]:
    """`sent` has the pool's recipes, by the id() of their handles."""
    if (entry := sent.get(id(handle))) is None:
        snapshot: Any = _covey.snapshot(tuple(handle._recipe), dumps())
        reference = handle._token.to_bytes(8, sys.byteorder) + bytes(snapshot)
        remover = weakref.ref(handle, functools.partial(sent.pop, id(handle)))
        entry = sent.setdefault(id(handle), SentRecipe(reference, snapshot, remover))
    return receive, (handle._token, entry.snapshot)


def receive(token: int, snapshot: _covey.Snapshot) -> Any:
    """In a worker process: the object. The extension calls it too.

    A factory that came by value has brought globals, which the object's methods may need as well.
    So each call that uses the object is lent those again, unless it has brought newer values.
    """
    if (worker := _this_worker.of_process) is None:
        raise RuntimeError("a handle of per_worker() has an object only in a worker")
    with worker.lock:
        with contextlib.suppress(KeyError):
            return worker.find(token)
        with _globals.temporary_loans() as loans:
            recipe = Recipe(*_covey.load_snapshot(snapshot)[0])
            lend_again = functools.partial(_globals.lend_again, loans.copy()) if loans else None
            worker.build(token, recipe, snapshot.is_live, lend_again)
        return worker.find(token)


_covey.per_worker_hooks["receive"] = receive
