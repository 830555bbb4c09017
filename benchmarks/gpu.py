"""Treadle on a GPU, beside CUDA C++ as written and launched through CuPy, PyTorch and Triton."""

import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import gpu_launches as launches
import gpu_library as library
import harness
import numpy as np
import tile_workloads
from gpu_timing import cupy_on, find_device, repeated, torch_on
from gpu_workloads import TUNED
from harness import Goal, Row, Unavailable
from workloads import WORKLOADS

import treadle as td

SLOWEST = {"off": 1.05, "on": 1.2}  # by the checks, as a multiple of the time as written
# The batch, the heads, the queries, the keys and the width, and whether it is causal.
ATTENTION = {
    "4x16x2048x64": ((4, 16, 2048, 2048, 64), False),
    "4x16x2048x128, causal": ((4, 16, 2048, 2048, 128), True),
    "decoding 32x8192x128": ((1, 32, 1, 8192, 128), False),
}
# Run-time compilers have no <math.h>.
PRELUDE = "#ifndef INFINITY\n#define INFINITY __int_as_float(0x7f800000)\n#endif\n"
harness.PAUSE_SECONDS = 0.01  # no side has workers that spin


def source_of(work):
    return Path(__file__).with_name("gpu_kernels.cu" if work.name in TUNED else "kernels.cu")


def generated(make, checked, options):
    device, work = find_device(options.device), make(options.quick)
    args = [td.asarray(a, device) if isinstance(a, np.ndarray) else a for a in work.args]
    if work.name in TUNED:
        kernel = td.CudaModule.from_file(source_of(work), checked=checked).kernel(work.name)
    else:
        kernel = td.kernel(checked=checked)(work.function)
    return repeated(
        partial(kernel[work.grid, work.block], *args),
        partial(td.synchronize, device),
        lambda: work.check(*(a.numpy() if isinstance(a, td.Array) else a for a in args)),
        options.quick,
    )


def compile_as_written(work, capability):
    """With nvcc's arithmetic. CuPy always adds -ftz=true, which shortens maths functions."""
    from treadle_cuda import nvrtc

    text, (compiler, _) = PRELUDE + source_of(work).read_text(), nvrtc.compiler_for(capability)
    return compiler.compile(text.encode(), "kernels.cu", nvrtc.include_options(), work.name)


def raw_kernel(cupy, device, work):
    if device.backend == "rocm":
        if work.name in TUNED:
            raise Unavailable("its source includes CUDA's headers")
        text = PRELUDE + source_of(work).read_text()
        return cupy.RawModule(code=text, name_expressions=[work.name]).get_function(work.name)
    compiled = compile_as_written(work, int(cupy.cuda.Device().compute_capability))
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "kernels.cubin")).write_bytes(compiled.image)
        return cupy.RawModule(path=str(file)).get_function(compiled.symbol)


def handwritten(make, options):
    device, work = find_device(options.device), make(options.quick)
    cupy = cupy_on(device)
    scalars = {float: np.float32, int: np.int32}
    args = tuple(scalars.get(type(a), cupy.asarray)(a) for a in work.args)
    return repeated(
        partial(raw_kernel(cupy, device, work), work.grid, work.block, args),
        cupy.cuda.Stream.null.synchronize,
        lambda: work.check(*(a.get() if isinstance(a, cupy.ndarray) else a for a in args)),
        options.quick,
    )


def in_tiles(is_ours, job, shape, options):
    """Triton kernels in float16, through Treadle with checks on, or through Triton."""
    torch, device, wait = torch_on(find_device(options.device))
    place = {"device": device, "dtype": torch.float16}
    try:
        kernels = tile_workloads.treadles_kernels() if is_ours else import_module("tile_kernels")
    except ImportError:
        raise Unavailable("Triton is not installed") from None
    call = job(shape, place, kernels)
    check = partial(tile_workloads.check, call, job, shape, place, 1e-2)
    case = repeated(call, wait, check, options.quick)

    def run():
        with td.deferred_faults():
            return case.run()

    return case._replace(run=run)


def rows(options):
    def row(name, ours, peer, theirs, goal=None):
        return Row(name, {"treadle": partial(ours, options), peer: partial(theirs, options)}, goal)

    for name, make in (WORKLOADS | TUNED).items():
        for mode, slowest in SLOWEST.items():
            ours, theirs = partial(generated, make, mode == "on"), partial(handwritten, make)
            yield row(f"{name}, checks {mode}", ours, "CuPy", theirs, round(1 / slowest, 2))

    raw = launches.cupy_launch
    yield row("launch", launches.treadle_launch, "CuPy", raw, 0.5)
    waiting = (partial(side, waits=True) for side in (launches.treadle_launch, raw))
    yield row("launch and wait", next(waiting), "CuPy", next(waiting))
    for name, *how in (("off", False, False), ("deferred", True, True), ("on", True, False)):
        ours = partial(launches.tensor_launch, *how)
        yield row(f"launch on tensors, checks {name}", ours, "CuPy", raw)
    yield row(f"replay of {launches.STEPS}", launches.treadle_replay, "CuPy", launches.cupy_replay)
    yield row(f"{launches.SYNCS} grid syncs", launches.treadle_syncs, "CuPy", launches.cupy_syncs)

    layers = [(d, a, "any") for d in ("float32", "float16") for a in ("gelu", "gelu_tanh")]
    for dtype, activation, provider in (*layers, ("float16", None, "portable")):
        name = f"linear + {activation}, {dtype}" if activation else f"portable linear, {dtype}"
        ours, theirs = (
            partial(side, dtype, activation, provider)
            for side in (library.treadle_linear, library.torch_linear)
        )
        yield row(name, ours, "PyTorch", theirs, 1.0 if activation else None)
    for name, case in ATTENTION.items():
        ours, theirs = (
            partial(library.treadle_attention, *case),
            partial(library.torch_attention, *case),
        )
        yield row(f"attention {name}", ours, "PyTorch", theirs)
    for name, *job in tile_workloads.cases(options.quick, on_gpu=True):
        sides = {"treadle as Triton": True, "Triton": False}  # a process can have only one of them
        sides = {label: partial(in_tiles, own, *job, options) for label, own in sides.items()}
        yield Row(f"Triton's {name}", sides, round(1 / 1.3, 2))


def summary(results):
    for kind, names in (("Python", WORKLOADS), ("tuned C++", TUNED)):
        for mode, slowest in SLOWEST.items():
            if mean := harness.geometric_mean(results, [f"{n}, checks {mode}" for n in names]):
                title = f"{kind}, checks {mode}: time over the source's, geometric mean"
                yield Goal(title, 1 / mean, at_most=slowest)


def add_arguments(parser):
    parser.add_argument("--device", help="such as cuda:1 (default: Treadle's)")


if __name__ == "__main__":
    harness.main(rows, summary, add_arguments)
