"""The descriptors in calls and results: pipes, sockets, and the memory of PyTorch's tensors.

multiprocessing pickles a descriptor so that it can be fetched once, from a sender that is still
alive. That loses it to a retry or a crash, and leaks it after a cancel. So the descriptors of one
message go into a lease, which the pool's owner holds for as long as the message may be loaded
(python/ext/codec/leases.h). A worker deposits those of a result with the owner before it publishes
that.

One thread in the owner serves all leases. It starts when a worker first finds nobody listening.
Each connection carries one request and its answer, each of which may come with a descriptor.
"""

import array
import contextlib
import copyreg
import errno
import functools
import multiprocessing.process
import os
import pickle
import select
import signal
import socket
import struct
import sys
import threading
import time
import weakref
from multiprocessing import resource_sharer
from typing import Any, NamedTuple, TypeAlias

from .. import _covey

_LONGEST_MESSAGE = 4096
_RETRY_INTERVAL = 0.002
_PATIENCE_FOR_LISTENER = 60.0
# Without the GIL, an object is freed only once the thread that made it runs again.
_RELEASE_INTERVAL = 0.05 if "t" in sys.abiflags else None
_DEPOSIT_BIT = 1 << 63  # keeps a key apart from the addresses of jobs, in _covey.leases
_CREDENTIALS = struct.Struct("iII")


class Held(NamedTuple):
    """One entry of a lease."""

    keeper: Any  # what holds it open: a storage of PyTorch's, or see _own()
    reopening: tuple[Any, ...] = ()  # if the storage has a name, the arguments of _open_named()

    @property
    def fd(self) -> int:
        """A storage is asked each time, since it closes its descriptor if it is shared anew."""
        if self.reopening:
            return -1
        return int(self.keeper.fileno() if _is_own(self) else self.keeper._get_shared_fd())


def _is_own(held: Held) -> bool:
    return isinstance(held.keeper, select.epoll)


def _own(fd: int) -> Held:
    """This wrapper only closes it. A finalizer in Python could swallow Ctrl-C."""
    return Held(select.epoll.fromfd(fd))


class Lease(list[Held | None]):
    pool = 0  # of a deposit
    loads_once = False  # then a pipe's reader need not wait for the task's end to see end-of-file

    def __init__(self, key: int = 0) -> None:
        self.key = key or int.from_bytes(os.urandom(8)) | _DEPOSIT_BIT
        _live[self.key] = weakref.ref(self, functools.partial(_live.pop, self.key))

    def add(self, held: Held) -> "_Handle":
        self.append(held)
        return _Handle(self.key, len(self) - 1)


_live: dict[int, weakref.ref[Lease]] = {}


def _find(key: int) -> Lease | None:
    reference = _live.get(key)
    return reference() if reference else None


# Pickling.


class _Handle(NamedTuple):
    """Stands in for multiprocessing's DupFd."""

    key: int
    position: int

    def detach(self) -> int:
        if (lease := _find(self.key)) and (held := lease[self.position]):
            return os.dup(held.fd)
        return _ask("fetch", *self)


def _take_from_sharer(handle: Any) -> Held:
    _, close = resource_sharer._resource_sharer._cache.pop(handle._id[1])  # type: ignore[attr-defined]
    return _own(close.__closure__[0].cell_contents)


def _reduce_handle(handle: Any) -> Any:
    """Any pickler calls this, and outside a message of covey's it does what pickle would."""
    if (lease := _covey.current_lease(Lease)) is None:
        return handle.__reduce_ex__(2)
    return _Handle, tuple(lease.add(_take_from_sharer(handle)))


copyreg.pickle(resource_sharer.DupFd, _reduce_handle)


