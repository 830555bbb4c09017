import asyncio
import dataclasses
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from treadle.core import ArgumentError, Device, DeviceNotFoundError, device, devices, use_device


@pytest.fixture
def machine(offer):
    offer("host", {"name": "Some Xeon", "kind": "cpu"})
    offer("soft", {"name": "llvmpipe", "kind": "software", "priority": 100})
    offer("trace", {"name": "Stepper", "kind": "simulator"})
    offer(
        "card",
        {"name": "Small GPU", "kind": "integrated", "pci_id": "00000000:3B:00.0"},
        {"name": "Big GPU", "kind": "discrete", "uuid": "GPU-12ab", "partition_id": "MIG-77"},
    )


def test_devices_are_listed_best_first(machine):
    assert list(map(str, devices())) == ["card:1", "card:0", "host:0", "soft:0", "trace:0"]
    assert str(device()) == "card:1"


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("card", "card:1"),
        (" CARD:0 ", "card:0"),
        ("gpu-12AB", "card:1"),
        ("12ab", "card:1"),
        ("mig-77", "card:1"),
        ("0000:3b:00.0", "card:0"),
        ("3b:00.0", "card:0"),
        ("xeon", "host:0"),
        ("gpu", "card:1"),
        ("trace", "trace:0"),
    ],
)
def test_selectors(machine, selector, expected):
    assert str(device(selector)) == expected


@pytest.mark.parametrize("selector", ["card:2", "card:", "card:-1", "radeon", "3c:00.0"])
def test_a_selector_with_no_match_lists_the_choices(machine, selector):
    with pytest.raises(DeviceNotFoundError, match=r"card:1 \(Big GPU\)"):
        device(selector)


@pytest.mark.parametrize("selector", [0, "", "  ", ["card"]])
def test_what_is_no_selector(machine, selector):
    with pytest.raises(ArgumentError, match="must be a Device or a selector"):
        device(selector)


def test_naming_a_backend_imports_no_other(machine):
    device("host")
    assert [name for name in sys.modules if "fake_plugin" in name] == ["fake_plugin_host"]


def test_an_unusable_backend_says_why(install):
    install("card", "@hookimpl\ndef treadle_devices(): raise PluginError('no driver', 'Get one.')")
    with pytest.raises(DeviceNotFoundError, match=r"no driver\. Get one\."):
        device("card")


def test_a_simulator_is_never_the_default(offer):
    offer("trace", {"kind": "simulator"})
    with pytest.raises(DeviceNotFoundError, match="no default device"):
        device()


def test_the_environment_sets_the_default(machine, monkeypatch):
    monkeypatch.setenv("TREADLE_DEVICE", "Soft")
    assert str(device()) == "soft:0"
    monkeypatch.setenv("TREADLE_DEVICE", "absent")
    with pytest.raises(DeviceNotFoundError, match="TREADLE_DEVICE is 'absent'"):
        device()
    with use_device("host"):
        assert str(device()) == "host:0"


def test_use_device_nests_and_survives_an_exception(machine):
    with use_device("host") as outer:
        with pytest.raises(KeyError), use_device("soft"):
            assert str(device()) == "soft:0"
            raise KeyError
        assert device() is outer
    assert str(device()) == "card:1"


def test_use_device_stays_in_its_thread_and_task(machine):
    async def task(selector):
        with use_device(selector):
            await asyncio.sleep(0)
            return str(device())

    async def both():
        return await asyncio.gather(task("host"), task("soft"))

    assert asyncio.run(both()) == ["host:0", "soft:0"]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with use_device("host"):
            assert str(pool.submit(device).result()) == "card:1"


def test_refresh_takes_new_readings(install):
    install(
        "card",
        """
        readings = iter([40, 70])
        @hookimpl
        def treadle_devices(): return [Device(0, "", "card", temperature=next(readings))]
        """,
    )
    readings = [devices(refresh=refresh)[0].temperature for refresh in (False, False, True)]
    assert readings == [40, 40, 70]


def test_a_device_is_a_frozen_record_equal_by_backend_and_id():
    first = Device(id=0, name="dev", backend="cuda", memory_mb=8192, compute_units=8)
    assert len({first, Device(0, "renamed", "cuda")}) == 1
    assert first not in (Device(1, "dev", "cuda"), Device(0, "dev", "rocm"), "cuda:0")
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.id = 1
    with pytest.raises(ArgumentError, match="kind"):
        Device(0, "dev", "cuda", kind="fast")
