"""Derived backward kernels on the CPU, beside ones written by hand, and beside Warp."""

import math

import harness
import numpy as np
from harness import Case, Goal, Row, Unavailable

import treadle as td

THREADS = 256


@td.kernel
def swish(x, w, y):
    i = td.global_idx.x
    if i < y.size:
        y[i] = x[i] / (1 + math.exp(-w[i] * x[i]))


@td.kernel
def swish_backward(x, w, dy, dx, dw):
    i = td.global_idx.x
    if i < dy.size:
        share = 1 / (1 + math.exp(-w[i] * x[i]))
        inner = dy[i] * x[i] * share * (1 - share)
        dx[i], dw[i] = dy[i] * share + inner * w[i], inner * x[i]


@td.kernel
def snake(x, w, y):
    row = td.block_idx.x
    for i in range(td.thread_idx.x, x.shape[1], td.block_dim.x):
        y[row, i] = x[row, i] + math.sin(w[row] * x[row, i]) ** 2 / w[row]


@td.kernel
def snake_backward(x, w, dy, dx, dw):
    row, total = td.block_idx.x, 0.0
    for i in range(td.thread_idx.x, x.shape[1], td.block_dim.x):
        angle = w[row] * x[row, i]
        slope = math.sin(2 * angle)
        dx[row, i] = dy[row, i] * (1 + slope)
        total += dy[row, i] * (angle * slope - math.sin(angle) ** 2)
    total = td.warp.sum(total)
    if td.warp.lane() == 0:
        td.atomic.add(dw, row, total / w[row] ** 2)


@td.kernel
def diffuse(x, w, y):
    j, i = td.global_idx.x, td.global_idx.y
    if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
        y[i, j] = w[i, j] * (x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - 4 * x[i, j])


@td.func
def _flux(w, dy, i, j):
    is_inside = 0 < i < w.shape[0] - 1 and 0 < j < w.shape[1] - 1
    return w[i, j] * dy[i, j] if is_inside else 0.0


@td.kernel
def diffuse_backward(x, w, dy, dx, dw):
    j, i = td.global_idx.x, td.global_idx.y
    if i < x.shape[0] and j < x.shape[1]:
        around = sum(_flux(w, dy, i + a, j + b) for a, b in ((-1, 0), (1, 0), (0, -1), (0, 1)))
        dx[i, j], dw[i, j] = around - 4 * _flux(w, dy, i, j), 0
        if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
            curve = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - 4 * x[i, j]
            dw[i, j] = dy[i, j] * curve


@td.kernel
def potential(x, w, y):
    i, total = td.global_idx.x, 0.0
    own = td.vec(x[i])
    for j in range(len(x)):
        gap = x[j] - own
        total += w[j] / math.sqrt(gap.dot(gap) + 0.1)
    y[i] = total


@td.kernel
def potential_backward(x, w, dy, dx, dw):
    i, pull, total = td.global_idx.x, td.vec(0.0, 0.0, 0.0), 0.0
    own = td.vec(x[i])
    for j in range(len(x)):
        gap = x[j] - own
        near = 1 / math.sqrt(gap.dot(gap) + 0.1)
        pull += (dy[i] * w[j] + dy[j] * w[i]) * near * near * near * gap
        total += dy[j] * near
    dx[i], dw[i] = pull, total


STEPS = 32


@td.kernel
def pendulum(x, w, y):
    i = td.global_idx.x
    angle, speed = x[i], 0.0
    for _ in range(STEPS):
        speed -= 0.1 * w[i] * math.sin(angle)
        angle += 0.1 * speed
    y[i] = angle


@td.kernel
def pendulum_backward(x, w, dy, dx, dw):
    i, angles = td.global_idx.x, td.local(STEPS, td.float32)
    angle, speed = x[i], 0.0
    for step in range(STEPS):
        angles[step] = angle
        speed -= 0.1 * w[i] * math.sin(angle)
        angle += 0.1 * speed
    d_angle, d_speed, total = dy[i], 0.0, 0.0
    for step in reversed(range(STEPS)):
        d_speed += 0.1 * d_angle
        total -= 0.1 * d_speed * math.sin(angles[step])
        d_angle -= 0.1 * d_speed * w[i] * math.cos(angles[step])
    dx[i], dw[i] = d_angle, total


