"""The life of a worker process, around the extension's loop."""

import base64
import contextlib
import functools
import gc
import multiprocessing.context
import multiprocessing.reduction
import multiprocessing.util
import os
import pickle
import signal
import sys
import threading
import traceback
import zlib
from collections.abc import Callable, Iterable
from multiprocessing.pool import MaybeEncodingError  # type: ignore[attr-defined]
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _covey, _this_worker
from .._errors import LOGGER, for_engine, summarize
from .._serialize import _descriptors, _globals, _imports, _shares
from .._serialize._call_pickler import CallPickler, dumps_exception, result_dumps
from .._serialize._inspection import module_name
from . import _locks, _sentinels, _stacks
from ._lendable import Lendable
from ._native_threads import Limit

if TYPE_CHECKING:
    from ._forwarding import Sender

_LAST_FINALIZER = -100
_LONGEST_KEPT_PICKLE = 16 << 20
_PATIENCE_FOR_IMPORTS = 20.0
_REPORT_ATTACHMENT = ord("r")
_LONGEST_START_FAILURE = 3600  # the engine's 4,000 bytes, less room for the name of a rank

place = ""  # of a worker on MPI: its rank and host


class Descriptors(tuple[int, ...]):
    """They reach the worker with any start method."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive_descriptors, tuple(
            multiprocessing.reduction.DupFd(fd) if fd >= 0 else None for fd in self
        )


def _receive_descriptors(*handles: Any) -> tuple[int, ...]:
    fds = tuple(handle.detach() if handle else -1 for handle in handles)
    for fd in fds:
        if fd >= 0:
            os.set_inheritable(fd, False)
    return fds


class Initializer:
    """An initializer and its arguments, which are pickled as a task's call is.

    A worker unpickles them only when it calls this, since by then it can report a failure.
    """

    def __init__(self, function: Callable[..., object], args: Iterable[Any], pickler: CallPickler):
        self.call = Lendable((function, args))
        self._pickler = pickler
        self._first_pickle = b""
        pickler.note_initializer(function, args)

    def __call__(self) -> None:
        function, args = self.call.get()
        _globals.initialize(_shares.unwrap(function), _shares.unwrap(tuple(args)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _PickledInitializer, (self._first_pickle or self._pickle(),)

    def _pickle(self) -> bytes:
        """Later workers get the same bytes, unless those are many or hand something over."""
        passed = getattr(multiprocessing.context.get_spawning_popen(), "_fds", None)
        count = len(passed or ())
        pickled, is_single_use = self._pickler.dumps_initializer(*self.call.get())
        passes_nothing = passed is not None and len(passed) == count
        if passes_nothing and not is_single_use and len(pickled) <= _LONGEST_KEPT_PICKLE:
            self._first_pickle = pickled
        return pickled


class _PickledInitializer:
    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def __call__(self) -> None:
        # What the arguments stand for, such as a manager's object, lasts as long as they do.
        function, self._args = pickle.loads(vars(self).pop("_pickled"))
        _globals.initialize(function, self._args)


class Report(NamedTuple):
    """Why a task failed. All but `pickled` can be read whatever the exception was."""

    pickled: bytes | None  # None if the call could not be unpickled
    summary: str
    traceback: str


def _format(error: BaseException) -> str:
    return (
        '\n"""\n'
        + (place and f"In a worker of {place}:\n")
        + "".join(traceback.format_exception(error))
        + '"""'
    )


def names_of_classes(classes: Iterable[type]) -> list[bytes]:
    """As pickle would know them. A name needs no import, and suits a copy of the class too."""
    return [for_engine(f"{module_name(each.__module__)}:{each.__qualname__}") for each in classes]


def _classify(stage: int, error: BaseException, retry_on: bytes) -> tuple[int, bool]:
    """Gives the stage that a task's error counts for, and whether `retry_on` names its class."""
    if stage == _covey.LOADING and _this_worker.is_factory_error(error):
        stage = _covey.RUNNING
    chosen = set(retry_on.splitlines())
    return stage, bool(chosen) and not chosen.isdisjoint(names_of_classes(type(error).__mro__))


def _report(is_executor: bool, stage: int, error: BaseException, value: Any) -> tuple[Any, ...]:
    if isinstance(error, SystemExit) and not is_executor:
        raise error  # as in the standard Pool, it ends the worker and not the owner
    if stage == _covey.LOADING and not isinstance(error, KeyboardInterrupt):
        return tuple(Report(None, (place and f"{place}: ") + summarize(error), _format(error)))
    dumps = functools.partial(dumps_exception, is_local=not place)
    if stage == _covey.RUNNING:
        try:
            return tuple(Report(dumps(error), summarize(error), _format(error)))
        except BaseException as failure:
            failure.__context__ = value = error
            error = failure
    text = _format(error)
    if not is_executor and isinstance(error, Exception):
        error = MaybeEncodingError(error, value)
    try:
        pickled = dumps(error)
    except Exception:
        pickled = dumps(pickle.PicklingError(summarize(error)))
    return tuple(Report(pickled, summarize(error), text))


