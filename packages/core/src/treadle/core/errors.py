"""Every error that Treadle raises. All of them can be pickled."""

from __future__ import annotations

import linecache

Index3 = tuple[int, int, int]


class TreadleError(Exception):
    """The base of Treadle's errors."""


class ArgumentError(TreadleError, ValueError, TypeError):
    """An argument has the wrong type or value."""


class LaunchError(TreadleError):
    """A launch's grid, block or shared memory is malformed or beyond the device's limits."""


class UnsupportedError(TreadleError):
    """The device or the installation lacks what was asked for."""


class LocalMemoryError(UnsupportedError):
    """A kernel's local arrays are larger than its device allows.

    A `Tape` answers it by deriving the backward kernel again, with room for fewer loop trips.
    """


class DeviceNotFoundError(TreadleError):
    """No usable device matches a selector."""


class OutOfMemoryError(TreadleError, MemoryError):
    """An allocation failed, even after cached memory was released."""


class MeshError(TreadleError):
    """A topology or a collective is inconsistent."""


class CompileError(TreadleError):
    """A kernel cannot be compiled. `line` and `column` count from 1, the latter in characters."""

    def __init__(
        self,
        message: str,
        file: str | None = None,
        line: int | None = None,
        column: int | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.file = file
        self.line = line
        self.column = column
        # Read now: the file may change, or be unknown to the process that shows the error.
        self._source_line = linecache.getline(file, line).rstrip() if file and line else ""

    def __str__(self) -> str:
        if not self.file:
            return self.message
        place = ":".join(str(part) for part in (self.file, self.line, self.column) if part)
        return "\n".join([f"{place}: {self.message}", *self._excerpt()])

    def _excerpt(self) -> list[str]:
        code = self._source_line.lstrip()
        if not code:
            return []
        lines = ["    " + code.expandtabs(4)]
        if self.column:
            indent = len(self._source_line) - len(code)
            before = code[: max(self.column - 1 - indent, 0)].expandtabs(4)
            lines.append("    " + " " * len(before) + "^")
        return lines


class KernelError(TreadleError):
    """A thread faulted while a kernel ran: a bad index, a failed assert, a division by zero."""

    def __init__(
        self,
        message: str,
        file: str | None = None,
        line: int | None = None,
        block: Index3 | None = None,
        thread: Index3 | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.file = file
        self.line = line
        self.block = block
        self.thread = thread


class DomainError(TreadleError):
    """An array, event or stream belongs to another runtime or device than the operation's."""

    def __init__(
        self,
        operation: str,
        expected: object,
        actual: object,
        remedy: str = "Copy arrays across with a.to(...), and wait for foreign events on the host.",
    ) -> None:
        # Kept as text, so that the error neither holds a runtime alive nor fails to pickle.
        self.operation = operation
        self.expected = str(expected)
        self.actual = str(actual)
        self.remedy = remedy
        super().__init__(operation, self.expected, self.actual, remedy)

    def __str__(self) -> str:
        text = f"{self.operation}: expected {self.expected}, got {self.actual}. {self.remedy}"
        return text.rstrip()


class PluginError(UnsupportedError):
    """A plugin is unusable. Plugins raise it to say why, and how to mend that."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason, remedy)
        self.reason = reason
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.reason.rstrip('.')}. {self.remedy}" if self.remedy else self.reason
