"""One source printer for every language of the C family. A `Dialect` holds what differs."""

from treadle.compiler.cfamily.dialect import Dialect, Entry, Variable
from treadle.compiler.cfamily.printer import Source, print_kernel

__all__ = ["Dialect", "Entry", "Source", "Variable", "print_kernel"]
