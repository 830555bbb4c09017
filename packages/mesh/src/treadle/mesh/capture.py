"""Collectives in a graph. The capture compares the calls, and each replay makes them again."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from treadle.core import DomainError, MeshError, UnsupportedError
from treadle.mesh import arrays
from treadle.mesh.direct import direct_reduction
from treadle.mesh.steps import Step
from treadle.runtime import Array, current_stream
from treadle.runtime.extend import temporary
from treadle.runtime.internal import HostStep, recording, settle

if TYPE_CHECKING:
    from treadle.mesh.groups import Group


class CapturedStep(Step):
    """Agrees with the other members, and so learns the result's shape, but moves no data."""

    is_captured = True

    def __init__(
        self, group: Group, operation: str, body: Callable[..., Any], options: tuple[Any, ...]
    ) -> None:
        super().__init__(group, operation)
        self._body, self._options = body, options
        self._recording: Any = recording.get()

    def take(self, x: Any, name: str = "x") -> Any:
        array = self._of_graph(arrays.as_array(x, name), name)
        self.runtime = array.runtime
        return array

    def take_out(self, out: Any, shape: arrays.Shape | None = None, dtype: Any = None) -> Any:
        taken = super().take_out(out, shape, dtype)
        return None if taken is None else self._of_graph(taken, "out")

    def defer(self, x: Any, shape: arrays.Shape | None = None, dtype: Any = None) -> Any:
        self.finish()
        graph, group, result = self._recording, self.group, None
        if shape is not None:
            dtype = arrays.dtype_named(dtype) if isinstance(dtype, str) else dtype
            result = temporary(graph.runtime, shape, dtype) if self._out is None else self._out
            if self._out is not None:
                self._check_out(shape, dtype)
        x, out = (None if array is None else graph.keep(array) for array in (x, result))
        run: Callable[[], object]
        run = partial(_replay, group, self.operation, self._body, x, out, self._options)
        if self.operation == "all_reduce" and graph.runtime.capabilities.host_memory:
            run = _SmallReduction(group, x, out, self._options[0], run).run
        partners = [None] if self.partners is None else self.partners
        peers = frozenset((group._label, partner) for partner in partners)
        step = HostStep(run, peers, partial(_cancel, group, self.operation))
        graph.add(current_stream(graph.runtime), step)
        return result if result is None or self._out is None else self._given_out

    def _of_graph(self, array: Any, name: str) -> Array:
        if not isinstance(array, Array):
            raise UnsupportedError(
                f"{name} is host data, which a captured collective cannot use. Make it a device "
                "array with td.asarray before the capture, and update that in place."
            )
        if array.runtime is not self._recording.runtime:
            remedy = "A graph belongs to one runtime. Name the device in td.capture(device)."
            expected = f"an array of {self._recording.runtime}"
            raise DomainError(self.operation, expected, f"one of {array.runtime}", remedy)
        return array


class _SmallReduction:
    """A replayed all-reduce in the host's memory, which keeps all that its first run worked out."""

    def __init__(self, group: Group, x: Any, out: Any, op: str, usual: Callable[[], Any]):
        self._group, self._x, self._out, self._op, self._usual = group, x, out, op, usual
        self._plan: tuple[Any, ...] | None = None

    def run(self) -> None:
        if self._plan is None:
            self._usual()
            step = Step(self._group, "all_reduce")
            x = step.staged(step.take(self._x))
            self._plan = direct_reduction(step, x, self._op), x, self._out.numpy(copy=False)
            return
        direct, x, out = self._plan
        if direct is None:
            self._usual()
            return
        with Step(self._group, "all_reduce") as step:
            settle(self._x, False)
            settle(self._out, True)
            direct.run(step, x, out)


def _replay(
    group: Group, operation: str, body: Callable[..., Any], x: Any, out: Any, options: Any
) -> None:
    with Step(group, operation) as step:
        body(step, x, out, *options)


def _cancel(
    group: Group, operation: str, error: BaseException, peers: frozenset[tuple[str, Any]]
) -> None:
    with suppress(MeshError), Step(group, operation) as step:
        step.partners = [partner for _, partner in peers if partner is not None] or None
        step.handle(error)
