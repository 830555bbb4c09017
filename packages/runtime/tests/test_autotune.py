import io
import logging
import os
import subprocess
import sys

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import (
    ArgumentError,
    KernelError,
    LaunchError,
    UnsupportedError,
    ceil_div,
    use_device,
)
from treadle.runtime import Event, asarray, autotune, capture, kernel, synchronize, zeros
from treadle.runtime.tools import tuning_runs

STEP = 1


@kernel
def add(x, ITEMS: tc.Const, amount=1):
    for k in range(ITEMS):
        i = tc.global_idx.x * ITEMS + k
        if i < x.size:
            x[i] += amount * STEP


def cover(config, x, *rest, **named):
    return ceil_div(x.size, config["block"] * config.get("ITEMS", 1))


CONFIGS = {"block": [32, 64], "ITEMS": [1, 2]}


@pytest.fixture(autouse=True)
def timed(monkeypatch, tmp_path):
    """Lists the configs that were timed, on a clock by which larger ones are faster."""
    configs, latest = [], {}
    configured = tuning_runs.Candidate.configured

    def noting(candidate, kernel):
        latest["config"] = dict(candidate.config)
        return configured(candidate, kernel)

    def cost(end, start):
        configs.append(latest["config"])
        return 1 / (configs[-1]["block"] + configs[-1].get("ITEMS", 0))

    monkeypatch.setattr(tuning_runs.Candidate, "configured", noting)
    monkeypatch.setattr(Event, "elapsed_since", cost)
    monkeypatch.setattr(tuning_runs, "_MAX_ROUNDS", 2)
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    with use_device("cpu"):
        yield configs


@pytest.mark.parametrize("make", [np.array, asarray])
def test_the_fastest_runs_once_on_the_callers_array(timed, make):
    x = make(np.arange(100, dtype=np.int32))
    tuned = autotune(add, CONFIGS, grid=cover, check=True)
    tuned(x, amount=3).wait()
    assert tuned.choose(x, 3) == {"block": 64, "ITEMS": 2}
    assert len({str(config) for config in timed}) == 4
    np.testing.assert_array_equal(x, np.arange(100) + 3)


def test_it_tunes_again_only_for_another_bucket_or_dtype(timed):
    tuned = autotune(add, {"block": [32, 64], "ITEMS": [1]}, grid=cover)

    def tunes(size, dtype=np.int32):
        timed.clear()
        tuned.choose(zeros(size, dtype))
        return bool(timed)

    assert [tunes(size) for size in (100, 128, 65, 129, 0)] == [True, False, False, True, True]
    assert tunes(100, np.float32)


def test_a_winner_expires_when_a_global_changes(timed, monkeypatch):
    x = zeros(8, np.int32)
    tuned = autotune(add, {"block": [32, 64], "ITEMS": [1]}, grid=cover)
    tuned(x)
    monkeypatch.setitem(globals(), "STEP", 10)
    timed.clear()
    tuned(x)
    assert timed
    assert x.tolist() == [11] * 8


SCRIPT = """
import logging, numpy as np
from treadle import compiler as tc
from treadle.runtime import autotune, kernel
logging.basicConfig(level="INFO")

@tc.func
def value(): return {value}

@kernel
def fill(x): x[tc.global_idx.x] = value()

x = np.zeros(64, np.int32)
autotune(fill, {{"block": [32, 64]}}, grid=lambda config, x: 64 // config["block"])(x)
assert (x == {value}).all()
"""


