"""Breaks a dam of water with smoothed-particle hydrodynamics, and draws it in particles.png.

Each cell of a grid lists its particles, so a particle meets only those of nine cells.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

import treadle as td
from treadle import vec

SPACING, STEPS = 0.01, 5200
PARTICLE = np.dtype([("x", "f4", 2), ("v", "f4", 2), ("density", "f4"), ("next", "i4")])
NEARBY = [(dx, dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]


class Wendland(NamedTuple):
    """The smoothing function, which is 0 from the distance h on."""

    h: float

    def __call__(self, r):
        q = np.minimum(r / self.h, 1)
        return 7 / (math.pi * self.h**2) * (1 - q) ** 4 * (1 + 4 * q)

    def gradient(self, d):
        return -140 / (math.pi * self.h**4) * max(1 - d.norm() / self.h, 0) ** 3 * d


@dataclass
class Fluid:
    particles: td.Array
    first: td.Array  # each cell's first particle, or -1
    box: vec
    w: Wendland
    mass: float = SPACING**2  # so that the density at rest is 1
    sound: float = 30.0
    viscosity: float = 0.008
    gravity: vec = vec(0.0, -9.81)  # noqa: RUF009

    def cell(self, x):
        return td.int32(x / self.w.h) + 1  # a rim of empty cells spares the tests at the walls

    def pressure(self, p):
        return self.sound**2 * max(p.density - 1, 0)

    def sum_nearby(self, term, p, total):
        for step in NEARBY:
            j = self.first[self.cell(p.x) + step]
            while j >= 0:
                total += term(p, self.particles[j])
                j = self.particles[j].next
        return total

    def weight(self, p, q):
        return self.mass * self.w((p.x - q.x).norm())

    def push(self, p, q):
        d = p.x - q.x
        stress = self.pressure(p) / p.density**2 + self.pressure(q) / q.density**2
        drag = self.viscosity * self.sound * self.w.h * (p.v - q.v).dot(d) / (d.dot(d) + 1e-6)
        return self.mass * (drag - stress) * self.w.gradient(d)

    @td.kernel
    def sort(self):
        i = td.global_idx.x
        p = self.particles[i]
        p.next = td.atomic.exchange(self.first, self.cell(p.x), i)

    @td.kernel
    def weigh(self):
        p = self.particles[td.global_idx.x]
        p.density = self.sum_nearby(self.weight, p, 0.0)

    @td.kernel
    def accelerate(self, a):
        i = td.global_idx.x
        a[i] = self.sum_nearby(self.push, self.particles[i], self.gravity)

    @td.kernel
    def move(self, a, dt):
        i = td.global_idx.x
        p = self.particles[i]
        p.v += dt * a[i]
        x = p.x + dt * p.v
        inside = np.clip(x, 0, self.box)
        p.x, p.v = 2 * inside - x, np.where(np.equal(x, inside), p.v, -0.3 * p.v)

    def step(self, a, dt):
        shape = len(self.particles) // 64, 64
        self.first.fill(-1)
        self.sort[shape]()
        self.weigh[shape]()
        self.accelerate[shape](a)
        self.move[shape](a, dt)


if __name__ == "__main__":
    start = np.zeros(48 * 64, PARTICLE)
    jitter = td.random.uniform((start.size, 2), seed=1).numpy()
    start["x"] = SPACING * (np.mgrid[:48, :64].reshape(2, -1).T + 0.45 + 0.1 * jitter)
    box, w = vec(1.6, 0.9), Wendland(2.6 * SPACING)
    cells = td.empty([int(side / w.h) + 3 for side in box], td.int32)
    fluid, a = Fluid(td.asarray(start), cells, box, w), td.empty((start.size, 2))
    with td.capture() as graph:
        fluid.step(a, 1.8e-4)
    for _ in range(STEPS):
        graph.replay()

    x = fluid.particles["x"].numpy()
    fluid.step(a, 0.0)
    end = fluid.particles.numpy()
    every_pair = fluid.mass * w(np.linalg.norm(x[:, None] - x, axis=2)).sum(1)
    np.testing.assert_allclose(end["density"], every_pair, 1e-4)
    np.testing.assert_allclose(a.numpy().mean(0), fluid.gravity, atol=0.01)  # Newton's third law

    picture = Image.new("RGB", (1280, 720), (12, 18, 36))
    foam = (np.linalg.norm(end["v"], axis=1, keepdims=True) / 2.5).clip(0, 1)
    colours = np.uint8((1 - foam) * (20, 90, 210) + foam * (235, 250, 255))
    pen = ImageDraw.Draw(picture)
    for (left, up), colour in zip(800 * x, colours.tolist(), strict=True):
        pen.ellipse((left - 5, 715 - up, left + 5, 725 - up), tuple(colour))
    picture.resize((640, 360)).save("particles.png")
    print(f"Wrote particles.png: {start.size} particles, {STEPS} steps on {a.device}.")
