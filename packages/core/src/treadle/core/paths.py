"""Where Treadle keeps its files."""

from __future__ import annotations

import os
import sys
from pathlib import Path


def cache_dir() -> Path:
    """TREADLE_CACHE_DIR, else a folder in the user's cache. It may not exist yet."""
    if chosen := os.environ.get("TREADLE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(base), "treadle")
