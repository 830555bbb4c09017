"""Makes each launch on tensors a step of PyTorch's autograd, whose backward a `Tape` gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from treadle.core import UnsupportedError
from treadle.grad import Tape
from treadle.grad.storage import is_float
from treadle.runtime import Array, Event, asarray
from treadle.runtime.extend import address_of, overlaps
from treadle.runtime.internal import PendingLaunch, layout_of


class AutogradLaunches:
    """Takes a tape's place. Only launches concern it."""

    def launch(self, prepare: Callable[[], PendingLaunch]) -> Event:
        with torch.no_grad():
            launch = prepare()
        aliases = _aliases(launch)
        numbers = sorted(set(aliases.values()))
        written = sorted({aliases[n] for n in launch.written if n in aliases})
        events: list[Event] = []
        results = _Launch.apply(
            launch, aliases, written, events, *(launch.given[n] for n in numbers)
        )
        for number, result in zip(written, results, strict=True):
            launch.given[number].copy_(result)
        return events[0]

    def write(self, target: Array, source: Any, is_from_host: bool, action: Any) -> Any:
        return action()

    def fetch(self, array: Array, may_write: bool) -> None:
        pass

    def numpy_operand(self, result: Array) -> None:
        pass

    def collective(self, name: str, x: Any, out: Any, action: Callable[[], Any]) -> Any:
        return action()

    def other_work(self, name: str, reads: Any, writes: Any) -> None:
        pass

    def follows(self, function: object) -> bool:
        return False


def _aliases(launch: PendingLaunch) -> dict[int, int]:
    """For each tensor of floats, the first argument that is the same view."""
    values, aliases = launch.values, dict[int, int]()
    for n, value in enumerate(values):
        if type(value) is not Array or not is_float(value.dtype):
            continue
        if not isinstance(launch.given[n], torch.Tensor):
            if n in launch.written:
                raise UnsupportedError(
                    f"{launch.label(n)} is written, but is no tensor, so no gradient can follow "
                    "it. Make it with torch.empty, or give td.torch.op a backward."
                )
            continue
        aliases[n] = n
        for m in aliases:
            if (
                m < n
                and (m in launch.written or n in launch.written)
                and overlaps(value, values[m])
            ):
                if (address_of(value), layout_of(value)) != (
                    address_of(values[m]),
                    layout_of(values[m]),
                ):
                    raise UnsupportedError(
                        f"{launch.label(n)} overlaps another argument, and one is written, so no "
                        "gradient can be derived. Pass a clone, or give td.torch.op a backward."
                    )
                aliases[n] = aliases[m]
    return aliases


def _tensor(array: Array, like: Any) -> Any:
    return torch.from_dlpack(array.to("cpu") if like.type == "cpu" else array)


class _Launch(torch.autograd.Function):  # type: ignore[misc]
    """It runs on copies, and gives those that the kernel writes."""

    @staticmethod
    def forward(
        ctx: Any,
        launch: PendingLaunch,
        aliases: dict[int, int],
        written: list[int],
        events: list[Event],
        *tensors: Any,
    ) -> tuple[Any, ...]:
        copies = {n: launch.values[n].copy() for n in sorted(set(aliases.values()))}
        with Tape() as ctx.tape:
            events.append(launch.submit({n: copies[first] for n, first in aliases.items()}))
        ctx.inputs, ctx.outputs = list(copies.values()), [copies[n] for n in written]
        ctx.devices = [tensor.device for tensor in tensors]
        return tuple(_tensor(copies[n].copy(), launch.given[n].device) for n in written)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        is_wanted = ctx.needs_input_grad[4:]
        inputs = [array for array, wanted in zip(ctx.inputs, is_wanted, strict=True) if wanted]
        pairs = zip(gradients, ctx.outputs, strict=True)
        seeds = [asarray(each.resolve_conj().resolve_neg(), y.runtime) for each, y in pairs]
        found = iter(ctx.tape.grad(ctx.outputs, inputs, seeds, allow_unused=True))
        places = zip(ctx.devices, is_wanted, strict=True)
        return *[None] * 4, *(_tensor(next(found), at) if wanted else None for at, wanted in places)
