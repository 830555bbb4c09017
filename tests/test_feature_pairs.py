"""Each way of writing a computation, with each thing that can be done to one, on each backend.

A pair works, or is refused as docs/limits.md says.
"""

import os
from dataclasses import dataclass

import numpy as np
import pytest

import treadle as td
import treadle.triton.language as tl
from treadle import triton, xp
from treadle.mesh import Split
from treadle.numba import cuda

N = 64
X = np.linspace(1, 2, N, dtype=np.float32)


@dataclass
class Operands:
    x: td.Array
    y: td.Array
    gain: float


@td.kernel
def in_python(operands):
    i = td.global_idx.x
    v = td.vec(operands.x[i], 0.0)
    operands.y[i] = operands.gain * v.dot(v)


in_cpp = td.CudaModule("""
__global__ void squares(const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = 3 * x[i] * x[i];
}""").kernel("squares")


@triton.jit
def in_triton(x, y, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i)
    tl.store(y + i, 3 * v * v)


@cuda.jit
def in_numba(x, y):
    i = cuda.grid(1)
    y[i] = np.float32(3) * x[i] * x[i]


@td.blas.fuse
def fused(x):
    return 3 * x * x


WAYS = {  # each sets y to 3 * x**2
    "struct": lambda x, y: in_python[2, 32](Operands(x, y, 3.0)),
    "cpp": lambda x, y: in_cpp[2, 32](x, y),
    "triton": lambda x, y: in_triton[(2,)](x, y, BLOCK=32),
    "numba": lambda x, y: in_numba[2, 32](x, y),
    "xp": lambda x, y: y.copy_from(xp.multiply(3 * x, x)),
    "fuse": lambda x, y: fused(x, out=y),
}
KERNELS = ["struct", "cpp", "triton", "numba"]
SOFTWARE_DRIVERS = [pytest.param(name, marks=pytest.mark.slow) for name in ("webgpu", "opencl")]


@pytest.fixture(params=["cpu", "sim", *SOFTWARE_DRIVERS])
def device(request):
    try:
        found = td.device(request.param)
    except td.DeviceNotFoundError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    with td.use_device(found):
        yield found


@pytest.fixture(params=WAYS)
def squares(request):
    return WAYS[request.param]


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-6)


def test_on_a_tape(device, squares):
    x, y = td.asarray(X), td.zeros(N)
    with td.Tape() as tape:
        squares(x, y)
    assert_close(tape.grad(y, [x])[0], 6 * X)


def test_in_a_graph(device, squares):
    x, y = td.zeros(N), td.zeros(N)
    with td.capture() as graph:
        squares(x, y)
    x.copy_from(X)
    graph.replay()
    assert_close(y, 3 * X**2)


def test_tapes_and_graphs_refuse_each_other(device):
    x, y = td.asarray(X), td.zeros(N)
    with td.capture() as graph:
        WAYS["cpp"](x, y)
        with pytest.raises(td.UnsupportedError, match="a tape during a capture"), td.Tape():
            pass
    with td.Tape() as tape:
        graph.replay()
    with pytest.raises(td.UnsupportedError, match="a tape cannot follow"):
        tape.grad(y, [x])


def test_on_a_stream_of_another_runtime_in_a_profile(device, squares):
    with td.Runtime(device), td.Stream(), td.profile(table=False) as seen:
        x, y = td.asarray(X), td.zeros(N)
        squares(x, y)
        assert_close(y, 3 * X**2)
    assert any(span.kind == "kernel" for span in seen.spans)


def test_in_a_pipeline(device, squares):
    def step(x):
        squares(x, y := td.zeros(N))
        return y

    assert_close(list(td.pipeline(step, [X, 2 * X])), [3 * X**2, 12 * X**2])


def test_on_a_mesh_with_gradients(device, squares):
    def work(mesh):
        x, y = td.asarray((mesh.rank + 1) * X), td.zeros(N)
        with td.Tape() as tape:
            squares(x, y)
        group = mesh.group("dp")
        return [group.all_reduce(each).numpy() for each in (y, *tape.grad(y, [x]))]

    assert_close(td.mesh.spawn(work, [device] * 2), [[15 * X**2, 18 * X]] * 2)


@pytest.mark.parametrize("name", ["all_reduce", "all_gather", "all_to_all"])
def test_a_gradient_may_pass_beside_a_collective_but_not_through_it(device, name):
    def work(mesh):
        x = td.asarray(X)
        with td.Tape() as tape:
            own = x * x
            mixed = getattr(mesh.group("dp"), name)(own).sum() + x
        with pytest.raises(td.UnsupportedError, match=f"must pass through {name}"):
            tape.grad(mixed, [x])
        return tape.grad(own, [x])[0].numpy()

    assert_close(td.mesh.spawn(work, [device] * 2), [2 * X] * 2)


