"""What a launch costs the host, beside CuPy's RawKernel. It needs no GPU, and runs no kernel."""

from functools import partial

import gpu_launches as launches
import harness
import idle_driver
import numpy as np
from gpu_timing import cupy_on, find_device, repeated
from harness import Row

import treadle as td


def on_idle_driver(side, options):
    """With no result to check, it checks that the first run reached the driver."""
    count = idle_driver.install()
    case = side(options)
    before = count.value
    return case._replace(check=lambda: count.value > before)


def launch(checked, options, on_cupy=False):
    device, kernel = find_device(options.device), td.kernel(checked=checked)(launches.add)
    empty = cupy_on(device).empty if on_cupy else partial(td.empty, device=device)
    x, y, wait = empty(32, np.float32), empty(32, np.float32), td.current_stream(device).synchronize
    return repeated(lambda: kernel[1, 32](x, y, 2.0), wait, None, options.quick, launches.BATCH)


def rows(options):
    options.device = "cuda"

    def row(name, ours, theirs=launches.cupy_launch, goal=None):
        sides = {"treadle": ours, "CuPy": theirs}
        return Row(name, {k: partial(on_idle_driver, s, options) for k, s in sides.items()}, goal)

    yield row("launch", partial(launch, True), goal=0.5)
    yield row("launch, checks off", partial(launch, False), goal=0.5)
    yield row("launch on CuPy's arrays, checks off", partial(launch, False, on_cupy=True))
    waiting = (launches.treadle_launch, launches.cupy_launch)
    yield row("launch and wait", *(partial(side, waits=True) for side in waiting))
    yield row(f"replay of {launches.STEPS}", launches.treadle_replay, launches.cupy_replay)


if __name__ == "__main__":
    harness.main(rows)