def _with_report(message: bytes, error: BaseException) -> bytes:
    """Attaches the error, or as much of its report as fits. The log has all of the traceback."""
    report = Report(*_report(True, _covey.RUNNING, error, None))
    for text in report.traceback, f'\n"""\n...{report.traceback[-1000:]}', "":
        packed = base64.b85encode(
            zlib.compress(pickle.dumps((report.pickled, report.summary, text)))
        )
        if len(message) + len(packed) < _LONGEST_START_FAILURE:
            return message + bytes([_covey.ATTACHMENT, _REPORT_ATTACHMENT]) + packed
    return message


def attached_report(kind: int, attachment: str) -> Report | None:
    """In the owner: the report of a failed initializer, if that has come whole."""
    if kind == _REPORT_ATTACHMENT:
        with contextlib.suppress(ValueError, zlib.error):
            return Report(*pickle.loads(zlib.decompress(base64.b85decode(attachment))))
    return None


def _report_failed_start(worker: object, error: BaseException) -> None:
    if not isinstance(error, KeyboardInterrupt):
        LOGGER.critical("Exception in initializer%s:", place and f" of {place}", exc_info=error)
    message = for_engine(f"a worker's initializer failed: {summarize(error)}")
    if isinstance(error, Exception):
        message = _with_report(message, error)
    # The report gets this process killed, so its queues and streams are flushed first.
    multiprocessing.util.Finalize(None, _flush_and_report, (worker, message), None, _LAST_FINALIZER)


def _flush_and_report(worker: object, message: bytes) -> None:
    multiprocessing.util._flush_std_streams()  # type: ignore[attr-defined]
    _covey.fail_start(worker, message)


class _ImportWatcher:
    """A finder that finds nothing. An import that a call needs is not its task's time."""

    def __init__(self, worker: object) -> None:
        self._worker = worker
        self._thread = threading.get_ident()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if threading.get_ident() == self._thread:
            _covey.note_import(self._worker, for_engine(f"importing {name}"), _PATIENCE_FOR_IMPORTS)


def limit_threads(limit: Limit | None) -> None:
    """A library that will not be limited costs speed, which is no reason to lose the pool."""
    try:
        if limit:
            limit.apply()
    except Exception:
        LOGGER.warning("The native threads of a worker could not be limited:", exc_info=True)


def _become_worker(worker: object, index: int, init_time_limit_ns: int) -> _this_worker.Worker:
    main_thread = threading.get_ident()

    def off_the_clock(name: str, build: Callable[[], Any]) -> Any:
        if threading.get_ident() != main_thread:  # the task itself runs on meanwhile
            return build()
        activity = for_engine(f"in the factory {name}")
        return _covey.call_off_the_clock(worker, activity, init_time_limit_ns, build)

    me = _this_worker.Worker(index, _covey.per_worker_objects, _shares.unwrap)
    me.off_the_clock = off_the_clock
    _this_worker.of_process = me
    return me


def _forget_released(me: _this_worker.Worker) -> None:
    if me.drop_unwanted():
        gc.collect()  # an idle worker would never come to a model with cycles
    _shares.forget_released()


def _serve(
    worker: object,
    me: _this_worker.Worker,
    initializer: Callable[[], None] | None,
    is_executor: bool,
    unblock: set[signal.Signals],
) -> None:
    """Any call can raise for Ctrl-C, and only one in the initializer may fail the start."""
    report = functools.partial(_report, is_executor)
    forget = functools.partial(_forget_released, me)
    deposit = None if place else _descriptors.deposit
    dumps = None
    sys.meta_path.insert(0, _ImportWatcher(worker))
    try:
        try:  # noqa: SIM105
            signal.pthread_sigmask(signal.SIG_UNBLOCK, unblock)
        except KeyboardInterrupt:  # one that came while it was starting
            pass
        if initializer is not None:
            initializer()
        while dumps is None:  # only now, since the initializer may have replaced the pickler
            try:  # noqa: SIM105
                dumps = result_dumps(is_local=not place)
            except KeyboardInterrupt:
                pass
    except BaseException as error:
        _report_failed_start(worker, error)
    else:
        _covey.serve(worker, dumps, _classify, report, _globals.undo, forget, deposit)


def work(
    place: tuple[int, int, int],
    fds: tuple[int, ...],
    depot: _descriptors.Depot,
    initializer: Callable[[], None] | None,
    is_executor: bool,
    unblock: set[signal.Signals],
    counts_locks: bool,
    init_time_limit_ns: int,
    start_method: str,
    native_threads: Limit | None,
    enclosing_imports: frozenset[str],
    log_sender: "Sender | None" = None,
) -> None:
    """Ctrl-C interrupts a running task, whose outcome it becomes. It never prints here."""
    if start_method == "fork":
        signal.set_wakeup_fd(-1)  # or the owner's event loop would hear of this process's signals
    worker = _covey.attach(*place, fds)
    _stacks.report_from(worker)
    me = _become_worker(worker, place[0], init_time_limit_ns)
    _descriptors.attach(depot, worker)
    _imports.abandon_others(enclosing_imports)
    _sentinels.watch_parent()
    if counts_locks:
        _locks.count_shared(was_forked=start_method in ("fork", "forkserver"))
    if log_sender:
        log_sender.install()
    try:
        limit_threads(native_threads)
        _serve(worker, me, initializer, is_executor, unblock)
        me.leave()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:  # one that came while it was leaving
        signal.signal(signal.SIGINT, signal.SIG_IGN)
