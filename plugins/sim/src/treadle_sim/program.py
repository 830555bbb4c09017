"""Launches a kernel, and reports its fault by the rules of `treadle.compiler.abi.status`."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.compiler.abi import status
from treadle.compiler.host_thread import host
from treadle.runtime.driver import Code, Interface, Launch, Region
from treadle_sim.places import SourceRunner
from treadle_sim.threads import Fault, Grid, Thread
from treadle_sim.translation import load, param_key


def bytes_of(region: Region) -> memoryview:
    return region.memory.data[region.offset :][: region.size]  # type: ignore[no-any-return]


def code_of(kernel: ir.Kernel, text: str) -> Code:
    words = status.poison_words(kernel)
    info = {
        "buffers": [buffer.arg for buffer in kernel.buffers],
        "params": list(map(param_key, kernel.params)),
        "messages": [(m.template, [t.name for t in m.types], m.printf) for m in kernel.messages],
        "read_words": list(map(kernel.params.index, words.read)),
        "written_words": list(map(kernel.params.index, words.written)),
    }
    return Code(text, info)


class Program:
    def __init__(self, text: str, interface: Interface) -> None:
        self.info = info = interface.info
        self.block = interface.block
        self.run: Callable[[Grid], None]
        if interface.script:
            self.messages = interface.script.cx.b.messages
            self.run = SourceRunner(interface.script).run
            return
        self.messages = [
            ir.Message(
                template, tuple(map(ir.TYPES.__getitem__, types)), ir.Position("", n), printf
            )
            for n, (template, types, printf) in enumerate(info["messages"])  # each is distinct
        ]
        function = load(text, self.messages)
        self.run = lambda grid: grid.run(lambda thread: function(thread, ()))

    def launch(self, launch: Launch) -> None:
        info = self.info
        regions = zip(info["buffers"], launch.buffers, strict=True)
        memory = {("global", arg, 0): bytes_of(region) for arg, region in regions}
        params: dict[tuple[Any, ...], Any] = dict(
            zip(map(tuple, info["params"]), launch.params, strict=True)
        )
        words = np.frombuffer(memory["global", ir.Hidden.STATUS, 0], np.uint32)
        tag, record = params[param_key(status.TAG)], words[params[param_key(status.RECORD)] :]
        if all(words[int(launch.params[n])] in (0, tag) for n in info["read_words"]):
            context = contextvars.copy_context()  # each thread makes itself the kernel context
            try:
                grid = Grid(launch.grid, self.block, launch.shared_bytes, memory, params)
                context.run(self.run, grid)
                return
            except Fault as fault:
                message, bits = fault.message, np.array(fault.bits, "<u8")
            if message not in self.messages:
                self.messages.append(message)
            thread = context[host]
            assert isinstance(thread, Thread)
            words[status.FAULT_COUNT] += 1
            record[[status.CLAIM, status.CULPRIT]] = 1, tag
            record[status.MESSAGE] = self.messages.index(message)
            record[status.BLOCK :][:3] = thread.block_idx
            record[status.THREAD :][:3] = thread.thread_idx
            record[status.VALUES :][: 2 * bits.size] = bits.view("<u4")
        for n in info["written_words"]:
            words[int(launch.params[n])] = words[int(launch.params[n])] or tag
