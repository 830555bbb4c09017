"""Graphs: work that is recorded once and replayed many times."""

from __future__ import annotations

import heapq
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from treadle.core import ArgumentError, Device, DomainError, UnsupportedError
from treadle.core.scopes import needs_with
from treadle.runtime.arrays import transfers
from treadle.runtime.arrays.array import Array, allocate
from treadle.runtime.execution import context, failures, host_work
from treadle.runtime.execution.events import CAPTURED, Event, new_event
from treadle.runtime.execution.host_steps import cancel_steps
from treadle.runtime.execution.memory import Allocation, BufferView, Lease
from treadle.runtime.execution.runtime import Runtime, runtime_for
from treadle.runtime.execution.scheduler import BoundLaunch
from treadle.runtime.execution.streams import Declined, Stream
from treadle.runtime.formats.layout import Layout
from treadle.runtime.launch import printing

Action = BoundLaunch | Callable[[], object]


class Node:
    """Part of a graph, which other parts can be placed after."""

    def __init__(self, number: int, actions: list[Action]) -> None:
        self._number = number
        self._actions = actions
        self._successors: set[Node] = set()


class Recording:
    """Collects what is submitted in a capture, from every stream, in order."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.actions: list[Action] = []
        self.has_ended = False
        self._leases: dict[Allocation, object] = {}  # of the temporaries
        self._spare: defaultdict[int, list[Allocation]] = defaultdict(list)
        self._unwritten: set[Allocation] = set()

    def lease(self, layout: Layout) -> tuple[Allocation, Lease]:
        """Captured work runs in order, so a temporary that was dropped can serve a later step."""
        if self._spare[layout.span]:
            allocation = self._spare[layout.span].pop()
            self._unwritten.add(allocation)
        else:
            fresh = allocate(self.runtime, layout)
            allocation = fresh._allocation
            self._leases[allocation] = fresh._lease
        recording = weakref.ref(self)

        def give_back(allocation: Allocation, lease: object) -> None:
            if (alive := recording()) is not None:
                alive._spare[allocation.nbytes].append(allocation)

        tenancy = Lease()
        weakref.finalize(tenancy, give_back, allocation, self._leases[allocation])
        return allocation, tenancy

    def add(self, stream: Stream, *actions: Action) -> Event:
        if self.has_ended:
            raise UnsupportedError(
                "This task began inside a capture that has ended, so its work would never run. "
                "Await it within the `with td.capture()` block, or start it outside."
            )
        if stream.runtime is not self.runtime:
            remedy = "A graph belongs to one runtime. Name the device in td.capture(device)."
            raise DomainError("capture", f"work on {self.runtime}", f"{stream.runtime}", remedy)
        self.actions += [self._kept(a) if isinstance(a, BoundLaunch) else a for a in actions]
        return new_event(stream, CAPTURED)

    def keep(self, array: BufferView) -> Array:
        """The view for a step to hold. It has the memory of a temporary, but not its array."""
        lease = self._leases.get(array._allocation, array._lease)
        return Array._over(array._layout, array._allocation, lease, array._offset)

    def _kept(self, run: BoundLaunch) -> BoundLaunch:
        keep = self.keep
        buffers = [keep(a) for a in run.buffers]
        arguments = {n: keep(a) if isinstance(a, Array) else a for n, a in run.arguments.items()}
        _, reads, writes, overwrites = run.step()
        # A failure of the memory's last tenant is not this one's.
        is_new = len(writes) == 1 and writes[0] in self._unwritten and writes[0] not in reads
        self._unwritten.difference_update(writes)
        return run._replace(buffers=buffers, overwrites=overwrites or is_new, arguments=arguments)


class Graph:
    """Launches, copies, fills and host callbacks. It keeps their arrays alive.

    Nodes run one after another: in the order of their dependencies, and else in the order added.
    """

    def __init__(self, device: Runtime | Device | str | None = None) -> None:
        self.runtime = runtime_for(device)
        self._nodes: list[Node] = []
        self._plan: list[_Batch | Action] | None = None
        self._calls_host = False

    def add(
        self, work: Callable[..., object], *args: Any, after: Iterable[Node] | Node = ()
    ) -> Node:
        """A node of all that `work(*args)` submits, such as `kernel[grid, block]` or `a.fill`."""
        earlier = self._own(after)
        with _recording(self.runtime) as recording:
            _callable(work)(*args)
        return self._append(recording.actions, earlier)

    def add_host(
        self, callback: Callable[[], object], *, after: Iterable[Node] | Node = ()
    ) -> Node:
        """A node that calls `callback` in the replaying thread, after the nodes before it."""
        return self._append([_callable(callback)], self._own(after))

    def add_dependency(self, first: Node, then: Node) -> None:
        """Makes `then` run after `first`."""
        self._own((first, then))
        pending, seen = [then], {then}
        while pending:
            found = pending.pop()._successors - seen
            seen |= found
            pending += found
        if first in seen:
            raise ArgumentError(
                f"Node {first._number} already depends on node {then._number}, so this dependency "
                "would make a cycle. Split the work into more nodes."
            )
        first._successors.add(then)
        self._plan = None

    def replay(self, stream: Stream | None = None) -> Event:
        """Submits the graph. The event answers for all of it."""
        stream = self.runtime._stream() if stream is None else stream
        if not isinstance(stream, Stream) or stream.runtime is not self.runtime:
            remedy = "Make one with graph.runtime.create_stream()."
            raise DomainError("replay", f"a stream of {self.runtime}", repr(stream), remedy)
        recording = context.recording.get()
        if recording is not None:
            return recording.add(stream, *self._actions())
        if self._plan is None:
            self._calls_host = any(map(callable, self._actions()))
            self._plan = self._make_plan()
        try:
            tool = context.tool.get()
            if not self._calls_host:
                return self._submit(self._actions() if tool else self._plan, stream, tool)
            with stream:
                return self._submit(self._actions() if tool else self._plan, stream, tool)
        except Exception:
            self.runtime._drain_after_error()
            raise

    def __len__(self) -> int:
        """How many launches, copies, fills and callbacks a replay runs."""
        return sum(len(node._actions) for node in self._nodes)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Graph of {len(self)} steps on {self.runtime.device}>"

    def _submit(
        self, plan: Iterable[_Batch | Action], stream: Stream, tool: context.Tool | None
    ) -> Event:
        events: list[Event] = []
        rest, part, called = iter(plan), None, None
        try:
            for part in rest:
                if isinstance(part, _Batch):
                    events += part.submit(stream)
                elif isinstance(part, BoundLaunch) and tool and part.binary.kind == "kernel":
                    events.append(tool(part, stream))
                elif isinstance(part, BoundLaunch):
                    events.append(printing.submit(stream, part))
                else:
                    if events:
                        joined_event(stream, events).wait()
                    else:
                        stream._drain()
                    events, called = [], part
                    part()
                    called = None
        except BaseException as error:
            cancel_steps([part, *rest], error, called)
            raise
        return joined_event(stream, events) if events else transfers.nothing(stream)

    def _own(self, nodes: Iterable[Node] | Node) -> list[Node]:
        listed = list(nodes) if isinstance(nodes, Iterable) else [nodes]
        for node in listed:
            if (
                not isinstance(node, Node)
                or node not in self._nodes[node._number : node._number + 1]
            ):
                raise ArgumentError(f"{node!r} is not a node that this graph's `add` returned.")
        return listed

    def _append(self, actions: list[Action], earlier: list[Node]) -> Node:
        node = Node(len(self._nodes), actions)
        for other in earlier:
            other._successors.add(node)
        self._nodes.append(node)
        self._plan = None
        return node

    def _actions(self) -> Iterator[Action]:
        waiting = [0] * len(self._nodes)
        for node in self._nodes:
            for successor in node._successors:
                waiting[successor._number] += 1
        ready = [number for number, count in enumerate(waiting) if not count]
        while ready:
            node = self._nodes[heapq.heappop(ready)]
            yield from node._actions
            for successor in node._successors:
                waiting[successor._number] -= 1
                if not waiting[successor._number]:
                    heapq.heappush(ready, successor._number)

    def _make_plan(self) -> list[_Batch | Action]:
        plan: list[_Batch | Action] = []
        for is_batch, actions in itertools.groupby(self._actions(), _needs_no_host):
            if is_batch:
                plan.append(
                    _Batch(self.runtime, [a for a in actions if isinstance(a, BoundLaunch)])
                )
            else:
                plan += actions
        return plan


class _Batch:
    """Launches that the scheduler may take as one."""

    def __init__(self, runtime: Runtime, runs: list[BoundLaunch]) -> None:
        self.runs = runs
        self.steps = [run.step() for run in runs]
        writes = dict.fromkeys(a for _, _, written, _ in self.steps for a in written)
        self.reads = list({a: 0 for _, read, _, _ in self.steps for a in read if a not in writes})
        self.writes = list(writes)
        self.allocations = self.reads + self.writes
        self.label = ("graph", "graph", {"steps": len(runs)})
        self.last: Event | None = None
        is_fallible = any(run.binary.fallible for run in runs)
        self.waits_for_last = is_fallible and not runtime._scheduler.queues_replays
        with runtime._lock:
            self.built = runtime._scheduler.build_graph(runs)

    def submit(self, stream: Stream) -> list[Event]:
        if host_work.unfinished:
            host_work.finish_writes(self.allocations)
        if len(stream._pending) >= stream._next_check:
            stream._keep_up()
        if self.waits_for_last and self.last is not None:
            self.last._finish()
        with stream.runtime._lock:
            if stream.runtime._scheduler.needs_reset:
                stream.runtime._reset()
            if self.built is not None and not self._is_poisoned():

                def replay() -> int | None:
                    if self.last is not None:
                        stream._follow(self.last)
                    return stream._queue.replay(self.built)

                with suppress(Declined):
                    event = stream._submit(replay, self.steps, self.reads, self.writes, self.label)
                    event._keeps = self.built if event._position else None
                    self.last = event
                    return [event]
        return [stream._launch(run) for run in self.runs]

    def _is_poisoned(self) -> bool:
        return bool(failures.unseen) and any(map(failures.poisoning, self.allocations))


@needs_with("td.capture")
@contextmanager
def capture(device: Runtime | Device | str | None = None) -> Iterator[Graph]:
    """Records the block's launches, copies, fills and library operations, and runs none of them."""
    context.refuse_in_capture("start another capture")
    graph = Graph(device)
    with _recording(graph.runtime) as recording:
        yield graph
    graph._append(recording.actions, [])


@contextmanager
def _recording(runtime: Runtime) -> Iterator[Recording]:
    recording = Recording(runtime)
    token = context.recording.set(recording)
    try:
        with runtime._stream():
            yield recording
    finally:
        recording.has_ended = True
        context.recording.reset(token)


def _needs_no_host(action: Action) -> bool:
    return isinstance(action, BoundLaunch) and not action.binary.prints


def _callable(work: Any) -> Callable[..., object]:
    if not callable(work):
        raise ArgumentError(
            f"A node needs something to call, such as kernel[grid, block]: {work!r}"
        )
    return work  # type: ignore[no-any-return]


def joined_event(stream: Stream, events: list[Event]) -> Event:
    """An event that is done with the last of these, and has the failures of them all."""
    if len(events) == 1:
        return events[0]
    event = stream._point(False)
    event._parts = events
    return event
