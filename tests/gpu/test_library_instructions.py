"""What NVRTC makes of the library's kernels for GPUs."""

import re
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

import treadle as td
from treadle import blas
from treadle.blas.portable import fragment_attention, fragment_matmul, matvec
from treadle_cuda import nvrtc

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed only for Linux"),
]


class PlannedError(Exception):
    """Carries a launch and its arguments out of the call that would have made it."""


def stop_at_launch(launch, *constants):
    def run(*arguments):
        raise PlannedError(launch, *arguments, *constants)

    return run


@pytest.fixture
def compiled(monkeypatch):
    """Gives the PTX of the kernel that a call takes on a GPU, which must all be in registers."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    import_module("test_gpu_backends").require_compiler("cuda")
    driver = td.empty(0, td.uint8, "cpu").runtime.driver
    capabilities = replace(driver.capabilities, native_matrices=("float16", "bfloat16"))
    monkeypatch.setattr(driver, "capabilities", capabilities)
    for module in (fragment_matmul, fragment_attention, matvec):
        monkeypatch.setattr(module, "with_constants", stop_at_launch)

    def ptx(function, *operands, capability=90, **options):
        with pytest.raises(PlannedError) as planned, blas.use_provider("portable"):
            function(*operands, **options)
        launch, *arguments = planned.value.args
        target = f"cuda:sm_{capability}"
        text = launch._kernel.source(*arguments, target=target, block=launch.block)
        name = re.search(r"td_\w+_entry", text)[0]
        flags = ["--ptxas-options=-v", "--no-cache"]
        result = nvrtc.compiler_for(capability)[0].compile(text.encode(), "k.cu", flags, name)
        assert re.findall(r"(\d+) bytes (?:stack|spill)", result.log) == ["0"] * 3
        return result.assembly

    with td.use_device("cpu"), td.Runtime("cpu"):  # it has made no plans yet
        yield ptx


def products(ptx):
    found = re.findall(r"mma\.sync\.aligned\.(\w+)\.row\.col\.\w+\.(\w+)", ptx)
    return {" ".join(each) for each in found}


def moves_tiles_whole(ptx):
    by_elements = re.search(r"(?:ld|st)\.shared\.[bu]16", ptx)
    return "ldmatrix" in ptx and re.search(r"ld\.global\S*\.v4", ptx) and not by_elements


BARRIER, MMA, WAIT = r"bar\.(sync|red)", r"mma\.sync", r"cp\.async\.wait"
COPY, LOAD = r"cp\.async\.c[ag]", r"ld\.global"


def between(ptx, first, last):
    """The instructions on any path from a match of `first` to the next match of `last`."""
    lines = [line.strip() for line in ptx.splitlines()]
    bare = [re.sub(r"^@\S+\s+", "", line) for line in lines]
    edges = {
        (n, lines.index(f"{x.split()[1][:-1]}:")) for n, x in enumerate(bare) if x[:3] == "bra"
    }
    edges |= {(n, n + 1) for n, x in enumerate(lines[:-1]) if not re.match("bra|ret;|exit;", x)}
    ends = [{n for n, x in enumerate(bare) if re.match(each, x)} for each in (first, last)]

    def reached(starts, pairs):
        following = {}
        for here, there in pairs:
            following.setdefault(here, []).append(there)
        found, pending = set(), list(starts)
        while pending:
            new = set(following.get(pending.pop(), ())) - found - ends[0] - ends[1]
            found |= new
            pending += new
        return found

    inside = reached(ends[0], edges) & reached(ends[1], (edge[::-1] for edge in edges))
    return "\n".join(bare[n] for n in sorted(inside))


def assert_loads_ahead(ptx, load):
    """A turn is: a barrier, the start of later tiles' loads, and then the products."""
    before, after = between(ptx, BARRIER, MMA), between(ptx, MMA, BARRIER)
    assert re.search(load, before) and not re.search(WAIT, before)
    assert not re.search(f"{COPY}|{LOAD}", after)
    assert len(re.findall(BARRIER, between(ptx, MMA, MMA))) == 1
    return before, after


@pytest.mark.parametrize(("capability", "shape"), [(75, "m16n8k8"), (90, "m16n8k16")])
@pytest.mark.parametrize("function", [blas.matmul, blas.linear], ids=["matmul", "linear"])
def test_matmul(compiled, function, capability, shape):
    x = td.empty((2048, 2048), td.float16)
    ptx = compiled(function, x, x, capability=capability)
    assert products(ptx) == {f"{shape} f16"} and moves_tiles_whole(ptx)
    if capability >= 80:
        before, after = assert_loads_ahead(ptx, COPY)
        assert "cp.async.wait_group 1" in after  # one pair of tiles stays under way
        assert not re.search(r"ld\.global\.u32", before)  # no copy has a fallback beside it


def test_matmul_with_group_scales(compiled):
    codes, scales = td.empty((2048, 128), td.uint8), td.zeros((2048, 4), td.float32)
    weight = blas.Quantized(codes, scales, scales, group_size=64, shape=(2048, 256))
    ptx = compiled(blas.linear, td.empty((2048, 256), td.bfloat16), weight)
    assert products(ptx) == {"m16n8k16 bf16"} and moves_tiles_whole(ptx)
    _, after = assert_loads_ahead(ptx, r"ld\.global\.nc\.v4")
    assert "st.shared" in after  # the codes are not needed until the products are made


@pytest.mark.parametrize(("queries", "width"), [(1024, 64), (1024, 128), (64, 256), (1, 128)])
def test_attention(compiled, queries, width):
    q, k = (td.empty((1, 32, n, width), td.float16) for n in (queries, 1024))
    ptx = compiled(blas.attention, q, k, k, causal=True)
    assert products(ptx) == {"m16n8k16 f16"} and moves_tiles_whole(ptx)


def test_paged_decoding_finds_its_pages_without_dividing(compiled):
    q, pool = td.empty((1, 32, 1, 128), td.float16), td.empty((64, 8, 16, 128), td.float16)
    ptx = compiled(blas.attention, q, pool, pool, page_table=td.empty((1, 64), td.int32))
    turn = between(ptx, MMA, MMA)
    assert len(re.findall(COPY, turn)) >= 32
    assert len(re.findall(r"(?:div|rem)\.[su]32", turn)) <= 2  # for the queries of a lane's rows


@pytest.mark.parametrize(("dtype", "bits"), [(td.uint8, 4), (td.int8, 8), (td.float16, 16)])
def test_one_row_reads_its_weight_in_runs(compiled, dtype, bits):
    weight = td.empty((1024, 512 if bits == 4 else 1024), dtype)
    if bits < 16:
        scales = td.zeros((1024, 32), td.float16)
        weight = blas.Quantized(weight, scales, group_size=32, scale_dtype=td.float16)
    ptx = compiled(blas.linear, td.empty((1, 1024), td.float16), weight)
    loads = set(re.findall(r"ld\.global\.nc\.(\S+)", ptx))
    scales_and_codes = {4: {"u16", "u32"}, 8: {"u16", "v2.u32"}, 16: set()}[bits]
    assert loads == {"v4.u32", *scales_and_codes} and not re.search(f"{BARRIER}|shared", ptx)
