"""The machine, as Linux and its control groups describe it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress


def cpu_count() -> int:
    """Those that affinity and the container's quota allow."""
    allowed = len(os.sched_getaffinity(0))
    return min(allowed, quota() or allowed)


def quota(root: str = "/") -> int | None:
    """The CPUs' worth of time that the tightest control group allows, rounded up."""
    shares = []
    for folder in _control_groups(root, "cpu"):
        fields = _read(folder, "cpu.max").split()
        fields = fields or [_read(folder, "cpu.cfs_quota_us"), _read(folder, "cpu.cfs_period_us")]
        with suppress(ValueError, ZeroDivisionError):
            time, period = map(int, fields)
            shares += [math.ceil(time / period)] if time > 0 else []
    return min(shares, default=None)


def memory_bytes(root: str = "/") -> int:
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _control_groups(root, "memory"):
        text = _read(folder, "memory.max") or _read(folder, "memory.limit_in_bytes")
        sizes += [int(text)] if text.isdecimal() else []
    return min(sizes)


def processor_name() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return f"{os.uname().machine} CPU"


def _control_groups(root: str, controller: str) -> Iterator[str]:
    """The folders of this process's groups and their parents, in versions 1 and 2."""
    for line in _read(root, "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = [part for part in path.split("/") if part]
            for depth in range(len(parts) + 1):
                yield os.path.join(root, "sys/fs/cgroup", controllers, *parts[:depth])


def _read(folder: str, name: str) -> str:
    with suppress(OSError), open(os.path.join(folder, name)) as file:
        return file.read().strip()
    return ""
