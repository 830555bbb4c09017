"""Discovery, cuBLASLt's plans, and CUDA C++ that goes to NVRTC as written."""

import math
import sys

import numpy as np
import pytest

import treadle as td
from treadle import blas
from treadle.core import PluginError
from treadle_cuda.devices import list_devices

VERBATIM = """
struct Line { char sign; double slope; const float *offset; };

template <int N> __global__ void apply(const float *x, float *out, Line line, short extra) {
#ifdef __clang__
    asm("brkpt;");  // which only the translation sees, and refuses
#endif
    int i = threadIdx.x;
    out[i] = N * line.sign * line.slope * x[i] + (line.offset ? *line.offset : 0) + extra + MORE;
}
"""


def test_discovery(double, monkeypatch):
    nvidia = double("nvidia_doubles")
    whole, part = list_devices()
    assert (whole.name, whole.pci_id, whole.memory_mb) == ("Stand-in H100", "0000:c0:00.0", 8192)
    assert (whole.uuid, whole.partition_id) == (f"GPU-{nvidia.identity(0)}", None)
    assert (whole.driver_version, whole.cuda_version) == ("580.65", "13.0")
    assert (whole.compute_capability, whole.utilization, whole.temperature) == ((9, 0), 12, 40)
    assert (part.uuid, part.partition_id) == (f"MIG-{nvidia.identity(1)}", "7/0")
    assert (part.utilization, part.temperature) == (None, 41)
    assert td.device(part.uuid) == part

    monkeypatch.setattr(nvidia, "visible", [1])
    assert [(d.id, d.uuid, d.temperature) for d in list_devices()] == [(0, part.uuid, 41)]
    double("cupy_double").faults["nvmlInit"] = 12
    assert [(d.name, d.temperature) for d in list_devices()] == [(part.name, None)]
    monkeypatch.setattr(nvidia, "driver_version", 12040)
    with pytest.raises(PluginError, match=r"supports CUDA 12.*cuda12"):
        list_devices()
    monkeypatch.setattr(nvidia, "visible", [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(PluginError, match="CUDA_VISIBLE_DEVICES"):
        list_devices()


def test_discovery_takes_whichever_temperature_call_nvml_has(double, monkeypatch):
    nvml = sys.modules["pynvml"]
    monkeypatch.delattr(nvml, "nvmlDeviceGetTemperature")
    assert [(d.temperature, d.partition_id) for d in list_devices()] == [
        (None, None),
        (None, "7/0"),
    ]
    monkeypatch.setattr(nvml, "nvmlDeviceGetTemperatureV", lambda card, _: 50 + card, raising=False)
    assert [d.temperature for d in list_devices()] == [50, 51]


def test_cublaslt_fuses_and_keeps_its_plans(double, second):
    log, products = double("cupy_double").log, double("blas_doubles").products
    for device, megabytes in ((td.device(), 32), (second, 4)):
        x, w, bias = (td.full(shape, 1, td.float16, device) for shape in ((4, 8), (8, 8), 8))
        blas.linear(x, w, bias, activation="gelu_tanh").numpy()
        log.clear()
        assert blas.linear(x, w, bias, activation="gelu_tanh").numpy()[0, 0] == 9
        assert log.count("matmul") == 1
        assert not {"launchKernel", "matmul_algo_get_heuristic"} & set(log)
        assert (products[-1].EPILOGUE, products[-1].workspace) == (36, megabytes << 20)


def test_cublaslt_is_asked_for_tf32_only_for_float32_that_allows_it(double):
    products = double("blas_doubles").products
    for dtype, allowed, compute in (("f4", True, 77), ("f4", False, 68), ("f2", True, 68)):
        x = td.full((8, 8), 1, dtype)
        blas.matmul(x, x, allow_tf32=allowed).numpy()
        assert products[-1].compute == compute  # CUBLAS_COMPUTE_32F_FAST_TF32, or 32F


def test_fp8_is_native_only_where_the_card_has_it(double, second):
    for device, provider in ((td.device(), "cublaslt"), (second, "portable")):
        x, scale = td.full((16, 16), 1, td.float8_e4m3fn, device), td.full(1, 2, td.float32, device)
        result = blas.linear(x, x, scale_a=scale, scale_b=scale, out_dtype=td.float16)
        assert (result.numpy()[0, 0], blas.last_provider()) == (64, provider)
    assert double("blas_doubles").products[-1].A_SCALE_POINTER


@pytest.mark.parametrize("more", [0, 100])
def test_what_cannot_be_lowered_runs_as_written(more):
    kernel = td.CudaModule(VERBATIM, defines={"MORE": more}).kernel("apply<3>")
    x, out = np.arange(4, dtype=np.float32), np.zeros(4, np.float32)
    for offset in (None, x[2:]):
        kernel[1, 4](x, out, (-1, 0.5, offset), -7)
        np.testing.assert_array_equal(out, -1.5 * x + (offset is not None) * 2 - 7 + more)
    with td.use_device("cpu"), pytest.raises(td.CompileError):
        kernel[1, 4](x, out, (-1, 0.5, None), -7)


def test_a_kernel_that_neither_compiler_takes_gives_both_reasons():
    module = td.CudaModule("__global__ void k(int *x) { *x = missing; }")
    with pytest.raises(td.CompileError, match=r"(?s)As written.*missing"):
        module.kernel("k")[1, 1](np.zeros(1, np.int32))


SCALE = """__global__ void scale(const float *x, float *out, float by) {
    assert(by < 0);
    out[threadIdx.x] = by * x[threadIdx.x];
}
"""


@pytest.mark.parametrize("host_code", ["", "#include <vector>\nstd::vector<int> kept;\n"])
def test_unchecked_code_runs_as_written_if_nvrtc_takes_it(host_code, real):
    kernel = td.CudaModule(host_code + SCALE, checked=False).kernel("scale")
    x, out = np.arange(4, dtype=np.float32), td.zeros(4)
    x.flags.writeable = False
    kernel[1, 4](x, out, 2)
    np.testing.assert_array_equal(out, 2 * x)
    assert ("verbatim" in kernel._compile(x, out, 2, block=4).info) == (not host_code)


def test_a_tape_derives_unchecked_code():
    kernel = td.CudaModule(SCALE.replace("assert", ""), checked=False).kernel("scale")
    x, out = td.full(4, 1.0), td.zeros(4)
    kernel[1, 4](x, out, 3)
    with td.Tape() as tape:
        kernel[1, 4](x, out, 3)
    np.testing.assert_array_equal(tape.grad(out, [x])[0], 3)


def test_a_grid_that_fits_syncs_in_one_launch(double):
    @td.kernel
    def count(x, syncs):
        for _ in range(syncs):
            x[td.thread_idx.x] += 1
            td.sync_grid()

    log, x = double("cupy_double").log, td.zeros(32, td.int32)
    count[1, 32](x, 50).wait()
    log.clear()
    count[1, 32](x, 50)
    assert log.count("launchCooperativeKernel") == 1
    assert not {"memcpyAsync", "eventSynchronize", "eventQuery"} & set(log)
    np.testing.assert_array_equal(x, 100)


@pytest.mark.parametrize(
    ("activation", "dtype", "expected"),
    [("gelu", "f2", 2.48448), ("relu", "f2", 2.5), ("gelu_tanh", "f4", 2.48492)],
)
def test_an_activation_in_place_needs_no_sums(double, activation, dtype, expected):
    x = td.full((8, 8), 0.5, dtype)
    result = blas.linear(x, x, x[0], activation=activation)
    assert double("blas_doubles").products[-1].EPILOGUE == 4  # the bias, into the result itself
    np.testing.assert_allclose(result, expected, 1e-3)


def test_exact_gelu_is_rounded_twice_only_by_cublaslt_for_a_narrow_result():
    x, w = np.zeros((2, 8, 8), np.float16)
    x[:, 0], x[:, 1] = [-3, -60000, np.nan, 0, 0, 0, 0, 0], [-(2**-10), -60000, 0, 0, 0, 0, 0, 0]
    w[:, :2] = 1
    x, w = td.asarray(x), td.asarray(w)

    def check(product, **options):
        """The second row's product overflows float16, and the third's is NaN."""
        result = blas.linear(x, w, activation="gelu", **options).numpy()[:3, 0]
        expected = np.float16([product / 2 * math.erfc(-product / 2**0.5), 0, np.nan])
        np.testing.assert_array_equal(result.astype(np.float16), expected)

    check(-3)
    assert blas.last_provider() == "cublaslt"
    check(-3 - 2**-10, out_dtype=td.float32)
    with blas.inhibit_vendor_providers():
        check(-3 - 2**-10)


def test_a_missing_cublaslt_is_reported(double, monkeypatch):
    library = sys.modules["nvmath.bindings.cublasLt"]

    def refuse():
        raise library.cuBLASLtError(3)

    monkeypatch.setattr(library, "create", refuse)
    with td.Runtime(), pytest.warns(RuntimeWarning, match="slower kernels.*cuda13"):
        x = td.full((4, 4), 1.0)
        assert (blas.matmul(x, x)[0, 0].item(), blas.last_provider()) == (4, "portable")


@td.kernel
def square_a_tile(which, out):
    tiles = td.shared((2, 16, 16), td.float16)
    a, b = td.matrix.load(tiles[which[0]], "a"), td.matrix.load(tiles[0], "b")
    td.matrix.store(out, td.matrix.mma(a, b, td.matrix.fill(0, td.float32)))


def test_a_warp_that_has_faulted_loads_no_fragment_from_a_stray_address():
    which, out = np.int32([2**21]), td.zeros((16, 16))
    with pytest.raises(td.KernelError, match="out of bounds"):
        square_a_tile[1, 32](which, out).wait()
    text = square_a_tile.source(which, out, target="cuda:sm_90", block=32)
    rows = [line for line in text.splitlines() if line.lstrip().startswith("int row_")]
    assert ["min(" in line for line in rows] == [True, False]  # the second is always in bounds
