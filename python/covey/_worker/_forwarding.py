"""forward_logging: workers' log records and warnings, handled in the owner.

They travel through one covey.Queue. That keeps each worker's order, and a worker that is killed
in the middle of a record loses only that one.
"""

import builtins
import contextlib
import contextvars
import functools
import logging
import pickle
import sys
import threading
import warnings
from typing import Any

from .._ipc._queue import Queue, ShutDown
from .._serialize._call_pickler import dumps_exception

# Workers wait when the owner's handlers are this far behind.
_MOST_WAITING = 10_000

_PLAIN = str, int, float, bool, type(None)

_call_handlers = logging.Logger.callHandlers


def _loggers() -> list[logging.Logger]:
    named = logging.root.manager.loggerDict.copy().values()
    return [logging.root, *(each for each in named if isinstance(each, logging.Logger))]


def _filters_in_force() -> Any:
    """Where each context has its own, as without the GIL, these are not warnings.filters."""
    return getattr(warnings, "_get_filters", lambda: warnings.filters)()


def _context_for_warnings() -> contextvars.Context:
    """This context's catch_warnings(), without the other variables, such as a request's span."""
    context = contextvars.Context()
    for variable, value in contextvars.copy_context().items():
        if variable is getattr(warnings, "_warnings_context", None):
            context.run(variable.set, value)
    return context


def _pack(value: object) -> bytes:
    """Empty if it cannot be pickled."""
    try:
        return dumps_exception(value)
    except Exception:
        return b""


def _unpack(pickled: bytes, substitute: Any) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception:
        return substitute


class Sender:
    """Made in the owner when the pool starts, with its settings, and installed in each worker."""

    def __init__(self) -> None:
        self.queue: Queue[tuple[Any, ...]] = Queue(_MOST_WAITING)
        self.levels = {logger.name: logger.level for logger in _loggers()}
        self._disabled_up_to = logging.root.manager.disable
        # A warning that is an error is raised in its task. The owner decides on all others.
        filters = list(_filters_in_force())
        while filters and filters[-1][0] != "error":
            filters.pop()
        self._filters = [
            _pack(("error" if action == "error" else "always", *rest)) for action, *rest in filters
        ]

    def install(self) -> None:
        for logger in _loggers():  # the owner has the same handlers and filters
            logger.handlers, logger.filters, logger.disabled = [], [], False
        logging.root.addHandler(logging.NullHandler())  # or logging.info() would add one
        logging.disable(self._disabled_up_to)
        for name, level in self.levels.items():
            if level != logging.NOTSET or name == logging.root.name:
                logging.getLogger(name).level = level
        logging.root.setLevel(logging.root.level)  # clears the cached levels
        handler = _Handler(self.queue)

        def call_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
            handler.emit(record)  # also for a logger that does not propagate
            if logger.hasHandlers():
                _call_handlers(logger, record)

        logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign,assignment]
        self._install_filters()
        contextvars.Context().run(self._install_filters)  # a fork may have kept a catch_warnings()
        warnings.showwarning = self._send_warning

    def _install_filters(self) -> None:
        warnings.resetwarnings()
        warnings.simplefilter("always")
        filters = (_unpack(each, None) for each in self._filters)
        _filters_in_force()[:0] = filter(None, filters)

    def _send_warning(
        self,
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: object = None,
        line: object = None,
    ) -> None:
        built_in = next(base for base in category.__mro__ if base.__module__ == "builtins")
        place = filename, lineno, _module_of(filename)
        with contextlib.suppress(ShutDown):
            self.queue.put(("warning", _pack(message), built_in.__name__, str(message), *place))


@functools.cache
def _module_of(filename: str) -> str | None:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_filename != filename:
        frame = frame.f_back
    name = frame and frame.f_globals.get("__name__")
    return "__main__" if name == "__mp_main__" else name


class _Handler(logging.Handler):
    def __init__(self, queue: Queue[tuple[Any, ...]]) -> None:
        super().__init__()
        self._queue = queue

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = {**vars(record), "msg": record.getMessage(), "args": None, "exc_info": None}
            if record.exc_info and not record.exc_text:
                fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
            objects = {k: _pack(each) for k, each in fields.items() if type(each) not in _PLAIN}
            fields.update({name: repr(fields[name]) for name in objects})
            self._queue.put(("record", fields, objects))
        except ShutDown:  # this is a task's child, which has outlived the pool
            pass
        except Exception:
            self.handleError(record)


class Receiver:
    """The owner's thread, which hands what arrives to the program's handlers and filters."""

    def __init__(self) -> None:
        self.sender = Sender()
        self._shown: dict[str, dict[Any, Any]] = {}  # the warnings module's registry of each file
        self._thread = threading.Thread(
            target=_context_for_warnings().run, args=[self._run], name="covey-logging", daemon=True
        )

    def start(self) -> threading.Thread:
        """It is called again after an interruption."""
        if self._thread not in threading.enumerate():
            self._thread.start()
        return self._thread

    def finish(self) -> None:
        """Returns once all that the workers sent has been handled."""
        self.sender.queue.shutdown()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        while True:
            try:
                kind, *details = self.sender.queue.get()
            except ShutDown:
                return
            try:
                (self._log if kind == "record" else self._warn)(*details)
            except BaseException as error:  # a filter's; the records behind it must still arrive
                sys.excepthook(type(error), error, error.__traceback__)

    def _log(self, fields: dict[str, Any], objects: dict[str, bytes]) -> None:
        fields.update({name: _unpack(each, fields[name]) for name, each in objects.items()})
        record = logging.makeLogRecord(fields)
        logger = logging.getLogger(record.name)
        # Below the level that the worker was given, it has lowered that itself.
        if logger.isEnabledFor(record.levelno) or record.levelno < self._given_level(record.name):
            logger.handle(record)

    def _given_level(self, name: str) -> int:
        levels = self.sender.levels
        while name and not levels.get(name):
            name = name.rpartition(".")[0]
        return levels[name or logging.root.name]

    def _warn(
        self, pickled: bytes, built_in: str, text: str, filename: str, line: int, module: str | None
    ) -> None:
        warning = _unpack(pickled, None)
        if not isinstance(warning, Warning):
            warning = getattr(builtins, built_in)(text)
        registry = self._shown.setdefault(filename, {})
        try:
            warnings.warn_explicit(
                warning, type(warning), filename, line, module or filename, registry
            )
        except Warning:  # it has become an error since the pool started, too late for its task
            warnings.showwarning(warning, type(warning), filename, line)
