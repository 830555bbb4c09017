"""The problems that calls are reduced to, and who solves them. `provider` has the public names."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from treadle.core.tuples import released_with

if TYPE_CHECKING:
    from treadle.compiler import Func

Run = Callable[..., object]
"""Queues the work on the current stream. Its arguments are the problem's operands in order, as
arrays or None, and then the problem's numbers. Any thread may call it."""

BLOCK = 32  # the values of k that share a scale in "q4_0" and "q8_0"


class Operand(NamedTuple):
    """An array's geometry. Strides count elements, and are 0 along an axis that is broadcast."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: type[Any]


@released_with(5)
class Encoding(NamedTuple):
    """How the (K, N) matrix `b` is stored. Its scales and zero points have the same arrangement.

    The default is a plain (K, N) array. `transposed` is (N, K), and a `panel` width is
    (panels, K, panel), padded with zeros. With `nibbles`, a byte holds two signed values, the
    even k in its low bits. One scale and zero point serve `group` values of k, or all of them if
    that is 0. `finite` promises that no element is NaN or infinite.

    With `words`, panels hold int32s of four 8-bit codes or eight 4-bit ones, the first k in the
    lowest bits. K is then padded to a multiple of 32, which also divides `group`.
    `int8_activations` allows `a` to be rounded to 8 bits, with a scale for each 16 values of k.
    """

    transposed: bool = False
    panel: int = 0
    nibbles: bool = False
    group: int = 0
    finite: bool = False
    words: bool = False
    int8_activations: bool = False


class Matmul(NamedTuple):
    """out = gain * scale_out * activation(alpha * scale_a * scale_b * (a @ B) + beta * c + bias)

    B is (b - zero_points) * group_scales. The numbers are `alpha`, `beta` and `gain`. A cast to
    FP8 saturates. If `gated`, the activation of the first half of the N columns is multiplied by
    the second half, and `out` has N / 2.

    Matrices are 2-D, or all 4-D with the same two leading axes; then `encoding` is at most
    `transposed`. `a` is (K, M) if `a_transposed`. `c` is (M, N), and is absent when beta is 0.
    `bias` and `scale_b` are (1,), (N,) or like `c`. `scale_a` is (1,) or (M, 1), `scale_out` (1,).
    `accumulator` is float64 also for a number that float32 cannot hold.
    Only `c` can share memory with `out`, and then they are the same view. Only K can be 0.
    """

    a: Operand
    b: Operand
    group_scales: Operand | None
    zero_points: Operand | None
    bias: Operand | None
    c: Operand | None
    scale_a: Operand | None
    scale_b: Operand | None
    scale_out: Operand | None
    out: Operand
    batches: int
    m: int
    n: int
    k: int
    a_transposed: bool
    encoding: Encoding
    accumulator: type[Any]
    activation: Func | None
    activation_name: str | None  # None also for the user's own function
    gated: bool
    allow_tf32: bool

    @property
    def extensions(self) -> frozenset[str]:
        """What a provider must declare before it is given this problem."""
        narrow = self.group_scales is not None and self.group_scales.dtype.__name__ == "float16"
        return frozenset(["float16_scales"] * narrow + ["words"] * self.encoding.words)


@released_with(9)
class Attention(NamedTuple):
    """out = softmax(scale * q @ k.T + mask) @ v. The one number is `scale`.

    `q` and `out` are (batch, heads, queries, width), `mask` (batch, heads, queries, keys). `k` and
    `v` are (batch, fewer heads, keys, width), or (pages, fewer heads, page size, width) with a
    `page_table` of (batch, pages each). `lengths` counts each sequence's keys. Only keys can be 0.

    The fields from `k_scales` on are extensions. If a problem has any, its function is also given
    `k_scales`, `v_scales` and `lse`, before `out`. An int8 `k` or `v` is multiplied by its float32
    scales, which lack the last axis. `lse` (batch, heads, queries) receives the log of each row's
    sum. A `window` comes with `causal`, and shows a query only its last so many keys. `softcap`
    makes each scaled score softcap * tanh(score / softcap), before the mask.
    """

    q: Operand
    k: Operand
    v: Operand
    mask: Operand | None
    page_table: Operand | None
    lengths: Operand | None
    out: Operand
    causal: bool
    accumulator: type[Any]
    k_scales: Operand | None = None
    v_scales: Operand | None = None
    lse: Operand | None = None
    window: int | None = None
    softcap: float | None = None

    @property
    def extensions(self) -> frozenset[str]:
        """What a provider must declare before it is given this problem."""
        names = ("kv_scales", "kv_scales", "lse", "window", "softcap")
        fields = (self.k_scales, self.v_scales, self.lse, self.window, self.softcap)
        return frozenset(name for name, field in zip(names, fields, strict=True) if field)


class Normalize(NamedTuple):
    """Works along the last axis of `x` and `out`, which are 2-D or 3-D, and may be the same view.

    The one number is `eps`.
    """

    x: Operand
    weight: Operand | None
    bias: Operand | None
    out: Operand
    kind: Literal["softmax", "layer_norm", "rms_norm"]
    accumulator: type[Any]


class Transpose(NamedTuple):
    """Swaps the last two axes of `x`, which is 2-D or 4-D."""

    x: Operand
    out: Operand


class Provider:
    """Operations for one runtime. Override those that you offer; None declines one problem.

    Answers are cached by problem. Providers are asked in falling order of `priority`.
    """

    name: str
    priority: int = 0
    vendor: bool = False  # whether `inhibit_vendor_providers` turns it off
    repeatable: bool = False  # its functions only launch kernels, the same for the same arguments
    extensions: frozenset[str] = frozenset()  # it is asked only if these cover a problem's own

    def matmul(self, problem: Matmul) -> Run | None:
        return None

    def attention(self, problem: Attention) -> Run | None:
        return None

    def normalize(self, problem: Normalize) -> Run | None:
        return None

    def transpose(self, problem: Transpose) -> Run | None:
        return None

    def panel_width(self, dtype: type[Any]) -> int:
        """The `Encoding.panel` that `pack` should give to weights of this type. 0 leaves them."""
        return 0


Problem = Matmul | Attention | Normalize | Transpose
