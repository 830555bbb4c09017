"""The provider whose kernels run on every device."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.blas.kernels.blocks import WARP
from treadle.blas.provider import Attention, Matmul, Normalize, Provider, Run, Transpose

if TYPE_CHECKING:
    from treadle.runtime.driver import Limits

_LONG_ROW = 2048


class PortableProvider(Provider):
    name = "portable"

    def __init__(self, limits: Limits) -> None:
        self._max_threads = limits.threads_per_block or 256

    def matmul(self, problem: Matmul) -> Run:
        from treadle.blas.portable.matmul import plan_matmul

        return plan_matmul(problem, self._max_threads)

    def attention(self, problem: Attention) -> Run:
        from treadle.blas.portable.attention import plan_attention

        return plan_attention(problem)

    def normalize(self, problem: Normalize) -> Run:
        from treadle.blas.kernels.rows import plan_rows

        return plan_rows(problem, 4 * WARP if problem.x.shape[-1] >= _LONG_ROW else WARP)

    def transpose(self, problem: Transpose) -> Run:
        from treadle.blas.portable.transpose import plan_transpose

        return plan_transpose(problem)
