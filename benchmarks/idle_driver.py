"""Puts idle_driver.cpp beneath the real CuPy, so that only the host's own work takes time.

CuPy reaches CUDA through the tables of C functions that cuda-bindings exports to Cython modules.
"""

import ctypes
import functools
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from harness import Unavailable

_POINTER = ctypes.c_void_p
_name_of = ctypes.PYFUNCTYPE(_POINTER, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, _POINTER, _POINTER, _POINTER)(
    ("PyCapsule_New", ctypes.pythonapi)
)


@functools.cache
def install():
    """Gives the count of launches that have reached the driver. CuPy must not be imported yet."""
    assert "cupy" not in sys.modules
    try:
        from cuda.pathfinder import find_nvidia_header_directory

        modules = [import_module(f"cuda.bindings.{name}") for name in ("cydriver", "cyruntime")]
    except ImportError:
        raise Unavailable("it needs `hatch run install-gpu-libraries`") from None
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-O2", "-shared", "-fPIC", f"-I{find_nvidia_header_directory('cudart')}"]
        subprocess.check_call([*command, Path(__file__).with_suffix(".cpp"), f"-o{folder}/idle.so"])
        library = ctypes.CDLL(f"{folder}/idle.so")
    for table in (module.__pyx_capi__ for module in modules):
        for name, capsule in table.items():
            function = getattr(library, f"idle_{name}", library.succeed)
            table[name] = _capsule(ctypes.cast(function, _POINTER), _name_of(capsule), None)
    import_module("treadle_cuda.devices").require_driver = lambda: None
    return ctypes.c_long.in_dll(library, "launches")
