"""The rest of a matmul whose sums of products a vendor's library has made."""

import math
from typing import Any

from treadle.blas.kernels.epilogue import Epilogue, batch_terms, finish
from treadle.blas.kernels.launching import library_kernel, with_constants
from treadle.blas.kernels.operands import batch_item
from treadle.blas.problems import Matmul, Run
from treadle.compiler import Const, global_idx
from treadle.core import ceil_div

_THREADS = 256


def plan_finish(problem: Matmul) -> Run:
    blocks = ceil_div(math.prod(problem.out.shape), _THREADS)
    return with_constants(_finish[blocks, _THREADS], Epilogue.of(problem))


@library_kernel
def _finish(
    all_sums: Any,
    bias: Any,
    c: Any,
    scale_a: Any,
    scale_b: Any,
    scale_out: Any,
    all_out: Any,
    alpha: Any,
    beta: Any,
    gain: Any,
    epilogue: Const,
) -> None:
    place, rows, columns = global_idx.x, all_out.shape[-2], all_out.shape[-1]
    if place < all_out.size:
        batch, m, n = place // columns // rows, place // columns % rows, place % columns
        sums, terms = batch_item(all_sums, batch), batch_terms(bias, c, scale_a, scale_b, batch)
        total, gate = sums[m, n], sums[m, n + (epilogue.halves - 1) * columns]
        factors = (alpha, beta, gain, scale_out)
        finish(batch_item(all_out, batch), m, n, total, gate, terms, factors, epilogue)
