"""Run a .cu or .py kernel on .npy files and numbers, and save the arrays that it writes."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np

from treadle.core import ArgumentError, use_device
from treadle.cudacpp.commands import inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_kernel_arguments(parser)
    parser.add_argument("--grid", type=inputs.shape, required=True, help="such as 64 or 8,8")
    parser.add_argument("--block", type=inputs.shape, required=True, help="such as 256 or 16,16")
    parser.add_argument("--shared-bytes", type=int, default=0, help="dynamic shared memory")
    parser.add_argument("--device", help="such as cpu or webgpu (default: the default device)")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=ARG", help="set a module's variable"
    )
    parser.add_argument(
        "--in-place", action="store_true", help="save a changed x.npy as itself, not as x.out.npy"
    )


def run(arguments: argparse.Namespace) -> None:
    kernel, module = inputs.load_kernel(arguments)
    given = inputs.read_arguments(arguments.args)
    arrays = {each.path: each for each in given if each.path}
    before = {path: each.value.tobytes() for path, each in arrays.items() if not each.is_new}
    for path in arrays.keys() - before:
        if not path.parent.is_dir():
            raise ArgumentError(f"Cannot save {path}: there is no folder {path.parent}.")
    with use_device(arguments.device):
        for assignment in arguments.set:
            name, equals, text = assignment.partition("=")
            if module is None or not equals:
                raise ArgumentError(f"--set {assignment} needs a .cu file and the form NAME=ARG.")
            value = inputs.read_argument(text).value
            module.set(name, value[()] if isinstance(value, np.ndarray) else value)
        launch = kernel[arguments.grid, arguments.block, None, arguments.shared_bytes]
        launch(*(each.value for each in given)).wait()
    for path, (array, _, is_new) in arrays.items():
        if is_new or array.tobytes() != before[path]:
            target = path if is_new or arguments.in_place else path.with_suffix(".out.npy")
            _save(target, array)
            print(f"saved {target}: {array.dtype}{list(array.shape)}")


def _save(path: Path, array: np.ndarray[Any, Any]) -> None:
    """A failed write leaves the old file whole."""
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            np.save(file, array)
        os.replace(partial.resolve(), path.resolve())
    finally:
        partial.unlink(missing_ok=True)
