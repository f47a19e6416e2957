"""Giving a worker on any rank what it would have had from the program on rank 0.

Every worker is a fresh interpreter, since a fork is not safe after MPI_Init. It then either runs
the script again, as under spawn, or gets a copy of the script's definitions and of the globals
that they name, which stands for a fork.
"""

import contextlib
import dataclasses
import mmap
import multiprocessing
import multiprocessing.spawn
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _class_tokens, _covey, _globals, _pickling, _worker
from .._definitions import CallPickler
from .._main_module import InheritedNames
from .._native_threads import Limit
from .._pickling import Buffers
from .._preparation import SCRIPT_KEYS, preparation_data
from .._shares import Shared
from .._signals import is_interruption
from ._refusals import ClusterPickler, check

if TYPE_CHECKING:
    from .._forwarding import Sender


class Request(NamedTuple):
    """What a pool asks for its workers. The last four are the arguments of MPIPoolExecutor."""

    runs_script: bool
    initializer: Callable[..., object] | None
    initargs: Iterable[Any]
    globals: Mapping[str, Any] = {}
    path: tuple[str, ...] = ()
    wdir: str | None = None
    env: Mapping[str, str] = {}


class Setup(NamedTuple):
    """What rank 0 sends for a request."""

    preparation: dict[str, Any]  # for multiprocessing.spawn.prepare()
    needs_folder: bool
    environment: dict[str, str | None]  # the variables that differ from those of the job's start
    stream: bytes  # the pickle of the definitions, the globals, the initializer and its arguments
    buffers: list[Any]


def _is_over_shared_mapping(value: Any) -> bool:
    """Whether it is an array through which a forked worker could write to its owner."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, numpy.ndarray) or getattr(value, "mode", "") == "c":
        return False
    while isinstance(value, numpy.ndarray | memoryview):
        value = value.obj if isinstance(value, memoryview) else value.base
    return isinstance(value, mmap.mmap) or hasattr(value, "_wrapper")  # or a RawArray


def _read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


class _SetupPickler(ClusterPickler):
    stands_for_fork = False

    def reduce_instance(self, value: Any, repeatable: bool) -> Any:
        if self.stands_for_fork and _is_over_shared_mapping(value):
            return _read_only, (sys.modules["numpy"].array(value),)  # a write would be lost
        if type(value) is not Shared:
            return super().reduce_instance(value, repeatable)
        check(value)
        return value.__reduce__()  # a handle needs a task to hold it

    def dumps_whole(self, value: Any) -> tuple[bytes, list[Any]]:
        from .._by_value import dumps_by_value

        buffers = Buffers()
        return dumps_by_value(self, value, False, True, buffers=buffers), list(buffers)

    def can_dump(self, value: Any) -> bool:
        try:
            self.dumps_whole(value)
        except Exception as error:
            if is_interruption(error):
                raise
            return False
        return True


def _definitions(pickler: CallPickler) -> dict[str, Any]:
    """A function that is under way, such as main(), is no task, and its data need not travel.

    Sentinels come too, so that each is still the object that a default argument holds.
    """
    under_way = {frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())}
    return {
        name: value
        for name, value in vars(sys.modules["__main__"]).copy().items()
        if type(value) is object
        or (
            callable(value)
            and pickler.goes_by_value(value)
            and (value.__module__, value.__qualname__) == ("__main__", name)
            and getattr(value, "__code__", None) not in under_way
        )
    }


def _preparation(request: Request) -> dict[str, Any]:
    data = preparation_data(request.runs_script)
    keys = "sys_argv", "dir", "start_method", *SCRIPT_KEYS
    preparation = {key: data[key] for key in keys if key in data}
    preparation["authkey"] = bytes(data["authkey"])  # for a manager that listens on the network
    preparation["sys_path"] = [*data["sys_path"], *request.path]
    if request.wdir is not None:
        preparation["dir"] = os.path.abspath(request.wdir)
    return preparation


def make(
    request: Request, first_environment: Mapping[str, str], first_folder: str, pickler: CallPickler
) -> Setup:
    """Also tells the pickler of the pool's calls what the workers will have."""
    packer = _SetupPickler()
    packer.stands_for_fork = not request.runs_script
    packer.inherited = InheritedNames(forks=False, runs_script=request.runs_script)
    rest = dict(request.globals), request.initializer, tuple(request.initargs)
    if request.initializer is not None:
        packer.note_initializer(request.initializer, rest[2])
    definitions = {} if request.runs_script else _definitions(packer)
    try:
        stream, buffers = packer.dumps_whole((definitions, *rest))
    except Exception as error:
        if is_interruption(error) or not definitions:
            raise
        # One that is left out goes by value, so a call of it fails with the cause.
        definitions = {name: each for name, each in definitions.items() if packer.can_dump(each)}
        stream, buffers = packer.dumps_whole((definitions, *rest))

    packer.inherited.add(definitions)
    pickler.note_workers(packer.inherited)
    if request.initializer is not None:
        pickler.note_initializer(request.initializer, rest[2])
    now = {**dict.fromkeys(first_environment), **os.environ}
    changes = {name: value for name, value in now.items() if value != first_environment.get(name)}
    changes.update(request.env)
    needs_folder = request.wdir is not None or os.getcwd() != first_folder
    return Setup(_preparation(request), needs_folder, changes, stream, buffers)


def snapshot_of(setup: Setup) -> Any:
    """On a rank. Its workers map this, so they share the pages of large arrays."""
    buffers = [pickle.PickleBuffer(each) for each in setup.buffers]
    return _covey.snapshot(setup._replace(buffers=buffers), _pickling.dumps_result)


@dataclasses.dataclass
class WorkerSetup:
    """The initializer of a rank's workers. The rank keeps the snapshot."""

    place: str
    locator: bytes
    native_threads: Limit | None
    log_sender: "Sender | None"

    def __call__(self) -> None:
        """Ctrl-C passes a worker by until the program's own initializer runs, as on one machine."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        initializer, args = self._set_up()
        with contextlib.suppress(KeyboardInterrupt):
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if initializer is not None:
            _globals.initialize(initializer, args)

    def _set_up(self) -> tuple[Callable[..., object] | None, tuple[Any, ...]]:
        _worker.place = self.place
        setup: Setup = _covey.Snapshot(self.locator).load()[0]
        for name, value in setup.environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        os.environ["MPI4PY_RC_INITIALIZE"] = "0"  # or an import would join the job as this rank
        _worker.limit_threads(self.native_threads)
        _prepare(setup)
        definitions, variables, initializer, args = pickle.loads(
            setup.stream, buffers=setup.buffers
        )
        _globals.adopt({**definitions, **variables})
        _class_tokens.forget_tokens(definitions.values())
        if self.log_sender:
            self.log_sender.install()
        return initializer, args


def _prepare(setup: Setup) -> None:
    data = setup.preparation
    data["sys_path"] += [each for each in sys.path if each not in data["sys_path"]]
    if not (setup.needs_folder or os.path.isdir(data["dir"])):
        del data["dir"]
    process: Any = multiprocessing.current_process()
    process._inheriting = True  # a script with no guard then gets the standard error
    try:
        multiprocessing.spawn.prepare(data)
    finally:
        del process._inheriting
