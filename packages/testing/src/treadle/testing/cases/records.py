"""NumPy's record arrays."""

from typing import NamedTuple

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.runtime import asarray, kernel, zeros

FIELDS = [
    ("flag", "u1"),
    ("pos", "f4", 3),
    ("size", "i2"),
    ("inner", [("id", "i4"), ("wave", "c8")]),
    ("mass", "f2"),
]
DTYPES = {"aligned": np.dtype(FIELDS, align=True), "packed": np.dtype(FIELDS)}


def particles(dtype, count=10):
    a, numbers = np.zeros(count, dtype), np.arange(count)
    a["flag"], a["size"], a["mass"] = numbers % 2, -100 * numbers, numbers / 2
    a["pos"], a["inner"]["id"] = numbers[:, None] * [1, 2, 3], numbers - 70_000
    a["inner"]["wave"] = numbers * (1 - 2j)
    return a


class Inner(NamedTuple):
    wave: complex
    id: int


@kernel
def update(a, source, b, ids):
    i = tc.global_idx.x
    b[i] = source[len(a) - 1 - i]
    p = a[i]
    p.pos += tc.vec(1, p.size, p["mass"])
    p.mass = p.pos.y * p.flag
    a[i]["size"] -= 3
    ids[i] = a["inner"]["id"][i]
    a[i].inner = Inner(p.inner.wave * 1j, i)


@pytest.mark.parametrize(("layout", "step"), [("aligned", 1), ("packed", 1), ("aligned", -2)])
def test_fields_are_read_and_written(backend, layout, step):
    a = particles(DTYPES[layout])[::step]
    b, ids, before = np.zeros(len(a), a.dtype), np.zeros(len(a), np.int32), a.copy()
    expected = a.copy()
    expected["pos"] += np.stack([np.ones(len(a)), a["size"], a["mass"]], 1)
    expected["mass"] = expected["pos"][:, 1] * a["flag"]
    expected["size"] -= 3
    expected["inner"]["wave"] *= 1j
    expected["inner"]["id"] = range(len(a))
    backend.launch(update, 1, len(a), a, before, b, ids)
    assert (a == expected).all()
    assert (b == before[::-1]).all()
    assert (ids == before["inner"]["id"]).all()


PAIR = np.dtype([("key", "i4"), ("value", "f4")])
TABLE = np.array([(1, 0.5), (2, 0.25)], PAIR)
TABLE.setflags(write=False)


@kernel
def through_shared_memory(a, total, extra):
    t = tc.thread_idx.x
    staged = tc.shared(8, a.dtype)
    staged[t] = a[t].key + extra.key, a[t].value * TABLE[t % 2].value
    tc.sync_threads()
    a[t] = staged[7 - t]
    tc.atomic.add(total.key, 0, a[t].key)


def test_records_on_the_device(backend):
    data = np.array([(n, 4 * n) for n in range(8)], PAIR)
    a, total = asarray(data, backend.device), zeros(1, PAIR, backend.device)
    backend.launch(through_shared_memory, 1, 8, a, total, TABLE[1])
    assert a.tolist() == [(n + 2, n * (1 if n % 2 else 2)) for n in range(8)][::-1]
    assert total["key"].item() == 44


@pytest.mark.parametrize("layout", DTYPES)
def test_record_arrays_are_copied_and_filled(backend, layout):
    data = particles(DTYPES[layout])
    a = asarray(data, backend.device)
    a[:3] = a[::-4]
    a[4:6].fill(data[7])
    data[:3], data[4:6] = data[::-4].copy(), data[7]
    assert (a.numpy() == data).all()
    assert (a[1::2].copy().numpy() == data[1::2]).all()
