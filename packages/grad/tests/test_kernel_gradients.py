"""Each kernel takes x (40, 3) and w (7,), and gives y (40, 3). It may write all three."""

import cmath
import math
from typing import NamedTuple

import numpy as np
import pytest

from treadle import compiler as td
from treadle import xp
from treadle.core import CompileError, KernelError, TreadleError, device
from treadle.grad import Tape
from treadle.runtime import asarray, kernel, zeros

CASES = {}


def case(grid=2, block=20, shared_bytes=0):
    def add(function):
        CASES[function.__name__] = kernel(function)[grid, block, None, shared_bytes]

    return add


@td.func
def clipped(value, limit):
    if value > limit:
        return limit * limit
    return value * 2


@case(3, 16)
def branches_returns_and_helpers(x, w, y):
    i = td.global_idx.x
    if i >= len(x):
        return
    y[i, 0] = clipped(x[i, 0], w[1]) if i % 3 else x[i, 1] * x[i - i // 2, 2]
    if x[i, 2] > 0.5:
        y[i, 0] = x[i, 1] ** 2  # what was stored first then has no gradient
    y[i, 2] = math.sqrt(x[i, 0] - 0.5) if x[i, 0] > 0.5 else w[i % 7]


@case()
def loops_that_carry_and_break(x, w, y):
    i = td.global_idx.x
    value, last, trips = x[i, 0], 0.0, 0
    for k in range(i % 7):
        if k == 2:
            continue
        for j in range(k, 0, -1):
            value = math.sin(value * w[j]) + x[i, 1]
        last = w[k] * value
        if value > 1.1:
            break
    while value < 9:
        value, trips = value * (1.5 + w[trips % 7]), trips + 1
    y[i] = value, last, 1.0


@case()
def sums_of_any_length(x, w, y):
    i = td.global_idx.x
    total, factor = x[i, 0], 1.0
    for k in range(1100 + i):
        inner = 0.0
        for j in range(k % 3):
            inner += x[(i + k) % 40, j] * w[j]
        factor *= 0.999
        total -= factor * math.tanh(inner) / 99
    y[i, 1] = total * total


@case(1, 8)
def a_loop_that_stores(x, w, y):
    for i in range(td.thread_idx.x, len(x), td.block_dim.x):
        y[i, 0] = x[i, 0] * w[0]
        for k in range(3):
            y[i, 1] = x[i, k] * w[k]  # only the last stays
        x[i, 2] *= x[i, 1]
        y[i, 2] = x[i, 2] ** 2


class Spring(NamedTuple):
    rest: object
    stiffness: object

    def force(self, gap):
        return self.stiffness * (gap.norm() - self.rest) * gap.normalized()


@case()
def vectors_structs_and_complex_numbers(x, w, y):
    i = td.global_idx.x
    force, turn = (
        td.vec(0.0, 0.0, 0.0),
        td.mat(x[0], x[1], w[:3]) + td.mat((3, 0, 0), (0, 3, 0), (0, 0, 3)),
    )
    for j in range(5):
        if j != i:
            force += Spring(w[3], w[j]).force(x[j] - x[i])
    y[i] = (turn.inverse() @ force).cross(x[i]) * abs(cmath.exp(complex(w[4], x[i, 0]) ** 2) + 1)


@case()
def local_arrays_and_random_draws(x, w, y):
    i = td.global_idx.x
    own, rng = td.local(7, x.dtype), td.random.generator(1, i)
    for k in range(7):
        own[k] = w[k] * rng.uniform() + (own[k - 1] * x[i, 0] if k else 0.0)
    for k in range(i % 9):
        own[rng.integers(7)] *= x[i, k % 3]
    total = 0.0
    for k in range(w.size):
        total += own[k] ** 2
    y[i, 0] = total + int(x[i, 1] * 9)


@case(3, 16)
def tiles_in_shared_memory(x, w, y):
    i, t = td.global_idx.x, td.thread_idx.x
    tile, total = td.shared(16, x.dtype), 0.0
    for start in range(0, len(x), 16):
        tile[t] = x[start + t, 0] * w[0] if start + t < len(x) else 0.0
        td.sync_threads()
        for k in range(16):
            total += math.sin(tile[k] * x[min(i, 39), 1])
        td.sync_threads()
    if i < len(x):
        y[i, 0] = total


@case(1, 64, 64 * 8)
def a_tree_with_threads_that_left(x, w, y):
    t, part = td.thread_idx.x, td.dynamic_shared(x.dtype)
    if t >= 40:
        return
    part[t], step = x[t, 0] + 0.5, 32
    while step:
        td.sync_threads()
        if t < step and t + step < 40:
            part[t] *= part[t + step]
        step //= 2
    td.sync_threads()
    y[t, 1] = part[0] * w[t % 7]


@case(1, 40)
def warps_and_blocks(x, w, y):
    i = td.thread_idx.x
    value = x[i, 0] * td.warp.sum(x[i, 1]) / 9 + td.warp.shuffle(x[i, 2], i * i % 8)
    for k in range(i % 4):
        value = math.sin(value + td.warp.max(value * w[k]))
    y[i] = value, td.warp.scan(x[i, 1] * value), td.block.sum(value * w[0]) * td.block.min(x[i, 2])


@case()
def atomic_sums(x, w, y):
    i, bins = td.global_idx.x, td.shared(2, x.dtype)
    if td.thread_idx.x < 2:
        bins[td.thread_idx.x] = w[td.thread_idx.x]
    td.sync_threads()
    td.atomic.add(bins, i % 2, x[i, 0] ** 2)
    td.sync_threads()
    td.atomic.add(y, i % 5, td.vec(x[i]) * bins[i % 2])
    td.atomic.sub(y, (7, 1), x[i, 1] * w[2])


@case((2, 2), (2, 20))
def a_stencil(x, w, y):
    j, i = td.global_idx.x, td.global_idx.y
    if 0 < i < 39 and j < 3:
        y[i, j] = x[i - 1, j] * x[i + 1, j] + w[j] * x[i, max(j - 1, 0)]


@pytest.mark.parametrize("name", CASES)
def test_against_finite_differences(on, name):
    if name == "sums_of_any_length" and xp.zeros(1).device.kind == "simulator":
        pytest.skip("it would take minutes")

    def twice(x, w):
        y = xp.zeros_like(x)
        CASES[name](x, w, y)
        if name != "sums_of_any_length":  # y now has a gradient from before the launch too
            CASES[name](x, w, y)
        return xp.concat([x, y])

    on.check(twice, on.values(40, 3), on.values(7))


ONE = """exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh
erf erfc cbrt sqrt lgamma gamma fabs degrees"""
TWO = "pow atan2 hypot fmod remainder copysign log"
FUNCTIONS = (
    *(td.func(lambda a, b, f=f: f(a)) for f in map(vars(math).get, ONE.split())),
    *(td.func(lambda a, b, f=f: f(a, b)) for f in map(vars(math).get, TWO.split())),
    td.func(lambda a, b: math.acosh(1 + a) + td.rsqrt(b) + td.fma(a, b, a) + math.lgamma(-a)),
    td.func(lambda a, b: a % (b / 4) + a // b + min(a, b) * max(a, 0.5) + abs(a - b) + round(a)),
    td.func(lambda a, b: math.frexp(a * 9)[0] + math.ldexp(b, 3) + math.modf(a * 5)[0]),
)


@kernel
def every_function(x, y):
    i = td.thread_idx.x
    for k, function in enumerate(FUNCTIONS):
        y[k, i] = function(x[0, i], x[1, i])


def test_maths_functions(on):
    def apply(x):
        y = zeros((len(FUNCTIONS), 9), x.dtype)
        every_function[1, 9](x, y)
        return y

    on.check(apply, on.values(2, 9), tolerance=1e-8)


@kernel
def shifted(x, y):
    i = td.thread_idx.x
    value = x[i] * x[(i + 1) % x.size]
    td.sync_threads()
    y[i] = value


def test_arguments_that_overlap(on):
    def run(x):
        shifted[1, 9](x[:9], x[:9])
        shifted[1, 9](x[:9], x[3:][::-1])
        return x

    on.check(run, on.values(12))


def test_equal_stores_count_once(cpu):
    @kernel
    def total(x, y):
        y[0] = td.block.sum(x[td.thread_idx.x] ** 2)

    cpu.check(lambda x: (total[1, 50](x, y := xp.zeros(1, dtype=x.dtype)), y)[1], cpu.values(50))


def test_a_store_that_may_be_overwritten_at_once(cpu):
    @kernel
    def twice(x, places, y):
        i = td.thread_idx.x
        place = places[i] & 1
        if place < 2:
            y[i, place], y[i, place + 1] = x[i], 2 * x[i]
            y[i, 1] = 3 * x[i]

    def run(x):
        twice[1, 4](x, xp.arange(4), y := xp.zeros((4, 3), dtype=x.dtype))
        return y

    cpu.check(run, cpu.values(4))


def test_records(cpu):
    @kernel
    def move(bodies, out):
        i = td.thread_idx.x
        out[i] = bodies[bodies[i].next]
        out[i].pos[0] *= bodies[i].mass

    dtype = np.dtype([("next", "i4"), ("mass", "f4"), ("pos", "f4", 2)])
    bodies, out = asarray(np.array([(1, 2, (3, 4)), (1, 5, (6, 7))], dtype)), zeros(2, dtype)
    with Tape() as tape:
        move[1, 2](bodies, out)
    (gradient,) = tape.grad(out["pos"], bodies)
    assert (gradient["mass"].tolist(), gradient["pos"].tolist()) == ([6, 6], [[0, 0], [7, 2]])


def test_narrow_floats_add_their_gradients_in_float32(cpu):
    @kernel
    def scale(x, a, y):
        y[td.global_idx.x] = x[td.global_idx.x] * a[0]

    x, a, y = xp.ones(4096, dtype="bfloat16"), xp.ones(1, dtype="bfloat16"), zeros(4096, "bfloat16")
    with Tape() as tape:
        scale[4096, 1](x, a, y)
    (gradient,) = tape.grad(y, a)
    assert (gradient.dtype, gradient.item()) == (a.dtype, 4096)


def test_cuda_cpp(cpu):
    from treadle.cudacpp import CudaModule

    text = """
    struct Pair { double a, b; };
    __global__ void k(const double* x, double* y, int n) {
        __shared__ Pair pairs[32];
        int i = threadIdx.x;
        Pair own = {x[i], 1};
        for (const double* p = x; p < x + n; ++p) {
            own.b = own.b * *p + own.a;
            if (own.b > 2) break;
        }
        pairs[i] = own;
        __syncthreads();
        Pair other = pairs[31 - i];
        y[i] = exp(other.a) * other.b + __shfl_xor_sync(~0u, own.b, 1);
    }"""
    launch = CudaModule(text).kernel("k")[1, 32]
    cpu.check(lambda x: (launch(x, y := xp.zeros_like(x), 9), y)[1], cpu.values(32))


@td.func(backward=lambda x, scale, d: (d * scale, None))
def straight_through(x, scale):
    return round(x) * scale


@td.func(backward=lambda v, d: 10 * td.vec(d[1], d[0]))
def swapped(v):
    return v.y, v.x


def test_a_helpers_derivative_by_hand(on):
    @kernel
    def apply(x, y):
        y[0] = straight_through(x[0] * 2, x[1])
        y[1], y[2] = swapped(td.vec(x[1], x[2] ** 2))

    x, y = asarray([1.2, 3, 4]), zeros(3, "float64")
    with Tape() as tape:
        apply[1, 1](x, y)
    assert y.tolist() == [6, 16, 3]
    assert tape.grad(y, x, [1, 2, 3] @ np.eye(3))[0].tolist() == [6, 30, 160]


def test_a_kernels_derivative_by_hand(cpu):
    @kernel
    def backward(x, y, dx, dy):
        dx[td.thread_idx.x] += dy[td.thread_idx.x] * y[td.thread_idx.x]

    @kernel(backward=backward)
    def exponential(x, y):
        y[td.thread_idx.x] = math.exp(x[td.thread_idx.x])

    def steps(x):
        y = xp.zeros_like(x)
        for _ in range(2):
            exponential[1, 4](x, y)
            x *= y
        return x

    cpu.check(steps, cpu.values(5))
    exponential.backward = kernel(lambda x, y, dx, dy: None)
    assert not cpu.gradients(lambda x: (exponential[1, 4](x, y := +x * 0), y)[1], cpu.values(4))[1][
        0
    ].any()


def takes_a_slot(x, y, count):
    y[td.atomic.add(count, 0, 1)] = x[td.thread_idx.x]


def keeps_the_largest(x, y, count):
    td.atomic.max(y, 0, x[td.thread_idx.x])


def changes_bits(x, y, count):
    y[0] = td.bitcast(td.bitcast(x[0], np.int32) + 1, np.float32)


def loads_bits(x, y, count):
    y.view(np.int32)[0] = x.view(np.int32)[0]


def syncs_the_grid(x, y, count):
    td.sync_grid()
    y[td.thread_idx.x] = x[0]


@pytest.mark.parametrize(
    "function", [takes_a_slot, keeps_the_largest, changes_bits, loads_bits, syncs_the_grid]
)
def test_refusals_name_the_line(cpu, function):
    x, y, count = xp.ones(4), xp.zeros(4), zeros(1, "int32")
    with Tape() as tape:
        z = x * 2
        kernel(function)[1, 4](x, y, count)
    with pytest.raises(CompileError, match="cannot be differentiated") as refusal:
        tape.grad(y, x)
    assert (refusal.value.file, refusal.value.line) == (
        __file__,
        function.__code__.co_firstlineno + 1,
    )
    assert tape.grad(z, x)[0].tolist() == [2] * 4  # which need not pass that kernel


def test_a_loop_remembers_a_bounded_number_of_trips(cpu):
    @kernel
    def iterate(x, y, trips):
        value = x[0]
        for _ in range(trips):
            value = math.sin(value)
        y[0] = value

    def gradient(trips, **options):
        x, y = asarray([1.0]), asarray([0.0])
        with Tape(**options) as tape:
            iterate[1, 1](x, y, trips)
        return tape.grad(y, x)[0].item()

    value, slope = 1.0, 1.0
    for _ in range(1025):
        value, slope = math.sin(value), slope * math.cos(value)
    assert gradient(1024) > slope
    with pytest.raises(KernelError, match=r"over 1024\. Pass a larger max_trips"):
        gradient(1025)
    assert gradient(1025, max_trips=1025) == pytest.approx(slope)


@pytest.mark.parametrize("selector", ["webgpu", "opencl"])
def test_the_bound_is_lowered_to_a_devices_local_memory(selector):
    @kernel
    def iterate(x, y, trips):
        value = x[td.thread_idx.x]
        for _ in range(trips[0]):
            value *= value
        y[td.thread_idx.x] = value

    try:
        place = device(selector)
    except TreadleError as error:
        pytest.skip(str(error))
    x, y = xp.ones(64, device=place), xp.zeros(64, device=place)
    trips = xp.asarray([3], device=place)
    with Tape(max_trips=8192) as tape:
        iterate[1, 64](x, y, trips)
    assert tape.grad(y, x)[0].tolist() == [8] * 64
