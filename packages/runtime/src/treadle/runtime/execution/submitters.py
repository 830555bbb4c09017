"""Writes the short way into a driver's queue, for launches that need no ordering or observing.

It is `Stream._launch`, `DriverStreamQueue.launch` and `QueueScheduler.bind` for one binary, as one
function with no loop. Their calls and lists would take longer than a GPU's driver does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from threading import get_ident
from types import CodeType
from typing import Any

from treadle.runtime.driver import Driver, Launch, Region
from treadle.runtime.execution import context, streams, tracing
from treadle.runtime.execution.events import Event
from treadle.runtime.execution.programs import Binary, convert

# Keeping up takes a marker. Other launches may need that to start them; direct ones can go longer.
_DIRECT_SLACK = 96

_SUBMIT = """\
def submit(stream, x, y, z, shared_bytes, {buffers}params, foreign_stream=None):
    if observers or recording() is not None:
        return None
    pending = stream._pending
    if len(pending) >= stream._next_check + {slack}:
        stream._keep_up()
    runtime, queue = stream.runtime, stream._queue
    scheduler = runtime._scheduler
    with runtime._lock:
        if {elsewhere}stream._stopped_by or scheduler.needs_reset or not runtime._open:
            return None
        try:
            if foreign_stream is not None:
                queue.follow_foreign(foreign_stream)
            status, epoch = scheduler.status or scheduler.new_status(), scheduler.epoch
            tag = next(scheduler.tags)
            {take_record}
            {find_words}
            if {may_poison}:
                {give_words}
            if not ({direct}):
                regions = [{regions}status]
                params = [{params}tag, record, {words}]
                queue.driver_queue.launch(Launch(loaded, (x, y, z), shared_bytes, regions, params))
                queue.start()
            position = queue.submitted = queue.submitted + 1
            {expect}
            event = {marks}blank(Event)
            event._stream, event._position, event._stamp = stream, position, None
            event._order, event._thread = next(orders), get_ident()
            event._steps = ((binary, ({reads}), ({writes}), False),)
            busy[stream] = None
            pending.append(event)
            return event
        except BaseException as error:
            runtime._abort(error)
            raise
"""
_TAKE_RECORD = "if (record := next(scheduler.records)) >= {}: scheduler.needs_reset = True"
_FIND_WORD = "word{n} = word[1] if (word := used{n}.poison_word) and word[0] is epoch else {clean}"
_GIVE_WORD = "if word{n} == {clean}: word{n} = scheduler.word_of(used{n})"
_OURS = "Region(used{n}.page.memory, address{n} - used{n}.page.address, size{n}), "
_THEIRS = "Region(runtime.driver.adopt(address{n}, size{n}), 0, size{n}), "
_DIRECT = (
    "direct(queue.native_handle, x, y, z, shared_bytes, {}status.memory, params, tag, record, {})"
)


def write_submitter(
    binary: Binary, foreign: Sequence[bool], driver: Driver, clean: int, first: int, last: int
) -> Callable[..., Event | None]:
    """For `Scheduler.submitter`. It takes the clean word, and the first and the last record."""
    buffers = range(len(foreign))

    def each(text: str, numbers: Iterable[int] = buffers, between: str = "") -> str:
        return between.join(text.format(n=n, clean=clean) for n in numbers)

    direct, words = driver.direct_launch(binary.loaded), each("word{n}, ")
    is_poisoned = each("word{n} != {clean}", binary.reads, " or ") or "False"
    text = _SUBMIT.format(
        buffers=each("used{n}, address{n}, size{n}, "),
        slack=_DIRECT_SLACK if direct else 0,
        elsewhere=each("used{n}.stream is not stream or "),
        take_record=_TAKE_RECORD.format(last) if binary.fallible else f"record = {first}",
        find_words=each(_FIND_WORD, between="; "),
        may_poison=binary.fallible or is_poisoned,
        give_words=each(_GIVE_WORD, binary.writes, "\n" + 16 * " ") or "pass",
        direct=direct and _DIRECT.format(each("address{n}, size{n}, "), words),
        regions="".join((_THEIRS if foreign[n] else _OURS).format(n=n) for n in buffers),
        params="".join(
            f"convert(types[{n}], params[{n}]), " if param.field == "value" else f"params[{n}], "
            for n, param in enumerate(binary.params)
        ),
        words=words,
        expect="queue.unverified.append((position, record, 0))" * binary.fallible,
        marks=each("used{n}.use = ", {*binary.reads, *binary.writes})
        + each("used{n}.write = ", binary.writes),
        reads=each("used{n}, ", binary.reads),
        writes=each("used{n}, ", binary.writes),
    )
    names: dict[str, Any] = {"binary": binary, "loaded": binary.loaded, "direct": direct}
    names |= {"observers": tracing.observers, "recording": context.recording.get}
    names |= {"Launch": Launch, "Region": Region, "convert": convert}
    names |= {"blank": object.__new__, "Event": Event, "get_ident": get_ident}
    names |= {"busy": streams.busy, "orders": streams._orders}
    names["types"] = [param.type for param in binary.params]
    exec(_compiled(text), names)
    submit: Callable[..., Event | None] = names.pop("submit")
    # Python tunes a function's code to its globals, so each needs a copy.
    submit.__code__ = submit.__code__.replace()
    return submit


@functools.lru_cache(256)
def _compiled(text: str) -> CodeType:
    return compile(text, "<submitter>", "exec")
