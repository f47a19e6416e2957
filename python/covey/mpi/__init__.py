"""Process pools whose workers are on every rank of an MPI job. docs/cluster.md is the manual."""

from ._executors import MPICommExecutor, MPIPoolExecutor

__all__ = ["MPICommExecutor", "MPIPoolExecutor"]
