"""The template: a fork of the owner, made with the first workers, which forks all later ones.

A late fork of the owner would inherit whatever the program has done since: held locks, thread
pools without their threads, sockets, signal handlers, another working folder.

The template has one thread, blocks every signal, and only answers the owner's requests. It reaps a
worker when it is asked to, so the pid stays valid until then. It leaves when the owner does.
"""

import array
import contextlib
import errno
import functools
import gc
import io
import multiprocessing
import multiprocessing.connection
import multiprocessing.context
import multiprocessing.popen_fork
import multiprocessing.util
import os
import pickle
import select
import signal
import socket
import struct
import time
import weakref
from collections.abc import Iterator, Sequence
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

from .._covey import fork_template, open_pidfd
from .._rlock import RLock
from .._worker._worker import Descriptors

# A request is a pid to reap, or 0 and a pickled process to start. An answer is two numbers.
_PID = struct.Struct("i")
_ANSWER = struct.Struct("ii")
_STARTED, _REFUSED, _RUNNING, _ENDED, _LOST = range(5)
_LONGEST_REQUEST = 1 << 16
_MOST_DESCRIPTORS = 64

_PATIENCE = 30.0  # seconds for an answer; forking a large process takes a few

_templates: weakref.WeakSet["Template"] = weakref.WeakSet()


def _disown_templates() -> None:
    for template in list(_templates):
        template._pid = 0
        template._lock = RLock()
        template._socket.close()
    _templates.clear()


os.register_at_fork(after_in_child=_disown_templates)


def is_forked(process: BaseProcess) -> bool:
    """Whether multiprocessing's own code would start it, with a fork."""
    start = getattr(type(process), "_Popen", None)
    if start is multiprocessing.context.Process._Popen:
        return multiprocessing.get_start_method() == "fork"
    return start is multiprocessing.context.ForkProcess._Popen


class Template:
    """`model` is the first worker's process, which has not been started."""

    def __init__(self, model: Any) -> None:
        parts = [*model._args, *model._kwargs.values(), *model._config.values()]
        self._inherited = {id(each): each for each in [type(model), *vars(model).values(), *parts]}
        self._lock = RLock()
        self._pid = 0
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        _templates.add(self)
        owner = os.getpid()
        multiprocessing.util._flush_std_streams()  # type: ignore[attr-defined]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        try:
            self._socket.settimeout(_PATIENCE)
            self._pid = fork_template(theirs.fileno())
            if self._pid == 0:
                _Server(theirs, self._inherited, mask).run(owner)
        except BaseException:
            self.close()
            raise
        finally:
            if os.getpid() != owner:  # a handler has raised for a signal from before the fork
                os._exit(1)
            theirs.close()

    def start(self, process: BaseProcess) -> bool:
        """Starts it as a fork of the template, unless that is gone or lacks a part of it."""
        try:
            if self._is_alive():
                vars(process)["_Popen"] = functools.partial(Popen, self)
                process.start()
                return True
        except _NotInherited:
            pass
        finally:
            vars(process).pop("_Popen", None)
        return False

    def fork(self, process: BaseProcess) -> tuple[int, list[int]]:
        """Gives the pid, and the parent's ends of multiprocessing's two pipes."""
        file = io.BytesIO()
        pickler = _Pickler(file, self._inherited)
        pickler.dump((type(process), {k: v for k, v in vars(process).items() if k != "_Popen"}))
        request = _PID.pack(0) + file.getvalue()
        if len(request) > _LONGEST_REQUEST:
            raise _NotInherited
        # A worker may begin a task at once, so there must be room for its pipes before the fork.
        kind, number, fds = self._ask(request, pickler.fds, placeholders=os.pipe())
        if kind == _STARTED and len(fds) == 2:
            return number, fds
        multiprocessing.util.close_fds(*fds)  # type: ignore[attr-defined]
        if kind == _STARTED:  # another thread has just taken that room
            os.kill(number, signal.SIGKILL)
            while self.reap(number)[0] == _RUNNING:
                time.sleep(0.001)
            number = errno.EMFILE
        if kind == _LOST:
            raise ChildProcessError("the pool's template process has died")
        raise OSError(number, os.strerror(number))

    def reap(self, pid: int) -> tuple[int, int]:
        return self._ask(_PID.pack(pid), [])[:2]

    def _ask(
        self, request: bytes, fds: Sequence[int], placeholders: Sequence[int] = ()
    ) -> tuple[int, int, list[int]]:
        """It closes `placeholders` when the answer has come, to make room for its descriptors."""
        with self._lock:
            try:
                try:
                    _send(self._socket, request, fds)
                    if placeholders:
                        self._socket.recv(1, socket.MSG_PEEK)
                finally:
                    multiprocessing.util.close_fds(*placeholders)  # type: ignore[attr-defined]
                answer, received = _receive(self._socket)
                kind, number = _ANSWER.unpack(answer)
                return kind, number, received
            except BaseException as error:
                self.close()  # a late answer would be taken for that of the next request
                if not isinstance(error, OSError | struct.error):
                    raise
                return _LOST, 0, []

    def _is_alive(self) -> bool:
        """A host that ignores SIGCHLD, or reaps every child, may have taken its status."""
        with self._lock:
            with contextlib.suppress(ChildProcessError):
                if self._pid and os.waitpid(self._pid, os.WNOHANG)[0] == 0:
                    return True
            self._pid = 0
            return False

    def close(self) -> None:
        with self._lock:
            if self._is_alive():
                os.kill(self._pid, signal.SIGKILL)
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(self._pid, 0)
            self._socket.close()
            self._pid = 0
            self._inherited = {}


