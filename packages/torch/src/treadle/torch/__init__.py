"""Functions that launch kernels, as operators of PyTorch."""

from treadle.torch.operators import op

__all__ = ["op"]
