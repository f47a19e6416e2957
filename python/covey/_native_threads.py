"""Sharing the CPUs out among the thread pools of the native libraries in a pool's workers."""

import contextlib
import functools
import importlib
import os
import sys
import threading
import warnings
from typing import Any, NamedTuple

from . import _covey

_OPENMP = "OMP_NUM_THREADS"

# The variables that each library reads when it is loaded; the first is its own.
_VARIABLES = {
    "openmp": [_OPENMP],
    "openblas": ["OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", _OPENMP],
    "mkl": ["MKL_NUM_THREADS", _OPENMP],
    "blis": ["BLIS_NUM_THREADS", _OPENMP],
    "numexpr": ["NUMEXPR_NUM_THREADS", "NUMEXPR_MAX_THREADS", _OPENMP],
    "torch": [_OPENMP, "MKL_NUM_THREADS"],
    "numba": ["NUMBA_NUM_THREADS"],
    "rayon": ["RAYON_NUM_THREADS"],
    "polars": ["POLARS_MAX_THREADS"],
}


class Limit(NamedTuple):
    threads: int
    is_chosen: bool  # otherwise it yields to the user's own settings, and raises none

    def apply(self) -> None:
        """Runs in a new worker."""
        libraries = {
            library
            for library, names in _VARIABLES.items()
            if self.is_chosen or not any(os.environ.get(name) for name in names)
        }
        _limit_loaded(libraries, *self)
        if "numba" in sys.modules:
            libraries.discard("numba")  # it refuses to compile once its variable has changed
        os.environ.update({_VARIABLES[library][0]: str(self.threads) for library in libraries})


def limit_for(native_threads: int | None, workers: int, forks: bool) -> Limit | None:
    """None if the workers' libraries are to be left alone."""
    share = max(1, _covey.usable_cpus() // workers)
    if native_threads == 0 or (native_threads is None and share >= (os.cpu_count() or 1)):
        return None
    if forks:
        with contextlib.suppress(Exception):  # a worker tries again, and reports it
            _loaded_libraries(len(sys.modules))  # the workers inherit the answer
    return Limit(native_threads or share, bool(native_threads))


@functools.lru_cache(maxsize=1)
def _loaded_libraries(_modules: int) -> list[Any]:
    """Finding them takes milliseconds, and it is an import that loads one."""
    with warnings.catch_warnings(action="ignore"):
        return list(_import_threadpoolctl().ThreadpoolController().lib_controllers)


def _import_threadpoolctl() -> Any:
    """It sets a variable as it is imported, which is not covey's to set."""
    name = "KMP_DUPLICATE_LIB_OK"
    is_ours = name not in os.environ and "threadpoolctl" not in sys.modules
    try:
        return importlib.import_module("threadpoolctl")
    finally:
        if is_ours:
            os.environ.pop(name, None)


def _limit_loaded(libraries: set[str], count: int, is_chosen: bool) -> None:
    def is_due(present: int | None) -> bool:
        return present is not None and (present > count or (is_chosen and present < count))

    # PyTorch asks OpenMP how many threads it has, so it comes first.
    for name in "torch", "numexpr", "numba":
        module: Any = sys.modules.get(name) if name in libraries else None
        if hasattr(module, "set_num_threads"):
            if name != "numba":
                if is_due(module.get_num_threads()):
                    module.set_num_threads(count)
            elif count < module.config.NUMBA_NUM_THREADS:
                module.set_num_threads(count)

    started = []
    for controller in _loaded_libraries(len(sys.modules)):
        library = controller.internal_api if controller.internal_api in _VARIABLES else "openmp"
        if library in libraries and is_due(controller.num_threads):
            controller.set_num_threads(count)
            if library == "openblas" and controller.threading_layer == "pthreads":
                started.append(controller.dynlib)
    if threading.active_count() == 1:
        _stop_idle_threads(started)


def _stop_idle_threads(libraries: list[Any]) -> None:
    """Any setting has OpenBLAS start a thread for each CPU, and each spins for a tenth of a second.

    Its handler for a fork stops them, after which it starts threads only when it needs them. The
    copy in NumPy 2.6 does not export that handler, so it takes a real fork, which is dearer.
    """
    if all(hasattr(library, "blas_thread_shutdown_") for library in libraries):
        for library in libraries:
            library.blas_thread_shutdown_()
    else:
        _covey.run_fork_handlers()
