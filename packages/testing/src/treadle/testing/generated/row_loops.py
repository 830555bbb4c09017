"""Draws programs in which each thread loops over data of its own: a row, a segment or a tree."""

from __future__ import annotations

import random
from functools import partial
from typing import Any

import numpy as np

from treadle.core import ceil_div
from treadle.testing.generated.array_programs import ArrayProgram, Launch, indented, small_numbers

_DTYPES = ("uint8", "int16", "int32", "float32", "float32", "int64", "float64")
_COLUMNS = (1, 5, 7, 8, 16, 17, 32, 35, 37, 63, 64, 70, 130, 530)
_BINS = 40


class _Loops:
    def __init__(self, seed: int, wide_types: bool) -> None:
        self.seed, self.random = seed, random.Random(seed)
        self.pick = pick = self.random.choice
        self.by_warps = self.chance(0.15)
        self.block = pick((32, 64) if self.by_warps else (4, 16, 32, 32, 50, 64, 128))
        self.dtype = pick(_DTYPES if wide_types else _DTYPES[:-2])
        self.sum_type = pick(("int32", "float32", *("int64", "float64") * wide_types))
        self.update = pick(("add", "add", "add", "min", "max"))
        self.index_cast = pick(("", "", "", "int32", "uint32", *["int64"] * wide_types))
        self.may_fault = self.chance(0.15)
        self.meets = self.chance(0.15)  # a barrier, which Python's threads need not wait at

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def cell(self, array: str, column: str) -> str:
        if cast := self.index_cast:
            return f"{array}[{cast}({cast}(i) * {cast}(n) + {cast}({column}))]"
        return f"{array}[i, {column}]"

    def use(self, value: str, stores: str | None) -> list[str]:
        """Statements that depend on a value from 0 to 63. `stores` is the trip's own column."""
        pick, whole = self.pick, f"int32({value})"
        kinds = ["sum", "sum", "sum", "count", "largest", "gather", "atomic", "shared", "flag"]
        match pick(kinds + ["store", "store", "scan", "update", "rare"] * bool(stores)):
            case "count":
                return [
                    f"t = {pick(('t + {}', 'max(t, {})', '(t * 3 + {}) % 1000')).format(whole)}"
                ]
            case "largest":
                return [
                    f"if {whole} > t:",
                    f"    t = {whole}",
                    f"    u = j{pick(('', ' + tc.thread_idx.x'))}",
                ]
            case "flag":
                return [f"seen = not seen if {whole} < 9 else seen"]
            case "gather":
                return [f"t += table[{whole} + {int(self.may_fault and self.chance(0.3))}]"]
            case "atomic":
                index = pick((f"{whole} % {_BINS}", f"j % {_BINS}", f"i % {_BINS}", "0"))
                return [f"tc.atomic.{self.update}(sums, {index}, {self.sum_type}({whole} - 9))"]
            case "shared":
                return [f"s += {self.sum_type}({value}) * {self.sum_type}(table[r])"]
            case "store" if stores:
                return [f"{self.cell('out', stores)} = {self.dtype}(({whole} + t + 1) % 64)"]
            case "scan" if stores:
                return [f"t += {whole}", f"{self.cell('out', stores)} = {self.dtype}(t % 64)"]
            case "update" if stores:
                cell = self.cell(pick(("out", "source")), stores)
                return [f"{cell} = {self.dtype}((int32({cell}) + {whole}) % 64)"]
            case "rare" if stores:
                return [f"if {whole} < 9:", f"    {self.cell('out', stores)} = {self.dtype}(3)"]
        return [f"s += {self.sum_type}({value})"]

    def trip(self, values: list[str], stores: str | None) -> list[str]:
        uses = (self.use(self.pick(values), stores) for _ in range(self.pick((1, 1, 2, 3))))
        lines = [line for use in uses for line in use]
        if self.chance(0.1):
            lines += [f"if {values[0]} == 63:", f"    {self.pick(('break', 'continue'))}", "u += 1"]
        return indented(lines)

    def own_row(self) -> list[str]:
        # With one flat index, a step too far would be a race with the next thread, not a fault.
        overruns = self.may_fault and self.chance(0.5) and not self.index_cast
        late = f" + {self.pick(('r', 'i // 37'))}" if overruns else ""
        start, stop = self.pick(
            (("0", "n"), ("0", "n"), ("1", "n"), ("r", "n - i % 3"), ("i % 2", "n"))
        )
        values = [self.cell("source", "j")] * 3 + [self.cell("out", "j")]
        values += [self.cell(name, "j - 1") for name in ("source", "out")] * (start == "1")
        lines = [f"for j in range({start}, {stop}{late}):", *self.trip(values, "j")]
        return self.repeated(lines)

    def repeated(self, loop: list[str]) -> list[str]:
        """Sometimes inside another loop. If that is unrolled, each copy differs a little."""
        if self.chance(0.65):
            return loop
        trips = self.pick(("r + 1", "2"))
        return [f"for again in range({trips}):", *indented([*loop, "    u += again", "u += t % 5"])]

    def segment(self) -> list[str]:
        lane, step = (" + tc.warp.lane()", ", 32") if self.by_warps else ("", "")
        values = ["items[j]", "table[items[j]]", "table[items[j]]"]
        header = f"for j in range(starts[i]{lane}, starts[i + 1]{step}):"
        return self.repeated([header, *self.trip(values[: self.pick((1, 3, 3))], None)])

    def tree(self) -> list[str]:
        visit = ["depth -= 1", "j = stack[depth]", *self.use("table[j % 64]", None)]
        visit += ["if j < 24 and (table[j] + i) % 3:", "    stack[depth] = 2 * j"]
        visit += ["    stack[depth + 1] = 2 * j + 1", "    depth += 2"]
        stack = f"stack = tc.local({self.pick((5, 8)) if self.may_fault else 8}, int32)"
        return [stack, "stack[0], depth = 1, 1", "while depth > 0:", *indented(visit)]

    def function(self) -> str:
        kinds = [self.own_row] * 4 + [self.segment] * 2 + [self.tree]
        work = []
        for _ in range(self.pick((1, 1, 2, 3))):
            loop = self.segment() if self.by_warps else self.pick(kinds)()
            work += ["if i % 5:", *indented(loop)] if self.chance(0.1) else loop
        lines = ["g = tc.global_idx.x", f"i = g{' // 32' * self.by_warps}"]
        lines += [f"s, t, u, seen = {self.sum_type}(0), int32(0), int32(0), False"]
        lines += ["if i < m:", *indented(work), *["tc.sync_threads()"] * self.meets]
        lines += ["results[g] = int32(s) + 3 * t + 7 * u + int32(seen)"]
        head = "def generated(source, out, table, starts, items, sums, results, m, n, r):"
        return "\n".join([head, *indented(lines), ""])

    def launch(self, number: int) -> Launch:
        columns = self.pick(_COLUMNS)
        rows = min(
            self.pick((3, 16, 40, 64, 100, 150)), 12_000 // columns, 24 if self.by_warps else 999
        )
        blocks = ceil_div(rows * (32 if self.by_warps else 1), self.block)
        sizes = rows, columns, self.pick((0, 1, 2)), blocks * self.block
        return Launch((blocks, 1, 1), partial(self.arguments, *sizes, number))

    def arguments(self, m: int, n: int, r: int, threads: int, number: int) -> list[Any]:
        shape = (m * n,) if self.index_cast else (m, n)
        source, out = (small_numbers(k, shape, self.dtype, self.seed % 3) for k in (1, 2))
        least, most = ((0, 9), (n, n + 3), (0, 150))[number]
        lengths = np.random.default_rng(self.seed).integers(least, most, m)
        starts = np.r_[0, lengths.cumsum()].astype(np.int32)
        items = small_numbers(5, (max(starts[-1] - (self.may_fault and number == 2), 1),), "int32")
        table, sums = small_numbers(3, (64,), "int32"), small_numbers(4, (_BINS,), self.sum_type)
        arrays = table, starts, items, sums, np.zeros(threads, np.int32)
        return [source, source if number == 1 else out, *arrays, m, n, r]


def generate(seed: int, wide_types: bool = True) -> ArrayProgram:
    """The same seed always gives the same program."""
    loops = _Loops(seed, wide_types)
    text, block = loops.function(), (loops.block, 1, 1)
    return ArrayProgram(text, block, [loops.launch(number) for number in range(3)])
