import asyncio
import copy
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import core
from treadle import runtime as td
from treadle.core import DomainError, KernelError, LaunchError, UnsupportedError
from treadle.runtime.execution import process, programs, queue_scheduler, streams

pytestmark = pytest.mark.unsanitized("they need launches that do not wait")


@td.kernel
def add(target, source):
    i = tc.global_idx.x
    if i < target.size:
        target[i] += source[i]


@td.kernel
def poke(target, index):
    target[index] = 9


@td.kernel(checked=False)
def forward(target, source):
    target[0] = source[0]


def ones(count=1):
    return [td.full(4, 1, np.int32) for _ in range(count)]


def test_a_failure_follows_the_data_and_is_raised_once(runtime):
    broken, dependent, further, unrelated = ones(4)
    event = poke[1, 1](broken, 4)
    with runtime.create_stream():
        skipped = add[1, 4](dependent, broken)
    further.copy_from(dependent)
    add[1, 4](unrelated, unrelated).wait()
    assert unrelated.tolist() == [2] * 4
    with pytest.raises(KernelError, match="index 4 ") as caught:
        further.numpy()
    assert (caught.value.file, caught.value.thread) == (__file__, (0, 0, 0))
    runtime.synchronize()
    assert dependent.tolist() == broken.tolist() == [1] * 4
    for again in (event, skipped, event):
        assert again.done
        with pytest.raises(KernelError, match="index 4 "):
            again.wait()


def test_work_that_cannot_fault_still_inherits_from_another_stream(runtime):
    for _ in range(10):
        broken, dependent = ones(2)
        poke[1, 1](broken, 4)
        with runtime.create_stream():
            event = forward[1, 1](dependent, broken)
        with pytest.raises(KernelError):
            event.wait()


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("how", ["fill", "host", "device"])
def test_overwriting_clears_the_mark_but_not_the_failure(runtime, how, is_known):
    broken, result, fresh = ones(3)
    event = poke[1, 1](broken, 4)
    while is_known and not event.done:
        pass
    broken.copy_from({"fill": 1, "host": np.ones(4), "device": fresh}[how])
    add[1, 4](result, broken)
    assert result.tolist() == [2] * 4
    with pytest.raises(KernelError):
        td.synchronize()


@pytest.mark.parametrize("known", ["", "target", "source", "source target"])
def test_a_copy_that_is_skipped_clears_nothing(runtime, known):
    arrays = dict(zip(["target", "source"], ones(2), strict=True))
    events = {}
    for name in [*known.split(), *(name for name in arrays if name not in known)]:
        events[name] = poke[5000, 1](arrays[name], len(name) + (name == "source"))
        while name in known and not events[name].done:
            pass
    arrays["target"].copy_from(arrays["source"])
    with pytest.raises(KernelError, match="index 7 "):
        events["source"].wait()
    with pytest.raises(KernelError, match="index 6 "):
        arrays["target"].numpy()


def test_a_partial_fill_clears_nothing(runtime):
    (broken,) = ones()
    poke[1, 1](broken, 4)
    broken[1:] = 0
    with pytest.raises(KernelError):
        broken.numpy()


def test_separate_failures_are_each_raised_and_repeats_are_counted(runtime):
    first, second = ones(2)
    for _ in range(3):
        poke[1, 1](first, 5)
    poke[1, 1](second, 6)
    with pytest.raises(KernelError, match="index 5 ") as caught:
        runtime.synchronize()
    assert caught.value.__notes__ == ["2 later launches failed in the same way."]
    with pytest.raises(KernelError, match="index 6 "):
        runtime.synchronize()


def test_a_recorded_event_answers_for_its_own_stream(runtime):
    stream, (broken,) = td.Stream(), ones()
    before = stream.record()
    poke[1, 1, stream](broken, 4)
    after = stream.record()
    before.wait()
    runtime.default_stream.synchronize()
    assert after.elapsed_since(before) >= 0
    for _ in range(2):
        with pytest.raises(KernelError):
            after.wait()
    stream.synchronize()


def test_a_raised_failure_keeps_no_array_alive(runtime):
    def provoke():
        broken, bystander = ones(2)
        poke[1, 1](broken, 4)
        with pytest.raises(KernelError):
            broken.numpy()
        return weakref.ref(bystander)

    reference = provoke()
    gc.collect()
    assert reference() is None and td.memory_stats().in_use == 0


