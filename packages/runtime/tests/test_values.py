"""Structs, vectors and records at a launch, and what their misuse in a kernel is told."""

import dataclasses
import pickle
import re
import runpy
import textwrap
from typing import NamedTuple

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import ArgumentError, CompileError, use_device
from treadle.runtime import asarray, autotune, capture, kernel, zeros

HEADER = """\
import cmath, copy, dataclasses, enum, math, typing, numpy as np, treadle.compiler as td
from treadle.runtime import kernel
class Point(typing.NamedTuple):
    x: float
    y: float = np.float32(2)
@dataclasses.dataclass(frozen=True)
class Fixed:
    x: float
@dataclasses.dataclass
class Free:
    x: float
    def __getitem__(self, at): return self.x * at
    @property
    def half(self): return self.x / 2
    @half.setter
    def half(self, value): self.x = 2 * value
@dataclasses.dataclass(init=False)
class Own:
    x: float
    y: float
    def __init__(self, both, sets_y=True):
        self.x = both
        if sets_y: self.y = both + 1
class Colour(enum.Enum):
    RED, BLUE = "r", "b"
    def __init__(self, letter): self.code = ord(letter)
class Pair(tuple):
    def __add__(self, other): return range(7)
FREE, HOLDER, PAIR = Free(1), Fixed(np.zeros(2)), Pair((1, 2))
@kernel
def k(out, p, q, wide, z, r, free, n):
"""
# With p = [[1, 2, 3], [4, 5, 6]], q = [[1, 2], [3, 4]], z = [1 + 2j], free = Free(3) and n = 1.
# The mark § is on the line that the error names.
MISUSE = {
    "y = §p[0] + q[0]": "different lengths, 3 and 2",
    "y = §td.vec(1, 2).dot(p[0])": "different lengths, 2 and 3",
    "y = §np.maximum(p[0], q[0])": "shapes differ",
    "§p[0] = q[0]": "has length 3, but the value has length 2",
    "§p[0] = 1, 2, 3, 4": "has length 3, but the value has length 4",
    "§p[:] = p[0]": "cannot be set to",
    "§td.atomic.add(p, 0, (1, 2))": "has length 3",
    "§a, b = p[0]": "3 values cannot be unpacked into 2",
    "y = §wide[0] * 2": "length 17 is too long",
    "y = §td.vec()": "1 to 16",
    "y = §td.vec(1j, 2)": "real numbers, not a complex",
    "y = §td.vec(1, 2).z": "a vector of 2 has no z",
    "y = §td.vec(1, 2, 3, 4).cross(td.vec(1, 2, 3, 4))": "2 or 3",
    "y = §td.vec(1, 2) < td.vec(3, 4)": "expected a number, got a vector",
    "y = §td.vec(1, 2) == 1": "cannot be compared",
    "v = td.vec(1, 2)\n§v.x = 3": "Build a new one",
    "v = td.vec(1, 2)\n§v[0] = 3": "Build a new one",
    "v = td.vec(1, 2)\n§v.normalized()": "not used",
    "§if td.vec(0, 0): pass": "neither true nor false",
    "v = td.vec(1, 2) if n else (1, 2)\ny = §v + v": "a vector of 2 on one path and a tuple",
    "§out = td.vec(1, 2)": "changes nothing",
    "y = §td.mat(p) @ q[0]": r"shapes \(2, 3\) and \(2,\)",
    "y = §td.mat(p).det()": "square",
    "y = §td.mat(p[0], q[0])": "equally long",
    "y = §td.mat(p) + td.mat(q)": "different shapes",
    "f = Fixed(1)\n§f.x = 2": "frozen",
    "f = Point(1)\n§f.x += 2": "_replace",
    "f = Point(1)\n§f._replace(x=2)": "not used",
    "y = §Point(1)._replace(w=2)": r"no field Point\.w",
    "f = Free(1)\n§f.w = 2": r"no field Free\.w",
    "§free.x = 2": "changes nothing outside",
    "y = §Free()": "missing a required argument: 'x'",
    "y = §Free(1).w": "has no attribute 'w'",
    "y = §Free(1) + 1": "no operator __add__. Define it",
    "y = §(1, 2) | (3, n)": "expected a number, got a tuple",
    "y = §Fixed(1)[0]": "cannot be indexed",
    "§(y,) = Fixed(1)": "cannot be unpacked",
    "y = §Own(1, False).y": "not set yet",
    "y = §FREE.x": "frozen=True",
    "y = §HOLDER.x[0]": r"HOLDER\.x is a writable array",
    "a, b = Free(1), Free(2)\nc = a if n else b\nc.x = 5\ny = §a.x": "on some paths only",
    "a, b = Free(1), Free(2)\nc = a if n else b\na.x = 5\ny = §c.x": "on some paths only",
    "a = c = Free(1)\nfor _ in range(n):\n    y = §a.x\n    c.x += 1\n    c = Free(y)": "paths",
    "a = [1]\n§a += [2]": "a list cannot be changed",
    "y = §{n: 1}": "keys must be constants",
    "§out[0] = z[0]": "not complex",
    "y = §z[0] < z[0]": "complex number",
    "§if z[0]: pass": "Compare it",
    "y = §z[0] == z": "cannot be compared",
    "y = §len(z[0])": "has no len",
    "§td.atomic.max(z, 0, 1)": "only add and sub",
    "y = §r[0]['w']": "no field 'w'. It has a, b",
    "y = §r[0] + 1": "Use one of its fields",
    "§r[0] = Point(1)": "has the fields a, b",
    "§td.atomic.add(r['b'], 0, 1)": "align=True",
    "y = §td.random.generator(0.5)": "seed must be an integer",
    "y = §td.random.generator(0).uniform(np.int32)": "float dtype",
    "§td.block.sum(n)": "not used",
    "match n:\n    §case Point(): pass": "takes constants",
}
MEANINGS = {
    "y = Point(1).y + len(Point(1) + (3,)) + len(2 * (1, 2))": 9,
    "f = Free(1)\nf.half += 2\ny = f[-2]": -10,
    "f = copy.copy(free)\nf.x += 1\ny = f.x * free.x": 12,
    "y = Own(n).y + (Fixed(n) == Fixed(1.0)) + (Fixed(1) != Free(1))": 4,
    "c = Colour.RED if n else Colour.BLUE\ny = (c is Colour.RED) + len(Colour.BLUE.value)": 2,
    "y = (Colour.RED, Colour.BLUE)[n].code": 98,
    "y = (Free(5), Free(7))[n].half": 3.5,
    "y = isinstance(n, str | int | float) + isinstance(z[0], complex) + isinstance(p, tuple)": 2,
    "y = sum(wide[0]) + wide[0, :3].sum() + wide[0, -2:].x + p[1, 1:].y": 27,
    "p[0].x = 9\ny = sum(td.vec(row) for row in p).x": 13,
    "a = p\nfor _ in range(n): a = p[::-1]\ny = (a[0] + a[1]).z": 9,
    "y = (q @ q).trace() + np.linalg.det(q) + (td.mat((2,),) @ (3,)).x": 33,
    "y = np.int32(p[1] / 2).sum() + len(f'{td.vec(1.5, 2):.2f}')": 19,
    "r[0] = 7\nr[0].b += 0.5\ny = r[0].a * r[0]['b']": 52.5,
    "y = (z[0] * np.complex64(2)).imag + z.real[0] + (z.dtype == np.complex64)": 6,
    "y = np.sum(z[0]).imag + np.linalg.norm(z) ** 2": 7,
    "y = len(PAIR + PAIR)": 7,
    "y = td.random.generator(1).integers(-2**40, 2**40).dtype.itemsize": 8,
    "y = abs((1, 3 + 4j)[n]) + cmath.phase(-1) / math.pi": 6,
}


