"""What needs no Mac. The repository's tests/gpu runs the text, and checks it for every kernel."""

import platform
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import core
from treadle.compiler import ir
from treadle.compiler.abi import status
from treadle.runtime import kernel
from treadle_metal import devices
from treadle_metal.backend import MetalBackend


@kernel
def total(x, out, fenced: tc.Const):
    tc.atomic.add(out, 0, tc.warp.sum(x[tc.thread_idx.x]))
    if fenced:
        tc.fence()


def test_only_apples_gpus_get_simd_groups_float_atomics_and_fences():
    args = np.zeros((2, 32), np.float32)
    apple, other = (total.source(*args, False, target=t) for t in ("metal", "metal:mac2"))
    assert "simd_shuffle" in apple and "(device atomic_float *)" in apple
    assert "simd" not in other and "atomic_float" not in other
    assert "coherent(device) device" in total.source(*args, True, target="metal")
    with pytest.raises(core.UnsupportedError, match="macOS 15"):
        total.source(*args, True, target="metal:mac2")


@kernel
def square(x, out):
    tile = tc.shared((8, 8), x.dtype)
    tile[tc.thread_idx.x // 8, tc.thread_idx.x % 8] = x[tc.thread_idx.x]
    tc.sync_threads()
    a, b = tc.matrix.load(tile, "a", (8, 8)), tc.matrix.load(tile.T, "b", (8, 8))
    tc.matrix.store(out, tc.matrix.mma(a, b, tc.matrix.fill(0, out.dtype, shape=(8, 8))))


def test_only_float_fragments_on_apples_gpus_are_simd_group_matrices():
    def source(factor, total, target="metal"):
        return square.source(np.zeros(64, factor), np.zeros((8, 8), total), target=target, block=64)

    in_place = re.findall(r"= td_load\(&([a-z]+).*, (\w+)\);", source("f4", "f4"))
    assert in_place == [("tile", "false"), ("tile", "true")]
    assert "= td_mma(" in source("f2", "f4")
    assert "8x8" not in source("i1", "i4") + source("f4", "f4", "metal:mac2")


def test_float64_and_unknown_targets_are_refused():
    with pytest.raises(core.UnsupportedError, match="float64"):
        total.source(*np.zeros((2, 32)), False, target="metal")
    with pytest.raises(core.ArgumentError, match="metal:apple"):
        total.source(*np.zeros((2, 32), np.float32), False, target="metal:m3")


def test_no_more_than_31_buffers_are_bound():
    def slots(count):
        buffers = tuple(ir.Buffer("x", "global", ir.I32, arg=n) for n in range(count))
        zero = ir.const(ir.I32, 0)
        body = tuple(ir.Store(ir.Address(buffer, zero, 4), zero) for buffer in buffers)
        attached = status.attach(ir.Kernel("many", (1, 1, 1), buffers, (), body))
        text = MetalBackend().generator(None).generate(attached, tuple(range(count + 1))).text
        return [int(slot) for slot in re.findall(r"\[\[buffer\((\d+)\)\]\]", text)]

    assert slots(29) == list(range(31))
    with pytest.raises(core.UnsupportedError, match="Metal binds 31"):
        slots(30)


@pytest.mark.parametrize(("version", "reason"), [("", "only on macOS"), ("12.7", "macOS 13")])
def test_without_metal_it_says_why(version, reason, monkeypatch):
    monkeypatch.setattr(platform, "mac_ver", lambda: (version, ("", "", ""), ""))
    with pytest.raises(core.PluginError, match=reason):
        devices.framework.__wrapped__()


def test_no_pyobjc_that_leaks_buffers_can_be_installed():
    """Before 13, it retains whatever `newBufferWithLength:options:` gives once too often."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    floor = re.search(r"pyobjc-framework-Metal>=(\d+)", " ".join(project["dependencies"]))
    assert int(floor[1]) >= 13
