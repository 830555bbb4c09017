"""Fits the stiffness of each spring of a chain, and its damping, through 200 steps of simulation.

It plots the loss to loss.png, for which it needs matplotlib.
"""

import numpy as np
from matplotlib.figure import Figure

import treadle as td
from treadle import xp

MASSES, STEPS, DT = 8, 200, 0.02


@td.func
def pull(x, stiffness, spring):
    """Of the spring on a mass's left. The chain is fixed at both ends."""
    left = x[spring - 1] if spring > 0 else 0.0
    right = x[spring] if spring < x.size else 0.0
    stretch = right - left
    return stiffness[spring] * (stretch + stretch**3)


@td.kernel
def step(x, v, stiffness, damping, path):
    i = td.thread_idx.x
    force = pull(x, stiffness, i + 1) - pull(x, stiffness, i) - damping[0] * v[i]
    td.sync_threads()
    v[i] += DT * force
    x[i] += DT * v[i]
    path[i] = x[i]


def simulate(stiffness, damping):
    x, v, path = xp.zeros(MASSES), xp.linspace(-1, 1, MASSES) ** 3, xp.zeros((STEPS, MASSES))
    for t in range(STEPS):
        step[1, MASSES](x, v, stiffness, damping, path[t])
    return path


def main():
    truth = xp.asarray(np.random.default_rng(0).uniform(2, 4, MASSES + 1), dtype=xp.float32)
    observed = simulate(truth, xp.asarray([0.3]))
    parameters = xp.full(MASSES + 1, 3.0), xp.asarray([0.1])
    means, squares = ([xp.zeros_like(each) for each in parameters] for _ in range(2))
    losses = []
    for count in range(1, 101):
        with td.Tape() as tape:
            loss = xp.mean((simulate(*parameters) - observed) ** 2)
        losses.append(loss.item())
        for each in zip(parameters, tape.grad(loss, parameters), means, squares, strict=True):
            value, gradient, mean, square = each  # a step of Adam
            mean += 0.2 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            value -= 0.08 * mean / (1 - 0.8**count) / xp.sqrt(square / (1 - 0.99**count))
    print(f"loss {losses[0]:.2e} -> {losses[-1]:.2e}\ntrue   {truth}\nfitted {parameters[0]}")
    assert losses[-1] < 0.01 * losses[0]
    figure = Figure((5, 3), layout="constrained")
    figure.subplots(subplot_kw={"xlabel": "Iteration", "ylabel": "Loss"}).semilogy(losses)
    figure.savefig("loss.png")


if __name__ == "__main__":
    main()
