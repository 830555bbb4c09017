"""Resolves the names of `treadle`. A test keeps them equal to those that type checkers see."""

import importlib
import sys
from importlib.util import find_spec
from types import ModuleType
from typing import NoReturn

_NAMES = {
    "core": """
        ArgumentError CompileError Device DeviceNotFoundError DomainError KernelError
        LaunchError MeshError OutOfMemoryError TreadleError UnsupportedError bfloat16 bool_
        complex64 complex128
        ceil_div device devices float8_e4m3fn float8_e5m2 float16 float32 float64 int8 int16 int32
        int64 uint8 uint16 uint32 uint64 use_device
    """,
    "compiler": """
        Const atomic bit_reverse bitcast block_dim block_idx clz dynamic_shared fence ffs fma func
        global_idx global_size grid_dim local popcount prefetch rsqrt shared sync_threads
        matrix sync_grid kernel_context thread_idx tile warp block mat vec
    """,
    "runtime": """
        Array Event Graph Kernel Runtime Stream asarray autotune benchmark capture current_stream
        empty from_dlpack full kernel memory_stats persistent pipeline profile release_memory
        analyze deferred_faults occupancy sanitize synchronize zeros
    """,
    "cudacpp": "CudaModule",
    "grad": "Tape",
}
_PACKAGES = ("blas", "mesh", "numba", "random", "torch", "triton", "xp")  # public names themselves
_HOMES = {name: part for part, names in _NAMES.items() for name in names.split()}
_HOMES |= {part: part for part in _PACKAGES}

# `from treadle import *` must not replace what a program has imported under these names.
_NOT_STARRED = ("numba", "random", "torch", "triton", "xp")

# The parts that the base installation lacks. Each has an extra of its name.
_EXTRAS = ("cudacpp", "numba", "torch", "triton")

# What users of Numba, CuPy and NumPy try first.
_INSTEAD = {
    "jit": "@td.kernel, or @td.func for a function that kernels call",
    "RawKernel": "td.CudaModule(text).kernel(name)",
    "RawModule": "td.CudaModule(text)",
    "to_device": "td.asarray(x)",
    "array": "td.asarray(x)",
    "arange": "td.xp.arange(...)",
    "asnumpy": "a.numpy()",
    "device_array": "td.empty(shape, dtype)",
    "empty_like": "td.xp.empty_like(a)",
    "zeros_like": "td.xp.zeros_like(a)",
    "ones": "td.xp.ones(shape, dtype=dtype)",
}


def __getattr__(name: str) -> object:
    found: object
    if name in _HOMES:
        package = require(_HOMES[name], f"treadle.{name}")
        found = package if name in _PACKAGES else getattr(package, name)
    elif name == "__all__":
        return [each for each in _installed_names() if each not in _NOT_STARRED]
    elif name == "__version__":
        from importlib import metadata

        found = metadata.version("treadle")
    else:
        message = f"module 'treadle' has no attribute {name!r}"
        if name in _INSTEAD:
            raise AttributeError(f"{message}. Use {_INSTEAD[name]}.", name="")
        raise AttributeError(message, name=name, obj=sys.modules["treadle"])
    setattr(sys.modules["treadle"], name, found)
    return found


def __dir__() -> list[str]:
    return sorted({*vars(sys.modules["treadle"]), *_installed_names(), "__version__"})


def require(part: str, user: str) -> ModuleType:
    """Imports `treadle.PART`, or says how to install it. `user` names what needs it."""
    from treadle.core.collector import collector_paused

    try:
        with collector_paused():
            return importlib.import_module(f"treadle.{part}")
    except ModuleNotFoundError as error:
        if error.name != f"treadle.{part}":
            raise
    from treadle.core import UnsupportedError

    raise UnsupportedError(_why_missing(part, user))


def refuse(part: str, is_main: bool) -> NoReturn:
    """Ends `import treadle.PART` or `python -m treadle.PART`, for a part that is missing."""
    if is_main:
        sys.exit(_why_missing(part, f"`python -m treadle.{part}`"))
    raise ModuleNotFoundError(_why_missing(part, f"treadle.{part}"), name=f"treadle.{part}")


def _why_missing(part: str, user: str) -> str:
    from treadle.core.extras import add_extra

    remedy = add_extra(part) if part in _EXTRAS else "Install Treadle again."
    return f"{user} needs treadle-{part}, which is not installed. {remedy}"


def _installed_names() -> list[str]:
    """Leaves out missing parts, which would break `import *`, `help` and completion."""
    specs = {part: find_spec(f"treadle.{part}") for part in set(_HOMES.values())}
    # An extra is a package, and what stands for it in `_missing` is not.
    parts = {
        part
        for part, spec in specs.items()
        if spec and (part not in _EXTRAS or spec.submodule_search_locations)
    }
    return sorted(name for name, part in _HOMES.items() if part in parts)
