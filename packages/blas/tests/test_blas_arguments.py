import re

import numpy as np
import pytest

from treadle import blas
from treadle.core import ArgumentError
from treadle.runtime import asarray


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


A, B, HEADS = ones(2, 3), ones(3, 5), ones(1, 4, 2, 8)

MISTAKES = {
    "a (2, 3) and b (2, 3) must agree on K": lambda: blas.matmul(A, A),
    "x has 3 and weight has 5": lambda: blas.linear(A, blas.pack(B)),
    "batch axes of a (2, 2, 3) and b (3, 3, 5)": lambda: blas.matmul(ones(2, 2, 3), ones(3, 3, 5)),
    "at least one axis": lambda: blas.matmul(ones(), B),
    "b is int32": lambda: blas.matmul(A, B.astype(np.int32)),
    "must be arrays": lambda: blas.matmul(A, None),
    "bias has shape (2,)": lambda: blas.matmul(A, B, bias=ones(2)),
    "c has shape (5, 2)": lambda: blas.matmul(A, B, c=ones(5, 2), beta=1),
    "c must be given": lambda: blas.matmul(A, B, beta=1),
    "alpha is 'two'": lambda: blas.matmul(A, B, alpha="two"),
    "scale_a is nan": lambda: blas.matmul(A, B, scale_a=float("nan")),
    "scale_a has shape (3,)": lambda: blas.matmul(A, B, scale_a=ones(3)),
    "scale_b has shape (3,)": lambda: blas.matmul(A, B, scale_b=ones(3)),
    "scale_out has shape (5,)": lambda: blas.matmul(A, B, scale_out=ones(5)),
    "activation is 'tanh'": lambda: blas.matmul(A, B, activation="tanh"),
    "@td.func": lambda: blas.matmul(A, B, activation=lambda x: x),
    "odd N of 5": lambda: blas.matmul(A, B, activation="swiglu"),
    "out has shape (5, 2)": lambda: blas.matmul(A, B, out=ones(5, 2)),
    "out_dtype is int8": lambda: blas.matmul(A, B, out_dtype="int8"),
    "out is float32, but": lambda: blas.matmul(A, B, out=ones(2, 5), out_dtype="float16"),
    "broadcast view": lambda: blas.matmul(A, B, out=asarray(ones(5)).broadcast_to((2, 5))),
    "only linear takes": lambda: blas.matmul(A, blas.pack(A)),
    "(B, M, K) and (B, N, K)": lambda: blas.batch_matmul(A, A),
    "both must be float8": lambda: blas.batch_matmul_f8(A[None], A[None], 1, 1),
    "scales of its own": lambda: blas.linear(A, blas.quantize(A), scale_b=ones(2)),
    "weight has shape (3,)": lambda: blas.pack(ones(3)),
    "format is 'int3'": lambda: blas.quantize(A, "int3"),
    "group_size is 0": lambda: blas.quantize(A, group_size=0),
    "per is 'row'": lambda: blas.quantize(A, per="row"),
    "scales has shape (3,)": lambda: blas.Quantized(A.astype(np.int8), ones(3)),
    "multiple of k's": lambda: blas.attention(HEADS, HEADS[:, :3], HEADS[:, :3]),
    "k and v must agree": lambda: blas.attention(HEADS, HEADS, HEADS[:, :, :1]),
    "mask has shape (3,)": lambda: blas.attention(HEADS, HEADS, HEADS, mask=ones(3)),
    "mask is int32": lambda: blas.attention(HEADS, HEADS, HEADS, mask=ones(2, dtype=np.int32)),
    "lengths is float32": lambda: blas.attention(HEADS, HEADS, HEADS, lengths=ones(1)),
    "no axis 2": lambda: blas.softmax(A, 2),
    "weight has shape (2,)": lambda: blas.layer_norm(A, ones(2)),
    "eps is -1": lambda: blas.rms_norm(A, eps=-1),
    "no values along": lambda: blas.max(ones(2, 0), 1),
    "is a list": lambda: blas.sum(A, [0]),
    "indices is float32": lambda: blas.gather(A, ones(1)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_name_the_operand(cpu, message):
    with pytest.raises(ArgumentError, match=re.escape(message)):
        MISTAKES[message]()


@pytest.mark.slow
def test_a_backward_pass_refuses_a_tensor_that_was_overwritten_as_out():
    torch = pytest.importorskip("torch")
    weight, x = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * x).sum()
    blas.softmax(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
