"""Lets a library share a process with another version of itself.

GCC marks the static variables of inline functions as unique, and the dynamic linker then keeps one
copy for the whole process, whatever the library or its version. lavapipe and PoCL come with
different versions of LLVM, so whichever starts second crashes. This makes those symbols weak.

Usage: weaken_unique_symbols.py LIBRARY...
"""

import struct
import sys
from pathlib import Path

DYNAMIC_SYMBOLS = 11  # SHT_DYNSYM
WEAK, UNIQUE = 2, 10  # STB_WEAK, STB_GNU_UNIQUE


def weaken(path: Path) -> None:
    data = bytearray(path.read_bytes())
    if data[:6] != b"\x7fELF\x02\x01":
        sys.exit(f"{path} is not a 64-bit little-endian ELF file")
    table, stride, count = struct.unpack_from("<Q10xHH", data, 40)
    changed = False
    for header in range(table, table + stride * count, stride):
        kind, start, size, step = struct.unpack_from("<4xI16xQQ16xQ", data, header)
        for info in range(start + 4, start + size, step) if kind == DYNAMIC_SYMBOLS else ():
            if data[info] >> 4 == UNIQUE:
                data[info], changed = WEAK << 4 | data[info] & 15, True
    if changed:
        # A new file, since the old one may be a hard link into the package manager's cache.
        fresh = path.with_name(f"{path.name}.new")
        fresh.write_bytes(data)
        fresh.chmod(path.stat().st_mode)
        fresh.replace(path)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        weaken(Path(name).resolve())
