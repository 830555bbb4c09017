"""The library's kernels are lowered once for all processes, unless anything in them changes."""

import importlib
import sys

import pytest

from treadle.blas.kernels.ir_cache import lowered_once
from treadle.compiler import func, ir
from treadle.compiler.frontend import PythonSource
from treadle.compiler.source import ArrayArg, ConstArg, Signature
from treadle.runtime.internal import cache

PLUGIN = """
from treadle.compiler import Const

EXTRA = 1

def store(x, value: Const):
    x[0] = value + (EXTRA if isinstance(EXTRA, int) else EXTRA(1))
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (tmp_path / "treadle_trial.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    yield importlib.import_module("treadle_trial")
    del sys.modules["treadle_trial"]


def is_lowered(plugin, constant=2):
    """Whether the front end ran. Either way, the IR must be the front end's."""

    def front_end(signature):
        calls.append(signature)
        return PythonSource(plugin.store).lower(signature)

    calls, signature = [], Signature((ArrayArg(ir.F32, 1), ConstArg(constant)), (1, 1, 1))
    lowered = lowered_once(plugin.store, signature, front_end)
    ir.verify(kernel := lowered.kernel)
    assert lowered.known_key in (None, (kernel, cache.make_key(ir.dump(kernel))))
    assert ir.dump(kernel) == ir.dump(PythonSource(plugin.store).lower(signature).kernel)
    return bool(calls)


def test_each_constant_is_lowered_once(plugin):
    constants = [1, 1.0, True, 0.0, -0.0]
    assert [is_lowered(plugin, each) for each in constants * 2] == [True] * 5 + [False] * 5


def test_a_changed_global_or_file_is_noticed(plugin, monkeypatch):
    assert is_lowered(plugin) and not is_lowered(plugin)
    plugin.EXTRA = 5
    assert is_lowered(plugin) and not is_lowered(plugin)
    stamp = cache.source_stamp
    monkeypatch.setattr(cache, "source_stamp", lambda p: stamp(p) + "new" * (p == "treadle_trial"))
    assert is_lowered(plugin)


@func
def users_function(value):
    return value + 7


def test_a_users_code_is_never_kept(plugin):
    plugin.EXTRA = users_function
    assert is_lowered(plugin) and is_lowered(plugin)
