"""Zeroed memory straight from the system. A forked child gets its own copy."""

from __future__ import annotations

import ctypes
import mmap
import sys
from contextlib import suppress

if sys.platform == "win32":
    _COMMIT_AND_RESERVE, _READ_WRITE, _RELEASE = 0x3000, 4, 0x8000
    _ARGUMENTS = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint32)
    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.VirtualAlloc.argtypes = (*_ARGUMENTS, ctypes.c_uint32)
    _kernel32.VirtualAlloc.restype = ctypes.c_void_p
    _kernel32.VirtualFree.argtypes = _ARGUMENTS

    class Pages:
        """`mmap` would give shared memory here, which is slower to map and to touch."""

        address = 0
        _free = _kernel32.VirtualFree  # outlives the module's names

        def __init__(self, nbytes: int) -> None:
            size = min(nbytes, sys.maxsize)  # ctypes would drop the high bits
            self.address = _kernel32.VirtualAlloc(None, size, _COMMIT_AND_RESERVE, _READ_WRITE)
            if not self.address:
                raise ctypes.WinError(ctypes.get_last_error())

        def prefer_huge(self) -> None:
            """Windows gives huge pages only to a process with a special privilege."""

        def close(self) -> None:
            address, self.address = self.address, 0
            if address:
                self._free(address, 0, _RELEASE)

        __del__ = close

else:

    class Pages:
        def __init__(self, nbytes: int) -> None:
            self._mapping = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))

        def prefer_huge(self) -> None:
            with suppress(AttributeError, OSError):
                self._mapping.madvise(mmap.MADV_HUGEPAGE)

        def close(self) -> None:
            self._mapping.close()
