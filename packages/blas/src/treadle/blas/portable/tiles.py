"""What the kernels on matrix fragments share: the moving of tiles, and a look inside fragments."""

import math
from typing import Any, NamedTuple

from treadle.blas.problems import Operand
from treadle.compiler import func, thread_idx
from treadle.compiler.language import Intrinsic

SIDE = 16  # of the fragments
RUN_BYTES = 16  # of the widest access, and of the padding that keeps rows in different banks


def _intrinsic(doc: str) -> Intrinsic:
    return Intrinsic(f"matrix.{doc.partition('(')[0]}", doc)


unpack = _intrinsic("unpack(accumulator): this lane's elements, which `place_of` places.")
pack = _intrinsic("pack(elements, dtype, role): an accumulator or an `a` of them.")
in_runs = _intrinsic("in_runs(array, run): itself, for a compiler that now knows it `has_runs`.")
reshaped = _intrinsic("reshaped(array, shape): the start of a dense 1-D array.")
shifted = _intrinsic("shifted(array, *corner): the view from there on, whose shape is not cut.")
is_aligned = _intrinsic("is_aligned(array): whether its argument starts at a multiple of 16 bytes.")
start_copy = _intrinsic("start_copy(target, source): of 16 aligned bytes, to shared memory.")
commit_copies = _intrinsic("commit_copies(): ends a group of this thread's copies.")
await_copies = _intrinsic("await_copies(but): waits for all its groups but so many of the latest.")
sync_any = _intrinsic("sync_any(vote): `sync_threads`, which gives whether any vote was true.")


def has_runs(operand: Operand, run: int) -> bool:
    """Whether its rows are dense, and start and end at multiples of `run` elements."""
    steps = (
        step for step, size in zip(operand.strides[:-1], operand.shape, strict=False) if size > 1
    )
    return operand.strides[-1] == 1 and math.gcd(operand.shape[-1], *steps) % run == 0


@func
def place_of(element: Any) -> Any:
    """The row and column in a fragment of one of this lane's eight elements."""
    lane = thread_idx.x & 31
    return (lane >> 2) + element // 2 % 2 * 8, (lane & 3) * 2 + element // 4 * 8 + element % 2


class Staging(NamedTuple):
    """How `threads` share a tile of `rows` by `columns`: each takes `runs` of neighbours."""

    rows: int
    columns: int
    run: int
    threads: int
    runs: int

    @staticmethod
    def of(rows: int, columns: int, longest_run: int, threads: int) -> "Staging":
        each, rest = divmod(rows * columns, threads)
        assert not rest
        run = math.gcd(longest_run, each)
        return Staging(rows, columns, run, threads, each // run)


@func
def run_place(staging: Any, number: Any) -> Any:
    """The row of one of this thread's runs, and how many runs come before it there."""
    across, thread = staging.columns // staging.run, thread_idx.x & 1023  # now not negative
    if staging.threads % across == 0:  # so that its runs lie at constant distances
        return thread // across + number * (staging.threads // across), thread % across
    else:
        return divmod(number * staging.threads + thread, across)


@func
def run_at(row: Any, number: Any, length: Any) -> Any:
    return shifted(row, number * length)


@func
def read_run(run: Any, length: Any) -> Any:
    return tuple(run[i] for i in range(length))


@func
def write_run(run: Any, values: Any) -> None:
    for i, value in enumerate(values):
        run[i] = value
