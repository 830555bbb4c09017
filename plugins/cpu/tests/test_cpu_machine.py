import os

import pytest

from treadle.core import PluginError
from treadle_cpu import machine


def system(root, groups, files):
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        path = root / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    return str(root)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/outside/the/container", {"cpu.max": "20000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/job",
            {
                "cpu,cpuacct/job/cpu.cfs_quota_us": 400000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
            },
            4,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, None),
        ("", {}, None),
    ],
)
def test_the_quota_is_that_of_the_tightest_control_group(tmp_path, groups, files, expected):
    assert machine.quota(system(tmp_path, groups, files)) == expected


def test_memory_is_limited_by_the_control_group(tmp_path):
    root = system(tmp_path, "0::/job", {"memory.max": "max", "job/memory.max": 2**28})
    assert machine.memory_bytes(root) == 2**28


@pytest.mark.parametrize(
    ("setting", "quota", "expected"), [("", None, 6), ("", 4, 4), ("", 9, 6), (" 8 ", 4, 8)]
)
def test_the_thread_count(monkeypatch, setting, quota, expected):
    monkeypatch.setenv("TREADLE_NUM_THREADS", setting)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(6)), raising=False)
    monkeypatch.setattr(machine, "quota", lambda: quota)
    assert machine.thread_count() == expected


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5", "5000"])
def test_a_bad_thread_count_is_refused(monkeypatch, setting):
    monkeypatch.setenv("TREADLE_NUM_THREADS", setting)
    with pytest.raises(PluginError, match="TREADLE_NUM_THREADS"):
        machine.thread_count()
