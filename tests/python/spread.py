"""Puts a program's process pools on the ranks. Run under mpiexec, it is pytest: see on_ranks.py."""

from covey._core import _processes
from covey.mpi import _command, _extension


def pools():
    """Only rank 0 returns, and its process pools are on the ranks from then on."""
    job = _extension.world(workers_per_rank=1)

    def new_core(is_single, **options):
        if not job.is_open:  # in a forked child
            return _processes.ProcessCore(**options)
        return _command.core_on_ranks(job, options["size"], **options)

    _processes.new_core = new_core


if __name__ == "__main__":
    pools()
    import pytest

    raise SystemExit(pytest.main())
