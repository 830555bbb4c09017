"""Keeps PyTorch's gradients right when its tensors' memory is used behind its back,
and keeps its compiler out of launches.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from types import CodeType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_waiting: list[CodeType] = []  # for PyTorch to be imported


def detached_if_safe(value: Any) -> Any:
    """No gradient is lost where none is recorded: under `no_grad`, or in a custom `Function`."""
    torch = _torch_of(value)
    if torch and value.requires_grad and not torch.is_grad_enabled():
        return value.detach()
    return value


def note_write(value: Any) -> None:
    """A backward pass that needs the old values then raises, as after PyTorch's own writes."""
    if (torch := _torch_of(value)) and not value.is_inference():
        torch.autograd.graph.increment_version(value)


def is_tensor(value: Any) -> bool:
    return _torch_of(value) is not None


def is_plain_on_host(value: Any) -> bool:
    """Whether it is a tensor whose address and strides say all. A subclass's may not."""
    torch = _torch_of(value)
    return bool(torch and type(value) in (torch.Tensor, torch.nn.Parameter) and value.is_cpu)


def graph_break(function: F) -> F:
    """`torch.compile` ends its graph at a call of this, and traces nothing within.

    `torch.compiler.disable` would import the compiler, and add a frame to every launch.
    """
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    if function.__code__.co_filename.startswith("<"):  # generated, so there may be any number
        hide_from_compiler(function.__code__)
    else:
        _waiting.append(function.__code__)
    return function


def hide_from_compiler(*codes: CodeType) -> None:
    """Completes `graph_break`, once PyTorch has been imported."""
    if (codes or _waiting) and "torch" in sys.modules:
        with suppress(AttributeError):  # a PyTorch that is half imported, or has other internals
            frames = sys.modules["torch"]._C._dynamo.eval_frame
            skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
            for code in (*codes, *_waiting):
                frames.set_code_exec_strategy(code, skip)
            _waiting.clear()


hide_from_compiler._torchdynamo_disable = True  # type: ignore[attr-defined]


def _torch_of(value: Any) -> Any:
    torch = sys.modules.get("torch")
    return torch if isinstance(value, getattr(torch, "Tensor", ())) else None
