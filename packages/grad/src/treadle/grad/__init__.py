"""Reverse-mode gradients of kernels and array functions."""

from treadle.grad.tape import Tape

__all__ = ["Tape"]
