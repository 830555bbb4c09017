import itertools
import json
import sys
import types
from contextlib import contextmanager

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import ArgumentError, KernelError, use_device
from treadle.runtime import Runtime, Stream, benchmark, capture, kernel, profile, synchronize, zeros
from treadle.runtime.execution import tracing
from treadle.runtime.tools import timing


def bump(x):
    x[tc.global_idx.x] += 1


bump_kernel = kernel(bump)


@pytest.fixture(autouse=True)
def on_cpu():
    with use_device("cpu"):
        yield


@pytest.mark.unsanitized("it counts compilations")
def test_the_trace_and_the_table(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    fresh, streams = kernel(bump), [Stream(), Stream()]
    with profile(tmp_path / "trace.json"):
        x = zeros(1 << 16, np.int32)
        for stream in streams * 3:
            fresh[256, 256, stream](x)
        assert (x.copy().numpy() == 6).all()
    assert not tracing.observers

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices = [e for e in events if e["ph"] == "X"]
    assert {"kernel", "copy", "fill", "compile"} <= {e["cat"] for e in slices}
    assert all(e["ts"] >= 0 and e["dur"] >= 0 and e["tid"] in tracks for e in slices)
    launches = [e for e in slices if e["cat"] == "kernel"]
    assert sorted(tracks[e["tid"]] for e in launches) == sorted(
        f"stream {s.id}" for s in streams * 3
    )
    assert launches[0]["args"] == {"grid": [256, 1, 1], "block": [256, 1, 1]}
    # They all write x, so none may overlap another, and none may come before its compile.
    (compiled,) = [e for e in slices if (e["cat"], e["name"]) == ("compile", "bump")]
    for first, second in itertools.pairwise([compiled, *launches]):
        assert first["ts"] + first["dur"] <= second["ts"] + 0.01
    assert max(e["args"]["in_use"] for e in events if e["ph"] == "C") >= 2 * x.nbytes

    rows = [line.split()[:4] for line in capsys.readouterr().out.splitlines()]
    assert ["bump", "kernel", "cpu:0", "6"] in rows


@pytest.mark.unsanitized("it needs a graph to be replayed in one piece")
def test_profiles_nest_and_outlive_a_runtime_and_an_exception(tmp_path, capsys):
    with pytest.raises(KeyError), profile(tmp_path / "trace.json", table=False) as outer:
        with Runtime("cpu"):
            x = zeros(32, np.int32)
            with capture() as graph:
                bump_kernel[1, 32](x)
            with profile(table=False) as inner:
                graph.replay()
            bump_kernel[1, 32](x)
        raise KeyError
    assert [span.kind for span in inner.spans if span.device != "host"] == ["graph"]
    assert [span.kind for span in outer.spans if span.device != "host"][-2:] == ["graph", "kernel"]
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert capsys.readouterr().out == ""


@pytest.mark.unsanitized("it expects a fault after the launch has returned")
def test_a_profile_does_not_swallow_a_failure():
    with profile():
        bump_kernel[1, 32](zeros(1, np.int32))
    with pytest.raises(KernelError):
        synchronize()


@pytest.mark.parametrize("name", ["absent/trace.json", "."])
def test_a_bad_path_is_refused_before_the_work(tmp_path, name):
    with pytest.raises(ArgumentError, match="Cannot write a trace"), profile(tmp_path / name):
        pytest.fail("the block ran")


def test_ranges_reach_nvtx_and_a_stand_in_for_tracy(monkeypatch):
    nvtx = pytest.importorskip("nvtx")
    real, seen = nvtx.annotate, []

    @contextmanager
    def zone(name, tool="tracy"):
        seen.append((tool, name))
        yield
        seen.append((tool, "end"))

    @contextmanager
    def annotate(name, **options):
        with real(name, **options), zone(name, "nvtx"):
            yield

    x = zeros(32, np.int32)
    bump_kernel[1, 32](x)
    monkeypatch.setattr(nvtx, "annotate", annotate)
    monkeypatch.setitem(sys.modules, "tracy_client", types.SimpleNamespace(ScopedZone=zone))
    with profile():
        bump_kernel[1, 32](x)
    bump_kernel[1, 32](x)
    name = "kernel bump"
    assert seen == [("nvtx", name), ("tracy", name), ("tracy", "end"), ("nvtx", "end")]


def test_benchmark_leaves_out_the_warm_up_and_counts_the_wait(monkeypatch):
    now, costs = [0.0], iter([100, 100, 1, 2, 3, 4, 50])

    def advance(seconds):
        now[0] += seconds

    monkeypatch.setattr(timing, "time", types.SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(timing, "synchronize", lambda: advance(1))
    result = benchmark(lambda: advance(next(costs)), nbytes=8e9, flops=2e9)
    assert result.times == (2, 3, 4, 5, 51)
    assert (result.median, result.spread, result.calls_per_second) == (4, 2, 0.25)
    assert str(result) == "4.00 s (spread 2.00 s, 5 calls), 2 GB/s, 0.5 GFLOP/s"


def test_benchmark_runs_kernels_to_their_end():
    x = zeros(32, np.int32)
    assert benchmark(lambda: bump_kernel[1, 32](x), warmup=3, repeat=1).spread == 0
    assert x.tolist() == [4] * 32
    with pytest.raises(KernelError):
        benchmark(lambda: bump_kernel[2, 32](x), warmup=0, repeat=1)


@pytest.mark.parametrize(
    "options", [{"fn": 3}, {"repeat": 0}, {"warmup": 1.5}, {"seconds": np.nan}, {"nbytes": "1"}]
)
def test_bad_benchmark_options(options):
    with pytest.raises(ArgumentError):
        benchmark(**{"fn": int} | options)
