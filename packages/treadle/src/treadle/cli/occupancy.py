"""Show how many blocks a GPU's multiprocessor holds, what limits them, and the best block size."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict

from treadle.runtime.tools.occupancy import ARCHITECTURES, occupancy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arch", help=", ".join(ARCHITECTURES))
    parser.add_argument("--block", type=int, required=True, help="threads a block")
    parser.add_argument("--registers", type=int, required=True, help="registers a thread")
    parser.add_argument("--shared-bytes", type=int, default=0, help="static and dynamic, a block")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> None:
    found = occupancy(
        arguments.arch,
        block=arguments.block,
        registers=arguments.registers,
        shared_bytes=arguments.shared_bytes,
    )
    print(json.dumps(asdict(found), indent=2) if arguments.json else found)
