"""What a machine with no GPU can check of the cuda, rocm and metal back ends."""

import inspect
import os
import re
import runpy
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import treadle as td
from treadle.core import PluginError
from treadle_cuda import nvrtc

HERE = Path(__file__).parent
STAND_IN = HERE.parent / "stand_in"
BENCHMARKS = HERE.parents[1] / "benchmarks"
ARCHITECTURES = {"cuda": ("sm_80", "sm_90"), "rocm": ("gfx942", "gfx1100"), "metal": ()}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is written for Linux"),
]


def lacks(what):
    reason = f"{what}; `hatch run install-gpu-libraries` and the drivers' script install them"
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_compiler(backend):
    if backend == "rocm" and not os.environ.get("TREADLE_TEST_HIPRTC"):
        lacks("TREADLE_TEST_HIPRTC is not set")
    if backend == "cuda":
        try:
            nvrtc.library_path()
        except PluginError as error:
            lacks(error.reason)


def python(*arguments, **settings):
    command, environment = [sys.executable, *map(str, arguments)], os.environ | settings
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout


def under_stand_in(backend, folder, *arguments):
    return python(
        *arguments,
        PYTHONPATH=str(STAND_IN),
        TREADLE_STAND_IN=backend,
        TREADLE_DEVICE=backend,
        TREADLE_STAND_IN_DIR=str(folder),
        TREADLE_TEST_CACHE_DIR=str(folder / "cache"),  # empty, so that every text is generated
    )


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("backend", ARCHITECTURES)
def test_every_kernel_runs_on_the_stand_in_and_compiles(backend, tmp_path):
    """Each MSL text is also held to msl_rules.py, by the stand-in's compiler."""
    checks = runpy.run_path(str(HERE / "run.py"))["checks"](backend)
    report = under_stand_in(backend, tmp_path, "-m", "pytest", "-q", "--tb=short", *checks)
    assert int(re.search(r"(\d+) passed", report)[1]) > 200
    require_compiler(backend)
    for architecture in ARCHITECTURES[backend]:
        hiprtc = os.environ.get("TREADLE_TEST_HIPRTC", "")
        count = python(HERE / "compile_all.py", tmp_path, architecture, TREADLE_HIPRTC=hiprtc)
        assert int(count) > 150


@pytest.mark.parametrize("capability", [80, 90])
def test_the_benchmark_kernels_spill_no_registers(capability, monkeypatch):
    require_compiler("cuda")
    monkeypatch.syspath_prepend(BENCHMARKS)
    compiler, _ = nvrtc.compiler_for(capability)
    for make in import_module("workloads").WORKLOADS.values():
        for checked in (False, True):
            work = make(True)
            kernel = td.kernel(checked=checked)(work.function)
            text = kernel.source(*work.args, target=f"cuda:sm_{capability}", block=work.block)
            # NVRTC would otherwise answer from its cache, with no report.
            log = compiler.compile(text.encode(), options=["--ptxas-options=-v", "--no-cache"]).log
            assert re.findall(r"(\d+) bytes spill (?:stores|loads)", log) == ["0", "0"], work.name


HIPRTC_SPILLS = r"""
import pathlib, re, sys
from treadle_rocm import hiprtc
for file in pathlib.Path(sys.argv[1]).glob("*.hip"):
    image = hiprtc.compiler_for(sys.argv[2]).compile(file.read_bytes()).image
    # In the object's MessagePack notes, a count of 0 is a zero byte.
    print(file.stem, *(byte[0] for byte in re.findall(rb"(?s)\.[sv]gpr_spill_count(.)", image)))
"""


@pytest.mark.parametrize("architecture", ARCHITECTURES["rocm"])
def test_the_benchmark_kernels_spill_no_amd_registers(architecture, monkeypatch, tmp_path):
    require_compiler("rocm")
    monkeypatch.syspath_prepend(BENCHMARKS)
    workloads = import_module("workloads").WORKLOADS
    for name, make in workloads.items():
        work, target = make(True), f"rocm:{architecture}"
        text = td.kernel(work.function).source(*work.args, target=target, block=work.block)
        (tmp_path / f"{name}.hip").write_text(text)
    hiprtc = os.environ["TREADLE_TEST_HIPRTC"]
    report = python("-c", HIPRTC_SPILLS, tmp_path, architecture, TREADLE_HIPRTC=hiprtc)
    assert sorted(report.splitlines()) == sorted(f"{name} 0 0" for name in workloads)


