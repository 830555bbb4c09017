"""Checks a GPU: the conformance suite, the driver's and the library's tests, then benchmarks."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import treadle as td

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
_SHARED = ("conformance", "driver", "blas_kernels", "xp_kernels", "backward_kernels")
_CHECKS = {
    "cuda": (*_SHARED, "fragments", "cupy", "vendor_blas", "nccl", "cuda"),
    "rocm": (*_SHARED, "cupy", "vendor_blas", "nccl", "rocm"),
    "metal": (*_SHARED, "fragments", "metal"),
}


def checks(backend):
    return [str(HERE / f"check_{name}.py") for name in _CHECKS[backend]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", help="such as cuda:1 (default: the first GPU)")
    selector = parser.parse_args().device
    try:
        found = [td.device(selector)] if selector else td.devices()
    except td.DeviceNotFoundError as error:
        parser.error(str(error))
    device = next((each for each in found if each.backend in _CHECKS), None)
    if device is None:
        parser.error("that needs a cuda, rocm or metal device. `treadle devices` says why not.")
    settings = dict.fromkeys(
        (
            "TREADLE_DEVICE",
            "TREADLE_BLAS_TEST_DEVICES",
            "TREADLE_XP_TEST_DEVICES",
            "TREADLE_GRAD_TEST_DEVICES",
        ),
        str(device),
    )
    steps = {
        "conformance and driver": ["-m", "pytest", *checks(device.backend)],
        "treadle.blas": ["-m", "pytest", "packages/blas"],
        "treadle.xp": ["-m", "pytest", "packages/xp"],
        "treadle.grad": ["-m", "pytest", "packages/grad"],
        "benchmarks": ["benchmarks/gpu.py", "--device", str(device)],
    }
    failed = []
    for name, arguments in steps.items():
        print(f"\n==== {name} on {device} ({device.name})", flush=True)
        if subprocess.call([sys.executable, *arguments], cwd=ROOT, env=os.environ | settings):
            failed.append(name)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
