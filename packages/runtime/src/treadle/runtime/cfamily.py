"""All that a backend for a language of the C family needs of the compiler. It is stable.

Subclass `Dialect`, and give the driver a `CFamilyGenerator` of it. `TYPES` has each scalar `Type`
by its dtype's name, and `to_bits` gives the bits of a launch's param. The members that are marked
"Not stable" depend on the IR or its passes, and so does `Entry.body`. No dialect needs them.
"""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.cfamily.dialect import Dialect, Entry, Variable
from treadle.compiler.ir import TYPES, Type, to_bits
from treadle.runtime.driver import Code, CodeGenerator
from treadle.runtime.execution.programs import stamp_of

__all__ = ["TYPES", "CFamilyGenerator", "Dialect", "Entry", "Type", "Variable", "to_bits"]


class CFamilyGenerator(CodeGenerator):
    """Prints kernels in a dialect. `Code.info["entry"]` is the name of the kernel's function.

    `key` names all that decides the binary, apart from the source of the dialect's own package:
    the target, the compiler's version, and whatever the dialect was made from.
    """

    def __init__(self, dialect: Dialect, key: str) -> None:
        self._dialect = dialect
        self.key = f"{key} {stamp_of(type(dialect))}"

    def generate(self, kernel: ir.Kernel, aliases: tuple[int, ...]) -> Code:
        from treadle.compiler.cfamily.printer import print_kernel

        source = print_kernel(kernel, self._dialect)
        return Code(source.text, {"entry": source.entry.name}, source.shared_bytes)