TEXTURES = """
#include <cuda_fp16.h>
__constant__ float gain;
namespace image {
template <int N> __global__ void sample(cudaTextureObject_t picture, __half *out) {
    unsigned lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    out[lane] = __float2half(N * sinf(tex2D<float>(picture, lane, 0)));
    if (!lane) printf("done");
}
}
__global__ void amplify(cudaTextureObject_t picture, __half *out) {
    *out = __float2half(gain * tex1Dfetch<float>(picture, 0));
}
"""


def test_nvrtc_takes_textures_and_ptx_as_written():
    from treadle.compiler.ir import F16, U64
    from treadle.compiler.source import ArrayArg, ScalarArg, Signature
    from treadle_cuda.verbatim import compile_verbatim

    require_compiler("cuda")
    module, (compiler, _) = td.CudaModule(TEXTURES), nvrtc.compiler_for(80)
    signature = Signature((ScalarArg(U64), ArrayArg(F16, 1)), (32, 1, 1))

    def compiled(name):
        lowered = module.kernel(name)._definition.lower_verbatim(signature)
        return compile_verbatim(compiler, lowered.kernel.verbatim)

    sample = module.kernel("image::sample<2>")
    assert sample.source(1, np.zeros(32, np.float16), target="cuda") == TEXTURES
    result = compiled("image::sample<2>")
    assert result.symbol.encode() in result.image and "tex.2d" in result.assembly
    with pytest.raises(td.CompileError, match="uses the variable gain"):
        compiled("amplify")


def test_the_fragment_matmul_is_right_in_ordinary_arithmetic():
    arguments = "-m", "pytest", "-q", HERE / "check_fragments.py", "-k", "131 or gated or strided"
    assert "3 passed" in python(*arguments, TREADLE_DEVICE="cpu")


@pytest.fixture
def instructions(monkeypatch):
    """Gives the mma instructions that NVRTC makes of a kernel, which must all be in registers."""
    require_compiler("cuda")
    monkeypatch.syspath_prepend(HERE)

    def compiled(kernel, arguments, capability, block=64):
        text = kernel.source(*arguments, target=f"cuda:sm_{capability}", block=block)
        name = re.search(r"td_\w+_entry", text)[0]
        options = ["--ptxas-options=-v", "--no-cache"]
        result = nvrtc.compiler_for(capability)[0].compile(text.encode(), "k.cu", options, name)
        assert re.findall(r"(\d+) bytes (?:stack|spill)", result.log) == ["0"] * 3
        found = re.findall(r"mma\.sync\.aligned\.(\w+)\.row\.col\.\w+\.(\w+)", result.assembly)
        return {" ".join(each) for each in found}

    return compiled


@pytest.mark.parametrize(
    ("capability", "factor", "expected"),
    [
        (75, "float16", {"m16n8k8 f16"}),
        (75, "bfloat16", set()),
        (75, "int8", {"m8n8k16 s8"}),
        (80, "float16", {"m16n8k16 f16", "m16n8k8 f16"}),
        (80, "float32", set()),
        (90, "bfloat16", {"m16n8k16 bf16", "m16n8k8 bf16"}),
        (120, "uint8", {"m16n8k32 u8", "m16n8k16 u8"}),
    ],
)
def test_fragments_compile_to_tensor_core_instructions(instructions, capability, factor, expected):
    from treadle.testing.cases.matrices import product

    x = np.zeros((32, 32), getattr(td, factor))
    out = np.zeros((32, 32), np.int32 if "int" in factor else np.float32)
    assert instructions(product, (x, x, out, 16, 16, 32), capability) == expected


