"""Giving a worker on any rank what it would have had from the program on rank 0.

Every worker is a fresh interpreter, since a fork is not safe after MPI_Init. It then either runs
the script again, as under spawn, or gets a copy of the script's definitions, of the globals that
they name and of the variables of the program's own modules, which stands for a fork.
"""

import contextlib
import dataclasses
import multiprocessing
import multiprocessing.spawn
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _covey, _this_worker
from .._launch._launcher import RUN_THE_SCRIPT_AGAIN
from .._launch._preparation import SCRIPT_KEYS, preparation_data
from .._serialize import _by_value, _globals, _pickling
from .._serialize._call_pickler import CallPickler, result_dumps
from .._serialize._inspection import ATOMS, is_over_shared_mapping, reach
from .._serialize._main_module import InheritedNames
from .._serialize._per_worker import PerWorker
from .._serialize._shares import Shared
from .._serialize._signals import is_interruption
from .._worker import _worker
from .._worker._native_threads import Limit
from . import _own_modules
from ._refusals import ClusterPickler, check

if TYPE_CHECKING:
    from .._worker._forwarding import Sender


class Request(NamedTuple):
    """What a pool asks for its workers. The last four are the arguments of MPIPoolExecutor."""

    start_method: str  # which the workers imitate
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
    modules: dict[str, _own_modules.ModuleState]


def _read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


class _SetupPickler(ClusterPickler):
    stands_for_fork = False

    def dumps_whole(self, value: Any) -> tuple[bytes, list[Any]]:
        buffers = _pickling.Buffers()
        return _pickling.dumps_with(self._reduce_for_setup, value, buffers), list(buffers)

    def _reduce_for_setup(self, value: Any) -> Any:
        if self.stands_for_fork and is_over_shared_mapping(value):
            return _read_only, (sys.modules["numpy"].array(value),)  # a write would be lost
        if type(value) not in (Shared, PerWorker):
            return self.reduce_any(value)
        check(value)
        return value.__reduce__()  # a handle needs a task to hold it

    def can_dump(self, value: Any) -> bool:
        began = time.monotonic()
        try:
            self.dumps_whole(value)
        except Exception as error:
            if is_interruption(error, time.monotonic() - began, self.dumps_whole, value):
                raise
            return False
        return True


def _definitions(pickler: CallPickler) -> dict[str, Any]:
    """A function that is under way, such as main(), is no task, and its data need not travel.

    Other names for what travels come too, so that a sentinel is still the object that a default
    argument holds.
    """
    under_way = {frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())}
    main = vars(sys.modules["__main__"]).copy()
    definitions = {
        name: value
        for name, value in main.items()
        if pickler.goes_by_value(value)
        and (value.__module__, value.__qualname__) == ("__main__", name)
        and getattr(value, "__code__", None) not in under_way
    }
    named = {each.name: each.value for each in reach(definitions.values(), "__main__".__eq__)}
    members = _globals.members_of({"__name__": "__main__", **definitions})
    travelling = {id(each) for each in (*named.values(), *members) if type(each) not in ATOMS}
    return definitions | {
        name: value
        for name, value in main.items()
        if id(value) in travelling and name not in named and not callable(value)
    }


def _preparation(request: Request) -> dict[str, Any]:
    data = preparation_data(request.start_method in RUN_THE_SCRIPT_AGAIN)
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
    packer.stands_for_fork = request.start_method == "fork"
    runs_script = request.start_method in RUN_THE_SCRIPT_AGAIN
    packer.inherited = InheritedNames(forks=False, runs_script=runs_script)
    rest = dict(request.globals), request.initializer, tuple(request.initargs)
    if request.initializer is not None:
        packer.note_initializer(request.initializer, rest[2])
    definitions = _definitions(packer) if packer.stands_for_fork else {}
    whole, began = (definitions, *rest), time.monotonic()
    try:
        stream, buffers = packer.dumps_whole(whole)
    except Exception as error:
        seconds = time.monotonic() - began
        if not definitions or is_interruption(error, seconds, packer.dumps_whole, whole):
            raise
        # One that is left out goes by value, so a call of it fails with the cause.
        definitions = {name: each for name, each in definitions.items() if packer.can_dump(each)}
        stream, buffers = packer.dumps_whole((definitions, *rest))

    reached = reach(definitions.values(), "__main__".__eq__)
    packer.inherited.add({each.name: each.value for each in reached if each.module == "__main__"})
    packer.inherited.add(definitions)
    modules = {}
    if packer.stands_for_fork:  # a handler's exception would pass for a variable's refusal
        modules = _covey.call_uninterrupted(_own_modules.collect, packer.dumps_whole)
    pickler.note_workers(packer.inherited)
    if request.initializer is not None:
        pickler.note_initializer(request.initializer, rest[2])
    now = {**dict.fromkeys(first_environment), **os.environ}
    changes = {name: value for name, value in now.items() if value != first_environment.get(name)}
    changes.update(request.env)
    needs_folder = request.wdir is not None or os.getcwd() != first_folder
    return Setup(_preparation(request), needs_folder, changes, stream, buffers, modules)


def snapshot_of(setup: Setup) -> Any:
    """On a rank. Its workers map this, so they share the pages of large arrays."""

    def out_of_band(part: Any) -> Any:
        return part._replace(buffers=[pickle.PickleBuffer(each) for each in part.buffers])

    modules = {name: out_of_band(state) for name, state in setup.modules.items()}
    return _covey.snapshot(
        out_of_band(setup)._replace(modules=modules), result_dumps(is_local=False)
    )


@dataclasses.dataclass
class WorkerSetup:
    """The initializer of a rank's workers. The rank keeps the snapshot."""

    place: str
    first_indexes: tuple[int, int]  # of the rank's first worker: in the pool, and on its machine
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
        me = _this_worker.of_process
        assert me
        me.index, me.local_index = (first + me.index for first in self.first_indexes)
        setup: Setup = _covey.load_snapshot(_covey.Snapshot(self.locator))[0]
        for name, value in setup.environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        os.environ["MPI4PY_RC_INITIALIZE"] = "0"  # or an import would join the job as this rank
        _worker.limit_threads(self.native_threads)
        _prepare(setup)
        if any(key in setup.preparation for key in SCRIPT_KEYS):  # it may have set its own numbers
            _worker.limit_threads(self.native_threads)
        sys.meta_path.insert(0, _own_modules.Importer(setup.modules))
        definitions, variables, initializer, args = pickle.loads(
            setup.stream, buffers=setup.buffers
        )
        for namespace in _globals.namespace_for("__main__"), vars(sys.modules["__main__"]):
            namespace.update({**definitions, **variables})
        _globals.keep_loans()
        _by_value.send_back_by_name(definitions.values())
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
