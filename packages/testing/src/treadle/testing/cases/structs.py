"""Tuples, named tuples, dataclasses and enums, as arguments, locals and results."""

import dataclasses
import enum
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import KernelError
from treadle.runtime import asarray, kernel
from treadle.testing.backend import assert_same
from treadle.testing.cases.plain_python import assert_as_python, pairs

SMALL = pairs(range(-2, 5))


class Point(NamedTuple):
    x: int
    y: int = 7

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)

    def __mul__(self, other):
        if isinstance(other, Point):
            return self.x * other.x + self.y * other.y
        return type(self)(self.x * other, self.y * other)

    def __rmul__(self, other):
        return self * other

    def __neg__(self):
        return self * -1

    def __lt__(self, other):
        return self.size < other.size

    @property
    def size(self):
        return abs(self.x) + abs(self.y)

    @classmethod
    def diagonal(cls, n):
        return cls(n, n)


@dataclass(frozen=True)
class Segment:
    start: Point
    step: Point = Point(1, 2)  # noqa: RUF009

    def __call__(self, t):
        return self.start + t * self.step

    @staticmethod
    def twice(n):
        return 2 * n


UNIT = Segment(Point(0, 1))


@tc.func
def frozen_values(a, b):
    p = Point(a)._replace(x=a + b) + -Point.diagonal(b)
    segment = Segment(p) if a > b else dataclasses.replace(UNIT, step=p)
    for n in range(a):
        segment = Segment(segment(n), step=segment.step)
    x, y = segment.start
    joined = (x, y) + (b,) * 2
    return x, y, p * p, len(joined), p < Point(b, b), segment == UNIT, segment.twice(b)


def test_frozen_structs_mean_what_they_mean_in_python(backend):
    assert_as_python(backend, frozen_values, *SMALL)


@dataclass
class Counter:
    count: int = 0
    last: Point = Point(0, 0)  # noqa: RUF009

    def next(self, step=1):
        self.count += step
        self.last = Point(self.count, step)
        return self.count

    def __iadd__(self, step):
        self.next(step)
        return self


@dataclass
class Pair:
    left: Counter
    right: Counter = field(default_factory=Counter)
    total: int = field(init=False)

    def __post_init__(self):
        self.total = self.left.count + self.right.count


@tc.func
def skip(counter, n):
    for step in range(n):
        if step == 2:
            return
        counter.next(step)


@tc.func
def shared_by_reference(a, b):
    counter = alias = Counter(a)
    pair = Pair(counter)
    first = counter.count + alias.next() * 10 + counter.count
    second = counter.next(b) if a > 0 else a > b and alias.next(3)
    skip(pair.left, b)
    alias += 5
    pair.right.count, pair.total = pair.left.next(), pair.total * 2
    pair.right.count += pair.right.next(2)
    copy = dataclasses.replace(counter)
    copy.count = 99
    return first, second, counter.count, alias.last.y, pair.right.count, pair.total


@tc.func
def replaced_in_loops(a, b):
    best, current, kept = Counter(-9), Counter(a), Pair(Counter(1))
    for n in range(b):
        previous, current = current, Counter(current.count * 2 - n)
        current.next(previous.count % 3)
        if current.count > best.count:
            best = dataclasses.replace(current)
        old = kept.left
        kept.left = Counter(old.count + n)
        kept.total += old.count
        best, kept.right = kept.right, best
    best.count += 100
    return best.count, current.count, kept.left.count, kept.right.count, kept.total


@pytest.mark.parametrize("function", [shared_by_reference, replaced_in_loops])
def test_dataclasses_are_shared_as_in_python(backend, function):
    assert_as_python(backend, function, *SMALL)


class Mode(enum.Enum):
    ADD = 10
    SCALE = 20
    KEEP = 35

    def apply(self, x, y):
        return x + y if self is Mode.ADD else x * y if self == Mode.SCALE else x


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 4


@tc.func
def enums(a, b):
    mode = Mode.ADD if a < 0 else Mode.SCALE if a < b else Mode.KEEP
    level = Level.HIGH if b > 1 else Level.LOW
    return mode.apply(a, b), mode.value, level.value * Level.HIGH, mode in (Mode.ADD, Mode.KEEP)


def test_enums(backend):
    assert_as_python(backend, enums, *SMALL)


@dataclass
class World:
    pos: np.ndarray
    shifts: tuple[Segment, ...]
    mode: Mode
    bias: np.ndarray | None = None
    repeats: tc.Const = 2

    @kernel
    def step(self, out):
        i = tc.global_idx.x
        shift = self.shifts[i % 2]
        for _ in tuple(range(self.repeats)):
            self.pos[i] = self.mode.apply(self.pos[i], shift.start.x) + shift(1).y
        out[0][i] = out[1] if self.bias is None else self.bias[i]


@pytest.mark.parametrize("on_device", [False, True])
def test_structs_are_arguments(backend, on_device):
    for n, mode in enumerate((Mode.ADD, Mode.ADD, Mode.SCALE)):
        pos, out = np.arange(4, dtype=np.float32), np.zeros(4, np.int32)
        shifts = Segment(Point(n, 1)), Segment(Point(2, n), Point(0, 5))
        expected = pos.copy()
        for i in (*range(4), *range(4)):
            expected[i] = mode.apply(expected[i], shifts[i % 2].start.x) + shifts[i % 2](1).y
        world = World(asarray(pos, backend.device) if on_device else pos, shifts, mode)
        if n:
            world.step[1, 4]((out, n))
        else:
            backend.launch(World.step, 1, 4, world, (out, n))
        assert_same(world.pos, expected)
        assert out.tolist() == [n] * 4


def test_a_fault_names_the_field(backend):
    world = World(np.zeros(3, np.float32), (UNIT, UNIT), Mode.ADD)
    with pytest.raises(KernelError, match=r"index 3 is out of bounds for self\.pos"):
        world.step[1, 4]((np.zeros(4, np.int32), 0))


@kernel
def with_constants(out, segment: tc.Const, mode: tc.Const):
    out[0] = mode.apply(segment(1).x, 3) + (100 if mode.name == "ADD" else 0)


def test_frozen_structs_are_constants(backend):
    out = np.zeros(1, np.float32)
    for x, mode, expected in ((1, Mode.ADD, 105), (1.5, Mode.ADD, 105.5), (1, Mode.SCALE, 6)):
        backend.launch(with_constants, 1, 1, out, Segment(Point(x, 0)), mode)
        assert out[0] == expected


@kernel
def child(job):
    job.left[tc.thread_idx.x] = job.right(2).x + job.left[tc.thread_idx.x]


class Job(NamedTuple):
    left: np.ndarray
    right: Segment


@kernel
def parent(jobs):
    child[1, 2](Job(jobs.left[1:], Segment(Point(jobs.right))))


def test_a_child_takes_structs(backend):
    backend.require("child_launches")
    out = np.ones(3, np.complex64)
    backend.launch(parent, 1, 1, Job(out, 5))
    assert out.tolist() == [1, 8, 8]
