"""Parses in another process, with limits, to learn whether this one would survive it.

Clang recurses over what is nested, on a stack of fixed size, and cannot be interrupted. The other
process runs this file alone, so it imports nothing of Treadle's.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

SECONDS = 10  # of processor time
_BYTES = 4 * 2**30
_GAVE_UP = 3


class Request(NamedTuple):
    """The arguments of `cindex.Index.parse`."""

    path: str
    arguments: Sequence[str]
    files: Sequence[tuple[str, str | bytes]]
    options: int


def survives(request: Request) -> bool:
    """A trial that cannot be made is no evidence against the text."""
    from clang import cindex

    if not sys.executable or getattr(sys, "frozen", False):
        return True
    given = pickle.dumps((sys.path, cindex.conf.get_filename(), SECONDS, tuple(request)))
    command = [sys.executable, "-I", "-S", __file__]
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=12 * SECONDS)
    except subprocess.TimeoutExpired:
        return False
    except OSError:
        return True
    return done.returncode in (0, 1)  # 1 is an error of Python's


def _give_up_after(seconds: float) -> None:
    while time.process_time() < seconds:
        time.sleep(0.1)
    os._exit(_GAVE_UP)


def _main() -> None:
    folders, library, seconds, request = pickle.load(sys.stdin.buffer)
    sys.path += folders
    from clang import cindex

    if sys.platform == "win32":
        threading.Thread(target=_give_up_after, args=(seconds,), daemon=True).start()
    else:
        import resource

        most = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: seconds, resource.RLIMIT_AS: _BYTES}
        for kind, value in most.items():
            with suppress(ValueError, OSError):  # it is lower already, or not enforced here
                resource.setrlimit(kind, (value, value))
    cindex.Config.set_library_file(library)
    try:
        cindex.Index.create().parse(*request)
    except cindex.TranslationUnitLoadError:
        sys.exit(_GAVE_UP)


if __name__ == "__main__":
    _main()
