"""Finds the kernel that a command names, in a .py file or a CUDA C++ one."""

from __future__ import annotations

import argparse
import runpy
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treadle._lazy import require
from treadle.core import ArgumentError
from treadle.runtime import Kernel

if TYPE_CHECKING:
    from treadle.cudacpp import CudaModule


def load_kernel(options: argparse.Namespace) -> tuple[Kernel, CudaModule | None]:
    path, name = options.file, options.kernel
    if path.suffix.lower() != ".py":
        macros = [define.partition("=") for define in options.defines]
        defines = {macro: value if equals else None for macro, equals, value in macros}
        cudacpp = require("cudacpp", f"{path} is read as CUDA C++, which")
        module = cudacpp.CudaModule.from_file(path, options.include_dirs, defines)
        return module.kernel(name), module
    kernels = {key: value for key, value in _execute(path).items() if isinstance(value, Kernel)}
    if name not in kernels:
        raise ArgumentError(f"{path} has no kernel {name}. It has {', '.join(kernels) or 'none'}.")
    return kernels[name], None


def _execute(path: Path) -> dict[str, Any]:
    """The file's globals. It runs as an imported module does, and can import its neighbours."""
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise ArgumentError(_failure(path, error)) from error
    finally:
        with suppress(ValueError):  # the file may have changed sys.path
            sys.path.remove(folder)


def _failure(path: Path, error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    place = f"{path}:{lines[-1]}" if lines else str(path)
    if isinstance(error, SystemExit):
        return (
            f"{place}: the file called sys.exit({error.code!r}) while it was being loaded. "
            'Put its main program under `if __name__ == "__main__":`.'
        )
    return f"Cannot load {place}:\n{''.join(traceback.format_exception_only(error)).rstrip()}"