@pytest.fixture
def run(tmp_path):
    def launch(body):
        (path := tmp_path / "user.py").write_text(HEADER + textwrap.indent(body, "    "))
        scope, out = runpy.run_path(str(path)), np.zeros(1)
        rows = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([[1, 2], [3, 4]]), np.ones((1, 17))
        composites = np.complex64([1 + 2j]), np.zeros(1, [("a", "u1"), ("b", "f4")])
        with use_device("cpu"):
            scope["k"][1, 1](out, *rows, *composites, scope["Free"](3), 1)
        return out[0]

    return launch


@pytest.mark.parametrize(("marked", "message"), MISUSE.items())
def test_misuse_is_an_error_with_its_line(run, marked, message):
    with pytest.raises(CompileError) as caught:
        run(marked.replace("§", ""))
    assert re.search(message, caught.value.message)
    assert caught.value.line == (HEADER + marked.partition("§")[0]).count("\n") + 1


@pytest.mark.parametrize(("body", "expected"), MEANINGS.items())
def test_what_the_rarer_forms_mean(run, body, expected):
    assert run(body + "\nout[0] = y") == pytest.approx(expected)


class Limits(NamedTuple):
    low: float
    high: float


@dataclasses.dataclass
class World:
    pos: np.ndarray
    limits: Limits

    @kernel
    def clamp(self, shift=0.0):
        i = tc.global_idx.x
        self.pos[i] = np.clip(self.pos[i] + shift, *self.limits)


