"""Each refusal on the host, and its remedy followed to the right value."""

import numpy as np
import pytest

from treadle.core import TreadleError
from treadle.runtime import Runtime, asarray, benchmark, capture, from_dlpack, kernel, zeros

SIX = np.float32([6])
SWAPPED = SIX.astype(SIX.dtype.newbyteorder())
MASKED = np.ma.masked_array([0.0], [True])
UNALIGNED = np.frombuffer(bytearray(b"\0" + SIX.tobytes()), np.float32, offset=1)


@kernel
def six(out):
    out[0] = 6


def after(action, x):
    action(x)
    return x


def foreign():
    return asarray(SIX, Runtime("cpu"))


def of_a_closed_runtime():
    x = foreign()
    x.runtime.close()
    return x


def captured(finish):
    x = zeros(1)
    with capture() as graph:
        event = six[1, 1](x)
    finish(graph, event)
    return x


def read_in_a_capture():
    x = asarray(SIX)
    with capture():
        x.numpy()


def odd_bytes():
    return asarray(np.frombuffer(b"\0" + SIX.tobytes(), np.uint8))[1:]


def broadcast():
    return zeros(()).broadcast_to(1)


CASES = {
    "newbyteorder": (
        lambda: asarray(SWAPPED),
        lambda: asarray(SWAPPED.astype(SWAPPED.dtype.newbyteorder("="))),
    ),
    "a.filled(value)": (lambda: asarray(MASKED), lambda: asarray(MASKED.filled(6))),
    "Drop copy=False": (lambda: asarray([6], copy=False), lambda: asarray([6])),
    "Copy it with td.asarray(x)": (
        lambda: asarray(UNALIGNED, copy=False),
        lambda: asarray(UNALIGNED),
    ),
    "no __dlpack__. Copy it with td.asarray": (lambda: from_dlpack([6]), lambda: asarray([6])),
    "View a copy of it": (
        lambda: odd_bytes().view(np.float32),
        lambda: odd_bytes().copy().view(np.float32),
    ),
    "View a copy instead": (
        lambda: zeros(4, np.int16)[::2].view(np.int32),
        lambda: asarray(np.int16([6, 9, 0, 9]))[::2].copy().view(np.int32),
    ),
    "a.item()": (lambda: len(asarray(6)), lambda: asarray(6)),
    "Use copy_from": (
        lambda: zeros(1).fill([6]),
        lambda: after(lambda x: x.copy_from([6]), zeros(1)),
    ),
    "Write to a copy of it": (
        lambda: broadcast().fill(6),
        lambda: after(lambda x: x.fill(6), broadcast().copy()),
    ),
    "td.asarray(x, copy=True)": (
        lambda: six[1, 1](broadcast()),
        lambda: after(six[1, 1], asarray(broadcast(), copy=True)),
    ),
    "six[grid, block](...)": (lambda: six(zeros(1)), lambda: after(six[1, 1], zeros(1))),
    "Copy it across with a.to": (
        lambda: zeros(1).copy_from(foreign()),
        lambda: after(lambda x: x.copy_from(foreign().to(x.runtime)), zeros(1)),
    ),
    "Move its arrays with a.to": (
        lambda: of_a_closed_runtime().copy(),
        lambda: of_a_closed_runtime().to("cpu").copy(),
    ),
    "graph.replay() returns": (
        lambda: captured(lambda graph, event: event.wait()),
        lambda: captured(lambda graph, event: graph.replay().wait()),
    ),
    "or after graph.replay()": (
        read_in_a_capture,
        lambda: captured(lambda graph, event: graph.replay()).numpy(),
    ),
    "Wrap the call": (
        lambda: benchmark(six[1, 1](zeros(1))),
        lambda: after(lambda x: benchmark(lambda: six[1, 1](x), repeat=1), zeros(1)),
    ),
}


@pytest.mark.parametrize("remedy", CASES)
def test_the_remedy_works(cpu, remedy):
    refused, followed = CASES[remedy]
    with pytest.raises(TreadleError) as error:
        refused()
    assert remedy in str(error.value)
    assert followed().item() == 6
