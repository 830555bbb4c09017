"""The streams in which PyTorch and CuPy work on their arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_DEFAULT_STREAMS = (None, 0, 1)  # as DLPack names them on CUDA and on ROCm
_PER_THREAD_STREAM = 2


def stream_getter(value: Any) -> Callable[[int], int] | None:
    """If the value is a plain array of either on a GPU: its library's stream, by device number."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    is_tensor = torch and hasattr(torch, "nn") and type(value) in (torch.Tensor, torch.nn.Parameter)
    is_plain = is_tensor or type(value) is getattr(cupy, "ndarray", None)
    return owner_stream_getter(value) if is_plain else None


def owner_stream_getter(value: Any) -> Callable[[int], int] | None:
    """The same for subclasses too, whose memory only DLPack can describe."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    tensor_type: Any = getattr(torch, "Tensor", ())
    if torch and isinstance(value, tensor_type):
        # The public `current_stream` takes as long as a whole launch.
        return getattr(torch._C, "_cuda_getCurrentRawStream", None) if value.is_cuda else None
    if cupy and isinstance(value, getattr(cupy, "ndarray", ())):
        current = cupy.cuda.get_current_stream
        return lambda ordinal: current(ordinal).ptr
    return None


def capturing_library() -> str | None:
    """Which of them is capturing a graph in this thread's stream on the current device."""
    torch: Any = sys.modules.get("torch")
    cupy: Any = sys.modules.get("cupy")
    # Either may be absent, half imported or without a driver, and CuPy cannot tell on ROCm.
    with suppress(AttributeError, RuntimeError):
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return "PyTorch"
    with suppress(AttributeError, RuntimeError):
        stream = cupy.cuda.get_current_stream()
        if stream.ptr not in _DEFAULT_STREAMS and stream.is_capturing():
            return "CuPy"
    return None


def lasting_stream(stream: int | None, consumer: str) -> int | None:
    """The stream that the module `consumer` gave `__dlpack__`, unless it may be destroyed."""
    if stream in _DEFAULT_STREAMS:
        return 0
    is_pooled = consumer.startswith("torch.") and stream and stream > _PER_THREAD_STREAM
    return stream if is_pooled else None
