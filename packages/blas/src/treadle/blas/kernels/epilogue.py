"""What happens to a sum of products on its way to `out`."""

from typing import Any, NamedTuple

from treadle.blas.kernels.operands import batch_item
from treadle.blas.problems import Matmul
from treadle.compiler import Func, func

FP8_LIMITS = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0}


class Epilogue(NamedTuple):
    dtype: type[Any]
    activation: Func | None
    halves: int  # 2 if the second half of the columns gates the first
    limit: float | None  # where the result saturates

    @staticmethod
    def of(problem: Matmul) -> "Epilogue":
        limit = FP8_LIMITS.get(problem.out.dtype.__name__)
        return Epilogue(problem.accumulator, problem.activation, 1 + problem.gated, limit)


@func
def batch_terms(bias: Any, c: Any, scale_a: Any, scale_b: Any, batch: Any) -> Any:
    return (
        batch_item(bias, batch),
        batch_item(c, batch),
        batch_item(scale_a, batch),
        batch_item(scale_b, batch),
    )


@func
def _by_column(array: Any, m: Any, n: Any) -> Any:
    if array.ndim == 2:
        return array[m, n]
    else:
        return array[0] if array.shape[0] == 1 else array[n]


@func
def _affine(total: Any, m: Any, n: Any, terms: Any, alpha: Any, beta: Any, dtype: Any) -> Any:
    bias, c, scale_a, scale_b = terms
    factor = dtype(alpha)
    if scale_a is not None:
        factor *= dtype(scale_a[m, 0] if scale_a.ndim == 2 else scale_a[0])
    if scale_b is not None:
        factor *= dtype(_by_column(scale_b, m, n))
    value = total * factor
    if bias is not None:
        value += dtype(_by_column(bias, m, n))
    if c is not None:
        value += dtype(beta) * dtype(c[m, n])
    return value


@func
def saturate(value: Any, limit: Any) -> Any:
    """Clamps, but keeps a NaN."""
    return limit if value > limit else -limit if value < -limit else value


@func
def finish(
    out: Any, m: Any, n: Any, total: Any, gate: Any, terms: Any, factors: Any, epilogue: Any
) -> None:
    """Stores out[m, n]. `gate` is the sum of the matching column in the second half, if any."""
    alpha, beta, gain, scale_out = factors
    dtype = epilogue.dtype
    value = _affine(total, m, n, terms, alpha, beta, dtype)
    if epilogue.activation is not None:
        value = dtype(epilogue.activation(value))
    if epilogue.halves == 2:
        value *= _affine(gate, m, n + out.shape[1], terms, alpha, beta, dtype)
    value *= dtype(gain) if scale_out is None else dtype(gain) * dtype(scale_out[0])
    out[m, n] = value if epilogue.limit is None else saturate(value, epilogue.limit)
