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


def under_way() -> frozenset[str]:
    return frozenset(_locks.copy())


def await_others(enclosing: frozenset[str]) -> None:
    """Waits a while for all imports but those that enclose the use of the pool."""
    deadline = time.monotonic() + _PATIENCE
    while not under_way() <= enclosing and time.monotonic() < deadline:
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