def test_leaving_a_runtime_loses_no_failure():
    with pytest.raises(KernelError, match="index 5 ") as caught, td.Runtime("cpu"):
        poke[1, 1](td.zeros(4), 5)
        poke[1, 1](td.zeros(4), 6)
    assert "index 6 " in caught.value.__notes__[0]
    with pytest.raises(ZeroDivisionError) as caught, td.Runtime("cpu"):
        event = poke[1, 1](td.zeros(4), 7)
        raise ZeroDivisionError
    assert event.done and "index 7 " in caught.value.__notes__[0]
    td.synchronize()


def test_a_refused_launch_leaves_no_work_in_flight(runtime):
    total = td.full(1 << 20, 1, np.int32)
    for args in [(total,), (total, "text")]:
        event = add[1 << 12, 256, runtime.create_stream()](total, total)
        with pytest.raises(core.ArgumentError):
            add[1, 1](*args)
        assert event.done and not event.stream._pending


def test_an_error_of_the_device_fails_the_work_in_flight(queued):
    target, source = ones(2)
    queued.synchronize()
    queued.driver.failing["wait"] = 1
    add[1, 4](target, source)
    with pytest.raises(LaunchError, match="injected failure of wait"):
        target.numpy()
    assert source.tolist() == [1] * 4


def test_status_words_are_used_again_safely(queued, monkeypatch):
    monkeypatch.setattr(queue_scheduler, "_SPARE", 1.01)  # a rest after some forty launches
    total, one = ones(2)
    for round in range(3):
        broken = td.zeros(4)
        for step in range(100):
            poke[1, 1](broken, 4 + round if step == 39 else 0)
            add[1, 4](total, one)
        with pytest.raises(KernelError, match=f"index {4 + round} "):
            broken.numpy()
    assert total.tolist() == [301] * 4


def test_a_loop_of_launches_keeps_bounded_state(runtime):
    total, one = td.zeros(40_000, np.int32), td.full(40_000, 1, np.int32)
    longest = 0
    for _ in range(5000):
        add[157, 256](total, one)
        longest = max(longest, len(runtime.default_stream._pending))
    assert longest < 2 * streams.MAX_PENDING and (total.numpy() == 5000).all()


def test_events_are_waited_for_from_many_threads_and_tasks(runtime):
    total = td.full(1 << 20, 1, np.int32)
    events = [add[1 << 12, 256](total, total) for _ in range(8)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(td.Event.wait, events[::-1] * 2))

    async def task():
        with runtime.create_stream():
            await add[1 << 12, 256](total, total)
            await poke[1, 1](td.zeros(1), 1)

    with pytest.raises(KernelError):
        asyncio.run(task())
    assert (total.numpy() == 2**9).all()


def test_a_with_block_sets_the_stream_runtime_and_device(stand_in):
    runtime = td.Runtime(stand_in(), engine_id="decoder")
    stream = runtime.create_stream()
    with stream:
        assert (td.current_stream(), core.device()) == (stream, runtime.device)
        assert td.empty(1).runtime is runtime
        with core.use_device("cpu"):
            assert poke[1, 1](td.zeros(1), 0).device == core.device("cpu")
        with ThreadPoolExecutor(1) as threads:
            assert threads.submit(td.current_stream).result() is not stream
    assert td.current_stream() is not stream
    assert (runtime.engine_id, runtime.hardware_class) == ("decoder", "simulator")
    assert runtime.capabilities.int64 and not runtime.capabilities.host_memory


@pytest.fixture(params=["runtime", "backend", "ordinal"])
def strangers(request, stand_in):
    device = stand_in()
    ours, theirs = {
        "runtime": ("cpu", "cpu"),
        "backend": ("cpu", device),
        "ordinal": (device, f"{device.backend}:1"),
    }[request.param]
    with td.Runtime(theirs) as other, td.Runtime(ours) as runtime:
        yield runtime, other


def test_what_belongs_to_another_domain_is_refused(strangers):
    runtime, other = strangers
    (own,), foreign = ones(), td.full(4, 5, np.int32, other)
    for _ in range(2):
        add[1, 4](own, own)
        with other.default_stream:
            add[1, 4](foreign, foreign)
    event = other.default_stream.record()
    for action in [
        lambda: add[1, 4](own, foreign),
        lambda: add[1, 4](foreign, own),
        lambda: add[1, 4](foreign, foreign),
        lambda: add[1, 4, other.default_stream](own, own),
        lambda: add.launch(own, own, grid=1, block=4, after=[event]),
        lambda: own.copy_from(foreign),
        lambda: runtime.default_stream.wait(event),
        lambda: runtime.default_stream.record().elapsed_since(event),
        lambda: td.Graph().replay(other.default_stream),
        lambda: td.Graph().add(foreign.fill, 0),
    ]:
        with pytest.raises(DomainError) as caught:
            action()
        assert caught.value.operation and caught.value.expected != caught.value.actual
    assert own.tolist() == [4] * 4
    add[1, 4](own, foreign.to(runtime))
    assert own.tolist() == [24] * 4 and own.to(runtime) is own
    domains = [(r.allocation_domain, r.event_domain) for r in strangers]
    assert len({*domains[0], *domains[1]}) == 4


