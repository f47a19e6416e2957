"""python -m covey --mpi: every process pool of rank 0's program gets the workers of all ranks."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import _covey
from .._core import _factory
from .._core._processes import ProcessCore
from . import _extension, _launch
from ._setup import Request

if TYPE_CHECKING:
    from ._job import Job

# A script that counts its CPUs finds one, if each rank is bound to a core.
_ONE_WORKER = "this pool asks for one worker and gets one; with no size it would get the job's CPUs"


class RankFactory(_factory.CoreFactory):
    """Puts pools on the job's ranks. A forked child has no ranks, so its pools are local."""

    def __init__(self, job: "Job") -> None:
        self._job = job

    def new_core(self, is_single: bool, **options: Any) -> ProcessCore:
        if not self._job.is_open:
            return super().new_core(is_single, **options)
        request = Request(options["start_method"], options["initializer"], options["initargs"])
        return self._job.new_core(self._workers(is_single, options["size"]), request, **options)

    def _workers(self, is_single: bool, _size: int) -> int | None:
        """None for all that the job has. A program may rely on one worker's order and state."""
        if is_single and _covey.usable_cpus() == 1 < sum(self._job.workers_for(None)):
            warnings.warn(_ONE_WORKER, RuntimeWarning, stacklevel=1)
        return 1 if is_single else None

    def imposed_size(self) -> int | None:
        return sum(self._job.workers_for(None)) if self._job.is_open else None

    def lock(self) -> contextlib.AbstractContextManager[Any]:
        return self._job.lock()


@contextlib.contextmanager
def on_rank_0(workers_per_rank: int | None) -> Iterator[None]:
    """The other ranks serve until the program has ended, and exit without entering."""
    try:
        job = _extension.world(workers_per_rank)
    except (ImportError, RuntimeError) as error:
        if isinstance(error, ImportError):
            _launch.greet()
        sys.exit(f"python -m covey --mpi: {error}" if getattr(error, "is_root", True) else 1)
    _factory.install(RankFactory(job))
    try:
        yield
    except SystemExit as error:
        if error.code not in (None, 0):
            job.abandon()
        raise
