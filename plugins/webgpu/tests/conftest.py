import os

import pytest

from treadle import core


@pytest.fixture(scope="session")
def device():
    try:
        return core.device("webgpu")
    except core.DeviceNotFoundError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def driver(device):
    from treadle_webgpu.backend import WebGpuBackend

    return WebGpuBackend().open(device)
