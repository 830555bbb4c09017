"""Products through hipBLAS. It has no epilogues, so a portable kernel adds those."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from treadle.blas.provider import Matmul, Provider, Run, plan_finish
from treadle.core import TreadleError
from treadle.cupy.context import import_cupy
from treadle.cupy.driver import CupyDriver
from treadle.cupy.gemm import DATA_TYPES, Gemm, gemm_of, name_of, sums_of
from treadle.runtime import Array, Runtime
from treadle.runtime.extend import submit_external, temporary
from treadle_rocm.devices import how_to_install

# By the operands' type, the accumulator's. CuPy ends the process on any other, bfloat16 included.
_ACCUMULATORS = {"float16": np.float32, "float32": np.float32, "float64": np.float64}


class _Borrowed:
    """A stream, as CuPy takes another library's."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


class HipBlasProvider(Provider):
    name = "hipblas"
    priority = 20
    vendor = True
    _handle = 0

    def __init__(self, runtime: Runtime) -> None:
        assert isinstance(runtime.driver, CupyDriver)
        self._runtime, self._context = runtime, runtime.driver.context
        self._blas = import_cupy("cupy_backends.cuda.libs.cublas", how_to_install)
        self._borrow = import_cupy("cupy.cuda", how_to_install).Stream.from_external
        with self._context.current("start hipBLAS"):
            self._handle = self._blas.create()
        # The handle has one workspace. Each product writes this, so that no two overlap.
        self._turn = temporary(runtime, (1,), np.uint8)

    def __del__(self) -> None:
        if self._handle:
            self._context.release(self._blas.destroy, self._handle)

    def matmul(self, problem: Matmul) -> Run | None:
        accumulator, sums = _ACCUMULATORS.get(name_of(problem.a.dtype)), sums_of(problem)
        bare = gemm_of(problem, sums)
        if not bare or problem.a.dtype is not problem.b.dtype or sums.dtype is not accumulator:
            return None
        extras = (problem.bias, problem.c, problem.scale_a, problem.scale_b, problem.scale_out)
        is_plain = not (any(extras) or problem.activation or problem.gated)
        writable = problem.out.dtype in (problem.a.dtype, accumulator)
        direct = gemm_of(problem, problem.out) if is_plain and writable else None
        finish = plan_finish(problem)

        def run(a: Array, b: Array, *rest: Any) -> None:
            out, alpha, _, gain = rest[-4:]
            if direct and gain == 1:
                self._submit(direct, np.array([alpha, 0], accumulator), a, b, out)
            else:
                totals = temporary(self._runtime, sums.shape, sums.dtype)
                self._submit(bare, np.array([1, 0], accumulator), a, b, totals)
                finish(totals, *rest[2:])

        return run

    def _submit(self, gemm: Gemm, factors: Any, a: Array, b: Array, out: Array) -> None:
        call = partial(self._enqueue, gemm, factors)
        # rocBLAS may allocate during a call, which a capture forbids.
        submit_external(self.name, call, [b, a], [out], [self._turn], capturable=False)

    def _enqueue(self, gemm: Gemm, factors: Any, stream: int, starts: list[int]) -> None:
        blas, alpha = self._blas, factors.ctypes.data
        flips = [blas.CUBLAS_OP_T if m.transposed else blas.CUBLAS_OP_N for m in gemm.matrices[:2]]
        first, second, out = (
            (DATA_TYPES[m.dtype], m.leading, m.batch_stride) for m in gemm.matrices
        )
        try:
            with self._borrow(_Borrowed(stream)):  # CuPy points the handle at its current stream
                for x, y, d in gemm.addresses(starts):
                    blas.gemmStridedBatchedEx(
                        *(self._handle, *flips, gemm.m, gemm.n, gemm.k),
                        *(alpha, x, *first, y, *second, alpha + factors.itemsize, d, *out),
                        *(gemm.batches, DATA_TYPES[factors.dtype.name], blas.CUBLAS_GEMM_DEFAULT),
                    )
        except blas.CUBLASError as error:
            raise TreadleError(
                f"hipBLAS could not run a product: {error}. "
                "Use td.blas.inhibit_vendor_providers() to do without it."
            ) from None
