"""Runs a kernel that prints, and waits, so that its lines appear where the launch stands."""

from __future__ import annotations

import sys

import numpy as np

from treadle.compiler.reports import format_message
from treadle.compiler.status import OUTPUT_HEADER_WORDS
from treadle.runtime import transfers
from treadle.runtime.events import Event
from treadle.runtime.scheduler import Run
from treadle.runtime.streams import Stream

_CAPACITY = 1 << 17  # words of 8 bytes


def run_and_print(stream: Stream, run: Run) -> Event:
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
    sys.stdout.write("".join(lines))
    if claimed > _CAPACITY:
        print(f"treadle: {run.binary.name} printed more than fits in 1 MiB.", file=sys.stderr)
    return event
