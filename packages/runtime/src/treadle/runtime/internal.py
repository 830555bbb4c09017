"""All that Treadle's other parts use of the runtime beyond its stable names.

None of it is stable, which is why the parts require each other at one version. A stranger's plugin
uses `treadle.runtime.driver` and `treadle.runtime.extend`.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter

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
from treadle.runtime.arrays.replays import replayed
from treadle.runtime.arrays.transfers import settle
from treadle.runtime.execution.context import recording, refuse_in_capture
from treadle.runtime.execution.failures import CTRL_C, Interrupted
from treadle.runtime.execution.memory import BufferView
from treadle.runtime.execution.packets import SHAPE, Packet, packet_format
from treadle.runtime.execution.programs import Binary, compiling
from treadle.runtime.execution.runtime import driver_for, runtime_for, stop_threads
from treadle.runtime.execution.scheduler import BoundLaunch, DeviceFailure, Scheduler, StreamQueue
from treadle.runtime.execution.signals import ctrl_c_interrupts, signal_may_need_python
from treadle.runtime.formats import dlpack, host
from treadle.runtime.formats.host import HostArray
from treadle.runtime.formats.layout import (
    BadIndexError,
    Layout,
    as_integers,
    as_shape,
    reshaped,
    strided,
)
from treadle.runtime.formats.torch_interop import note_write
from treadle.runtime.hookspecs import backend_named
from treadle.runtime.launch.kernels import Kernel, signature_of

__all__ = [
    "CTRL_C",
    "SHAPE",
    "BadIndexError",
    "Binary",
    "BoundLaunch",
    "BufferView",
    "DeviceFailure",
    "HostArray",
    "Interrupted",
    "Layout",
    "Packet",
    "Scheduler",
    "StreamQueue",
    "Variable",
    "as_integers",
    "as_scalar",
    "as_shape",
    "backend_named",
    "cache",
    "choose_stream",
    "compile_ahead",
    "compile_kernel",
    "compiling",
    "converted_arguments",
    "ctrl_c_interrupts",
    "current_dry_run",
    "dlpack",
    "driver_for",
    "host",
    "imported",
    "layout_of",
    "note_write",
    "operands",
    "packet_format",
    "recording",
    "refuse_in_capture",
    "refuse_replay",
    "replayed",
    "reshaped",
    "runtime_for",
    "settle",
    "share",
    "signal_may_need_python",
    "signature_of",
    "source_of",
    "stop_threads",
    "strided",
    "unchecked_view",
]

# These are on the path of each blas call, so they add no Python frame.
layout_of: Callable[[BufferView], Layout] = attrgetter("_layout")
unchecked_view = Array._view

compile_kernel = Kernel._compile
converted_arguments = Kernel._converted
