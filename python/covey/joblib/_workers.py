"""The pool that stays from one Parallel to the next, and how its workers start."""

import functools
from typing import Any, NamedTuple

from joblib.externals.loky.backend.context import LokyContext

from .._api._executor import ProcessPoolExecutor
from .._core import _factory, _options
from ._batches import Initializer


class Settings(NamedTuple):
    workers: int
    max_nbytes: float  # the largest array that is read anew for each batch
    variables: dict[str, str]  # for the environment of a new interpreter
    options: dict[str, Any]  # for ProcessPoolExecutor


class Pool:
    """An executor that has started, and the settings that it serves."""

    def __init__(self, settings: Settings) -> None:
        options = dict(settings.options)
        context = options.pop("mp_context", None)
        call, args = options.pop("initializer", None), options.pop("initargs", ())
        _options.check_initializer(call)
        initializer = Initializer(
            None if call is None else functools.partial(call, *args), reseeds=context is not None
        )
        if context is None:
            context = LokyContext()  # a new interpreter that does not run the script again
            context.Process = functools.partial(context.Process, env=settings.variables)
        self.settings = settings
        self.executor = ProcessPoolExecutor(settings.workers, context, initializer, **options)
        # All at once, so that they have one folder and environment, and before joblib reads its
        # input, which may start threads.
        self.executor._start_workers()

    def serves(self, settings: Settings) -> bool:
        try:
            return not self.executor._core.closed and settings == self.settings
        except (TypeError, ValueError, RuntimeError):  # initargs has other arrays or tensors
            return False

    def try_adapt(self, settings: Settings) -> bool:
        """Has it serve these settings, if its workers would have started the same way."""
        own = self.settings
        if not self.serves(settings._replace(workers=own.workers, max_nbytes=own.max_nbytes)):
            return False
        if not _factory.current().imposed_size():  # on MPI, every pool has the size of the job
            self.executor.resize(settings.workers)
        self.settings = settings
        return True