def test_checked_wmma_compiles_to_tensor_core_instructions(instructions):
    checks = import_module("check_fragments")
    found = [instructions(*checks.wmma_product(*case), 80) for case in checks.WMMA_CASES]
    expected = "m16n8k16 f16,m16n8k16 f16,m16n8k16 bf16,m16n8k8 tf32,m8n8k4 f64,m8n8k16 s8"
    assert found == [{each} for each in expected.split(",")]


FRAGMENTS = """#include <mma.h>
using namespace nvcuda::wmma;
__global__ void square(const half *x, float *out) {
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, row_major> b;
    fragment<accumulator, 16, 16, 16, float> c;
    fill_fragment(c, 0.0f);
    load_matrix_sync(a, x, 16);
    load_matrix_sync(b, x, 16);
    mma_sync(c, a, b, c);
    store_matrix_sync(out, c, 16, mem_row_major);
}
"""


def test_unchecked_wmma_goes_to_nvrtc_as_written():
    from treadle.compiler.ir import F16, F32
    from treadle.compiler.source import ArrayArg, Signature
    from treadle_cuda.verbatim import compile_verbatim

    require_compiler("cuda")
    args = np.zeros(256, np.float16), np.zeros(256, np.float32)
    free = td.CudaModule(FRAGMENTS, checked=False).kernel("square")
    assert free.source(*args, target="cuda", block=32) == FRAGMENTS
    signature = Signature((ArrayArg(F16, 1), ArrayArg(F32, 1)), (32, 1, 1))
    verbatim = free._definition.lower_verbatim(signature).kernel.verbatim
    assert "wmma.mma.sync" in compile_verbatim(nvrtc.compiler_for(80)[0], verbatim).assembly


def parameters_of(function):
    """Cython keeps a signature only as the first line of the docstring."""
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        return names_in(re.match(r"\w+\((.*?)\)", function.__doc__)[1])


def names_in(listed):
    return [each.partition("=")[0].split()[-1] for each in listed.split(",") if each]


def test_the_double_of_hipblas_has_the_real_signatures(monkeypatch):
    """The real module imports only beside a BLAS library, so its docstrings are read from disk."""
    monkeypatch.syspath_prepend(STAND_IN)
    if not find_spec("cupy_backends"):
        lacks("CuPy is not installed")
    binary = Path(find_spec("cupy_backends.cuda.libs.cublas").origin).read_bytes()
    for name, function in inspect.getmembers(
        import_module("blas_doubles").Blas, inspect.isfunction
    ):
        real = re.search(rb"\0%b\((.*?)\)" % name.encode(), binary)[1].decode()
        assert parameters_of(function) == names_in(real), name


@pytest.mark.parametrize(
    ("name", "real_name"),
    [
        ("cupy_double.Runtime", "cupy_backends.cuda.api.runtime"),
        ("cupy_double.Driver", "cupy_backends.cuda.api.driver"),
        ("blas_doubles.Lt", "nvmath.bindings.cublasLt"),
        ("nvidia_doubles.Driver", "cuda.bindings.driver"),
        ("nvidia_doubles.Nvml", "pynvml"),
        ("nvidia_doubles.Pathfinder", "cuda.pathfinder"),
    ],
)
def test_a_double_has_the_real_signatures_and_constants(name, real_name, monkeypatch):
    monkeypatch.syspath_prepend(STAND_IN)
    module, _, inner = name.partition(".")
    members = vars(getattr(import_module(module), inner))
    try:
        real = import_module(real_name)
    except ImportError as error:
        lacks(error)
    for key, value in members.items():
        if key.startswith("_") or key == "CUDA_VERSION":
            continue
        theirs = getattr(real, key)
        if inspect.isfunction(value):
            assert parameters_of(value) == parameters_of(theirs), key
        elif hasattr(value, "__members__"):
            assert all(getattr(theirs, each) == value[each] for each in value.__members__), key
        else:
            assert issubclass(theirs, Exception) if inspect.isclass(value) else theirs == value, key


def test_the_real_cupy_takes_launches_and_graphs():
    """Over a driver that does nothing, so this shows only that CuPy accepts each call."""
    require_compiler("cuda")
    assert python(BENCHMARKS / "gpu_host.py", "--quick").count("speed-up") == 5
