"""All that Treadle's other parts use of the runtime beyond its stable names.

None of it is stable, which is why the parts require each other at one version. A stranger's plugin
uses `treadle.runtime.driver` and `treadle.runtime.extend`.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from treadle.compiler.source import source_of
from treadle.runtime import cache
from treadle.runtime.arrays.array import Array, choose_stream
from treadle.runtime.arrays.dry_runs import (
    Variable,
    as_scalar,
    compile_ahead,
    current_dry_run,
    refuse_replay,
)
from treadle.runtime.arrays.exchange import imported, operands, share
from treadle.runtime.arrays.memories import (
    AllocationMark,
    bytes_of,
    is_foreign,
    lifetime_of,
    memory_of,
    placed,
    start_of,
    unwatch,
    watch,
    weak_whole_of,
    whole_of,
)
from treadle.runtime.arrays.replay_keys import Composite
from treadle.runtime.arrays.replays import replayed
from treadle.runtime.arrays.transfers import settle
from treadle.runtime.execution import context, host_work
from treadle.runtime.execution.context import (
    active_tool,
    current_tape,
    recording,
    refuse_in_capture,
    skip_launches,
    skipping_launches,
    taping,
    tell_tape,
)
from treadle.runtime.execution.failures import CTRL_C, Interrupted
from treadle.runtime.execution.host_steps import HostStep
from treadle.runtime.execution.memory import BufferView
from treadle.runtime.execution.packets import SHAPE, Packet, packet_format
from treadle.runtime.execution.process import install_hooks
from treadle.runtime.execution.programs import Binary, compiling, param_value
from treadle.runtime.execution.runtime import driver_for, runtime_for, stop_threads
from treadle.runtime.execution.scheduler import BoundLaunch, DeviceFailure, Scheduler, StreamQueue
from treadle.runtime.execution.signals import ctrl_c_interrupts, signal_may_need_python
from treadle.runtime.formats import dlpack, gpu_arrays, host
from treadle.runtime.formats.host import HostArray
from treadle.runtime.formats.layout import (
    BadIndexError,
    Layout,
    as_integers,
    as_shape,
    reshaped,
    strided,
)
from treadle.runtime.formats.torch_interop import graph_break, is_tensor, note_write
from treadle.runtime.hookspecs import backend_named
from treadle.runtime.launch.arguments import StagedArguments
from treadle.runtime.launch.kernels import Configuration, Kernel, require_kernel, signature_of
from treadle.runtime.launch.pending import PendingLaunch

__all__ = [
    "CTRL_C",
    "SHAPE",
    "AllocationMark",
    "BadIndexError",
    "Binary",
    "BoundLaunch",
    "BufferView",
    "Composite",
    "DeviceFailure",
    "HostArray",
    "HostStep",
    "Interrupted",
    "Layout",
    "Packet",
    "PendingLaunch",
    "Scheduler",
    "StagedArguments",
    "StreamQueue",
    "Variable",
    "active_tool",
    "as_integers",
    "as_scalar",
    "as_shape",
    "backend_named",
    "bytes_of",
    "cache",
    "choose_stream",
    "compile_ahead",
    "compile_kernel",
    "compiling",
    "converted_arguments",
    "ctrl_c_interrupts",
    "current_dry_run",
    "current_tape",
    "dlpack",
    "driver_for",
    "entered_stream",
    "gpu_arrays",
    "graph_break",
    "host",
    "host_work",
    "imported",
    "install_hooks",
    "is_foreign",
    "is_tensor",
    "launch_converted",
    "layout_of",
    "lifetime_of",
    "memory_of",
    "note_write",
    "operands",
    "packet_format",
    "param_value",
    "placed",
    "recording",
    "refuse_in_capture",
    "refuse_replay",
    "replayed",
    "require_kernel",
    "reshaped",
    "runtime_for",
    "settle",
    "share",
    "signal_may_need_python",
    "signature_of",
    "skip_launches",
    "skipping_launches",
    "source_of",
    "start_of",
    "stop_threads",
    "strided",
    "taping",
    "tell_tape",
    "tuned",
    "unchecked_view",
    "unwatch",
    "watch",
    "weak_whole_of",
    "whole_of",
]

# These are on the path of each blas call, so they add no Python frame.
layout_of: Callable[[BufferView], Layout] = attrgetter("_layout")
unchecked_view = Array._view
entered_stream = context.stream.get

compile_kernel = Kernel._compile
converted_arguments = Kernel._converted
launch_converted = Configuration._launch_converted


def tuned(launches: list[tuple[Any, Any, list[Any], Kernel]], key: str) -> int:
    """Which is the fastest of these configs, each with its grid, arguments and kernel."""
    from treadle.runtime.tools.tuning_runs import Candidate, TuningRun

    return TuningRun(launches[0][3], [Candidate(*each) for each in launches], False).decide(key)
