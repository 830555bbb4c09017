import math

import pytest

from treadle import compiler as td
from treadle import core
from treadle.runtime import kernel, zeros
from treadle.torch import op

torch = pytest.importorskip("torch", reason="needs PyTorch: hatch run install-torch")
# PyTorch's compiler warns of its own use of what it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def cpu():
    with core.use_device("cpu"):
        yield


@kernel
def snake_forward(x, a, y):
    row = td.block_idx.x
    for i in range(td.thread_idx.x, x.shape[1], td.block_dim.x):
        y[row, i] = x[row, i] + math.sin(a[row] * x[row, i]) ** 2 / a[row]


@op
def snake(x: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    snake_forward[len(x), 32](x, a, y)
    return y


def reference(x, a):
    return x + torch.sin(a[:, None] * x) ** 2 / a[:, None]


@op
def stepped(
    x: torch.Tensor, rates: list[torch.Tensor], steps: int = 2, *, gain: float = 1.0
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """PyTorch's own functions, views and launches in place, mixed."""
    state = x.cos()
    for _ in range(steps):
        for rate in rates:
            snake_forward[len(x) - 1, 8](state[1:], rate * gain, state[1:])
    return state.sum(1), state.argmax(1), state


def inputs(rows=3, columns=40, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    values = (torch.rand(shape, generator=generator) + 0.5 for shape in ((columns, rows), (rows,)))
    return [each.t().to(dtype).requires_grad_() for each in values]


def same_gradients(ours, theirs, args, **options):
    results = [function(*args) for function in (ours, theirs)]
    torch.testing.assert_close(*results, **options)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), args) for y in results), **options)


def test_gradcheck():
    x, a = inputs(columns=5)
    same_gradients(snake, reference, (x, a))
    assert torch.autograd.gradcheck(snake, (x, a))
    assert torch.autograd.gradcheck(lambda x, a: stepped(x, [a, a * a], gain=0.5)[::2], (x, a))


@pytest.mark.slow
def test_opcheck():
    x, a = inputs()
    assert set(torch.library.opcheck(snake, (x, a)).values()) == {"SUCCESS"}
    assert set(torch.library.opcheck(stepped, (x, [a], 3), {"gain": 2.0}).values()) == {"SUCCESS"}


@pytest.mark.slow
def test_one_whole_graph_serves_every_shape():
    from torch._dynamo.testing import CompileCounterWithBackend

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(
        lambda x, a: snake(x * 1, a), backend=counter, fullgraph=True, dynamic=True
    )
    for rows in (3, 4, 9):
        same_gradients(compiled, reference, inputs(rows, 30 + rows))
    assert counter.frame_count == 1


def test_autocast():
    exact = op(snake._init_fn.__wrapped__, cast_inputs=torch.float32)
    x, a = inputs(dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        narrow = x @ torch.eye(40)
        y, wide = snake(narrow, a), exact(narrow, a)
    assert (y.dtype, wide.dtype) == (torch.bfloat16, torch.float32)
    gradients = (torch.autograd.grad(each.sum(), (x, a)) for each in (y, reference(x, a)))
    torch.testing.assert_close(*gradients, rtol=0.03, atol=0.03)


def test_a_backward_by_hand():
    def scaled(x: torch.Tensor, a: torch.Tensor, gain: float = 2.0) -> torch.Tensor:
        return snake(x, a) * gain

    x, a = inputs()
    given = op(scaled, backward=lambda x, a, gain, dy: (dy * gain, None))
    dx, da = torch.autograd.grad(given(x, a).sum(), (x, a))
    assert (dx == 2).all() and not da.any()
    same_gradients(op(scaled), lambda x, a: 2 * reference(x, a), (x, a))
    with pytest.raises(core.ArgumentError, match="a gradient or None for each"):
        op(scaled, backward=lambda x, a, gain, dy: dy)(x, a).sum().backward()


def test_cuda_cpp():
    from treadle.cudacpp import CudaModule

    text = (
        "__global__ void k(const double* x, double* y) { y[blockIdx.x] = pow(x[blockIdx.x], 3); }"
    )
    launch = CudaModule(text).kernel("k")

    @op
    def cubed(x: torch.Tensor) -> torch.Tensor:
        y = torch.empty_like(x)
        launch[x.numel(), 1](x, y)
        return y

    assert torch.autograd.gradcheck(cubed, inputs()[1])
    assert cubed(torch.ones(7, device="meta")).shape == (7,)


def test_refusals():
    with pytest.raises(core.ArgumentError, match="annotate each parameter"):
        op(lambda x: x)

    @op
    def hidden(x: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
        scratch, y = zeros(x.shape, "float64"), torch.empty_like(x)
        snake_forward[len(x), 8](x, a, scratch)
        snake_forward[len(x), 8](scratch, a, y)
        return y

    with pytest.raises(core.UnsupportedError, match="is no tensor"):
        hidden(*inputs()).sum().backward()


@pytest.mark.slow
def test_a_bare_launch_breaks_the_graph():
    launch = snake_forward[3, 8]

    def model(x, a):
        y = x + 0
        snake_forward[len(x), 32](y, a, y)
        launch(y, a, y)
        snake_forward.launch(y, a, y, grid=3, block=4)
        return y * 1

    x, a = (each.detach() for each in inputs())
    compiled = torch.compile(model, backend="eager")
    for _ in range(3):
        torch.testing.assert_close(compiled(x, a), reference(reference(reference(x, a), a), a))


def test_a_repeated_launch_still_looks_at_each_tensor():
    x, a = (each.detach().contiguous() for each in inputs())
    launch, y = snake_forward[3, 8], torch.empty_like(x)
    for _ in range(3):
        version = y._version
        launch(x, a, y)
        assert y._version > version
    for other in (x[:, :7].contiguous(), x.float(), x.t().contiguous().t(), x[:1].expand(3, 40)):
        launch(other, a, out := torch.empty(other.shape, dtype=x.dtype))
        torch.testing.assert_close(out, reference(other, a))
        launch(x, a, y)
    for refused in (x.clone().requires_grad_(), torch._neg_view(x), x.to_sparse(), x.to("meta")):
        with pytest.raises(core.ArgumentError):
            launch(refused, a, y)
    with pytest.raises(core.ArgumentError, match="read-only"):
        launch(x, a, y[:1].expand(3, 40))


def test_the_compiler_is_told_to_keep_both_passes_out_of_cuda_graphs():
    backward = getattr(torch.ops.treadle, snake._name + "_backward").default
    for operator in (snake._opoverload, backward):
        assert torch.Tag.cudagraph_unsafe in operator.tags
