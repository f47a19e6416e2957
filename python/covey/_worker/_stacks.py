"""Where a task is: faulthandler writes a worker's stack, and the owner makes a traceback of it."""

import faulthandler
import re
import sys
import threading
import traceback
from collections.abc import Iterable

from .. import _covey

_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?+) in (.*)$', re.MULTILINE)
_THREAD = re.compile(r"^(?=.* \(most recent call first\):$)", re.MULTILINE)
_C_STACK = "\nCurrent thread's C stack trace"  # follows the Python frames, from Python 3.14
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")

# The functions that call a task, in a process and in a thread. What called those is of no interest.
_CALLERS = (("covey/_worker/_worker.py", "_serve"), ("covey/_core/_threads.py", "_work"))


def report_from(worker: object) -> None:
    """Has this worker write its stack for its owner, when it crashes and when it is asked to.

    faulthandler needs no GIL. It passes each signal on to the handler that it has replaced, which
    is the engine's, and that copies the text.
    """
    was_enabled = faulthandler.is_enabled()
    faulthandler.disable()
    faulthandler.unregister(_covey.STACK_SIGNAL)
    fd, handles_faults = _covey.report_stacks(worker, was_enabled)
    if fd >= 0:
        faulthandler.register(_covey.STACK_SIGNAL, fd, all_threads=False, chain=True)
    if handles_faults:
        faulthandler.enable(fd)
    elif was_enabled:
        faulthandler.enable(2)


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[match.lastindex or 0], 16)), text)


def _format(innermost_first: Iterable[tuple[str, int, str]]) -> str:
    frames: list[traceback.FrameSummary] = []
    for file, line, name in innermost_first:
        is_caller = any(file.endswith(path) and name == caller for path, caller in _CALLERS)
        if not (is_caller and frames):  # a built-in function has no frame but its caller's
            frames.append(traceback.FrameSummary(file, line, name))
        if is_caller:
            break
    return "".join(traceback.format_list(frames[::-1]))


def of_dump(dump: bytes) -> str:
    """The thread that got the signal or, if that runs no Python, the main one, which is last.

    Without the GIL, faulthandler writes only the first of these, and does not call it current.
    """
    threads = _THREAD.split(dump.decode("latin-1").partition(_C_STACK)[0])
    thread = next((text for text in threads if text.startswith("Current thread")), threads[-1])
    return _format(
        (_unescape(file), int(line) if line.isdigit() else 0, _unescape(name))
        for file, line, name in _FRAME.findall(thread)
    )


def of_task(task: _covey.Task) -> str:
    """Empty unless the task is running."""
    location = task._locate()
    if isinstance(location, bytes):
        return of_dump(location)
    idents = [
        thread.ident
        for thread in threading.enumerate()
        if location and thread.native_id == location
    ]
    innermost = sys._current_frames().get(idents[0] or 0) if idents else None
    frames = [
        (frame.f_code.co_filename, line or 0, frame.f_code.co_name)
        for frame, line in (traceback.walk_stack(innermost) if innermost else ())
    ]
    return _format(frames) if task._running() else ""
