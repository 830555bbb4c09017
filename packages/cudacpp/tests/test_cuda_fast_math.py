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


UNFUSED = """#define PTX(op, x, y) ({ float r; \\
    asm(op " %0, %1, %2;" : "=f"(r) : "f"(float(x)), "f"(float(y))); r; })
__global__ void k(double* out, int n, float c, long long m, double d) {
    int t = threadIdx.x;
    out[0] = __fmul_rn(n, n) + c;
    out[1] = __fadd_rn(float(n + t) * 4097, c);
    out[2] = __fsub_rn(-c, float(n - t) * float(n));
    out[3] = PTX("mul.rn.f32", n + 2 * t, 4097) + c;
    out[4] = PTX("add.rn.f32", float(n + 3 * t) * 4097, c);
    out[5] = __dmul_rn(m, m) + d;
    out[6] = __dadd_rn(double(m + t) * double(m), d);
}"""


@pytest.mark.parametrize("fast_math", [False, True])
def test_operations_that_name_their_rounding_are_never_fused(fast_math):
    """Each product is 1 more than it rounds to. Of integers, a compiler knows that it is no NaN."""
    out, n, m = np.ones(7), 2**12 + 1, 2**27 + 1
    with use_device("cpu"):
        CudaModule(UNFUSED, fast_math=fast_math).kernel("k")[1, 1](out, n, 1 - n * n, m, 1 - m * m)
    assert out.tolist() == [0] * 7
