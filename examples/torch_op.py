"""Adds the snake activation, x + sin(a x)^2 / a, to PyTorch, and trains a compiled model."""

import math

import torch

import treadle as td


@td.kernel
def snake_forward(x, a, y):
    row = td.block_idx.x
    for i in range(td.thread_idx.x, x.shape[1], td.block_dim.x):
        y[row, i] = x[row, i] + math.sin(a[row] * x[row, i]) ** 2 / a[row]


@td.torch.op
def snake(x: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
    """`x` is (channels, time), of any strides, and `a` has a value for each channel."""
    y = torch.empty_like(x)
    snake_forward[len(x), 128](x, a, y)
    return y


class Model(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.last = torch.nn.Linear(1, channels), torch.nn.Linear(channels, 1)
        self.a = torch.nn.Parameter(torch.rand(channels) + 2)

    def forward(self, time):
        return self.last(snake(self.first(time).T, self.a).T)


def main():
    torch.manual_seed(0)
    model, time = Model(16), torch.linspace(-2, 2, 256)[:, None]
    compiled, optimiser = (
        torch.compile(model, fullgraph=True),
        torch.optim.Adam(model.parameters(), 0.03),
    )
    for step in range(301):
        optimiser.zero_grad()
        loss = (compiled(time) - torch.sin(4 * time)).square().mean()
        loss.backward()
        optimiser.step()
        if step % 100 == 0:
            print(f"step {step:3}: loss {loss.item():.5f}")
    assert loss < 0.01


if __name__ == "__main__":
    main()
