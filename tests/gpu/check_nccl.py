"""Collectives over NCCL or RCCL, between two GPUs of this process."""

import os
import runpy
import warnings
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import treadle as td

CHECKS = runpy.run_path(str(Path(__file__).parents[2] / "packages/mesh/tests/collective_checks.py"))


@pytest.fixture
def pair(second):
    if os.environ.get("TREADLE_STAND_IN"):
        import_module("nccl_double").install()
    elif not import_module("treadle.cupy.nccl")._library():
        pytest.skip("NCCL is not installed")
    return [td.device(), second]


def test_collectives(pair):
    def run(mesh):
        group = mesh.group()
        assert group.backend == "nccl"
        CHECKS["check_dtypes"](group, td.asarray)
        CHECKS["check_shapes"](group, td.asarray)
        CHECKS["check_outputs"](group, lengths=[1000])
        CHECKS["check_async"](group, td.asarray, [(5, 37)])
        CHECKS["check_capture"](group, [(5, 37)])
        CHECKS["check_disagreements"](group)
        x = td.full(1000, np.nan if mesh.rank else 1.0)
        assert np.isnan(group.all_reduce(x, "max")).all()

    td.mesh.spawn(run, pair, timeout=200)
    if os.environ.get("TREADLE_STAND_IN"):
        assert import_module("nccl_double").calls >= {
            "send",
            "reduce",
            "reduceScatter",
            "allReduce",
        }


def test_ranks_that_share_a_gpu_use_the_host(pair):
    def run(mesh):
        CHECKS["check_capture"](mesh.group(), [(5, 37)])
        return mesh.group().backend

    assert td.mesh.spawn(run, pair * 2) == ["local"] * 4


def test_a_failure_aborts_the_communicator(pair, double, monkeypatch):
    nccl = double("nccl_double")

    def fail(*arguments):
        raise nccl.NcclError("remote process exited")

    monkeypatch.setattr(nccl.NcclCommunicator, "allReduce", fail)
    with pytest.raises(td.MeshError, match="remote process exited"):
        td.mesh.spawn(lambda mesh: mesh.group().all_reduce(td.zeros(1000)), pair)
    assert "abort" in nccl.calls


def test_cupys_warning_about_a_missing_nccl_is_not_passed_on(monkeypatch):
    def without_libnccl(name):
        warnings.warn("NCCL is not installed", UserWarning, stacklevel=1)
        return SimpleNamespace(available=False)

    nccl = import_module("treadle.cupy.nccl")
    monkeypatch.setattr(nccl, "import_module", without_libnccl)
    with warnings.catch_warnings(action="error"):
        assert nccl._library() is None
