"""Python runs a signal's handler only in the main thread, and only between calls of native code."""

from __future__ import annotations

import os
import signal
import threading

# The public `signal.getsignal` looks for an enum member, which takes a microsecond.
_handler_of = getattr(signal, "_signal", signal).getsignal

# Libraries handle these two as a matter of course, and nothing is lost if they have to wait.
_PATIENT = ("SIGCHLD", "SIGWINCH")
_EVENTS = ("CTRL_C_EVENT", "CTRL_BREAK_EVENT")  # Windows lists them, but they have no handlers
_OTHERS = [int(each) for each in signal.Signals if each.name not in ("SIGINT", *_PATIENT, *_EVENTS)]
# On Windows, Jupyter interrupts with no signal that native code could catch.
_IS_SIGINT_SIMULATED = "JPY_INTERRUPT_EVENT" in os.environ
_SIGINT = int(signal.SIGINT)


def signal_may_need_python() -> bool:
    """Whether this thread must stay out of long native calls, for the program's own handlers."""
    if threading.get_ident() != threading.main_thread().ident:
        return False
    on_ctrl_c = _handler_of(_SIGINT)
    if callable(on_ctrl_c) and (
        _IS_SIGINT_SIMULATED or on_ctrl_c is not signal.default_int_handler
    ):
        return True
    return any(map(callable, map(_handler_of, _OTHERS)))


def ctrl_c_interrupts() -> bool:
    """Whether Ctrl-C raises KeyboardInterrupt in this thread."""
    is_main = threading.get_ident() == threading.main_thread().ident
    return is_main and _handler_of(_SIGINT) is signal.default_int_handler


def raised_by_handler(error: BaseException) -> bool:
    """Whether a signal's handler raised it, in the middle of code that it says nothing about."""
    from traceback import walk_tb

    handlers = map(_handler_of, (_SIGINT, *_OTHERS))
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    return any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__))
