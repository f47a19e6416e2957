"""Sharing the CPUs out among the thread pools of the native libraries in a pool's workers."""

import contextlib
import functools
import importlib
import multiprocessing
import os
import sys
import threading
import warnings
from typing import Any, NamedTuple

from .. import _covey
from . import _numba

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
    "opencv": ["OPENCV_FOR_THREADS_NUM"],
}


class Limit(NamedTuple):
    """The number of threads that a worker's libraries start with. A task may ask for more."""

    threads: int
    is_chosen: bool  # otherwise it yields to the user's own settings, and raises none

    def variables(self) -> dict[str, str]:
        """What to add to the environment, for libraries that are yet to be loaded."""
        return {_VARIABLES[name][0]: str(self.threads) for name in self._libraries() - {"numba"}}

    def apply(self) -> None:
        """Runs in a new worker."""
        libraries = self._libraries()
        os.environ.update(self.variables())
        if "numba" in libraries:
            self._limit_numba()
        if "polars" in libraries:
            _limit_polars()
        if "opencv" in libraries:
            self._limit_opencv()
        self._limit_openmp_and_blas(libraries)

    def _libraries(self) -> set[str]:
        """A variable that agrees with the limit may be one of `variables()`, set by the owner."""
        agreeing = "", str(self.threads)
        return {
            library
            for library, names in _VARIABLES.items()
            if self.is_chosen or all(os.environ.get(name, "") in agreeing for name in names)
        }

    def _is_due(self, present: int | None) -> bool:
        if present is None:
            return False
        return present != self.threads if self.is_chosen else present > self.threads

    def _limit_numba(self) -> None:
        """Its variable is a ceiling, which only a choice raises, and only before it is read."""
        if self.is_chosen and "numba" not in sys.modules:
            os.environ["NUMBA_NUM_THREADS"] = str(max(self.threads, len(os.sched_getaffinity(0))))
        running = _numba.running_threads()
        if running is None or self._is_due(running):
            _numba.set_default(self.threads)

    def _limit_opencv(self) -> None:
        """OpenCV reads its variable at its first use, so this is for one that has been used.

        With fewer threads it waits for the others to end, for ever if a fork has lost them.
        0 makes it run serially instead, as it would without them anyway.
        """
        opencv: Any = sys.modules.get("cv2")
        if hasattr(opencv, "getNumThreads") and self._is_due(present := opencv.getNumThreads()):
            is_forked = multiprocessing.get_start_method(allow_none=True) != "spawn"
            opencv.setNumThreads(0 if is_forked and self.threads < present else self.threads)

    def _limit_openmp_and_blas(self, libraries: set[str]) -> None:
        # PyTorch asks OpenMP how many threads it has, so it comes first.
        for name in "torch", "numexpr":
            module: Any = sys.modules.get(name) if name in libraries else None
            if hasattr(module, "set_num_threads") and self._is_due(module.get_num_threads()):
                module.set_num_threads(self.threads)

        started = []
        for controller in _loaded_libraries(len(sys.modules)):
            library = controller.internal_api if controller.internal_api in _VARIABLES else "openmp"
            if library in libraries and self._is_due(controller.num_threads):
                controller.set_num_threads(self.threads)
                if library == "openblas" and controller.threading_layer == "pthreads":
                    started.append(controller.dynlib)
        if threading.active_count() == 1:
            _stop_idle_threads(started)


def limit_for(native_threads: int | None, workers: int, forks: bool) -> Limit | None:
    """None if the workers' libraries are to be left alone."""
    share = max(1, _covey.usable_cpus() // workers)
    if native_threads == 0 or (native_threads is None and share >= (os.cpu_count() or 1)):
        return None
    if forks:
        with contextlib.suppress(Exception):  # a worker tries again, and reports it
            _import_threadpoolctl()  # before the modules are counted, or each worker searches again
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


def _limit_polars() -> None:
    """polars 2 reads its variable when imported, and earlier releases when their threads start."""
    config = getattr(sys.modules.get("polars"), "Config", None)
    if config is not None and hasattr(config, "reload_env_vars"):
        config.reload_env_vars()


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