class Popen(multiprocessing.popen_fork.Popen):
    """What multiprocessing knows of a process that the template has forked."""

    status_is_lost = False

    def __init__(self, template: Template, process: BaseProcess) -> None:
        self._template = template
        super().__init__(process)

    def _launch(self, process_obj: BaseProcess) -> None:
        self.pid, fds = self._template.fork(process_obj)
        self.sentinel = fds[0]
        close = multiprocessing.util.close_fds  # type: ignore[attr-defined]
        self.finalizer = multiprocessing.util.Finalize(self, close, tuple(fds))

    def poll(self, flag: int = os.WNOHANG) -> int | None:
        waits = flag != os.WNOHANG
        while self.returncode is None:
            # The sentinel may be a pipe, which the worker's own children can keep open.
            has_ended = bool(multiprocessing.connection.wait([self.sentinel], 0.05 if waits else 0))
            if has_ended or waits:
                self._reap(has_ended)
            if not waits:
                break
        return self.returncode

    def _reap(self, has_ended: bool) -> None:
        with self._template._lock:
            if self.returncode is None:
                kind, code = self._template.reap(self.pid)
                if kind == _ENDED:
                    self.returncode = code
                elif kind == _LOST and has_ended:
                    self.status_is_lost = True
                    self.returncode = 255  # as multiprocessing says when its fork server has died


class _NotInherited(Exception):
    """The program's factory gave a process some object that is younger than the template."""


class _Pickler(pickle.Pickler):
    """Takes plain data, descriptors, and references to what the template has too."""

    def __init__(self, file: io.BytesIO, inherited: dict[int, Any]) -> None:
        super().__init__(file)
        self._inherited = inherited
        self.fds: list[int] = []

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is Descriptors:
            first = len(self.fds)
            self.fds += obj
            return slice(first, len(self.fds)).indices(len(self.fds))
        is_inherited = id(obj) in self._inherited and type(obj) not in (int, str, tuple)
        return id(obj) if is_inherited else None

    def reducer_override(self, obj: Any) -> Any:
        if obj is signal.Signals or type(obj) is signal.Signals or obj is getattr:
            return NotImplemented
        raise _NotInherited


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, inherited: dict[int, Any], fds: list[int]) -> None:
        super().__init__(io.BytesIO(data))
        self._inherited = inherited
        self._fds = fds

    def persistent_load(self, pid: Any) -> Any:
        return self._inherited[pid] if type(pid) is int else Descriptors(self._fds[slice(*pid)])


class _Server:
    """The template's side."""

    def __init__(self, connection: socket.socket, inherited: dict[int, Any], mask: Any) -> None:
        self._connection = connection
        self._inherited = inherited
        self._mask = mask
        self._own = contextlib.ExitStack()  # undoes, in a worker, all that sets the template apart

    def run(self, owner: int) -> NoReturn:
        try:
            self._prepare()
            for request, fds in self._requests(owner):
                (pid,) = _PID.unpack_from(request)
                if pid:
                    _send(self._connection, _ANSWER.pack(*_reap(pid)), [])
                else:
                    self._start(request[_PID.size :], fds)
        finally:
            os._exit(0)

    def _prepare(self) -> None:
        self._own.callback(signal.pthread_sigmask, signal.SIG_SETMASK, self._mask)
        self._own.enter_context(self._connection).settimeout(None)
        if gc.isenabled():
            gc.disable()  # the program's finalizers are not for this process
            self._own.callback(gc.enable)
        if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._own.callback(signal.signal, signal.SIGCHLD, signal.SIG_IGN)
        os.register_at_fork(after_in_child=self._own.close)

    def _requests(self, owner: int) -> Iterator[tuple[bytes, list[int]]]:
        events = select.poll()
        events.register(self._connection)
        # A fork that C code makes keeps the owner's end of the socket open.
        if (pidfd := open_pidfd(owner)) is not None:
            events.register(pidfd)
            self._own.callback(os.close, pidfd)
        while os.getppid() == owner and pidfd not in dict(events.poll()):
            request, fds = _receive(self._connection)
            if not request:
                return
            yield request, fds

    def _start(self, pickled: bytes, fds: list[int]) -> None:
        kind, attributes = _Unpickler(pickled, self._inherited, fds).load()
        process = object.__new__(kind)
        vars(process).update(attributes)
        try:
            popen: Any = multiprocessing.popen_fork.Popen(process)
        except OSError as error:
            _send(self._connection, _ANSWER.pack(_REFUSED, error.errno), [])
        else:
            _send(self._connection, _ANSWER.pack(_STARTED, popen.pid), popen.finalizer._args)
            popen.close()
        multiprocessing.util.close_fds(*fds)  # type: ignore[attr-defined]


def _reap(pid: int) -> tuple[int, int]:
    try:
        reaped, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:
        return _LOST, 0
    return (_ENDED, os.waitstatus_to_exitcode(status)) if reaped else (_RUNNING, 0)


def _send(connection: socket.socket, message: bytes, fds: Sequence[int]) -> None:
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))]
    connection.sendmsg([message], rights, socket.MSG_NOSIGNAL)


def _receive(connection: socket.socket) -> tuple[bytes, list[int]]:
    fds = array.array("i")
    room = socket.CMSG_SPACE(_MOST_DESCRIPTORS * fds.itemsize)
    message, extras, _, _ = connection.recvmsg(_LONGEST_REQUEST, room, socket.MSG_CMSG_CLOEXEC)
    for _, _, data in extras:
        fds.frombytes(data)
    return message, list(fds)
