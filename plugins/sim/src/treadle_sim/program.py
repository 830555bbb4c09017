"""Compiles translated code under the kernel's own lines, and launches it."""

from __future__ import annotations

import ast
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from treadle.compiler import ir, status
from treadle.compiler.host_thread import HostThread
from treadle.compiler.reports import format_message
from treadle.core import as_dtype
from treadle.runtime.driver import Interface, Launch, Region
from treadle_sim.arithmetic import HELPERS
from treadle_sim.blocks import run_block


class Index(NamedTuple):
    x: int
    y: int
    z: int


class _Fault(Exception):
    """A failed Check, with its message's number and its values."""


def bytes_of(region: Region) -> memoryview:
    return region.memory.data[region.offset :][: region.size]  # type: ignore[no-any-return]


class Program:
    def __init__(self, text: str, interface: Interface) -> None:
        self.info = info = interface.info
        self.block = interface.block
        self.messages = [
            ir.Message(template, tuple(map(ir.TYPES.__getitem__, types)), None, printf)
            for template, types, printf in info["messages"]
        ]
        tree = ast.parse(text)
        for node in ast.walk(tree):
            if isinstance(node, ast.stmt | ast.expr | ast.arg):
                node.lineno = node.end_lineno = info["lines"][node.lineno - 1]
                node.col_offset = node.end_col_offset = 0
        self.code = _relabelled(compile(tree, "<sim>", "exec"), info["frames"])

    def launch(self, launch: Launch) -> None:
        """Follows the rules of `treadle.compiler.status`."""
        info, params = self.info, [int(p) if isinstance(p, int) else 0 for p in launch.params]
        words = np.frombuffer(bytes_of(launch.buffers[info["status"]]), np.uint32)
        tag, record = params[info["tag"]], words[params[info["record"]] :]
        if all(words[params[n]] in (0, tag) for n in info["read_marks"]):
            current = HostThread(block_dim=self.block, grid_dim=launch.grid)
            try:
                with current.current():
                    self._run(launch, current)
                return
            except _Fault as fault:
                number, bits = fault.args[0], np.array(self._bits(*fault.args), "<u8")
            words[status.FAULT_COUNT] += 1
            record[[status.CLAIM, status.CULPRIT, status.MESSAGE]] = 1, tag, number
            record[status.BLOCK :][:3] = current.block_idx
            record[status.THREAD :][:3] = current.thread_idx
            record[status.VALUES :][: 2 * bits.size] = bits.view("<u4")
        for n in info["written_marks"]:
            words[params[n]] = words[params[n]] or tag

    def _run(self, launch: Launch, current: HostThread) -> None:
        names: dict[str, Any] = dict(HELPERS)
        names |= {f"_p{n}": value for n, value in enumerate(launch.params)}
        names |= {"_grid": launch.grid, "_shared_bytes": launch.shared_bytes, "_Fault": _Fault}
        names |= {"_print": self._print, "_unwritten": _unwritten, "_breakpoint": breakpoint}
        names["td"] = sys.modules["treadle"]  # for a debugger's prompt, as the arrays' names are
        shared = []
        for n, (name, shown, space, dtype, nbytes, data) in enumerate(self.info["buffers"]):
            memory: Any
            if space == "local":
                continue
            if space == "global":
                memory = bytes_of(launch.buffers[n])
            elif space == "constant":
                memory = bytes.fromhex(data)
            else:
                shared.append(memory := _unwritten(nbytes or launch.shared_bytes))
            element = as_dtype(dtype)
            names[name] = memory
            names.setdefault(shown, np.frombuffer(memory, element, len(memory) // element.itemsize))
        exec(self.code, names)
        start, threads = names["_thread"], list(_indices(self.block))
        for current.block_idx in _indices(launch.grid):
            run_block(start, threads, current)
            for memory in shared:
                memory[:] = _unwritten(len(memory))

    def _bits(self, number: int, values: Sequence[Any]) -> list[int]:
        return list(map(ir.to_bits, self.messages[number].types, values))

    def _print(self, number: int, values: Sequence[Any]) -> None:
        sys.stdout.write(format_message(self.messages[number], self._bits(number, values)))


def _unwritten(nbytes: int) -> bytearray:
    """Reads as NaN or -1, so that a use of it shows."""
    return bytearray(b"\xff") * nbytes


def _indices(shape: Sequence[int]) -> Iterator[Index]:
    return (Index(x, y, z) for z, y, x in itertools.product(*map(range, reversed(shape))))


def _relabelled(code: CodeType, frames: Mapping[str, Sequence[str]]) -> CodeType:
    file, name = frames.get(code.co_name, (code.co_filename, code.co_name))
    inner = [_relabelled(c, frames) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.replace(co_filename=file, co_name=name, co_qualname=name, co_consts=tuple(inner))