def test_new_numbers_and_arrays_in_a_struct_cost_no_compile(cpu):
    world, before = World(None, None), len(World.clamp._specializations)
    for high in (1.0, 2.0, 3.0):
        world.pos, world.limits = asarray(np.full((2, 5), 9, np.float16)), Limits(0.0, high)
        world.clamp[1, 2](0.5)
        assert (world.pos.numpy() == high).all()
    assert len(World.clamp._specializations) == before + 1


def test_a_repeated_launch_notices_each_change_of_kind(cpu):
    @kernel
    def add_up(out, values):
        out[0] = sum(values[0]) + sum(row.sum() for row in values[1:])

    out, rows = zeros(1, np.float64), [asarray(np.ones(n)) for n in (2, 3)]
    cases = [((1, 2), rows[0]), ((1, 2, 3), rows[0]), ((1, 0.5), rows[1]), ((2**40, 1), *rows)]
    for values in (*cases, *cases, *cases[::-1]):
        add_up[1, 1](out, values)
        assert out.item() == sum(values[0]) + sum(map(len, values[1:]))


@pytest.mark.parametrize(
    ("world", "message"),
    [
        (World("text", Limits(0, 1)), r"self\.pos of clamp: a str .* Annotate the field"),
        (World(np.zeros(1), Limits(0, object())), r"self\.limits\.high of clamp"),
        (World([1.0], Limits(0, 1)), r"self\.pos of clamp: a list .* td\.asarray"),
        (World(np.broadcast_to(0.0, 2), Limits(0, 1)), r"self\.pos of clamp is read-only"),
        (World(np.zeros(1), (0,) * 5000), "more than 4,096"),
    ],
)
def test_a_bad_field_is_named(cpu, world, message):
    with pytest.raises(ArgumentError, match=message):
        world.clamp[1, 1]()


def test_an_attribute_that_hides_the_class_s_is_refused(cpu):
    @dataclasses.dataclass
    class Settings:
        out: np.ndarray
        rate = 2

        @kernel
        def put(self):
            self.out[0] = self.rate

    settings = Settings(zeros(1))
    settings.note = "no kernel can mistake this for anything"
    for _ in range(2):
        settings.put[1, 1]()
    assert settings.out.item() == 2
    del settings.note
    settings.rate = 3
    with pytest.raises(ArgumentError, match="Annotate rate in Settings"):
        settings.put[1, 1]()


