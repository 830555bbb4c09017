"""Treadle on a GPU, beside hand-written CUDA C++ through CuPy, and PyTorch's linear + GELU."""

from functools import partial
from pathlib import Path

import harness
import numpy as np
from harness import Case, Goal, Row, Unavailable
from workloads import WORKLOADS, assert_close, uniform

import treadle as td

SLOWEST = 1.05  # the most time with checks off, as a multiple of hand-written code's
REPEATS = 20  # launches between two waits, so that the wait itself counts for little


def find_device(selector):
    try:
        device = td.device(selector)
    except td.DeviceNotFoundError as error:
        raise Unavailable(str(error)) from None
    if device.backend not in ("cuda", "rocm", "metal"):
        raise Unavailable(f"{device} is no cuda, rocm or metal device")
    return device


def repeated(launch, wait, check, quick):
    """The first run launches once, as a workload's check requires."""
    counts = iter([1])

    def run():
        for _ in range(next(counts, 1 if quick else REPEATS)):
            launch()
        wait()

    return Case(run, check)


def generated(make, checked, options):
    device, work = find_device(options.device), make(options.quick)
    args = [td.asarray(a, device) if isinstance(a, np.ndarray) else a for a in work.args]
    launch = td.kernel(checked=checked)(work.function)[work.grid, work.block]
    return repeated(
        lambda: launch(*args),
        lambda: td.synchronize(device),
        lambda: work.check(*(a.numpy() if isinstance(a, td.Array) else a for a in args)),
        options.quick,
    )


def handwritten(make, options):
    device, work = find_device(options.device), make(options.quick)
    try:
        from cupy import RawModule, asarray, cuda, ndarray
    except ImportError:
        raise Unavailable("it needs CuPy and a real GPU") from None
    cuda.Device(device.id).use()
    text = Path(__file__).with_name("kernels.cu").read_text()
    kernel = RawModule(code=text, name_expressions=[work.name]).get_function(work.name)
    scalars = {float: np.float32, int: np.int32}
    args = tuple(scalars.get(type(a), asarray)(a) for a in work.args)
    return repeated(
        lambda: kernel(work.grid, work.block, args),
        cuda.Stream.null.synchronize,
        lambda: work.check(*(a.get() if isinstance(a, ndarray) else a for a in args)),
        options.quick,
    )


def layer(dtype, quick):
    """The operands, and a check of the result's first rows."""
    m, k, n = (8, 16, 32) if quick else (4096, 1024, 4096)
    x, w, bias = (uniform(s, -0.2, 0.2, seed=len(s)).astype(dtype) for s in ((m, k), (n, k), (n,)))
    z = x[:8].astype("f8") @ w.astype("f8").T + bias
    gelu = z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)))
    return (x, w, bias), lambda rows: assert_close(rows, gelu, 1e-2)


def treadle_linear(dtype, activation, options):
    device, (operands, check) = find_device(options.device), layer(dtype, options.quick)
    operands = [td.asarray(a, device) for a in operands]
    call = partial(td.blas.linear, *operands, activation=activation)
    wait = partial(td.synchronize, device)
    return repeated(call, wait, lambda: check(call()[:8].numpy()), options.quick)


def torch_linear(dtype, activation, options):
    device, (operands, check) = find_device(options.device), layer(dtype, options.quick)
    try:
        import torch
    except ImportError:
        raise Unavailable("PyTorch is not installed") from None
    place = torch.device("mps" if device.backend == "metal" else f"cuda:{device.id}")
    if not (backend := getattr(torch, place.type)).is_available():
        raise Unavailable("this build of PyTorch cannot use the GPU")
    operands, functional = [torch.from_numpy(a).to(place) for a in operands], torch.nn.functional
    approximate = "tanh" if activation == "gelu_tanh" else "none"

    def call():
        return functional.gelu(functional.linear(*operands), approximate=approximate)

    wait = backend.synchronize if place.type == "mps" else partial(backend.synchronize, place)
    return repeated(call, wait, lambda: check(call()[:8].cpu().numpy()), options.quick)


def rows(options):
    for name, make in WORKLOADS.items():
        for mode, goal in (("off", round(1 / SLOWEST, 2)), ("on", None)):
            sides = {"treadle": partial(generated, make, mode == "on", options)}
            sides["CuPy"] = partial(handwritten, make, options)
            yield Row(f"{name}, checks {mode}", sides, goal)
    for dtype in ("float32", "float16"):
        for activation in ("gelu", "gelu_tanh"):
            cases = {"treadle": treadle_linear, "PyTorch": torch_linear}
            sides = {side: partial(f, dtype, activation, options) for side, f in cases.items()}
            yield Row(f"linear + {activation}, {dtype}", sides, 1.0)


def summary(results):
    if mean := harness.geometric_mean(results, [f"{name}, checks off" for name in WORKLOADS]):
        yield Goal("checks off: time over hand-written, geometric mean", 1 / mean, at_most=SLOWEST)


def add_arguments(parser):
    parser.add_argument("--device", help="such as cuda:1 (default: Treadle's)")


if __name__ == "__main__":
    harness.main(rows, summary, add_arguments)
