"""Adds the snake activation, x + sin(a x)^2 / a, to PyTorch, with a kernel for its gradients."""

import math

import torch

import treadle as td


@td.kernel
def snake_forward(x, a, y):
    row = td.block_idx.x
    for i in range(td.thread_idx.x, x.shape[1], td.block_dim.x):
        y[row, i] = x[row, i] + math.sin(a[row] * x[row, i]) ** 2 / a[row]


@td.kernel
def snake_backward(x, a, dy, dx, da):
    row = td.block_idx.x
    total = 0.0
    for i in range(td.thread_idx.x, x.shape[1], td.block_dim.x):
        angle = a[row] * x[row, i]
        slope = math.sin(2 * angle)
        dx[row, i] = dy[row, i] * (1 + slope)
        total += dy[row, i] * (angle * slope - math.sin(angle) ** 2)
    total = td.warp.sum(total)
    if td.warp.lane() == 0:
        td.atomic.add(da, row, total / a[row] ** 2)


class Snake(torch.autograd.Function):
    """`x` is (channels, time), of any strides, and `a` has a value for each channel."""

    @staticmethod
    def forward(context, x, a):
        context.save_for_backward(x, a)
        y = torch.empty_like(x)
        snake_forward[len(x), 128](x, a, y)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, dy):
        x, a = context.saved_tensors
        dx, da = torch.empty_like(x), torch.zeros_like(a)
        snake_backward[len(x), 128](x, a, dy, dx, da)
        return dx, da


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(8, 1000, requires_grad=True)
    a = (torch.rand(8) + 0.5).requires_grad_()
    ours, theirs = Snake.apply(x, a), x + torch.sin(a[:, None] * x) ** 2 / a[:, None]
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), (x, a)) for y in (ours, theirs)), rtol=1e-4, atol=1e-4
    )
    print(f"The values and gradients on {td.device()} match PyTorch's own.")
