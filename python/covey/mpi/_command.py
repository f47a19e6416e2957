"""python -m covey --mpi: every process pool of rank 0's program gets the workers of all ranks."""

import contextlib
import functools
import sys
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import _covey
from .._core import _processes
from . import _extension, _launch
from ._setup import Request

if TYPE_CHECKING:
    from ._job import Job

# A script that counts its CPUs finds one, if each rank is bound to a core.
_ONE_WORKER = "this pool asks for one worker and gets one; with no size it would get the job's CPUs"


def core_on_ranks(job: "Job", workers: int | None, **options: Any) -> _processes.ProcessCore:
    """Stands for ProcessCore(**options)."""
    request = Request(options["start_method"], options["initializer"], options["initargs"])
    return job.new_core(workers, request, **options)


def _new_core(job: "Job", is_single: bool, **options: Any) -> _processes.ProcessCore:
    """A program may count on the order and the state of one worker. Its children have no ranks."""
    if not job.is_open:
        return _processes.ProcessCore(**options)
    if is_single and _covey.usable_cpus() == 1 < sum(job.workers_for(None)):
        warnings.warn(_ONE_WORKER, RuntimeWarning, stacklevel=1)
    return core_on_ranks(job, 1 if is_single else None, **options)


@contextlib.contextmanager
def on_rank_0(workers_per_rank: int | None) -> Iterator[None]:
    """The other ranks serve until the program has ended, and exit without entering."""
    try:
        job = _extension.world(workers_per_rank)
    except (ImportError, RuntimeError) as error:
        if isinstance(error, ImportError):
            _launch.greet()
        sys.exit(f"python -m covey --mpi: {error}" if getattr(error, "is_root", True) else 1)
    _processes.new_core = functools.partial(_new_core, job)
    _processes.spread_size = lambda: sum(job.workers_for(None)) if job.is_open else None
    try:
        yield
    except SystemExit as error:
        if error.code not in (None, 0):
            job.abandon()
        raise