class Workload:
    """Each kernel takes x and w, and gives y."""

    def __init__(self, name, side):
        n, square = side * side, (side, side)
        self.name = name
        self.forward, self.backward = globals()[name], globals()[f"{name}_backward"]
        *self.shapes, self.launch = {
            "swish": (n, n, n, (n // THREADS, THREADS)),
            "snake": (square, side, square, (side, 128)),
            "diffuse": (square, square, square, ((side // 32, side // 8), (32, 8))),
            "potential": ((side, 3), side, side, (side // 64, 64)),
            "pendulum": (n // 16, n // 16, n // 16, (n // 16 // THREADS, THREADS)),
        }[name]

    def inputs(self):
        random = np.random.default_rng(0)
        return [random.random(shape, np.float32) + np.float32(0.5) for shape in self.shapes]

    def by_hand(self):
        x, w, dy = (td.asarray(each, "cpu") for each in self.inputs())

        def run():
            dx = td.xp.empty_like(x)
            dw = td.xp.zeros_like(w) if self.name == "snake" else td.xp.empty_like(w)
            self.backward[self.launch](x, w, dy, dx, dw).wait()
            return dx, dw

        return Case(run, lambda: all(np.isfinite(each.numpy()).all() for each in run()))

    def case(self, run):
        def check():
            for got, wanted in zip(run(), self.by_hand().run(), strict=True):
                bound = 1e-4 * np.abs(wanted.numpy()).max()
                np.testing.assert_allclose(got.numpy(), wanted.numpy(), 0, bound)

        return Case(run, check)

    def derived(self, with_forward):
        x, w, dy = (td.asarray(each, "cpu") for each in self.inputs())
        y = td.xp.zeros_like(dy)

        def record():
            with td.Tape() as tape:
                self.forward[self.launch](x, w, y)
            return tape

        def run():
            gradients = (kept or record()).grad(y, [x, w], dy)
            td.synchronize()
            return gradients

        kept = None if with_forward else record()
        return self.case(run)

    def warp(self):
        try:
            import warp as wp
            import warp_peer
        except ImportError as error:
            raise Unavailable(error) from None
        x, w, dy = self.inputs()
        kind = wp.vec3 if self.name == "potential" else float
        x = wp.array(x, kind, device="cpu", requires_grad=True)
        w, y = (wp.array(each, device="cpu", requires_grad=True) for each in (w, 0 * dy))
        seed = wp.array(dy, device="cpu")

        def run():
            x.grad.zero_(), w.grad.zero_()
            with wp.Tape() as tape:
                wp.launch(getattr(warp_peer, self.name), y.shape, [x, w], [y], device="cpu")
            tape.backward(grads={y: seed})
            return x.grad, w.grad

        return self.case(run)


def launch_on(library):
    def set_up():
        if library == "PyTorch":
            import torch

            arrays = [torch.ones(32) for _ in range(3)]
        else:
            arrays = [np.ones(32, np.float32) for _ in range(3)]

        def run():
            with td.use_device("cpu"):
                for _ in range(100):
                    swish[1, 32](*arrays)

        return Case(run, lambda: math.isclose(arrays[2][0], 1 / (1 + math.exp(-1)), rel_tol=1e-6))

    return set_up


NAMES = ("swish", "snake", "diffuse", "potential", "pendulum")


def rows(options):
    for name in NAMES:
        work = Workload(name, 128 if options.quick else 2048)
        sides = {"derived": lambda work=work: work.derived(False), "by hand": work.by_hand}
        yield Row(f"backward of {name}", sides, 0.5)
        sides = {"treadle": lambda work=work: work.derived(True), "Warp": work.warp}
        yield Row(f"both ways of {name}", sides, 3)
    sides = {library: launch_on(library) for library in ("PyTorch", "NumPy")}
    yield Row("100 launches on three tensors", sides, round(1 / 1.5, 2))


def summary(results):
    for rows, text, goal in (("backward", "by hand", 0.5), ("both ways", "Warp", 3)):
        if mean := harness.geometric_mean(results, [f"{rows} of {name}" for name in NAMES]):
            yield Goal(f"Geometric mean beside {text}", mean, goal)


if __name__ == "__main__":
    harness.main(rows, summary)
