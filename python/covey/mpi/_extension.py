"""Loading MPI, which only a rank needs: a worker may import covey.mpi too."""

import importlib.util
import sys
from typing import TYPE_CHECKING

from .._worker import _worker
from . import _launch

if TYPE_CHECKING:
    from ._job import Job

_HOW_TO_INSTALL = """\
the covey of {place} was installed without MPI. With your site's mpicc in PATH, run this in \
covey's source folder:
    {python} -m pip install --config-settings=cmake.define.COVEY_MPI=ON ."""


def load() -> None:
    """Raises unless this process can be a rank."""
    if _worker.place:
        raise RuntimeError(
            "a worker cannot open a pool on MPI; the script needs `if __name__ == '__main__':`"
        )
    if getattr(sys.modules.get("mpi4py.futures._core"), "SharedPool", None) is not None:
        raise RuntimeError(
            "python -m mpi4py.futures keeps the other ranks for itself; use python -m covey --mpi"
        )
    if importlib.util.find_spec("covey._covey_mpi") is None:
        raise ImportError(_HOW_TO_INSTALL.format(place=_launch.place(), python=sys.executable))
    try:
        importlib.import_module("covey._covey_mpi")
    except ImportError as error:
        raise ImportError(f"{_launch.place()} cannot load its MPI library: {error}") from None


def world(workers_per_rank: int | None = None) -> "Job":
    load()
    from . import _job

    return _job.world(workers_per_rank)
