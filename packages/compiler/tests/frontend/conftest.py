import textwrap

import pytest

from treadle.compiler import ir
from treadle.compiler.frontend import PythonSource
from treadle.compiler.passes.pipeline import prepare
from treadle.compiler.source import ArrayArg, ScalarArg, Signature

ARGUMENTS = {
    "x": ArrayArg(ir.F32, 1),
    "m": ArrayArg(ir.I32, 2),
    "n": ScalarArg(ir.I32, weak=True),
    "a": ScalarArg(ir.F64, weak=True),
}


@pytest.fixture
def module(tmp_path):
    """Runs text as a file, whose second line is the text's first, and gives its globals."""

    def run(text):
        path = tmp_path / "user.py"
        header = "import math, numpy as np, treadle.compiler as td\n"
        path.write_text(header + textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        scope = {}
        exec(compile(path.read_bytes(), path, "exec"), scope)
        return scope

    return run


@pytest.fixture
def lower():
    """Lowers a function whose parameters are named in ARGUMENTS or as keywords."""

    def run(fn, wide=False, checked=True, **given):
        source = fn if isinstance(fn, PythonSource) else PythonSource(fn, checked)
        args = tuple((ARGUMENTS | given)[parameter.name] for parameter in source.parameters)
        lowered = source.lower(Signature(args, (64, 1, 1), wide))
        return lowered._replace(kernel=prepare(lowered.kernel))

    return run
