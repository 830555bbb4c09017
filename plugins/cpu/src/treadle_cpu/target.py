"""The processor that code is generated for."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from treadle.core import UnsupportedError


class Target(NamedTuple):
    """An LLVM target. `features` lists at least those that the generator asks about."""

    triple: str
    cpu: str
    features: str

    @property
    def key(self) -> str:
        """Tells apart all that can change the machine code for one LLVM text."""
        return f"{llvmlite.__version__} {self.triple} {self.cpu} {self.features}"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def gathers_quickly(self) -> bool:
        """With AVX2's instruction. On its first processors, separate loads are quicker."""
        return self.vector_bytes == 32 and self.cpu not in ("haswell", "bdver4", "znver1", "znver2")

    @property
    def has_vnni(self) -> bool:
        """The dot product of unsigned with signed bytes, on its widest vectors."""
        return self.has("avx512vnni" if self.vector_bytes == 64 else "avxvnni")

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.has("neon")


_X86 = "x86_64-unknown-linux-gnu"
_AVX2 = "+avx2,+f16c,+fma"
TARGETS = {
    "avx512": Target(_X86, "x86-64-v4", f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"),
    "avx2": Target(_X86, "x86-64-v3", _AVX2),
    "sse4": Target(_X86, "x86-64-v2", "+sse4.2"),
    "neon": Target("aarch64-unknown-linux-gnu", "generic", "+neon"),
}


def host_target() -> Target:
    """This processor, or the lesser one that TREADLE_CPU_TARGET names."""
    return _host_target(os.environ.get("TREADLE_CPU_TARGET", "").lower())


@functools.cache
def _host_target(name: str) -> Target:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them
        features = ""
    host = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    if host.triple.startswith(("aarch64", "arm64")):
        from numpy._core._multiarray_umath import __cpu_features__ as found

        # LLVM lists few of Arm's features, and on some systems none. With SVE it would vectorise
        # a thread's own loop with scalable vectors, and can then abort.
        features += ",+neon,-sve" + ",+dotprod" * found["ASIMDDP"]
        host = host._replace(features=features.lstrip(","))
    if name in ("", "native"):
        return host
    runnable = [
        known
        for known, target in TARGETS.items()
        if all(host.has(feature[1:]) for feature in target.features.split(","))
    ]
    if name not in runnable:
        raise UnsupportedError(
            f"TREADLE_CPU_TARGET is {name!r}, but this processor runs only "
            f"{', '.join(['native', *runnable])}. Choose one of those, or unset it."
        )
    return TARGETS[name]._replace(triple=host.triple)
