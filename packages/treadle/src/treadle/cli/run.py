"""Run a .cu or .py kernel on NumPy files and numbers, and save the arrays that it writes."""

from __future__ import annotations

import argparse
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from treadle import core, runtime
from treadle.cli import array_files, conversion, inputs, loading
from treadle.cli.array_files import HostArray, Location
from treadle.core import ArgumentError, use_device


class _Output(NamedTuple):
    """A file to save, the file that its arrays came from, and those that have changed."""

    path: Path
    origin: Path
    arrays: dict[str | None, HostArray]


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
    tools = parser.add_mutually_exclusive_group()
    tools.add_argument(
        "--sanitize", action="store_true", help="check for data races and the like, on the CPU"
    )
    tools.add_argument(
        "--analyze", action="store_true", help="show coalescing, bank conflicts and divergence"
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="save the analysis as JSON")


def run(arguments: argparse.Namespace) -> None:
    if arguments.report and not arguments.analyze:
        raise ArgumentError("--report saves an analysis, so it needs --analyze.")
    device = arguments.device or ("cpu" if arguments.sanitize or arguments.analyze else None)
    if (arguments.sanitize or arguments.analyze) and core.device(device) != core.device("cpu"):
        raise ArgumentError(f"--sanitize and --analyze run on the CPU. Drop --device {device}.")
    kernel, module = loading.load_kernel(arguments)
    given = inputs.read_arguments(arguments.args)
    values = inputs.values_for(kernel, given, arguments.block)
    arrays = {each.location: each for each in given if each.location}
    for path in filter(None, [*(location.path for location in arrays), arguments.report]):
        if not path.parent.is_dir():
            raise ArgumentError(f"Cannot save {path}: there is no folder {path.parent}.")
    with use_device(device):
        for assignment in arguments.set:
            name, equals, text = assignment.partition("=")
            if module is None or not equals:
                raise ArgumentError(f"--set {assignment} needs a .cu file and the form NAME=ARG.")
            module.set(name, inputs.as_number(inputs.read_argument(text).value))
        _launch(kernel, values, arguments)
    _save_results(arrays, arguments.in_place)


def _launch(kernel: runtime.Kernel, values: list[Any], arguments: argparse.Namespace) -> None:
    shape = {name: getattr(arguments, name) for name in ("grid", "block", "shared_bytes")}
    if arguments.analyze:
        analysis = runtime.analyze(kernel, *values, **shape)
        print(analysis)
        if arguments.report:
            arguments.report.write_text(analysis.to_json() + "\n", encoding="utf-8")
        return
    with runtime.sanitize() if arguments.sanitize else nullcontext():
        kernel.launch(*values, **shape).wait()


def _save_results(arrays: dict[Location, inputs.Argument], in_place: bool) -> None:
    files: dict[Path, _Output] = {}
    for (path, name), (array, _, stored) in arrays.items():
        target = path
        if stored is not None:
            array = conversion.merge(stored, array)
            if array.dtype == stored.dtype and array.tobytes() == stored.tobytes():
                continue
            target = path if in_place else path.with_suffix(f".out{path.suffix}")
        output = files.setdefault(target.resolve(), _Output(target, path, {}))
        if name in output.arrays or output.origin.resolve() != path.resolve():
            raise ArgumentError(
                f"Both {output.origin} and {path} would be saved as {target}, so nothing was. "
                "Rename one."
            )
        output.arrays[name] = array
    for target, origin, contents in files.values():
        array_files.save(target, contents, origin)
        for name, array in contents.items():
            print(f"saved {Location(target, name)}: {array.dtype}{list(array.shape)}")
