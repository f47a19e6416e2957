"""Forking a worker while another thread imports.

The child has that module's lock and half of the module, but not the thread that would finish it.
"""

import importlib._bootstrap
import sys
import threading
import time
from typing import Any

_PATIENCE = 2.0

_locks: dict[str, Any] = importlib._bootstrap._module_locks  # type: ignore[attr-defined]


class Imports:
    """Made when a pool starts. The imports under way then may enclose its whole life."""

    def __init__(self) -> None:
        self.enclosing = frozenset(_locks.copy())
        self._not_worth_waiting_for: frozenset[str] = frozenset()

    def wait(self) -> None:
        """Waits a while for a moment without any."""
        deadline = time.monotonic() + _PATIENCE
        while not self._not_worth_waiting_for.issuperset(_locks.copy()):
            if time.monotonic() > deadline:
                self._not_worth_waiting_for = self.enclosing
                return
            time.sleep(0.002)


def abandon_others(enclosing: frozenset[str]) -> None:
    """In the child: lets it import afresh what nobody will finish."""
    for name, reference in _locks.copy().items():
        lock = reference()
        if lock is None or lock.owner == threading.get_ident():
            continue
        del _locks[name]
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if name not in enclosing and getattr(spec, "_initializing", False):
            del sys.modules[name]


def under_way() -> frozenset[str]:
    """The modules that are being imported. When a pool starts, they may enclose its whole life."""
    return frozenset(_locks.copy())
