"""Fused matmul, quantisation, attention, norms and pointwise fusion, on every Treadle device."""

from treadle.blas.ops.attention import attention
from treadle.blas.ops.caches import append_kv
from treadle.blas.ops.fusion import fuse
from treadle.blas.ops.matmul import batch_matmul, batch_matmul_f8, linear, matmul
from treadle.blas.ops.movement import gather, transpose
from treadle.blas.ops.norms import layer_norm, rms_norm, softmax
from treadle.blas.ops.reductions import max, sum
from treadle.blas.ops.rope import rope
from treadle.blas.ops.sampling import sample
from treadle.blas.quantization import Quantized, dequantize, quantize
from treadle.blas.selection import (
    inhibit_vendor_providers,
    last_provider,
    providers,
    use_provider,
)
from treadle.blas.weights import Packed, pack

__all__ = [
    "Packed",
    "Quantized",
    "append_kv",
    "attention",
    "batch_matmul",
    "batch_matmul_f8",
    "dequantize",
    "fuse",
    "gather",
    "inhibit_vendor_providers",
    "last_provider",
    "layer_norm",
    "linear",
    "matmul",
    "max",
    "pack",
    "providers",
    "quantize",
    "rms_norm",
    "rope",
    "sample",
    "softmax",
    "sum",
    "transpose",
    "use_provider",
]
