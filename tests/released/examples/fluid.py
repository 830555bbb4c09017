"""Rolls up a shear layer with the stable-fluids method, and draws its dye in fluid.png.

The grid is staggered and wraps around. One step is 43 launches, which a graph replays as one.
"""

import math

import numpy as np
from PIL import Image

import treadle as td

SIZE = 128
STEPS = 200
SWEEPS = 40  # even, so that the pressure ends in the array where it began
SHAPE = (td.ceil_div(SIZE, 32), td.ceil_div(SIZE, 8)), (32, 8)  # x, the columns, comes first


@td.func
def at(field, y, x):
    return field[y % field.shape[0], x % field.shape[1]]


@td.func
def sample(field, y, x):
    top, left = math.floor(y), math.floor(x)
    down, right = y - top, x - left
    upper = at(field, top, left) * (1 - right) + at(field, top, left + 1) * right
    lower = at(field, top + 1, left) * (1 - right) + at(field, top + 1, left + 1) * right
    return upper * (1 - down) + lower * down


@td.kernel
def advect(state, moved):
    y, x = td.global_idx.y, td.global_idx.x
    u, v, dye = state[0], state[1], state[2]  # u is on each cell's left edge, and v on its top
    if y < u.shape[0] and x < u.shape[1]:
        moved[0, y, x] = sample(u, y - sample(v, y + 0.5, x - 0.5), x - u[y, x])
        moved[1, y, x] = sample(v, y - v[y, x], x - sample(u, y - 0.5, x + 0.5))
        moved[2, y, x] = sample(dye, y - sample(v, y + 0.5, x), x - sample(u, y, x + 0.5))


@td.kernel
def divergence(state, out):
    y, x = td.global_idx.y, td.global_idx.x
    if y < out.shape[0] and x < out.shape[1]:
        u, v = state[0], state[1]
        out[y, x] = at(u, y, x + 1) - u[y, x] + at(v, y + 1, x) - v[y, x]


@td.kernel
def relax(p, outflow, better):
    y, x = td.global_idx.y, td.global_idx.x
    if y < p.shape[0] and x < p.shape[1]:
        around = at(p, y - 1, x) + at(p, y + 1, x) + at(p, y, x - 1) + at(p, y, x + 1)
        better[y, x] = (p[y, x] + around - outflow[y, x]) / 5


@td.kernel
def project(moved, p, state):
    y, x = td.global_idx.y, td.global_idx.x
    if y < p.shape[0] and x < p.shape[1]:
        state[0, y, x] = moved[0, y, x] - (p[y, x] - at(p, y, x - 1))
        state[1, y, x] = moved[1, y, x] - (p[y, x] - at(p, y - 1, x))
        state[2, y, x] = moved[2, y, x]


def step(state, pressure):
    moved, outflow, spare = td.empty(state.shape), td.empty((SIZE, SIZE)), td.empty((SIZE, SIZE))
    advect[SHAPE](state, moved)
    divergence[SHAPE](moved, outflow)
    for _ in range(SWEEPS):
        relax[SHAPE](pressure, outflow, spare)
        pressure, spare = spare, pressure
    project[SHAPE](moved, pressure, state)


if __name__ == "__main__":
    y, x = np.mgrid[:SIZE, :SIZE] / SIZE
    band = np.tanh(60 * (0.25 - abs(y - 0.5)))
    state = td.asarray(np.float32([band, 0.05 * np.sin(4 * np.pi * x), (band + 1) / 2]))
    pressure = td.zeros((SIZE, SIZE))
    with td.capture() as graph:
        step(state, pressure)
    for _ in range(STEPS):
        graph.replay()

    u, v, dye = state.numpy()
    leak = abs(np.roll(u, -1, 1) - u + np.roll(v, -1, 0) - v).max()
    assert leak < 1e-3 and abs(v).max() > 0.2, "the flow should keep its volume, and curl"
    colours = (1 - dye[..., None]) * (16, 32, 80) + dye[..., None] * (255, 200, 90)
    Image.fromarray(colours.astype(np.uint8)).resize((512, 512)).save("fluid.png")
    print(f"Wrote fluid.png: {STEPS} steps on {state.device}, largest divergence {leak:.1e}.")
