"""Work on the host that other threads or processes take part in, such as a collective."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple


class HostStep(NamedTuple):
    """A step of a graph for which `peers` wait. `cancel` tells some of them that it will not run.

    Otherwise they would take the next replay's step for this one.
    """

    run: Callable[[], object]
    peers: frozenset[Hashable]
    cancel: Callable[[BaseException, frozenset[Any]], object]

    def __call__(self) -> None:
        self.run()


def cancel_steps(rest: Iterable[object], error: BaseException, failed: object) -> None:
    """Tells each peer once, at its next step. Those of the step that `failed` know already."""
    told = failed.peers if isinstance(failed, HostStep) else frozenset()
    for step in rest:
        if isinstance(step, HostStep) and step.peers - told:
            step.cancel(error, step.peers - told)
            told |= step.peers
