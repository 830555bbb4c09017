"""Runs a kernel that prints, and waits, so that its lines appear where the launch stands."""

from __future__ import annotations

import sys

import numpy as np

from treadle.runtime.arrays import transfers
from treadle.runtime.execution import context
from treadle.runtime.execution.events import Event
from treadle.runtime.execution.scheduler import BoundLaunch
from treadle.runtime.execution.streams import Stream

_CAPACITY = 1 << 17  # words of 8 bytes


def submit(stream: Stream, run: BoundLaunch) -> Event:
    """Submits or captures any launch, whether it prints or not."""
    if run.binary.prints and context.recording.get() is None:
        return _run_and_print(stream, run)
    return stream._run(run)


def _run_and_print(stream: Stream, run: BoundLaunch) -> Event:
    from treadle.compiler.abi.reports import format_message
    from treadle.compiler.abi.status import OUTPUT_HEADER_WORDS

    assert run.binary.kernel is not None
    with stream:
        empty = np.zeros(OUTPUT_HEADER_WORDS + _CAPACITY, np.uint64)
        empty[1] = _CAPACITY
        output = transfers.uploaded(empty, stream.runtime)
        event = stream._launch(run._replace(buffers=(*run.buffers, output)))
        event._finish()
        words = output.numpy()
    claimed = int(words[0]) % 2**32
    records = words[OUTPUT_HEADER_WORDS : OUTPUT_HEADER_WORDS + claimed].tolist()
    lines, position = [], 0
    while position < len(records) and records[position]:
        message = run.binary.kernel.messages[records[position] - 1]
        end = position + 1 + len(message.types)
        lines.append(format_message(message, records[position + 1 : end]))
        position = end
    print("".join(lines), end="")  # unlike `write`, this allows for pythonw, which has no stdout
    if claimed > _CAPACITY:
        print(f"treadle: {run.binary.name} printed more than fits in 1 MiB.", file=sys.stderr)
    return event
