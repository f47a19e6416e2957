"""The extension's interface. python/ext/pool/core.h explains how the parts work together."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final, Self, TypeAlias, TypeVar, final

from typing_extensions import disjoint_base

version: Final[str]
RETRY_OVERTIME: Final[int]
RETRY_MEMORY_LIMIT: Final[int]
ATTACHMENT: Final[int]
STACK_ATTACHMENT: Final[int]
MOST_WORKERS: Final[int]
LEAST_OUT_OF_BAND: Final[int]
pool_finalizer: Any

# How much a shutdown gives up.
DRAIN: Final[int]
CANCEL: Final[int]
STOP: Final[int]

# Why the engine ended a task.
CANCELLED: Final[int]
STOPPED: Final[int]
CRASHED: Final[int]
OVERTIME: Final[int]
FAILED: Final[int]
STACK_SIGNAL: Final[int]
BROKEN: Final[int]

# Why it closed a map's input, besides the above.
CLOSED: Final[int]
NO_MEMORY: Final[int]

# The steps of a pool's end.
NO_WORKERS: Final[int]
REAPED: Final[int]
RELEASED: Final[int]

# How a map's input is read, and what kind it is: see src/embed/map.h.
ON_DEMAND: Final[int]
AT_ONCE: Final[int]
PACED: Final[int]
IN_MEMORY: Final[int]
SIZED: Final[int]
UNSIZED: Final[int]

# What a worker was doing when a task failed.
LOADING: Final[int]
RUNNING: Final[int]
DUMPING: Final[int]

_T = TypeVar("_T")

@final
class Pickler:
    """One way to pickle: see python/ext/codec/pickler.h.

    `reduce` is a reducer_override. Unless it `sees_all`, it gets only objects that can be called,
    exceptions, buffers, modules, and instances of a type in one of the tables of reducers.
    """

    def __new__(
        cls,
        reduce: Callable[[Any], Any],
        main_names: dict[str, Any] = ...,
        sees_all: bool = False,
        programs_dumps: Callable[[Any], bytes] | None = None,
    ) -> Pickler: ...

@final
class Sink:
    """The file and the hooks of a pickle.Pickler that the extension keeps."""

    def write(self, part: object, /) -> None: ...
    def stays_in_band(self, buffer: object, /) -> bool: ...
    def reducer_override(self, value: object, /) -> Any: ...

_Dumps: TypeAlias = Pickler | Callable[[Any], bytes]

@final
class Block: ...

@final
class Snapshot:
    """A handle on a snapshot of the engine. Its buffer is a locator, from which it can be made."""

    def __new__(cls, locator: bytes | Snapshot, /) -> Snapshot: ...
    if sys.version_info >= (3, 12):
        def __buffer__(self, flags: int, /) -> memoryview: ...
    @property
    def serial(self) -> int: ...
    @property
    def size(self) -> int: ...
    def is_live(self) -> bool: ...
    def private_view(self) -> View: ...

@final
class View:
    """The bytes of a snapshot. Writes to one that is made by this call reach all such views."""

    def __new__(cls, snapshot: Snapshot, /) -> View: ...
    if sys.version_info >= (3, 12):
        def __buffer__(self, flags: int, /) -> memoryview: ...
    @property
    def snapshot(self) -> Snapshot: ...

def snapshot(value: object, dumps: _Dumps, /) -> Snapshot: ...
def load_snapshot(snapshot: Snapshot, /) -> tuple[Any, View]:
    """The value that snapshot() wrote, and the private view that its arrays are in."""

def arrow_export(stream: object, /) -> tuple[object, list[object], int]:
    """A schema and arrays that pickle, and the bytes of their buffers: see ext/codec/arrow.h."""

def arrow_import(schema: object, array: object, /) -> tuple[object, object]:
    """The capsules that __arrow_c_array__() gives."""

def zeros(size: int, /) -> Snapshot: ...
def has_views() -> bool:
    """Whether this process has any view that is shared."""

def view_at(address: int, /) -> tuple[View, int] | None:
    """The shared view that holds the address, and the offset there."""

def usable_cpus() -> int: ...

@disjoint_base
class Core:
    """An engine pool. The subclass defines the methods that the extension calls."""

    def __init__(
        self,
        processes: bool,
        workers: int,
        breaks: bool,
        max_pending: int,
        max_tasks: int,
        max_memory: int,
        idle_timeout_ns: int,
        backend: object | None,
        /,
    ) -> None:
        """With a `backend` of covey._covey_mpi, the pool runs at once and starts no worker."""
    @property
    def broken(self) -> str | None: ...
    @property
    def closed(self) -> bool: ...
    @property
    def foreign(self) -> bool:
        """Whether this process is a fork of the pool's owner."""
    @property
    def finished(self) -> bool:
        """Whether the last worker has left, and the last outcome been received."""
    @property
    def receiving(self) -> bool:
        """Whether this thread is in the middle of receiving an outcome."""
    @property
    def starting(self) -> bool:
        """Whether this thread is in the middle of starting a worker."""
    def start(self) -> None: ...
    def start_all(self) -> None:
        """Has every missing worker started, and does not wait for any to be ready."""
    def limit_initializers(self, limit_ns: int, /) -> None: ...
    def worker_activity(self, index: int, /) -> tuple[bool, bool, object, int]:
        """Whether it is starting, or leaving; what it runs or None, and for how many ns."""
    def lend(self) -> object:
        """Starts the pool. The handle is for covey._covey_mpi, and keeps it from being freed."""
    def set_size(self, workers: int, /) -> None: ...
    def shut_down(self, how: int, /) -> None:
        """Does not wait."""
    def close_with(self, owner: object, /) -> None:
        """Has the pool closed when its public object is collected."""
    def cancel_waiting(self) -> None:
        """Refuses further tasks, and cancels those that wait behind another."""
    def break_pool(self, message: bytes, /) -> None: ...
    def prepare_to_wait(self) -> None: ...
    def await_end(self, step: int, timeout: float | None, /) -> bool: ...
    def advance_cleanup(self, step: int, /) -> None: ...
    def cached_snapshot(self, buffer: memoryview, /) -> Snapshot | None:
        """The snapshot of these bytes, found or made. None if they are few, or have no room."""

    def feed_next(self) -> None:
        """Reads the oldest map that was started as `queued`."""
    def receive(self) -> None: ...
    def pending_tasks(self) -> list[Task]: ...
    def pending_maps(self) -> list[Map]: ...
    def pool_counts(self) -> tuple[int, ...]: ...
    def worker_counts(self, index: int, /) -> tuple[int, ...]: ...
    def totals(self) -> tuple[int, int]:
        """The nanoseconds for which tasks have run, and the bytes that were sent for them."""
    def call_with_room(self, submit: Callable[[], Any], priority: int, /) -> Any:
        """Gives NotImplemented if the pool is full. Otherwise the call need not wait for room."""
    def await_room(self, priority: int, /) -> None: ...
    def serve(self, *thread_helpers: object) -> None:
        """The loop of a worker thread, or of a process pool's service thread."""

    # For the reaper: see src/embed/processes.h.
    def next_event(self) -> int | None:
        """The slot of a worker to reap, -1 to start one, or None at the end."""
    def start_process(self) -> None: ...
    def reaped(self, index: int, signal: int, exit_code: int, /) -> str | None:
        """How the worker died, if it did so between tasks and nobody had asked for that."""
    def keep_state(self) -> None: ...

