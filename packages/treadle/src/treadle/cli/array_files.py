"""Reads and saves the arrays of .npy and .npz files."""

from __future__ import annotations

import io
import os
import shutil
import stat
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from treadle.core import ArgumentError, as_dtype

HostArray = np.ndarray[Any, Any]
_DAMAGE = (ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


class Location(NamedTuple):
    """A .npy file, or one named array of a .npz file."""

    path: Path
    name: str | None = None

    def __str__(self) -> str:
        return str(self.path) if self.name is None else f"{self.path}:{self.name}"

    def resolved(self) -> Location:
        return self._replace(path=self.path.resolve())


def locate(path: Path, name: str | None, is_new: bool) -> Location:
    """An archive's only array needs no name."""
    if path.suffix.lower() != ".npz":
        return Location(path)
    if is_new and not path.exists():
        return Location(path, name or "arr_0")  # as np.savez names it
    with _reading(path), zipfile.ZipFile(path) as archive:
        names = [each.removesuffix(".npy") for each in archive.namelist() if each.endswith(".npy")]
    if name is None and len(names) == 1:
        return Location(path, names[0])
    if name is not None and (is_new or name in names):
        return Location(path, name)
    if not names:
        raise ArgumentError(f"{path} holds no arrays.")
    raise ArgumentError(f"{path} holds {', '.join(names)}. Name one, as in {path}:{names[0]}")


def read(location: Location) -> HostArray:
    """The array, in C order and this machine's byte order."""
    path, name = location
    with _reading(location), ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if name is not None:
            file = stack.enter_context(zipfile.ZipFile(file).open(f"{name}.npy"))
        array: HostArray = np.lib.format.read_array(file)
    if array.dtype == "V2":  # the format has no name for it
        array = array.view(as_dtype("bfloat16"))
    return np.array(array, array.dtype.newbyteorder("="), order="C")


@contextmanager
def _reading(what: object) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ArgumentError(f"{what} is not a NumPy array file: {error}") from None
    except MemoryError as error:
        raise ArgumentError(f"Cannot read {what}: {error}") from None


def save(path: Path, arrays: Mapping[str | None, HostArray], origin: Path) -> None:
    """An archive keeps the other arrays of `origin`. A failed write leaves the old file whole."""
    path = path.resolve()
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            if None in arrays:
                np.save(file, arrays[None])
            else:
                _write_archive(file, {f"{name}.npy": arrays[name] for name in arrays}, origin)
        if path.exists():
            shutil.copymode(path, partial)
        os.replace(partial, path)
    except PermissionError as error:
        raise ArgumentError(
            f"Cannot save {path}: {error.strerror}. Make it and its folder writable, and close any "
            "program that has it open."
        ) from None
    finally:
        if partial.exists():
            with suppress(OSError):  # some file systems have no modes
                partial.chmod(stat.S_IREAD | stat.S_IWRITE)  # Windows removes no read-only file
            partial.unlink()


def _write_archive(file: IO[bytes], arrays: dict[str, HostArray], origin: Path) -> None:
    with zipfile.ZipFile(origin) if origin.exists() else zipfile.ZipFile(io.BytesIO(), "w") as old:
        compression = max((each.compress_type for each in old.infolist()), default=0)
        with zipfile.ZipFile(file, "w", compression) as new:
            for name in dict.fromkeys([*old.namelist(), *arrays]):
                with new.open(name, "w", force_zip64=True) as member:
                    if name in arrays:
                        np.save(member, arrays[name])
                    else:
                        with old.open(name) as kept:
                            shutil.copyfileobj(kept, member)
