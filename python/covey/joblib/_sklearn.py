"""A fit whose worker is killed counts, in a search or a cross-validation, as one that raised.

Parallel gives up at the first error. scikit-learn goes on after a failed fit only because its task
catches the exception, and a task whose process has died catches nothing.
"""

import copy
import functools
from typing import Any, NoReturn

from .._errors import MemoryLimitExceeded, TimeLimitExceeded, WorkerDied


def has_fit(calls: Any) -> bool:
    function = calls.items[0][0] if getattr(calls, "items", None) else None
    return (
        getattr(function, "__name__", None) == "_fit_and_score"
        and getattr(function, "__module__", None) == "sklearn.model_selection._validation"
    )


def as_failed_fit(calls: Any, error: BaseException) -> Any:
    """The same call with an estimator whose fit() raises the error, or None if that stands."""
    is_kill = isinstance(error, WorkerDied | TimeLimitExceeded | MemoryLimitExceeded)
    if not (is_kill and has_fit(calls)):
        return None
    function, args, kwargs = calls.items[0]
    if len(calls.items) > 1 or not args or kwargs.get("error_score") == "raise":
        return None
    failing = copy.copy(calls)
    failing.items = [(functools.partial(_call_failing, error, function), args, kwargs)]
    return failing


def _call_failing(
    error: BaseException, function: Any, estimator: Any, /, *args: Any, **kw: Any
) -> Any:
    def fit(*_: object, **__: object) -> NoReturn:
        del estimator.fit
        raise error

    estimator.fit = fit
    return function(estimator, *args, **kw)
