"""`python -m treadle.testing.generated DEVICE FIRST COUNT` tries many seeds on a device."""

from __future__ import annotations

import argparse
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from treadle import core
from treadle.testing.backend import Backend
from treadle.testing.generated import array_programs, row_loops, stencils, values
from treadle.testing.generated.array_programs import ArrayProgram
from treadle.testing.generated.checking import check, reproducer, shrink
from treadle.testing.generated.choices import counting_choices
from treadle.testing.generated.generator import generate
from treadle.testing.generated.program import Program
from treadle.testing.generated.values import ValueProgram

_FAMILIES: dict[str, Callable[[int, bool], Program | ArrayProgram | ValueProgram]] = {
    "mixed": generate,
    "stencils": stencils.generate,
    "row-loops": row_loops.generate,
    "values": values.generate,
}


def _failure(
    backend: Backend, program: Program | ArrayProgram | ValueProgram, notes: Counter[str]
) -> Exception | None:
    try:
        if isinstance(program, ArrayProgram):
            array_programs.check(backend, program)
        elif isinstance(program, ValueProgram):
            notes["refused"] += not values.check(backend, program)
        else:
            check(backend, program)
    except Exception as error:  # a compiler's crash is a finding too
        return error
    return None


def _fails_with(backend: Backend, kind: type, program: Program) -> bool:
    return type(_failure(backend, program, Counter())) is kind


def _save_reproducer(backend: Backend, program: Program, kind: type, folder: Path) -> None:
    small = shrink(program, partial(_fails_with, backend, kind))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{backend.device.backend}_seed_{program.seed}.py"
    path.write_text(reproducer(small), encoding="utf-8")
    print(f"to reproduce: TREADLE_DEVICE={backend.device} python {path}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m treadle.testing.generated",
        description="Run generated kernels, and write a shrunk script for each that fails.",
    )
    parser.add_argument("device", help="a selector, such as cpu or opencl:1")
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds to try")
    parser.add_argument("--family", choices=list(_FAMILIES), default="mixed", help="of kernels")
    parser.add_argument("--folder", type=Path, default=Path(), help="where scripts go")
    parser.add_argument("--max-failures", type=int, default=3, help="stop after this many")
    arguments = parser.parse_args()
    try:
        backend = Backend(core.device(arguments.device))
    except core.DeviceNotFoundError as error:
        parser.error(str(error))
    passed = failed = 0
    choices: Counter[str] = Counter()
    notes: Counter[str] = Counter()
    with core.use_device(backend.device):
        for seed in range(arguments.first, arguments.first + arguments.count):
            program = _FAMILIES[arguments.family](seed, backend.capabilities.int64)
            with counting_choices(choices):
                failure = _failure(backend, program, notes)
            if not failure:
                passed += 1
                continue
            print(f"seed {seed}: {traceback.format_exception_only(failure)[0]}", flush=True)
            if isinstance(program, ArrayProgram | ValueProgram):
                print(f"in blocks of {program.block}:\n{program.function}", flush=True)
            else:
                _save_reproducer(backend, program, type(failure), arguments.folder)
            if (failed := failed + 1) == arguments.max_failures:
                break
    for choice, count in sorted(choices.items()):
        print(f"{count:6} ran with {choice}")
    refused = notes["refused"]
    print(f"{passed - refused} passed, {failed} failed" + f", {refused} refused" * bool(refused))
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
