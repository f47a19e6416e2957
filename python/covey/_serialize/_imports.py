"""Forking a worker during an import.

The child has that module's lock and half of the module, and nothing that would finish it.
"""

import importlib._bootstrap
import sys
import threading
from typing import Any

_locks: dict[str, Any] = importlib._bootstrap._module_locks  # type: ignore[attr-defined]


def under_way() -> frozenset[str]:
    """The modules that are being imported. When a pool starts, they may enclose its whole life."""
    return frozenset(_locks.copy())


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
