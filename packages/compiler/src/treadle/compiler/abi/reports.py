"""Turns what a device recorded for a Check or a Print into text."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from treadle.compiler import ir

_OR = "\0or\0"
_NEGATIVE_INDEX = r"index -(\d+) is out of bounds for (?:axis (\d+) of )?.*, which has shape (.*)"


class Fault(NamedTuple):
    """A failed Check. `values` are the raw bits of its values."""

    message: int
    block: tuple[int, int, int]
    thread: tuple[int, int, int]
    values: Sequence[int]


def one_of(templates: Iterable[str]) -> str:
    """The template of a Check whose first value is the number of the one to show."""
    return _OR.join(templates)


def format_message(message: ir.Message, raw: Sequence[int]) -> str:
    """The message's text. `raw` may be longer than it needs."""
    values = [ir.from_bits(type, bits) for type, bits in zip(message.types, raw, strict=False)]
    if message.printf:
        return message.template % tuple(values)
    shown = [_Float32(v) if t is ir.F32 else v for t, v in zip(message.types, values, strict=True)]
    templates = message.template.split(_OR)
    return templates[int(values[0]) if len(templates) > 1 else 0].format(*shown)


def describe_fault(kernel: ir.Kernel, fault: Fault) -> str:
    """The text of the KernelError: what failed, in which thread, on which line."""
    message = kernel.messages[fault.message]
    text = format_message(message, fault.values)
    text += _remedy(text)
    text += f"\n  in kernel {kernel.name}, block {fault.block}, thread {fault.thread}"
    if message.pos is None:
        return text
    source = linecache.getline(message.pos.file, message.pos.line).strip()
    return f"{message.pos.file}:{message.pos.line}: {text}" + (f"\n    {source}" if source else "")


def _remedy(text: str) -> str:
    """For an index that Python would count from the end. The check cannot know its sign."""
    if not (found := re.fullmatch(_NEGATIVE_INDEX, text)):
        return ""
    extent = re.findall(r"\d+", found[3])[int(found[2] or 0)]
    if int(found[1]) > int(extent):
        return ""
    return (
        ". Only an index written as -N counts from the end. Skip the access with an `if`, or wrap "
        f"the index with `% {extent}`"
    )


class _Float32(float):
    """Prints 0.1, not 0.10000000149011612, unless a format asks for digits."""

    def __repr__(self) -> str:
        return str(np.float32(self))
