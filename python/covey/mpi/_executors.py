"""The executors of mpi4py.futures, on covey's engine."""

import functools
import multiprocessing
import operator
import os
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

from .. import _covey
from .._api._executor import ProcessPoolExecutor
from .._api._executor_methods import MapOptions
from .._checkpoint._checkpoint import CheckpointOption
from .._core import _options
from .._core._core import Core
from .._core._processes import ProcessCore
from . import _extension
from ._setup import Request

if TYPE_CHECKING:
    from ._job import Job

T = TypeVar("T")
Pairs: TypeAlias = Mapping[str, T] | Iterable[tuple[str, T]]

_NOT_TAKEN = {
    "mp_context": "its argument main says whether workers run the script again",
    **dict.fromkeys(("python_exe", "python_args", "mpi_info"), "mpiexec starts all the ranks"),
}


class MPIPoolExecutor(ProcessPoolExecutor):
    """A ProcessPoolExecutor whose workers are on every rank of the MPI job.

    Only rank 0 gets past the first one that a program makes. The other ranks serve from then on,
    and exit when rank 0 does.

    Args:
        max_workers: The number on all ranks together. Default: one for each of the job's CPUs.
        initializer: Called in each worker before its first task, with `initargs` and `initkwargs`.
        globals: Variables to set in the workers' `__main__`.
        main: Whether each worker runs the script again, as far as `if __name__ == "__main__"` lets
            it. Otherwise it gets a copy of the script's definitions, and of the globals that they
            name.
        path: Folders to append to the workers' sys.path.
        wdir: The workers' working folder.
        env: Variables to set in the workers' environment.
        options: Those of covey.ProcessPoolExecutor, such as `time_limit` or `retries`.
    """

    __module__ = "covey.mpi"

    def __init__(
        self,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        initkwargs: Mapping[str, Any] | None = None,
        globals: Pairs[Any] | None = None,
        main: bool = True,
        path: Iterable[str | os.PathLike[str]] | None = None,
        wdir: str | os.PathLike[str] | None = None,
        env: Pairs[str] | None = None,
        **options: Any,
    ) -> None:
        total = _options.bound("max_workers", max_workers) or None
        for hint in "use_pkl5", "backoff":  # they tune mpi4py, and change no result
            options.pop(hint, None)
        for name in options.keys() & _NOT_TAKEN:
            raise TypeError(f"an MPIPoolExecutor has no option {name}: {_NOT_TAKEN[name]}")
        if isinstance(path, str):
            raise TypeError(f"path must be a list of folders, not {path!r}")
        variables = dict(env or ())
        if not all(isinstance(text, str) for pair in variables.items() for text in pair):
            raise TypeError("the names and values in env must be strings")
        super().__init__(1, multiprocessing.get_context("spawn"), initializer, initargs, **options)
        if initializer is not None and initkwargs:
            initializer = functools.partial(initializer, **initkwargs)
        self._request = Request(
            "spawn" if main else "fork",
            initializer,
            tuple(initargs),
            dict(globals or ()),
            tuple(os.fspath(each) for each in path or ()),
            None if wdir is None else os.fspath(wdir),
            variables,
        )
        self._total = total
        self._job = self._find_job()
        self._max_workers = sum(self._job.workers_for(total))

    def _find_job(self) -> "Job":
        return _extension.world()

    def _worker_setup(self) -> tuple[object, ...]:
        request = self._request
        variables = (request.globals, request.env) if request.globals or request.env else ()
        return request.initializer, request.initargs, *variables

    def _open_submitter(self, core: Core | None = None) -> _covey.Submitter:
        with self._job.lock():
            return super()._open_submitter(core)

    def _make_core(self, **options: Any) -> ProcessCore:
        return self._job.new_core(self._total, self._request, **options)

    @property
    def num_workers(self) -> int:
        """The number of workers, or 0 once the pool is shut down or broken."""
        return 0 if self._shutdown_thread else self._max_workers

    def bootup(self, wait: bool = True) -> Self:
        """Start the workers now. Whatever `wait` is, only start() waits for their initializer."""
        if self._core.closed:
            raise RuntimeError("cannot bootup after shutdown")
        return self

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        unordered: bool = False,
        progress: bool = False,
        return_exceptions: bool = False,
        checkpoint: CheckpointOption = None,
    ) -> Iterator[T]:
        """As in any executor of covey's. With `unordered`, results come as their calls end."""
        options = MapOptions(
            timeout, chunksize, buffersize, progress, return_exceptions, checkpoint, unordered
        )
        return self._checked_map(fn, iterables, options)

    def starmap(
        self,
        fn: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        unordered: bool = False,
        *,
        progress: bool = False,
        return_exceptions: bool = False,
        checkpoint: CheckpointOption = None,
    ) -> Iterator[T]:
        """Like map(), where each item holds the arguments of a call."""
        options = MapOptions(
            timeout, chunksize, buffersize, progress, return_exceptions, checkpoint, unordered
        )
        return self._checked_map(fn, (iterable,), options._replace(starred=True))


class _OnJob(MPIPoolExecutor):
    def __init__(self, job: "Job", **options: Any) -> None:
        self._job = job
        super().__init__(**options)

    def _find_job(self) -> "Job":
        return self._job


class MPICommExecutor:
    """A context manager that every rank of `comm` enters: mpi4py's, or else all ranks.

    It gives `root` an MPIPoolExecutor with these options, in which `main` defaults to False. The
    other ranks serve until the root leaves the block, and then enter it with None.
    """

    __module__ = "covey.mpi"

    def __init__(self, comm: Any = None, root: int = 0, **options: Any) -> None:
        if comm is not None and not hasattr(comm, "py2f"):
            raise TypeError(f"comm must be a communicator of mpi4py, not {comm!r}")
        if comm is not None and (not comm or comm.Is_inter()):
            raise ValueError("comm must be an intracommunicator")
        self._comm = comm
        self._root = operator.index(root)
        self._options = {"main": False, **options}
        self._own_job: Job | None = None
        self._executor: MPIPoolExecutor | None = None

    def __enter__(self) -> MPIPoolExecutor | None:
        if self._executor is not None:
            raise RuntimeError("this MPICommExecutor has been entered already")
        _extension.load()
        from . import _job

        if job := _job.current():
            job.check_serves(self._comm, self._root)
        else:
            job = _job.of_communicator(self._comm, self._root)
            if not job.is_root:
                job.serve()
                return None
            self._own_job = job
        try:
            self._executor = _OnJob(job, **self._options)
        except BaseException:
            self._close_job()
            raise
        return self._executor

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: types.TracebackType | None,
    ) -> None:
        executor, self._executor = self._executor, None
        try:
            if executor is not None:
                executor.__exit__(exc_type, exc_val, exc_tb)
        finally:
            self._close_job()

    def _close_job(self) -> None:
        job, self._own_job = self._own_job, None
        if job is not None:
            job.close()