def lease_storage(storage: Any, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    """Amends what PyTorch has reduced a storage to. Holding that costs no further descriptor."""
    rebuild, args = reduced
    is_named = rebuild.__name__ == "rebuild_storage_filename"
    has_handle = rebuild.__name__ == "rebuild_storage_fd"
    if not (is_named or has_handle) or (lease := _covey.current_lease(Lease)) is None:
        return reduced
    if is_named:
        storage._shared_decref()  # PyTorch has counted a reference for exactly one load
        lease.add(Held(storage, reduced))
        return _open_named, reduced
    _take_from_sharer(args[1])
    handle = lease.add(Held(storage))
    return _open_unnamed, (rebuild, args[0], handle, *args[2:])


def _open_unnamed(rebuild: Any, kind: type, handle: _Handle, *rest: Any) -> Any:
    """In the owner the lease changes to the storage's own descriptor, or each would cost two."""
    storage = rebuild(kind, handle, *rest)
    if lease := _find(handle.key):
        lease[handle.position] = Held(storage)
    return storage


def _open_named(rebuild: Any, args: tuple[Any, ...]) -> Any:
    storage = rebuild(*args)
    storage._shared_incref()
    return storage


def _send(connection: socket.socket, value: object, fd: int) -> None:
    socket.send_fds(connection, [pickle.dumps(value)], [fd] if fd >= 0 else [])


def _receive(connection: socket.socket) -> tuple[Any, int | None]:
    """The descriptor is -1 if none was sent, and None if this process had no room for it."""
    fds = array.array("i")
    data, ancillary, flags, _ = connection.recvmsg(
        _LONGEST_MESSAGE, socket.CMSG_LEN(fds.itemsize), socket.MSG_CMSG_CLOEXEC
    )
    fds.frombytes(b"".join(each[2] for each in ancillary))
    return pickle.loads(data), None if flags & socket.MSG_CTRUNC else fds[0] if fds else -1


def _too_many_files() -> OSError:
    return OSError(errno.EMFILE, os.strerror(errno.EMFILE))


# The worker's side.


Depot: TypeAlias = tuple[str, int]  # the address at which a pool's leases are served, and its id

_owner: tuple[Depot, object] | None = None  # and the worker, by which to call on the owner


def attach(depot: Depot, worker: object) -> None:
    global _owner
    _owner = depot, worker


def _ask(*request: object, fd: int = -1) -> int:
    if _owner is None:
        raise _expired()
    (address, _), worker = _owner
    deadline = time.monotonic() + _PATIENCE_FOR_LISTENER
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(None)
        while code := connection.connect_ex(address):
            if time.monotonic() > deadline:
                raise OSError(code, "the pool's owner does not answer a request for a descriptor")
            _covey.call_on_owner(worker)
            time.sleep(_RETRY_INTERVAL)
        _send(connection, request, fd)
        error, received = _receive(connection)
    if error or received is None:
        raise error or _too_many_files()
    return received


def deposit(lease: Lease) -> None:
    assert _owner
    (_, pool), _ = _owner
    for held in filter(None, lease):
        _ask("deposit", lease.key, pool, held.reopening, fd=held.fd)


# The owner's side.


def _expired() -> Exception:
    return pickle.UnpicklingError("a descriptor in it is no longer held by the pool's owner")


class _Server:
    def __init__(self) -> None:
        self.address = f"\0covey-{os.urandom(16).hex()}"
        self.listener: socket.socket | None = None
        self._starting = threading.Lock()

    def start(self) -> None:
        """After a failure the worker calls again."""
        with (
            self._starting,
            contextlib.suppress(OSError, RuntimeError),
            contextlib.ExitStack() as undo,
        ):
            if self.listener is None:
                listener = undo.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
                listener.settimeout(None)
                listener.bind(self.address)
                listener.listen()
                name = "covey-descriptors"
                threading.Thread(target=_serve, args=(listener,), name=name, daemon=True).start()
                self.listener = listener
                undo.pop_all()


def _serve(listener: socket.socket) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    while True:
        try:
            listener.settimeout(_RELEASE_INTERVAL if _live else None)
            with listener.accept()[0] as connection:
                _answer(connection)
        except Exception:  # the worker has died, or descriptors are short for the moment
            time.sleep(_RETRY_INTERVAL)


def _answer(connection: socket.socket) -> None:
    """Any user can connect to an abstract address. Another user is heard only if it is a worker."""
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, user, _ = _CREDENTIALS.unpack(peer)
    children = multiprocessing.process._children  # type: ignore[attr-defined]
    if user != os.geteuid() and pid not in [child.pid for child in children.copy()]:
        return
    connection.settimeout(None)
    (kind, key, *details), fd = _receive(connection)
    held = None
    try:
        if kind == "fetch":
            held = _lend(key, *details)
        else:
            _accept_deposit(key, fd, *details)
    except Exception as error:
        _covey.leases.pop(key, None)
        _send(connection, error, -1)
    else:
        _send(connection, None, held.fd if held else -1)
        if held and (lease := _find(key)) and lease.loads_once and _is_own(held):
            held.keeper.close()


def _lend(key: int, position: int) -> Held:
    if not (lease := _find(key)) or not (held := lease[position]):
        raise _expired()
    if lease.loads_once:
        lease[position] = None
    return held


def _accept_deposit(key: int, fd: int | None, pool: int, reopening: tuple[Any, ...]) -> None:
    if fd is None:
        raise _too_many_files()
    if (lease := _find(key)) is None:
        lease = _covey.leases[key] = Lease(key)
        lease.pool = pool
    lease.append(Held(_open_named(*reopening), reopening) if reopening else _own(fd))


_server = _Server()


def depot_of(core: object) -> Depot:
    return _server.address, id(core)


def start_serving() -> None:
    _server.start()


def drop_deposits(core: object) -> None:
    """At a pool's end, for results that were never published because their worker was killed."""
    for key, lease in _covey.leases.copy().items():
        if lease.pool == id(core):
            _covey.leases.pop(key, None)


def _start_afresh() -> None:
    """A child that kept a pipe open would keep its reader from seeing end-of-file."""
    global _server
    if _server.listener:
        _server.listener.close()
    _server = _Server()
    for key in list(_live):
        if lease := _find(key):
            lease[:] = [held if held and held.reopening else None for held in lease]
    _live.clear()


os.register_at_fork(after_in_child=_start_afresh)
