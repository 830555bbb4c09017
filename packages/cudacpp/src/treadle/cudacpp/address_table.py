"""Ranges of addresses that do not overlap, in their order."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from typing import Generic, Protocol, TypeVar


class Span(Protocol):
    address: int
    nbytes: int


T = TypeVar("T", bound=Span)


class AddressTable(Generic[T]):
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._spans: dict[int, T] = {}

    def add(self, span: T) -> None:
        insort(self._starts, span.address)
        self._spans[span.address] = span

    def remove(self, span: T) -> None:
        del self._starts[bisect_left(self._starts, span.address)]
        del self._spans[span.address]

    def all(self) -> list[T]:
        return [self._spans[start] for start in self._starts]

    def starting_at(self, address: int) -> T | None:
        return self._spans.get(address)

    def holding(self, address: int) -> T | None:
        """The one that holds this address, or else ends at it."""
        index = bisect_right(self._starts, address)
        found = self._spans[self._starts[index - 1]] if index else None
        return found if found and address <= found.address + found.nbytes else None

    def overlapping(self, address: int, nbytes: int) -> list[T]:
        """An empty range counts as one byte."""
        first = max(bisect_right(self._starts, address) - 1, 0)
        last = bisect_left(self._starts, address + max(nbytes, 1))
        near = (self._spans[start] for start in self._starts[first:last])
        return [each for each in near if each.address + max(each.nbytes, 1) > address]
