"""Keeps PyTorch's gradients right when its tensors' memory is used behind its back."""

from __future__ import annotations

import sys
from typing import Any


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


def _torch_of(value: Any) -> Any:
    torch = sys.modules.get("torch")
    return torch if isinstance(value, getattr(torch, "Tensor", ())) else None
