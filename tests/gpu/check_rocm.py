from treadle_rocm import devices


def test_discovery(double, monkeypatch, tmp_path):
    files = {
        "dev/kfd": "",
        "sys/module/amdgpu/version": "6.14.14",
        "sys/bus/pci/devices/0000:c1:00.0/unique_id": "00ab",
        "sys/bus/pci/devices/0000:c1:00.0/gpu_busy_percent": "0",
        "sys/bus/pci/devices/0000:c1:00.0/hwmon/hwmon3/temp2_input": "45500",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(devices, "ROOT", tmp_path)
    bare, full = devices.list_devices()
    assert (bare.uuid, bare.utilization, bare.temperature) == (None, None, None)
    assert (full.uuid, full.utilization, full.temperature) == ("GPU-00ab", 0, 45.5)
    assert (full.id, full.pci_id, full.driver_version) == (1, "0000:c1:00.0", "6.14.14")
