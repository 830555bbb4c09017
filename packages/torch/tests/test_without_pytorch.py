import sys

import pytest

from treadle.core import UnsupportedError
from treadle.torch import op


def test_op_says_what_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UnsupportedError, match="needs PyTorch"):
        op(lambda x: x)