@final
class Submitter:
    def __new__(
        cls,
        core: Core,
        task_type: type[Task],
        dumps: _Dumps | None,
        main_names: dict[str, Any],
        time_limit_ns: int,
        retries: int,
        memory_limit: int,
        grace_ns: int,
        priority: int,
        retry_on: bytes | tuple[type[Exception], ...] | None,
        retried_limits: int,
        retry_delay_ns: int,
        recipes: dict[int, Any],
        /,
    ) -> Submitter: ...
    @property
    def priority(self) -> int: ...
    @property
    def core(self) -> Any: ...
    def submit(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], /
    ) -> Any: ...

    # For _inputs.py: see python/ext/pool/inputs.h.
    def submit_after(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        inputs: tuple[object, ...],
        handles: tuple[object, ...],
        /,
    ) -> Any: ...
    def begin_callback(self, work: object, /) -> None:
        """Tells the pool's throttle that this thread is about to run the work's callback."""
    def call_to_end(self, function: Callable[[Any], object], argument: object, /) -> None:
        """If a signal handler raises, it calls the function once more before it passes that on."""
    def handle_of(self, future: object, /) -> object | None:
        """None unless it is a task of this process pool whose result has not been decoded."""
    def new_promise(self) -> tuple[object, object]:
        """A promise, and the handle of its future."""
    def keep_promise(self, promise: object, result: object, /) -> BaseException | None:
        """If the result cannot be sent, it gives the exception and leaves the promise open."""
    def break_promise(self, promise: object, cancelled: bool, /) -> None: ...

