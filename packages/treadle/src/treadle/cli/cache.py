"""Show or empty the disk cache of compiled kernels and tuning results.

TREADLE_CACHE_DIR moves the cache. TREADLE_CACHE_SIZE_MB bounds it, and 0 turns it off.
"""

from __future__ import annotations

import argparse

from treadle.core import TreadleError
from treadle.core.text import format_bytes, format_table
from treadle.runtime import cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["info", "clear"])


def run(arguments: argparse.Namespace) -> None:
    found = cache.info()
    if arguments.action == "clear":
        cache.clear()
        left = cache.info()
        if left.kinds:
            raise TreadleError(
                f"{_total(left)} could not be removed from {found.folder}. Check its "
                "permissions, and that no running program is filling it."
            )
        print(f"Removed {_total(found)} from {found.folder}")
        return
    limit = format_bytes(found.limit) if found.limit else "0 (the cache is off)"
    print(f"folder  {found.folder}\nlimit   {limit}\nin use  {_total(found)}")
    if found.kinds:
        rows = [[kind, str(n), format_bytes(size)] for kind, (n, size) in found.kinds.items()]
        print("\n" + format_table(["kind", "entries", "size"], rows, right={"entries", "size"}))


def _total(found: cache.CacheInfo) -> str:
    entries = sum(usage.entries for usage in found.kinds.values())
    size = format_bytes(sum(usage.bytes for usage in found.kinds.values()))
    return f"{entries} {'entry' if entries == 1 else 'entries'} ({size})"
