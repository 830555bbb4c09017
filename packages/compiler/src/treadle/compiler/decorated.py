"""Pickles and reloads for what a decorator makes of a function: kernels and helpers."""

from __future__ import annotations

import copyreg
import functools
import sys
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Self

_is_by_value = ContextVar("treadle_by_value", default=False)


class Decorated:
    """Stands in for a function, which is its `__wrapped__`, and is copied and pickled as one is.

    One that a worker cannot import, such as a script's or a closure, travels with its code and the
    globals that it uses. Subclasses say what else travels, in `__getstate__` and `__setstate__`.
    """

    __wrapped__: Any

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        module, name = self.__module__, self.__wrapped__.__qualname__
        is_named = _named(module, name) is self
        if is_named and module != "__main__":
            return str(name)
        if _is_by_value.get():  # one pickle holds them all, since they may refer to each other
            return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]
        import cloudpickle  # type: ignore[import-untyped]

        token = _is_by_value.set(True)
        try:
            return _load, (cloudpickle.dumps(self), name if is_named else "")
        except Exception:
            if not is_named:
                raise
            return str(name)  # enough for multiprocessing, whose workers run the script
        finally:
            _is_by_value.reset(token)

    def _reload(self, new: Self) -> None:
        """Takes on the definition that autoreload has just made, where a new code is not enough."""


def _named(module: str, name: str) -> Any:
    with suppress(AttributeError, KeyError):
        return functools.reduce(getattr, name.split("."), sys.modules[module])
    return None


@functools.lru_cache(64)  # each task of a pool brings the same one, and need not compile it again
def _loads(payload: bytes) -> Any:
    import pickle

    return pickle.loads(payload)


def _load(payload: bytes, name: str) -> Any:
    """A worker that has run the same script uses its own, with its own globals."""
    import inspect

    copy, own = _loads(payload), _named("__main__", name)
    is_same = (
        type(own) is type(copy) and inspect.unwrap(own).__code__ == inspect.unwrap(copy).__code__
    )
    return own if is_same else copy


def join_autoreload() -> None:
    """Has IPython's autoreload update what was imported by `from module import name`."""
    autoreload = sys.modules.get("IPython.extensions.autoreload")
    if autoreload and (_are_alike, _update) not in autoreload.UPDATE_RULES:
        autoreload.UPDATE_RULES.append((_are_alike, _update))


def _are_alike(old: object, new: object) -> bool:
    is_ours = type(old).__module__.startswith("treadle.") and hasattr(old, "__wrapped__")
    return is_ours and type(old) is type(new)


def _update(old: Any, new: Any) -> None:
    import inspect

    # Whatever has compiled the old function in sees its code change.
    autoreload = sys.modules["IPython.extensions.autoreload"]
    autoreload.update_function(inspect.unwrap(old), inspect.unwrap(new))
    if isinstance(old, Decorated):
        old._reload(new)
