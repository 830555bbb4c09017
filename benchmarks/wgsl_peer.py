"""Runs a workload's hand-written WGSL twin.

It goes through the plugin's thin wrapper of wgpu's C interface. wgpu's Python classes would slow
this side down: they cost more for each dispatch, and add a counter to every loop.
"""

import functools
import re
import struct
from pathlib import Path

import numpy as np
from harness import Case
from workloads import Workload

from treadle.runtime.driver import Region
from treadle_webgpu.batches import Batches, Dispatch, Memory
from treadle_webgpu.devices import usable_adapters
from treadle_webgpu.native import Gpu
from treadle_webgpu.programs import Binder
from treadle_webgpu.queue import Queue

MAX_BLOCKS = 65_535


def wgsl_case(workload: Workload, device_id: int) -> Case:
    """Everything is bound once, so a run is only a dispatch, a submission and a wait."""
    batches, queue = _open(device_id)
    sections = re.split(r"// == (\w+)\n", Path(__file__).with_name("kernels.wgsl").read_text())
    source = sections[sections.index(workload.name) + 1]
    arrays = [a for a in workload.args if isinstance(a, np.ndarray)]
    numbers = [a for a in workload.args if not isinstance(a, np.ndarray)]
    params = b"".join(struct.pack("f" if isinstance(n, float) else "i", n) for n in numbers)
    pipeline = batches.gpu.pipeline(source, re.findall(r"<storage, (\w+)>", source), len(params))

    regions = [Region(Memory(batches.gpu, a.nbytes), 0, a.nbytes) for a in arrays]
    for array, region in zip(arrays, regions, strict=True):
        queue.write(region, array.data)
    group = batches.gpu.bind_group(pipeline.layout, [(r.memory.handle, 0, r.size) for r in regions])
    x, y = (*workload.grid, 1)[:2]
    blocks = (x, y, 1) if x <= MAX_BLOCKS else (x // 2, 2, 1)
    dispatch = Dispatch(pipeline.handle, group, [r.memory for r in regions], params, False, blocks)

    def run():
        batches.dispatch(dispatch)
        batches.wait(batches.submit())

    def check():
        for array, region in zip(arrays, regions, strict=True):
            queue.read(region, array.data)
        workload.check(*workload.args)

    return Case(run, check)


@functools.cache
def _open(device_id: int) -> tuple[Batches, Queue]:
    batches = Batches(Gpu(usable_adapters()[device_id]))
    return batches, Queue(Binder(batches))
