"""What the launcher says in the environment: Open MPI's, MPICH's or Slurm's."""

import os
import socket

# An mpiexec may run inside an srun, so Slurm's come last.
_RANK = "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"
_SIZE = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"


def _first_of(names: tuple[str, ...], default: str) -> str:
    return next(filter(None, map(os.environ.get, names)), default)


def place() -> str:
    """This rank and its host, for when there is no MPI to ask."""
    return f"rank {_first_of(_RANK, '0')} on {socket.gethostname()}"


def check_size(ranks: int) -> None:
    """Under another MPI's launcher each process is a job of one, and would run the whole script."""
    if ranks == 1 and (launched := _first_of(_SIZE, "1")) != "1":
        raise RuntimeError(
            f"{place()} is one of {launched} processes, but its MPI sees no other; use the mpiexec"
            " of the MPI that covey was built with, or the srun --mpi option that suits it"
        )
