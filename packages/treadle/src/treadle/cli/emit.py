"""Print a kernel's translation for a target."""

from __future__ import annotations

import argparse

from treadle.cli import inputs, loading
from treadle.runtime.internal import source_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_kernel_arguments(parser)
    parser.add_argument("--target", default="cpu", help="a backend, such as webgpu (default: cpu)")
    parser.add_argument("--block", type=inputs.shape, default=(256,), help="default: 256")
    parser.epilog = "A CUDA C++ kernel needs no ARG. A Python kernel takes its types from them."


def run(arguments: argparse.Namespace) -> None:
    kernel, _ = loading.load_kernel(arguments)
    values = inputs.values_for(kernel, inputs.read_arguments(arguments.args), arguments.block)
    if not values and isinstance(source := source_of(kernel), inputs.TypedSource):
        values = source.example_arguments()
    print(kernel.source(*values, target=arguments.target, block=arguments.block).rstrip())