@final
class Map:
    def __new__(
        cls,
        submitter: Submitter,
        function: Callable[..., Any],
        items: Iterable[Any],
        describe: Callable[[BaseException | None, int, bool], BaseException],
        spread: bool,
        returns_exceptions: bool,
        span: int,
        results: list[Any] | dict[int, list[Any]],
        is_indexed: bool,
        log: list[tuple[int, Any]] | None,
        close_log: Callable[[], object] | None,
    ) -> Map:
        """With a `span` it fills `results`. A dict makes that the size of its chunks.

        With a `log`, a cell among the items holds a value that needs no task. The index and result
        of each task that succeeds are appended to the log, and `close_log` is called at the end.
        """
    def start(
        self,
        plan: Callable[[], tuple[Any, ...] | None],
        reading: int,
        input: int,
        as_completed: bool,
        buffersize: int,
        post: Callable[[], object] | None,
        is_queued: bool,
        on_complete: Callable[[], object] | None,
        resume: Callable[[], object] | None,
    ) -> None:
        """`post` has another thread call feed(); with None, this one reads the input.

        With `resume` it waits for the map, and calls that if it is interrupted while it reads.
        """
    def feed(self) -> None: ...
    def receive(self) -> None: ...
    def wait(self, timeout: float | None, /) -> bool: ...
    def withdraw(self, stop: bool, /) -> bool:
        """Stops the rest, or cancels it and discards all outcomes."""
    @property
    def input_error(self) -> BaseException | None: ...
    @property
    def error(self) -> BaseException | None: ...
    @property
    def results(self) -> Any: ...
    @property
    def done(self) -> int: ...
    @property
    def has_ended(self) -> bool: ...
    @property
    def complete(self) -> bool: ...
    @property
    def is_started(self) -> bool: ...
    @property
    def is_unwanted(self) -> bool:
        """Whether nobody will take its outcomes."""

@disjoint_base
class MapIterator:
    def __new__(
        cls,
        window: Map,
        timeout: float | None,
        timeout_error: type[BaseException],
        at_end: Callable[[], object] | None,
        /,
    ) -> Self: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
    def next(self, timeout: float | None = None) -> Any:
        """Wait for the next result, and return it."""

@disjoint_base
class Task:
    @property
    def _core(self) -> Any: ...
    @property
    def _submitter(self) -> Submitter: ...
    def _has_ended(self) -> bool:
        """Unlike _done(), it is also true while another thread receives a task that has run."""
    def _await_callback(self) -> None:
        """Counts the result against the pool's throttle, until begin_callback()."""
    def stop(self) -> bool:
        """Cancel the call, or kill the process that runs it. Return whether it ends that way."""
    def _give_up_retries(self) -> bool: ...
    def _wait(self, timeout: float | None = None) -> bool: ...
    def _locate(self) -> bytes | int | None: ...

    # A future's result(), exception(), done() and running().
    def _get(self, timeout: float | None = None) -> Any: ...
    def _error(self, timeout: float | None = None) -> BaseException | None: ...
    def _done(self) -> bool: ...
    def _running(self) -> bool: ...

    # These return False, and do nothing, if the task has an outcome. A watcher is called in the
    # thread that receives the task, and once more if a signal handler interrupts it.
    def _watch(self, watcher: Callable[[Any], object], /) -> bool: ...
    def _watch_for_callback(self, watcher: Callable[[Any], object], /) -> bool:
        """For a watcher that may post a callback, and that this thread does not wait for."""
    def _unwatch(self, watcher: Callable[[Any], object], /) -> bool: ...

