"""Turns pyopencl's errors into Treadle's."""

from __future__ import annotations

import pyopencl as cl

from treadle.core import LaunchError, OutOfMemoryError, TreadleError

_NO_ROOM = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)
_TOO_LARGE = (
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.INVALID_WORK_GROUP_SIZE,
    cl.status_code.INVALID_WORK_ITEM_SIZE,
    cl.status_code.INVALID_GLOBAL_WORK_SIZE,
)


def translated(error: cl.Error, action: str) -> TreadleError:
    message = f"OpenCL could not {action}: {error}."
    if error.code in _NO_ROOM:
        return OutOfMemoryError(f"{message} Free some arrays, or use smaller ones.")
    if error.code in _TOO_LARGE:
        return LaunchError(f"{message} Use a smaller block or grid, or less shared memory.")
    return TreadleError(message)
