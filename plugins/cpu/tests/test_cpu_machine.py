import os

import pytest

from treadle.core import PluginError
from treadle_cpu import machine
from treadle_cpu.machine import linux, macos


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
    assert linux.quota(system(tmp_path, groups, files)) == expected


@pytest.mark.skipif(os.name == "nt", reason="needs sysconf")
def test_memory_is_limited_by_the_control_group(tmp_path):
    root = system(tmp_path, "0::/job", {"memory.max": "max", "job/memory.max": 2**28})
    assert linux.memory_bytes(root) == 2**28


@pytest.mark.parametrize(
    ("setting", "quota", "expected"), [("", None, 6), ("", 4, 4), ("", 9, 6), (" 8 ", 4, 8)]
)
def test_the_thread_count(monkeypatch, setting, quota, expected):
    monkeypatch.setenv("TREADLE_NUM_THREADS", setting)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(6)), raising=False)
    monkeypatch.setattr(linux, "quota", lambda: quota)
    monkeypatch.setattr(machine, "cpu_count", linux.cpu_count)
    assert machine.thread_count() == expected


@pytest.mark.parametrize(
    ("levels", "expected"),
    [({"Performance": 8, "Efficiency": 2}, 8), ({"Super": 6, "Performance": 12}, 18), ({}, 5)],
)
def test_a_mac_leaves_out_only_its_efficiency_cores(monkeypatch, levels, expected):
    values = {"hw.nperflevels": len(levels).to_bytes(4, "little")} if levels else {}
    for number, (name, count) in enumerate(levels.items()):
        values[f"hw.perflevel{number}.name"] = name.encode() + b"\0"
        values[f"hw.perflevel{number}.logicalcpu"] = count.to_bytes(4, "little")
    monkeypatch.setattr(macos, "_sysctl", lambda name: values.get(name, b""))
    monkeypatch.setattr(os, "cpu_count", lambda: 5)
    assert macos.cpu_count() == expected


def test_this_machine_is_described(monkeypatch):
    monkeypatch.delenv("TREADLE_NUM_THREADS", raising=False)
    assert 1 <= machine.thread_count() <= os.cpu_count()
    assert 2**28 < machine.memory_bytes() < 2**48
    assert len(machine.processor_name()) > len("CPU")


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5", "5000"])
def test_a_bad_thread_count_is_refused(monkeypatch, setting):
    monkeypatch.setenv("TREADLE_NUM_THREADS", setting)
    with pytest.raises(PluginError, match="TREADLE_NUM_THREADS"):
        machine.thread_count()
