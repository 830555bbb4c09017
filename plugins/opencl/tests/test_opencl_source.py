"""What is printed, and what is refused. None of it needs a device."""

import re

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.compiler import ir
from treadle.compiler.abi import status
from treadle.compiler.passes.common.unroll import unroll
from treadle.compiler.passes.pipeline import prepare
from treadle.compiler.source import ArrayArg, Signature
from treadle.core import ArgumentError, UnsupportedError
from treadle.runtime import kernel
from treadle_opencl.backend import OpenCLGenerator
from treadle_opencl.features import Features

X = np.zeros(256, np.float32)
TABLE = np.arange(20000, dtype=np.float32)
TABLE.flags.writeable = False


@kernel
def tree_sum(x, out):
    s = tc.shared(256, np.float32)
    t = tc.thread_idx.x
    s[t] = x[tc.global_idx.x]
    tc.sync_threads()
    step = 128
    while step > 0:
        if t < step:
            s[t] += s[t + step]
        tc.sync_threads()
        step //= 2
    out[tc.block_idx.x] = s[0]


@kernel
def warp_total(x):
    x[tc.thread_idx.x] = tc.warp.sum(x[tc.thread_idx.x])


@kernel
def count(x):
    tc.atomic.add(x, 0, 1)


def test_checks_cost_a_reduction_no_barrier_and_no_test_of_shared_indices():
    text = tree_sum.source(X, X, target="opencl", block=256)
    interior, text = text[text.index("if (bound") :].split("return;", 1)
    assert "fault" not in interior
    assert interior.count("barrier(") == text.count("barrier(") == 2
    loop = text[text.index("while (") : text.rindex("barrier(")]
    assert "fault" not in loop


def test_cpu_drivers_see_consecutive_addresses():
    load = re.compile(r"= x_0\[.* \+ \(long\)get_local_id\(0\)\]")
    assert load.search(tree_sum.source(X, X, target="opencl:cpu", block=256))
    assert not load.search(tree_sum.source(X, X, target="opencl", block=256))


def test_statements_name_their_line():
    text = count.source(X, target="opencl", block=1)
    line = count._definition.fn.__code__.co_firstlineno + 2
    assert re.search(rf'#line {line} ".*test_opencl_source.py"', text)


@pytest.mark.parametrize(
    ("target", "block", "native"),
    [("opencl:intel", 64, True), ("opencl:intel", (16, 4), False), ("opencl", 64, False)],
)
def test_warps_are_subgroups_only_where_they_coincide(target, block, native):
    text = warp_total.source(X, target=target, block=block)
    assert ("intel_reqd_sub_group_size(32)" in text, "__local" not in text) == (native, native)


@pytest.mark.parametrize(("dtype", "lack"), [(np.float64, "float64"), (np.int64, "64-bit atomics")])
def test_what_a_device_lacks_is_refused(dtype, lack):
    assert count.source(X.astype(dtype), target="opencl", block=1)
    with pytest.raises(UnsupportedError, match=lack):
        count.source(X.astype(dtype), target="opencl:minimal", block=1)


def test_too_much_constant_memory_is_refused():
    @kernel
    def look_up(x):
        x[0] = TABLE[int(x[0])]

    with pytest.raises(UnsupportedError, match=r"80,000 bytes of constant arrays.* 65,536"):
        look_up.source(X, target="opencl", block=1)


def test_an_unknown_architecture_lists_the_known_ones():
    with pytest.raises(ArgumentError, match="opencl:minimal"):
        count.source(X, target="opencl:fermi", block=1)


@pytest.mark.parametrize("checked", [False, True])
def test_pocl_gets_a_stretch_with_no_mask_for_interior_blocks(checked):
    @kernel(checked=checked)
    def double(x, y):
        if tc.global_idx.x < x.size:
            y[tc.global_idx.x] = 2 * x[tc.global_idx.x]

    lowered = double._definition.lower(Signature((ArrayArg(ir.F32, 1),) * 2, (256, 1, 1))).kernel
    generator = OpenCLGenerator(Features(is_cpu=True, pocl_version=7))
    text = generator.generate(status.attach(prepare(lowered)), ()).text
    interior = text[text.index("if (bound") :].partition("return;")[0]
    assert (interior.count("if ("), interior.count("barrier(")) == (1, 1)
    assert "n >> 63" not in text


@pytest.mark.parametrize("version", [3, 7])
@pytest.mark.parametrize(("function", "plain"), [(tree_sum, True), (count, False)])
def test_pocl_is_steered_or_distrusted_for_a_divergent_loop(function, plain, version):
    arrays = (ArrayArg(ir.F32, 1),) * len(function._definition.parameters)
    lowered = function._definition.lower(Signature(arrays, (256, 1, 1))).kernel
    generator = OpenCLGenerator(Features(is_cpu=True, pocl_version=version))
    code = generator.generate(status.attach(prepare(lowered)), ())
    assert ("n >> 63" in code.text) == (version == 7 and not plain)
    assert code.info["at_risk"] == (version == 3 and not plain)


def test_a_loop_over_shared_memory_can_stay_rolled():
    @kernel(checked=False)
    def row_sums(x):
        s = tc.shared(16, np.float32)
        s[tc.thread_idx.x] = x[tc.thread_idx.x]
        tc.sync_threads()
        total = 0.0
        for j in range(16):
            total += s[j]
        x[tc.thread_idx.x] = total

    signature = Signature((ArrayArg(ir.F32, 1, "contiguous"),), (16, 1, 1), False)
    prepared = prepare(row_sums._definition.lower(signature).kernel)
    assert not ir.holds(unroll(prepared).body, ir.Loop)
    assert ir.holds(unroll(prepared, shared_sweeps=False).body, ir.Loop)


@kernel
def publish(x):
    x[0] = 1
    tc.fence()
    x[1] = 1


def test_a_fence_covers_the_device_or_is_refused():
    assert "memory_scope_device" in publish.source(X, target="opencl", block=1)
    with pytest.raises(UnsupportedError, match="only within a block"):
        publish.source(X, target="opencl:minimal", block=1)
    lowered = publish._definition.lower(Signature((ArrayArg(ir.F32, 1),), (1, 1, 1))).kernel
    nvidia = OpenCLGenerator(Features(fence="membar"))
    assert "membar.gl" in nvidia.generate(status.attach(prepare(lowered)), ()).text
