"""A kernel's arguments, as `run` and `emit` read them from the command line."""

from __future__ import annotations

import argparse
import ast
import itertools
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from treadle.cli import array_files, conversion
from treadle.cli.array_files import HostArray, Location
from treadle.core import ArgumentError, CompileError
from treadle.runtime import Kernel
from treadle.runtime.internal import source_of

ARGUMENT_HELP = (
    "FILE.npy, FILE.npz, FILE.npz:NAME, a number, None, a tuple for a struct, FILE.npy=DTYPE to "
    "convert an array, or FILE.npy=DTYPE:SHAPE (such as out.npy=float32:64x8) for a new array of "
    "zeros"
)
_ARRAY = re.compile(
    r"(?:(?P<npy>.+\.npy)|(?P<npz>.+\.npz)(?::(?P<name>.+?))??)"
    r"(?:=(?P<dtype>\w+)(?::(?P<shape>\d+(?:[x,]\d+)*))?)?",
    re.IGNORECASE | re.DOTALL,
)
_NEGATIVE = re.compile(r"-(\.?\d.*|inf)$")
_MOST_READINGS = 256


class Argument(NamedTuple):
    """`stored` is a copy of what the file holds. A new array has a `location` and no such copy."""

    value: Any
    location: Location | None = None
    stored: HostArray | None = None


@runtime_checkable
class TypedSource(Protocol):
    """A kernel whose parameters have declared types, as in CUDA C++."""

    def example_arguments(self) -> list[Any]: ...

    def pointer_dtypes(self) -> Mapping[int, Sequence[np.dtype[Any]]]: ...


def add_kernel_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a .cu or .py file")
    parser.add_argument("kernel", metavar="KERNEL", help="a name, such as scale or 'scale<float>'")
    # Unlike "*", this also takes arguments that come after an option.
    listed = parser.add_argument("args", nargs="+", default=[], metavar="ARG", help=ARGUMENT_HELP)
    listed.required = False
    parser._negative_number_matcher = _NEGATIVE  # argparse takes -1e-3 for an option
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument(
        "-I", dest="include_dirs", metavar="DIR", help="look here for headers", **repeated
    )
    parser.add_argument(
        "-D", dest="defines", metavar="NAME[=VALUE]", help="define a macro", **repeated
    )


def shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+([x,]\d+){0,2}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape, such as 256 or 16,16")
    return tuple(map(int, re.split("[x,]", text)))


def read_arguments(texts: list[str]) -> list[Argument]:
    """A file that is named twice gives one array."""
    found: list[Argument] = []
    arrays: dict[Location, Argument] = {}
    for argument in map(read_argument, texts):
        if argument.location:
            first = arrays.setdefault(argument.location.resolved(), argument)
            names_a_new_one = first.stored is None and argument.stored is not None
            if _form(first) != _form(argument) and not names_a_new_one:
                raise ArgumentError(
                    f"{argument.location} is named twice, as two arrays. "
                    "Write both alike, or rename one."
                )
            argument = first
        found.append(argument)
    return found


def _form(argument: Argument) -> tuple[object, ...]:
    return argument.stored is None, argument.value.dtype, argument.value.shape


def read_argument(text: str) -> Argument:
    if array := _ARRAY.fullmatch(text):
        return _read_array(array)
    words = {"true": True, "false": False, "null": None, "nullptr": None}
    for read in (words.__getitem__, ast.literal_eval, float):
        try:
            return Argument(read(text))
        except (KeyError, ValueError, SyntaxError, TypeError):
            continue
    raise ArgumentError(f"Cannot read the argument {text!r}. Give {ARGUMENT_HELP}.")


def _read_array(parts: re.Match[str]) -> Argument:
    path = Path(parts["npy"] or parts["npz"])
    if parts["dtype"] and not parts["shape"] and not path.exists():
        raise ArgumentError(
            f"There is no {path} to convert. A new array needs a shape, as in {parts[0]}:256"
        )
    location = array_files.locate(path, parts["name"], is_new=bool(parts["shape"]))
    if not parts["dtype"]:
        stored = array_files.read(location)
        raw = stored.view(f"V{stored.itemsize}")  # so that a struct's padding is copied too
        return Argument(raw.copy().view(stored.dtype), location, stored)
    dtype = conversion.dtype_named(parts["dtype"])
    if not parts["shape"]:
        stored = array_files.read(location)
        return Argument(conversion.convert(stored, dtype, location), location, stored)
    try:
        return Argument(np.zeros([*map(int, re.split("[xX,]", parts["shape"]))], dtype), location)
    except (MemoryError, ValueError) as error:
        raise ArgumentError(f"Cannot make {parts[0]}: {error}. Give a smaller shape.") from None


def values_for(kernel: Kernel, given: list[Argument], block: tuple[int, ...]) -> list[Any]:
    """What to launch with. A 0-d array is a number wherever the kernel takes one."""
    source = source_of(kernel)
    if not isinstance(source, TypedSource):
        return _python_values(kernel, [argument.value for argument in given], block)
    pointers = source.pointer_dtypes()
    for number, argument in enumerate(given):
        if allowed := pointers.get(number):
            _require_dtype(argument, allowed, f"{kernel.name}'s {source.parameters[number].name}")
    return [each.value if n in pointers else as_number(each.value) for n, each in enumerate(given)]


def as_number(value: Any) -> Any:
    """The element of a 0-d array. Any other value is itself."""
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else value


def _require_dtype(argument: Argument, allowed: Sequence[np.dtype[Any]], label: str) -> None:
    """Says how to mend a mismatch on the command line, where there is no `astype`."""
    array, location, stored = argument
    if location is None or array.dtype.names or array.real.dtype in allowed:
        return
    is_pair = array.dtype.kind == "c" and allowed[0] in (np.float32, np.float64)
    wanted = np.result_type(allowed[0], 1j) if is_pair else allowed[0]
    word = f"{location}={wanted}"
    if stored is None:
        word += f":{'x'.join(map(str, array.shape))}"
    else:
        conversion.convert(stored, wanted, location)  # if this fails, the advice would too
    raise ArgumentError(
        f"{label} takes an array of {wanted}, but {location} is {array.dtype}. "
        f"To convert it, write {_quoted(word)}"
    )


def _quoted(word: str) -> str:
    """Windows's command prompt would keep single quotes as part of the word."""
    quoted = shlex.quote(word)
    return f'"{word}"' if sys.platform == "win32" and quoted != word else quoted


def _python_values(kernel: Kernel, values: list[Any], block: tuple[int, ...]) -> list[Any]:
    """Only its body says whether a Python kernel takes a number, so each reading is compiled."""
    choices = [(v,) if as_number(v) is v else (v, as_number(v)) for v in values]
    if all(len(choice) == 1 for choice in choices):
        return values
    numbers = [choice[-1] for choice in choices]
    errors = []
    for reading in (
        values,
        numbers,
        *itertools.islice(itertools.product(*choices), _MOST_READINGS),
    ):
        try:
            kernel.source(*reading, target="cpu", block=block)
        except (CompileError, ArgumentError) as error:
            errors.append(error)
        else:
            return list(reading)
    raise max(errors, key=lambda e: (e.line or 0) if isinstance(e, CompileError) else 0)
