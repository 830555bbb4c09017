"""Keeps the IR of the library's own kernels on disk, so that a new process need not lower them.

Lowering is what finds a kernel's binary in the cache, and takes far longer than loading it. An
entry here holds for the same signature, the same source files, and the same values of the globals
that were read. A kernel that involves any code but Treadle's is lowered each time.
"""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from treadle.compiler import Func, ir
from treadle.compiler.frontend.guards import MISSING, GuardCheck
from treadle.compiler.source import Lowered, Signature
from treadle.runtime.internal import cache

_KIND = "lowered"
_FIXED = frozenset({"numpy", "ml_dtypes", *sys.stdlib_module_names})
_SINGLETONS = (ir.NULL, ir.TRUE, ir.FALSE)  # which passes may know by their identity
_PLACES = {id(node): place for place, node in enumerate(_SINGLETONS)}


class _Fingerprinter(pickle.Pickler):
    """Takes data by value and code by name, and notes the packages of that code."""

    def __init__(self) -> None:
        self.file, self.packages = io.BytesIO(), {"treadle.compiler", "treadle.core"}
        super().__init__(self.file)
        self.fast = True  # no memo, with which the bytes would depend on what is shared

    def __call__(self, value: object) -> bytes:
        self.file.seek(0)
        self.file.truncate()
        self.dump(value)
        return self.file.getvalue()

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, ModuleType):
            module, name = value.__name__, ""
        elif isinstance(value, Func | FunctionType | type):
            code = value.fn if isinstance(value, Func) else value
            module, name = code.__module__, code.__qualname__
        else:
            return None
        top, *rest = module.split(".")
        if "<" in name or not (top in _FIXED or top.partition("_")[0] == "treadle"):
            raise pickle.PicklingError(f"no file of Treadle's decides {module}.{name}")
        if top not in _FIXED:
            self.packages.add(".".join([top, *rest[: top == "treadle"]]))
        return f"{module}:{name}"


class _Writer(pickle.Pickler):
    def persistent_id(self, value: Any) -> int | None:
        return _PLACES.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        """A node's constructor is several times as quick as a dataclass's `__setstate__`."""
        if not is_dataclass(type(value)) or isinstance(value, ir.Type):  # a type is a singleton
            return NotImplemented
        args = tuple(getattr(value, f.name) for f in fields(value) if not f.kw_only)
        named = {f.name: getattr(value, f.name) for f in fields(value) if f.kw_only}
        make: Callable[..., Any] = type(value)
        return partial(make, **named) if named else make, args


class _Reader(pickle.Unpickler):
    def persistent_load(self, place: int) -> ir.Expr:
        return _SINGLETONS[place]


def lowered_once(
    function: Callable[..., Any], signature: Signature, lower: Callable[[Signature], Lowered]
) -> Lowered:
    """`lower(signature)`, for a kernel whose globals are not looked at again in this process."""
    fingerprint = _Fingerprinter()
    try:
        call = fingerprint((function, signature._replace(shapes=())))
    except Exception:  # whatever pickle makes of a user's constant
        return lower(signature)._replace(changed=None)
    # Messages name the file's path, which no stamp covers.
    place = sys.version, np.__version__, function.__code__.co_filename
    key = cache.make_key(call, *place, *_stamps(fingerprint.packages))
    if entry := cache.load(_KIND, key):
        with suppress(Exception):
            file = io.BytesIO(entry)
            names, values, packages, stamps = pickle.load(file)
            if _stamps(packages) == stamps and fingerprint(_values_of(names)) == values:
                known = _Reader(file).load()
                return Lowered(known[0], known_key=known)
    lowered = lower(signature)
    guards, lowered = lowered.changed, lowered._replace(changed=None)
    if isinstance(guards, GuardCheck) and lowered == Lowered(lowered.kernel):
        with suppress(Exception):
            names = list(_globals_read(guards, fingerprint))
            values, packages = fingerprint(_values_of(names)), fingerprint.packages
            pickle.dump((names, values, packages, _stamps(packages)), file := io.BytesIO())
            known = lowered.kernel, cache.make_key(ir.dump(lowered.kernel))
            _Writer(file).dump(known)
            lowered = lowered._replace(known_key=known)
            cache.store(_KIND, key, file.getvalue())
    return lowered


def _globals_read(guards: GuardCheck, fingerprint: _Fingerprinter) -> Iterator[tuple[str, str]]:
    """As modules and names. Of a function or a class, the package's stamp tells the rest."""
    for scope, name, _, _ in guards.items:
        if isinstance(scope, dict):  # and not a class's
            yield scope["__name__"], name
    for owner, name, _, _ in guards.attributes:
        fingerprint(owner)
        if isinstance(owner, ModuleType):
            yield owner.__name__, name


def _values_of(names: Iterable[tuple[str, str]]) -> list[Any]:
    return [getattr(sys.modules[module], name, MISSING) for module, name in names]


def _stamps(packages: Iterable[str]) -> list[str]:
    return [cache.source_stamp(package) for package in sorted(packages)]