def test_a_gradient_does_not_pass_through_shared_memory():
    with td.use_device("cpu"):
        x, y = td.asarray(X), td.zeros(N)
        with td.Tape() as tape:
            y.numpy(copy=False)[:] = x.numpy() ** 2
            total = y + x
        with pytest.raises(td.UnsupportedError, match="shared with another library"):
            tape.grad(total, [x])


@pytest.mark.parametrize("way", KERNELS)
def test_as_a_pytorch_operator(device, way):
    torch = pytest.importorskip("torch", reason="needs PyTorch: hatch run install-torch")

    @td.torch.op
    def operator(x: torch.Tensor) -> torch.Tensor:
        WAYS[way](x, y := torch.empty_like(x))
        return y

    x = torch.tensor(X, requires_grad=True)
    operator(x).sum().backward()
    assert_close(x.grad, 6 * X)


def test_under_the_sanitizer_with_gradients(squares):
    with td.sanitize():
        x, y = td.asarray(X), td.zeros(N)
        with td.Tape() as tape:
            squares(x, y)
        assert_close(tape.grad(y, [x])[0], 6 * X)


@pytest.mark.parametrize("way", KERNELS)
def test_the_sanitizer_finds_a_race(way):
    with td.sanitize(), pytest.raises(td.KernelError, match="data race"):
        both = td.asarray(np.arange(N + 1, dtype=np.float32))
        WAYS[way](both[:-1], both[1:])


@pytest.mark.parametrize("way", KERNELS)
def test_an_overrun_is_a_fault(device, way):
    with pytest.raises(td.KernelError, match="out of bounds"):
        WAYS[way](td.asarray(X), y := td.zeros(N - 1))
        y.numpy()


@pytest.mark.parametrize("kernel", [in_cpp, in_numba], ids=["cpp", "numba"])
def test_in_the_analyser(kernel):
    analysis = td.analyze(kernel, X, np.zeros_like(X), grid=2, block=32)
    assert {a.pattern for line in analysis.lines for a in line.global_accesses} == {"coalesced"}


def test_cpp_tuned_and_split_over_a_mesh(device):
    tuned = td.autotune(in_cpp, {"block": [32, 64]}, lambda config, x, y: N // config["block"])
    tuned(td.asarray(X), y := td.zeros(N))
    assert_close(y, 3 * X**2)
    y = np.zeros_like(X)
    td.mesh.DeviceMesh([device] * 2).launch(in_cpp, Split(X), Split(y), block=32)
    assert_close(y, 3 * X**2)


@pytest.mark.parametrize("kernel", [in_numba, in_triton], ids=["numba", "triton"])
def test_tools_that_refuse_other_peoples_kernels(kernel):
    with pytest.raises(td.ArgumentError, match="Launch it by itself"):
        td.autotune(kernel, {"block": [32, 64]}, 1)
    with pytest.raises(td.ArgumentError, match="Launch it by itself"):
        td.mesh.DeviceMesh([td.device()] * 2).launch(kernel, Split(X), Split(X), block=32)
    with pytest.raises(td.ArgumentError, match="Launch it by itself"):
        td.analyze(in_triton, X, X, grid=2, block=32)


def test_a_split_within_a_struct_is_refused():
    operands = Operands(Split(X), Split(np.zeros_like(X)), 3.0)
    with pytest.raises(td.ArgumentError, match="within a struct"):
        td.mesh.DeviceMesh([td.device()] * 2).launch(in_python, operands, block=32)


@pytest.mark.parametrize("way", [*KERNELS, "fuse"])
def test_on_numbas_arrays(device, way):
    x, y = cuda.to_device(X), cuda.device_array(N, np.float32)
    with td.Tape() as tape:
        WAYS[way](x, y)
    assert_close(tape.grad(y, [x])[0], 6 * X)
    with td.capture() as graph:
        WAYS[way](x, y)
    x.copy_to_device(2 * X)
    graph.replay()
    assert_close(xp.negative(y), -12 * X**2)


def test_library_gradients_on_numbas_arrays(device):
    x = cuda.to_device(X)
    with td.Tape() as tape:
        total = td.blas.sum(x) + xp.vecdot(x, x)
    assert_close(tape.grad(total, [x])[0], 1 + 2 * X)
