"""Telling a signal handler's exception from a failure of the code that it interrupted.

Calls are pickled, and outcomes unpickled, in the program's own threads. What a handler raises there
is for the program, and must not become the outcome of the task at hand. The exception does not say
where it came from. But handlers run only in the main thread, so what has failed there is done once
more in another: a real failure comes again, and an interruption does not.
"""

import signal
import threading
from collections.abc import Callable
from typing import Any

from ._pickling import LoadsOnlyOnce

# The second try may take so many seconds, and so many times as long as the first.
_PATIENCE = 2.0
_SLOWDOWN = 4


def _has_handlers() -> bool:
    """Whether the program has any of its own. Python's raises only KeyboardInterrupt."""
    handlers = map(signal.getsignal, range(1, signal.NSIG))
    return any(callable(each) and each is not signal.default_int_handler for each in handlers)


def is_interruption(
    error: BaseException, seconds: float, function: Callable[..., object], *args: Any
) -> bool:
    """Whether a handler raised `error`, when function(*args) had run for `seconds` in this thread.

    A second try that outlasts the first by far has passed the place where that failed, or waits
    for a lock that this thread holds. Either way it is the caller who gets the exception.
    """
    if threading.current_thread() is not threading.main_thread():
        return False
    if isinstance(error, KeyboardInterrupt):
        return True
    if isinstance(error, RecursionError | MemoryError | LoadsOnlyOnce):
        return False  # another thread has another stack, and the last is covey's own
    if isinstance(error, Exception) and not _has_handlers():
        return False
    raised: list[type[BaseException]] = []

    def try_again() -> None:
        try:
            function(*args)
        except BaseException as again:
            raised.append(type(again))

    thread = threading.Thread(target=try_again, name="covey-retry", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # the system has no thread to give, or the interpreter is exiting
        try_again()  # a handler is unlikely to raise the same exception here twice
    else:
        thread.join(_PATIENCE + _SLOWDOWN * seconds)
    return raised != [type(error)]
