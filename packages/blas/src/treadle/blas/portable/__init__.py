"""The provider whose kernels run on every device."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.blas.kernels.blocks import WARP
from treadle.blas.problems import Attention, Matmul, Normalize, Provider, Run, Transpose

if TYPE_CHECKING:
    from treadle.runtime.driver import Driver

_LONG_ROW = 2048


class PortableProvider(Provider):
    name = "portable"
    repeatable = True
    extensions = frozenset(["float16_scales", "words", "kv_scales", "lse", "softcap", "window"])

    def __init__(self, driver: Driver) -> None:
        self._max_threads = driver.limits.threads_per_block or 256
        self._native_matrices = driver.capabilities.native_matrices
        self._shared_bytes = driver.limits.shared_bytes or 32 << 10

    def matmul(self, problem: Matmul) -> Run:
        from treadle.blas.portable.matmul import plan_matmul

        if self._native_matrices:
            from treadle.blas.portable.fragment_matmul import plan_by_fragments
            from treadle.blas.portable.matvec import plan_by_warps

            if run := plan_by_warps(problem):  # with matrix hardware come native warps
                return run
            if run := plan_by_fragments(problem, self._native_matrices, self._shared_bytes):
                return run
        return plan_matmul(problem, self._max_threads)

    def attention(self, problem: Attention) -> Run:
        from treadle.blas.kernels.scores import with_extensions
        from treadle.blas.portable.attention import plan_attention

        if self._native_matrices:
            from treadle.blas.portable.fragment_attention import plan_by_fragments

            if run := plan_by_fragments(problem, self._native_matrices, self._shared_bytes):
                return with_extensions(run, problem)
        return with_extensions(plan_attention(problem), problem)

    def normalize(self, problem: Normalize) -> Run:
        from treadle.blas.kernels.rows import plan_rows

        return plan_rows(problem, 4 * WARP if problem.x.shape[-1] >= _LONG_ROW else WARP)

    def transpose(self, problem: Transpose) -> Run:
        from treadle.blas.portable.transpose import plan_transpose

        return plan_transpose(problem)
