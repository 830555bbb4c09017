"""Finds hiprtc."""

from __future__ import annotations

import os

from treadle.core import PluginError
from treadle.cupy.rtc import Compiler

_OPTIONS = (
    "-O3",
    "-w",
    "-fno-strict-aliasing",
    "-fno-gpu-flush-denormals-to-zero",
    "-fhip-fp32-correctly-rounded-divide-sqrt",
)


def compiler_for(architecture: str) -> Compiler:
    """`architecture` may have features, as in gfx942:sramecc+:xnack-."""
    root = os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME") or "/opt/rocm"
    paths = ["libhiprtc.so.7", os.path.join(root, "lib", "libhiprtc.so"), "libhiprtc.so"]
    if chosen := os.environ.get("TREADLE_HIPRTC"):
        paths = [chosen]
    for path in paths:  # the first is the one that CuPy has loaded
        try:
            return Compiler(path, "hiprtc", "Code", (f"--offload-arch={architecture}", *_OPTIONS))
        except OSError as error:
            reason = error
    raise PluginError(
        f"hiprtc was not found ({reason})",
        "Set ROCM_PATH to ROCm's folder, or TREADLE_HIPRTC to the path of libhiprtc.so.",
    )
