"""What the sides of gpu.py share."""

import time

from harness import Case, Unavailable

import treadle as td

BATCH = 20  # launches between two waits, so that the wait itself counts for little
SECONDS = 0.1


def find_device(selector):
    try:
        device = td.device(selector)
    except td.DeviceNotFoundError as error:
        raise Unavailable(str(error)) from None
    if device.backend not in ("cuda", "rocm", "metal"):
        raise Unavailable(f"{device} is no cuda, rocm or metal device")
    return device


def repeated(launch, wait, check, quick, batch=BATCH):
    """Gives the median time of a launch. The first run launches once, as a check requires."""
    is_first = iter([True])

    def timed(count):
        start = time.perf_counter()
        for _ in range(count):
            launch()
        wait()
        return (time.perf_counter() - start) / count

    def run():
        if next(is_first, quick):
            return timed(1)
        times, end = [timed(batch)], time.perf_counter() + SECONDS
        while len(times) < 3 or time.perf_counter() < end:
            times.append(timed(batch))
        return sorted(times)[len(times) // 2]

    return Case(run, check, self_timed=True)


def cupy_on(device):
    try:
        from cupy import cuda
    except ImportError:
        raise Unavailable("it needs CuPy and a real GPU") from None
    import cupy

    cuda.Device(device.id).use()
    return cupy


def torch_on(device):
    """PyTorch, its name for the device, and its wait."""
    try:
        import torch
    except ImportError:
        raise Unavailable("PyTorch is not installed") from None
    place = torch.device("mps" if device.backend == "metal" else f"cuda:{device.id}")
    if not (backend := getattr(torch, place.type)).is_available():
        raise Unavailable("this build of PyTorch cannot use the GPU")
    if place.type == "cuda":
        backend.set_device(place)  # Triton launches on the current device, wherever its tensors are
    return torch, place, backend.synchronize
