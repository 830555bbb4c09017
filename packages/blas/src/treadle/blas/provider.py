"""What a plugin implements to offer faster operations on its devices.

treadle.blas checks every argument, allocates the result, deals with overlap and reduces each call
to a problem, such as a `Matmul`. A provider turns a problem into a function that queues the work:
kernels, or another library's call through `treadle.runtime.extend.submit_external`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from treadle.blas.portable import PortableProvider
from treadle.blas.problems import (
    Attention,
    Encoding,
    Matmul,
    Normalize,
    Operand,
    Provider,
    Run,
    Transpose,
)
from treadle.core.registry import PluginRegistry, hookspec

if TYPE_CHECKING:
    from treadle.runtime import Runtime

__all__ = [
    "Attention",
    "Encoding",
    "Matmul",
    "Normalize",
    "Operand",
    "Provider",
    "Run",
    "Transpose",
    "plan_finish",
    "portable_provider",
]


def plan_finish(problem: Matmul) -> Run:
    """A kernel that does the rest of `problem`, given the bare sums of products `a @ B`.

    It takes the sums, (..., M, N) in the accumulator's type, then the arguments from `bias` on.
    """
    from treadle.blas.portable import finish

    return finish.plan_finish(problem)


def portable_provider(runtime: Runtime) -> Provider:
    """The provider that declines nothing, for a call that turns out not to suit a library."""
    return PortableProvider(runtime.driver)


class BlasHooks:
    @hookspec
    def treadle_blas_providers(self, runtime: Runtime) -> Sequence[Provider]:
        """The plugin's providers for `runtime.device`, if any. Import them in here.

        They only ever see this runtime's arrays, so each may own a library handle.
        """
        raise NotImplementedError


plugins = PluginRegistry("treadle.blas", BlasHooks)
