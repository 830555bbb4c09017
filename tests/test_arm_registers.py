"""The inner loops of products fill NEON's 32 registers, and keep to them. Nothing is run."""

import copy
import re
from dataclasses import replace

import pytest

import treadle as td
import treadle.triton.language as tl
from treadle import blas, triton
from treadle_cpu import codegen, driver, jit
from treadle_cpu.blas import provider
from treadle_cpu.target import TARGETS

NEON = TARGETS["neon"]._replace(features="+neon,+dotprod")
BLOCK = re.compile(r"^(\.LBB\w+):\n((?:\t.*\n)+)", re.M)
SPILL = re.compile(r"\t(?:ld|st)\w+\t[qdsv{].*\[sp")


@pytest.fixture
def kernels(monkeypatch, tmp_path):
    """Collects those launched, with NEON's tiles. An empty one runs in place of each."""
    found, generate = [], driver.CpuGenerator.generate

    def collect(self, kernel, aliases):
        found.append(kernel)
        return generate(self, replace(kernel, body=()), aliases)

    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(driver.CpuGenerator, "generate", collect)
    monkeypatch.setattr(provider, "host_target", lambda: NEON)
    with td.Runtime("cpu") as runtime:
        registers = NEON.vector_registers * NEON.vector_bytes
        # Programs are kept for each driver, and no other test may get these empty ones.
        monkeypatch.setattr(runtime, "driver", copy.copy(runtime.driver))
        runtime.driver.capabilities = replace(runtime.driver.capabilities, register_bytes=registers)
        yield found


def empty(*shape, dtype="float32"):
    return td.empty(shape, dtype=dtype)


def packed(dtype):
    return blas.pack(empty(256, 512, dtype=dtype))


def codes(format, **options):
    return blas.pack(blas.quantize(empty(256, 512), format), **options)


def tile_product(dtype):
    @triton.jit
    def dot(a, b, c):
        at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))

    dot[(1,)](*(empty(64, 64, dtype=dtype) for _ in range(3)))


def attention(queries):
    blas.attention(empty(1, 8, queries, 64), empty(1, 2, 128, 64), empty(1, 2, 128, 64))


# Each has the fewest multiply-adds that its largest loop may hold.
CASES = {
    "float32": (24, lambda: empty(200, 512) @ empty(512, 256)),
    "float64": (24, lambda: empty(200, 512, dtype="float64") @ empty(512, 256, dtype="float64")),
    "packed": (24, lambda: blas.linear(empty(200, 512), packed("float32"))),
    "packed bfloat16": (24, lambda: blas.linear(empty(6, 512), packed("bfloat16"))),
    "few rows": (24, lambda: blas.matmul(empty(8, 512), empty(512, 256))),
    "few rows by (N, K)": (24, lambda: blas.linear(empty(8, 512), empty(256, 512))),
    "int4": (24, lambda: blas.linear(empty(64, 512), codes("int4"))),
    "int4 by a row": (128, lambda: blas.linear(empty(1, 512), codes("int4"))),
    "integer dots": (64, lambda: blas.linear(empty(64, 512), codes("int4", activations="int8"))),
    "attention": (24, lambda: attention(256)),
    "decoding": (16, lambda: attention(1)),
    "triton": (24, lambda: tile_product("float32")),
    "triton float64": (16, lambda: tile_product("float64")),
}


@pytest.mark.parametrize(
    "name",
    [name if name == "packed" else pytest.param(name, marks=pytest.mark.slow) for name in CASES],
)
def test_inner_loops_keep_their_sums_in_registers(kernels, name):
    least, launch = CASES[name]
    launch()
    text = jit.assembly(codegen.generate(kernels[-1], NEON).text, NEON)
    counts = []
    for label, body in BLOCK.findall(text):
        loop, back, _ = body.partition(f"{label}\n")
        count = len(re.findall("\t(fmla|sdot)", loop))
        if count >= (8 if back else 64):  # a long trip may be a block of a loop that branches
            counts.append(count)
            assert len(SPILL.findall(loop)) <= count // 32, loop  # so none in a tile of floats
    assert max(counts) >= least
