"""The back end and its code generator, neither of which needs OpenCL to be installed."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.limits import require_within
from treadle.core import ArgumentError, Device, UnsupportedError
from treadle.runtime.driver import Backend, Code, CodeGenerator, Driver, LocalMemoryError
from treadle_opencl.features import ARCHITECTURES, SOUND_POCL_VERSION, Features

# CPU drivers keep a block's local arrays on a worker's stack, and crash if that overflows.
_CPU_LOCAL_BYTES = 2**20


class OpenCLGenerator(CodeGenerator):
    def __init__(self, features: Features, compiler: str = "") -> None:
        self.features = features
        self.key = f"opencl {compiler} {features}"

    def generate(self, kernel: ir.Kernel, aliases: tuple[int, ...]) -> Code:
        from treadle.compiler.cfamily import print_kernel
        from treadle.compiler.passes.lowering.regions import is_plain
        from treadle_opencl.dialect import OpenCL

        features = self.features
        values = (*ir.assigned(kernel.body), *ir.expressions(kernel.body))
        if not features.float64 and any(value.type is ir.F64 for value in values):
            raise UnsupportedError(
                f"Kernel {kernel.name} uses float64, which this OpenCL device lacks. "
                "Use float32, or another device."
            )
        source = print_kernel(kernel, OpenCL(features, kernel.block))
        entry = source.entry
        if "fence" in entry.uses and not features.fence:
            raise UnsupportedError(
                f"Kernel {kernel.name} uses a fence, which this OpenCL device applies only within "
                "a block. Split the kernel there into two launches, or use another device."
            )
        # A pointer and an offset for each buffer; the dynamic shared memory and its size.
        parameter_bytes = 16 * len(kernel.buffers) + sum(p.type.size for p in kernel.params) + 12
        what, remedy = "bytes of arguments", "Pass fewer."
        require_within(kernel, what, parameter_bytes, features.parameter_bytes, remedy)
        what, remedy = "bytes of constant arrays", "Pass the largest as an argument."
        require_within(kernel, what, source.constant_bytes, features.constant_bytes, remedy)
        if features.is_cpu:
            what, remedy = "bytes of local arrays in a block", "Use smaller arrays or blocks."
            needed = source.local_bytes * kernel.threads
            require_within(kernel, what, needed, _CPU_LOCAL_BYTES, remedy, LocalMemoryError)
        options = ["-w"]
        if features.rounds_division:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if entry.uses & {"fence", "warp"}:
            options.append(f"-cl-std={features.language}")
        info = {
            "entry": entry.name,
            "options": " ".join(options),
            "takes_shared_bytes": "shared_bytes" in entry.uses,
            "takes_dynamic_shared": entry.dynamic_shared is not None,
            # PoCL caches its own builds, and would compile a second variant to give a binary.
            "from_source": features.pocl_version > 0,
            "at_risk": 0 < features.pocl_version < SOUND_POCL_VERSION and not is_plain(entry.body),
        }
        return Code(source.text, info, source.shared_bytes)


class OpenCLBackend(Backend):
    def generator(self, architecture: str | None) -> CodeGenerator:
        if architecture not in ARCHITECTURES:
            known = ", ".join(f"opencl:{name}" if name else "opencl" for name in ARCHITECTURES)
            raise ArgumentError(f"There is no target opencl:{architecture}. Choose from {known}.")
        return OpenCLGenerator(ARCHITECTURES[architecture])

    def open(self, device: Device) -> Driver:
        from treadle_opencl.devices import native_devices, require_same_process
        from treadle_opencl.driver import OpenCLDriver

        require_same_process()
        return OpenCLDriver(native_devices()[device.id])
