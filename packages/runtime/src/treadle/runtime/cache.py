"""A bounded disk cache of bytes, shared between processes without locks.

An entry is written to a temporary file and renamed into place, and carries a checksum, so a
reader sees a whole entry or none. Trouble with the disk costs only time. Entries are spread over
shards, each of which keeps to its share of the size limit, so that a store scans few files.
"""

from __future__ import annotations

import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from treadle.core import ArgumentError, cache_dir

_FOLDER_PREFIX = "entries-v"
_FORMAT_VERSION = 1
_SHARDS = 64
_DEFAULT_LIMIT_MB = 1024
_CHECKSUM_BYTES = 32
_TEMPORARY = ".tmp"
_IMPORTED_AT_NS = time.time_ns()


class Usage(NamedTuple):
    entries: int
    bytes: int


class CacheInfo(NamedTuple):
    """Where the cache is, its limit in bytes, and what it holds of each kind."""

    folder: Path
    limit: int
    kinds: dict[str, Usage]


def make_key(*parts: str | bytes) -> str:
    """A digest of `parts`, the same in every process."""
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()


def load(kind: str, key: str) -> bytes | None:
    """What was stored under `key`, or None if it is absent or damaged."""
    if not _limit():
        return None
    path = _path(kind, key)
    try:
        content = path.read_bytes()
    except OSError:
        return None
    data = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != _checksum(path, data):
        _log("ignoring the damaged entry %s", path)
        return None
    with suppress(OSError):
        os.utime(path)  # eviction goes by last use
    return data


def store(kind: str, key: str, data: bytes) -> None:
    """Keeps `data` if the disk and the size limit allow. `kind` labels it in `info`."""
    share = _limit() // _SHARDS
    if len(data) + _CHECKSUM_BYTES > share:
        discard(kind, key)  # an older value must not outlive this one
        return
    path = _path(kind, key)
    temporary = path.with_name(f"{path.name}.{os.urandom(8).hex()}{_TEMPORARY}")
    try:
        # Entries hold code that will be run, so other users must not be able to replace them.
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        temporary.write_bytes(_checksum(path, data) + data)
        os.replace(temporary, path)
        _evict(path, share)
    except OSError as error:
        _log("cannot write %s: %s", path, error)
    finally:
        _remove(temporary)


def discard(kind: str, key: str) -> None:
    """Removes an entry, if it is there."""
    if _limit():
        _remove(_path(kind, key))


def cached(kind: str, key: str, build: Callable[[], bytes]) -> bytes:
    """The stored entry, or else the result of `build`, which is then stored."""
    data = load(kind, key)
    if data is None:
        data = build()
        store(kind, key, data)
    return data


def info() -> CacheInfo:
    kinds: dict[str, Usage] = {}
    for shard in _shards():
        for path, status in _files(shard):
            kind = os.path.basename(path).rpartition("-")[0]
            entries, size = kinds.get(kind, (0, 0))
            kinds[kind] = Usage(entries + (not path.endswith(_TEMPORARY)), size + status.st_size)
    return CacheInfo(cache_dir(), _limit(), dict(sorted(kinds.items())))


def clear() -> None:
    """Removes every entry that can be removed, and nothing else in the cache folder."""
    for shard in _shards():
        for path, _ in _files(shard):
            _remove(path)


@cache
def source_stamp(*packages: str) -> str:
    """A key part that changes whenever a file of these packages (or modules) does."""
    parts = []
    for package in packages:
        files = sorted(_source_files(package))
        if not files:  # zipped or frozen: all that can be seen is the archive
            loader = getattr(sys.modules.get(package), "__loader__", None)
            archive = getattr(loader, "archive", sys.executable)
            files = [(archive, os.stat(archive))]
        for name, status in files:
            parts.append(f"{package} {name} {status.st_size} {status.st_mtime_ns}")
            if _IMPORTED_AT_NS < status.st_mtime_ns <= time.time_ns():
                # This process may run the old code, which must not be stored as the new.
                parts.append(os.urandom(16).hex())
    return make_key(*parts)


def _source_files(package: str) -> Iterator[tuple[str, os.stat_result]]:
    from importlib.util import find_spec

    spec = find_spec(package)
    if spec is None:
        raise ArgumentError(f"There is no package named {package!r} to stamp.")
    if spec.submodule_search_locations is None and spec.origin and os.path.isfile(spec.origin):
        yield "", os.stat(spec.origin)
    for root in spec.submodule_search_locations or ():
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            for name in names:
                path = os.path.join(folder, name)
                with suppress(OSError):  # an editor's lock file is a dangling link
                    yield path[len(root) :], os.stat(path)


def _limit() -> int:
    text = os.environ.get("TREADLE_CACHE_SIZE_MB", "").strip()
    with suppress(ValueError, OverflowError):
        limit = int(float(text or _DEFAULT_LIMIT_MB) * 2**20)
        if limit >= 0:
            return limit
    raise ArgumentError(
        f"TREADLE_CACHE_SIZE_MB is {text!r}, but must be a number of MiB, or 0 for no cache."
    )


def _path(kind: str, key: str) -> Path:
    digest = make_key(key)
    shard = f"{int(digest[:4], 16) % _SHARDS:02x}"
    return cache_dir() / f"{_FOLDER_PREFIX}{_FORMAT_VERSION}/{shard}/{kind}-{digest}"


def _checksum(path: Path, data: bytes) -> bytes:
    digest = hashlib.sha256(path.name.encode())
    digest.update(data)
    return digest.digest()


def _evict(newest: Path, share: int) -> None:
    """Removes the shard's least recently used files until it is within its share."""
    files = sorted(_files(newest.parent), key=lambda file: file[1].st_mtime_ns)
    excess = sum(status.st_size for _, status in files) - share
    for path, status in files:
        if excess > 0 and path != str(newest):
            _remove(path)
            excess -= status.st_size


def _shards() -> list[Path]:
    """The shards of every format version."""
    try:
        return list(cache_dir().glob(f"{_FOLDER_PREFIX}*/*"))
    except OSError:
        return []


def _files(shard: Path) -> list[tuple[str, os.stat_result]]:
    files = []
    with suppress(OSError), os.scandir(shard) as entries:
        for entry in entries:
            with suppress(OSError):  # another process has just removed it
                files.append((entry.path, entry.stat()))
    return files


def _remove(path: str | Path) -> None:
    with suppress(OSError):
        os.unlink(path)


def _log(message: str, *arguments: object) -> None:
    import logging

    logging.getLogger("treadle.cache").info(message, *arguments)
