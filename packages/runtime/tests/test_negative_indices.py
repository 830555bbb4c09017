import numpy as np
import pytest

from treadle.core import KernelError
from treadle.runtime import kernel


@kernel
def read(x, i, wraps):
    x[0, 0] = x[1, i % 3 if wraps else i]


def test_the_remedy_for_a_negative_index_gives_pythons_answer(cpu):
    x = np.arange(6).reshape(2, 3)
    with pytest.raises(KernelError, match=r"index -3 .* written as -N .* `% 3`"):
        read[1, 1](x, -3, False)
    read[1, 1](x, -3, True)
    assert x[0, 0] == x[1, -3]


@pytest.mark.parametrize("index", [-4, 3])
def test_an_index_that_python_refuses_too_gets_no_such_remedy(cpu, index):
    with pytest.raises(KernelError, match=rf"index {index} .* shape \(2, 3\)\n"):
        read[1, 1](np.zeros((2, 3)), index, False)
