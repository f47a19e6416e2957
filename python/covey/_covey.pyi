"""The extension's interface. python/ext/core.h explains how the parts work together."""

from collections.abc import Callable, Iterator
from typing import Any, Final, TypeAlias, final

from typing_extensions import disjoint_base

version: Final[str]
MOST_WORKERS: Final[int]

# How much a shutdown gives up.
DRAIN: Final[int]
CANCEL: Final[int]
STOP: Final[int]

# Why the engine ended a task.
CANCELLED: Final[int]
STOPPED: Final[int]
CRASHED: Final[int]
OVERTIME: Final[int]
BROKEN: Final[int]

# What a worker was doing when a task failed.
LOADING: Final[int]
RUNNING: Final[int]
DUMPING: Final[int]

# Pickles a value into the parts of a stream and its out-of-band buffers.
_Dumps: TypeAlias = Callable[[Any], tuple[list[Any], list[Any]]]
# A worker's place, its owner's pid, the pool's mark, and descriptors.
_Ticket: TypeAlias = tuple[int, int, int, tuple[int, ...]]

@final
class Block: ...

@disjoint_base
class Core:
    """An engine pool. The subclass defines the methods that the extension calls."""

    started: int
    def __init__(
        self,
        processes: bool,
        workers: int,
        breaks: bool,
        max_pending: int,
        max_tasks: int,
        max_memory: int,
        /,
    ) -> None: ...
    @property
    def broken(self) -> str | None: ...
    @property
    def closed(self) -> bool: ...
    @property
    def foreign(self) -> bool:
        """Whether this process is a fork of the pool's owner."""
    @property
    def settling(self) -> bool:
        """Whether this thread is in the middle of giving one of the tasks its outcome."""
    @property
    def pending(self) -> int: ...
    @property
    def backlog(self) -> int:
        """The tasks whose pickling has been put off."""
    def shut_down(self, how: int, /) -> None:
        """Does not wait."""
    def cancel_waiting(self) -> None:
        """Refuses further tasks, and cancels those that wait behind another."""
    def await_engine(self) -> None:
        """Waits, after a shutdown, until every worker has left."""
    def free_engine(self) -> None:
        """Closes the descriptors of a pool that has finished or never started."""
    def break_pool(self, message: bytes, /) -> None: ...
    def live_tasks(self) -> list[Task]: ...
    def pool_counts(self) -> tuple[int, ...]: ...
    def worker_counts(self, index: int, /) -> tuple[int, ...]: ...

    # For threads.
    def serve(self, pause: Callable[[], None], /) -> None: ...

    # For processes: see src/process/process.h.
    def keep(self) -> None: ...
    def reserve(self) -> _Ticket | None: ...
    def adopt(self, index: int, pid: int, /) -> None: ...
    def supervise(self) -> None: ...
    def next_ended(self) -> int | None: ...
    def reaped(self, index: int, signal: int, exit_code: int, /) -> None: ...

@final
class Lane:
    def __new__(
        cls,
        core: Core,
        task_type: type[Task],
        dumps: _Dumps | None,
        main_names: dict[str, Any],
        time_limit_ns: int,
        retries: int,
        /,
    ) -> Lane: ...
    @property
    def core(self) -> Any: ...
    def submit(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], /
    ) -> Any: ...
    def for_map(
        self, function: Callable[..., Any], spread: bool, reusable: bool, dumps: _Dumps | None, /
    ) -> Lane:
        """A lane for submit_each(), on which `dumps` sends the function only once."""
    def submit_each(
        self, function: Callable[..., Any], items: list[Any], entries: list[Any], /
    ) -> None:
        """Appends a task to `entries` for each item that the pool takes, even if it then raises."""
    def sprint(
        self, function: Callable[..., Any], items: Iterator[Any], entries: list[Any], /
    ) -> list[Any]:
        """As submit_each(), for as long as the items are tiny, which may be none.

        An entry is the item's result or its task; the last is a task. Returns the items that it
        has read and not submitted.
        """

@disjoint_base
class Task:
    _calling_back: bool
    @property
    def _core(self) -> Any: ...
    def result(self, timeout: float | None = None) -> Any: ...
    def exception(self, timeout: float | None = None) -> BaseException | None: ...
    def done(self) -> bool: ...
    def running(self) -> bool: ...
    def cancelled(self) -> bool: ...
    def cancel(self) -> bool: ...
    def stop(self) -> bool: ...
    def _wait(self, timeout: float | None = None) -> bool: ...

    # These four return False, and do nothing, if the task has an outcome.
    def _add_callback(self, callback: Callable[[Any], object], /) -> bool: ...
    def _watch(self, watcher: Callable[[Any], object], /) -> bool: ...
    def _unwatch(self, watcher: Callable[[Any], object], /) -> bool: ...
    def _impose(self, failed: bool, value: object, /) -> bool: ...

def gather(entries: list[Any], start: int, results: list[Any], /) -> int:
    """Appends results up to the first task that has none, and gives that one's index."""

def pop_results(entries: list[Any], /) -> list[Any]:
    """Takes some entries that are results off the end of the list, last first."""

def is_plain(value: object, /) -> bool:
    """Whether it travels without pickle."""

def attach(index: int, owner: int, mark: int, fds: tuple[int, ...], /) -> object: ...
def fail_start(worker: object, failure: bytes, /) -> None: ...
def serve(
    worker: object,
    dumps: _Dumps,
    report: Callable[[int, BaseException, Any], object],
    undo: list[Callable[[], None]],
    /,
) -> None: ...

# Queues and dicts of bytes: python/ext/ipc.c. With a locator, a constructor opens what that names.

_Locator: TypeAlias = tuple[int, int, bytes, int]

def encode(value: object, dumps: Callable[[Any], tuple[list[Any], list[Any]]], /) -> bytes: ...
def decode(data: bytes, /) -> Any: ...

@final
class RawQueue:
    """Once it is shut down, `put` raises EOFError, and so does `get` when nothing is left."""

    def __new__(cls, capacity: int, locator: _Locator = ..., /) -> RawQueue: ...
    def put(self, data: bytes, timeout: float | None, /) -> bool: ...
    def get(self, timeout: float | None, /) -> bytes | None: ...
    def shutdown(self) -> None: ...
    def size(self) -> int: ...
    def locate(self) -> _Locator: ...

@final
class RawDict:
    """None stands for no entry. `capacity` is not used."""

    def __new__(cls, capacity: int, locator: _Locator = ..., /) -> RawDict: ...
    def get(self, key: bytes, /) -> bytes | None: ...
    def has(self, key: bytes, /) -> bool: ...
    def edit(self, key: bytes, value: bytes | None, expected: bytes | None = ..., /) -> bool: ...
    def size(self) -> int: ...
    def snapshot(self, newest: int, keys_only: bool, /) -> list[tuple[bytes, bytes]]: ...
    def locate(self) -> _Locator: ...
