"""Where the program's process pools get their workers: on this machine, or on MPI's ranks."""

import contextlib
from typing import Any

from ._processes import ProcessCore


class CoreFactory:
    """Makes cores whose workers are on this machine. python -m covey --mpi installs a subclass."""

    def new_core(self, is_single: bool, **options: Any) -> ProcessCore:
        """`is_single` says that the program has asked for exactly one worker."""
        return ProcessCore(**options)

    def imposed_size(self) -> int | None:
        """The size of every pool but a single worker's, or None if each gets what it asks for."""
        return None

    def lock(self) -> contextlib.AbstractContextManager[Any]:
        """An executor holds this while it makes its core, in case two threads submit at once.

        A local core needs no lock: it has no workers yet, so a spare one is simply closed.
        """
        return contextlib.nullcontext()


_current = CoreFactory()


def current() -> CoreFactory:
    return _current


def install(factory: CoreFactory) -> None:
    global _current
    _current = factory
