"""Answers a module's questions from the disk cache, and parses only when it must."""

from __future__ import annotations

import hashlib
import io
import pickle
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from treadle.compiler import ir
from treadle.cudacpp.program import Program, read_if_present
from treadle.runtime import cache

if TYPE_CHECKING:
    from treadle.cudacpp.queries import Queries

_KIND = "cuda-cpp"
_parsing = threading.RLock()


class QueryCache:
    """An entry holds an answer, and a digest of each header that it was made from."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._queries: Queries | None = None

    def ask(self, question: str, *details: Any) -> Any:
        """The result of the method of `Queries` with this name."""
        stamp = cache.source_stamp("treadle.cudacpp", "treadle.compiler")
        options = self.program[1:]
        key = cache.make_key(stamp, self.program.text, ascii((options, question, details)))
        if entry := cache.load(_KIND, key):
            digests, answer = _Unpickler(io.BytesIO(entry)).load()
            if _are_current(digests):
                return answer
        with _parsing:
            from treadle.cudacpp.queries import Queries

            if self._queries is None or not _are_current(_digests(self._queries.files)):
                self._queries = Queries(self.program)
            answer = getattr(self._queries, question)(*details)
            digests = _digests(self._queries.files)
        with suppress(RecursionError):  # too deeply nested to keep, which costs only time
            _Pickler(stream := io.BytesIO()).dump((digests, answer))
            cache.store(_KIND, key, stream.getvalue())
        return answer


def _digests(files: Mapping[str, bytes | None]) -> dict[str, bytes | None]:
    return {path: _digest(content) for path, content in files.items()}


def _digest(content: bytes | None) -> bytes | None:
    return None if content is None else hashlib.sha256(content).digest()


def _are_current(digests: Mapping[str, bytes | None]) -> bool:
    return all(_digest(read_if_present(path)) == digest for path, digest in digests.items())


class _Pickler(pickle.Pickler):
    """The IR knows its null by identity."""

    def persistent_id(self, value: object) -> str | None:
        return "null" if value is ir.NULL else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: object) -> object:
        return ir.NULL
