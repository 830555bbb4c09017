"""The sides of gpu.py's rows for the host's costs. Their kernels do next to nothing."""

import contextlib
from functools import partial

import numpy as np
from gpu_timing import cupy_on, find_device, repeated, torch_on

import treadle as td

BATCH, STEPS, SYNCS, BLOCKS = 1000, 20, 1000, 128
SOURCE = """#include <cooperative_groups.h>
extern "C" __global__ void add(const float* x, float* y, float a) {
    y[threadIdx.x] += a * x[threadIdx.x];
}
extern "C" __global__ void rotate(float* x, float* y, int syncs) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, n = gridDim.x * blockDim.x;
    for (int turn = 0; turn < syncs; turn++) {
        if (turn % 2) x[i] = y[(i + 300) % n] + 1; else y[i] = x[(i + 300) % n] + 1;
        cooperative_groups::this_grid().sync();
    }
}"""


def add(x, y, a):
    y[td.thread_idx.x] += a * x[td.thread_idx.x]


@td.kernel
def rotate(x, y, syncs):
    i = td.global_idx.x
    for turn in range(syncs):
        if turn % 2:
            x[i] = y[(i + 300) % x.size] + 1
        else:
            y[i] = x[(i + 300) % x.size] + 1
        td.sync_grid()


def case(launch, wait, y, expected, options, waits=False, batch=BATCH):
    step = (lambda: (launch(), wait())) if waits else launch
    return repeated(step, wait, lambda: y[0].item() == expected, options.quick, batch)


def treadle_launch(options, waits=False):
    device, kernel = find_device(options.device), td.kernel(add)
    x, y, stream = (
        td.full(32, 1.0, "f4", device),
        td.zeros(32, "f4", device),
        td.current_stream(device),
    )
    return case(lambda: kernel[1, 32](x, y, 2.0), stream.synchronize, y, 2, options, waits)


def cupy_launch(options, waits=False):
    cupy = cupy_on(find_device(options.device))
    kernel, x, y = cupy.RawKernel(SOURCE, "add"), cupy.ones(32, "f4"), cupy.zeros(32, "f4")
    a, wait = np.float32(2), cupy.cuda.Stream.null.synchronize
    return case(lambda: kernel((1,), (32,), (x, y, a)), wait, y, 2, options, waits)


def tensor_launch(checked, deferred, options):
    torch, place, wait = torch_on(find_device(options.device))
    kernel = td.kernel(checked=checked)(add)
    x, y = torch.ones(32, device=place), torch.zeros(32, device=place)
    inner = case(lambda: kernel[1, 32](x, y, 2.0), wait, y, 2, options)

    def run():
        with td.deferred_faults() if deferred else contextlib.nullcontext():
            return inner.run()

    return inner._replace(run=run)


def treadle_replay(options):
    device, kernel = find_device(options.device), td.kernel(add)
    x, y = td.full(32, 1.0, "f4", device), td.zeros(32, "f4", device)
    with td.capture(device) as graph:
        for _ in range(STEPS):
            kernel[1, 32](x, y, 2.0)
    return case(graph.replay, partial(td.synchronize, device), y, 2 * STEPS, options, batch=100)


def cupy_replay(options):
    cupy = cupy_on(find_device(options.device))
    kernel, x, y = cupy.RawKernel(SOURCE, "add"), cupy.ones(32, "f4"), cupy.zeros(32, "f4")
    kernel.compile()
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        for _ in range(STEPS):
            kernel((1,), (32,), (x, y, np.float32(2)))
        graph = stream.end_capture()
    launch = partial(lambda *kept: graph.launch(stream), x, kernel)
    return case(launch, stream.synchronize, y, 2 * STEPS, options, batch=100)


def blocks_and_syncs(options):
    return (1, 4) if options.quick else (BLOCKS, SYNCS)


def treadle_syncs(options):
    device, (blocks, syncs) = find_device(options.device), blocks_and_syncs(options)
    x, y = (td.zeros(256 * blocks, "f4", device) for _ in range(2))
    launch = partial(rotate[blocks, 256], x, y, syncs)
    return case(launch, partial(td.synchronize, device), x, syncs, options, batch=1)


def cupy_syncs(options):
    cupy, (blocks, syncs) = cupy_on(find_device(options.device)), blocks_and_syncs(options)
    kernel = cupy.RawKernel(SOURCE, "rotate", enable_cooperative_groups=True)
    x, y = (cupy.zeros(256 * blocks, "f4") for _ in range(2))
    launch = partial(kernel, (blocks,), (256,), (x, y, np.int32(syncs)))
    return case(launch, cupy.cuda.Stream.null.synchronize, x, syncs, options, batch=1)
