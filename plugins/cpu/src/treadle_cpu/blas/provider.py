"""Kernels in which a block is one warp, as wide as a vector register."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.blas.provider import Attention, Matmul, Normalize, Provider, Run, Transpose
from treadle_cpu.blas import tuning
from treadle_cpu.target import host_target


class CpuProvider(Provider):
    name = "cpu"
    priority = 10
    repeatable = True
    extensions = frozenset(["float16_scales", "words", "kv_scales", "lse", "softcap", "window"])

    def __init__(self, cores: int) -> None:
        self._cores = max(cores, 1)
        self._target = host_target()

    def matmul(self, problem: Matmul) -> Run:
        from treadle_cpu.blas import dots, gemm, sweeps, words

        tile = tuning.tile_for(self._target, problem.accumulator)
        if words.suits(problem):
            return words.plan_words(problem, tile, self._target, self._cores)
        if dots.suits(problem):
            return dots.plan_dots(problem, tile)
        if sweeps.suits(problem, tile):
            return sweeps.plan_sweeps(problem, tile, self._cores)
        return gemm.plan_gemm(problem, tile, self._cores)

    def attention(self, problem: Attention) -> Run | None:
        from treadle.blas.kernels.scores import with_extensions
        from treadle_cpu.blas import decoding, flash

        tile = tuning.tile_for(self._target, problem.accumulator)
        if decoding.suits(problem, tile):
            return with_extensions(decoding.plan_decoding(problem, tile, self._cores), problem)
        fits = flash.head_bytes(problem) <= tuning.MAX_HEAD_BYTES
        return with_extensions(flash.plan_flash(problem, tile), problem) if fits else None

    def normalize(self, problem: Normalize) -> Run:
        from treadle.blas.kernels.rows import plan_rows

        return plan_rows(problem, tuning.ROW_LANES, tuning.SOFTMAX_KEPT, tuning.LINE_BYTES)

    def transpose(self, problem: Transpose) -> Run:
        from treadle_cpu.blas.transposing import plan_transpose

        return plan_transpose(problem, tuning.tile_for(self._target, problem.x.dtype).lanes)

    def panel_width(self, dtype: type[Any]) -> int:
        accumulator = np.float64 if dtype is np.float64 else np.float32
        tile = tuning.tile_for(self._target, accumulator)
        # Weights that need no conversion gain more from being read strictly in order.
        return tile.width if dtype is accumulator else tile.panel
