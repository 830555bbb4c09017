"""Records what the runtime does, as a trace for Perfetto and as a table."""

from __future__ import annotations

import json
import logging
import os
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.core import ArgumentError
from treadle.core.scopes import needs_with
from treadle.core.text import format_bytes, format_seconds, format_table
from treadle.runtime.execution import context, streams, tracing

if TYPE_CHECKING:
    from treadle.runtime.execution.events import Event
    from treadle.runtime.execution.memory import MemoryStats
    from treadle.runtime.execution.runtime import Runtime
    from treadle.runtime.execution.streams import Stream

_log = logging.getLogger("treadle.profile")
_HOST = "host"


class Span(NamedTuple):
    """One piece of work. `start` is in seconds from the start of the profile."""

    kind: str
    name: str
    device: str
    track: str
    start: float
    seconds: float
    details: Mapping[str, Any]


class Profile:
    """What `td.profile` saw. It is complete once the `with` block has ended."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._memory: list[tuple[float, str, int, MemoryStats]] = []

    def table(self) -> str:
        """A row for each kernel, and for each kind of copy or compile, the costliest first."""
        groups: dict[tuple[str, str, str], list[float]] = defaultdict(list)
        for span in self.spans:
            groups[span.name, span.kind, span.device].append(span.seconds)
        if not groups:
            return "The profile saw no work."
        whole = sum(span.seconds for span in self.spans) or 1
        rows = [
            [
                *labels,
                str(len(times)),
                f"{sum(times) / whole:.0%}",
                *(format_seconds(f(times)) for f in (sum, statistics.median, min, max)),
            ]
            for labels, times in sorted(groups.items(), key=lambda group: -sum(group[1]))
        ]
        figures = ["calls", "share", "total", "median", "min", "max"]
        lines = [format_table(["name", "kind", "device", *figures], rows, right=figures)]
        peaks: dict[tuple[str, int], int] = defaultdict(int)
        for _, device, domain, stats in self._memory:
            peaks[device, domain] = max(peaks[device, domain], stats.in_use)
        lines += [f"Most memory in use on {d}: {format_bytes(n)}" for (d, _), n in peaks.items()]
        return "\n".join(lines)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the Trace Event Format, which ui.perfetto.dev opens."""
        trace = {"traceEvents": list(self._trace_events()), "displayTimeUnit": "ns"}
        with open(path, "w", encoding="utf-8") as file:
            json.dump(trace, file, default=str)

    def _trace_events(self) -> Iterator[dict[str, Any]]:
        """Each device is shown as a process, and each stream as a thread."""
        devices = {span.device for span in self.spans} | {sample[1] for sample in self._memory}
        pids = {device: pid for pid, device in enumerate(sorted(devices), 1)}
        tracks = dict.fromkeys((span.device, span.track) for span in self.spans)
        tids = {track: tid for tid, track in enumerate(tracks, len(pids) + 1)}
        for device, pid in pids.items():
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": device}}
        for (device, track), tid in tids.items():
            place = {"pid": pids[device], "tid": tid}
            yield {"ph": "M", "name": "thread_name", **place, "args": {"name": track}}
        for span in self.spans:
            start, end = (round(t * 1e9) for t in (span.start, span.start + span.seconds))
            yield {
                "ph": "X",
                "name": span.name,
                "cat": span.kind,
                "pid": pids[span.device],
                "tid": tids[span.device, span.track],
                "ts": start / 1e3,
                "dur": (end - start) / 1e3,
                "args": dict(span.details),
            }
        for moment, device, domain, stats in self._memory:
            yield {
                "ph": "C",
                "name": f"memory of domain {domain}",
                "pid": pids[device],
                "ts": round(moment * 1e6, 3),
                "args": {"in_use": stats.in_use, "reserved": stats.reserved},
            }


