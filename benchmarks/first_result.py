"""Prints the seconds from the first import to a saxpy result, and whether that is right."""

import sys
import time

N = 4096


def with_treadle(x, y, out):
    import treadle as td

    @td.kernel
    def saxpy(a, x, y, out, n):
        i = td.global_idx.x
        if i < n:
            out[i] = a * x[i] + y[i]

    saxpy[N // 256, 256](2.0, x, y, out, N)


def with_opencl(x, y, out):
    import numpy as np
    import pyopencl as cl

    source = """
    __kernel void saxpy(float a, __global float *x, __global float *y, __global float *out, int n) {
        int i = get_global_id(0);
        if (i < n) out[i] = a * x[i] + y[i];
    }"""
    platform = next(p for p in cl.get_platforms() if sys.argv[1] in p.name)
    context = cl.Context(platform.get_devices()[:1])
    queue = cl.CommandQueue(context)
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=a) for a in (x, y, out)]
    saxpy = cl.Program(context, source).build().saxpy
    saxpy(queue, (N,), (256,), np.float32(2), *buffers, np.int32(N))
    cl.enqueue_copy(queue, out, buffers[2])


def main():
    start = time.perf_counter()
    import numpy as np

    x, y, out = np.arange(N, dtype=np.float32), np.ones(N, np.float32), np.zeros(N, np.float32)
    (with_treadle if sys.argv[1] == "treadle" else with_opencl)(x, y, out)
    seconds = time.perf_counter() - start
    print(seconds, "right" if (out == 2 * x + y).all() else "wrong")


if __name__ == "__main__":
    main()
