"""Weights and fused functions pickle, and the library's caches keep no runtime alive."""

import copy
import gc
import io
import pickle
import subprocess
import sys
import textwrap
import weakref

import numpy as np
import pytest

from treadle import blas
from treadle.runtime import Runtime, asarray


@blas.fuse
def add(x, y=1):
    return x + y


def names_in(data):
    names = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Reader(io.BytesIO(data)).load()
    return {name for name in names if name.startswith("treadle")}


@pytest.mark.slow
def test_weights_pickle_by_public_names(cpu):
    values, x = cpu.normal(5, 40), cpu.normal(2, 40)
    q = blas.quantize(values, "int4", group_size=16, symmetric=False)
    for weight in (q, blas.pack(q), blas.pack(values), blas.Quantized(q.values, 2.0)):
        data = pickle.dumps(weight)
        of_arrays = names_in(pickle.dumps(q.values))
        assert names_in(data) - of_arrays == {f"treadle.blas.{type(weight).__name__}"}
        for other in (pickle.loads(data), copy.deepcopy(weight)):
            assert (blas.linear(x, other).numpy() == blas.linear(x, weight).numpy()).all()
    assert pickle.loads(pickle.dumps(q)).error.snr_db == q.error.snr_db


@pytest.mark.parametrize("width", [0, 8, pytest.param(128, marks=pytest.mark.slow)])
def test_weights_that_were_packed_for_other_vectors(cpu, monkeypatch, width):
    values, x = cpu.normal(150, 40), cpu.normal(2, 40)
    with monkeypatch.context() as patch:
        patch.setattr("treadle_cpu.blas.provider.CpuProvider.panel_width", lambda *_: width)
        data = pickle.dumps(blas.pack(values))
    cpu.check(blas.linear(x, pickle.loads(data)), x.astype(np.float64) @ values.T)


def test_fused_functions_pickle_by_name_or_by_value(cpu):
    step = 3
    scaled = blas.fuse(lambda x, offset=1: x * step + offset)
    assert pickle.loads(pickle.dumps(add)) is add
    assert pickle.loads(pickle.dumps(scaled))(np.int32([2])).tolist() == [7]


SCRIPT = """
    import multiprocessing, sys, numpy as np
    from treadle import blas
    from treadle.compiler import Const, func

    twice = func(lambda v: 2 * v)

    @blas.fuse
    def shifted(x, negate: Const = False):
        return -twice(x) if negate else twice(x) + 1

    def closure(step):
        return blas.fuse(lambda x: x + step)

    def work(fused, weight):
        return shifted(fused(blas.linear(np.float32([1, 0]), weight))).tolist()

    if __name__ == "__main__":
        weight = blas.quantize(np.float32([[127, 1]]))
        tasks = [(shifted, weight), (closure(3), blas.pack(weight))]
        if sys.argv[1] == "joblib":
            import joblib
            print(joblib.Parallel(2)(joblib.delayed(work)(*task) for task in tasks))
        else:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.starmap(work, tasks))
"""


@pytest.mark.slow
@pytest.mark.parametrize("library", ["multiprocessing", "joblib"])
def test_a_scripts_functions_and_weights_in_workers(library, tmp_path, monkeypatch):
    pytest.importorskip(library, reason=f"needs {library}")
    monkeypatch.setenv("TREADLE_DEVICE", "cpu")
    (script := tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    done = subprocess.run([sys.executable, script, library], capture_output=True, text=True)
    assert done.stdout.strip() == "[[511.0], [261.0]]", done.stderr


def test_a_runtime_that_is_never_closed_is_collected(cpu):
    def use(runtime):
        x = asarray(np.ones((2, 40), np.float32), runtime)
        for _ in range(2):
            result = blas.sum(blas.softmax(add(blas.linear(x, blas.pack(x)))))
        assert result.item() == 2
        return weakref.ref(runtime)

    runtime = use(Runtime("cpu"))
    gc.collect()
    assert runtime() is None


@pytest.mark.slow
def test_nor_does_tuning_keep_it(cpu, monkeypatch):
    monkeypatch.setattr("treadle.blas.portable.matmul._TUNED_FROM", 0)
    x = asarray(np.ones((48, 48), np.float32), Runtime("cpu"))
    with blas.use_provider("portable"):
        assert blas.matmul(x, x).numpy()[0, 0] == 48
    runtime = weakref.ref(x.runtime)
    del x
    gc.collect()
    assert runtime() is None
