"""Dealing with the launcher of Open MPI, MPICH or Slurm, where there is no MPI to do it."""

import contextlib
import os
import select
import socket

# An mpiexec may run inside an srun, so Slurm's come last.
_RANK = "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"
_SIZE = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"

_PATIENCE = 5.0  # seconds, for the launcher's answer


def _first_of(names: tuple[str, ...], default: str) -> str:
    return next(filter(None, map(os.environ.get, names)), default)


def place() -> str:
    """This rank and its host."""
    return f"rank {_first_of(_RANK, '0')} on {socket.gethostname()}"


def check_size(ranks: int) -> None:
    """Under another MPI's launcher each process is a job of one, and would run the whole script."""
    if ranks == 1 and (launched := _first_of(_SIZE, "1")) != "1":
        raise RuntimeError(
            f"{place()} is one of {launched} processes, but its MPI sees no other; use the mpiexec"
            " of the MPI that covey was built with, or the srun --mpi option that suits it"
        )


def greet() -> None:
    """For a rank that exits before MPI has started.

    MPICH's launcher ends the job only for one that has greeted it, in the words of PMI-1. The
    others would wait for ever.
    """
    with contextlib.suppress(KeyError, ValueError, OSError):
        descriptor = int(os.environ["PMI_FD"])
        os.write(descriptor, b"cmd=init pmi_version=1 pmi_subversion=1\n")
        select.select([descriptor], [], [], _PATIENCE)
