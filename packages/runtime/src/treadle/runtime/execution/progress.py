"""Tells a person at a terminal what is taking so long."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

QUIET_SECONDS = 2.0


def is_terminal() -> bool:
    with suppress(AttributeError, ValueError):  # it may be None, closed, or a logger's stand-in
        return sys.stderr.isatty()
    return False


@contextmanager
def announced(text: str) -> Iterator[None]:
    """Prints a line if the block is still running after a while. Logs and pipes get none."""
    if not is_terminal():
        yield
        return
    timer = threading.Timer(QUIET_SECONDS, print, [f"treadle: {text}"], {"file": sys.stderr})
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()  # a fork may follow
