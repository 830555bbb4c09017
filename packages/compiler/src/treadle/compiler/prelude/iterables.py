"""What `enumerate` and `zip` give where a length is known only at run time.

A `for` loop counts up to their `len`, and takes each item by its index.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


class Counted:
    @property
    def length(self) -> Any:
        """For the simulator, in which a call must be awaited."""
        return len(self)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False, repr=False)
class Steps(Counted):
    """A range."""

    start: Any
    stop: Any
    step: Any

    def __len__(self) -> Any:
        return max(-((self.start - self.stop) // self.step), 0)

    def __getitem__(self, at: Any) -> Any:
        return self.start + at * self.step


@dataclass(frozen=True, eq=False, repr=False)
class Enumerated(Counted):
    values: Any
    start: Any

    def __len__(self) -> Any:
        return len(self.values)

    def __getitem__(self, at: Any) -> Any:
        return self.start + at, self.values[at]


@dataclass(frozen=True, eq=False, repr=False)
class Zipped(Counted):
    columns: Any

    def __len__(self) -> Any:
        return min([len(column) for column in self.columns])

    def __getitem__(self, at: Any) -> Any:
        return tuple([column[at] for column in self.columns])


COUNTED = Steps, Enumerated, Zipped
