"""Puts a program's process pools on the ranks. Run under mpiexec, it is pytest: see on_ranks.py."""

from covey._core import _factory
from covey.mpi import _command, _extension


class AsAsked(_command.RankFactory):
    """Each pool gets the size that its test asks for, and not the job's."""

    def _workers(self, is_single, size):
        return size

    def imposed_size(self):
        return None


def pools():
    """Only rank 0 returns, and its process pools are on the ranks from then on."""
    _factory.install(AsAsked(_extension.world(workers_per_rank=1)))


if __name__ == "__main__":
    pools()
    import pytest

    raise SystemExit(pytest.main())
