"""The double of NCCL against CuPy's own module."""

import inspect
import re
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is written for Linux"),
]


@pytest.fixture
def nccl_double(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "stand_in")
    pytest.importorskip("cupy_backends")
    return import_module("nccl_double")


def test_signatures(nccl_double):
    """The real module imports only beside NCCL, so its docstrings are read from disk."""
    binary = Path(find_spec("cupy_backends.cuda.libs.nccl").origin).read_bytes()
    communicator = nccl_double.NcclCommunicator
    methods = [value for name, value in vars(communicator).items() if not name.startswith("_")]
    for member in (*methods, *nccl_double.MEMBERS[1:]):
        listed = re.search(rb"\0%b\((.*?)\)" % member.__qualname__.encode(), binary)[1].decode()
        names = [each.partition("=")[0].split()[-1] for each in listed.split(",") if each]
        assert list(inspect.signature(member).parameters) == names, member


def test_constants(nccl_double):
    try:
        from cupy_backends.cuda.libs import nccl
    except ImportError as error:
        pytest.skip(f"needs nvidia-nccl-cu13: {error}")
    assert {name: getattr(nccl, name) for name in nccl_double.CONSTANTS} == nccl_double.CONSTANTS
