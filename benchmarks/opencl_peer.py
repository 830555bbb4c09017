"""Runs a workload's hand-written OpenCL twin through pyopencl."""

import functools
import os
import sys
import warnings
from pathlib import Path

import numpy as np
from harness import Case, Unavailable
from workloads import WORKLOADS, Workload

INDEX_TYPES = ("int", "size_t")

_INTEL_LIBRARY = Path(sys.prefix, "lib", "libintelocl.so")  # from the intel-opencl-rt wheel
# The CPU runtime to beat, as a label and as part of its platform's name.
PEER, PEER_PLATFORM = ("Intel", "Intel") if _INTEL_LIBRARY.exists() else ("PoCL", "Portable")


def peer_environment() -> dict[str, str]:
    """What makes the OpenCL loader find the peer."""
    return {"OCL_ICD_VENDORS": str(_INTEL_LIBRARY)} if PEER == "Intel" else {}


def peer_device():
    """Call it before anything else uses OpenCL in this process."""
    os.environ.update(peer_environment())
    import pyopencl as cl

    try:
        return next(p for p in cl.get_platforms() if PEER_PLATFORM in p.name).get_devices()[0]
    except (cl.Error, StopIteration):
        raise Unavailable(
            f"OpenCL lists no {PEER} platform. Install intel-opencl-rt and intel-cmplr-lib-rt, "
            "or PoCL with scripts/install-software-drivers."
        ) from None


def opencl_case(workload: Workload, device, index_type: str = "int", *, rebind=False) -> Case:
    """A run is only an enqueue and a wait. With `rebind` it passes the arguments again, too."""
    import pyopencl as cl

    file = "kernels.cl" if workload.name in WORKLOADS else "extra_kernels.cl"
    context, queue, program = _build(device, file, index_type)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    args = [
        cl.Buffer(context, flags, hostbuf=a)
        if isinstance(a, np.ndarray)
        else (np.float32 if isinstance(a, float) else np.int32)(a)
        for a in workload.args
    ]
    kernel = cl.Kernel(program, workload.name)
    kernel.set_args(*args)
    block = workload.block
    threads = tuple(g * b for g, b in zip(workload.grid, block, strict=True))

    def check():
        for host, buffer in zip(workload.args, args, strict=True):
            if isinstance(host, np.ndarray):
                cl.enqueue_copy(queue, host, buffer)
        workload.check(*workload.args)

    if rebind:
        kernel.set_scalar_arg_dtypes([getattr(a, "dtype", None) for a in args])
        return Case(lambda: kernel(queue, threads, block, *args).wait(), check)
    return Case(lambda: cl.enqueue_nd_range_kernel(queue, kernel, threads, block).wait(), check)


@functools.cache
def _build(device, file: str, index_type: str):
    import pyopencl as cl

    context = cl.Context([device])
    source = Path(__file__).with_name(file).read_text()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)  # Intel's log is never empty
        program = cl.Program(context, source).build(f"-DIDX={index_type}")
    return context, cl.CommandQueue(context), program  # Intel's queue does not keep its context
