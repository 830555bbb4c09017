"""One source printer for every language of the C family. A `Dialect` holds what differs."""

from typing import TYPE_CHECKING

from treadle.compiler.cfamily.dialect import Dialect, Entry, Variable

if TYPE_CHECKING:
    from treadle.compiler.cfamily.printer import Source, print_kernel
else:

    def __getattr__(name: str) -> object:
        """The printer loads every pass, which a cache hit does not need."""
        if name not in ("Source", "print_kernel"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from treadle.compiler.cfamily import printer

        return getattr(printer, name)


__all__ = ["Dialect", "Entry", "Source", "Variable", "print_kernel"]
