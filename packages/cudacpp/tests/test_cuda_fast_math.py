import pickle

import numpy as np
import pytest

from treadle.core import ArgumentError, use_device
from treadle.cudacpp import CudaModule

SCALE = "__global__ void scale(float* x, float by) { x[threadIdx.x] /= by; }"


@pytest.mark.parametrize("fast_math", [False, True])
def test_fast_math_multiplies_by_a_reciprocal_and_is_pickled(fast_math):
    x, by = np.arange(64, dtype=np.float32), np.float32(49)
    expected = x * (1 / by) if fast_math else x / by
    module = pickle.loads(pickle.dumps(CudaModule(SCALE, fast_math=fast_math)))
    with use_device("cpu"):
        module.kernel("scale")[1, 64](x, by)
    np.testing.assert_array_equal(x, expected)


def test_fast_math_and_strict_exclude_each_other():
    with pytest.raises(ArgumentError, match="Drop one of them"):
        CudaModule(SCALE, strict=True, fast_math=True)
