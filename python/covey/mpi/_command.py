"""python -m covey --mpi: every process pool of rank 0's program gets the workers of all ranks."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import _processes
from .._launcher import RUN_THE_SCRIPT_AGAIN
from . import _extension
from ._setup import Request

if TYPE_CHECKING:
    from ._job import Job


def core_on_ranks(job: "Job", workers: int | None, **options: Any) -> _processes.ProcessCore:
    """Stands for ProcessCore(**options)."""
    runs_script = options["start_method"] in RUN_THE_SCRIPT_AGAIN
    request = Request(runs_script, options["initializer"], options["initargs"])
    return job.new_core(workers, request, **options)


def _new_core(job: "Job", is_single: bool, **options: Any) -> _processes.ProcessCore:
    """A program may count on the order and the state of one worker. Its children have no ranks."""
    if is_single or not job.is_open:
        return _processes.ProcessCore(**options)
    return core_on_ranks(job, None, **options)


@contextlib.contextmanager
def on_rank_0(workers_per_rank: int | None) -> Iterator[None]:
    """The other ranks serve until the program has ended, and exit without entering."""
    try:
        job = _extension.world(workers_per_rank)
    except (ImportError, RuntimeError) as error:
        sys.exit(f"python -m covey --mpi: {error}" if getattr(error, "is_root", True) else 1)
    _processes.new_core = functools.partial(_new_core, job)
    try:
        yield
    except SystemExit as error:
        if error.code not in (None, 0):
            job.abandon()
        raise
