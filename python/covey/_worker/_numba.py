"""Giving Numba a default number of threads, without starting them and without a ceiling.

Numba's public means do one or the other. NUMBA_NUM_THREADS is the most that set_num_threads() will
accept. set_num_threads() starts the threading layer, and under GNU OpenMP no forked child of the
process can run parallel code after that. So the number is set when Numba itself starts the layer.
"""

import importlib.machinery
import sys
from collections.abc import Sequence
from typing import Any

_MODULE = "numba.np.ufunc.parallel"

_threads = 0


def running_threads() -> int | None:
    """None unless the threading layer has started."""
    module: Any = sys.modules.get(_MODULE)
    return module.get_num_threads() if getattr(module, "_is_initialized", False) else None


def set_default(threads: int) -> None:
    """Numba may be running, imported, or yet to be imported."""
    global _threads
    is_inherited, _threads = _threads > 0, threads  # a forked worker's own pool finds the hooks set
    module = sys.modules.get(_MODULE)
    if running_threads() is not None:
        _set_threads(module)
    elif module and not is_inherited:
        _hook_start(module)
    elif not is_inherited:
        sys.meta_path.insert(0, _Finder())


def _set_threads(module: Any) -> None:
    module._set_num_threads(min(_threads, module.NUM_THREADS))


def _hook_start(module: Any) -> None:
    """A release of Numba that has no such function never calls this one, and keeps its threads."""
    load: Any = vars(module).get("_load_threading_functions")

    def load_and_set(library: object) -> None:
        load(library)
        _set_threads(module)

    module._load_threading_functions = load_and_set


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        _hook_start(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec and type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
            return spec
        return None
