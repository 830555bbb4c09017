"""Kernels with vectors, structs and complex numbers, each beside its twin written out by hand."""

import math
from typing import NamedTuple

import numpy as np
from harness import Row
from workloads import Workload, assert_close, treadle_case, uniform, zeros

import treadle as td

SOFTENING, ROUNDS = 0.01, 64


def gravity(pos, pull):
    i = td.global_idx.x
    here, total = td.vec(pos[i]), td.vec(0.0, 0.0, 0.0)
    for j in range(len(pos)):
        d = pos[j] - here
        total += d * td.rsqrt(d.dot(d) + SOFTENING) ** 3
    pull[i] = total


def gravity_by_hand(pos, pull):
    i = td.global_idx.x
    x, y, z = pos[i, 0], pos[i, 1], pos[i, 2]
    ax, ay, az = 0.0, 0.0, 0.0
    for j in range(len(pos)):
        dx, dy, dz = pos[j, 0] - x, pos[j, 1] - y, pos[j, 2] - z
        scale = td.rsqrt(dx * dx + dy * dy + dz * dz + SOFTENING) ** 3
        ax, ay, az = ax + dx * scale, ay + dy * scale, az + dz * scale
    pull[i, 0], pull[i, 1], pull[i, 2] = ax, ay, az


def make_gravity(function, quick):
    def check(pos, pull):
        d = pos - pos[:64, None]
        assert_close(
            pull[:64], (d * ((d * d).sum(2, keepdims=True) + SOFTENING) ** -1.5).sum(1), 1e-2
        )

    n = 256 if quick else 4096
    return Workload(function, (n // 128,), (128,), (uniform((n, 3)), zeros((n, 3))), check)


class Field(NamedTuple):
    magnetic: td.vec
    drag: float
    dt: float

    def force(self, v):
        return v.cross(self.magnetic) - self.drag * v.norm() * v


def push(field, vel, out):
    i = td.global_idx.x
    v = td.vec(vel[i])
    out[i] = v + field.dt * field.force(v)


def push_by_hand(bx, by, bz, drag, dt, vel, out):
    i = td.global_idx.x
    x, y, z = vel[i, 0], vel[i, 1], vel[i, 2]
    slowing = drag * math.sqrt(x * x + y * y + z * z)
    fx = y * bz - z * by - slowing * x
    fy = z * bx - x * bz - slowing * y
    fz = x * by - y * bx - slowing * z
    out[i, 0], out[i, 1], out[i, 2] = x + dt * fx, y + dt * fy, z + dt * fz


def make_push(function, quick):
    def check(*args):
        v, out = args[-2:]
        force = np.cross(v, (0.5, 1, 2)) - 0.1 * np.linalg.norm(v, axis=1, keepdims=True) * v
        assert_close(out, v + 0.25 * force, 1e-5)

    n = 2**12 if quick else 2**19
    field = (
        [Field(td.vec(0.5, 1.0, 2.0), 0.1, 0.25)]
        if function is push
        else [0.5, 1.0, 2.0, 0.1, 0.25]
    )
    return Workload(function, (n // 256,), (256,), (*field, uniform((n, 3)), zeros((n, 3))), check)


def julia(start, out):
    i = td.global_idx.x
    z = start[i]
    for _ in range(ROUNDS):
        z = z**2 + (0.1 + 0.2j)
    out[i] = z


def julia_by_hand(start, out):
    i = td.global_idx.x
    x, y = start[i, 0], start[i, 1]
    for _ in range(ROUNDS):
        x, y = x * x - y * y + 0.1, x * y + y * x + 0.2
    out[i, 0], out[i, 1] = x, y


def make_julia(function, quick):
    def check(start, out):  # every orbit ends at the fixed point
        assert_close(out.view(np.complex64), (1 - np.sqrt(0.6 - 0.8j)) / 2, 1e-5)

    n = 2**12 if quick else 2**18
    arrays = uniform((n, 2), -0.4, 0.4), zeros((n, 2))
    if function is julia:
        arrays = tuple(array.view(np.complex64)[:, 0] for array in arrays)
    return Workload(function, (n // 256,), (256,), arrays, check)


class Six(NamedTuple):
    x: td.Array
    y: td.Array
    out: td.Array
    a: float
    b: float
    n: int


def six_fields(s):
    i = td.global_idx.x
    if i < s.n:
        s.out[i] = s.a * s.x[i] + s.b * s.y[i]


def six_arguments(x, y, out, a, b, n):
    i = td.global_idx.x
    if i < n:
        out[i] = a * x[i] + b * y[i]


def launch_case(function):
    x, y = uniform(256), uniform(256, seed=1)
    six = Six(*(td.asarray(array, "cpu") for array in (x, y, zeros(256))), 2.0, 3.0, 256)
    args = (six,) if function is six_fields else tuple(six)
    return treadle_case(
        Workload(
            function, (1,), (256,), args, lambda *_: assert_close(six.out, 2 * x + 3 * y, 1e-6)
        )
    )


def value_rows(quick):
    for name, make, ours, twin in (
        ("n-body with vectors", make_gravity, gravity, gravity_by_hand),
        ("particles with a struct", make_push, push, push_by_hand),
        ("complex iteration", make_julia, julia, julia_by_hand),
    ):
        sides = {
            label: lambda make=make, function=function: treadle_case(make(function, quick))
            for label, function in (("treadle", ours), ("written out by hand", twin))
        }
        yield Row(name, sides, at_least=0.953)
    sides = {
        "treadle": lambda: launch_case(six_fields),
        "six arguments": lambda: launch_case(six_arguments),
    }
    yield Row("launch + wait, struct of six", sides, at_least=0.667)
