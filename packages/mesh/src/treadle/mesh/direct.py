"""The all-reduce of a small array, whose time goes on round trips and on Python, not on bytes."""

from __future__ import annotations

import contextvars
from typing import Any

import numpy as np

from treadle.mesh import agreement, native, reductions
from treadle.mesh.communicator import DATA
from treadle.mesh.steps import Step
from treadle.runtime.internal import HostArray

_KEPT = 256  # for each group


def direct_reduction(step: Step, x: Any, op: str) -> DirectReduction | None:
    """The group's own for this call, unless `x` is too large."""
    kept = step.group._direct
    key = x.shape, x.dtype, op if isinstance(op, str) else None, step.runtime is None
    direct = kept.get(key)
    if direct is None and DirectReduction.suits(step, x.nbytes):
        if len(kept) == _KEPT:
            kept.clear()
        direct = kept[key] = DirectReduction(step, x, op)
    return direct


class DirectReduction:
    """Each member sends its whole array to every other, and combines them all itself.

    The smallest travel inside the headers. This holds all that one shape, dtype and op decide,
    so that a repeated call only agrees, moves and combines.
    """

    def __init__(self, step: Step, x: Any, op: str) -> None:
        link, inbox = step.host, step.group._inbox
        self.dtype = reductions.result_dtype(x.dtype, op)
        self._op, self._call = op, step.call(step.operation, x, op)
        self._rank = link.rank
        self._quiet = contextvars.Context()  # far cheaper to enter than np.errstate
        self._quiet.run(np.seterr, all="ignore")
        rows = link.scratch(x.nbytes, np.dtype(np.uint8))
        self._rows = rows.reshape(-1)
        self._values = [np.ndarray(x.shape, x.dtype, row) for row in rows]
        self._receives = [(link.ranks[peer], rows[peer]) for peer in link.others]
        if inbox is not None and x.nbytes <= agreement.HALF:
            self._receives = []
            for peer, (_, header) in zip(link.others, inbox, strict=True):
                self._values[peer] = np.ndarray(x.shape, x.dtype, header, agreement.HALF)

    @staticmethod
    def suits(step: Step, nbytes: int) -> bool:
        """The answer is the same on all members that agree on the call."""
        group, communicator = step.group, step.job.communicator
        if group._inbox is not None and nbytes <= agreement.HALF:
            return True
        room = min(communicator.piece_bytes // group.size, communicator.message_bytes)
        return 0 < nbytes <= room and group.size > 1 and group._backend == communicator.name

    def run(self, step: Step, x: HostArray, out: HostArray) -> None:
        """`out` may overlap `x` in any way."""
        if self._receives:
            step.agree_on(self._call)
            data = x.ravel().view(np.uint8)
            if own := native.collectives_of(step.host, self._rows.size):
                own.all_gather(data, self._rows, step.job.timeout)
            else:
                sends = [(rank, data) for rank, _ in self._receives]
                step.job.communicator.exchange(sends, self._receives, DATA, step.job.timeout)
        else:
            step.agree_on(self._call, x.tobytes())
        values = self._values.copy()
        if self._rank < 2:
            values[self._rank] = x
        else:
            values[self._rank][...] = x
        self._quiet.run(reductions.combine, values, out, self._op)
