"""Modules and kernels as pickles, copies, and the arguments of other processes."""

import copy
import multiprocessing
import pickle
import pickletools
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from treadle.core import ArgumentError, KernelError
from treadle.cudacpp import CudaModule

TEXT = """#include "near.h"
__device__ int calls = 10;
__constant__ float2 gain;
__global__ void child(int* out) { out[1] = NEAR + FAR + OPTION; }
template <int N> __global__ void k(int* out) {
    out[0] = N * gain.y + calls++;
    child<<<1, 1>>>(out);
}
__global__ void reset() { calls = 0; }
"""


def through_cloudpickle(value):
    return pickle.loads(pytest.importorskip("cloudpickle", reason="it is optional").dumps(value))


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


def result(kernel):
    kernel[1, 1](out := np.zeros(2, np.int32))
    return out.tolist()


@pytest.fixture
def module(tmp_path):
    (folder := tmp_path / "src/include").mkdir(parents=True)
    (folder / "far.h").write_text("#define FAR 20")
    (tmp_path / "src/near.h").write_text("#pragma once\n#include <far.h>\n#define NEAR 100")
    (tmp_path / "src/k.cu").write_text(TEXT)
    made = CudaModule.from_file(tmp_path / "src/k.cu", [folder], {"OPTION": 3})
    made.set("gain", (0, 1000))
    return made


@pytest.mark.parametrize("clone", [through_pickle, through_cloudpickle])
def test_a_copy_starts_with_the_present_values_and_then_has_its_own(module, clone):
    kernel = module.kernel("k<2>")
    assert result(kernel) == [2010, 123]
    twin, k, reset = clone((module, kernel, module.kernel("reset")))
    assert (result(k), twin.get("calls"), module.get("calls")) == ([2011, 123], 12, 11)
    reset[1, 1]()
    assert (result(k), result(clone(kernel))) == ([2000, 123], [2011, 123])


def test_only_a_deep_copy_of_a_module_has_variables_of_its_own(module):
    copy.copy(module).set("calls", 4)
    assert result(copy.deepcopy(module).kernel("k<2>")) == [2004, 123]
    assert result(copy.deepcopy(module.kernel("k<2>"))) == [2004, 123]
    assert module.get("calls") == 5


def test_a_pickle_brings_its_headers(module, tmp_path):
    data = pickle.dumps(module)
    (tmp_path / "src/include/far.h").write_text("#define FAR 90")
    assert result(pickle.loads(data).kernel("k<3>")) == [3010, 123]
    shutil.rmtree(tmp_path / "src")
    assert result(through_pickle(pickle.loads(data)).kernel("k<4>")) == [4010, 123]


def test_text_keeps_the_headers_of_the_folder_where_it_was_read(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "src")
    data = pickle.dumps(CudaModule(TEXT, ["include"], {"OPTION": 4}))
    monkeypatch.chdir(tmp_path)
    assert result(pickle.loads(data).kernel("k<1>")) == [10, 124]


def test_a_module_that_saw_two_versions_of_a_header_is_refused(module, tmp_path):
    (tmp_path / "src/include/far.h").write_text("#define FAR 90")
    module.kernel("reset")
    with pytest.raises(ArgumentError, match=r"far\.h changed.*Make the module again"):
        pickle.dumps(module)
    again = CudaModule.from_file(tmp_path / "src/k.cu", [tmp_path / "src/include"], {"OPTION": 3})
    assert result(through_pickle(again.kernel("child"))) == [0, 193]


def test_switches_and_overloads_survive():
    text = "__global__ void k(int* x) { x[2] = 1; }\n__global__ void k(float* x) {}"
    checked, unchecked = (
        through_pickle(CudaModule(text, checked=on).kernel("k(int*)")) for on in (True, False)
    )
    with pytest.raises(KernelError, match="out of bounds"):
        result(checked)
    assert not unchecked._compile(np.zeros(3, np.int32), block=1).fallible


def test_a_pickle_names_only_public_modules(module):
    operations = pickletools.genops(pickle.dumps(module.kernel("reset"), protocol=3))
    names = {name for code, name, _ in operations if code.name == "GLOBAL" and "cudacpp" in name}
    assert names == {"treadle.cudacpp CudaModule"}


# A worker cannot import this file, so it gets the work as a text for eval.
WORK = "[kernel[1, 1](out), out.tolist()][1]"


@pytest.mark.slow
def test_in_a_spawned_process(module):
    names = {"kernel": module.kernel("k<2>"), "out": np.zeros(2, np.int32)}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(eval, WORK, names).result() == [2010, 123]


@pytest.mark.slow
def test_in_joblib_workers(module):
    joblib = pytest.importorskip("joblib", reason="it is optional")
    tasks = [{"kernel": module.kernel(f"k<{n}>"), "out": np.zeros(2, np.int32)} for n in (1, 2)]
    found = joblib.Parallel(2)(joblib.delayed(eval)(WORK, names) for names in tasks)
    assert [first // 1000 for first, _ in found] == [1, 2]