def test_a_struct_that_holds_itself_is_refused(cpu):
    world = World(np.zeros(1), None)
    world.limits = world
    with pytest.raises(ArgumentError, match="holds itself"):
        world.clamp[1, 1]()


def test_tuning_leaves_the_arrays_in_a_struct_as_one_launch_does(cpu):
    tuned = autotune(World.clamp, {"block": [2, 4]}, lambda config, *args: 4 // config["block"])
    world = World(np.arange(4.0), Limits(0, 99))
    tuned(world, 1.0)
    assert world.pos.tolist() == [1, 2, 3, 4]


def test_a_graph_replays_a_launch_with_a_struct(cpu):
    world = World(zeros(2), Limits(0.0, 2.5))
    with capture() as graph:
        world.clamp[1, 2](1.0)
    for expected in (1, 2, 2.5):
        graph.replay()
        assert world.pos.tolist() == [expected] * 2


def test_vectors_and_matrices_work_in_plain_python():
    a, b = np.array([[2.0, 1, 0], [1, 5, 3], [7, 0, 4]]), np.array([1.0, -2, 3])
    m, v = tc.mat(a), tc.vec(b)
    np.testing.assert_allclose(m.inverse() @ v, np.linalg.solve(a, b))
    np.testing.assert_allclose((m @ m.T - 1) * 2, (a @ a.T - 1) * 2)
    assert np.float32(2) * v + b == tc.vec(3, -6, 9) == pickle.loads(pickle.dumps(3 * v))
    assert pickle.loads(pickle.dumps(m)) == m
    assert (m[2, 0], v.z, repr(tc.vec(1, 2))) == (7, 3, "vec(1, 2)")
    for bad in (lambda: v + tc.vec(1, 2), lambda: tc.vec("a"), lambda: tc.mat((1, 2), (3,))):
        with pytest.raises(ArgumentError):
            bad()


def test_composite_arrays_travel(cpu):
    records = asarray([(1, 2.5), (3, 4.5)], dtype=np.dtype("i4,f4"))
    waves = asarray(np.complex64([1j, 2]))
    for array in (records, waves):
        assert pickle.loads(pickle.dumps(array)).tolist() == array.tolist()
    assert np.from_dlpack(waves).tolist() == [1j, 2]
    assert np.from_dlpack(records["f1"]).tolist() == [2.5, 4.5]
    for bad in (lambda: waves.astype("f4"), lambda: records.astype("f4"), lambda: records["x"]):
        with pytest.raises(ArgumentError):
            bad()


def test_unknown_number_rules_are_refused():
    with pytest.raises(ArgumentError, match='"gpu" or "python"'):
        kernel(lambda: None, numbers="c")


@kernel
def compare_integers(a, b, close, logs, rests):
    i = tc.thread_idx.x
    close[i] = np.isclose(a[i], b[i], atol=3)
    logs[i] = np.logaddexp(a[i], b[i])
    rests[i] = np.fmod(a[i], b[i])


@pytest.mark.parametrize("dtype", [np.uint32, np.int32, np.int64])
def test_numpys_functions_of_integers_do_not_wrap(runtime, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    pairs = [(3, 5), (5, 3), (low, 3), (7, low or 9), (high, low or 1), (low, high), (low + 1, 7)]
    a, b = np.array(pairs, dtype).T.copy()
    close, logs, rests = np.zeros(len(a), bool), np.zeros(len(a), np.float32), np.zeros_like(a)
    compare_integers[1, len(a)](a, b, close, logs, rests)
    np.testing.assert_array_equal(close, np.isclose(a, b, atol=3))
    np.testing.assert_allclose(logs, np.logaddexp(a, b), rtol=1e-6)
    np.testing.assert_array_equal(rests, np.fmod(a, b))
