"""Generated OpenCL C and WGSL, with checks off and on, beside hand-written code on one device."""

from functools import partial

import harness
from harness import Goal, Row, Unavailable
from opencl_peer import INDEX_TYPES, opencl_case
from workloads import WORKLOADS, treadle_case

import treadle as td

BACKENDS = ("opencl", "webgpu")
MODES = {"checks off": (False, 1.15), "checks on": (True, 1.5)}  # checked, and the goal


def find_device(selector):
    try:
        return td.device(selector)
    except td.DeviceNotFoundError as error:
        raise Unavailable(str(error)) from None


def generated(make, selector, checked):
    device = find_device(selector)
    return treadle_case(make(), device, checked=checked)


def handwritten_opencl(make, selector, index_type):
    device = find_device(selector)
    from treadle_opencl.devices import native_devices

    return opencl_case(make(), native_devices()[device.id], index_type)


def handwritten_wgsl(make, selector):
    device = find_device(selector)
    from wgsl_peer import wgsl_case

    return wgsl_case(make(), device.id)


def handwritten(backend, make, selector):
    if backend == "webgpu":
        return {"WGSL": partial(handwritten_wgsl, make, selector)}
    return {f"OpenCL C {t}": partial(handwritten_opencl, make, selector, t) for t in INDEX_TYPES}


def row_name(backend, workload, mode):
    return f"{backend} {workload}, {mode}"


def rows(options):
    for backend in options.backends:
        selector = f"{backend}:{getattr(options, backend)}"
        for name, make_sized in WORKLOADS.items():
            make = partial(make_sized, options.quick)
            for mode, (checked, _) in MODES.items():
                sides = {"treadle": partial(generated, make, selector, checked)}
                sides |= handwritten(backend, make, selector)
                yield Row(row_name(backend, name, mode), sides)


def summary(results):
    for backend in BACKENDS:
        for mode, (_, goal) in MODES.items():
            names = [row_name(backend, name, mode) for name in WORKLOADS]
            if mean := harness.geometric_mean(results, names):
                title = f"{backend}, {mode}: time over hand-written, geometric mean"
                yield Goal(title, 1 / mean, at_most=goal)


def add_arguments(parser):
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    for backend in BACKENDS:
        parser.add_argument(
            f"--{backend}", type=int, default=0, metavar="ID", help="its device (default: 0)"
        )


if __name__ == "__main__":
    harness.main(rows, summary, add_arguments)
