"""Telling a signal handler's exception from a failure of the code that it interrupted.

Calls are pickled, and outcomes unpickled, in the program's own threads. What a handler raises there
is for the program, and must not become the outcome of the task at hand.
"""

import inspect
import threading
import traceback
from types import FrameType


def is_interruption(error: BaseException) -> bool:
    if threading.get_ident() != threading.main_thread().ident:
        return False
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, KeyboardInterrupt) or any(map(_is_handler, frames))


def _is_handler(frame: FrameType) -> bool:
    """A handler, whatever wraps it, is given the frame that it interrupts."""
    names, rest, _, values = inspect.getargvalues(frame)
    arguments = [values.get(name) for name in names]
    if rest and type(values.get(rest)) is tuple:
        arguments += values[rest]
    return frame.f_back is not None and any(each is frame.f_back for each in arguments)
