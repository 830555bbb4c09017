"""CUDA's driver and NVML, for a whole H100 and a MIG partition of an A100."""

import enum
import sys
import uuid
from types import SimpleNamespace

import host
from cupy_double import members

CARDS = [
    SimpleNamespace(name="Stand-in H100", capability=(9, 0), pci="0000:C0:00.0", partition=None),
    SimpleNamespace(name="Stand-in A100", capability=(8, 0), pci="0000:C1:00.0", partition=(7, 0)),
]
visible = [0, 1]  # as CUDA_VISIBLE_DEVICES would give them
driver_version = 13000


def identity(card, whole=False):
    """It has zero bytes, as real ones may."""
    return uuid.UUID(int=(0xAB << 120) + 16 * card + bool(CARDS[card].partition and not whole))


class Driver:
    """cuda.bindings.driver"""

    CUDA_VERSION = 13000

    class CUdevice_attribute(enum.IntEnum):
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
        CU_DEVICE_ATTRIBUTE_INTEGRATED = 18
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76

    def cuInit(Flags):
        return (0 if visible else 100,)

    def cuDriverGetVersion():
        return 0, driver_version

    def cuDeviceGetCount():
        return 0, len(visible)

    def cuDeviceGet(ordinal):
        return 0, visible[ordinal]

    def cuDeviceGetName(length, dev):
        return 0, f"{CARDS[dev].name}\0".encode().ljust(length)

    def cuDeviceGetPCIBusId(length, dev):
        return 0, f"{CARDS[dev].pci}\0".encode().ljust(length)

    def cuDeviceGetUuid(dev):
        return 0, identity(dev)

    def cuDeviceTotalMem(dev):
        return 0, 8 << 30

    def cuDeviceGetAttribute(attrib, dev):
        return 0, {16: 4, 18: 0, 75: CARDS[dev].capability[0], 76: CARDS[dev].capability[1]}[attrib]


class NVMLError(Exception):
    pass


class Nvml:
    """pynvml"""

    NVMLError = NVMLError
    NVML_TEMPERATURE_GPU = 0

    def nvmlInit():
        pass

    def nvmlShutdown():
        pass

    def nvmlSystemGetDriverVersion():
        return "580.65"

    def nvmlDeviceGetHandleByPciBusId(pciBusId):
        return [card.pci for card in CARDS].index(pciBusId.upper())

    def nvmlDeviceGetHandleByUUID(uuid):
        return {f"MIG-{identity(n)}": card.partition for n, card in enumerate(CARDS)}[uuid]

    def nvmlDeviceGetUUID(handle):
        return f"GPU-{identity(handle, whole=True)}"

    def nvmlDeviceGetUtilizationRates(handle):
        if CARDS[handle].partition:
            raise NVMLError(3)
        return SimpleNamespace(gpu=12)

    def nvmlDeviceGetTemperature(handle, sensor):
        return 40 + handle

    def nvmlDeviceGetGpuInstanceId(device):
        return device[0]

    def nvmlDeviceGetComputeInstanceId(device):
        return device[1]


class Pathfinder:
    """cuda.pathfinder"""

    def load_nvidia_dynamic_lib(libname):
        return SimpleNamespace(abs_path=libname)

    def find_nvidia_header_directory(libname):
        return None


def _keep_for_sm_80(generator):
    """Kernels run as sm_90, but the real NVRTC is to see what an A100 would be given too."""
    generate = generator.generate

    def both(self, kernel, aliases):
        code = generate(self, kernel, aliases)
        if "verbatim" not in code.info:
            differs = "e4m3" in code.text
            host.keep(
                (generate(generator(80), kernel, aliases) if differs else code).text, ".sm_80"
            )
        return code

    generator.generate = both


def install():
    from treadle_cuda import backend, devices

    _keep_for_sm_80(backend.CudaGenerator)
    devices.require_driver = lambda: None
    host.module("cuda.bindings.driver", members(Driver))
    sys.modules["cuda.bindings.runtime"] = None  # PyTorch would import it, and it the real driver
    host.module("cuda.pathfinder", members(Pathfinder))
    host.module("pynvml", members(Nvml, NVMLError))