def test_winners_persist_until_a_helper_changes(tmp_path):
    def tunes(value, seed):
        (tmp_path / "script.py").write_text(SCRIPT.format(value=value))
        environment = os.environ | {"PYTHONHASHSEED": seed, "TREADLE_DEVICE": "cpu"}
        command = [sys.executable, tmp_path / "script.py"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return "fill: chose" in done.stderr

    assert [tunes(1, "1"), tunes(1, "2"), tunes(2, "2")] == [True, False, True]


@pytest.mark.parametrize("make", [np.array, asarray])
def test_every_trial_starts_from_the_callers_values_strides_and_overlaps(make, caplog):
    @kernel
    def probe(written, alias):
        if tc.global_idx.x == 0:
            assert written[0] == 9 and written[1] == 7 and alias[0] == 4
            written[1] = -1
            assert alias[3] == -1

    x = make(np.arange(10, dtype=np.int16))
    with caplog.at_level(logging.INFO, "treadle.autotune"):
        autotune(probe, {"block": [32, 64]}, grid=1).choose(x[::-2], x[4:])
    assert "chose" in caplog.text and "skipped" not in caplog.text
    assert x.tolist() == list(range(10))


@kernel
def fragile(x, MODE: tc.Const):
    if MODE == 1:
        x[x.size] = 0
    if MODE == 2:
        x.no_such_attribute()
    x[0] = 5


def test_failing_candidates_are_skipped_and_leave_no_trace(caplog):
    bad = [{"block": 2048, "MODE": 0}, {"block": 64, "MODE": 1}, {"block": 64, "MODE": 2}]
    x = zeros(1, np.int32)
    with caplog.at_level(logging.INFO, "treadle.autotune"):
        autotune(fragile, [*bad, {"block": 1, "MODE": 0}], grid=1)(x)
    synchronize()
    assert x.item() == 5
    assert caplog.text.count("fragile: skipped") == 3
    with pytest.raises(LaunchError) as caught:
        autotune(fragile, bad, grid=1)(x)
    assert len(caught.value.__notes__[-1].splitlines()) == 4


@pytest.mark.unsanitized("it expects a fault after the launch has returned")
def test_an_earlier_failure_of_an_argument_reaches_the_caller():
    x = zeros(1, np.int32)
    fragile[1, 1](x, 1)
    with pytest.raises(KernelError, match="fragile"):
        autotune(add, CONFIGS, grid=cover)(x)


@pytest.mark.parametrize(
    ("value", "check", "agrees"),
    [
        (1.00001, True, True),
        (1.01, True, False),
        (1.01, 0.1, True),
        (1.00001, 0, False),
        (float("nan"), True, False),
        (float("inf"), True, False),
    ],
)
def test_check_compares_the_candidates(value, check, agrees):
    @kernel
    def put(out, VALUE: tc.Const):
        out[1] = VALUE

    out = np.zeros(3, np.float32)
    configs = {"block": [1], "VALUE": [1.0, value]}
    autotune(put, configs, grid=1).choose(out)  # an unchecked winner must not stand in
    tuned = autotune(put, configs, grid=1, check=check)
    if agrees:
        assert tuned.choose(out)["VALUE"] == 1.0
    else:
        with pytest.raises(ArgumentError, match=r"out of put .* at \[1\] it is 1.0 with"):
            tuned(out)
    assert not out.any()


def test_a_capture_needs_the_choice_made_before_it():
    x = zeros(8, np.int32)
    tuned = autotune(add, {"block": [32], "ITEMS": [1, 2]}, grid=cover)
    with pytest.raises(UnsupportedError, match="tune add"), capture():
        tuned(x)
    tuned.choose(x)
    with capture() as graph:
        tuned(x)
    graph.replay()
    assert x.tolist() == [1] * 8


@pytest.mark.parametrize("terminal", [True, False])
def test_long_tuning_shows_progress_only_on_a_terminal(monkeypatch, terminal):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(tuning_runs, "_QUIET_SECONDS", 0)
    autotune(add, {"block": [32], "ITEMS": [1, 2]}, grid=cover).choose(zeros(8, np.int32))
    assert ("Tuning add: trying 2/2" in screen.getvalue()) == terminal


@pytest.mark.parametrize(
    ("configs", "options", "message"),
    [
        ([], {}, "at least one"),
        ([32, 64], {}, "dictionary"),
        ({"block": (16, 16)}, {}, "must be a list"),
        ([{"ITEMS": 1}], {}, "lacks 'block'"),
        ([{"block": 32, "ITEM": 1}], {}, "sets 'ITEM'"),
        ([{"block": 32, "amount": 1}], {}, "td.Const"),
        ([{"block": 32, "ITEMS": 1}, {"block": 64}], {}, "lacks 'ITEMS'"),
        (CONFIGS, {"grid": None}, "needs grid"),
        (CONFIGS, {"check": "yes"}, "check is"),
    ],
)
def test_bad_settings(configs, options, message):
    with pytest.raises(ArgumentError, match=message):
        autotune(add, configs, **{"grid": 1} | options)


@pytest.mark.parametrize(("args", "named"), [((), {}), ((1, 2, 3), {}), ((1,), {"ITEMS": 2})])
def test_bad_calls(args, named):
    with pytest.raises(ArgumentError, match=r"takes \(x, amount\)"):
        autotune(add, CONFIGS, grid=1)(*args, **named)
