"""One rank's part in one operation: staging, agreement, and what a failure does to the job."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.core import ArgumentError, MeshError, as_dtype
from treadle.core.dtypes import DTYPE_NAMES
from treadle.mesh import agreement, arrays
from treadle.mesh.agreement import FAILED, HALF, Call
from treadle.mesh.checks import name_ranks
from treadle.mesh.communicator import HEADERS, PeerError
from treadle.mesh.job import Link
from treadle.runtime import Array, Runtime, asarray, current_stream
from treadle.runtime.extend import temporary
from treadle.runtime.internal import note_write, settle

if TYPE_CHECKING:
    from treadle.mesh.groups import Group

_PREPARING, _TALKING, _DONE = range(3)
_PARTNER = {"send": "recv", "recv": "send", "send_recv": "send_recv"}
_ERROR_LETTERS = 180


class Step:
    """Within `with`: take the operands, `agree`, move the data, and `finish`.

    An error before the agreement is announced in its place, so that no later operation can pair
    with the one that the others have begun. An error after it breaks the job.
    """

    is_captured = is_queued = False
    state = _PREPARING
    runtime: Runtime | None = None  # where the result belongs; None for NumPy
    partners: Sequence[int] | None = None  # who takes part, unless it is the whole group
    _out: Any = None
    _given_out: Any = None
    _result: Any = None
    _target: Any = None
    _is_checked = False  # whether `out` is known to fit the result
    _is_direct = False
    _refusal: ArgumentError | None = None

    def __init__(self, group: Group, operation: str) -> None:
        self.group, self.operation = group, operation
        self.link = self.host = group._host or group._join(operation)
        self.job = self.host.job

    def __enter__(self) -> Step:
        if (earlier := self.job.last_queued) is not None and not self.is_queued:
            earlier.exception()  # waits
            self.job.last_queued = None
        self.job.lock.acquire()
        if self.job.broken:
            self.job.lock.release()
            raise MeshError(f"The mesh has failed, so the job must start again. {self.job.broken}")
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is not None:
                self.handle(error)
        finally:
            self.job.lock.release()

    def take(self, x: Any, name: str = "x") -> Any:
        """An operand whose work has ended well."""
        array = arrays.as_array(x, name)
        if type(array) is Array:
            self.runtime = array.runtime
            if self.group._backend == self.job.communicator.name:
                return _on_host(array)
            settle(array, writes=False)
            return array
        if self.job.works and not self.is_queued:
            self.job.finish_writes(array)
        if self.group._backend != self.job.communicator.name:
            as_dtype(array.dtype)  # it may travel as a Treadle array
        return array

    def take_out(self, out: Any, shape: arrays.Shape | None = None, dtype: Any = None) -> Any:
        """Takes `out`, if there is one, and checks it against the result if that is known."""
        if out is not None:
            self._given_out, self._out = out, arrays.as_output(out)
            if shape is not None:
                self._check_out(shape, dtype)
                self._is_checked = True
        return self._out

    def call(self, operation: str, array: Any, options: str = "", shape: Any = None) -> Call:
        label, flags = self.group._label, (self.partners is not None, self.is_captured)
        if array is None:
            return Call(label, operation, options, None, None, False, *flags)
        name, shape = arrays.name_of(array.dtype), array.shape if shape is None else shape
        return Call(label, operation, options, name, shape, self.runtime is not None, *flags)

    def agree(self, array: Any, options: str = "", shape: Any = None) -> Call:
        """Checks that all ranks made this call. Returns it, with the shape if any rank knew it."""
        return self.agree_on(self.call(self.operation, array, options, shape))

    def agree_on(self, call: Call, payload: bytes = b"") -> Call:
        """The others' payloads are then in the group's inbox."""
        self.state, inbox = _TALKING, self.group._inbox
        if inbox is None:
            calls = agreement.relay(self.host, call)
        else:
            text = agreement.encode(call)
            header = (text + payload).ljust(2 * HALF)
            headers = [(rank, header) for rank, _ in inbox]
            self.job.communicator.exchange(headers, inbox, HEADERS, self.job.timeout)
            for _, answer in inbox:
                if not answer.startswith(text):
                    break
            else:
                return call
            calls = {rank: agreement.decode(bytes(a[:HALF])) for rank, a in inbox}
            calls[self.job.rank] = call
        found = agreement.witnesses(calls)
        if len(found) > 1:
            alike = all(c.group == call.group and not c.is_paired for c in calls.values())
            raise self._disagreement(calls, in_step=alike)
        return found.popitem()[1]

    def agree_with(self, calls: dict[int, Call]) -> dict[int, Call]:
        """Checks that each of these members answers its call with the opposite one."""
        self.state, ranks = _TALKING, self.host.ranks
        headers = [(ranks[peer], agreement.encode(c).ljust(2 * HALF)) for peer, c in calls.items()]
        texts = agreement.swap(self.job, headers)
        answers = {peer: agreement.decode(bytes(texts[ranks[peer]][:HALF])) for peer in calls}
        for peer, answer in answers.items():
            call = calls[peer]
            fits = answer[:2] == (call.group, _PARTNER.get(call.operation))
            fits = fits and answer.is_captured == call.is_captured
            if not fits or not (call.operation == "send_recv" or call.fits_array_of(answer)):
                in_step = len(calls) == 1 and answer.is_paired
                raise self._disagreement({self.job.rank: call, ranks[peer]: answer}, in_step)
        return answers

    def route(self, dtype: Any = None, op: str | None = None) -> Link:
        """After the agreement: chooses the link for the data, alike on every rank."""
        group, host = self.group, self.host
        if group._backend == self.job.communicator.name or host.size == 1:
            return host
        link = self.job.links.get((group._backend, host.ranks))
        if link is None:
            if self.partners is not None:  # connecting takes the whole group
                return host
            link = self.job.connect(group._backend, host, group._device)
        if link.on_device and op is not None and not link.communicator.reduces(dtype, op):
            return host
        self.link = link
        return link

    def staged(self, array: Any) -> Any:
        """An operand, where the link can read it."""
        if self.link.on_device:
            return asarray(array, self._link_runtime())
        return _on_host(array) if type(array) is Array else array

    def target_for(
        self, call: Call, shape: Any = None, source: Any = None, *, is_given: bool
    ) -> Any:
        """The target for another rank's array. It is of that kind, unless an operand `is_given`."""
        if call.is_treadle and not is_given:
            self.runtime = current_stream(self.group._device).runtime
        dtype = arrays.dtype_named(call.dtype or "")
        return self.target(call.shape if shape is None else shape, dtype, source)

    def target(self, shape: Any, dtype: Any, source: Any = None, in_place: bool = False) -> Any:
        """A contiguous array for the link to fill. It overlaps `source` only by being it."""
        if self._out is not None and not self._is_checked:
            try:
                self._check_out(shape, dtype)
            except ArgumentError as error:  # the others are committed, so it waits for the end
                self._refusal, self._out = error, None
        result = self._out
        if result is None:
            if self.runtime is None or arrays.name_of(dtype) not in DTYPE_NAMES:
                result = np.empty(shape, dtype)
            else:
                result = temporary(self.runtime, shape, dtype)
        self._result, target = result, self._reachable(result)
        if self._out is not None and target is not None and source is not None:
            overlaps = arrays.overlaps(target, source)
            if overlaps and not (in_place and arrays.is_same_view(target, source)):
                target = None
        self._is_direct = target is not None
        if target is None:
            allocate = partial(temporary, self._link_runtime()) if self.link.on_device else np.empty
            target = allocate(shape, dtype)
        self._target = target
        return target

    def defer(self, x: Any, shape: arrays.Shape | None = None, dtype: Any = None) -> Any:
        """In a capture, after the agreement: gives the array that replays fill, if there is one."""
        raise NotImplementedError

    def finish(self) -> Any:
        self.state = _DONE
        if self._refusal:
            raise self._refusal
        if self._target is not None and not self._is_direct:
            arrays.assign(self._result, self._target)
        if self._out is None or self._result is None:
            return self._result
        if self._given_out is not self._out:  # it is another library's
            note_write(self._given_out)
        return self._given_out

    def _reachable(self, result: Any) -> Any:
        """`result` as the link sees it, or None if the link cannot write to it directly."""
        if type(result) is not Array:
            return result if result.flags.c_contiguous and not self.link.on_device else None
        if not result.is_contiguous:
            return None
        if self.link.on_device:
            return result if result.runtime is self._link_runtime() else None
        return result.numpy(copy=False) if result.runtime.capabilities.host_memory else None

    def _link_runtime(self) -> Runtime:
        if self.runtime is not None and self.runtime.device == self.group._device:
            return self.runtime
        return current_stream(self.group._device).runtime

    def _check_out(self, shape: arrays.Shape, dtype: Any) -> None:
        if self._out.shape != shape or self._out.dtype != dtype:
            raise ArgumentError(
                f"out is {self._out.dtype} {self._out.shape}, but the result of {self.operation} "
                f"is {dtype} {shape}. Pass such an array, or None."
            )

    def _disagreement(self, calls: dict[int, Call], in_step: bool) -> MeshError:
        """`in_step`: whether all who took part have seen it, so that the mesh is still usable."""
        if in_step:
            self.state = _DONE
        remedy = "Every member must make the same call, in the same order."
        if self.partners is not None:
            remedy = "A send waits for its recv; use send_recv to do both at once."
        elif all(call.operation == "all_gather" for call in calls.values()):
            remedy += " For shards of different lengths, use unshard."
        return MeshError(
            f"Ranks of group {self.group.name!r} disagree: {agreement.describe(calls)}. {remedy}"
        )

    def handle(self, error: BaseException) -> None:
        """Tells the others of an error, or breaks the job if it is too late for that."""
        if self.state == _PREPARING and isinstance(error, Exception):
            with suppress(MeshError, PeerError):
                self._announce(error)
            if self.state == _TALKING:
                self.job.fail(f"Rank {self.job.rank} raised {error!r} in {self.operation}.")
        elif isinstance(error, PeerError):
            where = f"{self.operation} on group {self.group.name!r} failed on rank {self.job.rank}"
            peers = error.peers or set(self.host.ranks) - {self.job.rank}
            what = error.reason or (
                f"did not answer within {self.job.timeout:g} s. If it is only slow, raise "
                "mesh.timeout or TREADLE_MESH_TIMEOUT"
            )
            which = "one of " * (not error.peers and len(peers) > 1)
            text = f"{where}: {which}{name_ranks(peers)} {what.rstrip('.')}."
            self.job.fail(text)
            raise MeshError(text) from None
        elif self.state != _DONE:
            self.job.fail(f"Rank {self.job.rank} raised {error!r} in {self.operation}.")

    def _announce(self, error: Exception) -> None:
        text = re.sub(r'[^ -~]|["\\]', "?", f"{type(error).__name__}: {error}")
        call = self.call(FAILED, None, text[:_ERROR_LETTERS].rstrip("."))
        if self.partners is None:
            self.agree_on(call)
        else:
            self.agree_with(dict.fromkeys(self.partners, call))
        self.state = _DONE


def _on_host(array: Array) -> Any:
    return array.numpy(copy=not array.runtime.capabilities.host_memory)
