"""Whether an exception that is leaving a with block is certain to end the program."""

import dis
import inspect
import sys
import threading
from types import CodeType

# Whoever resumes one of these, such as an event loop in C, may keep its exception.
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _handler_at(code: CodeType, offset: int) -> int | None:
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return next((entry.target for entry in entries if entry.start <= offset < entry.end), None)


def ends_program(error: BaseException) -> bool:
    """For an __exit__(): true if it is a failure, and no other try or with lies in its way."""
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return False
    if error.__traceback__ is None or threading.current_thread() is not threading.main_thread():
        return False
    frame = error.__traceback__.tb_frame
    if hasattr(sys, "ps1") or frame.f_code.co_code[frame.f_lasti] != dis.opmap["WITH_EXCEPT_START"]:
        return False
    # The statement has a handler of its own for the call of __exit__(). Others come after that.
    offset = _handler_at(frame.f_code, frame.f_lasti) or frame.f_lasti
    main = vars(sys.modules["__main__"])
    while _handler_at(frame.f_code, offset) is None and frame.f_code.co_flags & _RESUMABLE == 0:
        is_top = frame.f_globals is main and frame.f_code.co_name == "<module>"
        if is_top or frame.f_back is None:
            return is_top
        frame = frame.f_back
        offset = frame.f_lasti
    return False
