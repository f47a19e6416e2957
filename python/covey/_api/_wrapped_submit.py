"""Submitting through a wrapper that a library has put around the standard submit().

Tracers such as OpenTelemetry and Sentry replace the method on the standard class, so that a task
runs in its submitter's context. The wrapper ends by calling the standard method, which makes a
future and a work item and queues the item. It is given a stand-in for the executor, which takes the
item and has covey run its call.
"""

import concurrent.futures
import sys
import types
from collections.abc import Callable
from typing import Any, TypeAlias

from .._core._future import AnyFuture

# Submits a function with its arguments and keywords.
Send: TypeAlias = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class StandardSubmit:
    """The submit() of a standard class."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        found = owner.submit
        home = vars(sys.modules[owner.__module__])
        is_original = type(found) is types.FunctionType and found.__globals__ is home
        self.original = found if is_original else None

    def is_wrapped(self) -> bool:
        return self.owner.submit is not self.original

    def call(
        self,
        executor: object,
        send: Send,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Sends the call that the wrapper makes of this one."""
        intake = _Intake(send)
        returned = self.owner.submit(_StandIn(executor, intake), function, *args, **kwargs)
        return intake.futures.get(id(returned), returned)


class _Intake:
    """All the locks and queues that the standard submit() uses, of either executor."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._items: list[Any] = []
        self.futures: dict[int, AnyFuture] = {}  # covey's, by the id of the standard one
        self._standard_futures: list[AnyFuture] = []  # which keeps those ids in use

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        """Not before, since the standard method holds a global lock and `send` may wait."""
        while self._items:
            item = self._items.pop()
            call = item.task if hasattr(item, "task") else (item.fn, item.args, item.kwargs)
            future = self.futures[id(item.future)] = self._send(*call)
            self._standard_futures.append(item.future)
            _mirror(future, item.future)

    def put(self, item: object) -> None:
        if not isinstance(item, int):  # a process executor queues only the item's number
            self._items.append(item)

    def __setitem__(self, _number: int, item: object) -> None:
        self._items.append(item)

    def wakeup(self) -> None:
        pass


def _mirror(future: AnyFuture, standard: AnyFuture) -> None:
    """The wrapper may keep the standard future, add callbacks to it, or return one made from it."""

    def copy_outcome(_: AnyFuture) -> None:
        del standard.cancel, standard.running
        if future.cancelled():
            standard.cancel()
        if standard.set_running_or_notify_cancel():
            if (error := future._exception) is None:
                standard.set_result(future._result)
            else:
                standard.set_exception(error)

    vars(standard).update(cancel=future.cancel, running=future.running)
    future.add_done_callback(copy_outcome)


class _StandIn:
    """The executor as the wrapper sees it, with the private parts that the standard method uses."""

    _executor: object

    def __init__(self, executor: object, intake: _Intake) -> None:
        vars(self).update(
            dict.fromkeys(_TAKEN_BY_INTAKE, intake),
            _executor=executor,
            _queue_count=0,
            _safe_to_dynamically_spawn_children=False,
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._executor)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executor, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in vars(self):
            setattr(self._executor, name, value)

    def __eq__(self, other: object) -> bool:
        return self._executor == (other._executor if type(other) is _StandIn else other)

    def __hash__(self) -> int:
        return hash(self._executor)

    # covey's own submit refuses a call, and starts workers.
    _broken = _shutdown = _shutdown_thread = False

    def _adjust_thread_count(self) -> None:
        pass

    _start_executor_manager_thread = _adjust_thread_count

    @staticmethod
    def _resolve_work_item_task(*call: Any) -> tuple[Any, ...]:
        return call


_TAKEN_BY_INTAKE = (
    "_shutdown_lock",
    "_work_queue",
    "_work_ids",
    "_pending_work_items",
    "_executor_manager_thread_wakeup",
)

OF_THREADS = StandardSubmit(concurrent.futures.ThreadPoolExecutor)
OF_PROCESSES = StandardSubmit(concurrent.futures.ProcessPoolExecutor)
