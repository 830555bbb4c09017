"""What a tape records. Each step can turn the gradients after it into those before it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence, Set

from treadle.core import TreadleError, UnsupportedError
from treadle.grad.storage import Storage, is_float
from treadle.runtime import Array
from treadle.runtime.internal import memory_of


class Step:
    def __init__(self, reads: Sequence[Array], writes: Sequence[Array]) -> None:
        self.reads, self.writes = reads, writes

    def backward(self, storage: Storage, varying: Set[Hashable]) -> None:
        """`varying` has its memories whose contents before it depended on an input."""
        raise NotImplementedError


class Copy(Step):
    """A copy, or with nothing to read, a fill."""

    def backward(self, storage: Storage, varying: Set[Hashable]) -> None:
        (target,) = self.writes
        sources = [
            each for each in self.reads if memory_of(each) in varying and is_float(each.dtype)
        ]
        if sources:
            storage.add(sources[0], storage.take(target))
        else:
            storage.clear(target)


class Upload(Step):
    """Values from the host, which may have been worked out from the arrays that it has read."""

    def backward(self, storage: Storage, varying: Set[Hashable]) -> None:
        if any(memory_of(array) in varying for array in self.reads):
            raise UnsupportedError(
                "Within the tape, an array was read on the host and another then came from there, "
                "which no gradient can follow. Compute with td.xp, or upload before the tape."
            )
        storage.clear(self.writes[0])


class NumpyOperand(Step):
    """An operator's NumPy float, which may have been worked out from the arrays that it reads."""

    def backward(self, storage: Storage, varying: Set[Hashable]) -> None:
        if any(memory_of(array) in varying for array in self.reads):
            raise UnsupportedError(
                "Within the tape, an array was read on the host, as in `a - ndarray`, and an "
                "operator then took a NumPy float, which no gradient can follow. Compute with "
                "td.xp, and upload data with td.asarray before the tape. If the number is a "
                "constant, write float(number)."
            )


class Unknown(Step):
    """Work that has no derivative, which matters only if a gradient must pass it."""

    def __init__(
        self, reads: Sequence[Array], writes: Sequence[Array], error: TreadleError
    ) -> None:
        super().__init__(reads, writes)
        self.error = error

    def backward(self, storage: Storage, varying: Set[Hashable]) -> None:
        raise self.error


class Saved(Step):
    """Bytes that were about to be overwritten, and that an earlier step had read."""

    def __init__(self, array: Array, start: int, contents: Array) -> None:
        super().__init__((), ())
        self.array, self.start, self.contents = array, start, contents

    def restore(self, storage: Storage) -> None:
        storage.restore(self.array, self.start, self.contents)
