"""Builds jobs.ispc, and calls its jobs."""

import ctypes
import functools
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import Unavailable

HERE = Path(__file__).parent
_PARTS_A_THREAD = 8
_KEEP_COPIES = ("deposit", "count")  # each part has one, so these get one part for each thread


class _Array(ctypes.Structure):
    _fields_ = ("data", ctypes.c_void_p), ("shape", ctypes.c_int * 3)


def targets():
    """The fastest counts."""
    if platform.machine() != "x86_64":
        return ["neon-i32x4", "neon-i32x8"]
    wide = "avx512bw" in Path("/proc/cpuinfo").read_text()
    return ["avx2-i32x8", "avx2-i32x16", *["avx512skx-i32x16"] * wide]


def _compiler():
    prefix = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "treadle-ispc")
    if found := shutil.which("ispc") or shutil.which("ispc", path=prefix / "bin"):
        return found
    if not shutil.which("micromamba"):
        raise Unavailable("put ispc on the PATH, or micromamba to install it")
    options = ["--yes", "--quiet", "--override-channels", "-c", "conda-forge", "ispc"]
    subprocess.run(["micromamba", "create", "--prefix", prefix, *options], check=True)
    return prefix / "bin" / "ispc"


@functools.cache
def _library(target, real):
    with tempfile.TemporaryDirectory() as folder:
        jobs, library = f"{folder}/jobs.o", f"{folder}/jobs.so"
        options = "-O3", "--pic", "--wno-perf", f"--target={target}", f"-DREAL={real}"
        subprocess.run([_compiler(), *options, HERE / "jobs.ispc", "-o", jobs], check=True)
        options = "-O2", "-fopenmp", "-fPIC", "-shared"
        subprocess.run(["gcc", *options, HERE / "threads.c", jobs, "-o", library], check=True)
        return ctypes.CDLL(library)


def bound(name, arrays, target, threads):
    """A function of no arguments that does the job on these arrays."""
    library = _library(target, "double" if arrays[0].dtype == "float64" else "float")
    args = (_Array * len(arrays))(*[(array.ctypes.data, array.shape) for array in arrays])
    parts = threads if threads == 1 or name in _KEEP_COPIES else threads * _PARTS_A_THREAD
    return functools.partial(library.run, library[name], args, parts)
