"""When a dialect with native warps may count the votes of convergence within each warp."""

from treadle.compiler import ir


def warps_are_independent(kernel: ir.Kernel) -> bool:
    """Whether the kernel has only whole warps, which never meet.

    Its only barriers are then the votes that keep lanes together in a divergent loop, and a warp
    need not wait for the others at those.
    """
    meets = any(isinstance(stmt, ir.Barrier) for stmt in ir.walk(kernel.body))
    return not meets and kernel.threads % ir.WARP_SIZE == 0