class _Recorder:
    """The runtime's observer. It only takes notes, since a runtime's lock may be held."""

    def __init__(self, result: Profile) -> None:
        self._result = result
        self._origin = time.perf_counter()
        self._submitted: list[tuple[Span, Event, Event]] = []
        self._ranges = _range_openers()
        self._thread = threading.local()

    @contextmanager
    def span(self, kind: str, name: str) -> Iterator[None]:
        with ExitStack() as stack:
            for open_range in self._ranges:
                stack.enter_context(open_range(f"{kind} {name}"))
            self._thread.entered = time.perf_counter() - self._origin
            yield

    def work(
        self,
        kind: str,
        name: str,
        stream: Stream,
        start: Event,
        end: Event,
        details: Mapping[str, Any],
    ) -> None:
        submitted = getattr(self._thread, "entered", 0.0)
        span = Span(kind, name, str(stream.device), f"stream {stream.id}", submitted, 0, details)
        self._submitted.append((span, start, end))

    def host(
        self, kind: str, name: str, start: float, end: float, details: Mapping[str, Any]
    ) -> None:
        track = threading.current_thread().name
        start = max(start, self._origin)
        span = Span(kind, name, _HOST, track, start - self._origin, end - start, details)
        self._result.spans.append(span)

    def memory(self, runtime: Runtime, stats: MemoryStats) -> None:
        moment = time.perf_counter() - self._origin
        self._result._memory.append((moment, str(runtime.device), runtime.allocation_domain, stats))

    def finish(self) -> None:
        """Waits for the work, and moves its times from each device's clock to the host's."""
        by_runtime: dict[Runtime, list[tuple[Span, Event, Event]]] = defaultdict(list)
        for work in self._submitted:
            by_runtime[work[1].runtime].append(work)
        for works in by_runtime.values():
            starts = [start.elapsed_since(works[0][1]) for _, start, _ in works]
            # Nothing starts before it is submitted, and work on an idle stream starts just then.
            shift = max(work[0].start - start for work, start in zip(works, starts, strict=True))
            free_from: dict[str, float] = {}
            for (span, start, end), on_device in zip(works, starts, strict=True):
                # A coarse clock may make neighbours overlap, which viewers reject.
                begins = max(on_device + shift, free_from.get(span.track, 0.0))
                seconds = max(end.elapsed_since(start), 0.0)
                free_from[span.track] = begins + seconds
                self._result.spans.append(span._replace(start=begins, seconds=seconds))
        self._result.spans.sort(key=lambda span: span.start)


@needs_with("td.profile")
@contextmanager
def profile(path: str | os.PathLike[str] | None = None, *, table: bool = True) -> Iterator[Profile]:
    """Records the kernels, copies, compiles and memory of every thread, inside a `with` block.

    At the end it waits for the work, writes a trace to `path` and prints a table, even after an
    exception. If `nvtx` or `tracy_client` is installed, each submission is a range there too.
    """
    context.refuse_in_capture("start a profile")
    if path is not None:
        path = _writable(path)
    for stream in list(streams.busy):  # earlier work would hold the first kernels back
        stream._drain()
    result = Profile()
    recorder = _Recorder(result)
    tracing.observers.append(recorder)
    try:
        yield result
    finally:
        tracing.observers.remove(recorder)
        recorder.finish()
        if path is not None:
            result.save(path)
            _log.info("wrote %d spans to %s", len(result.spans), path)
        if table:
            print(result.table())


def _writable(path: str | os.PathLike[str]) -> str:
    """Fails now, and not after the long run that was to be profiled."""
    try:
        path = os.path.abspath(os.path.expanduser(path))
        open(path, "a").close()
    except (OSError, TypeError) as error:
        raise ArgumentError(
            f"Cannot write a trace to {path!r}: {error}. Name a file in a folder that exists."
        ) from None
    return path


def _range_openers() -> list[Callable[[str], AbstractContextManager[object]]]:
    openers: list[Callable[[str], AbstractContextManager[object]]] = []
    with suppress(ImportError):
        import nvtx

        openers.append(lambda name: nvtx.annotate(name, domain="treadle"))
    with suppress(ImportError):
        from tracy_client import ScopedZone

        openers.append(ScopedZone)
    return openers
