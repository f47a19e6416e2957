"""What becomes of an executor's work when its with block, or the program, ends.

As in the standard library the work is finished, also after Ctrl-C. It is given up only at a second
Ctrl-C, or for an error after which a standard executor would have dropped it.
"""

import os
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, _RemoteTraceback
from typing import TYPE_CHECKING

from .. import _covey
from .._errors import LOGGER

if TYPE_CHECKING:
    from ._core import Core

# A WeakSet would run Python code when a core goes, and that could swallow a Ctrl-C.
_cores: set[weakref.ref["Core"]] = set()
has_begun = False


def register(core: "Core") -> None:
    _cores.add(weakref.ref(core, _cores.discard))


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, then the members of a group, then what led to it."""
    seen, stack = set(), [error]
    while stack:
        if (error := stack.pop()) is not None and id(error) not in seen:
            seen.add(id(error))
            yield error
            stack.append(error.__context__ if error.__cause__ is None else error.__cause__)
            if isinstance(error, BaseExceptionGroup):
                stack.extend(reversed(error.exceptions))


def react_to(error: BaseException | None, cores: Sequence["Core"]) -> bool:
    """Acts on an exception that ends the use of these executors, or a wait for their end.

    Returns whether they are still to be waited for.
    """
    for cause in _with_causes(error):
        if isinstance(cause, KeyboardInterrupt):
            if _is_second(cause, cores):
                _abort(cores)
                return False
            _warn_of_work(cores)
            break
        if isinstance(cause, BrokenProcessPool):
            # Programs take the rest for lost, and submit it again to a new pool.
            for core in cores:
                if core.has_seemed_broken:
                    core.shut_down(_covey.CANCEL)
            break
    return True


def _is_second(interrupt: KeyboardInterrupt, cores: Sequence["Core"]) -> bool:
    """The exception keeps the answer, since it goes on through outer blocks and to the exit."""
    if isinstance(interrupt.__cause__, _RemoteTraceback):
        return False  # a terminal's Ctrl-C also reaches the workers, and becomes a task's outcome
    has_warned = any(core.has_warned_of_ctrl_c and core.unended() for core in cores)
    return bool(vars(interrupt).setdefault("_covey_is_second", has_warned))


def _warn_of_work(cores: Sequence["Core"]) -> None:
    unwarned = [core for core in cores if not core.has_warned_of_ctrl_c]
    if left := sum(core.unended() for core in unwarned):
        for core in unwarned:
            core.has_warned_of_ctrl_c = True
        tasks = "1 task" if left == 1 else f"{left:,} tasks"
        LOGGER.warning("covey: finishing %s; press Ctrl-C again to cancel", tasks)


def _abort(cores: Sequence["Core"]) -> None:
    for core in cores:  # all of them first, since each abort may wait
        core.shut_down(_covey.CANCEL)
    for core in cores:
        core.abort()


def _wait_after(error: BaseException | None, cores: Sequence["Core"]) -> None:
    if react_to(error, cores):
        for core in cores:
            core.close()
            core.join()


def finish(cores: Sequence["Core"]) -> None:
    """Waits for the executors' work, at the exit."""
    try:
        _wait_after(None if hasattr(sys, "ps1") else getattr(sys, "last_value", None), cores)
    except KeyboardInterrupt as interrupt:
        if any(core.unended() for core in cores):  # or else it is for a callback that blocks
            _wait_after(interrupt, cores)
        raise
    finally:
        _abort(cores)


def _finish_all() -> None:
    global has_begun
    has_begun = True
    cores = [core for reference in _cores.copy() if (core := reference())]
    executors = [core for core in cores if core.is_executor]
    if any(core.unended() for core in executors):
        for core in cores:  # a task of one may wait for a result of another
            core.resume()
    finish(sorted(executors, key=lambda core: core.exit_order))


# As in concurrent.futures: atexit would be too late, since threads are joined before it.
threading._register_atexit(_finish_all)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_cores.clear)
