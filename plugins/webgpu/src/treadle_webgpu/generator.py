"""The WGSL generator. Its passes are imported only when a kernel is not in the cache."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.runtime.driver import Code, CodeGenerator
from treadle_webgpu.layout import Features


class Generator(CodeGenerator):
    specializes_on_aliases = True  # drivers assume that two bindings never overlap

    def __init__(self, features: Features) -> None:
        self.features = features
        self.key = f"wgsl {features}"

    def generate(self, kernel: ir.Kernel, aliases: tuple[int, ...]) -> Code:
        from treadle_webgpu.wgsl import generate

        return generate(kernel, aliases, self.features)
