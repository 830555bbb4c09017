import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from treadle.core import ArgumentError
from treadle.runtime import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TREADLE_CACHE_SIZE_MB", raising=False)
    return tmp_path / "cache"


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def python(code, **environment):
    command = [sys.executable, "-c", f"from treadle.runtime import cache\n{code}"]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE)


def output(process):
    text = process.communicate()[0].decode().strip()
    assert process.returncode == 0
    return text


def test_entries_are_found_by_kind_and_key():
    cache.store("kernels", "../a key", b"code")
    cache.store("kernels", "empty", b"")
    assert cache.load("kernels", "../a key") == b"code"
    assert cache.cached("kernels", "empty", lambda: b"rebuilt") == b""
    assert cache.load("autotune", "../a key") is None
    cache.discard("kernels", "../a key")
    assert cache.load("kernels", "../a key") is None


def test_keys_keep_their_parts_apart():
    assert cache.make_key("ab", "c") != cache.make_key("a", "bc")


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b[:5], lambda b: b"", lambda b: b[:-1] + b"!"]
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cache.store("kernels", "k", b"machine code")
    (path,) = files(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached("kernels", "k", lambda: b"rebuilt") == b"rebuilt"
    assert cache.load("kernels", "k") == b"rebuilt"


def test_an_entry_under_another_name_is_not_served(folder):
    cache.store("kernels", "a", b"A")
    cache.store("kernels", "b", b"B")
    first, second = files(folder)
    second.write_bytes(first.read_bytes())
    assert {cache.load("kernels", "a"), cache.load("kernels", "b")} in ({b"A", None}, {b"B", None})


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("a file is in the way")
    assert cache.cached("kernels", "k", lambda: b"code") == b"code"
    assert cache.info().kinds == {}
    cache.clear()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_costs_only_time(folder, monkeypatch, code):
    cache.store("kernels", "old", b"old code")

    def fail(path, *_):
        Path(path).write_text("half", "ascii") if code == errno.ENOSPC else None
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", fail)
    if code == errno.EROFS:
        monkeypatch.setattr(os, "utime", fail)
    assert cache.cached("kernels", "new", lambda: b"code") == b"code"
    assert cache.load("kernels", "old") == b"old code"
    assert len(files(folder)) == 1


def test_the_size_is_bounded_and_what_is_in_use_stays(folder, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_SIZE_MB", "1")
    cache.store("kernels", "favourite", b"f" * 5000)
    (favourite,) = files(folder)
    for n in range(400):
        for path in favourite.parent.iterdir():  # file times are too coarse to order these
            os.utime(path, (n, n))
        assert cache.load("kernels", "favourite")
        cache.store("kernels", str(n), bytes(5000))
    assert 2**19 < sum(path.stat().st_size for path in files(folder)) <= 2**20
    cache.store("kernels", "favourite", bytes(2**20))
    assert cache.load("kernels", "favourite") is None


def test_a_size_of_zero_turns_the_cache_off(folder, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_SIZE_MB", "0")
    cache.store("kernels", "k", b"code")
    assert not folder.exists()


@pytest.mark.parametrize("size", ["1G", "-1", "nan", "inf"])
def test_a_bad_size_is_an_error(monkeypatch, size):
    monkeypatch.setenv("TREADLE_CACHE_SIZE_MB", size)
    with pytest.raises(ArgumentError, match="TREADLE_CACHE_SIZE_MB"):
        cache.load("kernels", "k")


def test_info_counts_and_clear_spares_other_files(folder):
    cache.store("kernels", "a", bytes(100))
    cache.store("kernels", "b", bytes(100))
    cache.store("cuda-cpp", "a", b"")
    (folder / "notes.txt").write_text("mine")
    assert cache.info().kinds == {"cuda-cpp": (1, 32), "kernels": (2, 264)}
    cache.clear()
    assert files(folder) == [folder / "notes.txt"]


def test_eight_processes_fill_one_empty_cache(folder):
    code = (
        "for n in range(60):\n"
        "    want = bytes([n % 20]) * 100_000\n"
        "    assert cache.cached('kernels', cache.make_key(str(n % 20)), lambda: want) == want\n"
        "    cache.store('kernels', cache.make_key(str(n % 20)), want)"
    )
    for process in [python(code, PYTHONHASHSEED=str(seed)) for seed in range(8)]:
        output(process)
    assert len(files(folder)) == 20


def test_the_source_stamp_follows_edits(tmp_path):
    source = tmp_path / "toolchain" / "passes" / "fold.py"
    source.parent.mkdir(parents=True)
    source.write_text("x = 1")

    def stamp(before=""):
        code = f"{before}\nprint(cache.source_stamp('toolchain'))"
        return output(python(code, PYTHONPATH=str(tmp_path)))

    first = stamp()
    (source.parent / "__pycache__").mkdir()
    (source.parent / "__pycache__" / "fold.pyc").touch()
    assert stamp() == first
    # A process that was running during the edit shares its stamp with neither version.
    during = stamp(f"import time; time.sleep(0.05); open({str(source)!r}, 'w').write('x = 2')")
    assert len({first, during, stamp()}) == 3