class Proxy:
    def __init__(self, real):
        self.real = real

    def __getattr__(self, name):
        return getattr(self.real, name)


def test_look_alikes_are_refused(cpu):
    (own,) = ones()
    event = add[1, 4](own, own)
    array = SimpleNamespace(
        **{name: getattr(own, name, 0) for name in dir(own) if name[:2] != "__"}
    )
    for action in [
        lambda: add[1, 4](own, array),
        lambda: add[1, 4](own, Proxy(own)),
        lambda: add[1, 4](own, Mock(spec=own)),
        lambda: add[1, 4, Mock(spec=td.Stream)](own, own),
        lambda: cpu.default_stream.wait(Proxy(event)),
        lambda: add[1, 4, SimpleNamespace(**vars(cpu.default_stream))](own, own),
        lambda: cpu.default_stream.wait(SimpleNamespace(**vars(event), wait=event.wait)),
        lambda: add.launch(own, own, grid=1, block=4, after=[object.__new__(td.Event)]),
    ]:
        with pytest.raises(DomainError):
            action()
    assert own.tolist() == [2] * 4


def test_a_closed_runtime_has_finished_and_takes_no_more(shared_stand_in):
    for device in ("cpu", shared_stand_in):
        runtime = td.Runtime(device)
        total = td.full(1 << 18, 1, np.int32, runtime)
        events = [add[1 << 10, 256, runtime.create_stream()](total, total) for _ in range(3)]
        events += [add[1 << 10, 256](total, total) for _ in range(2)]
        runtime.close()
        assert all(event.done for event in events) and total[::999].numpy().min() == 32
        for action in (total.copy, runtime.create_stream, runtime.__enter__):
            with pytest.raises(UnsupportedError, match="closed"):
                action()
        with pytest.raises(UnsupportedError, match="closed"):
            add[1 << 10, 256](total, total)


def test_a_record_made_by_hand_opens_only_a_listed_device():
    with pytest.raises(core.DeviceNotFoundError, match="cpu:5"):
        td.zeros(4, device=core.Device(5, "planned", "cpu"))
    with td.Runtime(core.Device(0, "planned", "cpu")) as runtime:
        assert runtime.hardware_class == "cpu"


def test_streams_and_runtimes_are_not_copied(cpu):
    for original in (cpu, cpu.create_stream()):
        with pytest.raises(core.ArgumentError, match="cannot be copied"):
            copy.copy(original)


def test_a_kernel_does_not_keep_a_finished_runtime_alive():
    with td.Runtime("cpu") as runtime:
        add[1, 4, runtime.create_stream()](td.zeros(4), td.zeros(4))
    remains = weakref.ref(runtime)
    del runtime
    gc.collect()
    assert remains() is None


def test_leaving_a_runtime_does_not_close_it_under_one_who_has_just_entered(monkeypatch):
    runtime = td.Runtime("cpu")
    shut = runtime._shut
    with ThreadPoolExecutor(1) as other:
        with monkeypatch.context() as patch, runtime:
            patch.setattr(
                runtime, "_shut", lambda e: (other.submit(runtime.__enter__).result(), shut(e))
            )
        assert other.submit(td.zeros, 2).result().runtime is runtime
        other.submit(runtime.__exit__, None, None, None).result()
    with pytest.raises(UnsupportedError, match="closed"):
        td.zeros(2, device=runtime)


def test_threads_that_fork_at_once_each_release_their_own_locks(monkeypatch):
    waiting, may_lock, lock = threading.Event(), threading.Event(), threading.RLock()

    @contextmanager
    def slow_to_lock():
        waiting.set()
        may_lock.wait()
        yield

    with ThreadPoolExecutor(1) as other:
        monkeypatch.setattr(programs, "compiling", slow_to_lock())
        overtaken = other.submit(lambda: (process._before_fork(), process._unlock()))
        waiting.wait()
        monkeypatch.setattr(programs, "compiling", lock)
        process._before_fork()
        process._unlock()
        is_held = lock._is_owned()
        may_lock.set()
        assert not is_held
        overtaken.result()
