"""cuBLAS's matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.core import as_dtype
from treadle.cudacpp.cc.api.calls import Code, CudaError, call, report, require
from treadle.cudacpp.cc.api.copies import Box, Copies
from treadle.cudacpp.cc.api.memory import span_of
from treadle.runtime import Array

_TYPES = {0: "float32", 1: "float64", 2: "float16", 14: "bfloat16"}  # by cudaDataType


class Cublas:
    def __init__(self, copies: Copies) -> None:
        self._copies, self._memory = copies, copies.memory

    @call
    def gemm(self, stream: int, *words: int) -> None:
        """Matrices are stored by columns, so read by rows the product is C.T = B.T @ A.T."""
        flip_a, flip_b, m, n, k, count, scalars, alpha_at, beta_at = words[:9]
        require(min(m, n, k, count) >= 0 and 0 <= flip_a <= 2 and 0 <= flip_b <= 2)
        operands = [
            ("A", words[9:13], (m, k), flip_a),
            ("B", words[13:17], (k, n), flip_b),
            ("C", words[17:21], (m, n), 0),
        ]
        for _, (_, _, leading, _), shape, is_flipped in operands:
            require(leading >= max(1, shape[bool(is_flipped)]))
        if not (m and n and count):
            return
        # Scalars on the host are read at the call, even in a capture.
        places = [self._scalar(address, scalars) for address in (alpha_at, beta_at)]

        def work() -> None:
            from treadle import blas

            if any(isinstance(each, Array) for each in places):
                self._copies.device.wait()
            alpha, beta = (float(each.item()) for each in places)
            *factors, c = (self._matrices(count, *each) for each in operands[2 * (not alpha * k) :])
            a, b = factors or (c[:, :0, :], c[:, :, :0])
            with self._copies.device.runtime.default_stream:
                blas.matmul(b, a, c=c if beta else None, alpha=alpha, beta=beta, out=c)

        self._copies.streams.submit(stream, lambda: self._memory.run_mirrored(work))

    def _scalar(self, address: int, type: int) -> Any:
        dtype = _dtype(type)
        box = Box(address, dtype.itemsize, 1, dtype.itemsize, 1, 1)
        found = self._copies.view(box, False)
        if isinstance(found, Array):
            return found.view(dtype)
        if self._memory.find(address):
            self._copies.device.wait()
        return found.view(dtype).copy()

    def _matrices(
        self,
        count: int,
        name: str,
        words: tuple[int, ...],
        shape: tuple[int, int],
        is_flipped: int,
    ) -> Any:
        """The transposes of the matrices that take part in the product."""
        address, type, leading, step = words
        dtype, found = _dtype(type), self._memory.find(address)
        strides = (step, 1, leading) if is_flipped else (step, leading, 1)
        extents = count, shape[1], shape[0]
        end = address + span_of(extents, strides) * dtype.itemsize
        if found is None or end > found.address + found.nbytes:
            where = "overruns its memory" if found else f"is in {self._memory.explain(address)}"
            report(f"The matrix {name} of a cuBLAS product {where}.")
            raise CudaError(Code.INVALID_VALUE)
        return found.strided(address, dtype, extents, strides)


def _dtype(type: int) -> np.dtype[Any]:
    require(type in _TYPES, Code.NOT_SUPPORTED)
    return as_dtype(_TYPES[type])
