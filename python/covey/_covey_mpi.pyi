"""The optional extension in python/ext_mpi. A communicator is its Fortran handle."""

from collections.abc import Callable

def initialize() -> tuple[int, int]:
    """Starts MPI until Python has ended, unless it runs. Gives MPI_COMM_WORLD and its size."""

def before_finalize(function: Callable[[], object], /) -> None:
    """Has it called if the program finalises MPI."""

def duplicate(comm: int, root: int, /) -> tuple[int, int, int]:
    """Gives a communicator in which `root` is rank 0, this rank's number there, and its size."""

def free(comm: int, /) -> None: ...
def abort() -> None: ...
def broadcast(comm: int, data: bytes = ..., /) -> bytes:
    """Only rank 0 gives the data."""

def send(comm: int, data: bytes, /) -> None:
    """To rank 0, and returns once that is receiving it. One thread at a time."""

def receive(comm: int, /) -> bytes:
    """From any rank. One thread at a time."""

def coordinate(comm: int, lent: object | None, /) -> object:
    """Rank 0 joins a pool, with its own workers if it has any. Gives a back end for a Core."""

def join(comm: int, lent: object | None, /) -> object:
    """Another rank joins. It must then serve."""

def serve(rank: object, /) -> None:
    """Until the pool has finished."""