class FutureTask(Task):
    _calling_back: bool
    def result(self, timeout: float | None = None) -> Any:
        """Wait for the call, and return its result or raise its exception."""
    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the call, and return its exception or None."""
    def done(self) -> bool:
        """Whether the call has finished or was cancelled."""
    def running(self) -> bool:
        """Whether the call has started and not finished."""
    def cancelled(self) -> bool:
        """Whether the call was cancelled."""
    def cancel(self) -> bool:
        """Cancel the call unless it has started. Return whether it is cancelled."""

    # These two return False, and do nothing, if the task has an outcome.
    def _add_callback(self, callback: Callable[[Any], object], /) -> bool: ...
    def _set_outcome(self, failed: bool, value: object, /) -> bool: ...

# The types that a Pickler asks its rules about, and the names that a worker must not send as such.
forking_reducers: dict[type, Callable[[Any], Any]]
own_reducers: dict[type, None]
share_handles: set[object]
per_worker_objects: dict[int, Any]
per_worker_hooks: dict[str, Callable[..., Any]]
names_with_tokens: set[str]

def attach(index: int, owner: int, mark: int, fds: tuple[int, ...], /) -> object: ...
def count_locks(change: int, /) -> None: ...

@disjoint_base
class Reader:
    """Closes itself when it is freed. A subclass gives _raise_outcome() and _fail_to_read()."""

    def _start(
        self,
        submitter: Submitter,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        pop: Callable[[], Any] | None,
        /,
    ) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
    def close(self) -> None:
        """Discard the unread values, and stop the task. Does not wait."""
    def _is_ready(self) -> bool:
        """Whether next() would not wait."""
    def _listen(self) -> None: ...
    def _signal_value(self, fd: int, /) -> None:
        """Has the next value, or the end, raise this eventfd. -1 takes that back."""

def emit_all(iterator: Iterator[Any], outbox: object, /) -> bool: ...

@final
class CountedLock:
    def __new__(cls, semlock: object, is_semaphore: bool, /) -> CountedLock: ...
    def acquire(self, block: bool = ..., timeout: float | None = ...) -> bool: ...
    def release(self) -> None: ...
    def __enter__(self) -> bool: ...
    def __exit__(self, *exception: object) -> None: ...

def call_off_the_clock(
    worker: object, activity: bytes, patience_ns: int, function: Callable[[], Any], /
) -> Any:
    """The call's time, up to that patience, does not count against the task's limit."""

def note_import(worker: object, activity: bytes, patience: float, /) -> None: ...
def open_pidfd(pid: int, /) -> int | None:
    """None on an old kernel, or in a sandbox."""

def open_memfd(name: str, /) -> int: ...
def run_fork_handlers() -> None: ...
def call_uninterrupted(function: Callable[[Any], _T], argument: Any, /) -> _T:
    """Signals that come during the call are sent again after it."""

def fork_template(requests: int, /) -> int:
    """Like os.fork(). The child has all signals blocked, and waits a moment for a request."""

def report_stacks(worker: object, echoes: bool, /) -> tuple[int, int]: ...
def fail_start(worker: object, failure: bytes, /) -> None: ...

leases: dict[int, Any]

def current_lease(make: Callable[[], _T], /) -> _T | None: ...
def call_on_owner(worker: object, /) -> None: ...
def serve(
    worker: object,
    dumps: _Dumps,
    classify: Callable[[int, BaseException, bytes], tuple[int, bool]],
    report: Callable[[int, BaseException, Any], object],
    undo: list[Callable[[], None]],
    forget_released: Callable[[], None],
    deposit: Callable[[Any], None] | None,
    /,
) -> None: ...

# Queues and dicts of bytes: python/ext/ipc. With a locator, a constructor opens what that names.

_Locator: TypeAlias = tuple[int, int, bytes, int]

def try_encoding(value: object, dumps: _Dumps, /) -> bytes: ...
def encode(value: object, dumps: _Dumps, /) -> bytes: ...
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
